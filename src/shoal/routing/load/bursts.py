"""How far one zone's traffic strays from one reading to the next. Callers that come in bursts have not moved."""

import math

import numpy as np

from shoal.routing.load.refit import Array

_LEAST = 0.02
# Past this, a Service's shares are too unsteady for a plan to rely on, and its bursts should count as moves.
_MOST = 0.12
_FADE = 0.99
# A reading's weight is capped at this many variances, so that a spike or a real move counts for little.
_CAP = 9.0


class Bursts:
    def __init__(self) -> None:
        self.size = _LEAST
        """One standard deviation, as a fraction of the zone's traffic."""
        self._sum = self._information = 0.0

    def add(self, off: Array, covariance: Array, by_zone: Array) -> None:
        """One step of Fisher scoring. The pods' CPU is `off` its forecast, and has slopes `by_zone`."""
        weighted = np.linalg.solve(covariance, by_zone).T
        spread = weighted @ by_zone
        expected, information = np.diag(spread), float((spread**2).sum())
        score = float((np.minimum((weighted @ off) ** 2, _CAP * expected) - expected).sum())
        self._sum = _FADE * self._sum + score + information * self.size**2
        self._information = _FADE * self._information + information
        # Less two standard errors, since bursts that are not there would hide moves.
        shown = (self._sum - 2 * math.sqrt(2 * self._information)) / max(self._information, 1e-9)
        self.size = math.sqrt(min(max(shown, _LEAST**2), _MOST**2))
