"""What applying the same files again does to the totals of an adoption."""

from dataclasses import replace

import pytest

from shoal.errors import InputError
from shoal.fleet.packaging.files import Found
from shoal.fleet.packaging.merging import adopted_totals, merged
from shoal.fleet.packaging.package import Choices, package
from shoal.fleet.rollouts.history import Entry
from shoal.fleet.rollouts.undo import restored
from tests.fleet.commands import deployment
from tests.fleet.whole.user import autoscaler

TOTALS = {
    "Deployment/shop/front": {"replicas": 9},
    "Deployment/shop/web": {"replicas": 6},
    "HorizontalPodAutoscaler/shop/web": {"minReplicas": 6, "maxReplicas": 15},
}


def files(front=3, web=2, least=2, most=5):
    return deployment("front", front), deployment("web", web), autoscaler(least, most)


def applied(live, *manifests, replicas=None, **adoption):
    (made,) = package([Found("", each) for each in manifests], Choices("shop", "shop", replicas))
    return merged(replace(made, **adoption), live, "now", prune=False)


def numbers(workload):
    _, web, scaler = (each["spec"] for each in workload["spec"]["manifests"])
    return workload["spec"]["replicas"], web["replicas"], scaler["minReplicas"], scaler["maxReplicas"]


def test_totals_last_until_the_files_have_them():
    live = applied(None, *files(), totals=TOTALS)
    assert numbers(live) == (9, 6, 6, 15)
    assert applied(live, *files()) == applied(live, files()[1]) == live
    assert numbers(applied(live, *files(front=4, most=20), replicas=2)) == (2, 6, 6, 20)

    caught_up = applied(live, *files(9, 6, 6, 15))
    assert numbers(caught_up) == (9, 6, 6, 15) and not adopted_totals(caught_up)
    assert numbers(applied(caught_up, *files())) == (3, 2, 2, 5)


def test_an_undo_to_before_the_adoption_keeps_the_totals():
    before = applied(None, *files())
    target = Entry(1, None, "", False, False, before["spec"]["manifests"], [], [])
    assert numbers(restored(applied(before, *files(), totals=TOTALS), target)) == (9, 6, 6, 15)


@pytest.mark.parametrize("change", [{"front": 4}, {"web": 1}, {"most": 6}])
def test_a_number_that_was_meant_for_one_cluster_does_not_become_the_total(change):
    with pytest.raises(InputError, match="for all clusters together since its adoption"):
        applied(applied(None, *files(), totals=TOTALS), *files(**change))
