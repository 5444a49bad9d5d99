"""From the cluster's Topology to the costs that the planner uses."""

from datetime import datetime

from shoal.topology.kind import Topology, TopologyStatus
from shoal.topology.places import MOST_COST, Costs

# A round trip can round to 0 ms, but leaving a zone is never free unless someone says so.
LEAST_MEASURED = 0.01


def costs_of(topology: Topology | None, now: datetime) -> Costs:
    """Declared costs, else measured ones, and the pairs that the mesh finds broken."""
    if topology is None:
        return Costs()
    status = topology.measured(now) or TopologyStatus()
    zones: dict[tuple[str, str], float] = {}
    for link in status.links:
        # The round trip inside a zone is left out, so that jitter cannot make another zone look nearer.
        if link.cost is not None and link.source != link.target:
            cost = max(link.cost, LEAST_MEASURED)
            zones[link.source, link.target] = zones[link.target, link.source] = cost
    zones.update({(each.target, each.source): each.cost for each in topology.spec.costs})
    zones.update({(each.source, each.target): each.cost for each in topology.spec.costs})
    regions = {zone.name: zone.region for zone in topology.spec.zones if zone.region}
    return Costs({pair: min(cost, MOST_COST) for pair, cost in zones.items()}, _broken(status), regions)


def _broken(status: TopologyStatus) -> frozenset[tuple[str, str]]:
    pairs = {(link.source, link.target) for link in status.links if not link.healthy}
    known = {zone.name for zone in status.zones}
    known.update(name for link in status.links for name in (link.source, link.target))
    for zone in status.zones:
        if not zone.healthy:
            pairs.update((zone.name, other) for other in known - {zone.name})
    return frozenset(pairs | {(target, source) for source, target in pairs})
