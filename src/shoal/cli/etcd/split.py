"""shoal etcd split"""

from pathlib import Path
from typing import Annotated

import typer

from shoal.cli.etcd.flags import EtcdFlags, Execute, MoveFlags, old_cluster, say, show
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.options import Format, Output
from shoal.errors import InputError


@with_flag_groups
def split(
    resources: Annotated[list[str], typer.Argument(metavar="RESOURCE...", help="events, leases or pods.")],
    to: Annotated[
        list[str] | None, typer.Option("--to", metavar="URLS", help="The new members' client URLs.")
    ] = None,
    members: Annotated[
        list[str] | None,
        typer.Option(
            "--member",
            metavar="NAME=URL",
            help="A new member's name and peer URL. Default: its client port + 1.",
        ),
    ] = None,
    directory: Annotated[
        Path | None,
        typer.Option("--dir", metavar="DIR", help="A new directory for the backup and the state."),
    ] = None,
    execute: Execute = False,
    prefix: Annotated[
        str, typer.Option("--etcd-prefix", metavar="PREFIX", help="The API servers' --etcd-prefix.")
    ] = "/registry",
    overrides: Annotated[
        str,
        typer.Option(
            "--overrides",
            metavar="VALUE",
            help="The API servers' present --etcd-servers-overrides. The printed flag keeps its entries.",
        ),
    ] = "",
    *,
    flags: EtcdFlags,
    move_flags: MoveFlags,
    output: Output = Format.TEXT,
) -> None:
    """Plan a move to a new etcd. With --execute: back up, and prepare the new etcd's snapshot."""
    from shoal.etcd import forward
    from shoal.etcd.move import parse_move, parse_resources
    from shoal.etcd.operation import Operation
    from shoal.etcd.plan import plan
    from shoal.etcd.record import Folder

    chosen = parse_resources(resources)
    old, idle_check = old_cluster(flags, move_flags), move_flags.idle_check()
    move = parse_move(chosen, prefix, old.access.endpoints, to or (), members or (), overrides)
    if not execute:
        show(plan(move, old, idle_check, str(directory or "DIR")), output)
        return
    if directory is None or not move.to:
        raise InputError("--execute needs --to with the new etcd's client URLs, and --dir for the backup")
    with Folder.opened(directory, create=True) as folder:
        show(forward.split(Operation(folder, old, idle_check, say), move), output)
