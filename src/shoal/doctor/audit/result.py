"""What an audit log has to say. Every string in it may come from the log, so escape it where it is shown."""

import msgspec

from shoal.doctor.finding import Finding, Unchecked

KINDS = (
    "periodic-relist",
    "unpaged-list",
    "node-agent-cluster-wide",
    "hot-loop",
    "controllers-fighting",
    "status-heartbeats",
    "chatty-leader-election",
    "event-flood",
    "object-explosion",
    "dominant-client",
)
"""The findings that need an audit log."""


class Activity(msgspec.Struct, frozen=True):
    verb: str
    resource: str
    """Like `pods`, `deployments.apps/status` or `/healthz`."""
    requests: int


class Client(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    user: str
    """All kubelets are `system:node:*`."""
    requests: int
    share: float
    """Of all requests, from 0 to 1."""
    rate: float
    """Requests a second, over the whole log."""
    load: float
    """In small writes a second, as a finding's is."""
    instances: int
    """How many pods, nodes or addresses were seen behind the user."""
    writes: int
    lists: int
    errors: int
    """Answers from 400 up, but for 404 and 429."""
    throttled: int
    """Answers of 429."""
    agent: str
    """The program that its User-Agent names."""
    top: tuple[Activity, ...]


class NamespaceUse(msgspec.Struct, frozen=True):
    name: str
    writes: int
    """Those that etcd stored, without events, which do not move with a namespace."""
    added: int
    """Objects created, less those deleted."""


class Skipped(msgspec.Struct, frozen=True):
    truncated: int = 0
    """Records that are cut short or are not JSON. A compressed file that ends early counts as one."""
    foreign: int = 0
    """Records that are not audit events."""
    oversized: int = 0
    """Records past the limits on size and nesting."""

    @property
    def total(self) -> int:
        return self.truncated + self.foreign + self.oversized


class Series(msgspec.Struct, frozen=True):
    """Requests a second, in at most 120 steps. Point `i` begins at `start + i * step`."""

    start: float
    step: float
    total: tuple[float, ...]
    clients: dict[str, tuple[float, ...]]
    """For the first five clients."""


class Audit(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    requests: int
    start: float
    """In seconds since 1970, as `end` is."""
    end: float
    seconds: float
    """The time that the log covers, which leaves out long gaps. Rates are over this."""
    forms: tuple[str, ...]
    """Of `native`, `eks`, `gke`, `aks`, and `wrapped` for an event inside any other record."""
    clients: tuple[Client, ...]
    """Most requests first."""
    activities: tuple[Activity, ...]
    """The 20 commonest, over all clients."""
    writes: int = 0
    """All that etcd stored."""
    added: int = 0
    """The objects that namespaces and the cluster's own scope gained, without events."""
    namespaces: tuple[NamespaceUse, ...] = ()
    """The ten with the most writes, and the ten that gained the most objects."""
    findings: tuple[Finding, ...]
    """Worst first."""
    unchecked: tuple[Unchecked, ...]
    skipped: Skipped
    series: Series
    notes: tuple[str, ...] = ()
    """Sentences on how far the numbers can be trusted."""
