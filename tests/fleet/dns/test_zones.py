"""What the two zones hold."""

import ipaddress
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.fleet.dns import offers
from shoal.fleet.dns.checks import Target, Verdict, may_dial
from shoal.fleet.dns.offers import Offer
from shoal.fleet.services.kinds import FleetServiceSpec
from tests.fleet.dns.rig import DOMAIN, endpoint, endpoint_slice, fleet_service, service_import, source
from tests.fleet.dns.zones import inside, outside, shop
from tests.properties import exactly, examples, one_of

SVC = "svc.clusterset.local"
WEB = f"web.shop.{DOMAIN}"
A, B, C = "192.0.2.1", "192.0.2.2", "192.0.2.3"
SUBNETS = ["10.1.0.0/16=eu/eu-a", "10.2.0.0/16=eu/eu-c", "10.3.0.0/16=us", "10.4.0.0/16=asia"]


# Inside.


def test_a_clusterset_ip_has_addresses_and_an_srv_for_each_named_port():
    served = shop().put(endpoint_slice("shop", "web", "east", endpoint("10.1.0.1", "pod")))
    assert served.values(f"web.shop.{SVC}") == ["10.96.0.1"]
    assert served.values(f"web.shop.{SVC}", "AAAA") == ["fd00::1"]
    assert served.values(f"_http._tcp.web.shop.{SVC}", "SRV") == [f"0 100 80 web.shop.{SVC}."]
    assert sorted(served.values(f"web.shop.{SVC}", "SRV")) == [f"0 100 {n} web.shop.{SVC}." for n in (80, 81)]
    assert served.values("dns-version.clusterset.local", "TXT") == ['"1.0.0"']
    for name in ("east.web", "pod.east.web", "_http._udp.web", "_none._tcp.web", "*"):
        assert served.outcome(f"{name}.shop.{SVC}") == "NXDOMAIN"


def test_a_headless_service_names_each_ready_endpoint_in_its_cluster():
    served = inside().put(
        service_import("shop", "db"),
        endpoint_slice(
            "shop", "db", "east", endpoint("10.1.0.1", "db-0"), endpoint("10.1.0.2", "db-1", False)
        ),
        endpoint_slice("shop", "db", "west", endpoint("10.2.0.1", "db-0", None), endpoint("10.2.0.2")),
        endpoint_slice("shop", "db", "six", *map(endpoint, ("::ffff", "fd00:0:0::a", "fd00::"))),
        endpoint_slice("other", "db", "east", endpoint("10.9.9.9")),
    )
    assert sorted(served.values(f"db.shop.{SVC}")) == ["10.1.0.1", "10.2.0.1", "10.2.0.2"]
    hosts = {"db-0.east": "10.1.0.1", "db-0.west": "10.2.0.1", "10-2-0-2.west": "10.2.0.2"}
    hosts |= {"0--ffff.six": "::ffff", "fd00--a.six": "fd00::a", "fd00--0.six": "fd00::"}
    found = served.values(f"_http._tcp.db.shop.{SVC}", "SRV")
    assert sorted(found) == sorted(f"0 100 8080 {host}.db.shop.{SVC}." for host in hosts)
    assert sorted(served.values(f"db.shop.{SVC}", "SRV")) == sorted(found)
    assert served.outcome(f"east.db.shop.{SVC}", "SRV") == "NODATA"
    for host, address in hosts.items():
        assert served.values(f"{host}.db.shop.{SVC}", "ANY") == [address]
    assert served.outcome(f"db-1.east.db.shop.{SVC}") == "NXDOMAIN"


def test_a_name_with_names_below_it_exists_until_they_go():
    served = shop()
    above = [f"{name}.{SVC}" for name in ("east.db.shop", "_tcp.db.shop", "_tcp.web.shop", "shop")]
    assert {served.outcome(name) for name in [*above, SVC]} == {"NODATA"}
    served.remove(service_import("shop", "web"))
    served.put(endpoint_slice("shop", "db", "east", endpoint("10.1.0.1", ready=False)))
    assert {served.outcome(name) for name in [*above, f"db.shop.{SVC}"]} == {"NXDOMAIN"}


