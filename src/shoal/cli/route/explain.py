"""shoal route explain"""

from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.route.flags import InputFlags
from shoal.errors import InputError
from shoal.extras import require


@with_flag_groups
def explain(
    service: Annotated[
        str | None,
        typer.Argument(metavar="[SERVICE]", help="One Service, in detail. Default: a table of all."),
    ] = None,
    namespace: Annotated[str | None, options.namespace_flag("Default: the context's.")] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Read every namespace.")
    ] = False,
    output: options.Output = options.Format.TEXT,
    *,
    input_flags: InputFlags,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Show how Services are routed today, and what Shoal would do. It only reads, and needs nothing installed."""
    require("routing")
    import logging

    from shoal.kube.config.kubeconfig import load_config
    from shoal.routing.explain_cluster import explain_cluster, service_name
    from shoal.routing.explain_text import render_many, render_one

    name = None if service is None else service_name(service)
    if name and all_namespaces:
        raise InputError("a Service's name cannot go with --all-namespaces: give its namespace with -n")
    if namespace == "":
        raise InputError("--namespace may not be empty")
    settings = input_flags.settings()
    config = load_config(kubeconfig, context, namespace)
    scope = None if all_namespaces else config.namespace
    for source in ("prometheus", "loads"):
        logging.getLogger(
            f"shoal.routing.inputs.{source}"
        ).disabled = True  # The report says what it would log.
    report = options.with_client(
        config,
        lambda client: explain_cluster(client, settings, scope, name),
        user_agent="shoal/route-explain",
    )
    print(output.render(report, render_one if name else lambda each: render_many(each, scope)))
