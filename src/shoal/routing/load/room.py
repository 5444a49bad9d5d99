"""A higher limit for pods that have room for it.

Idle CPU does not show room: pods that wait for a disk or a database look idle under any load. So the room for
full locality is only what the same pods have been seen to bear.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping
from statistics import median

from shoal.routing.inputs.headroom import RUNGS
from shoal.routing.load.history import Sample
from shoal.topology.problem import ROUNDING, Problem

# The busiest pod's CPU over its request, with all callers in the worst place for it.
_TAKE, _KEEP = 0.5, 0.7
_TRIAL_TAKE, _TRIAL_KEEP = 0.8, 0.95
# And over the most that the pods have borne. The limit is kept up to that level itself.
_TAKE_OF_BORNE = 0.8
# A level counts once it has lasted this many readings, which a warm-up or a garbage collection does not.
_LASTING = 8
_RISE = 1.5
_HOUR, _HOURS_KEPT = 3600, 24


class Trend:
    """What a Service's CPU has done over time."""

    def __init__(self, borne: float) -> None:
        self.borne = borne
        """The busiest that these pods have been for some time, after rising together as they do with traffic."""
        self._cores: deque[float] = deque(maxlen=_LASTING)
        self._busy: deque[float] = deque(maxlen=_LASTING)
        self._lowest = math.inf
        self._pods: set[str] = set()
        self._peaks: dict[int, float] = {}

    @property
    def peak(self) -> float:
        """The busiest that the pods have been for some time in the last day."""
        return max(self._peaks.values(), default=0.0)

    def add(self, samples: Mapping[str, Sample], busy: float | None, now: float) -> None:
        if 2 * len(self._pods & samples.keys()) <= len(samples):
            # New pods may run a version with other costs.
            self.borne = 0.0 if self._pods else self.borne
            self._pods, self._lowest = set(samples), math.inf
            self._cores.clear()
        self._cores.append(median(each.cores for each in samples.values()))
        self._busy.append(busy or 0.0)
        if len(self._cores) == _LASTING:
            self._lowest = min(self._lowest, max(self._cores))
            if min(self._cores) > _RISE * self._lowest:
                self.borne = max(self.borne, min(self._busy))
        if len(self._busy) == _LASTING:
            hour = int(now // _HOUR)
            self._peaks = {h: peak for h, peak in self._peaks.items() if h >= hour - _HOURS_KEPT}
            self._peaks[hour] = max(self._peaks.get(hour, 0.0), min(self._busy))


def for_locality(problem: Problem, busy: float | None, borne: float, held: float | None) -> float | None:
    """The limit at which all traffic stays local, if the endpoints of any one zone could bear all of it.

    `busy` is the mean of the pods' CPU over their requests, `borne` the most that it is known to have been, and
    `held` the last answer.
    """
    if busy is None or not borne or not problem.ready:
        return None
    take, keep = min(_TAKE, _TAKE_OF_BORNE * borne), min(_KEEP, borne)
    size = sum(problem.ready.values())
    by_node = any(place.node for place in problem.shares)
    for part in ("node", "zone") if by_node else ("zone",):
        counts: Counter[str] = Counter()
        for place, count in problem.ready.items():
            counts[getattr(place, part)] += count
        needed = size / min(counts.values()) - 1 - ROUNDING
        if needed <= problem.limit:
            return None
        if held is not None and needed <= held and busy * (1 + held) <= keep:
            return held
        rung = next((each for each in RUNGS if each >= needed), None)
        if rung is not None and busy * (1 + rung) <= (take if held is None else keep):
            return rung
    return None


def to_leave_one_out(endpoints: int) -> float:
    return -(-100 // max(endpoints - 1, 1)) / 100


def for_trial(endpoints: int, busy: float | None, running: bool) -> float | None:
    """The limit at which a zone can leave out one endpoint, if the others could then bear all callers."""
    if busy is None or endpoints < 2:
        return None
    limit = to_leave_one_out(endpoints)
    return limit if busy * (1 + limit) <= (_TRIAL_KEEP if running else _TRIAL_TAKE) else None
