"""shoal mesh status"""

from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError


def status(
    collector: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="A collector to ask. May be repeated. Default: the cluster's."),
    ] = None,
    output: options.Output = options.Format.TEXT,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for an answer.")] = "5s",
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[str, options.namespace_flag("Where the collectors' pods are.")] = "shoal-system",
) -> None:
    """Show what is broken in the network. Exits 1 on a fault, or when nothing is known.

    It asks the pods labelled app.kubernetes.io/name=shoal-mesh-collector through the API server, and shows
    the one that hears the most agents. With -o json it prints healthy, collector, verdict and others.
    """
    import asyncio

    from shoal.kube.config.kubeconfig import load_config
    from shoal.mesh.status import ask_pods, ask_urls, choose, collector_url, render

    urls = [collector_url(text) for text in collector or ()]
    seconds = options.duration("--timeout", timeout)
    if not seconds:
        raise InputError("--timeout must be more than 0")
    if not namespace:
        raise InputError("--namespace may not be empty")
    if urls:
        answers = asyncio.run(ask_urls(urls, seconds))
    else:
        config = load_config(kubeconfig, context, namespace)
        answers = options.with_client(config, lambda c: ask_pods(c, namespace, seconds), timeout=seconds)
    found = choose(answers)
    print(output.render(found, render))
    if not found.healthy:
        raise typer.Exit(1)
