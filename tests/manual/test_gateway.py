import pytest

from shoal.sandbox.component import free_port
from tests.manual.reader import Reader
from tests.waiting import eventually


@pytest.mark.timeout(600)
def test_two_control_planes_are_served_as_one_and_a_namespace_moves_between_them(tmp_path):
    env = {"XDG_STATE_HOME": tmp_path / "state"}
    with Reader("start/gateway.md", tmp_path, env=env, replace={"8443": free_port()}) as start:
        start.follow()

        def deployments(context):
            return start.run(
                f"kubectl get deployments -A -o custom-columns=:metadata.namespace --context {context}"
            ).split()

        assert (deployments("main"), deployments("east")) == (["shop"], ["team-a"])

        with Reader("guides/namespace-move.md", tmp_path, env=start.env) as move:
            move.follow()
        assert deployments("main") == []
        assert deployments("east") == deployments("gateway") == ["shop", "team-a"]
        eventually(lambda: not start.run("kubectl get pods -n shop -o name --context main"), 60)
