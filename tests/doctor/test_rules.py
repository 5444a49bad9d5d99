"""Each rule, on both sides of its limit. test_versions.py shows that real servers give these metrics."""

import pytest

from shoal.doctor import signals as s
from shoal.doctor.callers import InflightRequest, tally
from shoal.doctor.evidence import Evidence
from shoal.doctor.finding import Finding
from shoal.doctor.flowschema import KUBELETS
from shoal.doctor.report import diagnose as judge
from shoal.doctor.report import merge
from shoal.doctor.scrape import parse
from shoal.doctor.window import window_of
from shoal.doctor.zones import Placement, check_zones
from tests.doctor.audit import logs
from tests.doctor.rig import NOON, WHOLE, histogram, kinds, line, report, saved, stamped, unchecked

DISK = [0.001 * 2**n for n in range(14)]
SECONDS = [0.05, 0.1, 0.2, 0.4, 1, 5, 30, 60]
END = WHOLE + line(s.STARTED, NOON - 10**6)
GIB = 1 << 30


@pytest.fixture
def diagnose(tmp_path):
    """The report on `metrics(n)`, scraped for n = 0, 1, ... at some interval."""

    def look(metrics, *flags, every=60, times=2):
        texts = (stamped(metrics(n) + END, n * every) for n in range(times))
        return report(*saved(tmp_path, *texts), *flags)

    return look


def asked(count, verb, resource, subresource="", code="200"):
    name, _, group = resource.partition(".")
    return line(s.REQUESTS, count, verb=verb, resource=name, group=group, subresource=subresource, code=code)


def stored(count, resource, operation="update"):
    return line(s.STORAGE_CALLS, count, operation=operation, type=resource)


def objects(**counts):
    return "".join(line(s.OLD_OBJECTS, n, resource=name) for name, n in counts.items())


def sized(count, volume):
    return line(s.OBJECTS, count, resource="secrets") + line(s.RESOURCE_SIZE, volume, resource="secrets")


def cluster(nodes, minutes, status_every=300):
    """A healthy one, in the middle of a rollout."""
    status, leases, pods = (minutes * nodes * 60 / every for every in (status_every, 10, 60))
    return "".join(
        [
            objects(nodes=nodes, pods=30 * nodes, events=100 * nodes, secrets=20 * nodes),
            asked(status, "PATCH", "nodes", "status") + stored(status, "nodes"),
            asked(leases + minutes * 300, "PUT", s.LEASES) + stored(leases + minutes * 300, s.LEASES),
            asked(pods, "POST", "pods", code="201") + stored(pods, "pods", "create"),
            asked(4 * pods, "PATCH", "pods", "status") + stored(4 * pods, "pods"),
            asked(4 * pods, "POST", "events", code="201") + stored(4 * pods, "events", "create"),
            asked(10 * pods, "POST", "tokenreviews.authentication.k8s.io", code="201"),
            # Somebody runs kubectl get pods -A.
            asked(minutes * nodes * 30 / 500, "LIST", "pods"),
            line(s.STORAGE_READ, minutes * 30 * nodes, resource="pods"),
        ]
    )


@pytest.mark.parametrize("nodes", [1, 30, 1000, 5000])
def test_a_healthy_cluster_of_any_size_has_no_findings(diagnose, nodes):
    assert kinds(diagnose(lambda n: cluster(nodes, n))) == []


def test_heartbeats_share_leaves_out_other_leases(diagnose):
    load = diagnose(lambda n: cluster(1000, n))["load"]
    assert load["heartbeats"]["etcdWrites"]["rate"] == pytest.approx(100 + 1000 / 300)
    assert kinds(diagnose(lambda n: cluster(1000, n, status_every=10))) == ["status-heartbeats"]


def test_kubelets_are_known_by_their_flow_schema_before_the_server_has_counted_nodes(diagnose):
    def metrics(n):
        flow = line(s.DISPATCHED, 6200 * n, flow_schema="system-node-high", priority_level="node-high")
        return flow + asked(6000 * n, "PUT", s.LEASES) + asked(200 * n, "PATCH", "nodes", "status")

    found = diagnose(metrics)
    assert kinds(found) == [] and found["load"]["heartbeats"]["requests"]["share"] == pytest.approx(1)


