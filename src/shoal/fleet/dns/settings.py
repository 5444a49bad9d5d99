"""What `shoal fleet dns` is told, checked."""

from collections.abc import Sequence
from ipaddress import ip_network
from typing import NamedTuple

from shoal.errors import InputError
from shoal.fleet.dns import records
from shoal.fleet.dns.authority import Nameservers
from shoal.fleet.dns.inside import APEX
from shoal.fleet.dns.rate_limit import PUBLIC_RATE, RateLimit
from shoal.fleet.dns.subnets import Network
from shoal.fleet.dns.wire import Name

_MAX_DOMAIN_CHARACTERS = 200
_MAX_RATE = 1_000_000
_MAX_SLIP = 10


class Settings(NamedTuple):
    apex: Name
    listen: tuple[str, int]
    metrics_listen: tuple[str, int] | None
    nameservers: Nameservers
    ttl: int
    min_addresses: int
    check_interval: float | None
    subnet_file: str | None
    subnet_flags: Sequence[str]
    state: str | None
    rate_limit: RateLimit | None


def parse_domain(text: str) -> Name:
    name = records.name_of(text.strip())
    if name is None or len(text) > _MAX_DOMAIN_CHARACTERS:
        raise InputError(
            f"--domain: {text[:80]!r} is not a domain of up to {_MAX_DOMAIN_CHARACTERS} ASCII characters: "
            "write it like fleet.example.com"
        )
    if name[-len(APEX) :] == APEX:
        raise InputError("--domain: to serve clusterset.local, leave the flag out and use a member's context")
    return name


def parse_rate_limit(rate: int | None, slip: int, exempt: Sequence[str], apex: Name) -> RateLimit | None:
    """clusterset.local has none by default: a few CoreDNS pods send it a whole cluster's queries."""
    if rate is not None and not 0 <= rate <= _MAX_RATE:
        raise InputError(f"--rate-limit must be from 0, for no limit, to {_MAX_RATE}, not {rate}")
    if not 0 <= slip <= _MAX_SLIP:
        raise InputError(f"--rate-limit-slip must be from 0 to {_MAX_SLIP}, not {slip}")
    networks = tuple(map(_exempt_network, exempt))
    if rate is None and apex == APEX:
        if networks or slip != 1:
            raise InputError(
                "--rate-limit-slip and --rate-limit-exempt need --rate-limit: clusterset.local has no limit by default"
            )
        return None
    return None if rate == 0 else RateLimit(rate or PUBLIC_RATE, slip, networks)


def _exempt_network(text: str) -> Network:
    try:
        return ip_network(text.strip())
    except ValueError:
        raise InputError(
            f"--rate-limit-exempt {text[:80]!r}: write one address, or a subnet with no host bits, like 10.1.0.0/16"
        ) from None


def parse_nameservers(flags: Sequence[str], apex: Name, host: str) -> Nameservers:
    """By default ns.APEX, at the address that the server listens on if that is a single one."""
    if not flags:
        own = records.pack_address(host)
        return {(b"ns", *apex): [own] if own and any(own) else []}
    found: dict[Name, list[bytes]] = {}
    for flag in flags:
        text, equals, listed = flag.partition("=")
        name = records.name_of(text.strip())
        addresses = [records.pack_address(item.strip()) for item in listed.split(",")] if equals else []
        if name is None or None in addresses or records.pack_address(text):
            raise InputError(f"--nameserver {flag[:80]!r}: write it like ns1.example.com, or NAME=ADDRESS")
        within = name[-len(apex) :] == apex
        if within and not addresses:
            raise InputError(f"--nameserver: {text} is in the zone, so give its address: {text}=ADDRESS")
        if addresses and not within:
            raise InputError(f"--nameserver: {text} is outside the zone, so it takes no address here")
        found.setdefault(name, []).extend(filter(None, addresses))
    return found
