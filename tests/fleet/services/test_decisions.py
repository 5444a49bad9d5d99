"""The rules, without a server: ranges, conflicts, health, publishing and importing."""

from dataclasses import replace as changed
from datetime import UTC, datetime
from ipaddress import ip_address, ip_network
from itertools import combinations, permutations, product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from shoal.errors import InputError
from shoal.fleet.cluster import Cluster
from shoal.fleet.hub.liveness import ClusterLiveness
from shoal.fleet.services.checks import health
from shoal.fleet.services.checks.probing import MISSES, Probe
from shoal.fleet.services.imports import slices as importing
from shoal.fleet.services.kinds import (
    ChunkSpec,
    Endpoint,
    Exclusion,
    ExportSpec,
    Finding,
    FleetServiceSpec,
    Port,
    Properties,
    Source,
)
from shoal.fleet.services.local import Pod, Slice
from shoal.fleet.services.places import Location
from shoal.fleet.services.publishing.conflicts import resolve, served_as
from shoal.fleet.services.publishing.publication import (
    KEEP_WITHDRAWN,
    Evidence,
    MemberState,
    Publication,
    publish,
)
from shoal.fleet.services.ranges import RangeClaim, Ranges, claims_of, declared
from tests.properties import exactly, examples, one_of

YES, NO = Finding("shop.web", True), Finding("shop.web", False)
HTTP = (Port(80, "http"),)
HOME = Location("home")
NOW = 1_900_000_000


def cluster(name, created=0, spec=(), status=(), **more):
    metadata = {"name": name, "creationTimestamp": datetime.fromtimestamp(created, UTC)}
    fields = {"spec": {"podRanges": list(spec)}, "status": {"podRanges": list(status), **more}}
    return msgspec.convert({"metadata": metadata, **fields}, Cluster)


ADDRESSES = st.integers(0x0A000000, 0x0A000FFF)
RANGES = st.builds(lambda *network: str(ip_network(network, strict=False)), ADDRESSES, st.integers(23, 28))


@examples(20)
@given(
    exactly(8, st.tuples(exactly(2, RANGES), st.integers(0, 2), one_of("spec", "status"))),
    exactly(50, ADDRESSES),
)
def test_no_address_is_accepted_from_two_members(members, addresses):
    texts = {f"c{n}": ranges for n, (ranges, _, _) in enumerate(members)}
    clusters = [cluster(f"c{n}", age, **{where: ranges}) for n, (ranges, age, where) in enumerate(members)]
    claims = claims_of(clusters)
    for a, b in combinations(texts, 2):
        overlap = any(ip_network(x).overlaps(ip_network(y)) for x, y in product(texts[a], texts[b]))
        assert (b in claims[a].overlaps) == (a in claims[b].overlaps) == overlap
        assert not overlap or claims[a].refusal or claims[b].refusal
    for name, claim in claims.items():
        assert not claim.refusal or any(not claims[other].refusal for other in claim.overlaps)
        for address in map(ip_address, addresses):
            assert claim.ranges.holds(str(address), "IPv4") == any(
                address in ip_network(t) for t in texts[name]
            )


def test_a_declared_range_beats_a_reported_one_and_then_the_older_member_wins():
    same = ["10.0.0.0/16"]
    claims = claims_of([cluster("liar", 1, status=same), cluster("b", 2, same), cluster("a", 3, same)])
    assert [name for name, claim in claims.items() if not claim.refusal] == ["b"]


def test_no_range_holds_an_address_that_leads_to_the_dialler_itself():
    ranges = Ranges(["0.0.0.0/0", "127.0.0.0/8", "169.254.0.0/24", "::/0", "junk", "10.0.0.0/8", "fd01::/64"])
    assert ranges.holds("10.0.0.1", "IPv4") and ranges.holds("fd01::1", "IPv6")
    odd = [
        "127.0.0.1",
        "169.254.0.1",
        "::1",
        "::ffff:10.0.0.1",
        "010.0.0.1",
        "fd01::1%1",
        "FD01::1",
        "",
        "é\0",
    ]
    assert not any(ranges.holds(address, family) for address in odd for family in ("IPv4", "IPv6"))
    assert not ranges.holds("10.0.0.1", "IPv6")
    with pytest.raises(InputError, match="not a pod range"):
        declared(["10.0.0.1/8"])


PORTS_OF_A_SOURCE = st.builds(
    lambda *fields: tuple(map(Port, *fields)),
    st.sampled_from(list(permutations(range(80, 85), 3))),
    st.sampled_from(list(permutations(["", "a", "b", "c", "d"], 3))),
    st.sampled_from(list(product(["TCP", "UDP"], repeat=3))),
)


