"""The evidence by which a move of the callers is told from noise, and from a spike in one pod."""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shoal.routing.load.history import Observation
from shoal.routing.load.refit import Array

# No move is likely to change a share by more than this.
_ANY_MOVE = 0.4
_BASELINE = 4


class Pull(NamedTuple):
    """How hard some readings pull the shares from their estimate, and the covariance of that under noise alone."""

    force: Array
    spread: Array

    @classmethod
    def none(cls, zones: int) -> "Pull":
        return cls(np.zeros(zones), np.zeros((zones, zones)))

    def after(self, earlier: "Pull", weight: float) -> "Pull":
        return Pull(self.force + weight * earlier.force, self.spread + weight**2 * earlier.spread)

    def toward(self, other: "Pull") -> float:
        """By how many standard deviations it pulls the way that `other` does."""
        way = other._move
        return float(way @ self.force) / math.sqrt(max(float(way @ self.spread @ way), 1e-30))

    @property
    def surprise(self) -> float:
        """A chi-square, as it would be for three zones."""
        return float(self.force @ self._move) - 2.5 * (len(self.force) - 3)

    @property
    def _move(self) -> Array:
        free = np.eye(len(self.force)) / _ANY_MOVE**2
        return np.asarray(np.linalg.solve(self.spread + free, self.force), np.float64)


class Level:
    """The pods' recent CPU. Callers that move to one pod leave the others, which a spike does not."""

    def __init__(self) -> None:
        # The last reading is kept out of the baseline, since it may hold part of the move.
        self._readings: deque[dict[str, float]] = deque(maxlen=_BASELINE + 1)
        self._hints: dict[str, tuple[float, ...]] = {}
        self._variance, self._samples = 0.2**2, 1

    def add(self, found: Mapping[str, Observation]) -> None:
        if not self._has_same_hints(found):
            self._readings.clear()
        # A different pod is left out each time, so that the variance is that of what `fall` looks at.
        elif (change := self._change(found, list(found)[self._samples % len(found)])) is not None:
            self._samples += 1
            self._variance += (min(change**2, 12 * self._variance) - self._variance) / min(self._samples, 100)
        self._hints = {pod: each.parts for pod, each in found.items()}
        self._readings.append({pod: each.cores for pod, each in found.items()})

    def fall(self, found: Mapping[str, Observation], risen: str) -> float:
        """By how many standard deviations the CPU of all pods but `risen` has fallen."""
        change = self._change(found, risen) if self._has_same_hints(found) else None
        return max(-(change or 0.0), 0.0) / max(math.sqrt(self._variance), 0.02)

    def _has_same_hints(self, found: Mapping[str, Observation]) -> bool:
        return all(self._hints.get(pod, each.parts) == each.parts for pod, each in found.items())

    def _change(self, found: Mapping[str, Observation], but: str) -> float | None:
        baseline = list(self._readings)[:-1]
        pairs = [(found[p].cores, then[p]) for then in baseline for p in then if p != but and p in found]
        if not pairs:
            return None
        now, before = (max(sum(each), 1e-9) for each in zip(*pairs, strict=True))
        return math.log(now / before)


def most_risen(found: Mapping[str, Observation], last: Mapping[str, Observation]) -> str | None:
    """Of the pods whose hints are as they were, the one whose CPU has risen most."""
    pods = [pod for pod, each in found.items() if pod in last and last[pod].parts == each.parts]
    return max(pods, key=lambda pod: found[pod].cores - last[pod].cores) if len(pods) > 1 else None
