"""python -m benchmarks.fleet.against COMMIT: the hub's CPU for each workload, here and at an earlier commit.

Two fleets run, each on its own version, and take turns at a batch of the load benchmark's Workloads. So whatever
else the machine is doing weighs on both alike. It exits 1 if the working tree's hub uses more.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import uvloop

from benchmarks.fleet.load import Bench
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.process.tether import spawn
from shoal.report.text import table
from shoal.sandbox.fleet import HUB, Fleet

_ROOT = Path(__file__).parents[2]
_HERE = "working tree"


async def serve(fleet: Fleet) -> None:
    """For each number on its input, it applies so many Workloads, and prints the hub's seconds of CPU."""
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        clients = {
            name: await stack.enter_async_context(Client(load_config(plane.kubeconfig), timeout=120))
            for name, plane in {HUB: fleet.hub, **fleet.members}.items()
        }
        bench, made = Bench(fleet, clients), 0
        following = tasks.create_task(bench.follow())
        while line := await asyncio.to_thread(sys.stdin.readline):
            before, first, made = bench.used(HUB).cpu, made, made + int(line)
            await bench.apply([f"web-{index:05d}" for index in range(first, made)])
            print(bench.used(HUB).cpu - before, flush=True)
        following.cancel()


def compare(commit: str, rounds: int, batch: int) -> bool:
    with ExitStack() as stack:
        old = stack.enter_context(tempfile.TemporaryDirectory())
        archive = subprocess.run(
            ["git", "archive", f"{commit}:src"], cwd=_ROOT, stdout=subprocess.PIPE, check=True
        )
        subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
        sides = {}
        for name, source in ((commit, old), (_HERE, _ROOT / "src")):
            command = [sys.executable, "-m", "benchmarks.fleet.against", "--serve", commit]
            env = os.environ | {"PYTHONPATH": str(source)}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            sides[name] = stack.enter_context(spawn(command, cwd=_ROOT, env=env, **pipes))

        def turn(name: str, count: int) -> float:
            print(count, file=sides[name].stdin, flush=True)
            return 1000 * float(sides[name].stdout.readline()) / count

        for name in sides:
            turn(name, 20)  # The first ones also pay for imports and connections.
        costs: dict[str, list[float]] = {name: [] for name in sides}
        for number in range(rounds):
            for name in sorted(sides, reverse=bool(number % 2)):
                costs[name].append(turn(name, batch))
        for side in sides.values():
            side.stdin.close()
            side.wait()
    rows = [[name, f"{sum(ms) / rounds:.2f}", " ".join(f"{n:.1f}" for n in ms)] for name, ms in costs.items()]
    print(table(("VERSION", "HUB CPU FOR EACH WORKLOAD, MS", "BY ROUND"), rows))
    return sum(costs[_HERE]) <= sum(costs[commit])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.serve:
        return 0 if compare(args.commit, args.rounds, args.batch) else 1
    # A heartbeat that a busy machine makes late would have one hub look at all its Workloads again.
    with Fleet(2, nodes=0, hub_flags=["--failover-after", "1h"]) as fleet:
        fleet.wait_until_running()
        uvloop.run(serve(fleet))
    return 0


if __name__ == "__main__":
    sys.exit(main())
