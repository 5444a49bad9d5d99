"""Services that are too small for any trial at their usual limit."""

import random

import pytest

from tests.routing.load.model import LIMIT, SWING, TIDE, Simulated
from tests.routing.load.test_learner import EVEN, ONLY_A, TINY, settled


def after_a_peak(counts=(1, 1, 1), callers=EVEN, peak=2.0, lasting=25, **options):
    service = Simulated(
        random.Random(0), counts, callers, **({"busy": 0.3, "idle": 0.1, "off_peak": True} | options)
    )
    steady(service, 1, 20)
    steady(service, peak, lasting)
    assert service.writes == 0
    return service


def steady(service, traffic, readings):
    """Returns each reading's overload."""
    overloads = []
    for _ in range(readings):
        service.traffic *= traffic / service.tide
        service.step()
        overloads.append(service.overload)
    return overloads


def in_a_trial(**options):
    service = after_a_peak(callers=ONLY_A, **options)
    steady(service, 1, 12)
    assert service.learner.learned.is_off_peak and service.overload == pytest.approx(0.5)
    return service


@pytest.mark.parametrize("counts", [(1, 1, 1), (2, 1, 1), (2, 2, 1)], ids=sum)
def test_a_trial_never_gives_a_pod_more_than_the_limit_would_at_the_peak(counts):
    service, loads = Simulated(random.Random(0), counts, ONLY_A, busy=0.4, idle=0.1, off_peak=True), []
    for _ in range(2 * TIDE):
        service.step()
        loads += [service.tide * (1 + service.overload)] * service.learner.learned.is_off_peak
    assert loads and max(loads) <= (1 + SWING) * (1 + LIMIT)
    assert service.learner.learned.tried and service.overload <= LIMIT + TINY


def test_what_a_quiet_time_has_shown_holds_at_the_next_peak_at_the_usual_limit():
    service = after_a_peak()
    steady(service, 1, 90)
    writes = service.writes
    for traffic in (2, 1, 2):
        steady(service, traffic, 20)
        assert (service.in_zone, service.limit, service.writes) == (pytest.approx(1), LIMIT, writes)
    assert service.move(ONLY_A) <= 2


def test_after_a_retreat_the_next_quiet_time_measures_again():
    service = after_a_peak()
    steady(service, 1, 90)
    steady(service, 2, 20)
    service.move(ONLY_A)
    service.callers = EVEN
    steady(service, 2, 30)
    assert service.in_zone == pytest.approx(1 / 3)
    steady(service, 1, 90)
    assert service.in_zone == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [{"peak": 1.3}, {"lasting": 15}, {"busy": 0.6}, {"busy": None}],
    ids=["low peak", "short job", "busy", "no request"],
)
def test_no_trial_runs_that_the_pods_are_not_known_to_bear(options):
    service = after_a_peak(**options)
    steady(service, 1, 40)
    assert service.writes == 0


@pytest.mark.parametrize("work", [1, 8])
def test_by_default_a_long_job_in_every_pod_brings_no_trial_and_no_higher_limit(work):
    service = Simulated(random.Random(0), (1, 1, 1), ONLY_A, busy=0.05, idle=0.1)
    for service.background in (0, work, 0, 0):
        assert max(steady(service, 1, 40)) <= TINY
    assert service.writes == 0


def test_a_warm_up_is_no_peak():
    service = Simulated(random.Random(0), (1, 1, 1), ONLY_A, busy=0.3, idle=0.1, off_peak=True)
    steady(service, 2, 40)
    steady(service, 1, 40)
    assert service.writes == 0


def test_a_small_service_has_trials_at_once_if_its_limit_allows_one():
    assert settled((1, 1, 1), limit=0.5).in_zone == pytest.approx(1)


def test_a_larger_request_is_no_quiet_time():
    service = after_a_peak()
    service.busy /= 2
    steady(service, 2, 40)
    assert service.writes == 0


