"""What goes into the scheduler, and what comes out."""

import msgspec

from shoal import Condition
from shoal.fleet.assignment import Budget, Share
from shoal.fleet.parts import Part
from shoal.fleet.scheduling.sites import Site


class Held(msgspec.Struct, frozen=True):
    """What one cluster has of one part."""

    assigned: int
    """The share in its Assignment."""
    running: int | None = None
    """What its autoscaler has made of that share. None until the member has reported on this very share."""
    stuck: int = 0
    """Replicas that have been Pending for too long."""
    replaced: int = 0
    """Replicas that stay only until replacements, which are already assigned elsewhere, are ready.

    Under an autoscaler the total is what runs, so without this a move in progress would be counted twice.
    """
    ceiling: int | None = None
    """The most that it is known to manage, whatever its room says: remember it for a while after replicas
    were stuck here, or `rebalance` sends them straight back."""


class Reason(msgspec.Struct, frozen=True):
    """Why the placement is not what was asked for. It suits a condition."""

    reason: str
    """NoCluster, NoRoom, Stranded, Stuck, BelowMinimum, Carried or UnknownCluster."""
    message: str


class Allotment(msgspec.Struct, rename="camel"):
    """One cluster's fields of its Assignment."""

    shares: list[Share] = []
    """One for every part, even at 0."""
    budgets: list[Budget] = []
    spread_zones: bool = False


class Schedule(msgspec.Struct):
    """Where things should be once settled. The hub shrinks a cluster only when the others are ready."""

    clusters: dict[str, Allotment] = {}
    """Sorted by name. A cluster that holds the workload and is not here should lose it."""
    replicas: dict[str, dict[str, int]] = {}
    """By part and cluster, without zeros. Under an autoscaler this follows what runs, and shares do not."""
    unplaced: int = 0
    reasons: list[Reason] = []
    """The gravest first. Empty if all is well."""
    taken: dict[str, Site] = {}
    """The sites that gained pods, less that room. Use them for the next workload, until they report anew."""
    whole: Condition | None = None
    """None for a Workload that cannot be split."""
    parts: list[Part] = []
    """As the manifests have them, so that the caller need not read those again."""

    @property
    def placement(self) -> dict[str, int]:
        """Replicas of all parts, by cluster."""
        return {name: sum(part.get(name, 0) for part in self.replicas.values()) for name in self.clusters}
