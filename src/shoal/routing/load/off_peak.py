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
# A level is the median of this many readings.
_LASTING = 15
# A peak must have been risen to, which a warm-up is not.
_RISE = 1.2
# A quiet time ends at this much of the peak, or with its trials. The next one must be quieter by as much, so that
# a Service whose trials cannot succeed comes to rest.
_NEAR = 0.9


def needed(size: int) -> float:
    """The limit at which a zone can leave out one endpoint."""
    return math.ceil(100 / max(size - 1, 1)) / 100


class OffPeak:
    def __init__(self, peak: float) -> None:
        self.peak = peak
        """The most of their requested CPU that these pods have used for some time, all together."""
        self._common: deque[float] = deque(maxlen=_LASTING)
        self._means: deque[float] = deque(maxlen=_LASTING)
        self._lowest = math.inf
        self._deepest = self._deepest_before = math.inf

    def add(self, shown: Sequence[float]) -> None:
        """Each pod's CPU over its request."""
        # One pod's work as a leader is no peak.
        self._common.append(min(median_low(shown), fmean(shown)))
        self._means.append(fmean(shown))
        if len(self._common) < _LASTING:
            return
        level = median(self._common)
        self._lowest = min(self._lowest, level)
        if level > _RISE * self._lowest:
            self.peak = max(self.peak, level)
        if self.peak:
            self._deepest = min(self._deepest, median(self._means) / self.peak)
            if level >= _NEAR * self.peak:
                self.used_up()

    def used_up(self) -> None:
        self._deepest_before = self._deepest

    def wanted_again(self) -> None:
        self._deepest = self._deepest_before = math.inf

    def may_start(self, size: int, busy: float | None) -> bool:
        if busy is None or len(self._means) < _LASTING:
            return False
        now = max(busy, median(self._means))
        bearable = now * (1 + needed(size)) <= min(self.peak, _START)
        return bearable and now < _NEAR * self._deepest_before * self.peak

    def may_go_on(self, size: int, busy: float | None, limit: float) -> bool:
        """While no endpoint can get more than the usual `limit` would let it have at the peak."""
        return busy is not None and busy * (1 + needed(size)) < min(self.peak * (1 + limit), _GO_ON)
