"""Real helm installs the chart, and each rendered command runs with its own service account's token."""

import asyncio
import json
import re

import pytest

from shoal.gateway.following.switching import Gateways, locate
from shoal.routing.controller.brief import BRIEF
from tests.chart import NAMESPACE
from tests.deploy.install import OURS, PATIENCE, Install
from tests.deploy.monitoring import is_observed, ready_reason
from tests.fleet.commands import deployment
from tests.waiting import eventually

pytestmark = pytest.mark.timeout(600)
MOVED = {"map.yaml": "{generation: 1, moves: {shop: {to: main, from: old, at: '2027-01-01T00:00:00Z'}}}"}


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_it_is_installed_observed_upgraded_and_uninstalled(own_plane, tmp_path):
    """One test, since each step needs all that the one before has started."""
    with Install(own_plane, tmp_path) as install:
        installs(install)
        parts_work(install)
        is_observed(install)
        gateway_follows(install)
        upgrades(install)
        uninstalls(install)
        assert not install.refused()


def installs(install):
    assert 'run "shoal fleet join" first' in install.helm("install").stderr
    install.fleet("init")
    install.fleet("join", "self", "--member-kubeconfig", install.plane.kubeconfig)
    limits = ("etcdSyncSeconds", "etcdCommitSeconds", "requestSeconds", "listSeconds", "queueSeconds")
    # Nothing here is slow on purpose, so these limits are 0: their queries must still find the real series.
    alerts = {"enabled": True, "kind": "ConfigMap", "for": "1s", "workloadFor": "1s", "window": "1m"}
    install.values["monitoring"] = {"dashboards": True, "alerts": alerts | dict.fromkeys(limits, 0)}
    result = install.helm("install")
    assert "port-forward" in succeeds(result) and "Warning" not in result.stderr
    install.add_service()
    install.start()


def parts_work(install):
    api = install.api
    eventually(
        lambda: BRIEF in api.get("endpointslices", "web", "default")["metadata"].get("annotations", {}),
        PATIENCE,
    )
    (hook,) = api.list("mutatingwebhookconfigurations")
    assert hook["webhooks"][0]["clientConfig"]["caBundle"]
    install.fleet("apply", "-f", "-", "-n", "shop", documents=[deployment(replicas=2)])
    (web,) = eventually(lambda: api.list("deployments", "shop"), PATIENCE)
    # No controller runs that would start its pods, and a Workload that is not Ready raises an alert.
    status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 2)
    status["observedGeneration"] = web["metadata"]["generation"]
    api.patch("deployments", "web", {"status": status}, "shop", subresource="status")
    eventually(lambda: ready_reason(install, "web") == "Ready", PATIENCE)
    eventually(lambda: any(each.get("status", {}).get("zones") for each in api.list("topologies")), PATIENCE)
    assert json.loads(install.through_gateway("/version"))["major"] == "1"
    assert install.dns_answers("dns", "clusterset.local") and install.dns_answers(
        "public-dns", "fleet.example.com"
    )


def gateway_follows(install):
    """A move finds the map with no flag, and the replica follows it with the rights that the chart gives."""
    kubeconfig = str(install.plane.kubeconfig)

    async def obstacles():
        async with Gateways(kubeconfig, await locate(kubeconfig, ["shoal-sandbox"])) as gateways:
            return await gateways.obstacles("shop", "shoal-sandbox", "shoal-sandbox")

    eventually(lambda: asyncio.run(obstacles()) == [], PATIENCE)
    install.api.patch("configmaps", "shoal-gateway-map", {"data": MOVED}, NAMESPACE)
    pod = install.pods["shoal-gateway-0"]
    eventually(lambda: "shoal_gateway_map_generation 1" in pod.get("/metrics"), PATIENCE)
    assert pod.process.stop(60) == 0


def upgrades(install):
    def kept():
        (hook,) = install.api.list("mutatingwebhookconfigurations")
        return install.api.get("secrets", "shoal-mesh", NAMESPACE)["data"], hook["webhooks"]

    before = kept()
    install.values["image"]["tag"] = "next"
    install.values["mesh"]["membership"] = "gossip"
    install.values["gateway"]["enabled"] = False
    succeeds(install.helm("upgrade"))
    assert kept() == before
    workloads = [
        each for kind in ("deployments", "daemonsets") for each in install.api.list(kind, labels=OURS)
    ]
    assert {each["spec"]["template"]["spec"]["containers"][0]["image"] for each in workloads} == {
        "example.com/shoal:next"
    }
    assert "shoal-gateway" not in {each["metadata"]["name"] for each in workloads}
    for number in (0, 1):
        assert install.pods[f"shoal-mesh-agent-{number}"].process.stop(60) == 0
    agents = [install.kubelet.run(workloads[-1], number + 3, f"node-{number}") for number in (0, 1)]
    for agent in agents:
        agent.await_probes()
    eventually(
        lambda: all(re.search(r"^shoal_mesh_members 2", each.get("/metrics"), re.M) for each in agents),
        PATIENCE,
    )


def uninstalls(install):
    api = install.api
    for pod in install.pods.values():
        pod.process.stop(60)
    install.with_hook("uninstall", "shoal")

    assert not api.get("endpointslices", "web", "default")["metadata"].get("annotations")
    kinds = "serviceaccounts,roles,rolebindings,secrets,configmaps,services,leases,deployments,daemonsets,pdb,jobs"
    left = install.plane.kubectl("get", kinds, "-n", NAMESPACE, "-o", "name").split()
    assert left == ["secret/serving", "configmap/shoal-gateway-map"]
    assert api.get("configmaps", "shoal-gateway-map", NAMESPACE)["data"] == MOVED
    wide = install.plane.kubectl(
        "get", "clusterroles,clusterrolebindings,mutatingwebhookconfigurations", "-o", "name"
    )
    assert all("shoal-fleet" in name for name in wide.split() if "shoal" in name)
    assert api.list("deployments", "shop") and api.list("workloads", "shop")
