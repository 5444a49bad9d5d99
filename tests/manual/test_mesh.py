import signal

import pytest

from shoal.sandbox.component import free_port
from shoal.sandbox.sync_client import SyncClient
from tests.manual.reader import Reader
from tests.waiting import eventually


@pytest.mark.timeout(600)
def test_a_suspended_agent_is_named_until_it_resumes(tmp_path):
    port = free_port()  # Agents and collector have different addresses, so they can share it.
    with Reader("start/mesh.md", tmp_path, replace={"8090": port, ":8080": f":{port}"}) as reader:
        reader.follow(until="# after")
        sixth = reader.running[-1]
        sixth.send_signal(signal.SIGSTOP)
        reader.follow(until="simulate")
        sixth.send_signal(signal.SIGCONT)
        reader.follow()
        eventually(lambda: "NoFault" in reader.run("kubectl describe node node-5"), 180, interval=1)


def test_kubenurses_daemonset_gets_shoals_image_and_keeps_its_settings(plane, namespace, tmp_path):
    labels = {"app.kubernetes.io/name": "kubenurse"}
    env = [{"name": "KUBENURSE_NEIGHBOUR_FILTER", "value": "app.kubernetes.io/name=kubenurse"}]
    container = {"name": "kubenurse", "image": "registry.invalid/kubenurse", "env": env}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    scene = {"env": {"KUBECONFIG": plane.kubeconfig}, "replace": {"monitoring": namespace}}
    with SyncClient(plane.kubeconfig) as api, Reader("guides/from-kubenurse.md", tmp_path, **scene) as reader:
        api.create(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": "kubenurse", "namespace": namespace},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
        reader.follow()
        (changed,) = api.get("daemonsets", "kubenurse", namespace)["spec"]["template"]["spec"]["containers"]
    # tests/mesh/agent/test_channels.py runs what this image does with that variable and no arguments.
    assert (changed["image"], changed["env"]) == ("registry.example.com/shoal:0.2.0", env)
