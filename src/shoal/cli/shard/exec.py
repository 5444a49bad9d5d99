"""shoal shard exec"""

import shutil
from dataclasses import dataclass
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.shard.flags import CHOOSE_A_KEY, DivisionFlags, Name
from shoal.errors import InputError


@dataclass
class _Flags(options.MemberFlags):
    listen: options.MetricsListen = None  # Only an operator also takes --listen.


@with_flag_groups
def exec_(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...",
            help="It gets KUBECONFIG, and {kubeconfig} in an argument becomes that file. "
            "Or without --by, {selector} becomes a label selector.",
        ),
    ],
    name: Name,
    *,
    division: DivisionFlags,
    membership: options.MembershipFlag = None,
    watch_namespace: options.WatchNamespaces = None,
    grace: options.Grace = "25s",
    member: _Flags,
    namespace: options.Namespace = None,
) -> None:
    """Run an unmodified controller on this replica's share of the objects.

    The command is restarted whenever its buckets change. It gets SHOAL_MEMBER, SHOAL_EPOCHS
    (bucket=epoch,...) and, with {selector}, SHOAL_SELECTOR. If it ends by itself, the wrapper exits
    with its code, or with 1 for 70 and 75. Exits 2 if the command cannot be sharded with these flags.
    """
    from shoal.names import check_name
    from shoal.server.supervisor import become_supervisor
    from shoal.wrapper.confinement import check_command, refuse_mounted_token, takes_selector
    from shoal.wrapper.hazards import refuse_unshardable

    division.require_resource()
    if takes_selector(command):
        if other := [flag for flag in division.arguments() if not flag.startswith("--resource=")]:
            flag = other[0].partition("=")[0]
            raise InputError(f"{flag} is for a command without {{selector}}: leave out one or the other")
        if any("{kubeconfig}" in argument for argument in command):
            raise InputError(
                "a command with {selector} talks to the API server itself, and gets no {kubeconfig}: "
                "give it the real file"
            )
        refuse_unshardable(command[0])  # A selector hides objects too.
    elif division.by is None:
        raise InputError(CHOOSE_A_KEY)
    else:
        check_command(command)
        refuse_mounted_token()
    if not shutil.which(command[0]):
        raise InputError(f"cannot run {command[0]}: no such program")
    grace_seconds = options.duration("--grace", grace)
    settings = member.settings(grace_seconds) | division.settings()
    settings |= {
        "name": check_name("--name", name),
        "command": command,
        "namespace": namespace,
        "watch_namespaces": watch_namespace or [],
        "membership": membership or "lease",
    }
    become_supervisor("shoal.wrapper.member", [settings], grace_seconds)
