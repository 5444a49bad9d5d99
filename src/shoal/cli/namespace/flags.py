"""Flags that the namespace commands share."""

from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shoal.cli import options
from shoal.errors import InputError, ShoalError

if TYPE_CHECKING:
    from shoal.gateway.moving.commands import Request
    from shoal.gateway.moving.operation import Outcome
    from shoal.gateway.moving.record import Options

Name = Annotated[str, typer.Argument(metavar="NAMESPACE", help="The namespace.")]
Force = Annotated[
    bool, typer.Option("--force", help="Go on even if the copy to remove has something of its own.")
]


@dataclass
class CommonFlags:
    yes: Annotated[bool, typer.Option("--yes", help="Do it. Without this, only check and plan.")] = False
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir", metavar="DIR", help="The move's record. Default: ~/.local/state/shoal/moves/NAMESPACE."
        ),
    ] = None
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help="Leave out a kind, as plural.group, or an API group. May be repeated."
        ),
    ] = None
    api_server: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONTEXT=URL",
            help="An API server that the context's address does not reach. May be repeated.",
        ),
    ] = None
    kubeconfig: options.Kubeconfig = None
    output: options.Output = options.Format.TEXT

    def request(self, namespace: str) -> "Request":
        from shoal.gateway.moving.commands import Request
        from shoal.names import check_name

        return Request(
            check_name("the namespace", namespace),
            self.directory,
            self.kubeconfig,
            self.yes,
            _say,
        )

    def move_options(self, copying: "CopyFlags | None" = None) -> "Options":
        from shoal.gateway.moving.record import Options
        from shoal.kube.config.proxy import parse_address

        servers: dict[str, list[str]] = {}
        for text in self.api_server or ():
            context, _, url = text.rpartition("=")
            if not context or not url.startswith("https://") or parse_address(url) is None:
                raise InputError("--api-server takes CONTEXT=URL, such as main=https://10.0.0.2:6443")
            servers.setdefault(context, []).append(url)
        if "" in (self.skip or ()):
            raise InputError("--skip is empty: name a kind, such as widgets.example.com")
        copying = copying or CopyFlags()
        return Options(
            allow_two_copies=copying.allow_two_copies,
            new_addresses=copying.new_addresses,
            accept_changes=copying.accept_changes,
            skip=self.skip or [],
            settle=options.duration_between("--settle", copying.settle, "1s", "60s"),
            api_servers=servers,
        )

    def run(self, work: Coroutine[Any, Any, "Outcome"]) -> None:
        import asyncio
        import logging
        import signal

        # Every kind is listed, so the API server would warn of each one that is deprecated.
        logging.getLogger("shoal.kube.http.warnings").setLevel(logging.ERROR)

        async def stoppable() -> "Outcome":
            """Ends on these signals as on Ctrl-C, so that a freeze is lifted first."""
            task = asyncio.ensure_future(work)
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:
                    asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            return await task

        try:
            outcome = asyncio.run(stoppable())
        except (asyncio.CancelledError, KeyboardInterrupt):
            raise ShoalError("interrupted. Run this again to go on") from None
        typer.echo(self.output.render(outcome, lambda each: each.text()))
        if outcome.obstacles:
            raise typer.Exit(1)


@dataclass
class CopyFlags:
    """What the commands that copy take as well: move and undo."""

    allow_two_copies: Annotated[
        bool, typer.Option("--allow-two-copies", help="Let stateful or unfinished work run on both clusters.")
    ] = False
    new_addresses: Annotated[
        bool, typer.Option("--new-addresses", help="Give a Service new addresses if it cannot keep its own.")
    ] = False
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Accept fields that the other cluster changes or drops.")
    ] = False
    settle: Annotated[
        str,
        typer.Option(metavar="DURATION", help="The least time that writes in flight get to land."),
    ] = "1s"


def _say(line: str) -> None:
    from shoal.report.text import printable

    with suppress(OSError):  # A terminal that has gone must not stop the work.
        typer.echo(printable(line), err=True)
