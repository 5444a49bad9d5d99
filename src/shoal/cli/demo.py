"""shoal demo"""

import signal
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.cli.options import Format, Output
from shoal.extras import require

if TYPE_CHECKING:
    from shoal.sandbox.demo.fleet_result import FleetResult
    from shoal.sandbox.demo.result import Result
    from shoal.sandbox.demo.unmodified_story import UnmodifiedResult

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Story(StrEnum):
    OPERATOR = "operator"
    UNMODIFIED = "unmodified"
    FLEET = "fleet"


def demo(
    story: Annotated[Story, typer.Argument(help="What to show.")] = Story.OPERATOR,
    objects: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many Sites the operator gets.")
    ] = 2000,
    output: Output = Format.TEXT,
) -> None:
    """Watch an operator or an unmodified controller survive a kill, or a fleet the loss of a zone.

    It runs on real local control planes, so it needs no cluster and touches none of yours.
    Exits 1 if the story does not end as it should.
    """
    from shoal.sandbox.demo.view import View

    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    result: Result | UnmodifiedResult | FleetResult
    try:
        with View(sys.stderr if output is Format.JSON else sys.stdout) as view:
            if story is Story.FLEET:
                require("fleet")
                from shoal.sandbox.demo.fleet_story import run_fleet_demo

                result = run_fleet_demo(view)
                failed = bool(result.findings)
            elif story is Story.UNMODIFIED:
                from shoal.sandbox.demo.unmodified_story import run_unmodified_demo

                result = run_unmodified_demo(view)
                failed = not result.right
            else:
                from shoal.sandbox.demo.story import run_demo

                result = run_demo(objects, view)
                failed = not result.converged
    except KeyboardInterrupt:
        print("Interrupted. Everything that the demo started is gone.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(output.render(result, lambda _: result.summary()))
    if failed:
        raise typer.Exit(1)


def _interrupt(*_: object) -> None:
    import asyncio

    def stop() -> None:
        raise KeyboardInterrupt

    # A second signal must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    try:
        # Raise the interrupt between two tasks, not inside one, so that asyncio cancels them all cleanly.
        asyncio.get_running_loop().call_soon_threadsafe(stop)
    except RuntimeError:
        stop()
