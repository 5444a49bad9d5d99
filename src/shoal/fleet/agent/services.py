"""The agent's side of exported Services: it exports, imports and checks. Unused, it runs two watches."""

import asyncio
import logging

import msgspec

from shoal import Buckets
from shoal.fleet.agent.member import Member
from shoal.fleet.cluster import Cluster
from shoal.fleet.names import CLUSTERS
from shoal.fleet.services.batches import BatchWorker
from shoal.fleet.services.checks.checker import Checker
from shoal.fleet.services.exports.exporter import Exporter
from shoal.fleet.services.exports.loads import Loads
from shoal.fleet.services.imports.definition import ImportDefinition
from shoal.fleet.services.imports.importer import Importer
from shoal.fleet.services.places import location_of
from shoal.fleet.services.watched import ServiceTables
from shoal.kube.client import Client
from shoal.kube.errors import KubeError

log = logging.getLogger(__name__)

_TICK = 0.25
_IDLE_TICK = 1.0
_EXPORT_PAUSE = 1.0
"""What changes in this time goes to the hub together."""
_IMPORT_PAUSE = 0.25
_LEAST_POLL = 1.0


class Services:
    def __init__(
        self, member: Member, hub: Client, cluster: str, *, poll: float, check: float | None
    ) -> None:
        """Loads and the Cluster are read every `poll` seconds. Others' pods are checked every `check`."""
        self._member, self._hub, self._poll = member, hub, max(poll, _LEAST_POLL)
        self._watched = watched = ServiceTables(member.client, hub, cluster, self._wake)
        self._checker = Checker(watched, hub, check, self._wake)
        self._loads = Loads(watched, member.client, self._poll, self._wake)
        self._importer = Importer(
            watched,
            self._checker,
            ImportDefinition(member.client),
            lambda name: f"/{name}" in member.namespaces.items,
        )
        self._exporter = Exporter(watched, self._loads)
        self._exports = BatchWorker("export", self._export, _EXPORT_PAUSE)
        self._imports = BatchWorker("import", self._import, _IMPORT_PAUSE)
        self._woken_for: object = None
        """What `_circumstances` gave when every service was last queued."""

    @property
    def exporting(self) -> bool:
        return bool(self._watched.declared_exports.groups)

    def buckets_changed(self, buckets: Buckets) -> None:
        self._watched.buckets = buckets

    async def run(self) -> None:
        watched = self._watched
        self._member.namespace_came = self._namespace_came
        async with asyncio.TaskGroup() as tasks:
            first = (watched.declared_exports, watched.published)
            for each in first:
                tasks.create_task(each.run())
            resets, needed = watched.buckets.resets, False
            while True:
                await asyncio.sleep(_TICK if needed else _IDLE_TICK)
                # The loss of this replica's Lease is the only sure sign of a restored hub.
                if resets != watched.buckets.resets:
                    resets = watched.buckets.resets
                    for table in (*watched.on_hub, self._checker.observations):
                        table.relist()
                if not needed and any(each.groups for each in first):
                    needed = True
                    later = [t.run() for t in (*watched.on_member, *watched.on_hub) if t not in first]
                    later += [w.run() for w in (self._exports, self._imports, self._checker, self._loads)]
                    for work in (*later, self._keep_locating()):
                        tasks.create_task(work)
                if needed and self._circumstances() != self._woken_for:
                    self._woken_for, keys = self._circumstances(), watched.keys()
                    self._exports.wake_all(keys)
                    self._imports.wake_all(keys)

    def _circumstances(self) -> object:
        watched = self._watched
        return watched.buckets, watched.idle, watched.sees_member, watched.sees_hub, self._importer.home

    def _note_circumstances(self) -> None:
        """A job may be skipped in an outage that ends before the next tick, so queue everything again."""
        if self._circumstances() != self._woken_for:
            self._woken_for = None

    async def _export(self, key: str) -> None:
        self._note_circumstances()
        await self._exporter.export(key)

    async def _import(self, key: str) -> float | None:
        self._note_circumstances()
        return await self._importer.keep(key)

    def _wake(self, key: str, *_: object) -> None:
        self._checker.wake(key)
        if self._watched.concerns(key):
            self._exports.wake(key)
            self._imports.wake(key)

    def _namespace_came(self, namespace: str) -> None:
        self._imports.wake_all(
            key for key in self._watched.published.groups if key.startswith(f"{namespace}.")
        )

    async def _keep_locating(self) -> None:
        name, said = self._watched.cluster, ""
        while True:
            try:
                cluster = msgspec.convert(await self._hub.get(CLUSTERS, name), Cluster)
                self._importer.home, said = location_of(cluster), ""
            except KubeError:
                pass  # The heartbeat says why the hub cannot be read.
            except msgspec.ValidationError as error:
                if str(error) != said:
                    log.warning("cannot read the Cluster %s, which imports need: %s; retrying", name, error)
                said = str(error)
            await asyncio.sleep(self._poll if self._importer.home else _LEAST_POLL)
