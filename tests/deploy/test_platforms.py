"""The chart on clusters that are not like the sandbox."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from tests.chart import CHART, NAMESPACE, helm
from tests.deploy.install import OURS, PATIENCE, Install
from tests.namespaces import Namespace, Network
from tests.upgrade.releases import unpack_released
from tests.waiting import eventually

pytestmark = pytest.mark.timeout(600)
WEBHOOK = "mutatingwebhookconfigurations", f"shoal-routing.{NAMESPACE}.shoal.dev"


def succeeds(result):
    assert result.returncode == 0, result.stderr


def accepts(address, port):
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as client:
        return client.connect_ex((address, port)) == 0


def test_with_nothing_set_every_port_is_open_to_both_families_and_the_meshs_key_lasts(own_plane, tmp_path):
    with Network() as network, Install(own_plane, tmp_path) as install:
        del install.values["listenHost"]
        install.fleet("init")
        install.fleet("join", "self", "--member-kubeconfig", own_plane.kubeconfig)
        succeeds(install.helm("install"))
        assert "data" not in install.api.get("secrets", "shoal-mesh", NAMESPACE)
        workloads = [
            it for kind in ("deployments", "daemonsets") for it in install.api.list(kind, labels=OURS)
        ]
        running = []
        for workload in workloads:
            inside = Namespace(network)
            inside.relay(urlsplit(own_plane.url).port)
            running.append((install.kubelet.run(workload, inside=inside), inside))
        assert len(running) == 9
        for pod, inside in running:
            for port in (each for each in pod.container["ports"] if each["protocol"] == "TCP"):
                for address in ("127.0.0.1", "::1"):
                    eventually(lambda: inside.call(accepts, address, port["containerPort"]), PATIENCE)  # noqa: B023

        key = install.api.get("secrets", "shoal-mesh", NAMESPACE)["data"]
        succeeds(install.helm("upgrade"))
        succeeds(helm("rollback", "shoal", "1", kubeconfig=own_plane.kubeconfig))
        assert install.api.get("secrets", "shoal-mesh", NAMESPACE)["data"] == key


def test_the_released_chart_is_upgraded_on_aks_and_keeps_its_key(own_plane, tmp_path):
    unpack_released("deploy/helm/shoal", tmp_path)
    routing = {"controller": {"enabled": True, "apply": True}}
    values = {"image": {"repository": "example.com/shoal"}, "mesh": {"enabled": True}, "routing": routing}

    def run(verb, chart):
        return helm(verb, "shoal", chart, values=values, kubeconfig=own_plane.kubeconfig)

    def get(*what):
        return json.loads(own_plane.kubectl("get", *what, "-n", NAMESPACE, "-o", "json"))

    own_plane.kubectl("create", "namespace", NAMESPACE)
    succeeds(run("install", tmp_path))
    key = get("secret", "shoal-mesh")["data"]
    # As AKS's admissions enforcer does.
    term = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    patch = [{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": term}]
    own_plane.kubectl(
        "patch", *WEBHOOK, "--type=json", "--field-manager=admissionsenforcer", "-p", json.dumps(patch)
    )
    assert "admissionsenforcer" in run("upgrade", tmp_path).stderr
    for _ in range(2):
        succeeds(run("upgrade", CHART))
    assert get(*WEBHOOK)["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
    assert get("secret", "shoal-mesh")["data"] == key
