"""All that the hub knows about one workload when it decides, and what it can decide."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import msgspec

from shoal import Condition
from shoal.fleet import names
from shoal.fleet.assignment import AssignmentSpec
from shoal.fleet.hub.holding import Holding
from shoal.fleet.scheduling.records import Reason, Schedule
from shoal.fleet.scheduling.requests import Amounts
from shoal.fleet.scheduling.sites import Site
from shoal.fleet.workload import Memory, Workload
from shoal.kube.resources import Json


@dataclass(frozen=True)
class Tenancy:
    namespaces: list[str] = field(default_factory=list)
    cluster_wide: bool = False


class Situation(msgspec.Struct, frozen=True):
    workload: Workload
    revision: int
    memory: Memory
    holdings: Mapping[str, Holding]
    """By cluster: every Assignment of this workload."""
    sites: Mapping[str, Site]
    now: int
    """Wall-clock milliseconds."""
    silent: Set[str] = frozenset()
    """Clusters whose reports are out of date."""
    unheard: Set[str] = frozenset()
    """Clusters that may seem silent only because the hub has just started. Nothing is written for them."""
    tenancy: Tenancy = Tenancy()
    secrets: Mapping[str, str] = msgspec.field(default_factory=dict)
    """The versions of the Secrets in its namespace that exist."""
    pending_after: int = 30_000
    """How long a replica may be unschedulable before it moves."""
    archived: list[Json] | None = None
    """The last good manifests, if they had to be read from the history."""

    @property
    def paused(self) -> bool:
        return self.workload.metadata.annotations.get(names.PAUSED) == "true"


@dataclass
class Decision:
    memory: Memory
    writes: dict[str, AssignmentSpec] = field(default_factory=dict)
    """By cluster, and only those that change."""
    members: dict[str, Holding] = field(default_factory=dict)
    """The clusters that run the workload once `writes` are made."""
    updated: set[str] = field(default_factory=set)
    """The members that have been given the newest manifests."""
    unplaced: int = 0
    reasons: list[Reason] = field(default_factory=list)
    whole: Condition | None = None
    behind: str = ""
    """The evidence that the hub was restored from a backup. Empty if there is none."""
    claims: list[tuple[str, Amounts, int]] = field(default_factory=list)
    """The room that the writes take: a cluster, a pod's requests, and how many pods."""
    failovers: dict[str, int] = field(default_factory=dict)
    """By failed cluster, the replicas that start to move now."""
    look_again_at: int | None = None
    settled: Schedule | None = None
    """Where the replicas will be once every move has ended. None if the hub places nothing now."""
