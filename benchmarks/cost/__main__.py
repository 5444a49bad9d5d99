"""python -m benchmarks.cost: prints each figure against its target, and exits 1 if one is missed. Linux only."""

import argparse
import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.cost import scaling
from benchmarks.cost.contenders import GO, KOPF, SERVING, SHOAL, STAMPING, Run, race, writes_on_restart
from benchmarks.cost.field import Field
from shoal.report.text import table
from shoal.sandbox.control_plane import ControlPlane

PARTS = ("cost", "shares", "load", "large")


@dataclass(frozen=True)
class Ratio:
    what: str
    value: float
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


def say(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


async def medians(field: Field, contenders: list[str], objects: int, rounds: int) -> dict[str, Run]:
    """The contenders take turns, so that a change in the machine's speed falls on all of them."""
    runs: dict[str, list[Run]] = {contender: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            runs[contender].append(await race(contender, field, objects))
            say(runs[contender][-1])
    fields = ("cpu", "peak", "seconds", "writes")
    return {
        c: Run(c, objects, *(median(getattr(run, f) for run in runs[c]) for f in fields)) for c in contenders
    }


async def measure(field: Field, arguments: argparse.Namespace) -> tuple[list[Run], list[Ratio]]:
    runs: list[Run] = []
    ratios: list[Ratio] = []
    objects, parts = arguments.objects, arguments.only or PARTS
    if "cost" in parts or "large" in parts:
        variants = await medians(field, [SERVING, STAMPING], objects, 1)
        small = await medians(field, [GO, KOPF, SHOAL], objects, arguments.rounds)
        runs += [small[SHOAL], *variants.values(), small[GO], small[KOPF]]
        ratios += [
            Ratio(f"CPU against {GO}", small[SHOAL].cpu / small[GO].cpu, 1.5),
            Ratio("CPU against kopf", small[SHOAL].cpu / small[KOPF].cpu, 1 / 5),
            Ratio("Peak memory against kopf", small[SHOAL].peak / small[KOPF].peak, 1 / 3),
            Ratio("Writes when restarted on converged objects", await writes_on_restart(field), 0),
        ]
    if "shares" in parts:
        ratios += await _shares(field, objects, arguments.rounds)
    if "load" in parts:
        one, five = [await scaling.capacity(field, objects, count) for count in (1, 5)]
        say(f"changes a second: {one:.1f} with one replica, {five:.1f} with five")
        ratios.append(Ratio("Load of 5 replicas against 1", five / one, 4.2, at_least=True))
    if "large" in parts:
        large = await medians(field, [GO, SHOAL], 10 * objects, 1)
        runs += reversed(large.values())
        ratios.append(
            Ratio(f"CPU against {GO}, ten times the objects", large[SHOAL].cpu / large[GO].cpu, 1.5)
        )
        for what, figure in (("CPU time", "cpu"), ("Wall time", "seconds"), ("Peak memory", "peak")):
            growth = getattr(large[SHOAL], figure) / getattr(small[SHOAL], figure)
            ratios.append(Ratio(f"{what} for ten times the objects", growth, 11))
    return runs, ratios


async def _shares(field: Field, objects: int, rounds: int) -> list[Ratio]:
    figures = {"CPU": "cpu", "bytes received": "received", "cache": "cache"}
    worst: dict[str, list[float]] = {what: [] for what in figures}
    for _ in range(rounds):
        [one], _ = await scaling.shares(field, objects, 1)
        four, seconds = await scaling.shares(field, objects, 4)
        [idle], _ = await scaling.shares(field, 0, 1, idle_for=seconds)
        say(f"idle: {idle}\none: {one}\nfour: {four}")
        for what, figure in figures.items():
            base = getattr(idle, figure)
            worst[what].append((max(getattr(s, figure) for s in four) - base) / (getattr(one, figure) - base))
    return [Ratio(f"Busiest of 4 replicas against 1: {what}", median(worst[what]), 0.30) for what in figures]


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=10_000, help="the large run has ten times as many")
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many is reported")
    parser.add_argument("--only", action="append", choices=PARTS, help="large includes cost")
    parser.add_argument("--plot", type=Path, help="write a PNG here")
    arguments = parser.parse_args()
    with ControlPlane(etcd_tls=True) as plane:
        field = Field(plane)
        async with field.client:
            runs, ratios = await measure(field, arguments)
    rows = [
        (
            r.contender,
            f"{r.objects:,}",
            f"{1000 * r.cpu / r.objects:.3f}",
            f"{r.peak / 2**20:.0f}",
            f"{r.seconds:.1f}",
            f"{r.writes / r.objects:.2f}",
        )
        for r in runs
    ]
    if runs:
        print(
            table(("CONTROLLER", "OBJECTS", "CPU MS/OBJECT", "PEAK MIB", "SECONDS", "WRITES/OBJECT"), rows),
            end="\n\n",
        )
    verdicts = [
        (
            r.what,
            f"{r.value:.3f}",
            f"{'≥' if r.at_least else '≤'} {r.limit:.3g}",
            "met" if r.met else "MISSED",
        )
        for r in ratios
    ]
    print(table(("FIGURE", "MEASURED", "TARGET", ""), verdicts))
    if arguments.plot and runs:
        from benchmarks.cost.plot import draw

        draw(runs, arguments.plot)
    return 0 if all(ratio.met for ratio in ratios) else 1


sys.exit(asyncio.run(main()))
