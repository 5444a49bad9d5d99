import json
import os
import select
import signal
import socket
import subprocess
import sys
import uuid
from collections import Counter
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from shoal.errors import InputError, ShoalError
from shoal.process.tether import spawn
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.nodes.layout import MAX_NODES, POD_ADDRESSES, Layout, node_address
from shoal.sandbox.nodes.reports import BEHAVIOUR, holds, next_pod_status
from shoal.sandbox.sync_client import SyncClient
from tests.processes import descendants, running
from tests.waiting import eventually

ZONE = "topology.kubernetes.io/zone"
BENCHMARKING = ip_network("198.18.0.0/15")


@pytest.fixture(scope="module")
def simulated():
    with ControlPlane(nodes=6, zones=3, node_timeout=8) as plane:
        yield plane
        plane.check()


@pytest.fixture
def api(simulated):
    name = f"test-{uuid.uuid4().hex[:8]}"
    with SyncClient(simulated.kubeconfig, name) as api:
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        yield api


def template(annotations=None, **spec):
    return {
        "metadata": {"labels": {"app": "web"}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "image": "example.invalid/web"}], **spec},
    }


def named(api_version, kind, name="web", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def workload(kind, replicas, **spec):
    selector = {"matchLabels": {"app": "web"}}
    return named("apps/v1", kind, replicas=replicas, selector=selector, template=template(**spec))


def pods(api):
    return api.list("pods", api.client.config.namespace)


def ready_pods(api, count):
    eventually(lambda: [holds(pod, "Ready") for pod in pods(api)] == [True] * count, 60)
    return pods(api)


def test_nodes_are_ready_labelled_and_renew_their_leases(simulated, api):
    nodes = api.list("nodes")
    assert {n["metadata"]["name"]: n["metadata"]["labels"][ZONE] for n in nodes} == simulated.nodes
    assert Counter(simulated.nodes.values()) == {"zone-a": 2, "zone-b": 2, "zone-c": 2}
    for node in nodes:
        assert holds(node, "Ready") and not node["spec"].get("taints")
        assert node["metadata"]["labels"]["kubernetes.io/hostname"] == node["metadata"]["name"]
        assert node["status"]["allocatable"]["cpu"] == "8"
    first = api.get("leases", "node-5", "kube-node-lease")["spec"]["renewTime"]
    eventually(lambda: api.get("leases", "node-5", "kube-node-lease")["spec"]["renewTime"] > first)


def test_a_deployment_spreads_over_zones_and_its_service_gets_endpoints(api):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    api.create(workload("Deployment", 6, topologySpreadConstraints=[spread]))
    api.create(named("v1", "Service", selector={"app": "web"}, ports=[{"port": 80}]))
    addresses = {pod["status"]["podIP"] for pod in ready_pods(api, 6)}
    assert len(addresses) == 6 and all(ip_address(address) in BENCHMARKING for address in addresses)
    eventually(lambda: api.get("deployments", "web")["status"].get("availableReplicas") == 6)

    def endpoints():
        slices = api.list("endpointslices", api.client.config.namespace)
        return [e for s in slices for e in s["endpoints"] or () if e["conditions"]["ready"]]

    eventually(lambda: {e["addresses"][0] for e in endpoints()} == addresses)
    assert Counter(e["zone"] for e in endpoints()) == {"zone-a": 2, "zone-b": 2, "zone-c": 2}


def test_deleting_an_owner_removes_its_pods(api):
    api.create(workload("Deployment", 2, terminationGracePeriodSeconds=3600))
    ready_pods(api, 2)
    api.delete("deployments", "web")
    eventually(lambda: not pods(api))


def test_a_statefulset_gets_its_pods_and_goes_with_its_namespace(api):
    api.create(workload("StatefulSet", 3))
    assert [pod["metadata"]["name"] for pod in ready_pods(api, 3)] == ["web-0", "web-1", "web-2"]
    name = api.client.config.namespace
    api.delete("namespaces", name)
    eventually(lambda: not api.list("namespaces", fields=f"metadata.name={name}"), 90)


def test_jobs_succeed_unless_told_to_fail(api):
    api.create(named("batch/v1", "Job", "good", completions=2, template=template(restartPolicy="Never")))
    failing = template({BEHAVIOUR: "fail"}, restartPolicy="Never")
    api.create(named("batch/v1", "Job", "bad", backoffLimit=0, template=failing))
    eventually(lambda: holds(api.get("jobs", "good"), "Complete") and holds(api.get("jobs", "bad"), "Failed"))


def test_a_stopped_node_is_lost_through_the_real_controller_and_comes_back(simulated, api):
    api.create(named("v1", "Pod", **template(nodeName="node-1")["spec"]))
    [before] = ready_pods(api, 1)
    simulated.stop_nodes("node-1")
    eventually(lambda: not holds(api.get("pods", "web"), "Ready"), 60)
    eventually(lambda: api.get("nodes", "node-1")["spec"].get("taints"))
    [ready] = [c for c in api.get("nodes", "node-1")["status"]["conditions"] if c["type"] == "Ready"]
    assert (ready["status"], ready["reason"]) == ("Unknown", "NodeStatusUnknown")

    simulated.start_nodes("zone-b")
    [after] = ready_pods(api, 1)
    assert after["status"]["podIP"] == before["status"]["podIP"]
    eventually(lambda: not api.get("nodes", "node-1")["spec"].get("taints"))
    with pytest.raises(InputError, match="name them like node-0"):
        simulated.stop_nodes("node-6")


def test_only_etcd_and_the_api_server_listen(simulated):
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    listening = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}

    def listens(pid):
        return any(Path(os.path.realpath(fd)).name in listening for fd in Path(f"/proc/{pid}/fd").iterdir())

    assert len(simulated.pids) == 5
    assert {name for name, pid in simulated.pids.items() if listens(pid)} == {"etcd", "kube-apiserver"}


