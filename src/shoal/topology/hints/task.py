"""The puzzle that hints pose, with zones as numbers and sets of zones as bit masks.

A zone spreads its demand evenly over the endpoints that name it. So the choice is how many endpoints each zone
gets and which, such that no endpoint's parts add up to more than the cap.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from shoal.topology.problem import MAX_HINTS, ROUNDING
from shoal.topology.zones import ZoneTable

Layout = dict[tuple[int, int], int]
"""How many endpoints of a site serve exactly the senders in a mask."""


class Budget:
    """Steps of work left. It counts steps and not time, so that every replica stops at the same point."""

    def __init__(self, steps: float) -> None:
        self._left = steps

    def spend(self, steps: float = 1) -> bool:
        self._left -= steps
        return self._left >= 0


@dataclass(frozen=True)
class Task:
    table: ZoneTable
    senders: Mapping[int, float]
    """The demand of each zone that has some."""
    sites: Mapping[int, int]
    """The endpoints of each zone that has some."""
    cap: float

    @cached_property
    def size(self) -> int:
        return sum(self.sites.values())

    @cached_property
    def nearest(self) -> Mapping[int, list[tuple[float, int]]]:
        """For each sender, the cost and number of each site that it can reach, cheapest first."""
        costs = self.table.costs
        return {
            sender: sorted(
                (costs[sender][site], site) for site in self.sites if costs[sender][site] < math.inf
            )
            for sender in self.senders
        }

    @cached_property
    def floors(self) -> Mapping[int, float]:
        """A lower bound on each sender's cost, in any layout."""
        return {sender: self.least_cost(sender, self.needs(sent)) for sender, sent in self.senders.items()}

    @cached_property
    def floor(self) -> float:
        return sum(self.floors.values())

    def needs(self, demand: float) -> int:
        """The fewest endpoints that can carry this much."""
        return max(math.ceil(demand / (self.cap + ROUNDING / 2)), 1)

    def fits(self, load: float) -> bool:
        return load <= self.cap + ROUNDING / 2

    def least_cost(self, sender: int, width: int) -> float:
        """What the sender would pay with first pick of `width` endpoints. It never falls as `width` grows."""
        total, left = 0.0, width
        for cost, site in self.nearest[sender]:
            if left <= self.sites[site]:
                return self.senders[sender] * (total + cost * left) / width
            total += cost * self.sites[site]
            left -= self.sites[site]
        return math.inf

    def cost(self, layout: Layout) -> float:
        return sum(self.bills(layout).values())

    def bills(self, layout: Layout) -> dict[int, float]:
        """What each sender pays. Infinite if it has no endpoint, or one that it cannot reach."""
        widths, paid = dict.fromkeys(self.senders, 0), dict.fromkeys(self.senders, 0.0)
        costs = self.table.costs
        for (site, mask), count in layout.items():
            for sender in members(mask):
                widths[sender] += count
                paid[sender] += count * costs[sender][site]
        return {z: sent * paid[z] / widths[z] if widths[z] else math.inf for z, sent in self.senders.items()}

    def widths(self, layout: Layout) -> dict[int, int]:
        """How many endpoints each sender has."""
        widths = dict.fromkeys(self.senders, 0)
        for (_, mask), count in layout.items():
            for sender in members(mask):
                widths[sender] += count
        return widths

    def loads(self, layout: Layout) -> dict[int, float]:
        """The load on an endpoint, for each mask in use."""
        parts = {z: self.senders[z] / width for z, width in self.widths(layout).items() if width}
        return {mask: sum(map(parts.__getitem__, members(mask))) for _, mask in layout}

    def peak(self, layout: Layout) -> float:
        return max(self.loads(layout).values())

    @cached_property
    def whole(self) -> bool:
        """Whether this task has all of the Service's endpoints. A zone that no hint names uses them all."""
        return self.size == sum(self.table.endpoints)

    @cached_property
    def roaming(self) -> list[int]:
        """The senders that could use every endpoint."""
        return [z for z in self.senders if self.whole and len(self.nearest[z]) == len(self.sites)]

    def everywhere(self, layout: Layout) -> int:
        """The senders that use every endpoint. They need no hint, so they take up none of an endpoint's eight."""
        common = -1 if self.whole else 0
        for _, mask in layout:
            common &= mask
        return common

    def expressible(self, layout: Layout) -> bool:
        unnamed = self.everywhere(layout)
        return all((mask & ~unnamed).bit_count() <= MAX_HINTS for _, mask in layout)


@lru_cache(4096)
def members(mask: int) -> tuple[int, ...]:
    return tuple(zone for zone in range(mask.bit_length()) if mask >> zone & 1)


def add(layout: Layout, site: int, mask: int, count: int) -> None:
    """Changes a count, leaving no entry of zero."""
    if total := layout.get((site, mask), 0) + count:
        layout[site, mask] = total
    else:
        layout.pop((site, mask), None)


def add_hint(layout: Layout, site: int, mask: int, sender: int, count: int) -> None:
    add(layout, site, mask, -count)
    add(layout, site, mask | 1 << sender, count)


def tasks_of(table: ZoneTable) -> list[Task]:
    """One task for each island that broken pairs leave, so that overload on one excuses none on another."""
    sites = {zone: count for zone, count in enumerate(table.endpoints) if count}
    senders = {zone: sent for zone, sent in enumerate(table.demand) if sent}
    everywhere = [senders.pop(zone) for zone in list(senders) if table.names[zone] in table.unsteered]
    cap = table.cap - sum(everywhere) / sum(sites.values())
    islands: list[tuple[set[int], set[int]]] = []
    for sender in senders:
        clients, reach = {sender}, {site for site in sites if table.costs[sender][site] < math.inf}
        for island in [island for island in islands if island[1] & reach]:
            islands.remove(island)
            clients |= island[0]
            reach |= island[1]
        islands.append((clients, reach))
    return [
        Task(table, {z: senders[z] for z in sorted(clients)}, {z: sites[z] for z in sorted(reach)}, cap)
        for clients, reach in islands
    ]
