"""shoal fleet cordon, uncordon, drain, leftovers, hold and failover"""

from typing import Annotated, Any

import typer

from shoal.cli import options
from shoal.cli.fleet.members import ClusterName
from shoal.errors import InputError, ShoalError
from shoal.report.words import some

DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what would move, and change nothing.")]


def cordon(
    name: ClusterName, kubeconfig: options.Kubeconfig = None, context: options.KubeContext = None
) -> None:
    """Place nothing more on a cluster. It keeps what it runs."""
    _declare(name, {"cordoned": True}, kubeconfig, context)
    typer.echo(f"{name} is cordoned: it keeps what it runs, and gets nothing more.")


def uncordon(
    name: ClusterName, kubeconfig: options.Kubeconfig = None, context: options.KubeContext = None
) -> None:
    """End a cordon or a drain."""
    spec = _declare(name, {"cordoned": False, "drain": False}, kubeconfig, context)
    if spec.get("forceFailover"):
        typer.echo(
            f'{name} is uncordoned, but still failed over: "shoal fleet failover {name} --undo" ends that.'
        )
    else:
        typer.echo(f"{name} takes replicas again. Running ones move back only for workloads with rebalance.")


def drain(
    name: ClusterName,
    wait: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Wait this long for it to be empty, or exit 1.")
    ] = None,
    dry_run: DryRun = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Cordon a cluster and move what it runs elsewhere. Old replicas go once the new ones are ready."""
    import asyncio
    import time

    from shoal.fleet.admin.maintenance import staying_in_a_drain, workloads_on
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config
    from shoal.report.text import printable

    seconds = None if wait is None else options.duration("--wait", wait)
    spec = {"cordoned": True, "drain": True}
    if dry_run:
        if wait is not None:
            raise InputError("--dry-run moves nothing, so there is nothing to --wait for. Give one")
        _preview(name, spec, kubeconfig, context)
        return
    _declare(name, spec, kubeconfig, context)
    typer.echo(f'{name} is draining. "shoal fleet uncordon {name}" ends that.')

    if seconds is None:
        return
    deadline = time.monotonic() + seconds

    async def until_moved(hub: Client) -> tuple[set[str], set[str]]:
        staying = await staying_in_a_drain(hub)
        while (has := set(await workloads_on(hub, name))) - staying and time.monotonic() < deadline:
            await asyncio.sleep(1)
        return has - staying, has & staying

    left, kept = options.with_client(load_config(kubeconfig, context), until_moved)
    if left:
        what = printable(some(sorted(left), 3))
        raise ShoalError(f'{name} still runs {what} after {wait}. "shoal fleet status" says why')
    if kept:
        typer.echo(
            f"{name} is drained. It keeps what goes to every cluster: {printable(some(sorted(kept), 3))}."
        )
    else:
        typer.echo(f"{name} is empty.")
    typer.echo(
        'Stored data stays. "shoal fleet leftovers", with that member\'s context, lists what was left.'
    )


def leftovers(kubeconfig: options.Kubeconfig = None, context: options.KubeContext = None) -> None:
    """List what moves, prunes and deletions have left on a member. The context is the member's.

    It shows up to 1,000 objects of each workload, and needs no hub.
    """
    from dataclasses import astuple

    from shoal.fleet import names
    from shoal.fleet.admin.install import find
    from shoal.fleet.agent.leftovers import Leftover, leftovers_on
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.resources import NAMESPACES
    from shoal.report.text import table

    config = load_config(kubeconfig, context)

    async def read(member: Client) -> list[Leftover]:
        if await find(member, NAMESPACES, names.AGENT_NAMESPACE) is None:
            raise InputError(f"{config.server} is no member of a fleet. Name a member with --context")
        return await leftovers_on(member)

    if found := options.with_client(config, read):
        typer.echo(table(("WORKLOAD", "KIND", "NAMESPACE", "NAME", "WHY"), map(astuple, found)))
    else:
        typer.echo(f"The fleet has left nothing on {config.server}.")


def hold(
    name: ClusterName,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="How long, up to 30d. Default: 1h.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="End the hold now.")] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Keep a cluster from failing over while it is silent, as during an upgrade."""
    from datetime import UTC, datetime, timedelta

    if release:
        if duration is not None:
            raise InputError("--release ends a hold and --for starts one: pass only one of them")
        _declare(name, {"holdUntil": None}, kubeconfig, context)
        typer.echo(f"{name} has no hold: if it is silent, it fails over.")
        return
    seconds = options.duration_between("--for", "1h" if duration is None else duration, "1s", "30d")
    until = f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    spec = _declare(name, {"holdUntil": until}, kubeconfig, context)
    typer.echo(f"Silence will not fail {name} over until {until}.")
    if spec.get("forceFailover"):
        typer.echo(f'It is still failed over by hand: "shoal fleet failover {name} --undo" ends that.')


def failover(
    name: ClusterName,
    undo: Annotated[bool, typer.Option("--undo", help="Go by its heartbeat again.")] = False,
    dry_run: DryRun = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Treat a cluster as failed, whatever its heartbeat or its hold says."""
    if dry_run:
        _preview(name, {"forceFailover": not undo}, kubeconfig, context)
        return
    _declare(name, {"forceFailover": not undo}, kubeconfig, context)
    if undo:
        typer.echo(f"{name} is judged by its heartbeat again. Replicas move back only with rebalance.")
    else:
        typer.echo(
            f"{name} counts as failed. Its workloads move, except stateful ones that have not opted in."
        )
        typer.echo(f'"shoal fleet failover {name} --undo" ends that.')


def _preview(name: str, spec: dict[str, Any], kubeconfig: str | None, context: str | None) -> None:
    from shoal.fleet.admin.maintenance import member_named
    from shoal.fleet.preview.forecast import Forecast
    from shoal.fleet.preview.placement import after_change, moves, placement_text
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config
    from shoal.report.text import printable
    from shoal.report.words import count

    async def forecast(hub: Client) -> list[Forecast]:
        return await after_change(hub, await member_named(hub, name), spec)

    forecasts = options.with_client(load_config(kubeconfig, context), forecast)
    for each in forecasts:
        if moves(each) or each.remarks:
            typer.echo(placement_text(each))
    kept = [each.seen.workload.metadata for each in forecasts if name in each.then]
    keeps = some([f"{meta.namespace}/{meta.name}" for meta in kept], 8) or "nothing"
    moving = count(sum(map(moves, forecasts)), "workload")
    typer.echo(printable(f"{moving} would move, and {name} would have {keeps}. Nothing was changed."))


def _declare(name: str, spec: dict[str, Any], kubeconfig: str | None, context: str | None) -> dict[str, Any]:
    """Sets fields in the Cluster's spec, and returns the whole spec."""
    from shoal.fleet.admin.maintenance import declare
    from shoal.kube.config.kubeconfig import load_config

    cluster = options.with_client(load_config(kubeconfig, context), lambda hub: declare(hub, name, spec))
    return dict(cluster["spec"])
