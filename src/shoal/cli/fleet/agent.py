"""shoal fleet agent"""

from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.extras import require


@with_flag_groups
def agent(
    heartbeat: Annotated[
        str, typer.Option(metavar="DURATION", help="How often to tell the hub that this member is alive.")
    ] = "10s",
    report_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="The least time between two reports of zones and room.")
    ] = "1m",
    renew_after: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="Replace the hub's token at this age, or at a third of its life."
        ),
    ] = "1d",
    checks: Annotated[
        bool, typer.Option(help="Dial other members' exported pods, to tell the hub whether they answer.")
    ] = True,
    check_interval: Annotated[str, typer.Option(metavar="DURATION", help="How often to do that.")] = "2s",
    *,
    member: options.MemberFlags,
) -> None:
    """Run what the hub assigns to this member. The kubeconfig is the member's.

    Run two replicas, or the loss of one node fails the whole member over.
    """
    require("fleet")
    from shoal.server.supervisor import become_supervisor

    replica = member.settings()
    replica["role_advice"] = 'Running "shoal fleet join" again restores its rights.'
    check_seconds = options.duration_between("--check-interval", check_interval, "100ms", "10m")
    flags = {
        "replica": replica,
        "heartbeat_seconds": options.duration_between("--heartbeat", heartbeat, "100ms", "10m"),
        "report_seconds": options.duration_between("--report-interval", report_interval, "1s", "1h"),
        "renew_seconds": options.duration_between("--renew-after", renew_after, "1s", "10d"),
        "check_seconds": check_seconds if checks else None,
    }
    become_supervisor("shoal.fleet.agent.worker", [flags], replica["grace_seconds"])
