"""What the estimator takes for a move of the callers, and what it does not."""

import numpy as np
import pytest

from shoal.routing.load import ceilings
from shoal.routing.load.estimator import Estimator, Figure
from shoal.routing.load.history import Observation
from shoal.routing.load.learned import Calibration, pod_key
from shoal.routing.load.unseen import unseen
from tests.topology.problems import NAMES, problem_of

LIMIT = 0.2


class Local:
    """Pods that each serve their own zone, and have shown even callers for a while."""

    def __init__(self, zones=3, each=1, noise=0.04):
        self.zones = NAMES[:zones]
        self.pods = {f"{zone}{n}": zone for zone in self.zones for n in range(each)}
        self._parts = {z: tuple((z == other) / each for other in self.zones) for z in self.zones}
        self._rng, self._noise = np.random.default_rng(0), noise
        calibration = Calibration(0.1, 0.01, noise, {pod_key(pod): (1, 0.01) for pod in self.pods}, 300)
        self.estimator = Estimator(
            self.zones, calibration, dict.fromkeys(self.zones, Figure(1 / zones, 0.01))
        )
        assert not any(self.read() for _ in range(60))

    def read(self, *first, rest=1.0):
        """The first pods' CPU, and that of the others. Returns whether it is taken for a move."""
        cores = [*first, *[rest] * (len(self.pods) - len(first))]
        found = {
            pod: Observation(zone, self._parts[zone], used * self._rng.lognormal(0, self._noise))
            for (pod, zone), used in zip(self.pods.items(), cores, strict=True)
        }
        return self.estimator.update(found, found, LIMIT)


@pytest.mark.parametrize("cores", [0.4, 1.6, 2.5, 6])
@pytest.mark.parametrize("each", [1, 2, 5])
def test_one_pods_spike_or_dip_is_no_move(each, cores):
    pods = Local(each=each)
    assert not any([pods.read(cores), pods.read(), pods.read()])
    assert pods.estimator.shares()[pods.zones[0]].value == pytest.approx(1 / 3, abs=0.02)


def test_two_spikes_in_one_zone_are_no_move_if_the_other_pods_have_lost_nothing():
    pods = Local(each=2)
    assert not any([pods.read(1.6, 1.5), pods.read()])


@pytest.mark.parametrize(("first", "second"), [(6, 2.5), (3, 3), (1.6, 1.6)])
def test_a_rise_that_lasts_is_a_new_caller(first, second):
    pods = Local()
    assert [pods.read(first), pods.read(second)] == [False, True]


@pytest.mark.parametrize("zones", [2, 3, 8])
def test_callers_that_leave_the_other_pods_show_in_one_reading(zones):
    assert Local(zones, each=2).read(1.7, 1.7, rest=1 - 0.7 / (zones - 1))


def test_a_change_in_the_total_is_no_move():
    pods = Local(each=3)
    assert not any(pods.read(rest=cores) for cores in (3, 3, 0.5, 10, 0.1, 1, 1))


def test_a_move_too_small_for_one_reading_shows_in_several():
    pods = Local(each=2, noise=0.1)
    seen = [pods.read(1.2, 1.2, rest=0.9) for _ in range(15)]
    assert not seen[0] and any(seen)


def test_the_reading_that_spans_a_move_is_not_averaged_with_the_next():
    pods = Local(each=4, noise=0.015)
    for cores in (1.27, 1.36):
        pods.read(*[cores] * 4, rest=(3 - cores) / 2)
    assert pods.estimator.shares()[pods.zones[0]].value == pytest.approx(1.4 / 3, abs=0.008)


def test_more_overloads_go_unseen_with_noise_idle_cpu_or_hints_near_the_limit():
    def risk(noise=0.08, idle=0.3, first=1 / 3):
        shares = np.array([first, (1 - first) / 2, (1 - first) / 2])
        return unseen(np.repeat(3 * np.eye(3), 3, axis=0), shares, idle, noise, 0.02, LIMIT)

    assert risk(noise=0.01, idle=0) == 0 < risk() < min(risk(noise=0.1), risk(idle=0.6), risk(first=0.39))
    assert unseen(np.ones((9, 3)), np.full(3, 1 / 3), 0.3, 0.1, 0.02, LIMIT) == 0


def test_ceilings_get_slack_where_it_costs_little_but_not_where_it_costs_all_locality():
    def slack(counts, shares):
        zones = {zone: (share, share + 0.01) for zone, share in zip(NAMES, shares, strict=False)}
        estimator = Local(each=counts[0], noise=0.1).estimator
        estimator._x[2:5] = shares
        return ceilings.with_slack(problem_of(counts), zones, estimator)[NAMES[0]][1] - zones[NAMES[0]][1]

    assert slack([16, 16, 16], [0.5, 0.3, 0.2]) > 0.005
    assert slack([3, 3, 3], [0.385, 0.31, 0.305]) == pytest.approx(0)
