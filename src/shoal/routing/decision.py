"""How one Service should be routed, and why."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from shoal.names import OPERATOR_LABEL
from shoal.routing.policy import OPERATOR, SYSTEM_NAMESPACES, Marked, marked, own_policy
from shoal.routing.situation import BASES, Situation
from shoal.topology import builtin
from shoal.topology.hints import plan_hints
from shoal.topology.problem import ANYWHERE, Group, HintPlan, Problem
from shoal.topology.proxy import follow, worst_anywhere

Mode = Literal["hints", "PreferClose", "PreferSameNode", "Auto", "none", "untouched"]

_NEARLY_FULL = 80
"""Endpoints in a slice, which by default holds 100."""
_RESERVE = 0.05
"""A Service returns to a built-in mode only if a zone could lose this share of endpoints within the limit."""
_EPSILON = 1e-6


@dataclass(frozen=True)
class Decision:
    mode: Mode
    reason: str
    """One sentence for the user."""
    plan: HintPlan | None
    """What kube-proxy will do in that mode. None if Shoal leaves the Service alone, or nothing is ready."""
    cause: str = ""
    """The reason as one word, for Events and metrics."""
    webhook: bool = False
    """Whether the webhook handles the Service's slices. True even while no hints help: the next pod may."""
    mark: Marked | None = None
    """What the Service should be marked with."""


def decide(service: Mapping[str, Any], situation: Situation, data_plane_ignores_hints: str = "") -> Decision:
    """`data_plane_ignores_hints` says why hints have no effect in this cluster, if they have none."""
    if decision := _leave_alone(service, situation):
        return decision
    slices = Counter(each.family for each in situation.slices)
    problems = {f: each for f in sorted(slices) if (each := situation.problem(f)).endpoints}
    family = situation.family
    problem = problems.get(family)
    if data_plane_ignores_hints and not situation.only_modes:
        reason = f"Hints have no effect in this cluster: {data_plane_ignores_hints.rstrip('.')}."
        return Decision("none", reason, _even(problem), "HintsIgnored")
    places = (*problem.demand, *problem.endpoints) if problem else situation.demand
    zones = {place.zone for place in places} - {""}
    if len(zones) < 2 and not situation.preferences.prefer_node:
        reason = "Its clients and endpoints are in one zone." if zones else "No node has a zone label."
        return Decision("none", reason, _even(problem), "OneZone" if zones else "NoZones")
    most, mark = max(slices.values(), default=0), marked(service)
    hintable = most <= 1 and not situation.only_modes
    if problem is None:
        reason = "It has no ready endpoint."
        return Decision("none", reason, None, "NoEndpoints", hintable, None if hintable else mark)
    if situation.trial is not None:
        # Hints that are safe in each slice are safe for all together, and a trial is short, so any size gets them.
        plan = plan_hints(problem, present_hints(situation, family))
        reason = (
            f"Hints change in steps, within the {problem.limit:.0%} limit, to show where the callers are."
        )
        reason += f" They now keep {_effect(situation, plan)}."
        return Decision("hints" if plan.groups else "none", reason, plan, "Measuring", True, mark and "none")
    if not hintable:
        why = "The data plane ignores Shoal's hints" if situation.only_modes else f"It has {most} slices"
        return _built_in(situation, problems, mark, why)
    if mark and sum(problem.endpoints.values()) > _NEARLY_FULL:
        kept = _built_in(situation, problems, mark, "Its slice is nearly full")
        if kept.mode == mark != "none":
            return kept
    return _hints(situation, problem, plan_hints(problem, present_hints(situation, family)))


def is_routed(service: Mapping[str, Any], situation: Situation) -> bool:
    return _leave_alone(service, situation) is None


def _leave_alone(service: Mapping[str, Any], situation: Situation) -> Decision | None:
    metadata, spec = service["metadata"], service.get("spec") or {}
    policy = own_policy(service)
    own = (metadata.get("labels") or {}).get(OPERATOR_LABEL) == OPERATOR
    rules = (
        (situation.namespace in SYSTEM_NAMESPACES, "System", f"Shoal never touches {situation.namespace}."),
        (own, "System", "It belongs to Shoal's own webhook."),
        (situation.preferences.opted_out, "OptedOut", "It has opted out."),
        (policy, "OwnPolicy", f"It sets its own policy, {policy}."),
        (
            spec.get("type") == "ExternalName",
            "NotProxied",
            "It is an ExternalName, which is only a DNS record.",
        ),
        (spec.get("clusterIP") == "None", "NotProxied", "It is headless, so its clients choose endpoints."),
        (not spec.get("selector"), "ForeignSlices", "It has no selector, so its slices are someone else's."),
        (
            not all(each.managed for each in situation.slices),
            "ForeignSlices",
            "One of its slices is not written by Kubernetes.",
        ),
    )
    return next((Decision("untouched", reason, None, cause) for holds, cause, reason in rules if holds), None)


def present_hints(situation: Situation, family: str) -> list[Group]:
    """The hints that the ready endpoints carry now, in the places that the planner is told of."""
    ready, by_node = situation.ready(family), situation.preferences.prefer_node
    counts = Counter((e.place if by_node else e.place._replace(node=""), e.zones, e.nodes) for e in ready)
    return sorted(Group(place, zones, count, nodes) for (place, zones, nodes), count in counts.items())


