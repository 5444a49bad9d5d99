"""The hub's decisions about replicas that ran before their Workload existed."""

from hypothesis import given
from hypothesis import strategies as st

from shoal.fleet.workload import Adoption
from tests.fleet.hub.model import Model
from tests.fleet.hub.objects import autoscaler, deployment, image_of
from tests.properties import examples

WEB = "Deployment/shop/web"


def adopting(**running):
    adoptions = [Adoption(name, f"id-{name}", [f"uid-{name}"], {WEB: n}, True) for name, n in running.items()]
    return {"replicas": sum(running.values()), "adoptions": adoptions}


def shares(model):
    return {
        name: each.spec.shares[0].replicas for name, each in model.assignments.items() if each.spec.shares
    }


@examples(40)
@given(
    st.dictionaries(st.sampled_from("abcd"), st.integers(1, 30), min_size=1),
    st.sets(st.sampled_from("abcd")),
    st.booleans(),
)
def test_no_share_ever_differs_from_what_ran_even_if_writes_are_lost(running, lost, autoscaled):
    scaler = [autoscaler(len(running), 200)] if autoscaled else []
    model = Model("abcd", manifests=[deployment(), *scaler], **adopting(**running))
    for step in (
        lambda: model.reconcile(lost),
        model.step,
        model.step,
        lambda: model.apply(adoptions=[]).step(),
    ):
        step()
        assert shares(model).items() <= running.items()
    assert model.settle().running == running
    assert not any(each.spec.adoption for each in model.assignments.values())


def test_a_drained_member_is_not_adopted_again_though_the_spec_still_says_so():
    model = Model(**adopting(a=5, b=1)).settle()
    model.members["a"].drain = True
    moved = model.settle().running
    assert "a" not in moved and sum(moved.values()) == 6
    model.members["a"].drain = False
    assert model.settle().running == moved
    assert model.apply(replicas=12).settle().assignments["a"].spec.adoption is None


def test_a_drain_that_begins_before_the_first_decision_keeps_the_replicas_until_they_are_replaced():
    model = Model(**adopting(a=5, b=1))
    model.members["a"].drain = True
    model.reconcile()
    (share,) = model.assignments["a"].spec.shares
    assert (share.replicas, share.leaving) == (5, 5)


def test_every_adopting_member_gets_the_manifests_that_it_rehearsed_at_once():
    model = Model(replicas=3).settle()
    model.apply("v2", **adopting(a=4, b=2) | {"replicas": 7}).reconcile()
    assert shares(model) == {"a": 4, "b": 2, "c": 1}
    assert {image_of(model.assignments[name].spec) for name in "ab"} == {"v2"}


def test_a_restored_hub_goes_by_its_members_and_not_by_the_adoption_in_its_backup():
    model = Model(**adopting(a=5, b=1))
    backup = model.backup()
    scaled = model.settle().apply(replicas=12, adoptions=[]).settle().running
    assert model.restore(backup).settle().running == scaled
