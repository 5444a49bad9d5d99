"""shoal route controller"""

import dataclasses
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.route.flags import InputFlags
from shoal.errors import InputError
from shoal.extras import require


@with_flag_groups
def controller(
    apply: Annotated[
        bool, typer.Option("--apply", help="Change how traffic is routed. Without this it only reports.")
    ] = False,
    watch_namespace: options.WatchNamespaces = None,
    *,
    input_flags: InputFlags,
    load_interval: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How often to read the endpoints' CPU from metrics.k8s.io."),
    ] = "30s",
    webhook_listen: options.WebhookListen = None,
    webhook_url: options.WebhookUrl = None,
    member: options.MemberFlags,
    namespace: options.Namespace = None,
) -> None:
    """Plan every Service's routing and, with --apply, make kube-proxy follow it. Start as many as you like."""
    require("routing")
    from shoal.names import check_name
    from shoal.routing.policy import SYSTEM_NAMESPACES
    from shoal.server.supervisor import become_supervisor
    from shoal.units import parse_duration

    for name in watch_namespace or ():
        if check_name("--watch-namespace", name) in SYSTEM_NAMESPACES:
            raise InputError(
                f"--watch-namespace: Shoal never routes {name}, which the cluster needs to start"
            )
    try:
        interval = parse_duration(load_interval)
    except InputError as error:
        raise InputError(f"--load-interval: {error}") from None
    if not 0.1 <= interval <= 600:
        raise InputError(f"--load-interval must be from 100ms to 10m, not {load_interval}")
    inputs = dataclasses.replace(input_flags.settings(), load_interval=interval)
    replica = member.settings()
    replica |= {
        "role_advice": "The Helm chart grants what it needs, with routing.controller.enabled"
        + (" and routing.controller.apply." if apply else "."),
        "namespace": namespace,
        "watch_namespaces": sorted(set(watch_namespace or ())),
        "webhook_listen": options.webhook_address(webhook_listen, webhook_url),
        "webhook_url": webhook_url,
    }
    flags = {"replica": replica, "inputs": dataclasses.asdict(inputs), "apply": apply}
    become_supervisor("shoal.routing.controller.worker", [flags], replica["grace_seconds"])
