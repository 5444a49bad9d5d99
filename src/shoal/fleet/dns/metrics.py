"""The DNS server's metrics."""

from collections import Counter

from shoal.fleet.dns.listeners import Listeners
from shoal.fleet.dns.sources import HubSource, ZoneSource
from shoal.server.metrics import Families, family, single

_PREFIX = "shoal_fleet_dns_"


def dns_metrics(listeners: Listeners, source: ZoneSource, following: bool) -> Families:
    authority = listeners.authority
    responses = {("tcp" if tcp else "udp", code.name): n for (tcp, code), n in authority.responses.items()}
    yield family(_PREFIX + "responses_total", "Responses.", ["transport", "rcode"], responses)
    for name, text, value in (
        ("truncated_total", "Responses that were too large for UDP.", authority.truncated),
        ("ignored_total", "Packets that were no query at all.", authority.ignored),
        ("evicted_connections_total", "TCP connections closed to make room.", listeners.evicted),
        ("connections", "TCP connections.", len(listeners.connections)),
        ("services", "Services in the zone.", source.zone.services),
        ("following", "1 while it follows its API server.", following),
    ):
        yield single(_PREFIX + name, text, value)
    if limiter := authority.limiter:
        actions = {"truncated": limiter.truncated, "dropped": limiter.dropped}
        yield family(_PREFIX + "rate_limited_total", "UDP responses over the limit.", ["action"], actions)
    if isinstance(source, HubSource):
        text = "Exports that it keeps though the hub lacks them."
        yield single(_PREFIX + "unconfirmed_exports", text, source.unconfirmed)
        ups = Counter(verdict.up for verdict in (source.checks.verdicts.values() if source.checks else ()))
        states = {"up": ups[True], "down": ups[False], "unknown": ups[None]}
        yield family(_PREFIX + "balancers", "Checked load balancers.", ["state"], states)
