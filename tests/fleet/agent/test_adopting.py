"""What an agent takes over, when things have changed since the inspection."""

from shoal.fleet.assignment import Share
from shoal.fleet.workload import Adoption
from tests.fleet.agent.examples import autoscaler, config_map, deployment, manifest


def test_only_what_was_inspected_is_taken_and_only_if_no_pod_is_disturbed(rig, shop):
    def make(body, **metadata):
        body = body | {"metadata": body["metadata"] | {"namespace": shop.namespace} | metadata}
        return rig.member.create(body)["metadata"]["uid"]

    def running(name, replicas, image="web:1"):
        body = deployment(name, image)
        return make(body | {"spec": body["spec"] | {"replicas": replicas}})

    def state(kind, name):
        found = shop.get(kind, name)
        return found["metadata"]["uid"], found.get("spec"), "labels" in found["metadata"]

    rig.member.create(manifest("v1", "Namespace", shop.namespace))
    make(autoscaler())
    parent = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "controller": True}
    parent["uid"] = make(config_map("other"))
    uids = [running("web", 2), running("scaled", 2), running("changed", 1, "web:2")]
    uids.append(make(config_map("child"), ownerReferences=[parent]))
    spared = [
        ("deployments", "scaled"),
        ("deployments", "changed"),
        ("configmaps", "other"),
        ("configmaps", "child"),
    ]
    before = [state(*each) for each in spared]
    template = shop.get("deployments", "web")["spec"]["template"]

    parts = {f"Deployment/{shop.namespace}/{name}": 1 for name in ("web", "scaled", "changed")}
    shop.assign(
        *map(deployment, ("web", "scaled", "changed")),
        *map(config_map, ("other", "child")),
        shares=[Share(part, count) for part, count in parts.items()],
        spread_zones=True,
        adoption=Adoption("member-1", "first", uids, parts, installed=True),
    )
    message = shop.condition("Applied", "False")["message"]
    assert "scaled: it was scaled after" in message and "changed: it was changed after" in message
    assert "other: it already exists" in message and "child: ConfigMap other controls it" in message
    assert [state(*each) for each in spared] == before
    # Its autoscaler's last step stands, and it gets no spread constraint.
    assert state("deployments", "web")[::2] == (uids[0], True)
    assert (shop.replicas(), shop.get("deployments", "web")["spec"]["template"]) == (2, template)
