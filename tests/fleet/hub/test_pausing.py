"""A paused rollout."""

from shoal.fleet import names
from shoal.fleet.workload import Placement, Selector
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
