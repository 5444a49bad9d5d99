"""Tells a move of the callers from noise, from spikes in single pods, and from a change in the total.

It is a Shiryaev-Roberts test. For each of many possible moves it keeps the odds that the move began at some
earlier reading, against there having been none. So a big move shows at once and a small one in time.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from shoal.routing.load.history import Observation
from shoal.routing.load.refit import Array

# The most that a move changes any share by.
_SIZES = np.geomspace(0.03, 0.7, 12)
# The first reading of a move holds any part of it, and so looks like one of the smaller moves.
_PARTS = np.triu(np.diff(_SIZES, prepend=0)[:, None] / _SIZES)
# A move that is fitted to a reading counts this much less for each share that was free to fit it.
_FITTED = 0.3
# A pod's chance of a spike in a reading, and of another in the next. Sizes are logarithms of the CPU's rise.
_SPIKE, _SPIKE_AGAIN, _SPIKE_SIZE, _SPIKE_SPREAD = 0.006, 1e-10, 0.35, 0.25
# A spike may be a dip, which is this much rarer.
_DIP, _MOST_SPIKES = 0.05, 3
# The chance that the total jumps.
_JUMP, _JUMP_SPREAD = 0.002, 0.5
_LEVEL_GAIN, _LEAST_SWING, _HIGHEST_FADE = 0.3, 0.02, 0.9999
# Without fading, the odds of a move that the hints hide would grow for ever.
_FADE, _MOST_ODDS = 0.95, 60.0


class Forecast(NamedTuple):
    """Each pod's CPU if the callers have stayed, in two rows: for the usual total, and for this reading's."""

    cores: Array
    by_share: Array
    """Its slopes in each zone's share."""
    by_level: Array
    """And in the logarithm of the pods' mean CPU."""
    covariance: Array
    """Of all errors but each pod's own noise."""


