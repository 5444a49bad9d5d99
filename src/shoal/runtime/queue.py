"""The work queue: which key runs next. It does no I/O and is told the time."""

import heapq
from collections import OrderedDict
from collections.abc import Callable

from shoal.kube.backoff import backoff

FIRST_RETRY = 0.1
LONGEST_RETRY = 300.0
_BACKLOG_TURN = 10


class Queue:
    def __init__(self) -> None:
        self.adds = 0
        self.retries = 0
        self._fresh: OrderedDict[str, float] = OrderedDict()
        self._backlog: OrderedDict[str, float] = OrderedDict()
        self._running: dict[str, float | None] = {}
        """For each running key, when it was added again, if it was."""
        self._failures: dict[str, int] = {}
        self._due: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._turn = 0

    def __len__(self) -> int:
        return len(self._fresh) + len(self._backlog)

    def add(self, key: str, now: float) -> None:
        """Something changed: run ahead of the backlog, and of any delay."""
        if key in self._running:
            if self._running[key] is None:
                self._running[key] = now
                self.adds += 1
        elif key not in self._fresh:
            self.adds += key not in self._backlog
            self._fresh[key] = self._backlog.pop(key, now)

    def add_backlog(self, key: str, now: float) -> None:
        """Nothing is known to have changed, but this replica has not looked yet."""
        if key in self._running:
            self.add(key, now)
        elif key not in self._fresh and key not in self._backlog:
            self._backlog[key] = now
            self.adds += 1

    def add_at(self, key: str, due: float) -> None:
        self._due[key] = due
        heapq.heappush(self._timers, (due, key))
        if len(self._timers) > 2 * len(self._due) + 64:
            self._timers = sorted((at, name) for name, at in self._due.items())

    def take(self, now: float) -> tuple[str, float] | None:
        """The next key, and since when it has waited. It is not given out again until `done`."""
        while self._timers and self._timers[0][0] <= now:
            due, key = heapq.heappop(self._timers)
            if self._due.get(key) == due:
                del self._due[key]
                self.add(key, due)
        lane = self._fresh or self._backlog
        if self._fresh and self._backlog:
            # A steady stream of changes must not starve the backlog.
            self._turn = (self._turn + 1) % _BACKLOG_TURN
            lane = self._fresh if self._turn else self._backlog
        if not lane:
            return None
        taken = lane.popitem(last=False)
        self._running[taken[0]] = None
        self._due.pop(taken[0], None)  # This run's outcome decides the next one.
        return taken

    def done(self, key: str) -> None:
        if (again := self._running.pop(key)) is not None:
            self._fresh[key] = again

    def next_due(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def succeeded(self, key: str) -> None:
        self._failures.pop(key, None)

    def failed(self, key: str, now: float, delay: float | None = None) -> float:
        """Schedules a retry, and returns how long from now. With no time to wait it backs off, so it cannot spin."""
        self.retries += 1
        self._failures[key] = self._failures.get(key, 0) + 1
        if delay is None or delay <= 0:
            delay = backoff(self._failures[key], FIRST_RETRY, LONGEST_RETRY)
        self.add_at(key, now + delay)
        return delay

    def forget(self, key: str) -> None:
        for keyed in (self._fresh, self._backlog, self._failures, self._due):
            keyed.pop(key, None)

    def keep_only(self, wanted: Callable[[str], bool]) -> None:
        for key in {*self._fresh, *self._backlog, *self._failures, *self._due}:
            if not wanted(key):
                self.forget(key)
