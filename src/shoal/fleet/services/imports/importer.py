"""Keeps a member's ServiceImports, their slices and their derived Services as they should be."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from shoal import Condition
from shoal.errors import ShoalError
from shoal.fleet.services import names, stored
from shoal.fleet.services.checks.checker import Checker
from shoal.fleet.services.exports import conditions
from shoal.fleet.services.imports import slices as import_slices
from shoal.fleet.services.imports.definition import ImportDefinition
from shoal.fleet.services.imports.objects import ImportManifests
from shoal.fleet.services.imports.slices import Memory, Slices
from shoal.fleet.services.kinds import FleetServiceSpec, Properties
from shoal.fleet.services.local import Import, Slice
from shoal.fleet.services.places import Location
from shoal.fleet.services.publishing.conflicts import resolve, served_as
from shoal.fleet.services.table import NameTaken, Row
from shoal.fleet.services.watched import ServiceTables
from shoal.kube.errors import Forbidden, Invalid
from shoal.kube.json_values import to_plain

_RESTORE_SECONDS = 30.0
"""How long a restored hub's verdicts are ignored, unless it revises them sooner."""
_READY = Condition("Ready", "True", "Ready", "it is imported")
_SLICE_OBJECTS, _PRESENT = "endpointSliceObjects", "Present"


