"""A higher limit for pods that have room for it.

Idle CPU does not show room: pods that wait for a disk or a database look idle under any load. So the room for
full locality is only what the same pods have been seen to bear.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping
from statistics import fmean, median

from shoal.routing.inputs.headroom import RUNGS
from shoal.routing.load.history import Sample
from shoal.routing.load.learned import Learned
from shoal.routing.load.off_peak import OffPeak
from shoal.topology.problem import ROUNDING, Problem

# The busiest pod's CPU over its request, with all callers in the worst place for it.
_TAKE, _KEEP = 0.5, 0.7
# And over the most that the pods have borne. The limit is kept up to that level itself.
_TAKE_OF_BORNE = 0.8
# A level counts once it has lasted this many readings, which a warm-up or a garbage collection does not.
_LASTING = 8
_RISE = 1.5


class Room:
    """What a Service's CPU has done over time, and the limits that it allows."""

    def __init__(self, stored: Learned) -> None:
        self.busy: float | None = None
        """The mean of the pods' CPU over their requests, in the latest reading."""
        self.borne = stored.borne if stored.is_local else 0.0
        """The busiest that these pods have been for some time, after rising together as they do with traffic."""
        self.off_peak = OffPeak(0.0 if stored.is_local else stored.borne)
        self._cores: deque[float] = deque(maxlen=_LASTING)
        self._busy: deque[float] = deque(maxlen=_LASTING)
        self._lowest = math.inf
        self._pods: set[str] = set()

    def add(self, samples: Mapping[str, Sample]) -> None:
        shown = [each.busy for each in samples.values() if each.busy is not None]
        self.busy = fmean(shown) if len(shown) == len(samples) else None
        if 2 * len(self._pods & samples.keys()) <= len(samples):
            if self._pods:
                # New pods may run a version with other costs.
                self.borne, self.off_peak = 0.0, OffPeak(0.0)
            self._pods, self._lowest = set(samples), math.inf
            self._cores.clear()
        self.off_peak.add([each.cores for each in samples.values()])
        self._cores.append(median(each.cores for each in samples.values()))
        self._busy.append(self.busy or 0.0)
        if len(self._cores) == _LASTING:
            self._lowest = min(self._lowest, max(self._cores))
            if min(self._cores) > _RISE * self._lowest:
                self.borne = max(self.borne, min(self._busy))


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
