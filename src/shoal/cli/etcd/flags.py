"""Flags that the etcd commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.cli.options import Format, duration
from shoal.errors import InputError

if TYPE_CHECKING:
    from shoal.etcd.activity import IdleCheck
    from shoal.etcd.cluster import Access, Cluster
    from shoal.etcd.operation import Operation
    from shoal.etcd.outcome import Outcome
    from shoal.etcd.record import Record

Directory = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The split's directory.")]
Execute = Annotated[bool, typer.Option("--execute", help="Do it. Without this, only check and plan.")]
OtherWatchers = Annotated[
    int,
    typer.Option(
        "--other-watchers",
        min=0,
        metavar="N",
        help="How many watch streams belong to other programs that share the etcd.",
    ),
]


@dataclass
class EtcdFlags:
    """How to reach the old etcd. Every command takes these."""

    endpoints: Annotated[
        str | None,
        typer.Option(
            metavar="URLS",
            help="The old etcd. Default for this and the next three: what split recorded, or else ETCDCTL_*.",
        ),
    ] = None
    cacert: Annotated[str | None, typer.Option(metavar="FILE", help="The authority of both etcds.")] = None
    cert: Annotated[str | None, typer.Option(metavar="FILE", help="A client certificate for both.")] = None
    key: Annotated[str | None, typer.Option(metavar="FILE", help="Its key.")] = None
    command_timeout: Annotated[
        str,
        typer.Option(
            envvar="ETCDCTL_COMMAND_TIMEOUT", metavar="DURATION", help="How long each request may take."
        ),
    ] = "60s"
    etcdctl: Annotated[
        str | None, typer.Option(metavar="FILE", help="The etcdctl program. Default: from PATH.")
    ] = None


@dataclass
class MoveFlags:
    """What the commands that copy data take as well: split and undo."""

    etcdutl: Annotated[
        str | None, typer.Option(metavar="FILE", help="The etcdutl program, needed from etcd 3.6.")
    ] = None
    etcd: Annotated[
        str | None, typer.Option(metavar="FILE", help="The etcd program, of the cluster's own minor release.")
    ] = None
    other_watchers: OtherWatchers = 0
    quiet_for: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long to wait for writes if a member's metrics cannot be read."
        ),
    ] = "15s"

    def idle_check(self) -> "IdleCheck":
        from shoal.etcd.activity import IdleCheck

        return IdleCheck(self.other_watchers, duration("--quiet-for", self.quiet_for), say)


def old_cluster(flags: EtcdFlags, move: MoveFlags, recorded: "Access | None" = None) -> "Cluster":
    """A flag comes first, then what the split recorded, then ETCDCTL_*, which may be for another etcd by now."""
    import os

    from shoal.etcd.cluster import Access, Cluster
    from shoal.etcd.move import listed
    from shoal.etcd.operation import OLD
    from shoal.etcd.tools import Tools

    files = {}
    for name in ("cacert", "cert", "key"):
        fallback = getattr(recorded, name) if recorded else os.environ.get(f"ETCDCTL_{name.upper()}")
        if path := getattr(flags, name) or fallback:
            if not os.access(path, os.R_OK):
                raise InputError(f"--{name}: cannot read {path}")
            files[name] = str(Path(path).absolute())
    known = ",".join(recorded.endpoints) if recorded else os.environ.get("ETCDCTL_ENDPOINTS", "")
    if not (endpoints := listed([flags.endpoints or known])):
        raise InputError("name the etcd that the data is in now, with --endpoints or ETCDCTL_ENDPOINTS")
    if (timeout := duration("--command-timeout", flags.command_timeout)) <= 0:
        raise InputError("--command-timeout must be more than 0")
    tools = Tools(flags.etcdctl, move.etcdutl, move.etcd)
    return Cluster(OLD, Access(tuple(endpoints), **files), tools, timeout)


@contextmanager
def resumed(directory: Path, flags: EtcdFlags, move: MoveFlags) -> Iterator[tuple["Operation", "Record"]]:
    from shoal.etcd.operation import Operation
    from shoal.etcd.record import Folder

    with Folder.opened(directory) as folder:
        record = folder.prepared()
        yield Operation(folder, old_cluster(flags, move, record.source), move.idle_check(), say), record


def say(line: str) -> None:
    typer.echo(line, err=True)


def show(outcome: "Outcome", output: Format) -> None:
    typer.echo(output.render(outcome, lambda each: each.text()))
