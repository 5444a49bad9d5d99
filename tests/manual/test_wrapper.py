import json
import re
import signal

import pytest
import yaml

from tests.manual.reader import Reader
from tests.waiting import eventually


@pytest.mark.timeout(600)
def test_two_replicas_of_the_deployment_controller_each_scale_their_own_namespaces(tmp_path):
    def scaled_in(terminal):
        log = (tmp_path / f"terminal-{terminal}.log").read_text()
        return set(re.findall(r'"Too few replicas" .*replicaSet="(team-\w)/web-\w+" need=3', log))

    with Reader("start/wrapper.md", tmp_path) as reader:
        reader.follow(until="--replicas 3")  # Past the first "shoal shards".
        reader.follow(until="shoal shards")
        first, second = scaled_in(1), scaled_in(2)
        assert first and second and not first & second and len(first | second) == 6
        reader.running[2].send_signal(signal.SIGINT)
        reader.follow()


@pytest.mark.timeout(900)
def test_the_deployment_controller_passes_the_check_with_the_suggested_flags(tmp_path):
    quicker = {"check -f": "check --settle=1s -f", "--secure-port=0": "--secure-port=0 --kube-api-qps=500"}
    unwrapped = {"\\\n": ""}  # The page breaks one long line of the output.
    with Reader("guides/shard-check.md", tmp_path, replace=quicker | unwrapped) as reader:
        reader.follow()


def test_a_running_deployment_is_sharded_and_its_account_gets_the_leases(plane, namespace, tmp_path):
    labels = {"app": "sites"}
    container = {"name": "manager", "image": "registry.invalid/sites", "args": ["--leader-elect"]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "sites", "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    (tmp_path / "install.yaml").write_text(yaml.safe_dump(deployment))
    plane.kubectl("apply", "-f", str(tmp_path / "install.yaml"))
    scene = {"env": {"KUBECONFIG": plane.kubeconfig}, "replace": {"web/": f"{namespace}/"}}
    with Reader("guides/wrapper-deploying.md", tmp_path, **scene) as reader:
        reader.follow()
        account = f"system:serviceaccount:{namespace}:default"
        eventually(lambda: reader.run(f"kubectl -n {namespace} --as {account} auth can-i create leases"))
    spec = json.loads(plane.kubectl("-n", namespace, "get", "deployment/sites", "-o", "json"))["spec"]
    (sharded,) = spec["template"]["spec"]["containers"]
    assert spec["replicas"] == 3
    assert "--by=namespace" in sharded["command"]
    assert [*sharded["command"], *sharded["args"]][-3:] == [
        "/manager",
        "--kubeconfig={kubeconfig}",
        "--leader-elect",
    ]
