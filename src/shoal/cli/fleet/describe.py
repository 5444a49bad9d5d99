"""shoal fleet describe"""

from typing import Annotated

import typer

from shoal.cli import options


def describe(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD", help="The Workload's name.")],
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[str | None, options.namespace_flag("Its namespace. Default: the context's.")] = None,
) -> None:
    """Show each member's share of a Workload, and why it is not ready there.

    It exits 0 either way. A tenant sees the causes of up to ten members.
    """
    from datetime import UTC, datetime

    from shoal.fleet import describe as describing
    from shoal.fleet.packaging.checks import check_object_name
    from shoal.kube.config.kubeconfig import load_config

    check_object_name("Workload", name)
    config = load_config(kubeconfig, context, namespace)
    description = options.with_client(config, lambda hub: describing.describe(hub, name, datetime.now(UTC)))
    typer.echo(output.render(description, describing.render))
