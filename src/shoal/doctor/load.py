"""What the API servers were asked to do, by resource and by verb."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

import msgspec

from shoal.doctor.signals import Key
from shoal.doctor.window import Window
from shoal.report.words import percent

READS = ("get", "list", "watch", "connect")
_Group = TypeVar("_Group", bound=Hashable)


class Amount(msgspec.Struct, frozen=True):
    """A quantity as a total, as a rate, and as a share of all of its kind."""

    count: float = 0.0
    rate: float = 0.0
    """Per second. Zero if the times are unknown."""
    share: float = 0.0
    known: bool = True
    """False if the metric is absent. It then adds up as zero, but must never be shown as zero."""

    def __add__(self, other: "Amount") -> "Amount":
        known = self.known and other.known
        return Amount(self.count + other.count, self.rate + other.rate, self.share + other.share, known)

    def times(self, factor: float) -> "Amount":
        return Amount(self.count * factor, self.rate * factor, self.share * factor, self.known)

    def given(self, known: bool) -> "Amount":
        return self if known else UNKNOWN


NONE, UNKNOWN = Amount(), Amount(known=False)


class Activity(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    verb: str
    resource: str
    requests: Amount
    succeeded: Amount
    conflicts: Amount
    failures: Amount
    """Answers from 400 to 499, but for 409 and 429."""
    refused: Amount
    """Answers of 429, and from 500: the server would not do the work, or did not finish it."""
    etcd_writes: Amount
    """The resource's etcd writes, shared among its verbs by their successful requests."""
    bytes: Amount
    """The size of request bodies, of the answers to reads, or of watch events."""


class ResourceLoad(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    resource: str
    requests: Amount
    etcd_writes: Amount
    etcd_bytes: Amount
    """An estimate: writes times the size of an object."""
    request_bytes: Amount
    response_bytes: Amount
    etcd_lists: Amount
    cache_lists: Amount
    etcd_objects_read: Amount
    cache_objects_read: Amount
    """Those that the watch cache returned."""
    cache_objects_scanned: Amount
    """Those that it looked at, before any selector."""
    streamed_lists: Amount
    """Watches with `sendInitialEvents`."""
    initial_events: Amount
    """The objects that it looked at to start watches."""
    watch_events: Amount
    watch_bytes: Amount
    created: Amount
    objects: float | None
    object_size: float | None
    growth: float | None
    """Objects a second."""


class Heartbeats(msgspec.Struct, frozen=True, rename="camel"):
    """Nodes' status and their Leases."""

    requests: Amount
    etcd_writes: Amount
    etcd_bytes: Amount
    leases: Amount
    """The requests that renew a node's Lease. An estimate, since metrics do not tell Leases apart."""

    @property
    def in_etcd(self) -> str:
        """Their share of etcd's work, as far as it is known."""
        parts = {"etcd's writes": self.etcd_writes, "its bytes": self.etcd_bytes}
        return ", ".join(f"{percent(part.share)} of {what}" for what, part in parts.items() if part.known)


class Load(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    seconds: float
    """Zero if the times are unknown."""
    nodes: int | None
    requests: Amount
    etcd_writes: Amount
    etcd_bytes: Amount
    heartbeats: Heartbeats
    unauthenticated: Amount
    """Answers of 401. `requests` lacks them, and the next two."""
    forbidden: Amount
    """Answers of 403 from the authorizer."""
    unlisted: Amount
    """Requests that were allowed, but not counted by verb: discovery of API groups, and aggregated APIs."""
    resources: list[ResourceLoad]
    """Most requests first, as `activities` are."""
    activities: list[Activity]
    request_rates: list[tuple[float, float]]
    """Over time, as `write_rates` are."""
    write_rates: list[tuple[float, float]]

    def doing(self, resource: str, *verbs: str) -> list[Activity]:
        """The activities with these verbs on a resource and its subresources."""
        return [a for a in self.activities if a.verb in verbs and a.resource.partition("/")[0] == resource]


def total(amounts: Iterable[Amount]) -> Amount:
    return sum(amounts, NONE)


def amounts(window: Window, metric: str, wanted: Callable[[Key], bool] = lambda _: True) -> dict[Key, Amount]:
    rates = window.rate(metric)
    counts = window.count(metric).items()
    return shared({key: Amount(n, rates.get(key, 0.0)) for key, n in counts if n and wanted(key)})


def shared(parts: Mapping[_Group, Amount]) -> dict[_Group, Amount]:
    """Fills in each share. Uses rates if known, since servers may have been watched for different times."""
    whole = total(parts.values())
    return {
        name: Amount(a.count, a.rate, a.rate / whole.rate if whole.rate else a.count / (whole.count or 1))
        for name, a in parts.items()
    }