@examples(50)
@given(exactly(4, PORTS_OF_A_SOURCE, unique=True), st.permutations(range(4)))
def test_ports_merge_into_a_valid_service_that_has_all_of_the_oldest(ports, order):
    sources = [Source(f"c{n}", created=n // 2, properties=Properties(ports=ports[n])) for n in range(4)]
    merged, conflicts = resolve([sources[n] for n in order])
    assert (merged, conflicts) == resolve(sources) and merged.ports[:3] == sources[0].properties.ports
    assert (
        len({p.name for p in merged.ports})
        == len({(p.port, p.protocol) for p in merged.ports})
        == len(merged.ports)
    )
    assert [each.reason for each in conflicts] == ["PortConflict"]
    memory = importing.Memory(1, Location("c0", "", ()), tuple(sources))
    numbers = {port.name: port.port for port in merged.ports}
    for source in sources:
        own = source.properties.ports
        served = served_as([replace(port, port=port.port + 8000) for port in own], own, merged.ports)
        assert {(p.name, p.protocol) for p in served} <= {(p.name, p.protocol) for p in merged.ports}
        # A cluster serves exactly those of the import's ports whose number and protocol its Service has.
        shared = {(p.port, p.protocol) for p in own} & {(p.port, p.protocol) for p in merged.ports}
        assert {(numbers[p.name], p.protocol) for p in served} == shared
        assert all(p.port == numbers[p.name] + 8000 for p in served)
        # While the hub is away, a member makes its slices from those that it made before.
        held = {(source.cluster, "a"): Slice("IPv4", served, (), source.cluster, "a", renamed=True)}
        assert importing.whole_slices(memory, merged, held)[0].ports == served


def test_the_timeout_of_an_affinity_conflicts_only_with_another_timeout():
    def reasons(*seconds):
        sources = [Source(f"c{n}", properties=Properties(affinity_seconds=s)) for n, s in enumerate(seconds)]
        return [each.reason for each in resolve(sources)[1]]

    assert reasons(10, 10) == [] and reasons(10, 20) == ["SessionAffinityConfigConflict"]
    assert reasons(10, 0) == reasons(0, 10) == ["SessionAffinityConflict"]


@pytest.mark.parametrize(
    ("votes", "silent", "failed_over", "from_unknown", "from_dead"),
    [
        ([YES, YES, NO], True, True, "Healthy", "Healthy"),
        ([NO, NO, YES], False, False, "Dead", "Dead"),
        ([NO, None, None], False, False, "Unknown", "Dead"),
        ([NO, YES], True, True, "Unknown", "Dead"),
        ([NO, NO], False, False, "Dead", "Dead"),
        ([NO], False, False, "Unknown", "Dead"),
        ([NO], True, False, "Dead", "Dead"),
        ([], True, False, "Unknown", "Dead"),
        ([], True, True, "Dead", "Dead"),
        ([], False, True, "Unknown", "Unknown"),
    ],
)
def test_a_majority_decides_and_doubt_moves_nothing(votes, silent, failed_over, from_unknown, from_dead):
    for before, expected in (("Unknown", from_unknown), ("Dead", from_dead)):
        assert health.judge(votes, before, silent=silent, failed_over=failed_over) == expected


def test_checkers_are_three_others_in_three_other_zones():
    members = [Location(f"c{n}", zones=(f"z{n % 4}",)) for n in range(20)]
    zone = {each.cluster: each.zones for each in members}
    for name, panel in health.panels(members, members).items():
        assert len(panel) == 3 and len({zone[each] for each in (name, *panel)}) == 4
    assert health.panels(members[:2], members[:1]) == {"c0": (), "c1": ("c0",)}


def test_pods_that_answer_hold_a_failover_off_and_a_gap_in_the_checks_does_not_start_one():
    clusters, liveness = [cluster(name, phase="running") for name in "abc"], ClusterLiveness(25, 40, 0)

    def reason(now, *answering):
        liveness.beat("b", now), liveness.beat("c", now)
        return liveness.judge(clusters, set("abc"), now, datetime.now(UTC), answering.__contains__)[
            "a"
        ].reason

    assert [reason(30, "a"), reason(600, "a"), reason(610), reason(611, "a")] == ["PodsAnswer"] * 4
    assert reason(627) == "FailedOver"


def test_members_whose_pods_answer_still_count_towards_doubting_the_hub():
    clusters, liveness = (
        [cluster(name, phase="running", zones=[name]) for name in "abc"],
        ClusterLiveness(25, 40, 0),
    )
    liveness.beat("c", 100)
    verdicts = liveness.judge(clusters, set("abc"), 100, datetime.now(UTC), "a".__eq__)
    assert [verdicts[name].reason for name in "abc"] == ["PodsAnswer", "HubSuspect", "Running"]


def test_no_single_checker_holds_a_failover_off_or_starts_one():
    def answer(*observations):
        return health.pods_answer(observations, {"a.a", "a.b", "a.c"}.__contains__)

    alive, dead = {"a.a": YES}, {"a.a": NO}
    assert answer(alive, {}) and answer(alive, alive, dead | {"a.b": NO, "a.c": NO})
    assert not (answer() or answer({}) or answer(alive, dead) or answer(alive | {"a.b": NO, "a.c": NO}))
    assert not answer(dead, dead, alive | {"a.b": YES, "a.c": YES})
    assert not answer({}, {}, {"made.up": YES})


def test_a_service_that_loses_one_zone_of_its_cluster_still_answers():
    addresses = [f"10.0.{zone}.{n}" for zone in range(3) for n in range(100)]
    for lost in range(3):
        probe = Probe(YES)
        probe.aim(dict.fromkeys(addresses, (80,)), silent=False)
        for _ in range(MISSES):
            probe.record({address: not address.startswith(f"10.0.{lost}.") for address in probe.sample()})
        assert probe.answers


@pytest.mark.parametrize("silent", [False, True])
def test_a_probe_needs_misses_in_a_row_and_names_single_pods_only_of_a_silent_member(silent):
    probe, addresses = Probe(), [f"10.0.0.{n}" for n in range(40)]
    probe.aim(dict.fromkeys(addresses, (80,)), silent=silent)

    def rounds(count, alive):
        for _ in range(count):
            probe.record({address: address in alive for address in probe.sample()})
        return probe.finding("shop.web")

    assert rounds(8, addresses[:-2]) == replace(YES, dead=tuple(addresses[-2:]) * silent)
    assert len(probe.sample()) == 1 or silent
    assert rounds(MISSES - 1, []).answers and rounds(1, []) == NO
    assert rounds(4, addresses) == YES


def evidence(**state):
    members = {
        "a": MemberState(
            Location("a"), RangeClaim(Ranges(["10.0.0.0/24"])), checkers=("b", "c", "d"), **state
        )
    }
    export = ExportSpec(5, properties=Properties(ports=HTTP), chunks=("1",))
    chunk = ChunkSpec(5, ports=HTTP, endpoints=tuple(map(Endpoint, ["10.0.0.1", "10.0.0.2", "10.0.1.1"])))
    return Evidence("shop", "web", members, {"a": export}, {("a", "1"): chunk})


def test_the_hub_publishes_only_what_is_sound_and_then_rests():
    odd = Properties(labels={"ok": "1", "not ok": "1"}, annotations={"fleet.shoal.dev/sources": "{}"})
    said = changed(
        evidence(), exports={"a": ExportSpec(5, properties=odd, chunks=("1",)), "stranger": ExportSpec(5)}
    )
    first = publish(said, Publication(), NOW, 90)
    (source,) = first.spec.sources
    assert (source.ready, source.strays, len(first.chunks["a", "1"].endpoints)) == (2, 1, 2)
    assert first.spec.properties == Properties(labels={"ok": "1"})
    assert publish(said, first, NOW + 1000, 90) == first
    assert publish(changed(said, chunks={}), Publication(), NOW, 90) == Publication()


def test_only_the_majority_of_its_own_checkers_condemns_a_pod():
    votes = {"b": ("10.0.0.1", "10.0.0.2"), "c": ("10.0.0.1",), "d": (), "outsider": ("10.0.0.2",)}
    findings = {("a", checker): replace(YES, dead=dead) for checker, dead in votes.items()}
    (source,) = publish(
        changed(evidence(silent=True), findings=findings), Publication(), NOW, 90
    ).spec.sources
    assert (source.health, source.dead, source.ready) == ("Healthy", ("10.0.0.1",), 1)


def test_on_the_hub_absence_withdraws_nothing_and_a_withdrawal_is_kept_for_a_month():
    first = publish(evidence(), Publication(), NOW, 90)
    for lost in ("exports", "chunks", "members"):
        after = publish(changed(evidence(), **{lost: {}}), first, NOW + 1, 90)
        assert after.chunks == first.chunks and after.spec.sources[0].usable
    for said in (evidence(left=True), changed(evidence(), exports={"a": ExportSpec(6, withdrawn=True)})):
        gone, nothing = publish(said, first, NOW, 90), changed(said, exports={}, chunks={})
        assert not gone.chunks and not gone.spec.sources and gone.spec.excluded[0].sequence > 5
        assert publish(said, gone, NOW + 9, 90) == publish(nothing, gone, NOW + KEEP_WITHDRAWN, 90) == gone
        assert publish(nothing, gone, NOW + KEEP_WITHDRAWN + 1, 90) == Publication()


def told(*sources, excluded=()):
    return FleetServiceSpec("shop", "web", sources=sources, excluded=excluded)


def test_a_member_drops_a_source_only_on_word_as_new_as_its_own():
    source = Source("a", sequence=5, chunks=("new",))
    memory = importing.learn(None, told(source), HOME)
    harmless = [
        None,
        told(),
        told(replace(source, sequence=4, chunks=("old",))),
        told(replace(source, sequence=6, ready=9, silent=True)),
        told(excluded=(Exclusion("a", "Withdrawn", 4),)),
        told(excluded=(Exclusion("a", "NoPodRanges", 6),)),
    ]
    assert all(importing.learn(memory, each, HOME) == memory for each in harmless)
    assert not importing.learn(memory, told(excluded=(Exclusion("a", "Withdrawn", 6),)), HOME).sources


@pytest.mark.parametrize("fate", [{"left": True}, {"claim": RangeClaim(Ranges(()), refusal="it overlaps")}])
def test_a_member_whose_sequence_goes_back_can_still_be_removed(fate):
    usual, published, memory = evidence(), Publication(), None
    ahead = changed(usual, exports={"a": replace(usual.exports["a"], sequence=1 << 52)})
    for said in (ahead, usual, changed(usual, members={"a": changed(usual.members["a"], **fate)})):
        published = publish(said, published, NOW, 90)
        assert publish(said, published, NOW + 1, 90) == published
        memory = importing.learn(memory, published.spec, HOME)
    assert not memory.sources


def test_a_member_keeps_its_slices_until_it_has_later_ones():
    old = Slice("IPv4", HTTP, (Pod("10.0.0.1"),), "a", "1", 5)
    held, chunk = {("a", "1"): old}, ChunkSpec(4, ports=HTTP, endpoints=(Endpoint("10.0.0.2"),))
    same, moved = (importing.learn(None, told(Source("a", chunks=(name,))), HOME) for name in "12")
    assert importing.remote_slices(same, {("a", "1"): chunk}, held) == held
    assert importing.remote_slices(same, {}, held) == importing.remote_slices(moved, {}, held) == held
    assert list(importing.remote_slices(moved, {("a", "2"): chunk}, held)) == [("a", "2")]


def test_the_memory_of_a_wide_service_fits_an_annotation_and_junk_is_no_memory():
    properties = Properties(ports=HTTP, annotations={"note": "x" * 4000})
    memory = importing.learn(None, told(*(Source(f"c{n}", properties=properties) for n in range(200))), HOME)
    assert len(memory.text()) < 64 << 10 and importing.recall(memory.text()) == memory
    assert not any(map(importing.recall, ["", "{", "é", "AAAA", replace(memory, format=2).text()]))


WEB_PORT, ADMIN_PORT = Port(80, "http"), Port(90, "admin")
MEMBERS = st.tuples(
    one_of((WEB_PORT,), (ADMIN_PORT,), (WEB_PORT, ADMIN_PORT), (ADMIN_PORT, WEB_PORT)),
    st.integers(0, 3),
    one_of("Healthy", "Dead"),
    st.booleans(),
    one_of("x", "y"),
    one_of(0, 40, 90),
)


@examples(100)
@given(exactly(4, MEMBERS), one_of({"a"}, {"b"}, {"c"}))
def test_every_port_gets_endpoints_and_only_live_ones_while_there_are_any(members, lost):
    ports, sources, slices = (WEB_PORT, ADMIN_PORT), [], {}
    for name, (own, count, state, one_dead, region, shed) in zip(("home", *"abc"), members, strict=True):
        pods = [f"{name}.{n}" for n in range(count)]
        verdict = {"health": state, "dead": (f"{name}.0",) * one_dead}
        sources.append(Source(name, region, shed=shed, properties=Properties(ports=own), **verdict))
        slices[name, "1"] = Slice("IPv4", own, tuple(map(Pod, pods)), name, "1")
    memory = importing.learn(None, told(*sources), Location("home", "x"))
    whole = importing.whole_slices(memory, resolve(sources)[0], slices, lost)
    derived = importing.derived_slices(memory, whole)
    live = {
        pod.address
        for s in sources
        for pod in slices[s.cluster, "1"].pods
        if s.cluster == "home" or not (s.health == "Dead" or s.cluster in lost or pod.address in s.dead)
    }
    for port in ports:
        serving = {pod.address for each in slices.values() if port in each.ports for pod in each.pods}
        used = {pod.address for each in derived if port in each.ports for pod in each.pods}
        allowed = serving & live if live else serving
        assert used <= allowed and bool(used) == bool(allowed)
