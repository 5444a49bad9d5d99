"""What counts as a violation, and what does not."""

import json
import math
from itertools import pairwise

import pytest

import shoal
from shoal.kube.resources import PODS
from shoal.runtime.api.declarations import Declaration
from shoal.sandbox.chaos.audit import read_audit
from shoal.sandbox.chaos.checks import (
    ReconcileIndex,
    failing,
    interrupted,
    late_writes,
    missing_children,
    never_succeeded,
    overlaps,
    stalls,
    unreconciled,
)
from shoal.sandbox.chaos.churn import excuse
from shoal.sandbox.chaos.evidence import CANCELLED, Change, Claim, Process, Span, WorkItem, Write
from shoal.sandbox.chaos.recording import AuditId
from shoal.sandbox.chaos.subject import Controller
from shoal.sharding.buckets import bucket_of

A, B = 1, 2
PROCESSES = {A: Process(A, 11, "a", "shoal-chaos:1", 5.0, 5.1), B: Process(B, 12, "b", "shoal-chaos:2", 99.0)}
RESOURCES = {"site": "sites", "audit": "sites", "blog": "blogs"}
KEY, ELSEWHERE = "web/x", "web/y"
NEIGHBOUR = next(key for i in range(9999) if bucket_of(key := f"web/n{i}") == bucket_of(KEY))


def span(process, start, end=None, controller="site", key=KEY, uid="u", version=1):
    return Span(process, controller, key, uid, version, start, end)


@pytest.mark.parametrize(
    ("spans", "violations", "undecided"),
    [
        pytest.param([span(A, 1, 2), span(B, 2, 3)], 0, 0, id="one after the other"),
        pytest.param([span(B, 1.999, 3), span(A, 1, 2)], 1, 0, id="by a millisecond"),
        pytest.param([span(A, 1, 4), span(B, 2, 2.1), span(B, 3, 3.1)], 2, 0, id="twice in a long one"),
        pytest.param([span(A, 1, 3), span(B, 2, 4, "audit")], 1, 0, id="two controllers in two replicas"),
        pytest.param([span(A, 1, 3), span(A, 2, 4, "audit")], 0, 0, id="two controllers in one replica"),
        pytest.param([span(A, 1, 3), span(A, 2, 4)], 1, 0, id="one controller twice in one replica"),
        pytest.param([span(A, 1, 3), span(B, 2, 4, "blog")], 0, 0, id="two kinds of one name"),
        pytest.param([span(A, 1), span(B, 4.9, 6)], 1, 0, id="open, and its process lives"),
        pytest.param([span(A, 1), span(B, 5.05, 6)], 0, 1, id="open, between two looks"),
        pytest.param([span(A, 1), span(B, 5.2, 6)], 0, 0, id="open, and its process has died"),
    ],
)
def test_overlap_is_one_object_in_two_hands(spans, violations, undecided):
    found, unsure = overlaps(spans, PROCESSES, RESOURCES)
    assert (len(found), unsure) == (violations, undecided)


def test_under_the_namespace_key_a_namespace_is_one_subject():
    def violations(*spans):
        return len(overlaps(spans, PROCESSES, RESOURCES, "namespace")[0])

    assert violations(span(A, 1, 3), span(B, 2, 4, "blog", ELSEWHERE)) == 1
    assert violations(span(A, 1, 3), span(A, 2, 4, key=ELSEWHERE)) == 0
    assert violations(span(A, 1, 3), span(A, 2, 4)) == 1
    assert violations(span(A, 1, 3), span(B, 2, 4, key="shop/x")) == 0
    assert late_writes([write(A, 4)], [span(B, 3, key=ELSEWHERE)], [], PROCESSES, "namespace")


def write(process, sent, began=math.inf, key=KEY):
    return Write(process, key, "patch sites x", sent, began)


