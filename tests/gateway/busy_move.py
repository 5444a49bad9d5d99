"""Moving a namespace under a writer, a reader and a sharded operator, which all talk through the gateway.

The test runs this small, and `benchmarks.move` at full size.
"""

import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from shoal.process.tether import spawn
from shoal.sandbox.kubeconfigs import write_kubeconfig
from shoal.sandbox.replica_process import ReplicaProcess
from shoal.sandbox.sync_client import SyncClient
from tests.gateway.rig import ALICE, CRDS, RBAC, configmaps, unique
from tests.waiting import eventually

OPERATOR = """
import pathlib
import shoal

operator = shoal.Operator({name!r})

def gone(key):
    pathlib.Path({finalized!r}).touch()

@operator.reconcile("things.{group}", owns=["configmaps"], on_delete=gone)
async def thing(thing, ctx):
    metadata, data = {{"name": thing["metadata"]["name"]}}, {{"n": str(thing["spec"]["n"])}}
    await ctx.apply({{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}})
    await ctx.set_status({{"seen": thing["spec"]["n"]}})

@operator.finalize("things.{group}")
async def finalize(thing, ctx):
    gone("")
"""
_POD = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "none"}]}}
_ROLE = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
# Each kind's share of the objects, in percent. Things and their children are the other half.
MIX = [
    (20, "v1", "Secret", {"stringData": {"key": "value"}}),
    (15, "v1", "ConfigMap", {"data": {"key": "value"}}),
    (5, "v1", "ServiceAccount", {}),
    (5, "rbac.authorization.k8s.io/v1", "RoleBinding", {"roleRef": _ROLE}),
    (3, "v1", "Service", {"spec": {"clusterIP": "None"}}),
    (
        2,
        "apps/v1",
        "Deployment",
        {"spec": {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": _POD}},
    ),
]


@dataclass
class Moved:
    report: dict
    """What the command printed."""
    seconds: float
    peak_mib: float


@dataclass
class Writes:
    """The state that acknowledged writes have left, and when others were refused."""

    things: dict[str, int] = field(default_factory=dict)
    notes: dict[str, int | None] = field(default_factory=dict)
    """ConfigMaps, with None for a deleted one."""
    acknowledged: list[float] = field(default_factory=list)
    refused: list[float] = field(default_factory=list)

    @property
    def longest_refusal(self):
        """From the last acknowledged write before a refusal to the first one after it."""
        gaps = zip(self.acknowledged, self.acknowledged[1:], strict=False)
        return max((b - a for a, b in gaps if any(a < at < b for at in self.refused)), default=0.0)


def move(rig, namespace, directory):
    command = [
        sys.executable,
        "-m",
        "shoal",
        "namespace",
        "move",
        namespace,
        "--from=home",
        "--to=east",
        "--yes",
    ]
    command += [f"--kubeconfig={rig.clusters}", f"--dir={directory / 'move'}", "-o", "json"]
    started, peak = time.monotonic(), 0
    with (directory / "move.json").open("wb") as out, (directory / "move.log").open("wb") as log:
        process = spawn(command, stdin=subprocess.DEVNULL, stdout=out, stderr=log)
    with process:
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
            time.sleep(0.1)
        output = (directory / "move.json").read_text()
        assert process.poll() == 0, output + (directory / "move.log").read_text()
    return Moved(json.loads(output), time.monotonic() - started, peak / 1024)


def fill(api, objects, mix=MIX):
    made = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": f"{kind.lower()}-{n}"}, **rest}
        for share, version, kind, rest in mix
        for n in range(max(1, objects * share // 100))
    ]
    api.each(lambda client, obj: client.create(obj), made)


class BusyNamespace(ExitStack):
    """The rig must follow a map and keep audit logs. The operator is alice, and nobody else is."""

    def __init__(self, rig, directory, objects, patience=120):
        super().__init__()
        self.rig, self.directory, self.objects, self.patience = rig, directory, objects, patience
        self.namespace = unique("shop")
        self.group = f"{self.namespace}.test"
        self.path = f"/apis/{self.group}/v1/namespaces/{self.namespace}/things"
        self.names = [f"thing-{n}" for n in range(objects // 4)]
        self.writes = Writes()
        self.lists = 0
        self.replicas = []

    def start(self, leases_move=True, lease="15s"):
        """With `leases_move`, the operator is installed in the namespace that moves."""
        gateway = self.rig.gateway
        self._install()
        api = self.enter_context(SyncClient(self.rig.planes["home"].kubeconfig, self.namespace))
        fill(api, self.objects)
        thing = {"apiVersion": f"{self.group}/v1", "kind": "Thing", "spec": {"n": 0}}
        api.each(lambda client, name: client.create(thing | {"metadata": {"name": name}}), self.names)
        source, kubeconfig = self.directory / "things.py", self.directory / "operator-kubeconfig"
        finalized = str(self.directory / "finalized")
        source.write_text(OPERATOR.format(name=self.namespace, group=self.group, finalized=finalized))
        url, home = f"https://127.0.0.1:{gateway.port}", self.namespace if leases_move else "default"
        write_kubeconfig(kubeconfig, url, gateway.authority.certificate, ALICE, home)
        for name in "ab":
            replica = ReplicaProcess(
                source, kubeconfig, name, self.directory / f"{name}.log", ["--lease", lease]
            )
            self.replicas.append(self.enter_context(replica))
        self._converge("home")

    def _install(self):
        gateway = self.rig.gateway
        gateway.ok("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": schema,
        }
        names = {"kind": "Thing", "plural": "things"}
        spec = {"group": self.group, "scope": "Namespaced", "names": names, "versions": [version]}
        gateway.ok("POST", CRDS, {"metadata": {"name": f"things.{self.group}"}, "spec": spec})
        grant = {
            "roleRef": _ROLE | {"name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": "alice"}],
        }
        gateway.ok("POST", f"{RBAC}/clusterrolebindings", {"metadata": {"name": self.namespace}, **grant})
        for name, plane in self.rig.planes.items():
            eventually(lambda name=name: self.rig.direct[name].call("GET", self.path).status == 200)
            plane.restart_controllers()  # So that the garbage collector knows the kind.

    def move(self):
        stop = threading.Event()
        with ThreadPoolExecutor() as threads:
            running = [threads.submit(each, stop) for each in (self._write, self._read)]

            def writes_go_on():
                count = len(self.writes.acknowledged) + 12
                eventually(
                    lambda: len(self.writes.acknowledged) > count or any(f.done() for f in running), 120
                )

            try:
                writes_go_on()
                moved = move(self.rig, self.namespace, self.directory)
                self.moved_at = time.monotonic()
                writes_go_on()
            finally:
                stop.set()
            for each in running:
                each.result()
        return moved

    def _write(self, stop):
        gateway, writes, notes = self.rig.gateway, self.writes, configmaps(self.namespace)
        with closing(gateway.connect()) as connection:

            def write(method, path, body=None):
                response = gateway.ask(connection, method, path, body)
                answer = response.read()
                refused = response.status == 403 and b"shoal namespace move" in answer
                assert refused or response.status < 300, answer
                (writes.refused if refused else writes.acknowledged).append(time.monotonic())
                stop.wait(0.05)
                return not refused

            n = 0
            while not stop.is_set():
                n += 1
                name, note, old = self.names[n * 7 % len(self.names)], f"note-{n}", f"note-{n - 3}"
                if write("PATCH", f"{self.path}/{name}", {"spec": {"n": n}}):
                    writes.things[name] = n
                if write("POST", notes, {"metadata": {"name": note}, "data": {"n": str(n)}}):
                    writes.notes[note] = n
                if n % 2 and writes.notes.get(old) and write("DELETE", f"{notes}/{old}"):
                    writes.notes[old] = None

    def _read(self, stop):
        """Every list shows the object once, whether of the namespace or of all."""
        selector = f"?fieldSelector=metadata.name%3D{self.names[0]}&resourceVersion=0"
        while not stop.wait(0.1):
            for path in (self.path, f"/apis/{self.group}/v1/things"):
                assert len(self.rig.gateway.get(path + selector)["items"]) == 1
                self.lists += 1

    def _converge(self, cluster):
        def settled():
            shares = [each.check() or each.metrics().total("shoal_buckets_owned") for each in self.replicas]
            assert shares == [128, 128], [each.log[-2000:] for each in self.replicas]
            things = self.rig.direct[cluster].get(self.path)["items"]
            behind = [
                t["metadata"]["name"] for t in things if t.get("status", {}).get("seen") != t["spec"]["n"]
            ]
            assert not behind, (len(behind), behind[:3], [each.log[-2000:] for each in self.replicas])
            return things

        return eventually(settled, self.patience, interval=0.2 + self.objects / 5000)

    def check(self):
        """Asserts that nothing was lost or deleted. Returns how long the operator took to catch up."""
        things = {thing["metadata"]["name"]: thing for thing in self._converge("east")}
        caught_up = time.monotonic() - self.moved_at
        listed = self.rig.direct["east"].get(configmaps(self.namespace))["items"]
        maps = {each["metadata"]["name"]: each for each in listed}
        notes = {name: int(each["data"]["n"]) for name, each in maps.items() if name.startswith("note-")}
        assert notes == {name: n for name, n in self.writes.notes.items() if n is not None}
        assert sorted(things) == sorted(self.names)
        for name, thing in things.items():
            metadata, child = thing["metadata"], maps[name]
            assert thing["spec"]["n"] == int(child["data"]["n"]) == self.writes.things.get(name, 0)
            assert metadata["finalizers"] and "deletionTimestamp" not in metadata
            assert [owner["uid"] for owner in child["metadata"]["ownerReferences"]] == [metadata["uid"]]
        assert not (self.directory / "finalized").exists()
        assert not self._deletions(), self._deletions()
        for log in (self.rig.gateway.log, *(each.log for each in self.replicas)):
            assert "Traceback" not in log, log
        return caught_up

    def _deletions(self):
        """What anyone tried to delete in the namespace, but for the writer's notes and members' expired Leases."""
        found, operators = Counter(), 0
        for cluster, plane in self.rig.planes.items():
            with plane.audit_log.open() as log:
                for line in log:
                    operators += '"username":"alice"' in line
                    if '"verb":"delete' not in line or self.namespace not in line or not line.endswith("\n"):
                        continue
                    event = json.loads(line)
                    target, user = event["objectRef"], event["user"]["username"]
                    own = target.get("name", "").startswith("note-") or target["resource"] == "leases"
                    if target.get("namespace") == self.namespace and not own and "dryRun" not in line:
                        found[cluster, user, target["resource"]] += 1
        assert operators, "the audit logs do not show the operator"
        return found
