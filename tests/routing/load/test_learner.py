"""The learner and the real planner in a closed loop. benchmarks/routing/learning.py runs 1,000 such Services."""

import random

import pytest
from msgspec.structs import replace

from shoal.routing.load.history import Sample
from shoal.routing.load.learned import NOTHING, Learned, read_learned
from tests.routing.load.model import LIMIT, TIDE, Simulated, any_service

EVEN = {"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}
ONLY_A, ONLY_B = {"a": 1, "b": 0, "c": 0}, {"a": 0, "b": 1, "c": 0}
TINY = 1e-9


def settled(counts=(4, 4, 4), callers=EVEN, seed=0, **options):
    service = Simulated(random.Random(seed), counts, callers, **options)
    assert service.run(70) <= TINY
    return service


def far_from_busy():
    """Its one caller has sent eight times as much as it does now."""
    service = Simulated(random.Random(0), (2, 2, 2), ONLY_A, busy=0.05, idle=0.1)
    for service.traffic, readings in ((1, 30), (8, 12), (1, 16)):
        service.run(readings)
    assert (service.in_zone, service.limit) == (1, 2)
    return service


def test_services_of_all_sorts_settle_within_the_limit_near_the_best_plan_and_rest():
    services = [any_service(seed, off_peak=True) for seed in range(16)]
    for service in services:
        service.run(3 * TIDE if service.learner.too_small else 225)
    assert all(service.overload <= LIMIT + TINY for service in services)
    assert sum(each.in_zone for each in services) >= 0.9 * sum(each.told_the_truth for each in services)
    writes = [service.writes for service in services]
    for service in services:
        service.run(20)
    assert [service.writes for service in services] == writes


@pytest.mark.parametrize("seed", range(3))
def test_overload_ends_within_two_readings_of_a_move_and_locality_returns(seed):
    service = settled(seed=seed)
    assert service.in_zone == pytest.approx(1)
    assert service.move(ONLY_B) <= 2 and service.learner.retreat
    assert service.run(40) <= TINY
    assert service.learner.learned.zones["b"][0] > 0.9
    assert (service.move(EVEN) or 0) <= 2
    service.run(40)
    assert service.in_zone == pytest.approx(1)


def test_a_restart_changes_nothing_and_still_notices_callers_that_moved_meanwhile():
    service = settled()
    before = service.hints, service.writes
    service.restart()
    service.run(20)
    assert (service.hints, service.writes) == before
    service.callers = {"a": 0.5, "b": 0.25, "c": 0.25}
    service.learner.read = lambda *_: None
    service.run(5)
    service.restart()
    service.run(2)
    assert service.overload <= LIMIT + TINY


def test_restarts_during_the_trials_neither_overload_nor_start_them_again():
    service = Simulated(random.Random(0), (4, 4, 4), {"a": 0.5, "b": 0.4, "c": 0.1})
    for _ in range(5):
        assert service.run(15) <= TINY
        before = service.hints, service.writes
        service.restart()
        assert (service.hints, service.writes) == before
    assert service.learner.learned.phase > 4
    service.run(150)  # Until learning must have ended.
    assert service.learner.learned.zones


@pytest.mark.parametrize("make", [settled, far_from_busy])
def test_when_readings_stop_the_plan_is_safe_anywhere_until_they_return(make):
    service = make()
    service.silent = True
    service.run(8)
    service.callers, writes = ONLY_A, service.writes
    assert service.overload <= LIMIT + TINY and service.learner.retreat
    service.run(30)
    assert service.writes == writes
    service.callers, service.silent = EVEN, False
    service.run(60)
    assert service.in_zone == pytest.approx(1)


@pytest.mark.parametrize("make", [settled, far_from_busy])
def test_when_one_zones_readings_stop_the_plan_is_safe_anywhere_until_they_return(make):
    service = make()
    service.unread = "a"
    service.run(10)
    service.callers, writes = ONLY_A, service.writes
    assert service.overload <= LIMIT + TINY and service.learner.retreat
    assert service.learner.overload is None
    service.run(30)
    assert service.writes == writes
    service.callers, service.unread = EVEN, ""
    service.run(60)
    assert service.in_zone == pytest.approx(1)


def test_pods_that_warm_up_and_a_quiet_night_change_no_plan_while_each_zone_keeps_a_pod():
    service = settled()
    writes = service.writes
    for zone in "abc" * 3:
        service.replace_oldest_pod(zone)
        service.run(2)
    for service.traffic in (1, 0.02, 0, 3):
        service.run(15)
    assert (service.writes, service.in_zone) == (writes, pytest.approx(1))
    assert service.move(ONLY_A) <= 2


@pytest.mark.parametrize("seed", range(2))
def test_callers_that_come_in_bursts_cause_no_writes_and_hide_no_move(seed):
    service = Simulated(random.Random(seed), (6, 6, 6), EVEN, noise=0.03, idle=0.1)
    service.bursts = 0.07
    service.run(150)
    writes = service.writes
    service.run(150)
    assert (service.writes, service.in_zone) == (writes, pytest.approx(1))
    assert service.move({"a": 0.6, "b": 0.2, "c": 0.2}) <= 2


def test_a_zones_only_pod_that_is_unready_now_and_then_costs_no_plan_and_hides_no_move():
    service = settled((4, 4, 1), {"a": 0.45, "b": 0.45, "c": 0.1}, noise=0.03)
    service.run(100)
    writes = service.writes
    for _ in range(3):
        service.run(20)
        with service.unready("pod-9"):
            service.run(2)
    assert service.learner.learned.zones and service.writes == writes
    service.callers = {"a": 0.42, "b": 0.42, "c": 0.16}
    assert service.overload > LIMIT
    service.run(10)
    assert service.overload <= LIMIT + TINY


def roll_out(service, readings):
    for zone in "abc" * 4:
        service.replace_oldest_pod(zone)
        service.run(readings)


def test_after_a_rollout_locality_returns_with_no_overload_and_no_warning():
    service = settled()
    roll_out(service, 3)
    assert not service.learner.learned.zones and not service.learner.retreat
    assert service.run(100) <= TINY and service.in_zone == pytest.approx(1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_slow_rollout_to_pods_whose_cpu_ignores_requests_hides_no_move(restarts):
    service = settled()
    for zone in "abc" * 4:
        service.replace_oldest_pod(zone)
        service.run(6)
        if restarts:
            service.restart()
    service.idle = 1
    service.run(20)
    service.callers = ONLY_A
    assert service.run(60) <= TINY


def test_a_plan_does_not_outlive_pods_that_were_replaced_while_no_controller_ran():
    service = settled()
    service.learner.see = service.learner.read = lambda *_: None
    roll_out(service, 1)
    assert service.in_zone == pytest.approx(1)
    service.restart()
    service.callers = ONLY_A
    assert service.overload <= LIMIT + TINY


@pytest.mark.parametrize("seed", range(3))
def test_callers_that_move_to_a_zone_just_as_its_pods_are_replaced_are_not_taken_for_slow_pods(seed):
    service = settled(seed=seed)
    service.callers = {"a": 0.44, "b": 0.28, "c": 0.28}
    for _ in range(4):
        service.replace_oldest_pod("a")
    assert service.run(100) <= TINY


@pytest.mark.parametrize("seed", range(2))
def test_callers_that_move_while_all_pods_are_replaced_are_not_taken_for_slow_pods(seed):
    service = settled(seed=seed)
    service.callers = {"a": 0.5, "b": 0.25, "c": 0.25}
    for _ in range(12):
        service.replace_oldest_pod()
    assert service.run(225) <= TINY
    assert service.learner.learned.zones["a"][0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("counts", "limit"), [((1, 1, 1), 0.5), ((3, 3, 3), LIMIT)])
def test_cpu_that_ignores_requests_is_no_evidence_of_callers_or_of_room(counts, limit):
    service = Simulated(random.Random(0), counts, ONLY_A, idle=1, busy=0.05, limit=limit)
    for _ in range(230):
        assert service.run(1) <= TINY and service.limit == limit
    assert service.learner.learned.tried and service.overload <= limit + TINY
    writes = service.writes
    service.restart()
    service.run(20)
    assert service.writes == writes


@pytest.mark.parametrize("may_steer", [True, False])
@pytest.mark.parametrize("idle", [0.05, 0.5, 1])
@pytest.mark.parametrize("counts", [(1, 1, 0), (1, 1, 1), (2, 2, 1), (2, 2, 2)], ids=sum)
def test_pods_that_wait_for_a_database_and_so_look_idle_keep_the_usual_limit(counts, idle, may_steer):
    service = Simulated(random.Random(0), counts, ONLY_A, busy=0.03, idle=idle)
    service.may_steer = may_steer
    service._plan()
    for _ in range(150):
        service.step()
        assert service.overload <= LIMIT + TINY


def test_a_service_that_is_far_from_busy_stays_local_until_a_pod_could_get_more_than_it_has_borne():
    service = far_from_busy()
    writes = service.writes
    service.restart()
    service.run(20)
    assert service.writes == writes
    service.traffic = 4
    service.run(3)
    assert service.overload <= LIMIT + TINY and service.learner.retreat


def test_what_pods_have_borne_says_nothing_of_those_that_replace_them():
    service = far_from_busy()
    for _ in range(6):
        service.replace_oldest_pod()
    service.run(30)
    assert service.limit == LIMIT


@pytest.mark.parametrize(("first", "limit"), [(1, 2), (8, LIMIT)], ids=["a rush", "a long warm-up"])
def test_where_no_trial_can_run_only_cpu_that_has_risen_and_fallen_shows_room(first, limit):
    service = Simulated(random.Random(0), (2, 2, 2), ONLY_A, busy=0.03, idle=0.1)
    service.may_steer = False
    service._plan()
    for service.traffic in (first, 8, 1):
        assert service.limit == LIMIT
        service.run(15)
    assert service.limit == limit


def test_a_quiet_night_does_not_replace_a_measured_plan_that_is_local():
    service = settled(busy=0.05, idle=0.1)
    writes = service.writes
    for service.traffic in (8, 1, 8):
        service.run(20)
    assert (service.writes, service.in_zone) == (writes, pytest.approx(1))


def test_trials_that_start_late_end_within_two_hours_and_no_plan_follows_them():
    service = Simulated(random.Random(0), (2, 2, 1), EVEN, idle=0.97, noise=0.1)
    service.run(150)
    service._add("c", -1000)
    service._plan()
    service.run(75)
    writes = service.writes
    service.run(70)
    assert 0 < writes == service.writes and service.learner.learned.tried


@pytest.mark.parametrize("seed", range(4))
def test_a_move_to_one_pod_is_no_spike_if_the_other_pods_or_the_reading_before_bear_it_out(seed):
    service = settled((1, 1, 1), seed=seed, idle=0.5, noise=0.08, limit=0.5)
    service.run(60)
    service.restart()
    service.run(20)
    assert service.move(ONLY_B) <= 2


def test_no_trial_runs_where_nothing_could_be_gained():
    assert settled((8, 0, 0)).writes == 0


def test_what_is_stored_is_read_back_only_if_it_is_whole_and_this_services():
    learned = Learned(format=1, zones={"a": (0.7, 0.75), "b": (0.3, 0.35)})
    text = learned.text("uid")
    assert read_learned(text, "uid") == learned and NOTHING.text("uid") == ""
    partial = replace(learned, zones={"a": (0.2, 0.25)}).text("uid")
    for bad in (
        "",
        text[:-3],
        text.replace('"format":1', '"format":2'),
        text.replace("0.75", "-1"),
        partial,
        replace(learned, phase=1, trial=()).text("uid"),
        "[" * 5000,
    ):
        assert read_learned(bad, "uid") == NOTHING
    assert read_learned(text, "another") == NOTHING


@pytest.mark.parametrize("counts", [(1, 1, 1), (2, 2, 2)], ids=sum)
def test_a_stored_trial_that_was_edited_gets_no_higher_limit_and_ends(counts):
    service = Simulated(random.Random(0), counts, ONLY_A, busy=0.3)
    service.run(20)
    service.stored = replace(service.learner.learned, phase=99, trial=("a", "x"), limit=100).text("uid")
    service.restart()
    assert service.limit == LIMIT and service.run(60) <= TINY
    assert service.learner.learned.phase is None


def test_readings_from_long_ago_start_no_trial():
    service = Simulated(random.Random(0), (2, 2, 2), ONLY_A, busy=0.08)
    service.learner.read(dict.fromkeys(service.hints, Sample(-3630, -3600, 0.01, 0.01)), 0)
    assert service.learner.learned == NOTHING


@pytest.mark.parametrize("seed", range(3))
def test_an_overload_just_past_the_limit_ends_though_the_estimate_trails_it(seed):
    service = settled((2, 2, 2), seed=seed, idle=0.4)
    service.run(60)
    assert service.in_zone == pytest.approx(1)
    assert service.move({"a": 0.405, "b": 0.3, "c": 0.295}, patience=60) < 50


def test_the_estimate_of_a_big_service_does_not_wander_under_unchanged_hints():
    service = any_service(50492)
    assert service.run(190) <= TINY
    assert service.learner.overload.value == pytest.approx(service.overload, abs=0.05)


@pytest.mark.parametrize("seed", [50158, 50171])
def test_a_first_plan_has_margin_enough_for_an_unlucky_estimate(seed):
    assert any_service(seed).run(225) <= TINY


def test_wild_readings_break_nothing():
    for seed in range(6):
        rng, service = random.Random(seed), any_service(seed)
        read = service.learner.read

        def wild(samples, now, rng=rng, read=read):
            sort = rng.choice([[0], [1e-9, 1e6], [0, 1], [1]])
            read({pod: s._replace(cores=s.cores * rng.choice(sort)) for pod, s in samples.items()}, now)

        service.run(10 * seed)
        service.learner.read = wild
        service.run(40)
        learned = service.learner.learned
        assert not service.stored or read_learned(service.stored, "uid") == learned


@pytest.mark.parametrize("seed", [396, 660, 903, 50192, 50505])
def test_three_pods_with_one_caller_and_much_idle_cost_are_not_taken_for_evenly_called(seed):
    assert any_service(seed, limit=0.5).run(110) <= TINY
