"""shoal shard check"""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.shard.flags import DivisionFlags, Name
from shoal.errors import InputError


@with_flag_groups
def check(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...",
            help="It gets a sandbox's KUBECONFIG. In an argument, {kubeconfig} becomes that file, "
            "and {port} a free port.",
        ),
    ],
    manifests: Annotated[
        list[str],
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            help="A file or directory of CRDs and samples. May be repeated.",
        ),
    ],
    name: Name = "controller",
    *,
    division: DivisionFlags,
    settle: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the command must be idle for a step to be over.")
    ] = "2s",
    logs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Keep each run's logs in this new directory. They hold the Secrets that it wrote.",
        ),
    ] = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Run a controller unsharded and sharded on local control planes, and compare what it did.

    Without --by or --resource, it works out the flags and checks those. What the command does outside
    Kubernetes is real, and is not compared. Exits 1 on a difference, and 2 with no verdict, as when the
    command wrote nothing. With -o json it prints passed, differences, notCompared, checked, notes, flags,
    commandLine, suggestedFlags and suggestedCommandLine.
    """
    from shoal.names import check_name
    from shoal.sandbox.chaos.manifests import read_manifests
    from shoal.sandbox.shard_check.check import run_check
    from shoal.sandbox.shard_check.plan import Flags, Plan
    from shoal.sandbox.shard_check.summary import as_text
    from shoal.wrapper.confinement import check_command, refuse_mounted_token, takes_selector

    if takes_selector(command):
        raise InputError("a command with {selector} cannot be checked: leave it out, to check --by instead")
    check_command(command)
    refuse_mounted_token()
    if not shutil.which(command[0]):
        raise InputError(f"cannot run {command[0]}: no such program")
    given = division.settings()
    lists = (tuple(given[key]) for key in ("resources", "owns", "allow", "leader_leases"))
    plan = Plan(
        name=check_name("--name", name),
        command=command,
        manifests=read_manifests(manifests),
        flags=Flags(given["by"] and given["by"].value, *lists),
        watch_within=given["watch_within_seconds"],
        settle=options.duration_between("--settle", settle, "500ms", "10m"),
        logs=logs and options.logs_directory(logs),
    )
    try:
        result = run_check(plan, _say)
    except KeyboardInterrupt:
        _say("Interrupted, with no verdict.")
        raise typer.Exit(130) from None
    print(output.render(result, as_text))
    if not result.passed:
        raise typer.Exit(1)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
