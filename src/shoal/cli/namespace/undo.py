"""shoal namespace undo"""

from functools import partial
from typing import Annotated

import typer

from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.namespace.flags import CommonFlags, CopyFlags, Force, Name


@with_flag_groups
def undo(
    namespace: Name,
    keep_old: Annotated[
        bool, typer.Option("--keep-old", help="Give up what the target has taken, as when it is lost.")
    ] = False,
    force: Force = False,
    *,
    copying: CopyFlags,
    flags: CommonFlags,
) -> None:
    """Back out of a move, finished or not, keeping what has been written since."""
    from shoal.gateway.moving.commands import follow_up
    from shoal.gateway.moving.undo import undo as back_out

    work = partial(back_out, force=force, keep_old=keep_old)
    flags.run(
        follow_up(
            flags.request(namespace),
            flags.move_options(copying),
            work,
        )
    )