@pytest.mark.parametrize(("pods", "expected"), [(1000, []), (10, ["hot-loop"])])
def test_a_status_that_keeps_up_with_a_rollout_is_no_loop(diagnose, pods, expected):
    def metrics(n):
        status = asked(900 * n, "PUT", "replicasets.apps", "status") + stored(900 * n, "replicasets.apps")
        return status + stored(pods * n, "pods") + objects(**{"replicasets.apps": 2})

    assert kinds(diagnose(metrics)) == expected


@pytest.mark.parametrize(
    ("counted", "watches", "replicas", "expected"),
    [
        (0, (1, 1, 1), 2, []),
        (10_000, (1, 6, 1), 5, []),
        (10_000, (1, 1, 1), 5, ["periodic-relist"]),
        (0, (1, 1, 1), 8, ["periodic-relist"]),
    ],
    ids=["not counted yet", "informers that came and went", "no informers", "too often for any count"],
)
def test_replicas_that_each_list_once_in_pages_are_no_relist(diagnose, counted, watches, replicas, expected):
    def metrics(n):
        lists, sites = replicas * (n > 0), {"resource": "sites"}
        return (
            asked(20 * lists, "LIST", "sites")
            + line(s.CACHE_LISTS, 20 * lists, **sites)
            + line(s.CACHE_READ, sum(range(500, 10_001, 500)) * lists, **sites)
            + line(s.CACHE_RETURNED, 10_000 * lists, **sites)
            + line(s.OPEN, watches[n], verb="WATCH", **sites)
            + objects(sites=counted)
        )

    assert kinds(diagnose(metrics, every=15, times=3)) == expected


def test_a_large_share_of_very_little_is_no_finding(diagnose):
    def metrics(n):
        return (
            asked(40 * n, "PATCH", "configmaps") + stored(40 * n, "events", "create") + objects(configmaps=1)
        )

    assert kinds(diagnose(metrics, every=1)) == []


@pytest.mark.parametrize(
    ("metrics", "kind"),
    [
        (
            lambda n: asked(900 * n, "PUT", "secrets") + stored(900 * n, "secrets") + objects(secrets=5),
            "hot-loop",
        ),
        (
            lambda n: asked(900 * n, "PUT", "secrets") + stored(900 * n, "secrets") + objects(secrets=500),
            None,
        ),
        (lambda n: asked(1500 * n, "GET", "secrets", code="403") + stored(0, "secrets"), "hot-loop"),
        (lambda n: asked(6000 * n, "GET", "secrets") + stored(0, "secrets") + objects(secrets=5), "hot-loop"),
        (lambda n: asked(6000 * n, "PUT", "secrets", code="429") + stored(0, "secrets"), "dominant-client"),
        (lambda n: asked(6000 * n, "PUT", "secrets"), None),
        (lambda n: objects(secrets=12_000, nodes=10), "object-explosion"),
        (lambda n: objects(secrets=12_000, nodes=500), None),
        (lambda n: sized(2000, 2e9), "object-explosion"),
        (lambda n: sized(2000, 2e7), None),
    ],
)
def test_loops_and_explosions(diagnose, metrics, kind):
    assert kinds(diagnose(lambda n: asked(n, "GET", "pods") + metrics(n))) == [kind] * bool(kind)


@pytest.mark.parametrize(("verb", "writes"), [("PUT", 6000), ("GET", 0)])
def test_the_number_of_objects_in_a_loop_is_given_as_a_bound(diagnose, verb, writes):
    def metrics(n):
        return asked(6000 * n, verb, "secrets") + stored(writes * n, "secrets") + objects(secrets=5)

    (found,) = diagnose(metrics)["findings"]
    assert found["summary"].endswith("a second of at most 5 objects")


@pytest.mark.parametrize(("size", "expected"), [(5e7, ["unpaged-list"]), (5e5, [])])
def test_huge_answers_are_unpaged_lists(diagnose, size, expected):
    def metrics(n):
        sizes = histogram(s.RESPONSE_SIZES, [1e6, 1e7, 1e8], {size: 4 * n}, verb="LIST", resource="pods")
        return asked(4 * n, "LIST", "pods") + sizes

    assert kinds(diagnose(metrics)) == expected