def test_a_slice_that_changes_its_service_or_is_missing_from_a_list_leaves_it():
    served = shop(1).put(service_import("shop", "new"))
    assert served.outcome(f"db.shop.{SVC}") == "NOERROR"
    moved = endpoint_slice("shop", "new", "east", endpoint("10.1.0.1"))
    moved["metadata"]["name"] = "db-east"
    served.put(moved)
    assert [served.outcome(f"{name}.shop.{SVC}") for name in ("db", "new")] == ["NXDOMAIN", "NOERROR"]
    served.sinks["EndpointSlice"].sweep(set(), 1)
    assert served.outcome(f"new.shop.{SVC}") == "NXDOMAIN"


def test_odd_objects_spoil_only_their_own_records():
    long = "x" * 63
    broken = service_import("shop", "web", "10.0.0.9") | {"spec": {"ips": 5}}
    served = shop().put(
        broken,
        service_import("shop", "odd", "not an address", "10.96.0.2", "10.96.0.2"),
        service_import(long, long),
        endpoint_slice(long, long, long, endpoint("10.1.0.1", long)),
    )
    assert served.values(f"web.shop.{SVC}") == ["10.96.0.1"]
    assert served.values(f"odd.shop.{SVC}") == ["10.96.0.2"]
    assert served.values(f"{long}.{long}.{SVC}") == ["10.1.0.1"]
    assert served.outcome(f"_http._tcp.{long}.{long}.{SVC}", "SRV") == "NXDOMAIN"


# Outside.


def web(a=(), b=(), c=(), **options):
    return fleet_service(
        "shop",
        "web",
        source("a", zone="eu-a", **{"ips": [A], **dict(a)}),
        source("b", zone="eu-b", **{"ips": [B], **dict(b)}),
        source("c", zone="us-a", **{"ips": [C], **dict(c)}),
        **options,
    )


def cluster(name, **status):
    return {
        "apiVersion": "shoal.dev/v1alpha1",
        "kind": "Cluster",
        "metadata": {"name": name},
        "status": status,
    }


DEAD, EMPTY = {"health": "Dead"}, {"ready": 0}


@pytest.mark.parametrize(
    ("service", "zone", "region", "anywhere"),
    [
        (web(), [A], [A, B], [A, B, C]),
        (web({"silent": True}), [A], [A, B], [A, B, C]),
        (web(DEAD), [B], [B], [B, C]),
        (web(DEAD, EMPTY), [C], [C], [C]),
        (web(DEAD, EMPTY, DEAD), [A], [A, B], [A, B, C]),
    ],
)
def test_a_place_falls_back_from_zone_to_region_to_anywhere_and_never_to_nothing(
    service, zone, region, anywhere
):
    served = outside().put(service)
    names = [f"web.shop.{place}{DOMAIN}" for place in ("eu-a.eu.", "eu-a.", "eu.", "")]
    assert [sorted(served.values(name)) for name in names] == [zone, zone, region, anywhere]


def test_places_without_the_service_fall_back_and_unknown_ones_do_not_exist():
    served = outside(subnets=SUBNETS).put(web(), cluster("d", regions=["us"], zones=["US.b"]))
    served.put(cluster("d"))
    assert served.values(f"web.shop.us-b.us.{DOMAIN}") == [C]
    assert len(served.values(f"web.shop.asia.{DOMAIN}")) == 3
    for name in ("shop", "eu", "eu-a", "eu-a.eu", "shop.eu", "shop.eu-a.eu"):
        assert served.outcome(f"{name}.{DOMAIN}") == "NODATA"
    for name in ("web", "x.shop", "x.shop.eu", "x.web.shop", "web.shop.mars", "web.shop.eu-a.us", "x.eu"):
        assert served.outcome(f"{name}.{DOMAIN}") == "NXDOMAIN"


def test_a_zone_name_that_two_regions_use_needs_its_region():
    served = outside().put(web({"zones": ["1"]}, c={"zones": ["1"]}))
    assert [served.values(f"web.shop.1.{region}.{DOMAIN}") for region in ("eu", "us")] == [[A], [C]]
    assert served.outcome(f"web.shop.1.{DOMAIN}") == "NXDOMAIN"


WORDS = ["a", "b", "c", "d"]


