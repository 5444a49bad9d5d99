"""One watch, reduced to values and grouped by service, and the writes that bring objects to such values."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import msgspec

from shoal.errors import ShoalError
from shoal.kube.client import Client, Query
from shoal.kube.errors import NotFound
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Raw, Store
from shoal.kube.resources import Json, Meta, read_meta

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class NameTaken(ShoalError):
    """Something else has made an object of that name."""


class Row(NamedTuple, Generic[_T]):
    namespace: str
    name: str
    uid: str
    version: str
    group: str
    value: _T


class Table(Informer, Generic[_T]):
    """`read` gives an object's group and value, or None to ignore it. `changed` gets a group, and two values."""

    def __init__(
        self,
        client: Client,
        query: Query,
        read: Callable[[Meta, Raw], tuple[str, _T] | None],
        changed: Callable[[str, _T | None, _T | None], None],
    ) -> None:
        self._resource, self._read, self._changed = query.resource, read, changed
        self._store: Store[Row[_T]] = Store(self._row, self._seen, lambda key, row: row.group)
        self.groups = self._store.groups
        super().__init__(client, query, self._store)
        self._altered: dict[str, tuple[_T, _T]] = {}
        """What was written and what was stored, where admission or an older schema made those differ."""

    @property
    def current(self) -> bool:
        return self.synced and not self.problem

    def rows(self, group: str) -> list[Row[_T]]:
        return list(self.groups.get(group, {}).values())

    def named(self, group: str) -> Mapping[str, _T]:
        return {row.name: row.value for row in self.rows(group)}

    def get(self, namespace: str, name: str) -> Row[_T] | None:
        return self._store.items.get(f"{namespace}/{name}")

    def value(self, namespace: str, name: str) -> _T | None:
        row = self.get(namespace, name)
        return row.value if row else None

    async def ensure(self, body: Json) -> Row[_T]:
        """Creates or replaces the object, unless it reads the same already."""
        raw = msgspec.json.encode(body)
        meta = read_meta(raw)
        wanted, found = self._row(meta, raw), self._store.items.get(meta.key)
        if wanted is None or meta.key in self._store.ignored or (found and found.group != wanted.group):
            raise NameTaken(f"the {self._resource.kind} {meta.key} exists, and is not the fleet's")
        if found and (
            found.value == wanted.value or self._altered.get(meta.key) == (wanted.value, found.value)
        ):
            return found
        stored = await self._write(body, meta.namespace, meta.name, found.version if found else "")
        self._altered.pop(meta.key, None)
        if stored.value != wanted.value:
            self._altered[meta.key] = wanted.value, stored.value
        return stored

    async def set_status(self, row: Row[_T], status: Json) -> Row[_T]:
        patch = {"metadata": {"resourceVersion": row.version}, "status": status}
        answer = await self._client.patch(
            self._resource, row.name, patch, row.namespace, subresource="status"
        )
        return self._store.learn(msgspec.json.encode(answer)) or row

    async def delete(self, row: Row[_T]) -> None:
        with suppress(NotFound):
            await self._client.delete(
                self._resource, row.name, row.namespace, uid=row.uid, version=row.version
            )

    async def _write(self, body: Json, namespace: str, name: str, version: str) -> Row[_T]:
        resource = self._resource
        body = body | {"apiVersion": resource.api_version, "kind": resource.kind}
        if version:
            body["metadata"] = body["metadata"] | {"resourceVersion": version}
        verb, path = (
            ("update", resource.path(namespace, name)) if version else ("create", resource.path(namespace))
        )
        answer = await self._client.call(
            verb, f"{resource} {namespace}/{name}", path, msgspec.json.encode(body)
        )
        if stored := self._store.learn(answer):
            return stored
        raise ShoalError(f"the {resource.kind} {namespace}/{name} was stored without the fleet's marks")

    def _row(self, meta: Meta, raw: Raw, old: object = None) -> Row[_T] | None:
        try:
            found = self._read(meta, raw)
        except msgspec.ValidationError as error:
            log.warning("ignoring the %s %s: %s", self._resource.kind, meta.key, error)
            return None
        return found and Row(meta.namespace, meta.name, meta.uid, meta.resource_version, *found)

    def _seen(self, key: str, old: Row[_T] | None, new: Row[_T] | None) -> None:
        if new is None:
            self._altered.pop(key, None)
        if old and not (new and new.group == old.group):
            self._changed(old.group, old.value, None)
            old = None
        if new:
            self._changed(new.group, old.value if old else None, new.value)