@pytest.mark.parametrize(
    ("events", "late"),
    [
        pytest.param([write(A, 2.999, 1), span(B, 3)], [], id="sent in time"),
        pytest.param([span(B, 3), write(A, 3.001, 1)], [3.001], id="by a millisecond"),
        pytest.param([span(B, 3, key=NEIGHBOUR), write(A, 4)], [4], id="another object of the bucket"),
        pytest.param([span(B, 3, key=ELSEWHERE), write(A, 4)], [], id="another bucket"),
        pytest.param([write(B, 3), write(A, 4)], [4], id="the new owner has only stamped"),
        pytest.param([span(B, 3), Claim(A, 4), write(A, 5)], [], id="a stamp after regaining it"),
        pytest.param(
            [span(B, 3), Claim(A, 4), write(A, 5, 1)], [5], id="an old reconcile after regaining it"
        ),
        pytest.param([span(B, 3), span(A, 4), write(A, 5, 4)], [5], id="a new reconcile with no claim"),
        pytest.param([span(B, 3), write(A, 4, 1), write(B, 5, 3)], [4], id="the owner is not blamed"),
    ],
)
def test_write_is_late_once_another_process_works_in_its_bucket(events, late):
    events = [Claim(A, 0), span(A, 1), Claim(B, 2), *events]
    writes, spans, claims = ([e for e in events if isinstance(e, kind)] for kind in (Write, Span, Claim))
    assert [violation.at for violation in late_writes(writes, spans, claims, PROCESSES)] == late


def logged(audit_id, resource="sites", group="", code=200, user="shoal-chaos:2", verb="patch", uri=""):
    event = {
        "auditID": str(audit_id),
        "verb": verb,
        "requestURI": uri,
        "user": {"username": user},
        "objectRef": {"resource": resource, "apiGroup": group, "namespace": "web", "name": "x"},
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": "1970-01-01T00:01:49.000000Z",
    }
    return json.dumps(event).encode()


def audit(*lines, slowed=(), displaced=()):
    return read_audit(lines, {"sites"}, PROCESSES.values(), {"shoal-chaos:2": slowed}, 100, set(displaced))


def test_write_counts_from_when_it_was_sent_however_late_it_arrives():
    stamp, child = AuditId(B, 2.5, math.inf, ""), AuditId(B, 2.6, 2.0, "web/a,b")
    assert audit(logged(stamp), logged(child, "configmaps"), slowed=[(2, 10)]).writes == [
        Write(B, KEY, "patch sites x", 2.5),
        Write(B, "web/a,b", "patch configmaps x", 2.6, 2.0),
    ]


def test_write_of_another_client_counts_from_arrival_unless_the_link_held_it():
    assert audit(logged("some-uuid")).writes == [Write(B, KEY, "patch sites x", 9.0)]
    held = audit(logged("some-uuid"), slowed=[(2, 10)])
    assert (held.writes, held.unjudged) == ([], 1)


def test_only_the_correction_of_a_false_label_may_come_from_another_bucket():
    mark = AuditId(B, 2.5, math.inf, "")
    stamp, other = logged(mark, uri="/x?fieldManager=shoal-sharder"), logged(mark, uri="/x?fieldManager=site")
    assert len(audit(stamp, other, displaced=[ELSEWHERE]).writes) == 2
    excused = audit(stamp, other, displaced=[KEY])
    assert (len(excused.writes), excused.unjudged) == (1, 1)


def test_refused_table_write_is_no_claim_and_reads_are_no_writes():
    found = audit(
        logged(AuditId(B, 1.0, math.inf, ""), "leases", "coordination.k8s.io", 409),
        logged(AuditId(B, 2.0, math.inf, ""), "leases", "coordination.k8s.io"),
        logged("some-uuid", verb="get"),
        logged("some-uuid", user="admin"),
    )
    assert (found.refused, found.writes, found.unjudged) == ({Claim(B, 1.0)}, [], 0)


def change(at, version, controllers=("site",)):
    return Change("a change", KEY, "u", version, at, controllers)


@pytest.mark.parametrize(
    ("changes", "spans", "missed"),
    [
        pytest.param([change(1, 5)], [span(A, 2, version=5)], False, id="handed"),
        pytest.param([change(1, 5)], [span(A, 2, version=6)], False, id="handed a later version"),
        pytest.param([change(1, 5)], [span(A, 2, version=4)], True, id="handed a stale version"),
        pytest.param([change(1, 5)], [span(A, 2, version=9, uid="old")], True, id="handed its namesake"),
        pytest.param([change(1, 5)], [span(A, 2, None, "audit", version=5)], True, id="another controller"),
        pytest.param([change(1, 5), change(3, 6, ())], [span(A, 2, version=5)], False, id="may be ignored"),
        pytest.param([change(1, 5), change(3, 2)], [span(A, 2, version=5)], True, id="taken back"),
        pytest.param([], [], True, id="not ours, and never handed"),
        pytest.param([], [span(A, 2)], False, id="not ours, and handed"),
    ],
)
def test_last_change_must_reach_the_controller(changes, spans, missed):
    assert bool(unreconciled([WorkItem("site", KEY, "u")], changes, ReconcileIndex(spans), 9)) == missed


