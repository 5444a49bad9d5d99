import os

import pytest

from shoal.sandbox.binaries import tool
from shoal.sandbox.kubeconfigs import merge_kubeconfigs
from shoal.sandbox.sync_client import SyncClient
from tests.chart import CHART, NAMESPACE
from tests.manual.reader import Reader


def prometheus_operators(kind):
    """A definition that takes any content, since that operator is not here."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


@pytest.mark.timeout(480)
def test_the_chart_is_installed_keeps_its_values_through_upgrades_and_is_removed(own_plane, tmp_path):
    def installed():
        kinds = "daemonsets,podmonitors,prometheusrules"
        names = own_plane.kubectl("-n", NAMESPACE, "get", kinds, "-o", "name").split()
        return {name.partition(".")[0] for name in names}

    (tmp_path / "deploy").symlink_to(CHART.parents[1])
    merge_kubeconfigs(tmp_path / "kubeconfig", dict.fromkeys(("hub", "eu-1"), own_plane.kubeconfig))
    with SyncClient(own_plane.kubeconfig) as api:
        for kind in ("PodMonitor", "PrometheusRule"):
            api.create(prometheus_operators(kind))
    own_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    with Reader("guides/install.md", tmp_path) as reader:
        reader.env["PATH"] += f"{os.pathsep}{tool('helm').parent}"
        reader.follow(until="helm uninstall")
        assert installed() == {"daemonset", "podmonitor", "prometheusrule"}
        reader.follow()
    assert not installed()
    assert own_plane.kubectl("get", "crd", "topologies.shoal.dev")
