"""shoal fleet hub"""

from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups

# By default a cluster counts as silent after 25 s, and is failed over after 40 s.
_SILENT_SHARE = 25 / 40


@with_flag_groups
def hub(
    failover_after: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How long after its last heartbeat a cluster is failed over. It is offline after five eighths "
            "of that. Allow at least four heartbeats.",
        ),
    ] = "40s",
    pending_after: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How long a replica may be unschedulable before it moves. Five times that with elastic room.",
        ),
    ] = "60s",
    shed_wait: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="The least time between two changes of what a hot cluster sheds."
        ),
    ] = "90s",
    *,
    member: options.MemberFlags,
) -> None:
    """Run the hub controller, which places Workloads and fails clusters over. Start as many as you like."""
    from shoal.fleet.names import HUB_NAMESPACE
    from shoal.server.supervisor import become_supervisor

    overdue = options.duration_between("--failover-after", failover_after, "2s", "24h")
    timing = {
        "silent_after": overdue * _SILENT_SHARE,
        "failover_after": overdue,
        "pending_after": options.duration_between("--pending-after", pending_after, "1s", "24h"),
        "shed_wait": options.duration_between("--shed-wait", shed_wait, "1s", "24h"),
    }
    replica = member.settings()
    replica |= {
        "role_advice": '"shoal fleet init" grants the rights that it needs.',
        "namespace": HUB_NAMESPACE,
    }
    flags = {"replica": replica, "timing": timing}
    become_supervisor("shoal.fleet.hub.worker", [flags], replica["grace_seconds"])
