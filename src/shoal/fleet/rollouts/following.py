"""Follows a rollout until it has finished, or cannot."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from shoal import Condition
from shoal.errors import ShoalError
from shoal.fleet import names
from shoal.fleet.admin.install import find
from shoal.fleet.rollouts.history import workload_named
from shoal.fleet.workload import Workload, WorkloadStatus
from shoal.kube.client import Client
from shoal.kube.errors import KubeError
from shoal.report.text import printable
from shoal.report.words import span

PROGRESS_DEADLINE = 600.0
"""A Deployment's default."""
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Standing:
    line: str
    done: bool = False
    stalled: bool = False
    """Nothing will change until someone changes the Workload."""
    progress: tuple[int, int, int] = (0, 0, 0)
    """Grows as the rollout goes on."""


def standing_of(workload: Workload) -> Standing:
    meta, status = workload.metadata, workload.status or WorkloadStatus()
    conditions = {each.type: each for each in status.conditions}
    if status.observed_generation != meta.generation or "Ready" not in conditions:
        return Standing("the hub controller has yet to see the change", progress=(meta.generation, -1, 0))
    ready, updated = conditions["Ready"], sum(each.updated for each in status.clusters)
    if ready.status == "True":
        return Standing("", done=True)
    stalled = conditions.get("Stalled", Condition("Stalled", "False"))
    if stalled.status == "True":
        return Standing(f"{stalled.reason}: {stalled.message}", stalled=True)
    line = f"{updated} of {len(status.clusters)} clusters updated. {ready.reason}: {ready.message}"
    return Standing(line, progress=(meta.generation, updated, status.ready_replicas))


async def follow(hub: Client, name: str, say: Callable[[str], None], *, watch: bool, timeout: float) -> None:
    """A timeout of 0 waits for as long as there is progress, or the rollout is paused."""
    live: dict[str, object] | None = await workload_named(hub, name)
    workload = msgspec.convert(live, Workload)
    name, uid, said = workload.metadata.name, workload.metadata.uid, ""
    started = moved = time.monotonic()
    best = (0, 0, 0)
    while True:
        if live is None or workload.metadata.uid != uid or workload.metadata.deletion_timestamp:
            raise ShoalError(f"Workload {name} was deleted")
        standing, now = standing_of(workload), time.monotonic()
        if standing.done:
            say(f"workload/{name} successfully rolled out")
            return
        if standing.stalled:
            raise ShoalError(printable(f"the rollout of workload/{name} cannot go on. {standing.line}"))
        if standing.line != said:
            say(printable(f"Waiting for workload/{name}: {(said := standing.line)}"))
        if not watch:
            return
        if standing.progress > best or workload.metadata.annotations.get(names.PAUSED) == "true":
            best, moved = max(best, standing.progress), now
        if timeout and now - started >= timeout:
            raise ShoalError(f"workload/{name} has not rolled out after {span(timeout)}")
        if not timeout and now - moved >= PROGRESS_DEADLINE:
            raise ShoalError(
                f"workload/{name} has made no progress for {span(PROGRESS_DEADLINE)}. "
                f'"shoal fleet rollout undo {name}" goes back'
            )
        await asyncio.sleep(_POLL_SECONDS)
        try:
            if live := await find(hub, names.WORKLOADS, name):
                workload = msgspec.convert(live, Workload)
        except KubeError as error:
            if not error.passing:
                raise


async def set_paused(hub: Client, name: str, paused: bool) -> tuple[str, bool]:
    """Returns the Workload's name, and whether this changed anything.

    It is an annotation and not a field of the spec, which belongs to whoever applies the Workload.
    """
    metadata = (await workload_named(hub, name))["metadata"]
    changes = ((metadata.get("annotations") or {}).get(names.PAUSED) == "true") != paused
    if changes:
        patch = {"metadata": {"annotations": {names.PAUSED: "true" if paused else None}}}
        await hub.patch(names.WORKLOADS, metadata["name"], patch)
    return metadata["name"], changes