class Moves:
    def __init__(self, zones: int) -> None:
        self.level: float | None = None
        """The pods' usual CPU, which a move leaves as it is."""
        self.highest = 0.0
        """The highest that it has been, in the last few days."""
        self.spiked: set[str] = set()
        """The pods that the last reading is best explained without."""
        self._steps = _steps(zones)
        self._moves = self._targets = self._steps
        self._odds = np.zeros(len(self._steps) + 1)
        self._swing, self._samples = 0.2**2, 1

    def forget(self) -> None:
        self._odds = np.zeros_like(self._odds)

    def odds(self, loads: Array | None = None, limit: float = 0.0) -> float:
        """That a move has happened. Or, given each pod's load from each zone, one that passes `limit`."""
        if loads is None:
            return float(self._odds.mean())
        return float(np.mean(self._odds * ((self._targets @ loads.T).max(axis=1) > 1 + limit + 1e-6)))

    @property
    def size(self) -> float:
        """Of the likeliest move."""
        return float(np.abs(self._moves[self._odds.argmax()]).max())

    def add(self, found: Mapping[str, Observation], noise: Array, shares: Array, forecast: Forecast) -> None:
        """`noise` is the variance of each pod's reading, relative to its square."""
        cores = np.array([each.cores for each in found.values()])
        # Clean readings may fit none of the fixed moves, so the one that fits this reading best is tried too.
        slopes = forecast.by_share[0] - forecast.by_share[0].mean(axis=1, keepdims=True)
        fitted = np.linalg.lstsq(slopes, cores - forecast.cores[0], rcond=1e-6)[0].clip(-1, 1)
        targets = np.maximum(shares + np.vstack((self._steps, fitted)), np.minimum(shares, 0))
        self._targets = targets / np.maximum(targets.sum(axis=1, keepdims=True), 1e-3)
        self._moves = self._targets - shares
        moves = np.vstack((np.zeros(len(shares)), self._moves))
        likelihoods, spikes = self._likelihoods(found, cores, noise, moves, forecast)
        likelihoods[1] += math.log(_JUMP)
        total = np.logaddexp.reduce(likelihoods.reshape(-1, len(moves)))
        ratios = np.exp(np.clip(total[1:] - total[0], -_MOST_ODDS, _MOST_ODDS))
        begun = (ratios[:-1].reshape(-1, len(_SIZES)) @ _PARTS).ravel()
        carried = np.minimum(self._odds[:-1], math.exp(_MOST_ODDS)) * _FADE * ratios[:-1]
        self._odds = np.append(carried + begun, ratios[-1] * _FITTED ** (len(shares) - 1))
        self.spiked = spikes[likelihoods[:, :, 0].max(axis=0).argmax()]

    def note_level(self, level: float, noise: float) -> None:
        """`noise` is the relative variance that `level` has from the pods' own noise."""
        level = max(level, 1e-9)
        change = math.log(level / self.level) if self.level else math.inf
        usual = self._swing + noise
        if self.level:
            self._samples += 1
            swing = self._swing + (min(change**2, 12 * usual) - usual) / min(self._samples, 100)
            self._swing = max(swing, _LEAST_SWING**2)
        self.level = level if change**2 > 16 * usual else level * math.exp((_LEVEL_GAIN - 1) * change)
        self.highest = max(self.level, self.highest * _HIGHEST_FADE)

    def _likelihoods(
        self, found: Mapping[str, Observation], cores: Array, noise: Array, moves: Array, forecast: Forecast
    ) -> tuple[Array, list[set[str]]]:
        """Logarithms, by total, by set of pods with a spike, and by move. Also those sets."""
        pods = list(found)
        # Noise grows with the CPU, hence logarithms. The floor keeps those of idle pods finite.
        floor = np.maximum(0.5 * cores.mean() - forecast.cores.min(axis=0), 0) + 1e-9
        base = forecast.cores + floor
        moved = base[:, None] + moves @ forecast.by_share.transpose(0, 2, 1)
        off = np.log(cores + floor) - np.log(np.maximum(moved, 0.05 * base[:, None]))
        level = forecast.by_level / base * np.array([[math.sqrt(self._swing)], [_JUMP_SPREAD]])
        covariance = forecast.covariance / base[:, None] / base[:, :, None] + np.diag(noise)
        own = np.diag(covariance[0])
        covariance = covariance + level[:, None] * level[:, :, None]

        # Only the pods that are furthest off may have a spike. The others are pooled by their hints.
        odd = np.argsort(-np.abs(off[0, 0] - np.median(off[0, 0])) / np.sqrt(own))[:_MOST_SPIKES].tolist()
        rows: dict[object, int] = {i: row for row, i in enumerate(odd)}
        pools = [rows.setdefault(i if i in odd else e.parts, len(rows)) for i, e in enumerate(found.values())]
        pool = np.eye(len(rows))[:, pools] / own
        pool /= pool.sum(axis=1, keepdims=True)
        off, covariance = off @ pool.T, pool @ covariance @ pool.T

        spikes = _subsets(len(odd), len(rows))
        # A rise may be of any size. A deep dip must not explain away a pod whose callers have left.
        sizes = np.where(off[0, 0] < 0, -_SPIKE_SIZE, np.maximum(off[0, 0], _SPIKE_SIZE))
        chances = np.zeros(len(rows))
        chances[: len(odd)] = np.log([_SPIKE_AGAIN if pods[i] in self.spiked else _SPIKE for i in odd])
        off = off[:, None] - (spikes * sizes)[:, None]
        covariance = covariance[:, None] + spikes[:, None] * np.eye(len(rows)) * _SPIKE_SPREAD**2
        squares = (off @ np.linalg.inv(covariance) * off).sum(axis=-1)
        priors = (
            spikes @ (chances + 1 - np.abs(sizes) / _SPIKE_SIZE + (sizes < 0) * math.log(_DIP))
            - np.linalg.slogdet(covariance)[1] / 2
        )
        return priors[..., None] - squares / 2, [{pods[odd[i]] for i in row.nonzero()[0]} for row in spikes]


@cache
def _steps(zones: int) -> Array:
    """Moves of each size: to one zone from all, from one to all, and from one to another."""
    each = np.eye(zones)
    toward = (each - 1 / zones) / (1 - 1 / zones)
    ways = np.array([*toward, *-toward, *(a - b for a, b in permutations(each, 2))])
    return np.asarray((ways[:, None] * _SIZES[:, None]).reshape(-1, zones), np.float64)


@cache
def _subsets(first: int, of: int) -> Array:
    return np.pad(np.array(list(product((0.0, 1.0), repeat=first))), ((0, 0), (0, of - first)))
