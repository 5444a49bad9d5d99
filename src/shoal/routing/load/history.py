"""Which zones each pod served at each recent time. A reading is of the past, and must be matched with it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shoal.routing.situation import Endpoint

Parts = tuple[float, ...]
"""For each zone in order, the part of its traffic that one pod gets."""

_KEPT = 16


class Sample(NamedTuple):
    """One pod's mean CPU over a window of time."""

    start: float
    end: float
    cores: float
    busy: float | None = None
    """As a fraction of what the pod can count on, if it requests any."""


class Observation(NamedTuple):
    zone: str
    parts: Parts
    cores: float


def parts_of(ready: Collection[Endpoint], zones: Sequence[str]) -> dict[str, Parts]:
    """By pod, as kube-proxy routes. Empty under node hints, where load depends on more than the zones."""
    if all(each.nodes for each in ready):
        return {}
    rows = parts_by_hints(Counter(each.zones for each in ready), zones)
    return {each.pod: rows[each.zones] for each in ready if each.pod}


def parts_by_hints(counts: Counter[tuple[str, ...]], zones: Sequence[str]) -> dict[tuple[str, ...], Parts]:
    """`counts` says how many endpoints have each set of zone hints."""
    widths = {z: sum(n for hints, n in counts.items() if z in hints) if all(counts) else 0 for z in zones}
    return {
        hints: tuple((z in hints) / widths[z] if widths[z] else 1 / counts.total() for z in zones)
        for hints in counts
    }


class History:
    def __init__(self, settle: float, warm_up: float) -> None:
        """kube-proxy follows new hints within `settle` seconds. A new pod's CPU is not typical for `warm_up`."""
        self._settle, self._warm_up = settle, warm_up
        self._routings: list[tuple[float, Mapping[str, Parts]]] = []
        self._pods: dict[str, tuple[str, float]] = {}
        self._read: dict[str, float] = {}

    @property
    def pods(self) -> Collection[str]:
        return self._pods.keys()

    @property
    def present(self) -> Mapping[str, Parts]:
        return self._routings[-1][1] if self._routings else {}

    def see(self, ready: Collection[Endpoint], zones: Sequence[str], now: float) -> None:
        # What is there at first sight has been there for some time.
        since = now if self._routings else -math.inf
        self._pods = {e.pod: self._pods.get(e.pod) or (e.place.zone, since) for e in ready if e.pod}
        if (parts := parts_of(ready, zones)) != self.present or not self._routings:
            self._routings = [*self._routings[-_KEPT:], (since, parts)]

    def fresh(self, samples: Mapping[str, Sample]) -> dict[str, Sample]:
        """The ready pods' samples that add something. Overlapping windows would count the same noise again."""
        new = {
            pod: sample
            for pod in self._pods
            if (sample := samples.get(pod))
            and (sample.start + sample.end) / 2 > self._read.get(pod, -math.inf)
        }
        if 2 * len(new) < len(self._pods):
            return {}  # The rest may be in the next answer.
        heard = {zone for pod, (zone, _) in self._pods.items() if pod in samples}
        if any(zone not in heard for zone, _ in self._pods.values()):
            # Callers that moved to a zone with no samples would look like a fall in traffic.
            return {}
        self._read = {pod: end for pod, end in self._read.items() if pod in self._pods}
        self._read |= {pod: sample.end for pod, sample in new.items()}
        return new

    def observations(self, samples: Mapping[str, Sample]) -> dict[str, Observation]:
        """Those of warm pods whose part of the traffic was the same throughout the window."""
        found = {}
        for pod, sample in samples.items():
            zone, since = self._pods[pod]
            if sample.start >= since + self._warm_up and (parts := self._throughout(pod, sample)):
                found[pod] = Observation(zone, parts, sample.cores)
        return found

    def _throughout(self, pod: str, sample: Sample) -> Parts | None:
        seen = set()
        for since, routing in reversed(self._routings):
            if since < sample.end:
                seen.add(routing.get(pod))
                if since + self._settle <= sample.start:
                    return seen.pop() if len(seen) == 1 else None
        return None
