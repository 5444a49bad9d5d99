"""How well demand is learned from noisy, lagging CPU readings: python -m benchmarks.routing.learning"""

import argparse
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from tests.routing.load.model import INTERVAL, LIMIT, any_service, skewed

SETTLING, RESTING = 240, 60
"""Readings."""
WITHIN, LOCALITY, READINGS = 0.99, 0.9, 2


class Result(NamedTuple):
    pods: int
    excess_while_learning: float
    first_step: int | None
    overload: float
    in_zone: float
    best: float
    writes: int
    writes_at_rest: int
    writes_after_restart: int
    overload_after_move: float
    readings_to_recover: int | None
    evidence: float


def simulate(seed: int) -> Result:
    service, excess, first = any_service(seed), -1.0, None
    for reading in range(SETTLING):
        service.step()
        excess = max(excess, service.overload - LIMIT)
        first = first or (reading + 1 if service.learner.learned.zones else None)
    settled = service.overload, service.in_zone, service.told_the_truth
    writes = service.writes
    service.run(RESTING)
    rested = service.writes
    service.restart()
    service.run(20)
    restarted = service.writes
    callers = skewed(service.rng)
    peak = max(service._route(callers)[0].values()) - 1
    readings = service.move(callers)
    return Result(
        len(service.hints),
        excess,
        first,
        *settled,
        writes,
        rested - writes,
        restarted - rested,
        peak,
        readings,
        service.evidence,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--services", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    with ProcessPoolExecutor(flags.jobs) as pool:
        results = list(pool.map(simulate, range(flags.seed, flags.seed + flags.services), chunksize=10))
    raise SystemExit(0 if report(results) else 1)


def report(results: list[Result]) -> bool:
    """Prints the figures, and returns whether they meet the targets."""
    count = len(results)
    within = sum(each.overload <= LIMIT + 1e-9 for each in results) / count
    print(f"Settled, {within:.1%} are within the limit (target {WITHIN:.0%}).", end=" ")
    print(f"The worst overload is {max(each.overload for each in results):.1%}.")
    over = [each for each in results if each.overload > LIMIT + 1e-9]
    print("Over it, as pods and overload:", *(f"{each.pods}: {each.overload:.0%}" for each in over), sep="  ")
    passed = [each.excess_while_learning for each in results if each.excess_while_learning > 1e-9]
    print(f"While learning, {len(passed)} ever passed the limit, by at most {max(passed, default=0):.1%}.")
    for name, least, most in (("3 to 5", 3, 5), ("6 to 11", 6, 11), ("12 to 60", 12, 60), ("All", 3, 60)):
        some = [each for each in results if least <= each.pods <= most]
        reached, best = sum(each.in_zone for each in some), sum(each.best for each in some)
        print(
            f"{name} pods, {len(some)} Services: {reached / len(some):.1%} in zone, "
            f"against {best / len(some):.1%} when told the truth: {reached / best:.1%}"
        )
    steps = [each.first_step * INTERVAL / 60 for each in results if each.first_step]
    print(f"{len(steps)} reach a measured plan, after a median of {statistics.median(steps):.1f} minutes.")
    print(f"Writes until settled: {statistics.mean(each.writes for each in results):.1f} for each Service.")
    resting = sum(each.writes_at_rest for each in results)
    print(f"Writes in the next {RESTING * INTERVAL / 60:.0f} minutes: {resting} in all (target 0).", end=" ")
    print(f"{sum(not each.writes_at_rest for each in results)} Services have none.")
    print(f"Writes in the 10 minutes after a restart: {sum(each.writes_after_restart for each in results)}.")
    moved = [each for each in results if each.readings_to_recover is not None]
    slow = [each.overload_after_move for each in moved if each.readings_to_recover > READINGS]
    taken = dict(sorted(Counter(each.readings_to_recover for each in moved).items()))
    print(f"A move overloads {len(moved)}. By readings until that ends (target {READINGS}): {taken}.")
    slower = sorted(each.overload_after_move for each in moved if each.readings_to_recover > READINGS + 1)
    print("The first of those covers the move only in part. Overloads that outlast two whole readings:")
    print(*(f"{each:.0%}" for each in slower))
    # A retreat is a write. A test that is wrong once in all the readings at rest needs this much evidence.
    needed = statistics.NormalDist().inv_cdf(1 - 1 / (count * RESTING))
    unseen = sum(statistics.NormalDist().cdf(needed - each.evidence) for each in moved)
    print(f"One false retreat at rest allows a threshold of {needed:.1f} standard deviations.", end=" ")
    print(f"With it, a test that knew each move beforehand would miss {unseen:.1f} in two readings.")
    late = sorted((each for each in moved if each.readings_to_recover > READINGS), key=lambda e: e.evidence)
    print("The late ones, as pods, overload, standard deviations of evidence, and readings:")
    for each in late:
        print(
            f"  {each.pods:2} {each.overload_after_move:4.0%} {each.evidence:4.1f} {each.readings_to_recover:2}"
        )
    return within >= WITHIN and reached / best >= LOCALITY and not resting and not slow


if __name__ == "__main__":
    main()
