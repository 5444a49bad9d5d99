"""From a problem to hints: zones first, then the places in them, then nodes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shoal.topology.ceilings import at_ceilings
from shoal.topology.hints.anywhere import safe_anywhere
from shoal.topology.hints.groups import groups_of
from shoal.topology.hints.nodes import with_node_hints
from shoal.topology.hints.solve import solve
from shoal.topology.hints.sticky import KEEP_WITHIN, settle
from shoal.topology.hints.task import Layout, tasks_of
from shoal.topology.outcome import as_good
from shoal.topology.places import ACROSS_SUBZONES
from shoal.topology.problem import MAX_HINTS, NOWHERE, ROUNDING, Group, HintPlan, Problem
from shoal.topology.proxy import fitted, follow, merged, worst_anywhere
from shoal.topology.zones import ZoneTable, zone_table

# A measured plan relies on callers that can move. If they move to a zone with few endpoints, those take all the
# traffic until the readings show it. So it is worth this many steps to double the endpoints that every zone uses.
_WIDER = 0.045


def plan_hints(problem: Problem, previous: Iterable[Group] = ()) -> HintPlan:
    """The cheapest hints within the limit, or none if they would gain nothing.

    Avoiding a broken pair comes before the limit. `previous` is what the endpoints carry now, and is changed as
    little as will do. Given its own groups back, this returns them.
    """
    plain = follow(problem, ())
    if not problem.ready:
        return plain
    present = merged(fitted(problem, merged(previous)))
    if problem.ceilings is not None:
        return _within_ceilings(problem, present, plain)
    return _exactly(problem, zone_table(problem), present, plain)


def _exactly(problem: Problem, table: ZoneTable, present: Sequence[Group], plain: HintPlan) -> HintPlan:
    fresh: Layout = {}
    settled: Layout = {}
    for task in tasks_of(table):
        best = solve(task)
        fresh.update(best)
        settled.update(settle(task, best, present))
    plan = _realised(problem, table, settled, present)
    if _gains(problem, plan, plain):
        return plan
    if any(group.zones or group.nodes for group in present):
        # Whether to have hints at all must not depend on having had them, or they would come and go for ever.
        plan = _realised(problem, table, fresh, ())
        if _gains(problem, plan, plain):
            return plan
    return plain


def _within_ceilings(problem: Problem, present: Sequence[Group], plain: HintPlan) -> HintPlan:
    """The hints that are safe anywhere, unless the ceilings allow some that are clearly better."""
    safe = follow(problem, safe_anywhere(problem, present))
    if problem.trial:
        return safe
    if any(place.node for place in problem.shares):
        # Ceilings say nothing of nodes, so node hints must be safe wherever the callers are.
        near = with_node_hints(problem, safe.groups)
        if near is not safe.groups and worst_anywhere(problem, near) <= problem.limit + ROUNDING:
            return follow(problem, near)
    if not _gains(problem, safe, plain):
        safe = plain
    if problem.trial is not None or (exact := at_ceilings(problem)) is None:
        return safe
    table, unhinted = zone_table(exact), follow(exact, ())

    def planned(table: ZoneTable, previous: Sequence[Group] = ()) -> HintPlan:
        return follow(problem, _exactly(exact, table, merged(fitted(exact, previous)), unhinted).groups)

    def price(plan: HintPlan) -> float:
        if (
            plan.outcome.broken > safe.outcome.broken + ROUNDING
            or _exposed(problem, plan) > _exposed(problem, safe)
            or plan.outcome.worst > max(problem.limit, safe.outcome.worst) + ROUNDING
        ):
            return math.inf
        doublings = sum(map(math.log2, _reach(plan).values())) / len(exact.shares)
        return plan.outcome.cost / problem.costs.step - _WIDER * doublings

    # The choice is made without the previous hints, so that a plan which is given back is kept.
    bold = planned(table)
    while (reach := _reach(bold)) and min(reach.values()) < 1 / len(table.names) - ROUNDING:
        wider = replace(table, unsteered=table.unsteered | {min(sorted(reach), key=reach.__getitem__)})
        if price(plan := planned(wider)) >= price(bold):
            break
        table, bold = wider, plan
    if price(bold) > price(safe) - 2 * KEEP_WITHIN:
        return safe
    return planned(table, present) if any(group.zones for group in present) else bold


def _reach(plan: HintPlan) -> dict[str, float]:
    """For each zone that the hints name, the share of the endpoints that it uses."""
    size, counts = sum(group.count for group in plan.groups), Counter[str]()
    for group in plan.groups:
        counts.update(dict.fromkeys(set(group.zones) - {NOWHERE}, group.count))
    return {zone: count / size for zone, count in counts.items()}


def _realised(problem: Problem, table: ZoneTable, layout: Layout, present: Sequence[Group]) -> HintPlan:
    plan = follow(problem, with_node_hints(problem, groups_of(problem, table, layout, present)))
    if plan.groups != present and _differ_by_nodes_alone(present, plan.groups):
        kept = follow(problem, present)
        if as_good(problem, kept.outcome, plan.outcome, KEEP_WITHIN * ACROSS_SUBZONES * problem.costs.step):
            return kept
    return plan


def _differ_by_nodes_alone(old: Sequence[Group], new: Sequence[Group]) -> bool:
    if not all(0 < len(group.nodes) <= MAX_HINTS for group in (*old, *new)):
        return False
    before, after = (merged(Group(g.place, g.zones, g.count) for g in groups) for groups in (old, new))
    return before == after


def _gains(problem: Problem, plan: HintPlan, plain: HintPlan) -> bool:
    new, old = plan.outcome, plain.outcome
    if abs(new.broken - old.broken) > ROUNDING:
        return new.broken < old.broken
    if not as_good(problem, new, old):
        return False
    # Senders without demand are in no outcome, but a broken pair is a black hole for them too.
    return (
        new.cost < old.cost - ROUNDING
        or new.in_zone > old.in_zone + ROUNDING
        or _exposed(problem, plan) < _exposed(problem, plain)
    )


def _exposed(problem: Problem, plan: HintPlan) -> int:
    """How many zones would send across a broken pair."""
    rows = {(source.zone, id(row)): row for source, row in plan.weights.items() if problem.costs.broken}
    return len({z for (z, _), row in rows.items() if any((z, to.zone) in problem.costs.broken for to in row)})
