"""How likely some hints are to overload an endpoint by less than the readings can show at once."""

from functools import cache

import numpy as np

from shoal.routing.load.refit import Array

# About the chi-square at which half of all moves are seen in two readings, as the second of them alone has it.
_SEEN = 21.0
_DRAWS = 2000


def unseen(loads: Array, shares: Array, idle: float, noise: float, bursts: float, limit: float) -> float:
    """The part of all moves that would pass `limit` and yet be lost in the noise.

    `loads` has each pod's load, in even shares, if each zone sent everything. `idle` is the part of the CPU that
    does not follow it. A move takes any part of the callers to any mix of zones.
    """
    parts, mixes = _draws(len(shares))
    moves = parts * (mixes - shares)
    slopes = (1 - idle) * loads / np.maximum(idle + (1 - idle) * loads @ shares, 0.3)[:, None]
    # Each zone's traffic comes in bursts, and the total may change at any time.
    strays = np.column_stack((bursts * slopes * shares, slopes @ shares))
    information = slopes.T @ np.linalg.solve(noise**2 * np.eye(len(loads)) + strays @ strays.T, slopes)
    hidden = moves[(moves @ information * moves).sum(axis=1) < _SEEN]
    return np.count_nonzero(((shares + hidden) @ loads.T).max(axis=1) > 1 + limit + 1e-6) / _DRAWS


@cache
def _draws(zones: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    return rng.random((_DRAWS, 1)), rng.dirichlet(np.ones(zones), _DRAWS)
