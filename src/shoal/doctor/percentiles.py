"""Whether over 1% of requests are slow, when the sample may be short.

Kubernetes takes its latency percentiles over five minutes. One pause delays every request that is in flight,
so a healthy server's p99 over half a minute is often bad.
"""

from collections.abc import Callable
from enum import Enum, auto

from shoal.doctor.finding import Unchecked
from shoal.doctor.signals import Key
from shoal.doctor.window import Histogram, Window, add
from shoal.report.words import percent, span

_SHARE, _PERIOD = 0.01, 300.0


class Verdict(Enum):
    FINE = auto()
    UNSURE = auto()
    SLOW = auto()


def judge(window: Window, metric: str, chosen: Callable[[Key], bool], limit: float, few: int) -> Verdict:
    """Judges the chosen series of a histogram. Under `few` slow requests say nothing about a percentile."""
    now = Histogram(item for item in window.count(metric).items() if chosen(item[0]))
    if now.above(limit) < max(few, _SHARE * now.count):
        return Verdict.FINE
    # The share over five minutes at this rate, if the rest of them had nothing slow.
    if not window.seconds or now.above(limit) * window.seconds >= _SHARE * now.count * _PERIOD:
        return Verdict.SLOW
    lives = (server.before for server in window.servers if server.before)
    earlier = add(life.counts.get(metric, {}) for life in lives if life.end - life.start >= _PERIOD)
    before = Histogram(item for item in earlier.items() if chosen(item[0]))
    return Verdict.SLOW if before.above(limit) >= max(few, _SHARE * before.count) else Verdict.UNSURE


def too_short(kind: str, window: Window, share: float, of_what: str) -> Unchecked:
    return Unchecked(
        kind,
        f"{percent(share)} of {of_what}, but {span(window.seconds)} cannot tell one pause from a lasting fault: "
        f"sample for {span(_PERIOD)}",
    )
