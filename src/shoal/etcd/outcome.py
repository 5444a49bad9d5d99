"""What the etcd commands tell the operator."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from shoal.etcd.move import FLAG, Move
from shoal.report import outcome
from shoal.report.outcome import Step


class Outcome(outcome.Outcome):
    flag: str | None = None
    """What to start the API servers with, once that is safe. Empty means without the flag."""
    snapshot: str | None = None
    outage_seconds: int | None = None


def command(verb: str, directory: Path | str, *flags: str) -> str:
    return shlex.join(["shoal", "etcd", verb, "--dir", str(directory), *flags])


def restore_commands(restorer: Path, snapshot: str, members: Mapping[str, str], token: str) -> list[str]:
    """A restore command for each member. The token keeps the restored cluster from joining another."""
    cluster = ",".join(f"{name}={url}" for name, urls in members.items() for url in urls.split(","))
    return [
        shlex.join(
            [
                *(restorer.name, "snapshot", "restore", snapshot),
                f"--name={name}",
                f"--data-dir=/var/lib/etcd-{name}-{token[:6]}",
                f"--initial-cluster={cluster}",
                f"--initial-advertise-peer-urls={urls}",
                f"--initial-cluster-token=shoal-{token}",
            ]
        )
        for name, urls in members.items()
    ]


def start_with_flag(move: Move) -> Step:
    return Step("Start every API server with this flag, in place of any that it has:", [move.flag])


def start_as_before(move: Move) -> Step:
    if move.flag_before:
        return Step(
            "Start every API server with this flag, in place of the one that it has:", [move.flag_before]
        )
    return Step(f"Start every API server without the override for {move.names} in {FLAG}.")
