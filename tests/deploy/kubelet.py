"""Runs the pods of a workload as processes, each on a loopback address of its own."""

import base64
import http.client
import os
import random
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import shoal
from shoal.process.tether import spawn
from tests.waiting import eventually


class Pod:
    def __init__(self, obj, address, process, log):
        self.obj, self.address, self.process, self.log = obj, address, process, log
        (self.container,) = obj["spec"]["containers"]
        self.ports = {port["name"]: port["containerPort"] for port in self.container.get("ports", ())}

    def get(self, path, port="metrics"):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.obj['metadata']['name']} has ended: {self.log.read_text()}")
        connection = http.client.HTTPConnection(self.address, self.ports[port], timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            text = response.read().decode()
        except OSError as error:
            raise AssertionError(error) from None
        finally:
            connection.close()
        assert response.status == 200, text
        return text or True

    def await_probes(self):
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = self.container[kind]["httpGet"]
            eventually(lambda probe=probe: self.get(probe["path"], probe["port"]), 120)


class Kubelet(ExitStack):
    """It does what the chart relies on: the account's token, variables, volumes and Services' names."""

    def __init__(self, plane, api, directory):
        super().__init__()
        self.plane, self.api, self.directory = plane, api, directory
        self.pods = {}
        self._network = f"127.{random.randint(1, 250)}.{random.randint(0, 250)}"
        self._addresses = {}

    def address(self, name):
        return self._addresses.setdefault(name, f"{self._network}.{len(self._addresses) + 1}")

    def run(self, workload, number=0, node="node-0", inside=None):
        """`inside` is a network namespace for the pod. Only there may it listen on every address."""
        template, namespace = workload["spec"]["template"], workload["metadata"]["namespace"]
        name = f"{workload['metadata']['name']}-{number}"
        obj = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"] | {"name": name, "namespace": namespace},
            "spec": template["spec"] | {"nodeName": node},
        }
        address, root = self.address(name), self.directory / name
        self.api.create(obj)
        status = {"status": {"phase": "Running", "podIP": address, "hostIP": address}}
        obj = self.api.patch("pods", name, status, namespace, subresource="status")
        (container,) = obj["spec"]["containers"]
        self._mount(obj, root)
        env = {each["name"]: each.get("value") or _field(obj, each) for each in container["env"]}

        def here(text):
            text = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)
            text = re.sub(r"([\w-]+)\.[\w-]+\.svc\b", lambda found: self.address(f"{found[1]}-0"), text)
            return f"{root}{text}" if text.startswith("/") else text

        env = {key: here(value) for key, value in env.items()} | {"PATH": os.defpath, "HOME": str(root)}
        env["PYTHONPATH"] = str(Path(shoal.__file__).parents[1])  # The code under test, even in a worktree.
        if obj["spec"].get("automountServiceAccountToken", True):
            env["KUBECONFIG"] = str(self._credential(namespace, obj["spec"]["serviceAccountName"]))
        program = Path(sys.executable).with_name(*container["command"])
        argv, log = [program, *map(here, container["args"])], root / "log"
        if inside:
            argv = inside.command(*argv)
        else:
            assert "0.0.0.0" not in str(argv) and "[::]" not in str(argv)
        with log.open("wb") as file:
            process = spawn(argv, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        self.callback(lambda: print(f"--- {name}\n{log.read_text()[-3000:]}"))
        self.callback(process.kill)
        self.pods[name] = Pod(obj, address, process, log)
        return self.pods[name]

    def _credential(self, namespace, account):
        self.api.get("serviceaccounts", account, namespace)  # The sandbox would make a missing one.
        return self.plane.service_account_kubeconfig(namespace, account)

    def _secret(self, namespace, source):
        """A pod waits for the keys that it names."""

        def data():
            return self.api.get("secrets", source["secretName"], namespace).get("data", {})

        eventually(lambda: {item["key"] for item in source.get("items", ())} <= data().keys(), 120)
        return data()

    def _mount(self, pod, root):
        namespace, volumes = pod["metadata"]["namespace"], {v["name"]: v for v in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            volume, directory = volumes[mount["name"]], Path(f"{root}{mount['mountPath']}")
            directory.mkdir(parents=True)
            if "secret" in volume:
                for key, text in self._secret(namespace, volume["secret"]).items():
                    (directory / key).write_bytes(base64.b64decode(text))
            elif "configMap" in volume:
                for key, text in self.api.get("configmaps", volume["configMap"]["name"], namespace)[
                    "data"
                ].items():
                    (directory / key).write_text(text)


def _field(pod, variable):
    section, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
    value = pod[section][field]
    return ",".join(each["ip"] for each in value) if field == "podIPs" else value
