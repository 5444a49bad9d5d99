"""What every step works with."""

import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.errors import InputError
from shoal.gateway.following.switching import Gateways
from shoal.gateway.moving.fence import Fence
from shoal.gateway.moving.record import Folder, Phase, Record
from shoal.gateway.moving.side import Side
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.kube.resources import NAMESPACES
from shoal.report import outcome
from shoal.report.text import wrap


class Outcome(outcome.Outcome):
    obstacles: list[str] = []  # noqa: RUF012
    refused_seconds: float | None = None

    def opening(self) -> list[str]:
        listed = "\n".join(wrap(obstacle, "- ") for obstacle in self.obstacles)
        return [*super().opening(), *filter(None, [listed])]


@dataclass(frozen=True)
class Invocation:
    directory: Path
    shown_directory: bool
    """Whether the commands that are printed need --dir."""
    say: Callable[[str], None]
    folder: Folder | None = None
    """None when it only plans."""


@dataclass(frozen=True)
class Operation:
    invocation: Invocation
    record: Record
    source: Side
    target: Side
    gateways: Gateways

    @property
    def executes(self) -> bool:
        return self.invocation.folder is not None

    @property
    def sides(self) -> tuple[Side, Side]:
        """Where objects are copied from, and to."""
        return (self.target, self.source) if self.record.back else (self.source, self.target)

    def say(self, line: str) -> None:
        self.invocation.say(line)

    def save(self, phase: Phase | None = None) -> None:
        assert self.invocation.folder
        self.record.phase = phase or self.record.phase
        self.invocation.folder.write(self.record)

    def fence(self, side: Side) -> Fence:
        other = self.target if side is self.source else self.source
        return Fence(side, other.name, self.record.id, self.record.options.api_servers.get(side.name, ()))

    def command(self, verb: str) -> str:
        record, invocation = self.record, self.invocation
        flags = ["--from", record.source, "--to", record.target] if verb == "move" else []
        flags += ["--dir", str(invocation.directory)] if invocation.shown_directory else []
        return shlex.join(["shoal", "namespace", verb, record.namespace, *flags, "--yes"])


@asynccontextmanager
async def connected(invocation: Invocation, record: Record) -> AsyncIterator[Operation]:
    """Checks that the contexts lead to two clusters, and to those that the record names."""
    configs = [load_config(record.kubeconfig, name) for name in (record.source, record.target)]
    async with (
        Client(configs[0], user_agent="shoal-move") as first,
        Client(configs[1], user_agent="shoal-move") as second,
        Gateways(record.kubeconfig, record.gateways) as gateways,
    ):
        source, target = (
            Side(record.source, first, record.namespace),
            Side(record.target, second, record.namespace),
        )
        for side in (source, target):
            uid = (await side.client.get(NAMESPACES, "kube-system"))["metadata"]["uid"]
            if record.clusters.setdefault(side.name, uid) != uid:
                raise InputError(
                    f"the context {side.name} now leads to another cluster than when the move in "
                    f"{invocation.directory} began: check --kubeconfig, or choose another --dir"
                )
        if len(set(record.clusters.values())) < 2:
            raise InputError(
                f"{source.name} and {target.name} are the same cluster. Name each cluster's own context, and not "
                "the gateway's"
            )
        yield Operation(invocation, record, source, target, gateways)
