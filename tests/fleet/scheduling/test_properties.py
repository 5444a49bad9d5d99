"""What holds for every placement, on seeded random fleets."""

import random
from fractions import Fraction

import pytest

from shoal.fleet.hub.placing import cordoned
from shoal.fleet.scheduling.apportion import Claim, apportion
from shoal.fleet.scheduling.records import Held
from shoal.fleet.scheduling.schedule import schedule
from shoal.fleet.scheduling.sites import State
from tests.fleet.scheduling.building import APP, autoscaler, budget, deployment, settled, site, workload

SPECS = [{}] * 8 + [{"cordoned": True}, {"drain": True}, {"forceFailover": True}, {"terminated": True}]
REQUESTS = {"cpu": 1000, "pods": 1000}


def problem(seed, *, fresh=False):
    rng = random.Random(seed)
    sites, preferences, current = [], [], {}
    for name in "abcdef"[: rng.randint(1, 6)]:
        status = {"zones": rng.sample(["z1", "z2", "z3"], rng.choice([0, 1, 1, 1, 2]))}
        if rng.random() < 0.5:
            status["room"] = [{"nodes": rng.randint(0, 6), "free": {"cpu": cpu}} for cpu in ("900m", "2500m")]
        labels = {"env": rng.choice(["prod"] * 5 + ["test"])}
        sites.append(
            site(
                name, None, rng.choice([None, "eu", "us"]), status=status, labels=labels, **rng.choice(SPECS)
            )
        )
        least = rng.choice([0, 0, 0, 1, 5])
        most = rng.choice([None, None, least + rng.randint(0, 8)])
        weight, tier = rng.choice([0, 1, 1, 1, 2, 7]), rng.choice([0, 0, 0, 1])
        preferences.append({"name": name, "weight": weight, "min": least, "max": most, "tier": tier})
        if not fresh and rng.random() < 0.5:
            current[name] = {APP: Held(rng.randint(0, 12))}
    placement = {
        "clusters": preferences,
        "clusterSelector": {"matchLabels": {"env": "prod"}},
        "spread": rng.choice(["region", "zone", "cluster"]),
        "rebalance": rng.random() < 0.4,
    }
    manifests = [deployment(cpu=1), budget(minAvailable=rng.randint(0, 9))]
    if not fresh and rng.random() < 0.3:
        manifests.append(autoscaler(rng.randint(0, 8), rng.randint(8, 40)))
    return workload(rng.choice([0, 1, 2, 5, 12, 30, 200]), *manifests, **placement), sites, current


def test_every_replica_is_accounted_for_and_no_limit_is_broken():
    for seed in range(1000):
        item, sites, current = problem(seed)
        result = schedule(item, sites, current)
        if len(item.spec.manifests) == 2:
            assert sum(result.placement.values()) + result.unplaced == item.spec.replicas, seed
        assert result.reasons or not result.unplaced, seed
        for member, preference in zip(sites, item.spec.placement.clusters, strict=True):
            count, had = (
                result.placement.get(member.name, 0),
                current.get(member.name, {APP: Held(0)})[APP].assigned,
            )
            usable = member.state is State.READY and member.labels["env"] == "prod"
            most = had + (member.fit(REQUESTS) if usable else 0)
            most = most if preference.max is None else min(most, preference.max)
            assert count <= most, seed
            if result.unplaced and usable and preference.weight:
                assert count == most, seed


def test_order_does_not_matter_and_the_result_is_a_fixed_point():
    for seed in range(1500):
        item, sites, current = problem(seed)
        result = schedule(item, sites, current)
        item.spec.placement.clusters.reverse()
        assert schedule(item, sites[::-1], dict(reversed(current.items()))) == result, seed
        after = [result.taken.get(member.name, member) for member in sites]
        assert schedule(item, after, settled(result)).clusters == result.clusters, seed


def test_cordoning_clusters_moves_nothing():
    for seed in range(1000):
        item, sites, _ = problem(seed, fresh=True)
        item.spec.placement.rebalance = True
        result, rng = schedule(item, sites), random.Random(seed)
        after = {member.name: result.taken.get(member.name, member) for member in sites}
        closed = cordoned(after, {name for name in result.clusters if rng.random() < 0.4})
        assert schedule(item, closed, settled(result)).placement == result.placement, seed


def test_one_more_replica_takes_none_from_any_cluster():
    for seed in range(100):
        item, sites, _ = problem(seed, fresh=True)
        before = {}
        for item.spec.replicas in range(25):
            after = schedule(item, sites).placement
            assert all(after.get(name, 0) >= count for name, count in before.items()), seed
            before = after


def test_a_preference_that_says_nothing_changes_nothing():
    """It does turn off the short cut for small workloads."""
    for seed in range(600):
        rng, sites = random.Random(seed), []
        for name in "abcdefgh":
            status = {"zones": rng.sample(["z1", "z2", "z3", "z4"], rng.choice([0, 2] + [1] * 14))}
            if rng.random() < 0.8:
                cpu = rng.choice(["900m", "1", "2", "2"])
                status["room"] = [{"nodes": rng.randint(0, 3), "free": {"cpu": cpu}}]
            member = site(name, None, rng.choice(["eu", "us", "ap"]), status=status)
            sites.append(member.take(REQUESTS, min(rng.randint(0, 1), member.fit(REQUESTS))))
        spread, replicas = rng.choice(["region", "zone", "cluster"]), rng.randint(1, 6)
        plain, listed = (
            schedule(workload(replicas, deployment(cpu=1), spread=spread, clusters=clusters), sites)
            for clusters in ([], [{"name": "a"}])
        )
        assert plain == listed, seed


def test_autoscalers_bounds_add_up_and_hold_their_share():
    for seed in range(300):
        rng = random.Random(seed)
        least, most = rng.randint(1, 10), rng.randint(10, 50)
        sites = [site(name, rng.choice(["z1", "z2", "z3"])) for name in "abcde"[: rng.randint(1, 5)]]
        result = schedule(workload(rng.randint(1, 60), deployment(), autoscaler(least, most)), sites)
        shares = [allotment.shares[0] for allotment in result.clusters.values()]
        assert all(1 <= share.min <= share.replicas <= share.max for share in shares), seed
        assert sum(share.min for share in shares) == max(least, len(shares)), seed
        assert sum(share.max for share in shares) == most, seed


@pytest.mark.parametrize("seed", range(30))
def test_apportioning_agrees_with_handing_out_units_one_by_one(seed):
    rng = random.Random(seed)
    claims = [
        Claim(rng.choice([1, 2, 3, 170]), rng.randint(0, 5), rng.choice([5, 40, 999])) for _ in range(4)
    ]
    counts = [claim.low for claim in claims]
    for total in range(sum(counts), 200):
        assert apportion(total, claims) == counts
        if unfilled := [i for i, claim in enumerate(claims) if counts[i] < claim.high]:
            counts[min(unfilled, key=lambda i: Fraction(2 * counts[i] + 1, claims[i].weight))] += 1
