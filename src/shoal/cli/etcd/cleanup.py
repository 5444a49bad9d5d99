"""shoal etcd cleanup"""

from typing import Annotated

import typer

from shoal.cli.etcd.flags import Directory, EtcdFlags, Execute, MoveFlags, resumed, show
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.options import Format, Output, duration


@with_flag_groups
def cleanup(
    directory: Directory,
    execute: Execute = False,
    deleted_since: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Accept that up to N objects were deleted since the split. etcd cannot tell deleted from lost.",
        ),
    ] = 0,
    wait: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long to wait for a write if nothing watches the new etcd."
        ),
    ] = "60s",
    *,
    flags: EtcdFlags,
    output: Output = Format.TEXT,
) -> None:
    """Delete the old copy, if the new one is in use and complete."""
    from shoal.etcd.cleanup import cleanup as clean

    seconds = duration("--wait", wait)
    with resumed(directory, flags, MoveFlags()) as (operation, record):
        show(clean(operation, record, execute=execute, deleted_since=deleted_since, wait=seconds), output)
