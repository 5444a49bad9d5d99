"""The objects that the fleet has put on a member. Each kind is watched from when a workload first has one."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from shoal import Struct
from shoal.fleet.agent.health import Health, health_of
from shoal.fleet.agent.manifests import Ref, dig, is_extension
from shoal.kube.client import Client, Query
from shoal.kube.discovery import Discovery
from shoal.kube.errors import NotFound, UnknownResource
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Raw, Store
from shoal.kube.managed_fields import split_managed
from shoal.kube.resources import Json, Meta, Resource, read_meta

MANAGED = "fleet.shoal.dev/managed"
"""A label on every object that the agent applies."""
OWNER = "fleet.shoal.dev/assignment"
DIGEST = "fleet.shoal.dev/digest"
"""An annotation: the digest of what was last applied, without a Secret's values."""
SHARE = "fleet.shoal.dev/share"
"""An annotation: the share last applied. One write sets it and the replicas, so a crash cannot split them."""
MANAGER_PREFIX = "shoal-fleet-"
_CHECK_SECONDS = 10.0
_DEPARTURES = 10_000


def field_manager(owner: str) -> str:
    return MANAGER_PREFIX + hashlib.sha256(owner.encode()).hexdigest()[:12]


class Live(msgspec.Struct, frozen=True, gc=False):
    raw: bytes
    appliers: bytes
    uid: str
    owner: str
    template: int
    """A hash of its pod template, if it has one."""
    template_generation: int
    """The object has had that template since this generation, or longer."""
    health: Health | None = None
    """Only a custom object has this."""

    def decoded(self) -> Json:
        obj: Json = msgspec.json.decode(self.raw)
        return obj

    def fields_of(self, owner: str) -> Json | None:
        fields: Json | None = msgspec.json.decode(self.appliers or b"{}").get(field_manager(owner))
        return fields

    def belongs_to(self, owner: str) -> bool:
        """If an unseen edit dropped the owner annotation, the field manager still shows the owner."""
        return self.owner == owner if self.owner else self.fields_of(owner) is not None


class _Meta(Struct):
    generation: int = 0
    annotations: dict[str, str] | None = None


class _Head(Struct):
    metadata: _Meta


class _Templated(Struct):
    template: msgspec.Raw = msgspec.Raw()


class _Part(Struct):
    spec: _Templated = msgspec.field(default_factory=_Templated)


def live_of(resource: Resource, meta: Meta, raw: Raw, old: Live | None) -> Live:
    compact, appliers = split_managed(resource, raw, applied=True)
    head = msgspec.json.decode(compact, type=_Head).metadata
    template, health = 0, None
    if resource.group == "apps":
        template = hash((meta.uid, bytes(msgspec.json.decode(compact, type=_Part).spec.template)))
    elif is_extension(resource.group):
        obj = msgspec.json.decode(compact)
        template = hash((meta.uid, msgspec.json.encode(dig(obj, "spec", "template"))))
        health = health_of(obj, old.health if old and old.uid == meta.uid else None, datetime.now(UTC))
    since = old.template_generation if old and old.template == template else head.generation
    owner = (head.annotations or {}).get(OWNER) or (old.owner if old and old.uid == meta.uid else "")
    return Live(compact, appliers, meta.uid, owner, template, since, health)


async def resource_of(discovery: Discovery, ref: Ref) -> Resource | None:
    """The kind's resource, in another version if that of `ref` is no longer served. None if it has gone."""
    with suppress(UnknownResource):
        return await discovery.for_kind(ref.api_version, ref.kind)
    with suppress(UnknownResource):
        resource = await discovery.resolve(f"{ref.kind}.{ref.group}" if ref.group else ref.kind)
        # Discovery may have guessed another kind for a misspelt one, which was never written.
        if (resource.group, resource.kind) == (ref.group, ref.kind):
            return resource
    return None


class ManagedObjects:
    def __init__(
        self,
        client: Client,
        wake: Callable[[str], None],
        start: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._client = client
        self._wake = wake
        self._start = start
        self._stores: dict[Resource, Store[Live]] = {}
        self._informers: dict[Resource, Informer] = {}
        self._departed: dict[str, str] = {}
        """Owners by UID, of objects that left a watch. `kubectl replace` can strip one of every mark."""

    async def find(self, resource: Resource, namespace: str, name: str) -> Live | None:
        """Reads the cache once the kind is listed, and then may miss an object that is not the fleet's."""
        store = self._store(resource)
        if self._informers[resource].synced:
            return store.items.get(f"{namespace if resource.namespaced else ''}/{name}")
        return await self.fetch(resource, namespace, name)

    async def fetch(self, resource: Resource, namespace: str, name: str) -> Live | None:
        try:
            raw = await self._client.call("get", f"{resource} {name}", resource.path(namespace, name))
        except NotFound:
            return None
        return self.learn(resource, raw)

    def learn(self, resource: Resource, raw: bytes) -> Live:
        meta = read_meta(raw)
        if MANAGED in (meta.labels or ()):
            live = self._store(resource).learn(raw)
            assert live
            return live
        # Not cached: without the label, the watch would never report the object's deletion.
        live = live_of(resource, meta, raw, self._store(resource).items.get(meta.key))
        return msgspec.structs.replace(live, owner=live.owner or self._departed.get(meta.uid, ""))

    def owner_of(self, part: str) -> str:
        kind, _, key = part.partition("/")
        for resource, store in self._stores.items():
            if resource.kind == kind and key in store.items:
                return store.items[key].owner
        return ""

    def _store(self, resource: Resource) -> Store[Live]:
        if resource not in self._stores:
            store = self._stores[resource] = Store(partial(live_of, resource), self._changed)
            self._informers[resource] = Informer(self._client, Query(resource, labels=MANAGED), store)
            self._start(self._follow(resource))
        return self._stores[resource]

    async def _follow(self, resource: Resource) -> None:
        """Runs the kind's informer until the member stops serving the kind."""
        informer = self._informers[resource]
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(informer.run())
            while not isinstance(informer.problem, NotFound):
                await asyncio.sleep(_CHECK_SECONDS)
            watching.cancel()
        del self._informers[resource]
        self._stores.pop(resource).clear()

    def _changed(self, key: str, old: Live | None, new: Live | None) -> None:
        if old and not new:
            self._departed[old.uid] = old.owner
            if len(self._departed) > _DEPARTURES:
                del self._departed[next(iter(self._departed))]
        for owner in {live.owner for live in (old, new) if live and live.owner}:
            self._wake(owner)