@examples(20)
@given(exactly(2, st.tuples(one_of(*WORDS, ""), *[one_of(*WORDS)] * 3)))
def test_nothing_exists_below_a_name_that_is_denied(services):
    served = outside()
    for region, zone, *name in services:
        served.put(fleet_service(*name, source("x", ips=[A], region=region, zones=[zone])))
    names = [()]
    for name in names:
        if len(name) < 5:
            names += [(word.encode(), *name) for word in WORDS]
    found = {name for name in names[1:] if served.source.zone.find(name, None, 0) is not None}
    assert found and all(name[1:] in found for name in found if len(name) > 1)


def test_a_mapped_client_gets_the_nearest_first_and_one_to_spare():
    served = outside(subnets=SUBNETS).put(web())
    assert served.values(WEB, subnet="10.1.2.0/24") == [A, B]
    assert served.values(WEB, source="10.1.2.3") == served.values(WEB, source="::ffff:10.1.2.3") == [A, B]
    assert sorted(served.values(WEB, subnet="10.2.0.0/24")) == [A, B]
    first, spare = served.values(WEB, subnet="10.3.0.0/24", source="10.1.2.3")
    assert first == C and spare in (A, B)
    assert len(served.values(WEB, subnet="10.9.0.0/24", source="10.1.2.3")) == 3
    assert outside(1, subnets=SUBNETS).put(web()).values(WEB, source="10.1.2.3") == [A]
    assert served.values(f"web.shop.eu.{DOMAIN}", source="10.1.2.3") == [A, B]
    assert served.values(f"web.shop.us.{DOMAIN}", source="10.1.2.3") == [C]


def test_the_scope_says_how_far_an_answer_holds():
    def scope(served, name, subnet, kind="A"):
        (echo,) = served.ask(name, kind, subnet=subnet).options
        assert f"{echo.address}/{echo.srclen}" == subnet
        return echo.scopelen

    served = outside(subnets=SUBNETS).put(web())
    assert scope(served, WEB, "10.1.2.0/24") == 16
    assert scope(served, WEB, "198.51.100.0/24") == 1
    assert scope(served, WEB, "10.0.0.0/8") == 16
    assert scope(served, WEB, "0.0.0.0/0") == scope(served, WEB, "2001:db8::/56") == 0
    assert scope(served, f"x.{WEB}", "10.1.2.0/24") == scope(served, DOMAIN, "10.1.2.0/24", "SOA") == 0
    assert scope(outside().put(web()), WEB, "10.1.2.0/24") == 0


def test_a_hostname_is_a_cname_for_every_type_unless_an_address_is_as_near():
    served = outside(subnets=SUBNETS).put(web({"ips": [], "hostname": "lb.example.com"}))
    for kind in ("A", "AAAA", "TXT", "CNAME", "ANY"):
        assert served.values(WEB, kind, source="10.1.0.1") == ["lb.example.com."]
    assert served.values(f"web.shop.eu.{DOMAIN}") == [B]
    assert served.outcome(f"web.shop.eu.{DOMAIN}", "CNAME") == "NODATA"
    served.put(web({"ips": [], "hostname": "127.0.0.1"}))
    assert served.values(f"web.shop.eu-a.{DOMAIN}") == [B]


def test_a_family_that_only_a_dead_cluster_has_is_left_out():
    served = outside().put(web({"ips": [A, "2001:db8::1"]}))
    assert served.values(WEB, "AAAA") == ["2001:db8::1"]
    assert served.put(web({"ips": [A, "2001:db8::1"], **DEAD})).outcome(WEB, "AAAA") == "NODATA"


def dealt(served, name, turns):
    nodes = (served.source.zone.find(name, None, turn) for turn in turns)
    return [[str(ipaddress.ip_address(record[-4:])) for record in node[1]] for node in nodes]


def test_many_addresses_take_turns_eight_at_a_time():
    served = outside().put(
        fleet_service("shop", "web", *(source(f"c{n}", ips=[f"192.0.2.{n}"]) for n in range(20)))
    )
    answers = dealt(served, (b"web", b"shop"), range(2000))
    assert {len(set(answer)) for answer in answers} == {8}
    assert list(Counter(answer[0] for answer in answers).values()) == [100] * 20


