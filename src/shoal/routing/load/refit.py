"""Fits all readings of a Service's trials at once.

A Kalman filter linearises each reading at what it believed then. Early in the trials that can be far off, and
the filter then grows sure of too little idle CPU and of callers that are too even. A fit of the whole has no
such memory. The state is laid out as in the estimator: idle, total, the shares, then the pods' costs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Index = NDArray[np.int64]

IDLE, TOTAL, SHARES = 0, 1, 2

_LONGEST, _MOST_STRETCHES = 24, 16
# How far a share strays for a whole stretch.
_WANDER = 0.004
_ROUNDS, _CONVERGED = 8, 0.003


class _Stretch(NamedTuple):
    """The mean of some readings under the same hints. CPU is linear in the total, so the model holds for it."""

    pods: Index
    parts: Array
    cores: Array
    readings: int


def linearised(x: Array, index: Index, parts: Array) -> tuple[Array, Array]:
    """The CPU that `x` predicts for the pods whose costs are at `index`, and its slopes."""
    shares = slice(SHARES, SHARES + parts.shape[1])
    costs, served = x[index], parts @ x[shares]
    load = x[IDLE] + x[TOTAL] * served
    slopes = np.zeros((len(index), len(x)))
    slopes[:, IDLE], slopes[:, TOTAL] = costs, costs * served
    slopes[:, shares] = x[TOTAL] * costs[:, None] * parts
    slopes[np.arange(len(index)), index] = load
    return costs * load, slopes


class Refit:
    def __init__(self, x: Array, p: Array, bursts: float) -> None:
        """`x` and its covariance `p` are what was known before the first reading."""
        self._bursts = bursts
        self._x, self._p = x.copy(), p.copy()
        self._p[TOTAL], self._p[:, TOTAL] = 0, 0
        self._stretches: list[_Stretch] = []
        self._open: list[Array] = []

    @property
    def full(self) -> bool:
        return len(self._stretches) >= _MOST_STRETCHES

    @property
    def due(self) -> bool:
        """One more of many readings under the same hints changes too little to be worth a fit."""
        return len(self._open) <= 4 or len(self._open) % 2 == 0

    def add(self, index: Index, parts: Array, cores: Array, noise: float) -> None:
        """`noise` is how far a pod's reading strays, as a fraction of it."""
        last = self._stretches[-1] if 0 < len(self._open) < _LONGEST else None
        if last and np.array_equal(last.pods, index) and np.array_equal(last.parts, parts):
            self._stretches.pop()
        else:
            self._open = []
        self._open.append(np.maximum(cores, 1e-9))
        readings = np.array(self._open)
        # Spikes are cut down to what noise could explain.
        usual = np.median(readings / readings.mean(axis=1, keepdims=True), axis=0)
        most = usual * np.median(readings / usual, axis=1, keepdims=True) * (1 + 3 * noise)
        self._stretches.append(_Stretch(index, parts, np.minimum(readings, most).mean(axis=0), len(readings)))

    def fit(self, x: Array, variance: float) -> tuple[Array, Array]:
        """The best state and its covariance, by Gauss-Newton from `x`. `variance` is the square of the noise."""
        x = x.copy()
        for _ in range(_ROUNDS):
            information, pull = np.zeros_like(self._p), np.zeros(len(x))
            for stretch in self._stretches:
                more, further, total_by, total_variance = _weigh(stretch, x, variance, self._bursts)
                information += more
                pull += further
            p = np.linalg.solve(np.eye(len(x)) + self._p @ information, self._p)
            best = self._x + p @ (pull + information @ (x - self._x))
            if best[IDLE] < 0 < p[IDLE, IDLE]:
                best -= best[IDLE] * p[IDLE] / p[IDLE, IDLE]
            step = best - x
            step[TOTAL] = 0
            largest = np.abs(step[SHARES:]).max()
            # Far from the answer, a whole step would overshoot it.
            step *= min(1.0, 0.2 / max(largest, 1e-9))
            x += step
            x[TOTAL] += total_by @ step
            if largest < _CONVERGED:
                break
        spread = np.eye(len(x))
        spread[TOTAL] = total_by
        p = spread @ p @ spread.T
        p[TOTAL, TOTAL] += total_variance
        return x, (p + p.T) / 2


def _weigh(stretch: _Stretch, x: Array, variance: float, bursts: float) -> tuple[Array, Array, Array, float]:
    """What a stretch says of all but its own total, as information and pull. Sets the total in `x`.

    Also how that total depends on the rest, and its variance if the rest is known.
    """
    index, parts, cores, readings = stretch
    shares = slice(SHARES, SHARES + parts.shape[1])
    served = parts @ x[shares]
    x[TOTAL] = ((cores / x[index]).mean() - x[IDLE]) / max(served.mean(), 0.1 * parts.mean())
    predicted, slopes = linearised(x, index, parts)
    strays = slopes[:, shares] * np.sqrt((bursts * x[shares]) ** 2 / readings + _WANDER**2)
    # A pod with little to do is noisier than its own CPU suggests.
    typical = cores.mean() * x[index]
    noise = variance / readings * np.maximum(cores * np.maximum(cores, typical), 0.1 * typical**2)
    weighted = np.linalg.solve(np.diag(noise) + strays @ strays.T, slopes).T
    information, pull = weighted @ slopes, weighted @ (cores - predicted)
    total_variance = 1 / max(information[TOTAL, TOTAL], 1e-30)
    total_by = -information[TOTAL] * total_variance
    information, pull = information + np.outer(total_by, information[TOTAL]), pull + total_by * pull[TOTAL]
    total_by[TOTAL] = 0
    return information, pull, total_by, total_variance
