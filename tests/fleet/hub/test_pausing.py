"""A rollout that is paused, and one that has stalled."""

from shoal.fleet import names
from shoal.fleet.agent.progress import part_readiness
from shoal.fleet.workload import Placement, Selector
from shoal.runtime.api.kinds import Condition
from tests.fleet.hub.model import Model
from tests.fleet.hub.objects import BROKEN


def pause(model, paused=True):
    model.workload.metadata.annotations = {names.PAUSED: "true"} if paused else {}
    return model


def only(zone):
    return Placement(Selector({names.ZONE: zone}))


def test_a_pause_stops_a_change_where_it_is_while_scaling_and_failover_go_on():
    model = Model("abcd", replicas=3).settle()
    first, second, third = model.images
    (spare,) = model.members.keys() - model.images.keys()
    model.apply("v2").step()
    pause(model).settle()
    assert model.images == {first: "v2", second: "v1", third: "v1"}
    assert model.condition("Ready").reason == "Paused"

    model.kill(second).settle()
    assert model.images == {first: "v2", third: "v1", spare: "v1"}
    assert model.apply(replicas=9).settle().running == dict.fromkeys(model.images, 3)
    assert model.images == {first: "v2", third: "v1", spare: "v1"}

    assert set(pause(model, False).settle().images.values()) == {"v2"}
    assert model.condition("Ready").status == "True"


def test_a_paused_change_does_not_arrive_by_a_move_nor_by_scaling_from_zero():
    model = pause(Model(placement=only("a")).settle())
    assert model.settle().condition("Ready").status == "True"
    assert model.apply(BROKEN, placement=only("b")).settle().images == {"b": "v1"}
    model.apply(replicas=0).settle()
    assert model.apply(replicas=2).settle().images == {"b": "v1"}


def test_a_rollout_is_stalled_from_a_members_progress_deadline_until_the_next_change():
    def timed_out(generation):
        late = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
        status = {"observedGeneration": 2, "conditions": [late]}
        live = {"kind": "Deployment", "metadata": {"generation": generation}, "spec": {}, "status": status}
        return part_readiness("Deployment/shop/web", 1, live, generation, ()).failed

    assert (timed_out(2), timed_out(3)) == (True, False)

    model = Model().settle().apply(BROKEN).settle()
    assert "Stalled" not in [each.type for each in model.workload.status.conditions]
    model.assignments["a"].status.conditions[1] = Condition("Ready", "False", "Failed", "web timed out")
    model.reconcile()
    assert (model.condition("Stalled").status, model.condition("Stalled").message) == (
        "True",
        "a: web timed out",
    )
    model.apply("v3").reconcile()
    assert model.condition("Stalled").status == "False"