@pytest.mark.parametrize(
    ("verb", "subresource", "taken", "late"),
    [
        ("PUT", "", {0.01: 100, 2: 5}, True),
        ("PUT", "", {0.01: 1000, 2: 5}, False),
        ("PUT", "", {2: 1}, False),
        ("LIST", "", {20: 50}, False),
        ("LIST", "", {99: 50}, True),
        ("WATCH", "", {99: 50}, False),
        ("GET", "log", {99: 50}, False),
    ],
)
def test_latency_is_held_to_the_objective_of_its_verb(diagnose, verb, subresource, taken, late):
    def metrics(n):
        counts = {seconds: count * n for seconds, count in taken.items()}
        return histogram(s.LATENCY, SECONDS, counts, verb=verb, resource="pods", subresource=subresource)

    assert kinds(diagnose(metrics, every=300)) == ["slow-requests"] * late


def test_queueing_and_slow_storage_show_without_etcds_metrics(diagnose):
    def metrics(n):
        waits = histogram(s.WAITS, [0, 0.5, 5], {0: 90 * n, 2: 10 * n}, priority_level="low")
        writes = histogram(s.STORAGE_LATENCY, SECONDS, {0.01: 80 * n, 0.9: 20 * n}, operation="update")
        return line(s.DISPATCHED, 100 * n, priority_level="low") + waits + writes

    found = diagnose(metrics)
    assert kinds(found) == ["queueing", "slow-storage"] and "slow-disk" in unchecked(found)
    assert found["service"]["levels"][0]["waitP99"] == 5


@pytest.mark.parametrize(
    ("seconds", "slow_before", "slow_now", "found", "unsure"),
    [
        (30, 0, 30, False, True),
        (30, 0, 5, False, False),
        (30, 0, 150, True, False),
        (300, 0, 30, True, False),
        (30, 3000, 30, True, False),
        (30, 3000, 0, False, False),
    ],
    ids=["one pause", "quiet", "grave", "for five minutes", "chronic", "over"],
)
def test_slowness_is_judged_over_five_minutes(diagnose, seconds, slow_before, slow_now, found, unsure):
    def metrics(n):
        slow, requests = slow_before + slow_now * n, 100_000 + 1000 * n
        taken = {0.01: requests - slow, 2: slow}
        return (
            line(s.DISPATCHED, requests, priority_level="low")
            + histogram(s.WAITS, [0, 0.5, 5], taken, priority_level="low")
            + histogram(s.STORAGE_LATENCY, SECONDS, taken, operation="update")
            + histogram(s.LATENCY, SECONDS, taken, verb="PUT", resource="pods")
        )

    result, all_three = diagnose(metrics, every=seconds), {"queueing", "slow-requests", "slow-storage"}
    assert set(kinds(result)) == (all_three if found else set())
    assert all_three & unchecked(result).keys() == (all_three if unsure else set())


def with_callers(metrics, in_flight):
    scrapes = [parse(stamped(metrics(n) + END, 60 * n))[0][0] for n in range(2)]
    return judge(Evidence(api=window_of(scrapes), callers=tally(in_flight))).findings


def test_a_full_level_is_blamed_on_whoever_was_seen_in_that_level():
    def metrics(n):
        return "".join(line(name, 100 * n, priority_level="low") for name in (s.DISPATCHED, s.REJECTED))

    seen = [("busy", "high")] * 90 + [("busy", "low")] + [("greedy", "low")] * 9
    (found,) = with_callers(
        metrics, [InflightRequest(user, "get", "pods", level, False) for user, level in seen]
    )
    assert found.user == "greedy"


@pytest.mark.parametrize("level", ["exempt", "global-default"])
def test_no_flow_schema_is_offered_for_a_caller_that_is_exempt(level):
    def metrics(n):
        return asked(900 * n, "PUT", "secrets") + stored(n, "secrets")

    (found,) = with_callers(metrics, [InflightRequest("root", "update", "secrets", level, False)] * 5)
    assert found.user == "root" and bool(found.manifest) == (level != "exempt")
    assert found.fix.count("one request at a time") == bool(found.manifest)


