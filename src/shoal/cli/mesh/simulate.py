"""shoal mesh simulate"""

from enum import StrEnum
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError
from shoal.extras import require


class Members(StrEnum):
    WATCH = "watch"
    GOSSIP = "gossip"


def simulate(
    nodes: Annotated[int, typer.Option(min=6, max=10_000, metavar="N", help="The cluster's size.")] = 200,
    zones: Annotated[int, typer.Option(min=1, max=50, metavar="N", help="How many zones.")] = 3,
    rack_size: Annotated[int, typer.Option(min=2, metavar="N", help="Nodes in a rack.")] = 20,
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SYMPTOM:]KIND[=LOSS%]",
            help="Plant a node, rack, zone, node-pair, rack-pair or zone-pair fault, or none. May be repeated. "
            "A symptom is loss, host, ipv6, udp, icmp, check or no_agent. Default: up to three at random.",
        ),
    ] = None,
    scenarios: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Run this many, and print only the score.")
    ] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="The first scenario's seed.")] = 1,
    duration: Annotated[str, typer.Option(metavar="DURATION", help="Virtual time to answer in.")] = "60s",
    membership: Annotated[
        Members, typer.Option(help="With watch, gossip is left out, which is much quicker.")
    ] = Members.GOSSIP,
    fixed_ring: Annotated[
        bool, typer.Option("--fixed-ring", help="The baseline: as many planned probes, all to neighbours.")
    ] = False,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run the real schedule, gossip and verdict on a virtual network. Exits 1 if a verdict is wrong."""
    require("mesh")
    import msgspec

    from shoal.mesh.simulation import account, run, scenario, score
    from shoal.mesh.survey import Budget

    seconds = options.duration_between("--duration", duration, "5s", "1h")
    if nodes < 2 * zones:
        raise InputError(f"--nodes: {zones} zones need at least {2 * zones} nodes")
    wanted = None if fault is None else [scenario.parse_fault(text) for text in fault if text != "none"]
    cluster = scenario.Cluster(nodes, zones, rack_size)
    conditions = run.Conditions(
        run.FIXED_RING if fixed_ring else Budget(), gossip=membership is Members.GOSSIP, duration=seconds
    )
    results = list(
        score.scenarios(cluster, conditions, range(seed, seed + scenarios), wanted, wanted is None)
    )
    total = score.score(results)
    if output is options.Format.JSON:
        print(msgspec.json.encode(account.data(cluster, conditions, results, total)).decode())
    else:
        print(account.text(cluster, conditions, results, total))
    if min(total.precision, total.recall) < 1:
        raise typer.Exit(1)
