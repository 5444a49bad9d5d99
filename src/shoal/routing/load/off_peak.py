"""When a Service with few endpoints can have its trials.

Leaving out one of five endpoints may give the others 25% more, and one of three 50%. That does no harm at a time
when it is less than they bear at their peak.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean, median, median_low

# The busiest pod's CPU over its request, with all callers in the worst place for it.
_START, _GO_ON = 0.8, 1.0
# A level is the median of this many readings. A peak must outlast a job that runs for some minutes.
_LASTING, _PEAK_LASTING = 15, 41
# A peak must have been risen to, which a warm-up is not.
_RISE = 1.2
# After a quiet time that was not enough, the next must be quieter by this factor. So a Service comes to rest.
_QUIETER = 0.9
# A trial that a spike or a gap in the readings has cut short is run again this many times.
_RETRIES = 2


def needed(size: int) -> float:
    """The limit at which a zone can leave out one endpoint."""
    return math.ceil(100 / max(size - 1, 1)) / 100


class OffPeak:
    def __init__(self, peak: float) -> None:
        self.peak = peak
        """The most cores that each of these pods has used for some time, all together."""
        self._common: deque[float] = deque(maxlen=_PEAK_LASTING)
        self._means: deque[float] = deque(maxlen=_LASTING)
        self._lowest = math.inf
        self.wanted_again()

    def wanted_again(self) -> None:
        # All three are a trial's heaviest load, as a part of the most that it may start at.
        self._bar, self._started_at, self._refused = 1.0, 1.0, math.inf
        self._retries, self._wait = _RETRIES, 0

    def add(self, cores: Sequence[float]) -> None:
        # One pod's work as a leader is no peak.
        self._common.append(min(median_low(cores), fmean(cores)))
        self._means.append(fmean(cores))
        self._wait = max(self._wait - 1, 0)
        if len(self._common) < _LASTING:
            return
        levels = list(self._common)
        self._lowest = min(self._lowest, median(levels[:_LASTING]))
        if len(self._common) == _PEAK_LASTING and (lasting := median(self._common)) > _RISE * self._lowest:
            self.peak = max(self.peak, lasting)
        if median(levels[-_LASTING:]) >= _QUIETER * self.peak:
            self._bar, self._refused = min(self._bar, _QUIETER * self._refused), math.inf

    def start(self, size: int, busy: float | None) -> bool:
        """Whether a trial starts now. `busy` is the mean of the pods' CPU over their requests."""
        if busy is None or not self.peak or self._wait or len(self._means) < _LASTING:
            return False
        cores = max(self._means[-1], median(self._means))
        load = (1 + needed(size)) * max(cores / self.peak, busy / _START)
        if load > self._bar:
            self._refused = min(self._refused, load)
            return False
        self._started_at, self._refused = load, math.inf
        return True

    def may_go_on(self, size: int, busy: float | None, limit: float) -> bool:
        """While no endpoint can get more than the usual `limit` would let it have at the peak."""
        most = 1 + needed(size)
        return busy is not None and busy * most < _GO_ON and self._means[-1] * most < self.peak * (1 + limit)

    def stopped(self, size: int, retry: bool) -> None:
        still_quiet = bool(self._means) and median(self._means) * (1 + needed(size)) <= self.peak
        if retry and still_quiet and self._retries:
            self._retries -= 1
        else:
            self._bar = min(self._bar, _QUIETER * self._started_at)
        self._wait = _LASTING
