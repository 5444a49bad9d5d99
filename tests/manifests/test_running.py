"""The printed manifests, applied with kubectl; and the printed command, run as the printed account."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from shoal.errors import ShoalError
from shoal.kube.documents import parse_documents, read_documents
from shoal.kube.errors import KubeError
from shoal.process.tether import spawn
from shoal.sandbox.component import free_port
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.replica_process import Metrics
from shoal.sandbox.sync_client import SyncClient
from tests.manifests.rendering import grants, manifests, of_kind
from tests.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
SITES = EXAMPLES / "sites.py"


class Cluster:
    def __init__(self, plane, api, directory):
        self.plane, self.api, self.log = plane, api, directory / "log"
        self.ports = {"--listen": free_port(), "--webhook-listen": free_port()}
        plane.kubectl("create", "namespace", "ops")
        plane.kubectl("label", "namespace", "ops", "pod-security.kubernetes.io/enforce=restricted")

    def install(self, file, *flags):
        self.file = file
        url = f"https://127.0.0.1:{self.ports['--webhook-listen']}"
        flags = ("-n", "ops", "--image", "none", "--webhook-url", url, *flags)
        text = manifests(file, *flags, current=self.plane.kubeconfig)
        self.objects = parse_documents(text.encode(), "the output")
        assert not of_kind(self.objects, "Service")
        self.plane.kubectl("apply", "--warnings-as-errors", "-f", "-", input=text)
        self.account = of_kind(self.objects, "ServiceAccount")[0]["metadata"]["name"]
        self.user = f"system:serviceaccount:ops:{self.account}"

    def add(self, obj):
        def accepted():
            try:
                return self.api.apply(obj, manager="test")
            except KubeError as error:  # Its definition is new.
                raise AssertionError(error) from None

        return eventually(accepted)

    @contextmanager
    def running(self):
        """Stands in for the controller manager and the kubelet."""
        [workload] = of_kind(self.objects, "Deployment", "StatefulSet")
        template, name = workload["spec"]["template"], f"{workload['metadata']['name']}-0"
        metadata = template["metadata"] | {"name": name, "namespace": "ops"}
        pod = self.api.create({"apiVersion": "v1", "kind": "Pod", **template, "metadata": metadata})
        [container] = template["spec"]["containers"]
        env = {
            v["name"]: pod["metadata"][v["valueFrom"]["fieldRef"]["fieldPath"][9:]] for v in container["env"]
        }
        env["KUBECONFIG"] = str(self.plane.service_account_kubeconfig("ops", self.account))
        env["ACCOUNTS_DATABASE"] = str(self.log.with_name("accounts.db"))  # That example's own setting.
        command = list(container["command"])
        for flag in self.ports.keys() & command:
            command[command.index(flag) + 1] = f"127.0.0.1:{self.ports[flag]}"
        assert "0.0.0.0" not in str(command) and "[::]" not in str(command)
        with self.log.open("wb") as log:
            process = spawn(
                [sys.executable, "-m", *command],
                cwd=self.file.parent,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            for probe in ("readinessProbe", "livenessProbe"):
                eventually(lambda probe=probe: self.get(container[probe]["httpGet"]["path"]), 60)
            yield
            assert process.stop(45) == 0
        finally:
            process.kill()
            print(self.log.read_text())
        refused = [e["responseStatus"] for e in self.requests() if e["responseStatus"]["code"] == 403]
        assert not refused

    def get(self, path):
        try:
            url = f"http://127.0.0.1:{self.ports['--listen']}{path}"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as reply:
                return reply.read().decode()
        except OSError:
            return ""

    def requests(self):
        lines = self.plane.audit_log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"user":{{"username":"{self.user}"' in line]

    def idle(self):
        metrics = Metrics(self.get("/metrics"))
        busy = metrics.total("workqueue_depth") + metrics.total("controller_runtime_active_workers")
        return metrics.total("controller_runtime_reconcile_total") and not busy


@pytest.fixture
def cluster(tmp_path):
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with ControlPlane(audit=True, apiserver_flags=flags) as plane:
        api = SyncClient(plane.kubeconfig, "default")
        yield Cluster(plane, api, tmp_path)
        api.close()


def site(name):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Site",
        "metadata": {"name": name},
        "spec": {"title": "t"},
    }


def reconciled(cluster, name):
    eventually(lambda: cluster.api.get("sites", name).get("status") == {"observedGeneration": 1})


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.name)
def test_example_runs_as_its_service_account(cluster, file):
    samples = read_documents(file.with_suffix(".yaml"))
    cluster.install(file, "--all-crds")
    printed = {crd["metadata"]["name"] for crd in of_kind(cluster.objects, "CustomResourceDefinition")}
    for obj in of_kind(samples, "CustomResourceDefinition"):
        samples.remove(obj)
        if obj["metadata"]["name"] not in printed:
            cluster.add(obj)
    with cluster.running():
        stored = [cluster.add(obj) for obj in samples]
        eventually(cluster.idle)
        for obj in reversed(stored):
            if obj["kind"] != "Namespace":
                where = (
                    cluster.api.resource_of(obj),
                    obj["metadata"]["name"],
                    obj["metadata"].get("namespace"),
                )
                cluster.api.delete(*where)
                eventually(lambda w=where: not cluster.api.list(w[0], w[2], fields=f"metadata.name={w[1]}"))
        assert Metrics(cluster.get("/metrics")).total("controller_runtime_reconcile_errors_total") == 0


def test_roles_hold_nothing_that_is_neither_used_nor_explained(cluster):
    cluster.install(SITES)
    cluster.add(site("hello"))
    with cluster.running():
        reconciled(cluster, "hello")
    references = [(event.get("objectRef", {}), event["verb"]) for event in cluster.requests()]
    used = {
        ("/".join(filter(None, (r.get("resource"), r.get("subresource")))), verb) for r, verb in references
    }
    assert {(resource, verb) for _, resource, verb in grants(cluster.objects)} - used == {
        ("configmaps", "create"),  # Checked within an apply.
        ("sites/finalizers", "update"),  # Checked by admission.
        ("configmaps", "delete"),  # Adoption and pruning.
        *((kind, "get") for kind in ("sites", "configmaps")),  # After a conflict.
        ("sites", "patch"),  # The label, once it pays.
        ("leases", "get"),  # Mending a Lease that lost its label.
        ("subjectaccessreviews", "create"),  # Another install.
        *(("podtemplates", verb) for verb in ("get", "create", "delete")),  # Tracked children.
        ("events", "create"),  # Failures.
        ("events", "patch"),
    }
    unrelated = [
        "get secrets",
        "create sites",
        "delete sites",
        "update sites",
        "update configmaps",
        "list pods",
    ]
    for attempt in [
        *unrelated,
        "update leases -n kube-system",
        "get namespaces/default",
        "create clusterrolebindings -A",
    ]:
        with pytest.raises(ShoalError):
            cluster.plane.kubectl("auth", "can-i", *attempt.split(), "--as", cluster.user)
    assert cluster.plane.kubectl("auth", "can-i", "list", "sites", "--as", cluster.user).strip() == "yes"


@pytest.mark.parametrize(
    "flags",
    [
        "--membership statefulset --replicas 1 --admission --watch-namespace default",
        "--membership leader --watch-namespace default",
    ],
)
def test_each_mode_runs_with_its_own_roles_and_can_adopt(cluster, flags, tmp_path):
    file = tmp_path / "adopting.py"
    adopting = SITES.read_text().replace("await ctx.apply(", "await partial(ctx.apply, adopt=True)(")
    file.write_text(f"{adopting}from functools import partial\n")
    cluster.install(file, *flags.split())
    assert not of_kind(cluster.objects, "ClusterRole")
    cluster.add({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "adopted"}})
    with cluster.running():
        for name in ("new", "adopted"):
            cluster.add(site(name))
            reconciled(cluster, name)


def test_handlers_run_with_rights_to_their_own_secret_and_configurations_alone(cluster, tmp_path):
    file = tmp_path / "guarded.py"
    file.write_text(
        SITES.read_text()
        + "@operator.mutate(Site)\ndef shout(site, request): site.spec.title = site.spec.title.upper()\n"
        + "@operator.validate('pods')\ndef no_pods(pod, request): raise shoal.Deny('no pods')\n"
    )
    cluster.install(file)
    with cluster.running():
        assert cluster.add(site("hello"))["spec"] == {"title": "T"}
        reconciled(cluster, "hello")
        cluster.install(file)
        assert cluster.api.create(site("again"))["spec"] == {"title": "T"}
    with pytest.raises(ShoalError):
        cluster.plane.kubectl("auth", "can-i", "create", "secrets", "-n", "ops", "--as", cluster.user)
    assert not re.search("WARNING|ERROR", cluster.log.read_text())


def test_applying_again_removes_the_last_hook_of_a_sort(cluster, tmp_path):
    file = tmp_path / "guarded.py"
    validator = SITES.read_text() + "@operator.validate(Site)\ndef check(site, request): ...\n"
    file.write_text(validator + "@operator.mutate(Site)\ndef tidy(site, request): ...\n")
    cluster.install(file)
    file.write_text(validator)
    cluster.install(file)
    assert not cluster.api.get("mutatingwebhookconfigurations", "sites.ops.shoal.dev").get("webhooks")


def test_json_output_is_a_list_that_kubectl_takes(plane, namespace):
    found = json.loads(
        manifests(SITES, "-n", namespace, "--admission", "-o", "json", current=plane.kubeconfig)
    )
    plane.kubectl("apply", "--dry-run=server", "-f", "-", input=json.dumps(found))
