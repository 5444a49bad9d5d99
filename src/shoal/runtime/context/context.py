"""What a reconciler can do. Every write through it is refused once the replica has lost the object."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import msgspec

from shoal.kube.client import Client
from shoal.kube.errors import NotServed, UnknownResource
from shoal.kube.models.codec import decode_like
from shoal.kube.resources import PODS, Json, Resource
from shoal.runtime.api.kinds import Condition, Kind, decoder, to_json
from shoal.runtime.api.outcomes import PermanentError
from shoal.runtime.cache.sources import resolve
from shoal.runtime.context import children, cleanup, reads
from shoal.runtime.context.changes import (
    changed_conditions,
    merge_conditions,
    patch_changes,
    same_spec,
    with_generation,
    without_nulls_in_lists,
)
from shoal.runtime.context.last_spec import last_spec
from shoal.runtime.context.primary import Primary
from shoal.units import Duration, seconds

_P = ParamSpec("_P")
_T = TypeVar("_T")
_List = list
Labels = str | Mapping[str, str] | None


class _Status(msgspec.Struct, gc=False):
    status: Any = None


class _Generation(msgspec.Struct, gc=False):
    generation: Any = None


class _Head(msgspec.Struct, gc=False):
    metadata: _Generation


_decode_status = msgspec.json.Decoder(_Status).decode
_decode_head = msgspec.json.Decoder(_Head).decode


def _generation(raw: bytes) -> int | None:
    generation: int | None = _decode_head(raw).metadata.generation
    return generation


def _of_client(verb: Callable[Concatenate[Client, _P], _T]) -> Callable[Concatenate["Context", _P], _T]:
    def call(self: "Context", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return verb(self.client, *args, **kwargs)

    call.__doc__ = verb.__doc__
    return call


class Context:
    """A reconciler's second argument, which reads and writes on behalf of the object being reconciled.

    Namespaces default to that object's. Reads of owned and watched kinds come from the cache, and other reads are
    requests. Every write is refused once the reconcile has ended or the replica has lost the object, so do not
    keep a context.

    A manifest, patch or status may be a dict, a `Struct`, a pydantic model, or a model of the `kubernetes` or
    `kubernetes_asyncio` client. Those clients cannot tell None from unset, so their None never removes a field.
    In a pydantic model, only a None that you set does, and a `SecretStr` is written with its real value.
    """

    __slots__ = ("_primary",)

    def __init__(self, primary: Primary) -> None:
        self._primary = primary

    @property
    def member(self) -> str:
        """This replica's name."""
        return self._primary.wiring.member

    @property
    def epoch(self) -> int:
        """A fencing token that grows each time the object changes hands. An outside system can refuse lower ones."""
        return self._primary.epoch

    @property
    def attempt(self) -> int:
        """1, and one more for each failure since the last success. A handover starts the count again."""
        return self._primary.attempt

    @property
    def last_spec(self) -> Any:
        """With `remember=True`, the spec that this controller last reconciled without failing, or at first None.

        It is stored as JSON in the annotation `reconciled.shoal.dev/<operator>.<controller>`, which costs one write
        for each change. A replica that dies before that write sees the same change again. A spec over 100 KiB is a
        permanent error.
        """
        if not self._primary.wiring.declaration.remember:
            raise PermanentError("ctx.last_spec needs @operator.reconcile(..., remember=True)")
        return last_spec(self._primary)

    @property
    def log(self) -> logging.Logger:
        """A logger named for the controller. Any logger's lines name the object during a reconcile."""
        return logging.getLogger(self._primary.wiring.manager)

    @property
    def client(self) -> Client:
        """The API itself, for anything else. It defaults to this object's namespace, if it has one.

        Its writes bypass the caches, and trigger watches as anyone's do.
        """
        primary = self._primary

        def guard() -> None:
            primary.guard()
            # The write may be to the primary itself, so stop trusting the cached copy.
            if primary.key in primary.wiring.cache.entries:
                primary.wiring.cache.doubted.add(primary.key)

        return primary.wiring.client.guarded(guard, primary.meta.namespace)

    def check(self) -> None:
        """Raises once this reconcile may no longer write. Call it just before a write to another system."""
        self._primary.guard()

    async def sleep(self, duration: Duration) -> None:
        """Waits for `duration`. In a plain `def`, it is the one wait that ends as soon as the call is stopped."""
        await asyncio.sleep(seconds(duration))

    async def apply(self, obj: _T, *, owned: bool = True, adopt: bool = False) -> _T:
        """Makes `obj` a child of this object by server-side apply, and returns the server's copy in the same class.

        It fills in the namespace, the owner reference and the bucket label. It sends nothing if nothing would change.
        A child in another namespace is tracked by an annotation, and its kind must be in `owns=`. Timers and daemons
        cannot make those. In a namespace that is being deleted, a child that cannot be created is skipped.

        - With `owned=False` the object gets no owner, and your fields are added to whatever is there.
        - `adopt=True` takes over an existing object that nothing controls. With `owned=False`, it overwrites values
          that someone else has set. Without it, either is a `PermanentError`.
        """
        raw = await children.apply(self._primary, to_json(obj), owned, adopt)
        return self._decode_like(obj, raw)

    async def prune(self) -> None:
        """Deletes the children that this controller applied earlier, but has not applied in this reconcile.

        Call it after the last `apply`. It covers the kinds in `owns=`. An `apply` that the server refused still
        counts, so catching that error does not get the existing child deleted.
        """
        await children.prune(self._primary)
        await cleanup.drop_idle_finalizer(self._primary)

    async def put(self, obj: _T) -> _T:
        """Creates an object, or replaces the version that it carries. `Conflict` if the server has another.

        Use it when the write is right only if the object is still as you read it. It sets no owner.
        """
        raw = await children.put(self._primary, to_json(obj, keep_nulls=True))
        return self._decode_like(obj, raw)

    async def set_status(self, fields: object = None, *conditions: Condition) -> None:
        """Merges `fields`, a dict or a typed status, and sets `conditions`, in one write or none.

        None removes a field, and a list is replaced whole. If the CRD lacks a field, the rest is written and an
        error names it. For a kind with no status subresource, Shoal keeps `observedGeneration` current.
        """
        primary = self._primary
        given = {} if fields is None else without_nulls_in_lists(to_json(fields, keep_nulls=True))
        if not isinstance(fields, dict) and "conditions" in given:
            # A typed status carries the conditions that it was read with, which must not undo later ones.
            seen = (_decode_status(primary.seen.raw).status or {}).get("conditions") or []
            conditions = (*changed_conditions(seen, given.pop("conditions") or []), *conditions)

        def make(raw: bytes) -> Json | None:
            status = _decode_status(raw).status or {}
            patch, counted = given, not primary.wiring.status_subresource
            generation = _generation(primary.seen.raw) if conditions or counted else None
            if counted and generation and same_spec(primary.seen.raw, raw):
                # Only writes of the status have raised the generation, so the latest has been observed too.
                patch, generation = with_generation(patch, generation, _generation(raw)), _generation(raw)
            if conditions:
                current = patch.get("conditions") or status.get("conditions") or []
                patch = patch | {"conditions": merge_conditions(current, conditions, generation)}
            if not patch_changes(status, patch):
                return None
            if counted and (now := _generation(raw)):
                # With no subresource this write raises the generation, which must not outdate what is current.
                kept = {key: status[key] for key in ("observedGeneration", "conditions") if key in status}
                patch = with_generation(kept | patch, now, now + 1)
            return {"status": patch}

        await primary.patch(make, status=True)

    async def set_condition(
        self, type: str, status: bool | None, reason: str = "", message: str = ""
    ) -> None:
        """Sets one condition. A `status` of None stands for Unknown. The time and generation are filled in."""
        text: Literal["True", "False", "Unknown"] = (
            "Unknown" if status is None else "True" if status else "False"
        )
        await self.set_status(None, Condition(type, text, reason, message))

    async def patch(self, patch: object) -> None:
        """Merges `patch` into the object itself: its labels, annotations or spec.

        Nothing is sent if nothing would change. After a change to the spec, the object is reconciled once more.
        """
        primary, given = self._primary, without_nulls_in_lists(to_json(patch, keep_nulls=True))
        await primary.patch(
            lambda raw: dict(given) if patch_changes(msgspec.json.decode(raw), given) else None
        )
        primary.again |= _generation(primary.entry.raw) != _generation(primary.seen.raw)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Records an Event on the object, of type Warning if `warning` is true. A failure is only logged.

        A repeated Event is counted, and written at most every 30 s. Past ten messages for one reason in ten minutes,
        the rest share one Event. A message is cut at 1,024 characters.
        """
        self._primary.guard()
        self._primary.record_event(str(reason), str(message), warning)

    async def installed(self, kind: Kind) -> bool:
        """Whether the server has `kind`. It costs no request for an optional kind, named as you declared it.

        While an optional kind is absent, reads find nothing, and `apply` and `put` fail and are retried.
        """
        wiring = self._primary.wiring
        if any(each.kind == kind for each in wiring.declaration.related):
            return not self._is_absent(kind)
        await wiring.client.discovery.refresh()  # Nothing else would notice its removal.
        try:
            await self._resolve(kind)
        except UnknownResource:
            return False
        return True

    @overload
    async def get(self, kind: type[_T], name: str, namespace: str | None = None) -> _T | None: ...
    @overload
    async def get(self, kind: str, name: str, namespace: str | None = None) -> Json | None: ...
    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Any:
        """The object of that kind and name, or None. It costs no request for watched kinds and your own children."""
        raw = await self._using(
            kind, lambda it: reads.get(self._primary, it, self._namespace(it, namespace, name), name)
        )
        return None if raw is None else self._decode(kind, raw)

    @overload
    async def list(
        self, kind: type[_T], namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> _List[_T]: ...
    @overload
    async def list(
        self, kind: str, namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> _List[Json]: ...
    async def list(
        self, kind: Kind, namespace: str | None = None, *, labels: Labels = None, fields: str = ""
    ) -> _List[Any]:
        """The objects that match `labels` and `fields`: in this object's namespace, in another, or with `""` in all.

        It costs no request for a watched kind, unless you give `fields` that the watch does not have.
        """
        found = await self._using(
            kind, lambda it: reads.find(self._primary, it, self._namespace(it, namespace), labels, fields)
        )
        return [self._decode(kind, raw) for raw in found or ()]

    @overload
    async def lookup(self, kind: type[_T], index: str, value: str) -> _List[_T]: ...
    @overload
    async def lookup(self, kind: str, index: str, value: str) -> _List[Json]: ...
    async def lookup(self, kind: Kind, index: str, value: str) -> _List[Any]:
        """The objects of a watched kind that the `index` of that name, from `Watch(indexes=...)`, has under `value`."""

        async def look(resource: Resource) -> _List[bytes]:
            return reads.lookup(self._primary, resource, index, value)

        return [self._decode(kind, raw) for raw in await self._using(kind, look) or ()]

    @overload
    async def children(self, kind: type[_T]) -> _List[_T]: ...
    @overload
    async def children(self, kind: str) -> _List[Json]: ...
    async def children(self, kind: Kind) -> _List[Any]:
        """This object's children of a kind in `owns=`."""
        found = await self._using(kind, lambda it: reads.children(self._primary, it))
        return [self._decode(kind, raw) for raw in found or ()]

    async def delete(self, kind: Kind, name: str, namespace: str | None = None) -> bool:
        """Deletes an object. False if it was not there."""
        deleted = await self._using(
            kind,
            lambda it: children.delete(self._primary, it, f"{self._namespace(it, namespace, name)}/{name}"),
        )
        return bool(deleted)

    async def evict(self, pod: str, namespace: str | None = None, *, uid: str | None = None) -> bool:
        """Evicts a pod, as `Client.evict` does. For a cluster-scoped object such as a Node, give the `namespace`."""
        return await self.client.evict(pod, self._namespace(PODS, namespace, pod), uid=uid)

    def _decode(self, kind: Kind, raw: bytes) -> Any:
        children.note_bucket_labels(self._primary, raw)
        return decoder(kind)(raw)

    def _decode_like(self, obj: _T, raw: bytes) -> _T:
        result: _T = decode_like(
            obj, raw, partial(self._decode, "" if isinstance(obj, Mapping) else type(obj))
        )
        return result

    scale = _of_client(Client.scale)
    """`await ctx.scale(resource, name, replicas)` sets a workload's replicas, as `Client.scale` does."""
    token = _of_client(Client.token)
    """`await ctx.token(account)` requests a service account's token, as `Client.token` does."""
    logs = _of_client(Client.logs)
    """`await ctx.logs(pod)` returns a container's log, as `Client.logs` does."""
    follow_logs = _of_client(Client.follow_logs)
    """`async for line in ctx.follow_logs(pod)` follows a container's log, as `Client.follow_logs` does."""
    exec = _of_client(Client.exec)
    """`await ctx.exec(pod, command)` runs a command in a container, as `Client.exec` does."""
    port_forward = _of_client(Client.port_forward)
    """`async with ctx.port_forward(pod, port) as (host, port)` reaches a pod, as `Client.port_forward` does."""

    async def _using(self, kind: Kind, act: Callable[[Resource], Awaitable[_T]]) -> _T | None:
        """None for an optional kind that is not installed."""
        wiring = self._primary.wiring
        if self._is_absent(kind):
            return None
        try:
            named = kind if isinstance(kind, str) else await self._resolve(kind)
            return await wiring.client.using(named, act)
        except (UnknownResource, NotServed):
            if any(each.optional and each.kind == kind for each in wiring.declaration.related):
                return None
            raise

    def _is_absent(self, kind: Kind) -> bool:
        return any(declared.kind == kind for declared in self._primary.wiring.absent)

    async def _resolve(self, kind: Kind) -> Resource:
        return await resolve(self._primary.wiring.client, kind)

    def _namespace(self, resource: Resource, namespace: str | None, name: str = "") -> str:
        if not resource.namespaced:
            return ""
        namespace = self._primary.meta.namespace if namespace is None else namespace
        if name and not namespace:
            raise PermanentError(
                f"{resource.kind} {name} needs a namespace, and this object has none to lend"
            )
        return namespace
