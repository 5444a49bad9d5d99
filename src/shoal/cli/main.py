"""The `shoal` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import gc
import sys
from typing import Annotated

import typer

from shoal.cli import (
    chaos,
    demo,
    doctor,
    etcd,
    fleet,
    gateway,
    manifests,
    mesh,
    route,
    run,
    sandbox,
    shard,
    shards,
)
from shoal.errors import ShoalError

app = typer.Typer(
    help="Keep stock Kubernetes working when it gets big.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(manifests.manifests)
app.command()(shards.shards)
app.add_typer(shard.app, name="shard")
app.command()(sandbox.sandbox)
app.command()(chaos.chaos)
app.add_typer(mesh.app, name="mesh")
app.add_typer(route.app, name="route")
app.add_typer(fleet.app, name="fleet")
app.command()(gateway.gateway)
app.command(cls=doctor.Command)(doctor.doctor)
app.add_typer(etcd.app, name="etcd")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shoal {version('shoal')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def kubectl_plugin() -> None:
    main("kubectl shoal")


def main(name: str = "shoal") -> None:
    # What has been imported lives to the end, so no collection need look at it, not even the one at exit.
    gc.freeze()
    try:
        app(prog_name=name, complete_var="_SHOAL_COMPLETE")
    except ShoalError as error:
        print(f"shoal: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