def ended(start, error="", version=5):
    return Span(A, "site", KEY, "u", version, start, start + 0.5, error=error)


@pytest.mark.parametrize(
    ("spans", "why"),
    [
        pytest.param([ended(2, "boom"), ended(3)], None, id="a retry succeeded"),
        pytest.param([ended(2), ended(3, "boom")], "boom", id="it succeeded, and fails since"),
        pytest.param([ended(7), ended(8, "boom")], None, id="it succeeded after the faults"),
        pytest.param([ended(2), span(A, 8, version=5)], None, id="it succeeded, and runs again"),
        pytest.param([ended(2, "boom"), span(A, 8, version=5)], "boom", id="its retry still runs"),
        pytest.param([ended(7, version=4), ended(8, "boom")], "boom", id="only a stale copy succeeded"),
        pytest.param([ended(0), span(A, 2, version=5)], "it has not returned", id="it hangs on the change"),
        pytest.param([ended(0, "boom")], None, id="unreconciled, and not counted twice"),
    ],
)
def test_last_reconcile_must_succeed(spans, why):
    found = failing([WorkItem("site", KEY, "u")], [change(1, 5)], ReconcileIndex(spans), calm=6)
    assert [violation.message for violation in found] == ([f"site did not succeed: {why}"] if why else [])


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        pytest.param([span(A, 4)], True, id="its replica was killed"),
        pytest.param([ended(2, CANCELLED)], True, id="a handover cancelled it"),
        pytest.param([span(B, 4)], False, id="it hangs in a living replica"),
        pytest.param([ended(2, "boom"), span(A, 4)], False, id="it had failed by itself"),
        pytest.param([ended(7, CANCELLED)], False, id="after the faults"),
        pytest.param([], False, id="it never ran"),
    ],
)
def test_only_a_fault_interrupts_a_turn(spans, expected):
    assert interrupted(WorkItem("site", KEY, "u"), ReconcileIndex(spans), PROCESSES, calm=6) == expected


def test_run_in_which_nothing_succeeded_never_passes():
    [violation] = never_succeeded([ended(1, "boom"), span(A, 2)])
    assert "boom" in violation.message and not never_succeeded([ended(1, "boom"), ended(2)])


def test_child_is_missing_only_if_a_living_owner_still_applies_it():
    wanted, dropped, orphan, present = (("configmaps", f"web/{name}") for name in ("w", "d", "o", "p"))
    applied = {("site", "u"): [wanted, present], ("site", "gone"): [orphan]}
    [violation] = missing_children([WorkItem("site", KEY, "u")], applied, {wanted, dropped, orphan}, 9)
    assert "configmaps web/w" in violation.message


def test_stall_ends_at_the_first_reconcile_that_shows_the_change_and_not_across_a_restore():
    answers = ReconcileIndex(
        [span(A, 2, version=4), span(B, 4, version=5), span(B, 5, version=5), span(B, 9, version=7)]
    )
    assert list(stalls([change(1, 5), change(6, 6)], answers, restores=[7])) == [(1, 3)]


def test_predicate_excuses_what_it_ignores_and_what_a_relist_could_hide():
    def demanded(when, *states):
        controller = Controller(Declaration("site", "sites", when=when), PODS, (), "")
        objects = [{"metadata": {"generation": generation}, "title": title} for generation, title in states]
        history = []
        for old, new in pairwise(objects):
            history.append((old, change(0, 0)))
            excuse(controller, history, new)
        return [bool(made.controllers) for _, made in history]

    assert demanded(shoal.generation_changed, (1, "a"), (2, "b"), (2, "b")) == [True, False]
    assert demanded(shoal.generation_changed, (1, "a"), (2, "b"), (3, "a")) == [True, True]
    assert demanded(lambda old, new: old["title"] != new["title"], (1, "a"), (2, "b"), (3, "a")) == [
        False,
        False,
    ]

    def relabelled(old, new):
        return old["metadata"]["labels"] != new["metadata"]["labels"]

    assert demanded(relabelled, (1, "a"), (2, "b")) == [False]


@pytest.mark.parametrize(("mark", "answered"), [(3, True), (8, False), (10, True)])
def test_copy_from_before_a_restore_does_not_answer_it(mark, answered):
    restore = Change("the etcd restore", KEY, "u", 480, 1, ("site",), mark=3, issued=9)
    answers = ReconcileIndex([Span(A, "site", KEY, "u", 880, 2, mark=mark)])
    assert (not unreconciled([WorkItem("site", KEY, "u")], [restore], answers, 5)) == answered
