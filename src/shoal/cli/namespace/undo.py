"""shoal namespace undo"""

from functools import partial

from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.namespace.flags import CommonFlags, CopyFlags, Force, Name


@with_flag_groups
def undo(namespace: Name, force: Force = False, *, copying: CopyFlags, flags: CommonFlags) -> None:
    """Back out of a move, finished or not, keeping what has been written since."""
    from shoal.gateway.moving.commands import follow_up
    from shoal.gateway.moving.undo import undo as back_out

    flags.run(
        follow_up(flags.request(namespace), flags.move_options(copying), partial(back_out, force=force))
    )