@pytest.mark.parametrize(
    ("metrics", "guilty", "innocent"),
    [
        (asked(9000, "PUT", s.LEASES), ("update", s.LEASES), (KUBELETS, "update", s.LEASES)),
        (asked(900, "PUT", "nodes"), ("update", "nodes"), (KUBELETS, "patch", "nodes/status")),
        (asked(900, "PUT", "secrets"), ("update", "secrets"), ("reader", "get", "secrets")),
        (asked(900, "PUT", "pods", "status"), ("update", "pods/status"), ("maker", "create", "pods")),
        (asked(6000, "GET", "pods"), ("get", "pods"), ("writer", "patch", "pods")),
        (
            asked(1500, "GET", "secrets", code="404") + asked(60, "PUT", "secrets"),
            ("get", "secrets"),
            ("writer", "update", "secrets"),
        ),
    ],
    ids=["leases", "nodes", "updates", "status", "reads", "failures"],
)
def test_only_the_requests_that_a_rule_counted_name_its_culprit(metrics, guilty, innocent):
    def culprit(*in_flight):
        seen = [InflightRequest(*each, "low", False) for each in in_flight]
        (found,) = with_callers(lambda n: stored(0, "pods") + objects(pods=5) + metrics * n, seen)
        return found.user

    assert culprit(*[innocent] * 20) is None
    assert culprit(*[innocent] * 20, *[("culprit", *guilty)] * 3) == "culprit"


def etcd(n, slow=0, took=0.3, **counters):
    counters = {s.DEFRAGS: 0, s.BACKUPS: 0, s.COMPACTIONS: 0, s.ELECTIONS: 1, s.HAS_LEADER: 1} | counters
    syncs = histogram(s.FSYNC, DISK, {0.002: 100 * n, took: slow})
    return syncs + "".join(line(name, value) for name, value in counters.items())


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (lambda n: etcd(n), []),
        (lambda n: etcd(n, slow=10 * n, took=0.03), ["slow-disk"]),
        (lambda n: etcd(n, slow=20 * (n >= 2), **{s.BACKUPS: int(n >= 2)}), ["snapshot-stall"]),
        (lambda n: etcd(n, slow=20 * (n >= 2), **{s.COMPACTIONS: int(n >= 2)}), ["compaction-stall"]),
        # A disk that is always slow is not the snapshot's fault, and nor is a stall at another time.
        (lambda n: etcd(n, slow=20 * n, **{s.BACKUPS: int(n >= 2)}), ["slow-disk"]),
        (lambda n: etcd(n, slow=20 * (n >= 3), **{s.BACKUPS: int(n >= 2)}), ["slow-disk"]),
        (
            lambda n: etcd(n, **{s.DEFRAGS: int(n >= 2), s.DEFRAG_SECONDS: 9 * (n >= 2)}),
            ["defragmentation-stall"],
        ),
        (lambda n: etcd(n, **{s.DEFRAGS: int(n >= 2), s.DEFRAG_SECONDS: 0.1 * (n >= 2)}), []),
        (lambda n: etcd(n) + histogram(s.COMPACTION_PAUSES, [128, 256, 512], {400: n}), ["compaction-stall"]),
        (lambda n: etcd(n, **{s.ELECTIONS: n}), ["etcd-leader"]),
        (lambda n: etcd(n, **{s.HAS_LEADER: int(n < 4)}), ["etcd-leader"]),
    ],
)
def test_a_stall_is_blamed_on_upkeep_only_if_they_coincide(diagnose, metrics, expected):
    assert kinds(diagnose(metrics, times=5)) == expected


