"""Real connections through real kube-proxy, as callers move: python -m benchmarks.routing.over_time

It needs root, for network namespaces. The same callers use four Services of nine pods, three in each zone.
Only Shoal's has nothing set on it. Time runs faster than in a cluster: see --interval.
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.metrics_api import MetricsApi
from tests.namespaces import Network
from tests.routing.controller.proxies import Zone
from tests.routing.controller.rig import ZONES, Rig, hinted, outcome
from tests.routing.controller.traffic import Traffic
from tests.waiting import eventually

STAGES = {
    "One caller, in zone a": {"zone-a": 1.0},
    "Even callers": dict.fromkeys(ZONES, 1 / 3),
    "Callers move to zone b": {"zone-b": 1.0},
}
METHODS = {
    "None": ({"routing.shoal.dev/enabled": "false"}, {}),
    "Auto": ({"service.kubernetes.io/topology-mode": "Auto"}, {}),
    "PreferClose": ({}, {"trafficDistribution": "PreferClose"}),
    "Shoal": ({}, {}),
}
STYLES = {
    "None": {"color": "#868e96"},
    "Auto": {"color": "#f08c00", "linewidth": 3.5, "alpha": 0.6},
    "PreferClose": {"color": "#c92a2a", "linestyle": "--"},
    "Shoal": {"color": "#0b7285", "linewidth": 2.2},
}

BASELINE_PART = 0.2
"""The other methods never change their hints, so fewer connections measure them as well."""


class Stretch(NamedTuple):
    """A time with the same callers and hints. One reading has too few connections to tell overload from chance."""

    end: float
    """In readings."""
    in_zone: float
    overload: float


Series = dict[str, list[Stretch]]


def measure(interval: float, readings: int, rate: int) -> Series:
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(audit=True, nodes=6))
        rig, network = stack.enter_context(Rig(plane)), stack.enter_context(Network())
        metrics = stack.enter_context(MetricsApi(plane, resolution=interval, lag=interval))
        zones = [Zone(network, plane, index) for index in range(3)]
        traffic, services = {}, {}
        for name, (annotations, spec) in METHODS.items():
            services[name] = rig.service(rig.nodes_for(3, 3, 3), annotations, **spec)
            callers, its_rate = next(iter(STAGES.values())), rate * (1 if name == "Shoal" else BASELINE_PART)
            traffic[name] = stack.enter_context(Traffic(zones, services[name], callers, its_rate, metrics))
        rig.start("--load-interval", f"{interval}s", demand="measured")
        eventually(services["Shoal"].has_hints, 60)
        series: Series = {name: [] for name in METHODS}
        started, last = time.monotonic(), {name: each.snapshot() for name, each in traffic.items()}

        def clock() -> float:
            return (time.monotonic() - started) / interval

        def cut(name: str) -> None:
            served, last[name] = (now := traffic[name].snapshot()) - last[name], now
            series[name].append(stretch := Stretch(clock(), *traffic[name].outcome(served)))
            print(
                f"  {name:12} until reading {stretch.end:5.1f}: {stretch.in_zone:4.0%} in zone, "
                f"{stretch.overload:4.0%} overload, of {served.total()} connections",
                flush=True,
            )

        def hints() -> dict[str, list[str]]:
            return {each["addresses"][0]: hinted(each) for each in services["Shoal"].endpoints()}

        present = hints()
        for number, (stage, callers) in enumerate(STAGES.items(), 1):
            print(stage, flush=True)
            mark = rig.audit_mark()
            for each in traffic.values():
                each.callers = callers
            while clock() < number * readings:
                time.sleep(0.5)
                if (new := hints()) != present:
                    present, allowed = new, outcome(services["Shoal"].endpoints(), callers)[1]
                    print(f"  New hints at reading {clock():.1f} give these callers {allowed:.0%} overload")
                    # Less than a reading is too short to measure, so it joins its neighbour.
                    if 1 < clock() - (number - 1) * readings < readings - 1:
                        cut("Shoal")
            for name in reversed(METHODS):
                cut(name)
            writes = [each for each in rig.routing_writes(mark) if "shoal-routing" in each[0]]
            print(f"  Shoal's writes: {dict(Counter(resource for _, resource, _ in writes))}", flush=True)
        print("Failed connections:", sum(each.snapshot()["failed", ""] for each in traffic.values()))
        return series


def draw(series: Series, readings: int, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(11, 6), layout="constrained")
    overload, in_zone = figure.subplots(2, 1, sharex=True)
    for axes, index, title in (
        (overload, 2, "Busiest endpoint's overload"),
        (in_zone, 1, "Traffic in its zone"),
    ):
        for name, points in series.items():
            edges = [0, *(each.end for each in points)]
            axes.stairs([each[index] for each in points], edges, baseline=None, label=name, **STYLES[name])
        for number in range(1, len(STAGES)):
            axes.axvline(number * readings, color="#dee2e6", zorder=0)
        axes.set(ylabel=title, ylim=(0, None), xlim=(0, len(STAGES) * readings))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    overload.axhline(0.2, color="black", linestyle=":", linewidth=1, label="The 20% limit")
    for number, stage in enumerate(STAGES):
        overload.text((number + 0.5) / len(STAGES), 1.04, stage, ha="center", transform=overload.transAxes)
    in_zone.set(xlabel="Readings of the endpoints' CPU", ylim=(0, 1.05))
    figure.legend(*overload.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=float, default=5, help="seconds between readings")
    parser.add_argument("--readings", type=int, default=36, help="for each arrangement of callers")
    parser.add_argument("--rate", type=int, default=1200, help="connections a second, to Shoal's Service")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    flags = parser.parse_args()
    series = measure(flags.interval, flags.readings, flags.rate)
    if flags.plot:
        draw(series, flags.readings, flags.plot)


if __name__ == "__main__":
    main()
