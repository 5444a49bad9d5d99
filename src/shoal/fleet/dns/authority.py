"""What every authoritative server owes its clients, whatever the zone holds. It does no I/O."""

import logging
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from shoal.fleet.dns import records
from shoal.fleet.dns.rate_limit import RateLimiter
from shoal.fleet.dns.records import Node
from shoal.fleet.dns.subnets import Place, SubnetMap
from shoal.fleet.dns.wire import Answer, Name, Query, is_truncated, read_query, write_response, write_slip

log = logging.getLogger(__name__)

Nameservers = Mapping[Name, Sequence[bytes]]
"""Each with its packed addresses, if it lies inside the zone."""

_NAMESERVER_TTL = 300
_TRANSFERS = (RdataType.AXFR, RdataType.IXFR)


class Zone(Protocol):
    def find(self, name: Name, client: Place | None, turn: int) -> Node | None:
        """`name` is relative to the apex. None if neither it nor any name below it exists.

        Records that are equally good are in an order that depends on `turn`.
        """


class Authority:
    def __init__(
        self,
        apex: Name,
        zone: Zone,
        nameservers: Nameservers,
        subnets: SubnetMap,
        ttl: int,
        limiter: RateLimiter | None = None,
    ) -> None:
        self.loaded = False
        """Until this is set every query fails, since a resolver would believe and cache an NXDOMAIN."""
        self.subnets = subnets
        self.limiter = limiter
        self.responses: Counter[tuple[bool, Rcode]] = Counter()
        """By whether they went over TCP, and code."""
        self.truncated = 0
        self.ignored = 0
        self._apex = apex
        self._zone = zone
        self._failed = False
        # Nothing transfers this zone, so only the last number matters: how long absence is cached (RFC 2308).
        primary = records.text_of(next(iter(nameservers)))
        start = f"{primary}. hostmaster.{records.text_of(apex)}. 1 7200 1800 86400 {ttl}"
        soa = records.from_text(RdataType.SOA, start, ttl)
        size = len(records.encode_name(apex))
        self._no_name = Answer(Rcode.NXDOMAIN, soa=soa, apex_bytes=size)
        self._no_data = Answer(Rcode.NOERROR, soa=soa, apex_bytes=size)
        self._own = records.tree([((), soa), *_nameserver_records(apex, nameservers)])
        self._glue = [
            records.encode_name(name) + records.address(packed, _NAMESERVER_TTL)
            for name, addresses in nameservers.items()
            for packed in addresses
        ]

    def respond(self, packet: bytes, source: str, *, tcp: bool) -> bytes | None:
        query = read_query(packet)
        if query is None:
            self.ignored += 1
            return None
        try:
            answer = self._answer(query, source)
        except Exception:
            # A fault with one name must not take the others down, nor fill the log at the rate of queries.
            if not self._failed:
                log.exception("cannot answer for %r", b".".join(query.name))
            self._failed, answer = True, Answer(Rcode.SERVFAIL)
        # TCP's handshake has shown that the source is real.
        if tcp or not self.limiter or self.limiter.allows(source, query, answer):
            response = write_response(query, answer, tcp=tcp)
            self.truncated += is_truncated(response)
        elif self.limiter.slips():
            response = write_slip(query, answer)
        else:
            return None
        self.responses[tcp, answer.code] += 1
        return response

    def _answer(self, query: Query, source: str) -> Answer:
        if query.error:
            return Answer(query.error)
        depth = len(self._apex)
        if query.name[-depth:] != self._apex or query.klass != RdataClass.IN or query.type in _TRANSFERS:
            return Answer(Rcode.REFUSED)
        if not self.loaded:
            return Answer(Rcode.SERVFAIL)
        name, scope = query.name[:-depth], 0
        own = self._own.get(name)
        node = own
        if not own:
            client, scope = self._locate(query, source)
            # Random, not a counter: clients that alternate A and AAAA would always get the same address.
            node = self._zone.find(name, client, random.getrandbits(24))
        if not node:
            return self._no_name if node is None and own is None else self._no_data
        # ANY gets one set of records (RFC 8482).
        kind = min(node) if query.type == RdataType.ANY else query.type
        if found := node.get(kind) or node.get(RdataType.CNAME):
            glue = self._glue if kind == RdataType.NS and not name else ()
            return Answer(Rcode.NOERROR, found, additional=glue, scope=scope)
        return self._no_data

    def _locate(self, query: Query, source: str) -> tuple[Place | None, int]:
        if not self.subnets.places:
            return None, 0
        if query.subnet and query.subnet.length:
            return self.subnets.locate(query.subnet.address)
        packed = records.pack_peer(source)
        return self.subnets.locate(packed)[0] if packed else None, 0


def _nameserver_records(apex: Name, nameservers: Nameservers) -> Iterator[tuple[Name, bytes]]:
    for name, addresses in nameservers.items():
        yield (), records.from_text(RdataType.NS, records.text_of(name) + ".", _NAMESERVER_TTL)
        for packed in addresses:
            yield name[: -len(apex)], records.address(packed, _NAMESERVER_TTL)
