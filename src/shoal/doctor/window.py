"""From scrapes to what happened between them.

Counters belong to a process. Scrapes of one address may come from several, side by side behind a balancer
or one after another across a restart, and subtracting one's from another's gives nonsense. So scrapes are
first sorted by process, a restarted process is joined to the one it replaced, and the cluster's rate is
the sum of its servers' rates.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from shoal.doctor.scrape import Scrape
from shoal.doctor.signals import COUNTERS, GAUGES, Key, Series, Values

_Group = TypeVar("_Group", bound=Hashable)


@dataclass(frozen=True)
class Step:
    """How much each counter grew between two scrapes."""

    start: float
    end: float
    counts: Values
    partial: bool = False

    def total(self, metric: str) -> float:
        return sum(self.counts.get(metric, {}).values())


@dataclass
class Server:
    name: str
    steps: list[Step] = field(default_factory=list)
    readings: list[tuple[float, Values]] = field(default_factory=list)
    """The gauges, oldest first."""
    restarts: int = 0
    before: Step | None = None
    """What it counted from its start to the first scrape."""

    def count(self, metric: str) -> Series:
        return add(step.counts.get(metric, {}) for step in self.steps)

    def seconds(self, metric: str = "") -> float:
        """For how many seconds the metric was observed."""
        known = (step for step in self.steps if not (metric and step.partial) or metric in step.counts)
        return sum(step.end - step.start for step in known)


@dataclass
class Window:
    """The API servers, or etcd's members, over some time."""

    servers: list[Server] = field(default_factory=list)
    since_start: bool = False
    """Whether each server was scraped only once, so that the counts cover its whole life."""
    timed: bool = True
    """Whether the times can be believed. If not, there are no rates."""

    @property
    def measured(self) -> list[Server]:
        return [server for server in self.servers if server.steps]

    @property
    def seconds(self) -> float:
        return max((server.seconds() for server in self.servers), default=0.0) if self.timed else 0.0

    @property
    def partial(self) -> bool:
        return any(step.partial for server in self.servers for step in server.steps)

    def has(self, metric: str) -> bool:
        return any(metric in step.counts for server in self.servers for step in server.steps)

    def count(self, metric: str) -> Series:
        return add(server.count(metric) for server in self.servers)

    def rate(self, metric: str) -> Series:
        spans = ((server, server.seconds(metric)) for server in self.servers if self.timed)
        return add({k: v / span for k, v in server.count(metric).items()} for server, span in spans if span)

    def history(self, metric: str) -> dict[Key, list[tuple[float, float]]]:
        """A gauge of something that all servers see, oldest first."""
        points = defaultdict(list)
        for at, values in sorted((r for s in self.servers for r in s.readings), key=lambda r: r[0]):
            for key, value in values.get(metric, {}).items():
                points[key].append((at, value))
        return dict(points)

    def gauge(self, metric: str) -> Series:
        return {key: points[-1][1] for key, points in self.history(metric).items()}

    def held(self, metric: str, reading: int = -1) -> Series:
        """A gauge of something that each server has its own of, added up."""
        found = ([values[metric] for _, values in s.readings if metric in values] for s in self.measured)
        return add(readings[reading] for readings in found if readings)

    def peak(self, metric: str) -> Series:
        """Each server's highest reading of such a gauge, added up."""
        found = ([values.get(metric, {}) for _, values in s.readings] for s in self.measured)
        return add({key: max(r.get(key, 0.0) for r in own) for key in set().union(*own)} for own in found)


def add(many: Iterable[Series]) -> Series:
    total: Series = defaultdict(float)
    for series in many:
        for key, value in series.items():
            total[key] += value
    return dict(total)


class Histogram:
    def __init__(self, buckets: Iterable[tuple[Key, float]]) -> None:
        below: dict[float, float] = defaultdict(float)
        for key, value in buckets:
            below[key.le] += value
        self._below = sorted(below.items())
        self.count = below.get(math.inf, 0.0)

    def above(self, limit: float) -> float:
        """How many observations certainly exceeded `limit`."""
        return max(0.0, self.count - next((n for bound, n in self._below if bound >= limit), self.count))

    def p99(self) -> float | None:
        """The upper bound of the 99th percentile's bucket, or else the highest finite bound."""
        bounds = [(bound, n) for bound, n in self._below if bound < math.inf]
        if not self.count or not bounds:
            return None
        return next((bound for bound, n in bounds if n >= 0.99 * self.count), bounds[-1][0])


def histograms(series: Series, by: Callable[[Key], _Group]) -> Mapping[_Group, Histogram]:
    groups = defaultdict(list)
    for key, value in series.items():
        groups[by(key)].append((key, value))
    return {group: Histogram(buckets) for group, buckets in groups.items()}


