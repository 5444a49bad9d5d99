"""From estimated shares to the ceilings that plans may rely on, and what those plans are worth."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from shoal.routing.load.history import parts_by_hints
from shoal.topology.hints import plan_hints
from shoal.topology.problem import ANYWHERE, HintPlan, Problem
from shoal.topology.proxy import follow

if TYPE_CHECKING:
    from shoal.routing.load.estimator import Estimator, Figure

Zones = dict[str, tuple[float, float]]
"""Each zone's share and ceiling."""

# What may be added to every ceiling, so that a move must be big enough to show before it overloads anything.
_SLACK = (0.0, 0.008, 0.016, 0.027, 0.04)
# In steps of cost, the price of hints that any move would overload unseen.
_UNSEEN = 2.5


def underrated(size: int, zones: int) -> float:
    """By about how much noise can make the estimator underrate how uneven the demand is."""
    return 0.05 if size > zones else 0.1


def above(base: Problem, shares: "Mapping[str, Figure]", margin: float) -> Zones | None:
    """Ceilings `margin` errors above the shares. None if they are too vague for any plan to use."""
    total = sum(max(each.value, 0.0) for each in shares.values())
    bias = underrated(sum(base.ready.values()), len(shares))
    zones = {}
    for zone, (value, error) in shares.items():
        share = max(value, 0.001) / total
        most = share + margin * error + bias * max(share - 1 / len(shares), 0) + 0.003
        zones[zone] = min(round(share, 3), 1.0), min(round(most, 3), 1.0)
    return zones if sum(most for _, most in zones.values()) <= 1 + base.limit else None


def with_slack(base: Problem, zones: Zones, estimator: "Estimator") -> Zones:
    """Higher ceilings where noise would hide an overload, unless they cost too much locality."""
    options = []
    for slack in _SLACK:
        wider = {zone: (share, min(round(most + slack, 3), 1.0)) for zone, (share, most) in zones.items()}
        steps, risk = price(base, zones, wider, estimator)
        options.append((steps + risk, slack, wider))
        if not risk:
            break
    return min(options)[2]


def price(base: Problem, truth: Zones, believed: Zones, estimator: "Estimator") -> tuple[float, float]:
    """In steps: `cost`, and the risk of a move that overloads an endpoint and does not show at once."""
    plan, counts = _plan(base, truth, believed), Counter[tuple[str, ...]]()
    for group in plan.groups:
        counts[group.zones] += group.count
    parts = parts_by_hints(counts, estimator.zones)
    rows = [parts[hints] for hints in counts.elements()]
    return plan.outcome.cost / base.costs.step, _UNSEEN * estimator.unseen(rows, base.limit) if rows else 0.0


def gives_hints(base: Problem, zones: Zones) -> bool:
    return bool(plan_hints(problem_for(base, zones)).groups)


def cost(base: Problem, truth: Zones, believed: Zones | None) -> float:
    """What a request costs, in steps, under the plan for `believed`."""
    return _plan(base, truth, believed).outcome.cost / base.costs.step


def potential(base: Problem, zones: tuple[str, ...]) -> float:
    """How many steps any knowledge of the callers could save, against the plan that needs none."""
    problem = replace(problem_for(base, dict.fromkeys(zones, (1.0, 1.0))), ceilings=ANYWHERE)
    free = replace(problem, limit=sum(base.ready.values()))
    return (plan_hints(problem).outcome.cost - plan_hints(free).outcome.cost) / base.costs.step


def problem_for(base: Problem, zones: Zones) -> Problem:
    demand = {base.zones[zone]: share for zone, (share, _) in zones.items()}
    return replace(base, demand=demand, ceilings={zone: most for zone, (_, most) in zones.items()})


def _plan(base: Problem, truth: Zones, believed: Zones | None) -> HintPlan:
    real = replace(problem_for(base, truth), ceilings=None)
    planned = problem_for(base, believed) if believed else replace(real, ceilings=ANYWHERE)
    return follow(real, plan_hints(planned).groups)
