"""What moves, in which order, and with which uids."""

import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.gateway.moving.draining import unanswered_writes
from shoal.gateway.moving.ledger import Ledger
from shoal.gateway.moving.portable import first_loss, is_made_afresh, portable, status_for
from shoal.gateway.moving.references import translated
from shoal.gateway.moving.volumes import CLAIMS
from shoal.kube.resources import CONFIG_MAPS, PODS, SERVICES, SLICES, Resource
from tests.properties import examples

OLD, NEW, OTHER = (str(uuid.UUID(int=number)) for number in (1, 2, 3))
WIDGETS = Resource("move.test", "v1", "widgets", "Widget", True, frozenset({"status"}))


def test_a_uid_is_replaced_where_it_is_a_reference_and_stays_where_it_names_something_outside():
    def widget(uid, seals):
        annotations = {"shoal.dev/anchor": f"widgets a {uid}", "shoal.dev/owner-uids": seals, "note": OLD}
        metadata = {
            "name": f"a-{OLD}",
            "labels": {"owner": uid, "foreign": OTHER},
            "annotations": annotations | {"kubernetes.io/service-account.uid": uid},
            "ownerReferences": [{"uid": uid}],
            "managedFields": [{"fieldsV1": {"f:ownerReferences": {f'k:{{"uid":"{uid}"}}': {}}}}],
        }
        spec = {"selector": {"owner": uid}, "ref": {"uid": uid}, "ownerUID": uid, "volumeName": f"pvc-{OLD}"}
        outside = dict.fromkeys(["externalId", "uuid", "diskUUID", "guid", "bucketGuid", "clusteruuid"], OLD)
        return {"metadata": metadata, "spec": spec, "status": outside, "data": {"uid": OLD}}

    assert translated(widget(OLD, OLD), {OLD: NEW}.get) == widget(NEW, f"{OLD} {NEW}")
    assert "ownerReferences" not in translated(widget(OLD, OLD), {}.get)["metadata"]


@examples(50)
@given(st.integers(1, 9), st.integers(0, 3), st.integers(1, 9))
def test_a_status_is_current_on_the_copy_only_if_it_was_on_the_original(generation, behind, copys):
    def status(seen):
        conditions = [{"observedGeneration": seen}]
        return {
            "observedGeneration": str(seen),
            "parents": [{"conditions": conditions}],
            "child": {"observedGeneration": 7},
        }

    original = {"metadata": {"generation": generation + behind}, "status": status(generation)}
    written = status_for(portable(WIDGETS, original), {"metadata": {"generation": copys}})
    assert written == status(copys - 1 if behind else copys)


@examples(100)
@given(st.lists(st.sets(st.integers(0, 7), max_size=2), min_size=8, max_size=8))
def test_every_object_is_written_once_and_after_each_owner_that_it_does_not_own_in_turn(owners):
    ledger = Ledger()
    for number, own in enumerate(owners):
        references = [{"uid": str(owner)} for owner in own]
        metadata = {"name": str(number), "uid": str(number), "ownerReferences": references}
        ledger.saw_original(PODS if number % 3 else CONFIG_MAPS, {"metadata": metadata})
    groups = ledger.in_order(list(ledger))
    place = {int(entry.name): at for at, group in enumerate(groups) for entry in group}
    assert sum(map(len, groups)) == len(place) == 8

    def above(number):
        found = {number}
        for _ in owners:
            found |= {owner for each in found for owner in owners[each]}
        return found

    assert all(place[o] < place[n] for n, own in enumerate(owners) for o in own if n not in above(o))


def test_a_copy_may_gain_fields_but_not_lose_or_change_any():
    wanted = {"spec": {"list": [{"a": 1}, {"a": 2}], "empty": {}, "off": False}}
    assert (
        first_loss(wanted, {"spec": {"list": [{"a": 0}, {"a": 1, "b": 1}, {"a": 2}], "off": False}}) is None
    )
    assert first_loss(wanted, {"spec": {"list": [{"a": 2}, {"a": 1}], "off": False}}) == ".spec.list[1]"
    assert first_loss(wanted, {"spec": {"list": [{"a": 1}, {"a": 2}]}}) == ".spec.off"


def controlled_by(api_version, kind):
    owner = {"apiVersion": api_version, "kind": kind, "name": "owner", "uid": OLD, "controller": True}
    return {"ownerReferences": [owner]}


@pytest.mark.parametrize(
    ("resource", "metadata", "phase", "afresh"),
    [
        (PODS, controlled_by("apps/v1", "ReplicaSet"), "Running", True),
        (PODS, controlled_by("batch/v1", "Job"), "Running", True),
        (PODS, controlled_by("batch/v1", "Job"), "Succeeded", False),
        (PODS, controlled_by("move.test/v1", "StatefulSet"), "Running", False),
        (SLICES, {"labels": {"endpointslice.kubernetes.io/managed-by": "a-user"}}, "", False),
        (
            SERVICES,
            {"deletionTimestamp": "x", "finalizers": ["service.kubernetes.io/load-balancer-cleanup"]},
            "",
            True,
        ),
        (CLAIMS, controlled_by("v1", "Pod") | {"name": "owner-scratch"}, "", True),
        (CLAIMS, controlled_by("v1", "Pod") | {"name": "results"}, "", False),
        (CONFIG_MAPS, {"ownerReferences": [{"uid": OTHER}]}, "", True),
        (CONFIG_MAPS, {"ownerReferences": [{"uid": OTHER}, {"uid": OLD}]}, "", False),
    ],
)
def test_only_what_a_cluster_makes_for_itself_stays_behind(resource, metadata, phase, afresh):
    obj = {"metadata": {"name": "a"} | metadata, "status": {"phase": phase}}
    assert is_made_afresh(resource, obj, (), {OTHER}) == afresh


def test_a_dump_gives_the_namespaces_writes_unless_it_leaves_out_running_requests():
    def row(user, verb, path):
        times = "2027-01-01T09:00:00.5Z, 1, 0, 0s, 2027-01-01T09:00:01Z"
        return f"exempt, exempt, -1, -1, {user}, {times}, {user},  {verb},  {path}, \n"

    writes = ["/api/v1/namespaces/shop", "/apis/apps/v1/namespaces/shop/deployments/web/scale"]
    dump = "".join(row("CN=a, O=b", "patch", path) for path in writes)
    dump += row("a", "list", "/api/v1/namespaces/shop/pods") + row(
        "a", "create", "/api/v1/namespaces/shop-2/pods"
    )
    own = row("admin", "get", "/debug/api_priority_and_fairness/dump_requests")
    assert unanswered_writes(dump + own, "shop") == {("2027-01-01T09:00:00.5Z", path) for path in writes}
    assert unanswered_writes(own, "shop") == set()
    assert unanswered_writes(dump, "shop") is None
