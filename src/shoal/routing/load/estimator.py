"""A Kalman filter from pods' CPU to each zone's share of the demand.

    a pod's CPU = its cost * (idle + total * the sum over zones of (share * the pod's part of that zone's traffic))

`idle` covers all that does not follow the hints, such as sidecars and background work. A pod's cost covers its
node's speed. Under one set of hints a slow pod looks like a busy one, and only a change of hints tells them
apart. The covariance records what has not been told apart yet, so the errors are honest under any hints.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from shoal.routing.load.history import Observation, Parts
from shoal.routing.load.learned import Calibration, pod_key
from shoal.routing.load.moves import Level, Pull, most_risen
from shoal.routing.load.refit import IDLE, SHARES, TOTAL, ZONE_NOISE, Array, Index, Refit, linearised

MAX_PODS = 48
"""Of a bigger Service only some are followed, since the work grows with the cube."""

# Standard deviations before any reading: of a share, of a pod's cost, and of the cost of all pods in a zone.
_ANY_SHARE, _ANY_COST, _ANY_ZONE_COST = 0.4, 0.12, 0.12
# And of the change from one reading to the next. Idle and total are relative to the CPU in use.
_SHARE_DRIFT, _COST_DRIFT, _IDLE_DRIFT, _TOTAL_DRIFT = 0.002, 0.0003, 0.0005, 0.5
_FIRST_NOISE, _LEAST_NOISE = 0.08, 0.015
# Noise alone passes this chi-square about once in a million readings.
_MOVED = 26.0
# The weights of earlier readings: of all in turn, and of the last one alone, which may have held part of a move.
_FADE, _PART = 0.75, 0.7
# What the other pods must add to one pod's rise for it to be a move at once.
_SECONDED = 15.0
# Or the reading before must have pulled the same way, by this many standard deviations.
_FORETOLD = 3.0
# Much less confirms a rise that the last reading took for a spike, or is a reason not to trust the shares further.
_CONFIRMED, _UNEASY = 12.0, 9.0
# A shift that is too small for that shows over many readings. The shares are then loosened by this much.
_SHIFTED, _SLOW_FADE, _SHIFT = 22.0, 0.93, 0.04
_STRAY = 4.0
# After this many readings with the same pods and hints, they have shown what they can of the idle CPU.
_SHOWN = 6


class Figure(NamedTuple):
    value: float
    error: float
    """One standard deviation."""


class Estimator:
    def __init__(
        self,
        zones: Sequence[str],
        calibration: Calibration | None = None,
        shares: Mapping[str, Figure] | None = None,
    ) -> None:
        """`calibration` and `shares` are what another replica had found."""
        self._zones, self._stored = tuple(zones), calibration
        count = len(zones)
        self._shares = slice(SHARES, SHARES + count)
        # Shares add up to 1, so they vary only within this plane.
        self._plane = np.eye(count) - 1 / count
        self._x = np.zeros(SHARES + count)
        self._p = np.zeros((SHARES + count, SHARES + count))
        known = np.array([(shares or {}).get(zone, (1 / count, _ANY_SHARE)) for zone in zones])
        self._x[self._shares] = known[:, 0] + (1 - known[:, 0].sum()) / count
        self._p[self._shares, self._shares] = self._plane @ np.diag(known[:, 1] ** 2) @ self._plane
        self._pods: list[str] = []
        self._last: Mapping[str, Observation] = {}
        self._strays: set[str] = set()
        self._spiked: str | None = None
        self._variance, self._samples = (
            (calibration.noise**2, max(calibration.samples, 4.0)) if calibration else (_FIRST_NOISE**2, 4.0)
        )
        self._latest = self._lately = self._slow = Pull.none(count)
        self._level = Level()
        self._refit: Refit | None = None
        self._started = False
        self._alike, self._least_idle = 0, -math.inf
        self.shifted = False
        """Whether the last reading completed the evidence of a move, however small."""
        self.fresh = False
        """Whether the shares rest on the last reading alone, since callers have just moved."""
        self.signal = 0.0
        """By how many standard deviations CPU is known to follow the hints at all."""
        self._moved = False

    def shares(self) -> dict[str, Figure]:
        errors = np.sqrt(np.maximum(np.diag(self._p)[self._shares], 0))
        pairs = zip(self._x[self._shares].tolist(), errors.tolist(), strict=True)
        return {zone: Figure(*pair) for zone, pair in zip(self._zones, pairs, strict=True)}

    def knows_any(self, pods: Collection[str]) -> bool:
        return any(pod in pods for pod in self._pods)

    @property
    def steady(self) -> bool:
        """Whether recent readings agree with the shares. If not, a move may be about to show."""
        return self._spiked is None and max(self._lately.surprise, self._slow.surprise) < _UNEASY

    def overloads(self, rows: Iterable[Parts], endpoints: int) -> list[Figure]:
        """For each sort of pod, how far its requests exceed an even share."""
        parts = np.array(list(rows)).reshape(-1, len(self._zones)) * endpoints
        variances = np.maximum((parts @ self._p[self._shares, self._shares] * parts).sum(axis=1), 0)
        return list(map(Figure, (parts @ self._x[self._shares] - 1).tolist(), np.sqrt(variances).tolist()))

    def calibration(self) -> Calibration | None:
        if not self._started:
            return self._stored
        first = self._shares.stop
        costs, covariance = self._x[first:], self._p[first:, first:]
        # An error that all pods share changes no estimate of the shares.
        common = np.outer(costs, costs) * covariance.sum() / costs.sum() ** 2
        errors = np.sqrt(np.maximum(np.diag(covariance - common), 1e-4))
        return Calibration(
            idle=_stored(self._x[IDLE]),
            idle_error=_stored(math.sqrt(max(self._p[IDLE, IDLE], 0))),
            noise=_stored(math.sqrt(self._variance)),
            samples=float(self._samples),
            costs={
                pod_key(p): (_stored(c), _stored(e))
                for p, c, e in zip(self._pods, costs, errors, strict=True)
            },
        )

    def forget_shares(self, by: float = _ANY_SHARE) -> None:
        self._p[self._shares, self._shares] += by**2 * self._plane
        self._latest = self._lately = self._slow = Pull.none(len(self._zones))
        self._refit = None

    def update(self, found: Mapping[str, Observation], ready: Collection[str], relied_on: bool) -> bool:
        """Takes in one reading, and returns whether the callers have just moved. Hints may have `relied_on` the shares.

        Raises `ArithmeticError` if readings are too wild to compute with. The estimator is then of no more use.
        """
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                last = self._last
                moved = self._update(found, ready, relied_on)
                self._hold_idle(last, relied_on)
                return moved
        except np.linalg.LinAlgError as error:
            raise ArithmeticError(error) from None

    def _update(self, found: Mapping[str, Observation], ready: Collection[str], relied_on: bool) -> bool:
        self.shifted = False
        mean = max(sum(each.cores for each in found.values()) / len(found), 1e-6)
        self._follow(found, ready, mean)
        found = {pod: found[pod] for pod in self._pods if pod in found}
        if not found:
            return False
        self._drift(mean, len(ready))
        index = np.array([self._shares.stop + i for i, pod in enumerate(self._pods) if pod in found])
        cores = np.array([each.cores for each in found.values()])
        parts = np.array([each.parts for each in found.values()])
        # Traffic may change tenfold between readings, so the total is taken from this one before anything else.
        served = max(float((parts @ self._x[self._shares]).mean()), 0.1 / len(ready))
        self._x[TOTAL] = ((cores / self._x[index]).mean() - self._x[IDLE]) / served
        last = self._last
        noise = self._noise(found, index, cores, mean)
        moved, noise = self._look_for_move(found, last, index, cores, parts, noise)
        self.shifted = moved or self._slow.surprise > _SHIFTED
        # The first reading of a move covers only a part of it, so the next one must not be averaged with it.
        self.fresh, self._moved = moved or self._moved, moved
        if self.shifted or self.fresh:
            self.forget_shares(_ANY_SHARE if self.fresh else _SHIFT)
        if relied_on:
            self._refit = None
        elif not self._refit or self._refit.full:
            self._refit = Refit(self._x, self._p)
        if self._refit and not self._spiked:
            self._refit.add(index, parts, cores, math.sqrt(self._variance))
            if not self._refit.due:
                return moved
            self._x, self._p = self._refit.fit(self._x, self._cautious_variance)
        else:
            # The model is a product of unknowns, so it is linearised again at each better estimate.
            x = self._x
            for _ in range(4 if moved or self._p[SHARES, SHARES] > 0.05**2 else 2):
                predicted, slopes, covariance = self._linearised(x, index, parts, noise)
                gain = np.linalg.solve(covariance, slopes @ self._p).T
                x = self._x + gain @ (cores - predicted - slopes @ (self._x - x))
            p = self._p - gain @ covariance @ gain.T
            self._x, self._p = x, (p + p.T) / 2
        self._x[index] = np.clip(self._x[index], 0.05, 20)
        self._rescale()
        self.signal = float(self._x[TOTAL] / math.sqrt(max(self._p[TOTAL, TOTAL], 1e-30)))
        return moved

    @property
    def _cautious_variance(self) -> float:
        return self._variance * (1.1 + 6 / self._samples)

    def _rescale(self) -> None:
        """Makes the mean cost 1. No reading shows it, and left free it sinks until costs explain any demand."""
        costs, cpu = slice(self._shares.stop, None), [IDLE, TOTAL]
        mean = self._x[costs].mean()
        factors, along, toward = np.ones(len(self._x)), np.zeros(len(self._x)), np.zeros(len(self._x))
        factors[cpu], factors[costs] = mean, 1 / mean
        along[cpu], along[costs] = self._x[cpu], -self._x[costs] / mean**2
        toward[costs] = 1 / len(self._pods)
        slopes = np.diag(factors) + np.outer(along, toward)
        self._x, self._p = self._x * factors, slopes @ self._p @ slopes.T

    def _hold_idle(self, last: Mapping[str, Observation], relied_on: bool) -> None:
        """Keeps a move from being explained away.

        Under unchanged hints, a small move with little idle CPU looks like a big one with much. The filter thinks
        small moves likelier, so it would lower the idle CPU and never see the overload.
        """
        found = self._last
        alike = relied_on and all(pod in last and last[pod].parts == e.parts for pod, e in found.items())
        self._alike = self._alike + 1 if alike and found else 0
        if self._alike <= _SHOWN:
            self._least_idle = self._x[IDLE]
            return
        mean = sum(each.cores for each in found.values()) / len(found)
        if (short := min(self._least_idle, 0.7 * mean) - self._x[IDLE]) > 0:
            self._x += short * self._p[IDLE] / self._p[IDLE, IDLE]

    def _follow(self, found: Mapping[str, Observation], ready: Collection[str], mean: float) -> None:
        """Drops the pods that have gone, and adds new ones from each sort in turn."""
        first = self._shares.stop
        if gone := [first + i for i, pod in enumerate(self._pods) if pod not in ready]:
            self._x, self._refit = np.delete(self._x, gone), None
            self._p = np.delete(np.delete(self._p, gone, 0), gone, 1)
            self._pods = [pod for pod in self._pods if pod in ready]
        sorts: defaultdict[tuple[str, Parts], list[str]] = defaultdict(list)
        for pod in sorted(found.keys() - set(self._pods)) if len(self._pods) < MAX_PODS else ():
            sorts[found[pod].zone, found[pod].parts].append(pod)
        if not sorts:
            return
        stored = self._stored.costs if self._stored else {}
        turns = [pod for turn in zip_longest(*sorts.values()) for pod in turn if pod]
        new = sorted(turns, key=lambda pod: pod_key(pod) not in stored)[: MAX_PODS - len(self._pods)]
        costs = np.array([stored.get(pod_key(pod), (1.0, _ANY_COST)) for pod in new])
        zones = [None if pod_key(pod) in stored else found[pod].zone for pod in new]
        alike = np.array([[a is not None and a == b for a in zones] for b in zones])
        size = len(self._x)
        self._x, self._p = np.append(self._x, costs[:, 0]), np.pad(self._p, (0, len(new)))
        self._p[size:, size:] = np.diag(costs[:, 1] ** 2) + _ANY_ZONE_COST**2 * alike
        self._pods += new
        self._refit = None
        if not self._started:
            idle, error = (self._stored.idle, self._stored.idle_error) if self._stored else (0.3 * mean, mean)
            self._x[IDLE], self._p[IDLE, IDLE] = idle, error**2
            self._x[TOTAL], self._p[TOTAL, TOTAL] = (mean - idle) * len(ready), (mean * len(ready)) ** 2
        # New pods may run a new version, with another idle cost.
        self._p[IDLE, IDLE] += (0.05 * mean) ** 2 * sum(zone is not None for zone in zones) / len(self._pods)
        self._started = True

    def _drift(self, mean: float, endpoints: int) -> None:
        drift = np.full(len(self._x), _COST_DRIFT**2)
        drift[self._shares] = 0
        drift[IDLE] = (_IDLE_DRIFT * mean) ** 2
        drift[TOTAL] = (_TOTAL_DRIFT * max(mean * endpoints, self._x[TOTAL])) ** 2
        self._p += np.diag(drift)
        self._p[self._shares, self._shares] += _SHARE_DRIFT**2 * self._plane

    def _noise(self, found: Mapping[str, Observation], index: Index, cores: Array, mean: float) -> Array:
        """Each pod's variance in this reading. Pods with the same hints show how noisy readings are."""
        pods, costs = list(found), self._x[index]
        groups: defaultdict[Parts, list[int]] = defaultdict(list)
        for position, each in enumerate(found.values()):
            groups[each.parts].append(position)
        loads, typical = cores / costs, np.zeros(len(pods))
        for members in groups.values():
            ordered = sorted(loads[members].tolist())
            typical[members] = (ordered[len(members) // 2] + ordered[(len(members) - 1) // 2]) / 2
        # A pod with little to do is noisier than its own CPU suggests.
        scales = costs**2 * np.maximum(typical * np.maximum(typical, mean), 0.1 * mean**2)
        for parts, members in groups.items():
            again = [m for m in members if (last := self._last.get(pods[m])) and last.parts == parts]
            before = np.array([self._last[pods[m]].cores for m in again])
            if len(again) > 1 and before.sum() > 0:
                changes = (cores[again] - before * cores[again].sum() / before.sum()) ** 2 / (
                    2 * scales[again]
                )
                squares = self._variance * self._samples + np.minimum(changes, 12 * self._variance).sum()
                self._variance = max(squares / (self._samples + len(again) - 1), _LEAST_NOISE**2)
                self._samples = min(self._samples + len(again) - 1, 300)
        self._last = found
        noise: Array = self._cautious_variance * scales
        # A pod that strays from its like is ignored once, as for a garbage collection. Then its cost has changed.
        off = (cores - costs * typical) ** 2
        strays = off > _STRAY**2 * (noise + typical**2 * np.diag(self._p)[index])
        for position in np.flatnonzero(strays).tolist():
            if pods[position] in self._strays:
                self._p[index[position], index[position]] += min(off[position] / scales[position], 4.0)
                self._refit = None
            else:
                noise[position] += 10 * off[position]
        self._strays = {pods[position] for position in np.flatnonzero(strays)}
        return noise

    def _linearised(self, x: Array, index: Index, parts: Array, noise: Array) -> tuple[Array, Array, Array]:
        """The CPU that `x` predicts, its slopes, and the covariance of a reading around it."""
        predicted, slopes = linearised(x, index, parts)
        bursts = slopes[:, self._shares] * (ZONE_NOISE * x[self._shares])
        return predicted, slopes, slopes @ self._p @ slopes.T + bursts @ bursts.T + np.diag(noise)

    def _look_for_move(
        self,
        found: Mapping[str, Observation],
        last: Mapping[str, Observation],
        index: Index,
        cores: Array,
        parts: Array,
        noise: Array,
    ) -> tuple[bool, Array]:
        """Whether this reading, or the last few together, pull the shares further than noise would.

        Also the noise, in which a pod with a spike counts for nothing.
        """
        pull = self._pull_of(index, cores, parts, noise)
        surprise = max(
            each.surprise for each in (pull, pull.after(self._latest, _PART), pull.after(self._lately, _FADE))
        )
        moved, spike, self._spiked = surprise > _MOVED, self._spiked, None
        risen = most_risen(found, last) if moved or spike else None
        if spike and spike == risen:
            moved = moved or surprise > _CONFIRMED
        elif moved and risen:
            # One pod's rise may be a spike. A move also shows in the reading before, or in the other pods.
            without = noise + np.array([pod == risen for pod in found]) * (100 * cores.max()) ** 2
            calm = self._pull_of(index, cores, parts, without)
            rest = max(calm.surprise, calm.after(self._latest, 1).surprise)
            seconded = rest + self._level.fall(found, risen) ** 2 > _SECONDED
            if not seconded and self._latest.toward(pull) < _FORETOLD:
                moved, pull, noise, self._spiked = False, calm, without, risen
                self._last = {**found, risen: last[risen]}
        if not self._spiked:
            self._level.add(found)
        self._latest, self._lately = pull, pull.after(self._lately, _FADE)
        self._slow = pull.after(self._slow, _SLOW_FADE)
        return moved, noise

    def _pull_of(self, index: Index, cores: Array, parts: Array, noise: Array) -> Pull:
        predicted, slopes, covariance = self._linearised(self._x, index, parts, noise)
        # Noise was scaled by the reading itself, by which a pod whose CPU has risen would excuse its own rise.
        covariance -= np.diag(noise * (1 - np.clip(predicted / np.maximum(cores, 1e-9), 0.25, 1)))
        toward = slopes[:, self._shares] @ self._plane
        weighted = np.linalg.solve(covariance, toward).T
        return Pull(weighted @ (cores - predicted), weighted @ toward)


def _stored(value: float) -> float:
    return float(f"{min(max(value, 0.0), 1e6):.3g}")
