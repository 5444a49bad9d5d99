"""How well demand is learned from noisy, lagging CPU readings: python -m benchmarks.routing.learning"""

import argparse
import copy
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.routing.load.model import INTERVAL, LIMIT, SWING, TIDE, ZONES, Simulated, any_service, skewed

SETTLING, SETTLING_OFF_PEAK = 240, 3 * TIDE
"""Readings. A Service that is measured off-peak must first see a low, a peak and another low."""
WITHIN, LOCALITY, READINGS = 0.99, 0.9, 2


class Move(NamedTuple):
    pods: int
    overload: float
    evidence: float
    readings: int


class Result(NamedTuple):
    pods: int
    excess_while_learning: float
    off_peak_load: float
    first_step: int | None
    early_in_zone: float
    overload: float
    in_zone: float
    best: float
    writes: int
    writes_at_rest: int
    writes_after_restart: int
    to_another_zone: Move | None
    to_any_mix: Move | None


def simulate(seed: int, resting: int, opted_in: bool) -> Result:
    service = any_service(seed, off_peak=opted_in)
    excess, off_peak, first, early = -1.0, 0.0, None, 0.0
    for reading in range(1, 1 + (SETTLING_OFF_PEAK if opted_in and service.learner.too_small else SETTLING)):
        service.step()
        if service.learner.learned.is_off_peak:
            off_peak = max(off_peak, service.tide * (1 + service.overload) / (1 + SWING))
        else:
            excess = max(excess, service.overload - LIMIT)
        first = first or (reading if service.learner.learned.zones else None)
        early = service.in_zone if reading == SETTLING else early
    settled = service.overload, service.in_zone, service.told_the_truth
    writes = service.writes
    service.run(resting)
    rested = service.writes
    service.restart()
    service.run(20)
    written = writes, rested - writes, service.writes - rested
    mix = skewed(service.rng)
    busiest = max(ZONES, key=service.callers.get)
    other = ZONES[(ZONES.index(busiest) + 1 + seed % 2) % 3]
    left = service.callers | {busiest: 0.0, other: service.callers[other] + service.callers[busiest]}
    moves = move(copy.deepcopy(service), left), move(service, mix)
    return Result(len(service.hints), excess, off_peak, first, early, *settled, *written, *moves)


def move(service: Simulated, callers: dict[str, float]) -> Move | None:
    """None if it overloads nothing."""
    overload = max(service._route(callers)[0].values()) - 1
    readings = service.move(callers)
    return None if readings is None else Move(len(service.hints), overload, service.evidence, readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--services", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--resting", type=int, default=60, help="readings in which writes at rest are counted"
    )
    parser.add_argument("--off-peak", action="store_true", help="small Services allow trials off-peak")
    flags = parser.parse_args()
    with ProcessPoolExecutor(flags.jobs) as pool:
        seeds = range(flags.seed, flags.seed + flags.services)
        results = list(
            pool.map(partial(simulate, resting=flags.resting, opted_in=flags.off_peak), seeds, chunksize=10)
        )
    raise SystemExit(0 if report(results, flags.resting) else 1)


def report(results: list[Result], resting: int) -> bool:
    """Prints the figures, and returns whether they meet the targets."""
    count = len(results)
    within = sum(each.overload <= LIMIT + 1e-9 for each in results) / count
    print(f"Settled, {within:.1%} are within the limit (target {WITHIN:.0%}).", end=" ")
    print(f"The worst overload is {max(each.overload for each in results):.1%}.")
    over = [each for each in results if each.overload > LIMIT + 1e-9]
    print("Over it, as pods and overload:", *(f"{each.pods}: {each.overload:.0%}" for each in over), sep="  ")
    passed = [each.excess_while_learning for each in results if each.excess_while_learning > 1e-9]
    print(f"While learning, {len(passed)} ever passed the limit, by at most {max(passed, default=0):.1%}.")
    tried = [each.off_peak_load for each in results if each.off_peak_load]
    print(f"{len(tried)} had trials off-peak, which are not counted in that.", end=" ")
    print(f"The most that those gave a pod was {max(tried, default=0):.0%} of an even share at the peak.")
    for name, least, most in (("3 to 5", 3, 5), ("6 to 11", 6, 11), ("12 to 60", 12, 60), ("All", 3, 60)):
        some = [each for each in results if least <= each.pods <= most]
        reached, best = sum(each.in_zone for each in some), sum(each.best for each in some)
        print(
            f"{name} pods, {len(some)} Services: {reached / len(some):.1%} in zone, "
            f"against {best / len(some):.1%} when told the truth: {reached / best:.1%}"
        )
    print(f"After {SETTLING} readings it was {sum(each.early_in_zone for each in results) / best:.1%}.")
    for name, small in (("3 to 5", True), ("more", False)):
        steps = [e.first_step * INTERVAL / 60 for e in results if e.first_step and (e.pods <= 5) == small]
        median = statistics.median(steps or [0])
        print(f"{len(steps)} of {name} pods reach a measured plan, after a median of {median:.0f} minutes.")
    print(f"Writes until settled: {statistics.mean(each.writes for each in results):.1f} for each Service.")
    at_rest = sum(each.writes_at_rest for each in results)
    print(f"Writes in the next {resting * INTERVAL / 60:.0f} minutes: {at_rest} in all (target 0).", end=" ")
    print(f"{sum(not each.writes_at_rest for each in results)} Services have none.")
    print(f"Writes in the 10 minutes after a restart: {sum(each.writes_after_restart for each in results)}.")
    in_time = [
        report_moves(name, [move for each in results if (move := getattr(each, name))], count * resting)
        for name in ("to_another_zone", "to_any_mix")
    ]
    return within >= WITHIN and reached / best >= LOCALITY and not at_rest and all(in_time)


def report_moves(name: str, moves: list[Move], at_rest: int) -> bool:
    """The first reading of a move covers it only in part, and counts as one."""
    taken = dict(sorted(Counter(each.readings for each in moves).items()))
    print(f"A move {name.replace('_', ' ')} overloads {len(moves)}.", end=" ")
    print(f"By readings until that ends (target {READINGS}): {taken}.")
    # A retreat is a write. A test that is wrong once in all the readings at rest needs this much evidence.
    needed = statistics.NormalDist().inv_cdf(1 - 1 / at_rest)
    unseen = sum(statistics.NormalDist().cdf(needed - each.evidence) for each in moves)
    print(f"  One false retreat at rest allows a threshold of {needed:.1f} standard deviations.", end=" ")
    print(f"With it, a test that knew each move beforehand would miss {unseen:.1f} in two readings.")
    late = sorted(each for each in moves if each.readings > READINGS)
    for pods, overload, evidence, readings in late:
        print(
            f"  Late: {pods} pods, {overload:.0%} for {readings} readings, {evidence:.1f} standard deviations"
        )
    return not late


if __name__ == "__main__":
    main()
