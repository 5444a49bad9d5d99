"""A problem seen zone by zone. Both planners settle the zones first, and the places inside them after."""

import math
from dataclasses import dataclass

from shoal.topology.problem import Problem

# Added to every way out of a zone, so that of two equal costs the one at home wins.
_HOME_ADVANTAGE = 1e-5


@dataclass(frozen=True)
class ZoneTable:
    names: list[str]
    demand: list[float]
    """In even shares: all zones together send as much as there are endpoints."""
    endpoints: list[int]
    costs: list[list[float]]
    """From each zone to each, in steps. Infinite over a broken pair, if the sender has somewhere else to go."""
    cap: float
    """The most that an endpoint should get, in even shares."""
    unsteered: frozenset[str] = frozenset({""})
    """The zones that no hint is to name, and which so use every endpoint. A client without a zone is always one."""


def zone_table(problem: Problem) -> ZoneTable:
    """Places with no zone count as one more zone, named ""."""
    demand = dict.fromkeys(problem.zones, 0.0)
    endpoints = dict.fromkeys(problem.zones, 0)
    for place, count in problem.ready.items():
        endpoints[place.zone] += count
    total = sum(endpoints.values())
    for place, share in problem.shares.items():
        demand[place.zone] += share * total
    step, rows = problem.costs.step, []
    for name, ways in problem.ways.items():
        trapped = all(ways[zone][1] for zone, count in endpoints.items() if count)
        rows.append(
            [
                math.inf if broken and not trapped else cost / step + _HOME_ADVANTAGE * (zone != name)
                for zone, (cost, broken) in ways.items()
            ]
        )
    cap = 1 + min(max(problem.limit, 0.0), total)
    return ZoneTable(list(demand), list(demand.values()), list(endpoints.values()), rows, cap)
