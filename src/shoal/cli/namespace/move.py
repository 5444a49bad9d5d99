"""shoal namespace move"""

from typing import Annotated

import typer

from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.namespace.flags import CommonFlags, CopyFlags, Name
from shoal.errors import InputError


@with_flag_groups
def move(
    namespace: Name,
    source: Annotated[str, typer.Option("--from", metavar="CONTEXT", help="The cluster that has it.")],
    target: Annotated[str, typer.Option("--to", metavar="CONTEXT", help="The cluster that is to have it.")],
    map_file: Annotated[
        str | None, typer.Option("--map", metavar="FILE", help="The gateway's map, if it is a file.")
    ] = None,
    map_object: Annotated[
        str | None,
        typer.Option(metavar="NAMESPACE/NAME", help="The gateway's ConfigMap. Default: any that is found."),
    ] = None,
    map_context: Annotated[
        str | None,
        typer.Option(metavar="CONTEXT", help="Its cluster. Default: --from, --to, or the current one."),
    ] = None,
    no_gateway: Annotated[bool, typer.Option("--no-gateway", help="Switch no gateway.")] = False,
    *,
    copying: CopyFlags,
    flags: CommonFlags,
) -> None:
    """Copy a namespace to another cluster, and switch the gateway to it. Run it again to resume."""
    from shoal.gateway.following.switching import Location, locate
    from shoal.gateway.moving.commands import start_move

    named = (map_file, map_object, map_context) != (None, None, None)
    if no_gateway and named:
        raise InputError("--no-gateway goes with none of --map, --map-object and --map-context")

    async def maps() -> list[Location]:
        return (
            []
            if no_gateway
            else await locate(flags.kubeconfig, [source, target], map_file, map_object, map_context)
        )

    flags.run(
        start_move(
            flags.request(namespace), source, target, flags.move_options(copying), maps, no_gateway or named
        )
    )
