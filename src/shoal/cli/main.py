"""The `shoal` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from shoal.errors import ShoalError

# Each is a package whose `app` is a group of commands, or a module with a function of the same name.
_COMMANDS = (
    *("demo", "run", "manifests", "shards", "uninstall", "shard", "sandbox", "chaos"),
    *("mesh", "route", "fleet", "gateway", "namespace", "doctor", "etcd"),
)


def application(commands: Sequence[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Keep stock Kubernetes working when it gets big.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in commands:
        module = import_module(f"shoal.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(cls=getattr(module, "Command", None))(getattr(module, name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shoal {version('shoal')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def kubectl_plugin() -> None:
    main("kubectl shoal")


def main(name: str = "shoal") -> None:
    if not sys.argv[1:] and os.environ.get("KUBENURSE_NEIGHBOUR_FILTER"):
        sys.argv += ["mesh", "agent", "--listen=[::]:8080"]  # kubenurse's chart cannot set a command.
    # Building every command takes a third of a short run, so a call that names one gets that alone.
    app = application([word for word in sys.argv[1:2] if word in _COMMANDS] or _COMMANDS)
    # Imported objects live until exit, so spare the garbage collector from walking them.
    gc.freeze()
    try:
        app(prog_name=name, complete_var="_SHOAL_COMPLETE")
    except ShoalError as error:
        print(f"shoal: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