def _even(problem: Problem | None) -> HintPlan | None:
    return builtin.none(problem) if problem else None


def _hints(situation: Situation, problem: Problem, plan: HintPlan) -> Decision:
    limit = f"the {problem.limit:.0%} limit"
    unknown = problem.ceilings == ANYWHERE
    if not plan.groups and unknown and len({place.zone for place in problem.ready}) > 1:
        reason = f"Where its callers are is unknown, and any hints could pass {limit}."
        return Decision("none", reason, plan, "CallersUnknown", True)
    if not plan.groups:
        return Decision("none", f"Within {limit}, no hints beat an even spread.", plan, "NoGain", True)
    if plan.outcome.worst > problem.limit + _EPSILON:
        reason = f"Hints keep {_effect(situation, plan)}: over {limit}, to avoid a broken pair of zones."
        return Decision("hints", reason, plan, "Detour", True)
    reason = f"Hints keep {_effect(situation, plan)}, within {limit}."
    reason += _worst_case(situation, plan)
    return Decision("hints", reason, plan, "SafeAnywhere" if unknown else "Planned", True)


def _built_in(
    situation: Situation, families: Mapping[str, Problem], mark: Marked | None, size: str
) -> Decision:
    """Picks a built-in mode: with a webhook's hints, Kubernetes rewrites every slice at each pod change."""
    problems = list(families.values())
    plans: dict[Marked, list[HintPlan]] = {}
    if situation.preferences.prefer_node:
        plans["PreferSameNode"] = [builtin.prefer_same_node(problem) for problem in problems]
    plans["PreferClose"] = [builtin.prefer_close(problem) for problem in problems]
    plans["Auto"] = [_auto(situation, family, problem) for family, problem in families.items()]
    plans = {mode: each for mode, each in plans.items() if mode in (situation.only_modes or plans)}
    even = builtin.none(problems[0])
    overloads = {mode: max(plan.outcome.worst for plan in plans[mode]) for mode in plans}
    helpful = [mode for mode in plans if _badness(plans[mode][0]) < _badness(even)]
    fitting = [mode for mode in helpful if overloads[mode] <= situation.limit + _EPSILON]
    # Each switch rewrites every slice, so one that nothing forces must be likely to last.
    forced = mark is None or (mark != "none" and mark not in fitting)
    # A single slice is cheap to rewrite, and a few endpoints would never have a reserve.
    forced |= mark == "none" and len(situation.slices) <= len(families)
    lasting = [m for m in fitting if forced or m == mark or _has_reserve(problems[0], overloads[m])]
    limit = f"the {situation.limit:.0%} limit"
    if lasting:
        mode = min(lasting, key=lambda mode: (_badness(plans[mode][0]), mode != mark))
        effect = _effect(situation, plans[mode][0])
        reason = f"{size}, so it gets the built-in {mode}, which keeps {effect}, within {limit}."
        reason += _worst_case(situation, plans[mode][0])
        return Decision(mode, reason, plans[mode][0], "BuiltIn", mark=mode)
    if fitting:
        why = f"{fitting[0]} is too near {limit} to return to"
    elif helpful:
        verb = "would" if situation.ceilings is None else "could"
        why = f"{' and '.join(f'{m} {verb} overload by {overloads[m]:.0%}' for m in helpful)}, over {limit}"
    else:
        why = "none of them beats an even spread"
    reason = f"{size}, so it can have only a built-in mode, and {why}."
    return Decision("none", reason, even, "NoBuiltInFits", mark="none" if mark else None)


def _auto(situation: Situation, family: str, problem: Problem) -> HintPlan:
    """Auto rebalances only the slices that it is writing anyway, so hints that are there already may well stay.

    If those are over the limit the Service gets no mode, which clears them, and Auto can then start afresh.
    """
    fresh, present = builtin.auto(problem, situation.cores), present_hints(situation, family)
    if not fresh.groups or not all(group.zones for group in present):
        return fresh
    return follow(problem, present)


def _has_reserve(problem: Problem, overload: float) -> bool:
    """Whether the limit would still hold if the smallest zone lost a few endpoints."""
    zones: Counter[str] = Counter()
    for place, count in problem.endpoints.items():
        zones[place.zone] += count
    left = 1 - max(_RESERVE, 1 / min(zones.values()))
    return 1 + overload <= (1 + problem.limit) * left + _EPSILON


def _badness(plan: HintPlan) -> tuple[float, float]:
    return round(plan.outcome.broken, 9), round(plan.outcome.cost, 9)


def _effect(situation: Situation, plan: HintPlan) -> str:
    """The figures, with what they rest on."""
    basis, outcome = BASES[situation.demand_source], plan.outcome
    kept = f"{outcome.in_zone:.0%} of traffic in its zone"
    if basis == "unknown":
        return f"an assumed {kept}, with at most {outcome.worst:.0%} overload wherever the callers are"
    return f"{kept}, with {outcome.overload:.0%} overload for the {basis} demand"


def _worst_case(situation: Situation, plan: HintPlan) -> str:
    """A further sentence, if the plan relies on the demand."""
    worst = worst_anywhere(situation.problem(situation.family), plan.groups)
    relies = situation.demand_source != "unknown" and worst > plan.outcome.overload + _EPSILON
    return f" With all callers in one place it would be {worst:.0%}." if relies else ""
