"""Replicas that ran before the fleet had them. They count as their member's share from the first decision on."""

from collections.abc import Mapping

from msgspec.structs import replace

from shoal.fleet.assignment import AssignmentSpec, AssignmentStatus, Progress, Share
from shoal.fleet.hub.departures import is_member
from shoal.fleet.hub.holding import Holding
from shoal.fleet.hub.situation import Situation
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.workload import Adoption


def pending(seen: Situation) -> dict[str, Adoption]:
    """By cluster: the adoptions that no Assignment has carried yet."""
    spec = seen.workload.spec
    return {
        each.cluster: each
        for each in spec.adoptions
        if not _is_delivered(seen, each)
        and is_member(seen, each.cluster)
        and matches(spec.placement.cluster_selector, seen.sites[each.cluster].labels)
    }


def delivered(seen: Situation) -> list[str]:
    """Remembered, since an Assignment goes when its member is drained, and must not be adopted anew."""
    return [each.id for each in seen.workload.spec.adoptions if _is_delivered(seen, each)]


def carried_to(seen: Situation, cluster: str) -> Adoption | None:
    """What the cluster's next Assignment says that it may take over."""
    holding = seen.holdings.get(cluster)
    for each in seen.workload.spec.adoptions:
        if each.cluster == cluster and (
            not _is_delivered(seen, each) or (holding and holding.spec.adoption == each)
        ):
            return each
    return None


def as_held(
    seen: Situation, members: Mapping[str, Holding], adoptions: Mapping[str, Adoption]
) -> dict[str, Holding]:
    """The members, as if they had been given what they run. It counts as ready, so it goes only once replaced."""
    held, meta = dict(members), seen.workload.metadata
    for name, adoption in adoptions.items():
        if not adoption.replicas:
            continue
        blank = AssignmentSpec(meta.namespace, meta.name, seen.revision)
        before = members.get(name) or Holding(blank, AssignmentStatus(), False, True, {}, {})
        counts = adoption.replicas.items()
        held[name] = replace(
            before,
            shares=before.shares | {part: Share(part, count) for part, count in counts},
            progress=before.progress | {part: Progress(part, n, n, n) for part, n in counts},
        )
    return held


def _is_delivered(seen: Situation, adoption: Adoption) -> bool:
    """A member that is ahead of a restored hub knows better than an adoption out of the backup."""
    holding = seen.holdings.get(adoption.cluster)
    return adoption.id in seen.memory.adopted or (
        holding is not None and (holding.ahead or holding.spec.adoption == adoption)
    )
