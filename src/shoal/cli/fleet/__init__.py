"""shoal fleet"""

import typer

from shoal.cli.fleet import (
    agent,
    apply,
    describe,
    diff,
    dns,
    hub,
    maintenance,
    members,
    plan,
    rollout,
    status,
)

app = typer.Typer(
    help="Place workloads over clusters and zones, and survive losing one.", no_args_is_help=True
)
app.command()(members.init)
app.command()(members.join)
app.command()(members.leave)
app.command()(apply.apply)
app.command()(diff.diff)
app.command()(apply.delete)
app.command()(status.status)
app.command()(describe.describe)
app.add_typer(rollout.app, name="rollout")
app.command()(maintenance.cordon)
app.command()(maintenance.uncordon)
app.command()(maintenance.drain)
app.command()(maintenance.leftovers)
app.command()(maintenance.hold)
app.command()(maintenance.failover)
app.command()(agent.agent)
app.command()(hub.hub)
app.command()(dns.dns)
app.command()(plan.plan)
