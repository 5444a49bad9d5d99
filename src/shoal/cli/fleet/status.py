"""shoal fleet status"""

from typing import Annotated

import typer

from shoal.cli import options


def status(
    strict: Annotated[
        bool, typer.Option("--strict", help="Count a workload that is at risk from a zone's loss as a fault.")
    ] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[
        str | None, options.namespace_flag("Show only its workloads and services. Default: all.")
    ] = None,
) -> None:
    """Show the clusters, workloads and exported services. Exits 1 on a fault.

    A workload survives a zone's loss if, whichever zone goes, each of its parts keeps a ready replica.
    """
    from datetime import UTC, datetime

    from shoal.fleet.status import judge, look
    from shoal.fleet.status_text import render
    from shoal.kube.config.kubeconfig import load_config

    config = load_config(kubeconfig, context)
    snapshot = options.with_client(config, lambda hub: look(hub, namespace, datetime.now(UTC)))
    report = judge(snapshot, strict=strict)
    typer.echo(output.render(report, render))
    if not report.healthy:
        raise typer.Exit(1)
