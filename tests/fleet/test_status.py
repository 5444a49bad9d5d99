from datetime import UTC, datetime, timedelta

import msgspec

from shoal.fleet import describe, names
from shoal.fleet.assignment import Assignment
from shoal.fleet.cluster import Cluster, TokenLife
from shoal.fleet.status import Lease, Snapshot, judge
from shoal.fleet.status_text import render
from shoal.fleet.workload import Placed, Workload
from tests.fleet.commands import deployment

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PART = "Deployment/shop/web"


def cluster(name, zone, phase="running", **spec):
    metadata = {"name": name, "labels": {names.ZONE: zone}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Cluster)


def snapshot(clusters, ready, message="", renewed=NOW):
    """Each cluster in `ready` is assigned two replicas."""
    condition = {"type": "Ready", "status": "False" if message else "True", "message": message}
    spec = {"replicas": 2 * len(ready), "manifests": [deployment()]}
    workload = {
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": spec,
        "status": {"conditions": [condition]},
    }
    assignments = [
        {
            "metadata": {"namespace": names.member_namespace(name)},
            "spec": {
                "namespace": "shop",
                "workload": "web",
                "revision": 1,
                "shares": [{"part": PART, "replicas": 2}],
            },
            "status": {
                "revision": 1,
                "parts": [{"part": PART, "assigned": 2, "replicas": 2, "ready": count}],
            },
        }
        for name, count in ready.items()
    ]
    lease = msgspec.convert(
        {"metadata": {}, "spec": {"renewTime": renewed, "leaseDurationSeconds": 15}}, Lease
    )
    return Snapshot(
        NOW,
        [msgspec.convert(workload, Workload)],
        clusters,
        msgspec.convert(assignments, list[Assignment]),
        [lease],
    )


def test_only_ready_replicas_in_another_zone_make_a_workload_survive():
    clusters = [cluster("a1", "a"), cluster("a2", "a"), cluster("b1", "b")]
    for ready, survives in [
        ({"a1": 2, "b1": 2}, True),
        ({"a1": 2, "a2": 2}, False),
        ({"a1": 2, "b1": 0}, False),
    ]:
        report = judge(snapshot(clusters, ready))
        assert report.healthy and report.workloads[0].survives_zone_loss is survives
        assert judge(snapshot(clusters, ready), strict=True).healthy is survives


def test_an_offline_cluster_is_a_fault_unless_it_is_held():
    for hours, healthy in ((1, True), (-1, False)):
        silent = cluster("b1", "b", "offline", holdUntil=NOW + timedelta(hours=hours))
        assert judge(snapshot([cluster("a1", "a"), silent], {"a1": 2})).healthy is healthy


def test_workloads_on_a_cluster_that_was_deleted_are_a_fault():
    (fault,) = judge(snapshot([cluster("a1", "a")], {"a1": 2, "b1": 2})).faults
    assert fault.startswith("b1 runs 1 of the fleet's workloads, but its Cluster was deleted")


def test_a_stopped_hub_controller_is_a_fault():
    (fault,) = judge(snapshot([cluster("a1", "a")], {"a1": 2}, renewed=NOW - timedelta(minutes=5))).faults
    assert "no hub controller" in fault


def test_a_members_words_cannot_steer_the_terminal():
    text = render(judge(snapshot([cluster("a1", "a")], {"a1": 2}, message="refused\x1b[2J")))
    assert "shop/web: refused\\x1b[2J" in text and "\x1b" not in text


def test_a_short_token_is_noted_and_an_expired_one_is_a_fault():
    def report(phase, hours):
        member = cluster("a1", "a", phase, holdUntil=NOW + timedelta(days=3))
        member.status.token = TokenLife(86400, NOW + timedelta(hours=hours))
        return judge(snapshot([member], {"a1": 2}))

    assert "limits tokens to 24 h, so an agent that is off for over 16 h" in render(report("running", 20))
    assert "a1: its token expires on Jan 01 05:00 UTC" in render(report("offline", 5))
    assert report("offline", 5).healthy and "a1 is locked out" in report("offline", -1).faults[0]


def test_describe_shows_a_silent_members_report_as_old_and_as_text():
    (workload,) = snapshot([], {"a1": 2}, message="a1 has replicas, and is silent").workloads
    workload.status.clusters = [
        Placed("a1", 2, reason="Offline", message="Job/shop/a failed\x1b[2J; Job/shop/b too")
    ]
    text = describe.render(describe.description_of(workload, (), True, NOW))
    assert "no hub controller is running" in text and "?/2" in text and "\x1b" not in text
    assert text.endswith("Its last report:\n  - Job/shop/a failed\\x1b[2J\n  - Job/shop/b too")
