"""What every step works with."""

import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.errors import InputError, ShoalError
from shoal.gateway.following.switching import Gateways
from shoal.gateway.moving.fence import Fence
from shoal.gateway.moving.record import Folder, Phase, Record
from shoal.gateway.moving.side import Side
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.kube.errors import KubeError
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
    down: dict[str, KubeError]
    """The clusters that did not answer at the start. A freeze can be ended without the other one."""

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

    def require(self, *sides: Side) -> None:
        for side in sides:
            if side.name in self.down:
                raise ShoalError(f"cannot use {side.name}: {self.down[side.name]}")

    def standing(self) -> str:
        """Where the namespace takes writes, for a run that has failed."""
        record, (origin, destination) = self.record, self.sides
        if record.phase in (Phase.FROZEN, Phase.SWITCHING, Phase.OPENING):
            return "The namespace may take no writes until this command, run again, or an undo has finished."
        open_on = {Phase.COPYING: origin, Phase.DISCARDING: self.source, Phase.UNDONE: self.source}
        return f"The namespace takes writes on {open_on.get(record.phase, destination).name}."

    async def switch(self, origin: Side, destination: Side) -> None:
        self.say(f"switching to {destination.name}")
        for warning in await self.gateways.switch(self.record.namespace, origin.name, destination.name):
            self.record.notes.append(f"Warning: {warning}")

    async def switch_back(self, *, wait: bool) -> None:
        """Takes back a switch whose destination was never opened, if there has been one."""
        if self.record.switched:
            origin, destination = self.sides
            await self.gateways.switch_back(self.record.namespace, origin.name, destination.name, wait=wait)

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
        operation = Operation(invocation, record, source, target, gateways, {})
        copies = []
        for side in (source, target):
            try:
                uid = (await side.client.get(NAMESPACES, "kube-system"))["metadata"]["uid"]
                copies.append(
                    (await side.get(NAMESPACES, record.namespace) or {}).get("metadata", {}).get("uid")
                )
            except KubeError as error:
                operation.down[side.name] = error
                continue
            if record.clusters.setdefault(side.name, uid) != uid:
                raise InputError(
                    f"the context {side.name} now leads to another cluster than when the move in "
                    f"{invocation.directory} began: check --kubeconfig, or choose another --dir"
                )
        if not operation.down and (
            len(set(record.clusters.values())) < 2 or copies[0] == copies[1] is not None
        ):
            raise InputError(
                f"{source.name} and {target.name} lead to the same cluster. Name each cluster's own context, and "
                "not the gateway's"
            )
        try:
            yield operation
        except ShoalError as error:
            if record.claimed and operation.executes:
                error.args = (f"{error}\n{operation.standing()}",)
            raise