class Processes:
    """Scrapes, sorted by the process that gave them. Add them oldest first."""

    def __init__(self) -> None:
        self.tracks: list[list[Scrape]] = []

    @property
    def alive(self) -> int:
        """How many processes have not been replaced by a restart."""
        return len(self._chains())

    def add(self, scrape: Scrape) -> int:
        """Adds a scrape, and returns the number of the process that gave it."""
        fitting = [number for number, track in enumerate(self.tracks) if _follows(track[-1], scrape)]
        if not fitting:
            self.tracks.append([scrape])
            return len(self.tracks) - 1
        # If several processes fit, choose the one whose counters are nearest to the scrape's.
        number = max(fitting, key=lambda number: progress(self.tracks[number][-1]))
        self.tracks[number].append(scrape)
        return number

    def window(self, timed: bool = True) -> Window:
        chains = self._chains(timed)
        servers = [_server(chain) for chain in chains]
        since_start = not any(server.steps for server in servers)
        if since_start:
            timed = all(_birth(chain[0][0]) is not None for chain in chains)
            for server, chain in zip(servers, chains, strict=True):
                server.steps.append(_whole_life(chain[0][0]))
        return Window(servers, since_start, timed)

    def _chains(self, timed: bool = True) -> list[list[list[Scrape]]]:
        """For each server, its processes in turn."""
        chains: list[list[list[Scrape]]] = []
        for track in self.tracks:
            gone = [chain for chain in chains if timed and _replaces(track[0], chain[-1][-1])]
            if gone:
                max(gone, key=lambda chain: _closeness(track[0], chain[-1][-1])).append(track)
            else:
                chains.append([track])
        return chains


def window_of(scrapes: Sequence[Scrape], timed: bool = True) -> Window:
    processes = Processes()
    for scrape in scrapes:
        processes.add(scrape)
    return processes.window(timed)


def progress(scrape: Scrape) -> float:
    """A number that only grows while a process lives."""
    return sum(sum(series.values()) for name, series in scrape.values.items() if name in COUNTERS)


def _server(chain: Sequence[Sequence[Scrape]]) -> Server:
    server = Server(chain[0][0].origin, restarts=len(chain) - 1, before=_whole_life(chain[0][0]))
    for track in chain:
        if track is not chain[0]:
            server.steps.append(_whole_life(track[0]))
        server.steps += [_step(earlier, later) for earlier, later in pairwise(track)]
        server.readings += [(_at(s), {n: v for n, v in s.values.items() if n in GAUGES}) for s in track]
    return server


def _follows(earlier: Scrape, later: Scrape) -> bool:
    if earlier.started is not None and later.started is not None:
        # The start time derives from the boot time, which moves by a whole second when the clock is adjusted.
        apart = abs(earlier.started - later.started)
        if min(apart, abs(apart - 1)) > 0.004:
            return False
    return not any(
        later.values[name].get(key, 0.0) < value * (1 - 1e-9)
        for name, series in earlier.values.items()
        if name in COUNTERS and name in later.values
        for key, value in series.items()
    )


def _replaces(first: Scrape, last: Scrape) -> bool:
    """Whether a process began after another was last seen. The slack is for clocks that differ."""
    born, other = _birth(first), _birth(last)
    if born is None or (other is not None and born <= other):
        return False
    return born > _at(last) - (2 if other is None else min(2, (_at(last) - other) / 4))


def _closeness(first: Scrape, last: Scrape) -> tuple[bool, bool, float]:
    return first.origin == last.origin, _at(last) <= (_birth(first) or 0), _at(last)


def _at(scrape: Scrape) -> float:
    return scrape.at or 0.0


def _birth(scrape: Scrape) -> float | None:
    if scrape.uptime is not None:
        return _at(scrape) - scrape.uptime
    return scrape.started if scrape.started is not None and scrape.started < _at(scrape) else None


def _whole_life(scrape: Scrape) -> Step:
    counts = {name: series for name, series in scrape.values.items() if name in COUNTERS}
    born = _birth(scrape)
    return Step(_at(scrape) if born is None else born, _at(scrape), counts, scrape.partial)


def _step(earlier: Scrape, later: Scrape) -> Step:
    counts: Values = {}
    for name, series in later.values.items():
        if name in COUNTERS and (name in earlier.values or not earlier.partial):
            before = earlier.values.get(name, {})
            # A histogram needs its empty buckets, to show that nothing was that quick.
            moved = {key._replace(le=0) for key, value in series.items() if value > before.get(key, 0.0)}
            counts[name] = {
                key: max(0.0, value - before.get(key, 0.0))
                for key, value in series.items()
                if key._replace(le=0) in moved
            }
    return Step(_at(earlier), _at(later), counts, earlier.partial or later.partial)