def test_the_api_server_dials_no_node_and_no_service(simulated, api):
    """The node and the Service point at this test's own socket, so a leak would go nowhere else."""
    namespace = api.client.config.namespace
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        api.create(named("v1", "Node", "listener", unschedulable=True) | {"status": status})
        api.create(named("v1", "Pod", **template(nodeName="listener")["spec"]))
        for command in (["logs", "web"], ["exec", "web", "--", "true"]):
            with pytest.raises(ShoalError, match="no-cluster-network"):
                simulated.kubectl("-n", namespace, *command)
        api.delete("nodes", "listener")

        api.create(named("v1", "Service", type="ExternalName", externalName="localhost"))
        service = {"namespace": namespace, "name": "web", "port": port}
        webhook = {
            "name": "probe.example.com",
            "clientConfig": {"service": service},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
        }
        api.create(configuration | {"metadata": {"name": "probe"}, "webhooks": [webhook]})

        def refusal():
            try:
                api.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "probe-"}})
            except ShoalError as error:
                return str(error)
            return ""

        eventually(lambda: "no-cluster-network" in refusal())
        api.delete("validatingwebhookconfigurations", "probe")

        extension = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
        api.create(
            named("apiregistration.k8s.io/v1", "APIService", "v1.example.com", service=service, **extension)
        )
        eventually(lambda: "no-cluster-network" in str(api.get("apiservices", "v1.example.com")["status"]))
        api.delete("apiservices", "v1.example.com")
        assert select.select([listener], [], [], 0)[0] == []


def test_sigkill_leaves_no_controller_and_no_node_behind():
    command = [sys.executable, "-m", "shoal", "sandbox", "--nodes", "2", "--zones", "2", "-o", "json"]
    with spawn(command, stdout=subprocess.PIPE, text=True) as process:
        directory = Path(json.loads(process.stdout.readline())["directory"])
        family = descendants(process.pid)
        names = {Path(f"/proc/{pid}/comm").read_text().strip() for pid in family}
        assert {"kube-controller", "kube-scheduler"} <= names
        os.kill(process.pid, signal.SIGKILL)
    eventually(lambda: not any(map(running, family)) and not directory.exists())


def test_every_address_is_reserved_for_benchmarks_and_nodes_share_none_with_pods():
    assert ip_address(node_address(0)) in BENCHMARKING and ip_address(POD_ADDRESSES[-1]) in BENCHMARKING
    assert int(ip_address(node_address(MAX_NODES))) < POD_ADDRESSES[0]


def test_a_node_renews_every_ten_seconds_by_default():
    assert Layout(1000).heartbeat == 10


@pytest.mark.parametrize("layout", [{"nodes": -1}, {"nodes": 5001}, {"zones": 0}, {"node_timeout": 0}])
def test_an_impossible_layout_is_refused(layout):
    with pytest.raises(InputError):
        ControlPlane(**layout)


@pytest.mark.parametrize(
    ("pod", "phase", "ready"),
    [
        (template(), "Running", True),
        (template({BEHAVIOUR: "unready"}), "Running", False),
        (template({BEHAVIOUR: "fail"}), "Running", False),
        (template({BEHAVIOUR: "crash"}), "Running", False),
        (template({BEHAVIOUR: "oom"}, restartPolicy="Never"), "Failed", False),
        (template(containers=[{"name": "main", "image": "web:missing"}]), "Pending", False),
        (template(initContainers=[{"name": "setup", "image": "web:missing"}]), "Pending", False),
        (template(readinessGates=[{"conditionType": "example.com/registered"}]), "Running", False),
        (template(restartPolicy="OnFailure"), "Succeeded", False),
    ],
)
def test_a_pod_comes_to_rest_within_two_writes(pod, phase, ready):
    pod = pod | {"status": {"phase": "Pending"}}
    for _ in range(2):
        pod["status"] |= next_pod_status(pod, "198.18.0.1", "198.18.32.1", "now") or {}
    assert next_pod_status(pod, "198.18.0.1", "198.18.32.1", "later") is None
    assert (pod["status"]["phase"], holds(pod, "Ready")) == (phase, ready)