class Importer:
    def __init__(
        self,
        watched: ServiceTables,
        checker: Checker,
        definition: ImportDefinition,
        has_namespace: Callable[[str], bool],
    ) -> None:
        self.home: Location | None = None
        self._watched, self._checker, self._has_namespace = watched, checker, has_namespace
        self._definition = definition
        self._sequences: dict[str, int] = {}
        self._behind_since: dict[str, float] = {}
        self._announced: set[str] = set()
        """Imports whose endpointSliceObjects was written, and dropped by an older CRD or by admission."""

    async def keep(self, key: str) -> float | None:
        """Reconciles one import. Even with no hub or bucket, it keeps the member's own endpoints current."""
        watched, (namespace, _, service) = self._watched, key.partition(".")
        leading = watched.leads(key)
        if not watched.sees_member or not (leading or watched.idle) or not self._has_namespace(namespace):
            self._checker.adopt(key, {})
            return None
        row, memory = watched.imports.get(namespace, service), watched.memory(key)
        informed = leading and watched.sees_hub and not self._is_behind(key)
        told = watched.fleet_service(key) if informed else None
        if told and self.home:
            memory = import_slices.learn(memory, told, self.home)
        if memory is None:
            self._checker.adopt(key, {})
        elif not memory.sources:
            await self._remove(key)
        else:
            await self._import(key, memory, told, row, informed)
        return _RESTORE_SECONDS / 10 if key in self._behind_since else None

    def _is_behind(self, key: str) -> bool:
        told = self._watched.fleet_service(key)
        if told and told.sequence < self._sequences.get(key, 0):
            if monotonic() - self._behind_since.setdefault(key, monotonic()) < _RESTORE_SECONDS:
                return True
        elif not told:
            self._sequences.pop(key, None)
        self._behind_since.pop(key, None)
        if told:
            self._sequences[key] = told.sequence
        return False

    async def _import(
        self, key: str, memory: Memory, told: FleetServiceSpec | None, row: Row[Import] | None, informed: bool
    ) -> None:
        watched, (namespace, _, service) = self._watched, key.partition(".")
        objects = ImportManifests(namespace, service, resolve(memory.sources)[0])
        slices = self._slices(key, memory, objects.merged, informed)
        if informed:
            known = {watched.cluster, *(source.cluster for source in (told.sources if told else ()))}
            orphans = [
                source.cluster for source in memory.sources if source.checks and source.cluster not in known
            ]
            self._checker.adopt(
                key, {name: [s for s in slices.values() if s.cluster == name] for name in orphans}
            )
        whole = import_slices.whole_slices(memory, objects.merged, slices, self._checker.lost(key))
        derived: list[Slice] = []
        if objects.merged.type == "ClusterSetIP" and any(source.shed for source in memory.sources):
            derived = await asyncio.to_thread(import_slices.derived_slices, memory, whole)
        elif objects.merged.type == "ClusterSetIP":
            derived = import_slices.derived_slices(memory, whole)
        if row and not informed:
            return await self._write_slices(key, objects, row.uid, [*derived, *whole], prune_remote=False)
        row = row or await watched.imports.ensure(objects.service_import(memory, ()))
        ips, trouble = await self._derive(key, objects, row.uid)
        row = await watched.imports.ensure(objects.service_import(memory, ips))
        try:
            await self._write_slices(key, objects, row.uid, [*derived, *whole], prune_remote=True)
        except (Forbidden, Invalid, NameTaken) as error:
            trouble = trouble or error
        await self._report(row, memory, trouble)
        if trouble:
            raise trouble
        return None

    def _slices(self, key: str, memory: Memory, merged: Properties, informed: bool) -> Slices:
        watched = self._watched
        imported = (
            row.value for row in watched.slices.rows(key) if row.value.cluster and not row.value.derived
        )
        chunks = {stored.chunk_key(name): chunk for name, chunk in watched.chunks.named(key).items()}
        held = {(each.cluster, each.chunk): each for each in imported}
        slices = dict(import_slices.remote_slices(memory, chunks if informed else {}, held))
        exported = watched.exported(key)
        published = next((source for source in memory.sources if source.cluster == watched.cluster), None)
        if exported and published:
            # The hub may not have heard that a port was renamed, or renumbered. Either keeps its endpoints.
            own = (*exported[1].properties.ports, *published.properties.ports)
            for chunk, each in watched.own_slices(key).items():
                ports = served_as(each.ports, own, merged.ports)
                slices[watched.cluster, chunk] = replace(
                    each, ports=ports, cluster=watched.cluster, chunk=chunk, renamed=True
                )
        return slices

    async def _derive(
        self, key: str, objects: ImportManifests, owner: str
    ) -> tuple[Sequence[str], ShoalError | None]:
        """The clusterset IPs, and what went wrong."""
        services, merged = self._watched.services, objects.merged
        row = services.get(objects.namespace, names.derived_name(objects.service))
        row = row if row and row.group == key else None
        # A Service's first family cannot change.
        if row and (merged.type == "Headless" or row.value.properties.families[0] not in merged.families):
            await services.delete(row)
            return (), None
        if merged.type == "Headless":
            return (), None
        try:
            return (await services.ensure(objects.derived_service(owner))).value.cluster_ips, None
        except (Forbidden, Invalid, NameTaken) as error:
            return row.value.cluster_ips if row else (), error

    async def _write_slices(
        self, key: str, objects: ImportManifests, owner: str, slices: list[Slice], *, prune_remote: bool
    ) -> None:
        """New endpoints come before old ones go, so that kube-proxy never sees an empty Service."""
        table, present = self._watched.slices, self._watched.slices.named(key)
        wanted = {objects.slice_name(each): each for each in slices}
        for name in sorted(wanted, key=lambda name: (not wanted[name].derived, name in present)):
            if replace(wanted[name], owner=owner) != present.get(name):
                await table.ensure(objects.slice(wanted[name], owner))
        for row in table.rows(key):
            own = row.value.derived or row.value.cluster == self._watched.cluster
            if row.value.cluster and row.name not in wanted and (own or prune_remote):
                await table.delete(row)

    async def _report(self, row: Row[Import], memory: Memory, trouble: ShoalError | None) -> None:
        ready, clusters = _READY, [source.cluster for source in memory.sources if not source.overlaps]
        if trouble:
            family = isinstance(trouble, Invalid) and "ipFamilies" in str(trouble)
            ready = Condition("Ready", "False", "IPFamilyNotSupported" if family else "Failed", str(trouble))
        elif unreachable := [source.cluster for source in memory.sources if source.overlaps]:
            message = f"leaving out {', '.join(unreachable)}, whose pod ranges overlap this cluster's"
            ready = Condition("Ready", "True" if clusters else "False", "PodRangeOverlap", message)
        present = row.value.conditions
        now = conditions.updated(present, [ready], row.value.generation)
        # An older CRD drops an import's conditions, and writing them again would not change that.
        dropped = not present and bool(row.value.clusters)
        if row.value.slice_objects:
            self._announced.discard(row.group)
        changed = clusters != row.value.clusters or (now != present and not dropped)
        if changed or await self._must_announce(row):
            exporters = [{"cluster": name} for name in clusters]
            status = {_SLICE_OBJECTS: _PRESENT, "clusters": exporters, "conditions": now}
            if not (await self._watched.imports.set_status(row, to_plain(status))).value.slice_objects:
                self._announced.add(row.group)

    async def _must_announce(self, row: Row[Import]) -> bool:
        """The CRD is asked, or each restart would write every import only to see the field dropped again."""
        if row.value.slice_objects == _PRESENT or row.group in self._announced:
            return False
        return await self._definition.stores_status(_SLICE_OBJECTS)

    async def _remove(self, key: str) -> None:
        watched = self._watched
        self._checker.adopt(key, {})
        self._announced.discard(key)
        for service in watched.services.rows(key):
            if service.name == names.derived_name(key.partition(".")[2]):
                await watched.services.delete(service)
        for each in watched.slices.rows(key):
            if each.value.cluster:
                await watched.slices.delete(each)
        for row in watched.imports.rows(key):
            await watched.imports.delete(row)
