"""Plans for demand that is unknown, or known only within bounds."""

import random
from dataclasses import replace

import pytest

from shoal.topology.hints import plan_hints
from shoal.topology.problem import ANYWHERE, MAX_HINTS
from shoal.topology.proxy import follow, worst_anywhere
from shoal.topology.weights import plan_weights
from tests.topology.problems import NAMES, A, B, awkward_problem, problem_of, shuffled


def bounded(seed):
    """A problem with ceilings, and some true demands within them."""
    rng = random.Random(seed)
    problem = awkward_problem(rng)
    problem = replace(problem, costs=replace(problem.costs, broken=frozenset()))
    senders = list(problem.shares)
    if seed % 2:
        return replace(problem, ceilings=ANYWHERE), [{place: 1.0} for place in senders[:12]]
    doubt = rng.choice([0.01, 0.05, 0.3])
    known = {place: share * (1 - doubt) for place, share in problem.shares.items()}
    ceilings = {z: doubt + sum(share for p, share in known.items() if p.zone == z) for z in problem.zones}
    return replace(problem, ceilings=ceilings), [known | {p: known[p] + doubt} for p in senders[:12]]


def test_hints_keep_the_limit_for_any_demand_within_the_ceilings():
    for seed in range(200):
        problem, truths = bounded(seed)
        plan = plan_hints(problem)
        assert plan.outcome.worst <= problem.limit + 1e-6, seed
        for truth in truths:
            true = follow(replace(problem, demand=truth, ceilings=None), plan.groups).outcome
            assert true.overload <= problem.limit + 1e-6, seed
        assert all(0 < len(group.zones) <= MAX_HINTS for group in plan.groups), seed
        assert plan_hints(problem, plan.groups) == plan, seed
        mixed = replace(shuffled(problem, random.Random(seed)), ceilings=problem.ceilings)
        assert plan_hints(mixed) == plan, seed


def test_weights_keep_the_limit_for_any_demand_within_the_ceilings():
    for seed in range(100):
        problem, truths = bounded(seed)
        weights = plan_weights(problem).weights
        for truth in truths:
            for target, count in problem.ready.items():
                load = sum(sent * weights[source].get(target, 0) for source, sent in truth.items())
                assert load / count * sum(problem.ready.values()) <= 1 + problem.limit + 1e-5, seed


@pytest.mark.parametrize("plan", [plan_hints, plan_weights])
def test_locality_grows_as_the_ceilings_fall_or_the_limit_rises(plan):
    def in_zone(ceiling, limit=0.2):
        problem = replace(problem_of([4, 4, 4], limit=limit), ceilings=dict.fromkeys(NAMES, ceiling))
        return plan(problem).outcome.in_zone

    assert [in_zone(1), in_zone(1, 1), in_zone(1, 2), in_zone(0.39)] == pytest.approx([0.4, 2 / 3, 1, 1])


def measured(counts, shares, margin=0.03, broken=()):
    ceilings = {zone: min(share + margin, 1) for zone, share in zip(NAMES, shares, strict=False)}
    return replace(problem_of(counts, shares, broken=broken), ceilings=ceilings)


def test_a_plan_does_not_rely_on_the_callers_staying_for_a_gain_of_a_few_points():
    problem = measured([3, 3, 3], [0.95, 0.049, 0.001], margin=0.05)
    assert worst_anywhere(problem, plan_hints(problem).groups) <= problem.limit


def test_a_zone_that_sends_next_to_nothing_is_not_left_with_two_endpoints_of_sixty():
    problem = measured([20, 20, 20], [0.5, 0.495, 0.005])
    plan = plan_hints(problem)
    assert plan.outcome.in_zone > 0.7 and worst_anywhere(problem, plan.groups) < 1.5
    assert plan_hints(problem, plan.groups) == plan


def test_a_zone_that_sends_nothing_still_avoids_a_broken_pair():
    problem = measured([20, 20, 20], [0.5, 0.5, 0], broken=[(2, 0)])
    used = {group.place.zone for group in plan_hints(problem).groups if NAMES[2] in group.zones}
    assert used and A not in used


def test_with_no_evidence_a_broken_pair_is_still_avoided():
    problem = replace(problem_of([2, 2, 2], broken=[(0, 1), (1, 0)]), ceilings=ANYWHERE)
    for trial in (None, (), (A,)):
        assert plan_hints(replace(problem, trial=trial)).outcome.broken == 0


def test_a_trial_steers_only_its_zones_and_even_for_no_gain():
    problem = replace(problem_of([6, 0, 0]), ceilings=ANYWHERE)
    assert not plan_hints(problem).groups and not plan_hints(replace(problem, trial=())).groups
    groups = plan_hints(replace(problem, trial=(B,))).groups
    assert sum(group.count for group in groups if group.zones == (B,)) == 5
    assert worst_anywhere(problem, groups) == pytest.approx(0.2)
