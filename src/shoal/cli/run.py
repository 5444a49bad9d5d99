"""shoal run"""

from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.errors import InputError


@with_flag_groups
def run(
    file: options.OperatorFile,
    processes: Annotated[
        int,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="Run N replicas, named IDENTITY-p0 and so on. Each is a process, and takes the next ports.",
        ),
    ] = 1,
    membership: options.MembershipFlag = None,
    filter: options.FilterFlag = None,
    watch_namespace: options.WatchNamespaces = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Reconciles at once, for each controller that declares no limit. Default: 16, besides any that hang.",
        ),
    ] = None,
    grace: options.Grace = "25s",
    webhook_listen: options.WebhookListen = None,
    webhook_url: options.WebhookUrl = None,
    webhook_cert_lifetime: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a certificate lasts. It is replaced halfway.")
    ] = "90d",
    *,
    member: options.MemberFlags,
    namespace: options.Namespace = None,
) -> None:
    """Run an operator. Start it as many times as you like: the replicas share the objects.

    On SIGTERM or Ctrl-C, the replica hands over each bucket as its work ends. If work outlasts --grace and
    cannot be cancelled, it exits with 1, and those buckets move when its Lease expires.
    """
    from shoal.server.supervisor import become_supervisor

    grace_seconds = options.duration("--grace", grace)
    shared = member.settings(grace_seconds)
    name, address = shared["identity"], shared["listen"]
    webhook = options.webhook_address(webhook_listen, webhook_url)
    certificate_seconds = options.duration_between(
        "--webhook-cert-lifetime", webhook_cert_lifetime, "10s", "3650d"
    )
    if processes > 1 and membership == options.Membership.STATEFULSET:
        raise InputError(
            "--membership statefulset has one member for each pod, so it cannot take --processes"
        )
    settings: list[object] = [
        {
            **shared,
            "file": file,
            "identity": name if processes == 1 else f"{name}-p{index}",
            "namespace": namespace,
            "watch_namespaces": watch_namespace or [],
            "membership": membership,
            "filter": filter,
            "concurrency": concurrency,
            "listen": address and _nth(address, index),
            "webhook_listen": _nth(webhook, index),
            "webhook_url": webhook_url,
            "certificate_seconds": certificate_seconds,
        }
        for index in range(processes)
    ]
    become_supervisor("shoal.runtime.worker", settings, grace_seconds)


def _nth(address: tuple[str, int], index: int) -> tuple[str, int]:
    """Each process takes the next port. Port 0 stays 0, which means any free one."""
    host, port = address
    return host, port and port + index