def test_a_hot_cluster_is_left_out_of_its_share_of_answers_unless_it_is_the_last():
    served, name = outside().put(web({"shed": 30})), (b"web", b"shop", b"eu-a")
    assert Counter(answer[0] for answer in dealt(served, name, range(100))) == {A: 70, B: 30}
    served.put(web({"shed": 30}, DEAD, DEAD))
    assert dealt(served, name, range(100)) == [[A]] * 100


def test_shedding_never_leaves_a_family_without_an_address():
    hot = source("a", ips=[A, "2001:db8::1"], shed=100)
    served = outside().put(fleet_service("shop", "web", hot, source("b", ips=[B])))
    assert (served.values(WEB), served.values(WEB, "AAAA")) == ([B], ["2001:db8::1"])


@pytest.mark.parametrize(
    ("later", "left"),
    [
        (fleet_service("shop", "web"), [A, B, C]),
        (fleet_service("shop", "web", source("b", ips=["192.0.2.9"], sequence=6)), [A, C, "192.0.2.9"]),
        (fleet_service("shop", "web", source("b", ips=[], sequence=4)), [A, B, C]),
        (fleet_service("shop", "web", source("b", ips=[], sequence=6)), [A, C]),
        *(
            (fleet_service("shop", "web", excluded=[{"cluster": "b", "reason": why, "sequence": at}]), left)
            for why, at, left in [
                ("Withdrawn", 6, [A, C]),
                ("PodRangeOverlap", 5, [A, C]),
                ("Withdrawn", 4, [A, B, C]),
                ("NoPodRanges", 6, [A, B, C]),
            ]
        ),
    ],
)
def test_only_an_explicit_and_newer_record_takes_an_address_away(later, left):
    served = outside().put(web(b={"sequence": 5}), later)
    served.remove(later)
    served.sinks["FleetService"].sweep(set(), 1)
    assert sorted(served.values(WEB)) == left


def test_a_service_that_every_cluster_withdrew_is_gone_with_its_namespace():
    gone = [{"cluster": name, "reason": "Withdrawn", "sequence": 2} for name in "abc"]
    served = outside().put(web(), fleet_service("shop", "web", excluded=gone))
    assert served.outcome(WEB) == served.outcome(f"shop.{DOMAIN}") == "NXDOMAIN"
    assert served.source.save().services == {}


@pytest.mark.parametrize(
    ("usable", "ups", "doubts"),
    [
        (True, [None, None], [0, 0]),
        (True, [True, False], [0, 1]),
        (True, [True, None], [0, 0]),
        (True, [False, None], [1, 1]),
        (False, [True, False], [1, 2]),
    ],
)
def test_the_fleets_verdict_and_the_servers_own_check_each_count_once(usable, ups, doubts):
    seen = dict(zip([Target(A, 80), Target(B, 80)], ups, strict=True))
    found = offers.balancers({"a": Offer(1, (A, B), 80, usable=usable)}, seen.get)
    assert [balancer.doubts for balancer in found] == doubts


def test_only_a_tcp_port_is_checked_and_only_with_consent():
    def targets(*ports, checks=True):
        offer = source("a", ips=[A], properties={"ports": ports}, checks=checks)
        spec = msgspec.convert(fleet_service("shop", "web", offer)["spec"], FleetServiceSpec)
        return offers.merge({}, spec)["a"].targets

    udp = {"port": 53, "protocol": "UDP"}
    assert targets(udp, {"port": 443}, {"port": 80}) == {Target(A, 443)}
    assert targets(udp) == targets({"port": 443}, checks=False) == set()


def test_special_addresses_are_never_checked():
    assert not any(
        map(may_dial, ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "0.0.0.0", "::", "224.0.0.1"])
    )
    assert may_dial(A) and may_dial("2001:db8::1")


@pytest.mark.parametrize(
    ("results", "verdicts"), [("+--+---", "++++++-"), ("-+-++", "----+"), ("?+-?-?-", "?+++++-")]
)
def test_a_verdict_changes_only_after_a_run_of_checks(results, verdicts):
    meaning, verdict = {"+": True, "-": False, "?": None}, Verdict()
    assert [(verdict := verdict.after(meaning[r])).up for r in results] == [meaning[v] for v in verdicts]
