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

from shoal.routing.load.bursts import Bursts
from shoal.routing.load.history import Observation, Parts
from shoal.routing.load.learned import Calibration, pod_key
from shoal.routing.load.moves import Forecast, Moves
from shoal.routing.load.refit import IDLE, SHARES, TOTAL, Array, Index, Refit, linearised
from shoal.routing.load.unseen import unseen

MAX_PODS = 48
"""Of a bigger Service only some are followed, since the work grows with the cube."""

# Standard deviations before any reading: of a share, of a pod's cost, and of the cost of all pods in a zone.
_ANY_SHARE, _ANY_COST, _ANY_ZONE_COST = 0.4, 0.12, 0.12
# And of the change from one reading to the next. Idle and total are relative to the CPU in use.
_SHARE_DRIFT, _COST_DRIFT, _IDLE_DRIFT, _TOTAL_DRIFT = 0.002, 0.0003, 0.0005, 0.5
_FIRST_NOISE, _LEAST_NOISE = 0.08, 0.015
# Odds of a move. With none, those of one that overloads pass the second about once in 200,000 readings.
_UNEASY, _LIKELY, _SURE = 10.0, 700.0, 1e4
# A move of up to this size only loosens the shares, by about as much.
_SHIFT = 0.06
_STRAY = 4.0
# For this many readings an unready pod's cost is kept. Learning it again would hide a move meanwhile.
_AWAY = 40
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
        self.zones, self._stored = tuple(zones), calibration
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
        self._away: dict[str, int] = {}
        self._last: Mapping[str, Observation] = {}
        self._strays: set[str] = set()
        self._variance, self._samples = (
            (calibration.noise**2, max(calibration.samples, 4.0)) if calibration else (_FIRST_NOISE**2, 4.0)
        )
        self._moves, self._bursts = Moves(count), Bursts()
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
        return {zone: Figure(*pair) for zone, pair in zip(self.zones, pairs, strict=True)}

    @property
    def steady(self) -> bool:
        """Whether recent readings agree with the shares. If not, a move may be about to show."""
        return not self._moves.spiked and self._moves.odds() < _UNEASY

    def overloads(self, rows: Iterable[Parts], endpoints: int) -> list[Figure]:
        """For each sort of pod, how far its requests exceed an even share."""
        parts = np.array(list(rows)).reshape(-1, len(self.zones)) * endpoints
        variances = np.maximum((parts @ self._p[self._shares, self._shares] * parts).sum(axis=1), 0)
        return list(map(Figure, (parts @ self._x[self._shares] - 1).tolist(), np.sqrt(variances).tolist()))

    def unseen(self, rows: Sequence[Parts], limit: float) -> float:
        """If each pod had one of `rows`, the part of all moves that would pass `limit` and not show at once."""
        idle = max(self._x[IDLE], 0.0)
        shares = np.maximum(self._x[self._shares], 0.0)
        idle /= max(self._moves.highest, idle + 1e-9)  # An overload matters most at the peak.
        return unseen(
            np.array(rows) * len(rows),
            shares / shares.sum(),
            idle,
            math.sqrt(self._variance),
            self._bursts.size,
            limit,
        )

    def calibration(self, pods: Collection[str]) -> Calibration | None:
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
                if p in pods
            },
        )

    def forget_shares(self, by: float = _ANY_SHARE) -> None:
        self._p[self._shares, self._shares] += by**2 * self._plane
        self._moves.forget()
        self._refit = None

    def update(self, found: Mapping[str, Observation], ready: Collection[str], limit: float | None) -> bool:
        """Takes in one reading, and returns whether the callers have just moved.

        Once trials have ended, `limit` is the overload that the hints are relied on to keep.

        Raises `ArithmeticError` if readings are too wild to compute with. The estimator is then of no more use.
        """
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                last = self._last
                moved = self._update(found, ready, limit)
                self._hold_idle(last, limit is not None)
                return moved
        except np.linalg.LinAlgError as error:
            raise ArithmeticError(error) from None

    def _update(self, found: Mapping[str, Observation], ready: Collection[str], limit: float | None) -> bool:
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
        # A pod's odd CPU is no spike if its hints are new, and a spike that lasts is a change in its cost.
        may_spike = {p for p, e in found.items() if p in self._last and self._last[p].parts == e.parts}
        may_spike -= self._moves.spiked
        noise, typical = self._noise(found, index, cores, mean)
        relative = noise / np.maximum(typical, 0.3 * mean) ** 2
        self._moves.add(found, relative, self._x[self._shares], self._forecast(index, parts, len(ready)))
        moved = self._has_moved(parts * len(ready), limit)
        if spiked := set() if self.shifted else self._moves.spiked & may_spike:
            noise += np.array([pod in spiked for pod in found]) * (100 * cores.max()) ** 2
        else:
            self._moves.note_level(self._x[IDLE] + self._x[TOTAL] / len(ready), self._variance / len(found))
        # The first reading of a move covers only a part of it, so the next one must not be averaged with it.
        self.fresh, self._moved = moved or self._moved, moved
        if self.shifted or self.fresh:
            self.forget_shares(_ANY_SHARE if self.fresh else _SHIFT)
        if limit is not None:
            self._refit = None
        elif not self._refit or self._refit.full:
            self._refit = Refit(self._x, self._p, self._bursts.size)
        if self._refit and not spiked:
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
                off = cores - predicted - slopes @ (self._x - x)
                x = self._x + gain @ off
            self._bursts.add(off, covariance, slopes[:, self._shares] * x[self._shares])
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
        self._away = {pod: self._away.get(pod, 0) + 1 for pod in self._pods if pod not in ready}
        patience = _AWAY if len(self._pods) < MAX_PODS else 0
        if gone := [first + i for i, pod in enumerate(self._pods) if self._away.get(pod, 0) > patience]:
            self._x, self._refit = np.delete(self._x, gone), None
            self._p = np.delete(np.delete(self._p, gone, 0), gone, 1)
            self._pods = [pod for i, pod in enumerate(self._pods) if first + i not in gone]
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

    def _noise(
        self, found: Mapping[str, Observation], index: Index, cores: Array, mean: float
    ) -> tuple[Array, Array]:
        """Each pod's variance in this reading, and its usual CPU. Pods with the same hints show both."""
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
        return noise, costs * typical

    def _linearised(self, x: Array, index: Index, parts: Array, noise: Array) -> tuple[Array, Array, Array]:
        """The CPU that `x` predicts, its slopes, and the covariance of a reading around it."""
        predicted, slopes = linearised(x, index, parts)
        bursts = slopes[:, self._shares] * (self._bursts.size * x[self._shares])
        return predicted, slopes, slopes @ self._p @ slopes.T + bursts @ bursts.T + np.diag(noise)

    def _has_moved(self, loads: Array, limit: float | None) -> bool:
        """Also sets `shifted`. In trials any move matters. After them, one that overloads a pod matters most."""
        harmful = self._moves.odds(loads, limit) if limit is not None else 0.0
        self.shifted = harmful > _LIKELY or self._moves.odds() > (_LIKELY if limit is None else _SURE)
        return harmful > _LIKELY or (self.shifted and self._moves.size > _SHIFT)

    def _forecast(self, index: Index, parts: Array, endpoints: int) -> Forecast:
        rows, usual = [], self._x.copy()
        if self._moves.level:
            usual[TOTAL] = (self._moves.level - usual[IDLE]) * endpoints
        for x in (usual, self._x):
            predicted, slopes = linearised(x, index, parts)
            by_share, by_level = (
                slopes[:, self._shares],
                slopes[:, TOTAL] / max(slopes[:, TOTAL].mean(), 1e-9),
            )
            # The level is taken from readings, so errors of the state matter only where pods differ.
            errors = slopes - np.outer(by_level, slopes.mean(axis=0))
            bursts = by_share * (self._bursts.size * x[self._shares])
            covariance = errors @ self._p @ errors.T + bursts @ bursts.T
            rows.append((predicted, by_share, by_level * predicted.mean(), covariance))
        return Forecast(*map(np.array, zip(*rows, strict=True)))


def _stored(value: float) -> float:
    return float(f"{min(max(value, 0.0), 1e6):.3g}")
