"""Holds the hints of a measured plan against the latest estimate."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from shoal.routing.load.ceilings import Zones, underrated
from shoal.routing.load.history import Parts
from shoal.topology.problem import ROUNDING

if TYPE_CHECKING:
    from shoal.routing.load.estimator import Estimator, Figure

# After a change in the demand, hints must be within the limit by this many standard deviations.
_DOUBT = 2.0
# By how much an overload may pass the limit for all that is known.
_LOST = 0.25


class Verdict(NamedTuple):
    over: bool
    """The hints may be past the limit."""
    lost: bool
    """The readings could not show it if they were far past it."""
    outgrown: bool
    """A zone sends more than its ceiling."""


def judge(
    estimator: "Estimator",
    held: Zones,
    rows: Collection[Parts],
    loads: "Collection[Figure]",
    size: int,
    limit: float,
    shifted: bool,
) -> Verdict:
    """`rows` are the hints of `size` endpoints, and `loads` their overloads. Demand may have `shifted` since `held`."""
    shares = estimator.shares()
    outgrown = any(min(s - 2 * error, 1) > held[zone][1] + 0.03 for zone, (s, error) in shares.items())
    # Hints that are safe anywhere may be right at the limit, and an estimate then a little over it.
    if all(max(parts) * size <= 1 + limit + ROUNDING for parts in rows):
        return Verdict(False, False, outgrown)
    # Hints are chosen with a margin, for some demand. Once that has changed, they must show a margin again:
    # the estimate trails a small move, and may never reach an overload that is there.
    stale = shifted or any(shares[zone].value > held[zone][1] for zone in shares)
    doubt, rise = (_DOUBT + estimator.fresh, underrated(size, len(shares))) if stale else (0.0, 0.0)
    over = any(value * (1 + rise) + doubt * error > limit for value, error in loads)
    return Verdict(over, any(value + 2 * error > limit + _LOST for value, error in loads), outgrown)
