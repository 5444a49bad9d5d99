"""shoal namespace cleanup"""

from functools import partial

from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.namespace.flags import CommonFlags, Force, Name


@with_flag_groups
def cleanup(namespace: Name, force: Force = False, *, flags: CommonFlags) -> None:
    """Remove a moved namespace's old copy, without running its finalizers."""
    from shoal.gateway.moving.cleanup import cleanup as remove
    from shoal.gateway.moving.commands import follow_up

    flags.run(follow_up(flags.request(namespace), flags.move_options(), partial(remove, force=force)))