@pytest.mark.parametrize(
    ("sizes", "every", "severity", "left"),
    [
        ([1, 1], 60, None, None),
        ([7, 7], 60, "warning", None),
        ([7.9, 7.9], 60, "critical", None),
        ([1, 2], 3600, "warning", 6 * 3600),
        ([1, 2], 60, None, 360),
        ([5, 5.25, 5.5, 5.75, 6], 15, "critical", 120),
        # Two members, perhaps. Then certainly three that stay as they are, and two that grow.
        ([5, 6], 60, None, 120),
        ([5, 6, 5.5, 5, 6, 5.5, 5, 6], 5, None, None),
        ([5, 6, 5, 6, 5.5, 6.5, 5.5, 6.5], 15, "critical", 180),
        ([6, 1, 2], 3600, "warning", 6 * 3600),
    ],
)
def test_the_quota_is_judged_by_size_and_by_a_trend_that_can_be_trusted(
    diagnose, sizes, every, severity, left
):
    def metrics(n):
        return asked(n, "GET", "pods") + line(s.STORAGE_SIZE, sizes[n] * GIB, storage_cluster_id="etcd-0")

    found = diagnose(metrics, "--etcd-quota", "8 GiB", every=every, times=len(sizes))
    assert [each["severity"] for each in found["findings"]] == [severity] * bool(severity)
    assert found["etcd"]["databases"][0]["secondsToQuota"] == pytest.approx(left)
    assert "--etcd-quota" in unchecked(diagnose(metrics))["etcd-quota"]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("abc", []),
        ("aabbc", []),
        ("aab", ["Finding etcd-quorum-zone"]),
        ("aabb", ["Finding etcd-quorum-zone"]),
        ("a", ["Finding control-plane-zone", "Finding etcd-quorum-zone"]),
        ("ab?", ["Unchecked control-plane-zone", "Unchecked etcd-quorum-zone"]),
        ("", ["Unchecked control-plane-zone", "Unchecked etcd-quorum-zone"]),
    ],
)
def test_a_quorum_must_outlive_any_one_zone(members, expected):
    zones = {f"n{i}": zone.strip("?") for i, zone in enumerate(members)}
    results = check_zones(Placement(zones, list(zones), {"etcd": list(zones)}))
    assert [f"{type(each).__name__} {each.kind}" for each in results] == expected


def test_one_fault_in_both_sources_is_one_finding_and_causes_precede_symptoms():
    def finding(kind, resource=None, load=0, user=None, severity="warning"):
        return Finding(kind=kind, severity=severity, summary=kind, resource=resource, load=load, user=user)

    measured = [
        finding("slow-requests", "pods"),
        finding("periodic-relist", "pods", 50),
        finding("hot-loop", "secrets", 20),
        finding("etcd-quota", severity="critical"),
    ]
    logged = [
        finding("hot-loop", "pods/status", 30, "b"),
        finding("node-agent-cluster-wide", "pods", 10, "a"),
    ]
    merged = merge(measured, logged)
    assert [(each.kind, each.user) for each in merged] == [
        ("etcd-quota", None),
        ("node-agent-cluster-wide", "a"),
        ("hot-loop", "b"),
        ("hot-loop", None),
        ("slow-requests", None),
    ]
    assert "periodic-relist" in merged[1].evidence[0]


def test_namespaces_to_move_are_named_only_when_etcd_is_short_and_the_log_shows_them(diagnose, tmp_path):
    def look(gib, **created):
        log = tmp_path / "audit.log"
        events = [
            logs.event(n * 3600 / count, f"user-{n % 50}", "create", f"secrets {name.replace('_', '-')}/s{n}")
            for name, count in created.items()
            for n in range(count)
        ]
        log.write_text(logs.lines(events))
        metrics = asked(0, "GET", "pods") + line(s.STORAGE_SIZE, gib * GIB, storage_cluster_id="etcd-0")
        flags = ["--audit-log", str(log)] if created else []
        found = diagnose(lambda n: metrics, "--etcd-quota", "8 GiB", *flags)
        return [each for each in found["findings"] if each["kind"] == "namespaces-to-move"], unchecked(found)

    (finding,), _ = look(7, team_a=900, team_b=600, kube_system=700, small=100)
    assert finding["summary"] == "Moving team-a, team-b would spare etcd 65% of its new objects"
    assert '"shoal namespace move team-a --from THIS --to OTHER"' in finding["fix"]
    assert not look(1, team_a=900)[0]
    assert not look(7, **{f"team_{n}": 60 for n in range(20)})[0]
    assert "--audit-log" in look(7)[1]["namespaces-to-move"] and "namespaces-to-move" not in look(1)[1]