def test_a_rush_ends_a_trial_at_its_first_reading_and_only_two_more_follow_unless_it_gets_quieter():
    service, trials = in_a_trial(peak=1.75), 0
    for _ in range(5):
        trials += service.learner.learned.is_off_peak
        assert steady(service, 2, 3)[-1] <= TINY and service.limit == LIMIT
        steady(service, 1, 21)
    assert trials == 3
    steady(service, 0.6, 12)
    assert service.learner.learned.is_off_peak


def test_a_rush_every_hour_does_not_bring_trials_every_hour():
    service, trials = after_a_peak((2, 1, 1), ONLY_A, busy=0.15), []
    for _ in range(8):
        trials.append(0)
        for traffic, readings in ((1.2, 20), (0.3, 40), (1.2, 30), (3, 30)):
            for _ in range(readings):
                steady(service, traffic, 1)
                trials[-1] += service.learner.learned.is_off_peak
    assert trials[0] and not any(trials[4:])


def test_a_quiet_time_in_which_no_trial_could_run_is_not_used_up():
    service = after_a_peak(peak=1.9)
    for service.may_steer, traffic in ((False, 1), (False, 1.9), (True, 1)):
        service._plan()
        steady(service, traffic, 90)
    assert service.in_zone == pytest.approx(1)


def test_a_pod_that_keeps_failing_its_probe_brings_the_trials_to_an_end():
    service, overloads = in_a_trial(), []
    for _ in range(15):
        with service.unready("pod-3"):
            steady(service, 1, 1)
        overloads += steady(service, 1, 20)
    assert max(overloads[-200:]) <= TINY


@pytest.mark.parametrize("change", ["silent", "may_steer", "off_peak", "fewer", "more"])
def test_a_trials_limit_ends_with_what_it_rests_on(change):
    service = in_a_trial()
    if change == "silent":
        service.silent = True
        service.run(8)
    elif change in ("may_steer", "off_peak"):
        setattr(service, change, False)
    elif change == "fewer":
        del service._pods["pod-3"], service.hints["pod-3"]
    else:
        service._add("a", service.now)
    service._plan()
    assert service.limit == LIMIT and service.overload <= TINY


def test_another_replica_carries_on_a_trial():
    service = in_a_trial()
    before = service.hints, service.writes
    service.restart()
    assert (service.hints, service.writes) == before
    steady(service, 1, 60)
    assert service.learner.learned.tried and service.limit == LIMIT


def test_background_work_that_passed_for_a_peak_costs_one_short_trial_and_raises_no_limit():
    service, overloads = Simulated(random.Random(0), (1, 1, 1), ONLY_A, busy=0.03, idle=1, off_peak=True), []
    for _ in range(3):
        for service.background in (0, 8, 8, 0, 0, 0):
            overloads += steady(service, 1, 20)
    assert max(overloads) <= 0.5 + TINY and sum(each > LIMIT for each in overloads) <= 40
    assert service.learner.learned.tried and service.limit == LIMIT


def test_a_small_service_stays_local_once_its_pods_have_borne_far_more():
    service = after_a_peak(callers=ONLY_A, peak=8, busy=0.05)
    steady(service, 1, 60)
    assert (service.in_zone, service.limit) == (1, 2)


@pytest.mark.parametrize("restarts", [False, True])
def test_shares_that_give_no_hints_are_not_kept_for_when_the_service_grows(restarts):
    service = after_a_peak(callers={"a": 0.8, "b": 0.2, "c": 0})
    steady(service, 1, 170)
    assert service.learner.learned.tried and not service.learner.learned.zones
    service.callers = {"a": 0.1, "b": 0.7, "c": 0.2}
    if restarts:
        service.restart()
    for zone in "abc" * 3:
        service._add(zone, service.now)
    service._plan()
    assert max(steady(service, 4, 200)) <= LIMIT + TINY
    assert service.learner.learned.zones["b"][0] == pytest.approx(0.7, abs=0.05)
