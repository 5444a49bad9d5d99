"""shoal fleet rollout status, history, undo, pause and resume"""

import json
from typing import Annotated

import typer

from shoal.cli import options

app = typer.Typer(help="Follow, pause or undo a change to a Workload.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="WORKLOAD", help="The Workload's name.")]
Namespace = Annotated[str | None, options.namespace_flag("Its namespace. Default: the context's.")]


@app.command()
def status(
    name: Name,
    watch: Annotated[
        bool, typer.Option("--watch/--no-watch", "-w", help="Wait until it has finished.")
    ] = True,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Exit 1 after this long. Default: after 10m with no progress."),
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """Wait until the newest change is ready on every member. Exit 1 if the Workload stalls or is deleted."""
    from shoal.fleet.rollouts.following import follow
    from shoal.kube.config.kubeconfig import load_config

    seconds = 0 if timeout is None else options.duration("--timeout", timeout)
    config = load_config(kubeconfig, context, namespace)
    options.with_client(config, lambda hub: follow(hub, name, typer.echo, watch=watch, timeout=seconds))


@app.command()
def history(
    name: Name,
    revision: Annotated[
        int, typer.Option(metavar="N", min=0, show_default=False, help="Print that revision's manifests.")
    ] = 0,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """List a Workload's revisions. CHANGE-CAUSE is its annotation kubernetes.io/change-cause."""
    from shoal.fleet.rollouts.history import as_table, numbered, read
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents

    config = load_config(kubeconfig, context, namespace)
    _, entries = options.with_client(config, lambda hub: read(hub, name))
    as_json = output is options.Format.JSON
    if revision:
        entry = numbered(entries, revision).in_full()
        typer.echo(json.dumps(entry) if as_json else dump_documents([entry]), nl=as_json)
    else:
        typer.echo(json.dumps([each.summary() for each in entries]) if as_json else as_table(entries))


@app.command()
def undo(
    name: Name,
    to_revision: Annotated[
        int, typer.Option(metavar="N", min=0, show_default=False, help="Default: the one before the present.")
    ] = 0,
    prune: Annotated[
        bool, typer.Option("--prune", help="Go back even if that deletes a claim or a custom resource.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """Go back to an earlier revision. Replicas, placement and Secrets' values stay as they are."""
    from shoal.fleet.rollouts import undo as undoing
    from shoal.kube.config.kubeconfig import load_config
    from shoal.report.text import printable

    done = options.with_client(
        load_config(kubeconfig, context, namespace),
        lambda hub: undoing.undo(hub, name, to_revision, prune=prune, dry_run=dry_run),
    )
    if not done.changed:
        typer.echo(f"workload/{done.name} is already at revision {done.revision}")
        return
    suffix = " (dry run)" if dry_run else ""
    typer.echo(f"workload/{done.name} rolled back to revision {done.revision}{suffix}")
    for gone in done.pruned:
        typer.echo(printable(f"{gone.kind.lower()}/{gone.name} pruned{suffix}"))
    for note in done.notes:
        typer.echo(f"note: {printable(note)}", err=True)


@app.command()
def pause(
    name: Name,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """Let no change reach another cluster. Scaling and failover go on.

    It sets the annotation fleet.shoal.dev/paused, so a Workload from Git stays in sync.
    """
    name, changed = _set_paused(name, True, kubeconfig, context, namespace)
    typer.echo(f"workload/{name} {'paused' if changed else 'is already paused'}")


@app.command()
def resume(
    name: Name,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """End a pause."""
    name, changed = _set_paused(name, False, kubeconfig, context, namespace)
    typer.echo(f"workload/{name} {'resumed' if changed else 'is not paused'}")


def _set_paused(
    name: str, paused: bool, kubeconfig: str | None, context: str | None, namespace: str | None
) -> tuple[str, bool]:
    from shoal.fleet.rollouts.following import set_paused
    from shoal.kube.config.kubeconfig import load_config

    config = load_config(kubeconfig, context, namespace)
    return options.with_client(config, lambda hub: set_paused(hub, name, paused))
