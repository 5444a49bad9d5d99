"""Response rate limiting, on a clock that the test moves. Sources are only arguments: no packet is sent."""

from collections import Counter
from itertools import cycle, islice

import dns.edns
import dns.message
import pytest

from shoal.fleet.dns.inside import APEX
from shoal.fleet.dns.rate_limit import RateLimit, RateLimiter
from shoal.fleet.dns.settings import parse_domain, parse_rate_limit
from shoal.fleet.dns.wire import is_truncated
from tests.fleet.dns.rig import DOMAIN, fleet_service, source
from tests.fleet.dns.test_protocol import MALFORMED
from tests.fleet.dns.zones import outside

CLIENT = "192.0.2.1"
RATE = 8  # A power of two, so that the costs add up exactly.


def query(name="s0.shop", kind="A", zone=DOMAIN, **options):
    return dns.message.make_query(f"{name}.{zone}", kind, **options).to_wire()


class Limited:
    def __init__(self, rate=RATE, slip=1, exempt=(), services=2):
        balancers = source("east", ips=["198.51.100.1", "198.51.100.2", "2001:db8::1"])
        served = outside().put(*(fleet_service("shop", f"s{n}", balancers) for n in range(services)))
        self.now, self.authority = 1024.0, served.authority
        limit = parse_rate_limit(rate, slip, exempt, parse_domain(DOMAIN))
        self.limiter = self.authority.limiter = RateLimiter(limit, lambda: self.now)

    def outcomes(self, packets, sources=(CLIENT,), tcp=False, apart=0.0):
        found = Counter()
        for packet, sender in zip(packets, cycle(sources)):
            self.now += apart
            response = self.authority.respond(packet, sender, tcp=tcp)
            found["dropped" if response is None else "truncated" if is_truncated(response) else "whole"] += 1
        return found


def test_only_a_public_zone_is_limited_by_default():
    public = parse_domain(DOMAIN)
    assert parse_rate_limit(None, 1, (), public) == RateLimit(200, slip=1)
    assert parse_rate_limit(None, 1, (), APEX) is parse_rate_limit(0, 1, (), public) is None
    assert parse_rate_limit(5, 2, (), APEX) == RateLimit(5, slip=2)


def test_a_flood_gets_the_rate_and_leaves_other_names_other_networks_and_tcp_alone(caplog):
    limited = Limited()
    assert limited.outcomes([query()] * 500) == {"whole": RATE, "truncated": 500 - RATE}
    assert limited.outcomes([query("s1.shop"), query(kind="AAAA"), query("absent")]) == {"whole": 3}
    assert limited.outcomes([query()], ["192.0.3.1"]) == {"whole": 1}
    assert limited.outcomes([query()] * 500, tcp=True) == {"whole": 500}
    assert limited.outcomes([query()] * 1280, apart=1 / 128)["whole"] == 10 * RATE
    assert caplog.messages == ["limiting UDP responses to 192.0.2.0/24 (logged once a minute)"]
    limited.now += 3600
    assert limited.outcomes([query()] * 500)["whole"] == RATE


@pytest.mark.parametrize(
    "packets",
    [
        [query(), query("S0.sHoP"), query(kind="ANY"), query(use_edns=0)] * 10,
        [query(use_edns=0, options=[dns.edns.ECSOption(f"10.{n}.0.0", 24)]) for n in range(40)],
        [query(f"x{n}.s0.shop", 1 + n) for n in range(40)],
        [query(kind=1000 + n) for n in range(40)],
        [query(zone=f"other{n}.test") for n in range(40)],
    ],
    ids=["spellings", "client subnets", "absent names", "absent types", "other zones"],
)
def test_what_a_sender_can_vary_for_free_is_counted_together(packets):
    assert Limited().outcomes(packets)["whole"] == RATE


@pytest.mark.parametrize(
    ("form", "other"),
    [
        ("192.0.2.{}", "192.0.20.1"),
        ("::ffff:192.0.2.{}", "::ffff:192.0.3.1"),
        ("2001:db8:0:{}::1", "2001:db8:0:100::1"),
    ],
)
def test_a_network_is_one_client(form, other):
    limited = Limited()
    assert limited.outcomes([query()] * 99, map(form.format, range(99)))["whole"] == RATE
    assert limited.outcomes([query()], [other]) == {"whole": 1}


def test_asking_for_every_name_in_turn_meets_the_networks_total():
    packets = [query(f"s{n}.shop") for n in range(100)] * 3
    assert Limited(services=100).outcomes(packets)["whole"] in (10 * RATE, 10 * RATE + 1)


def test_a_busy_resolver_gets_whole_answers_and_no_rate_is_dropped_by_default():
    limited, farm = Limited(None, services=100), [f"192.0.2.{n}" for n in range(50)]
    spread = [query(f"s{n}.shop", kind) for n in range(100) for kind in ("A", "AAAA", "HTTPS")]
    # Each second: 1,200 for many names, 150 for one, and 150 for names that do not exist.
    mix = [each for n in range(0, 296, 8) for each in (*spread[n : n + 8], query(), query(f"x{n}"))]
    assert limited.outcomes(islice(cycle(mix), 7500), farm, apart=1 / 1500) == {"whole": 7500}
    assert set(limited.outcomes([query()] * 3000, farm)) == {"whole", "truncated"}


def test_a_response_over_the_limit_is_valid_empty_and_no_larger_than_its_query():
    limited, subnet = Limited(1), [dns.edns.ECSOption("10.1.2.0", 24)]
    asked = [
        query(),
        query(use_edns=0, options=subnet),
        query("absent"),
        query(kind="TXT"),
        query(zone="test"),
    ]
    for packet in (*asked, *MALFORMED.values()):
        limited.now += 10
        first, second = (limited.authority.respond(packet, CLIENT, tcp=False) for _ in range(2))
        assert is_truncated(second) and len(second) <= len(packet) and second[3] == first[3]
        if packet in asked:
            response = dns.message.from_wire(second)
            assert dns.message.from_wire(packet).is_response(response)
            assert not response.answer + response.authority + response.additional


def test_slip_drops_a_share_of_the_excess_or_all_of_it():
    assert Limited(slip=0).outcomes([query()] * 100) == {"whole": RATE, "dropped": 100 - RATE}
    limited = Limited(slip=4)
    found = limited.outcomes([query()] * (2000 + RATE))
    assert 350 < found["truncated"] < 650  # Over seven standard deviations either way.
    assert (limited.limiter.truncated, limited.limiter.dropped) == (found["truncated"], found["dropped"])


def test_exempt_clients_have_no_limit_and_do_not_use_up_their_neighbours():
    limited = Limited(exempt=["192.0.2.0/25", "2001:db8::1", "32.0.0.0/8"])
    assert limited.outcomes([query()] * 300, [CLIENT, f"::ffff:{CLIENT}", "2001:db8::1"]) == {"whole": 300}
    for neighbour in ("192.0.2.128", "2001:db8::2"):
        assert limited.outcomes([query()] * 100, [neighbour])["whole"] == RATE


def test_other_sources_cannot_push_a_count_out():
    limited = Limited()
    limited.outcomes([query()] * RATE)
    limited.outcomes([query()] * 5000, (f"10.{n // 256}.{n % 256}.1" for n in range(5000)))
    assert limited.outcomes([query()]) == {"truncated": 1}
