"""Which zones a trial steers at each phase, and for how many readings."""

import math
from collections.abc import Sequence
from typing import Literal

from shoal.topology.problem import ROUNDING

# With few endpoints, steering all zones alike cannot tell even callers from pods whose CPU ignores requests.
# Steering one can.
_PHASES: tuple[tuple[Literal["all", "none", "one"], int], ...] = (
    ("all", 4),
    *(("none", 6), ("all", 6), ("one", 6)),
    *(("none", 10), ("all", 10), ("one", 10)),
    *(("none", 20), ("all", 20), ("one", 20)),
    *(("none", 40), ("all", 40)),
)
AFTER_RETREAT, FIRST, FIRST_OF_ONE, THIRD_ROUND = 0, 1, 3, 7
"""Phases. After a retreat the pods' costs are known, so that no readings without hints are needed."""


def left_out(size: int, limit: float) -> int:
    """How many endpoints a zone can do without, even if it sends all the traffic."""
    return size - math.ceil(size / (1 + limit) - ROUNDING)


def steered(phase: int, zones: tuple[str, ...]) -> tuple[str, ...]:
    return {"all": zones, "none": (), "one": (zones[phase // 3 % len(zones)],)}[_PHASES[phase][0]]


def is_over(phase: int, readings: int) -> bool:
    return phase >= len(_PHASES) or readings >= _PHASES[phase][1]


def after(phase: int, zones: Sequence[str], size: int, limit: float) -> int | None:
    spare = left_out(size, limit)
    # With none to spare, a Service has had no hints while it waited for a quiet time, which is too short to waste.
    wanted = {"all": True, "none": spare > 0, "one": not spare or spare * len(zones) >= size}
    return next((i for i in range(phase + 1, len(_PHASES)) if wanted[_PHASES[i][0]]), None)
