"""Response rate limiting. A UDP query's source can be forged, to have the larger response sent to a victim.

Responses are counted by the client's network and by what they say, as in BIND and NSD. A zone has enough
names to stay under that limit by asking for each in turn, so a network also has a total.
"""

import logging
import random
import time
from array import array
from collections.abc import Callable
from ipaddress import ip_network
from typing import NamedTuple

from dns.rcode import Rcode

from shoal.fleet.dns.records import pack_peer
from shoal.fleet.dns.subnets import Network
from shoal.fleet.dns.wire import Answer, Query

log = logging.getLogger(__name__)

PUBLIC_RATE = 200
TOTAL_FACTOR = 10
"""A network's total, as a multiple of the rate of one response."""

_SLOTS = 1 << 18
_BURST_SECONDS = 1.0
_LOG_SECONDS = 60.0
_IPV6_PREFIX_BYTES = 7


class RateLimit(NamedTuple):
    rate: int
    """Equal responses a second, to one network."""
    slip: int = 1
    """One in this many responses over the limit is sent truncated, and the rest are dropped. 0 drops all."""
    exempt: tuple[Network, ...] = ()


class RateLimiter:
    """Token buckets, each kept as the time at which it will be full again.

    Keys that hash to one slot share its bucket. So memory is fixed, and no number of forged sources can
    evict a victim's count. Python salts the hash in each process, so a sender cannot choose whom to share with.
    """

    def __init__(self, limit: RateLimit, clock: Callable[[], float] = time.monotonic) -> None:
        self.truncated = 0
        self.dropped = 0
        self._slip, self._clock = limit.slip, clock
        self._cost, self._total_cost = 1 / limit.rate, 1 / (limit.rate * TOTAL_FACTOR)
        self._responses, self._totals = array("d", [0]) * _SLOTS, array("d", [0]) * _SLOTS
        self._exempt = [(net.network_address.packed, net.broadcast_address.packed) for net in limit.exempt]
        self._next_log = 0.0

    def allows(self, source: str, query: Query, answer: Answer) -> bool:
        """Whether the whole response may go over UDP. If so, it is counted."""
        if self._exempt and self._is_exempt(source):
            return True
        network = source.rpartition(".")[0] or pack_peer(source)[:_IPV6_PREFIX_BYTES]
        # A sender can make up any number of absent names, absent types and errors, so those are not in the key.
        name = query.name if answer.code == Rcode.NOERROR else ()
        kind = answer.records[0][:2] if answer.records else b""
        slot = hash((network, answer.code, name, kind)) % _SLOTS
        total_slot, now = hash(network) % _SLOTS, self._clock()
        owed, total_owed = self._responses[slot] - now, self._totals[total_slot] - now
        if owed >= _BURST_SECONDS or total_owed >= _BURST_SECONDS:
            if now >= self._next_log:
                self._next_log = now + _LOG_SECONDS
                log.warning("limiting UDP responses to %s (logged once a minute)", _network_of(source))
            return False
        # Only what is sent counts, so a flood for one name leaves the network its total for the others.
        self._responses[slot] = now + self._cost + (owed if owed > 0 else 0)
        self._totals[total_slot] = now + self._total_cost + (total_owed if total_owed > 0 else 0)
        return True

    def slips(self) -> bool:
        """Whether a response that is not allowed goes out truncated, so that a real client turns to TCP."""
        # Not every Nth: a client's retries could fall in step with the drops.
        if self._slip == 1 or (self._slip and random.random() * self._slip < 1):
            self.truncated += 1
            return True
        self.dropped += 1
        return False

    def _is_exempt(self, source: str) -> bool:
        packed = pack_peer(source)
        return any(len(first) == len(packed) and first <= packed <= last for first, last in self._exempt)


def _network_of(source: str) -> Network | str:
    packed = pack_peer(source)
    length = 24 if len(packed) == 4 else 8 * _IPV6_PREFIX_BYTES
    return ip_network((packed, length), strict=False) if packed else source
