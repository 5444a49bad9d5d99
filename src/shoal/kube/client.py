"""The verbs of the Kubernetes API."""

import copy
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Literal, Self, TypeVar, overload
from urllib.parse import urlencode

import msgspec

from shoal.errors import InputError
from shoal.kube.config.kubeconfig import Config, load_config
from shoal.kube.discovery import Discovery
from shoal.kube.errors import (
    NotFound,
    NotServed,
    ServerError,
    TooManyRequests,
    UnknownResource,
    api_error,
    read_answer,
)
from shoal.kube.http.transport import Transport
from shoal.kube.http.warnings import log_once, read_warnings, unknown_field
from shoal.kube.json_values import to_manifest
from shoal.kube.lists import PAGE_SIZE, ListMeta, ListReader, Page, next_page_size
from shoal.kube.models.codec import decode_like, decoder_of, encode
from shoal.kube.nesting import check_whole, limit_depth
from shoal.kube.resources import Json, Resource
from shoal.kube.subresources import SubresourceVerbs
from shoal.kube.throttling import on_throttle

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

_THROTTLE_RETRIES = 10
_LONGEST_RETRY_AFTER = 30.0
_PATCH_TYPES = {
    "merge": MERGE_PATCH,
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_METHODS = {
    "get": "GET",
    "list": "GET",
    "create": "POST",
    "update": "PUT",
    "patch": "PATCH",
    "delete": "DELETE",
}
# JSON may hold these as they are. YAML, as which the server reads an apply, refuses them or takes them for
# line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

Guard = Callable[[], None]
_T = TypeVar("_T")


class Query(msgspec.Struct, frozen=True):
    """A set of objects to list or watch."""

    resource: Resource
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    @property
    def key_prefix(self) -> str:
        """What the keys of these objects start with."""
        return f"{self.namespace}/" if self.namespace and self.resource.namespaced else ""

    def url(self, **parameters: object) -> str:
        parameters = {"labelSelector": self.labels, "fieldSelector": self.fields, **parameters}
        query = urlencode({name: value for name, value in parameters.items() if value}, safe=",()")
        return f"{self.resource.path(self.namespace)}?{query}"

    def narrowed(self, labels: str) -> "Query":
        return msgspec.structs.replace(self, labels=",".join(filter(None, (self.labels, labels))))


@cache
def _headers(accept: str, content_type: str | None) -> Mapping[str, str]:
    return {"Accept": accept, "Content-Type": content_type} if content_type else {"Accept": accept}


class Client(SubresourceVerbs):
    """One event loop's connection to an API server. A `resource` is a name as kubectl takes it.

        async with shoal.Client(shoal.load_config(context="staging")) as client:
            pods = await client.list("pods", "web", labels="app=shop")

    Objects are dicts, but `create`, `replace` and `apply` also take a typed object and return its class. A failure
    raises `KubeError`. A request may take `timeout` seconds. After a 429 the client waits as the server asks, up to
    30 s and ten times. Only half of a controller's workers wait so at once, and the others get the error.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        user_agent: str = "shoal",
        timeout: float = 60.0,
    ) -> None:
        self.config = config or load_config()
        self.namespace = self.config.namespace
        """For a request about one object that names none."""
        self.timeout = timeout
        self.transport = Transport(self.config, user_agent=user_agent)
        self.discovery = Discovery(self._discover)
        self._guard: Guard | None = None

    def guarded(self, guard: Guard, namespace: str = "") -> "Client":
        """This client, on the same connections, but calling `guard` before each write: it may raise to stop it."""
        borrowed = copy.copy(self)
        borrowed._guard, borrowed.namespace = guard, namespace or self.namespace
        return borrowed

    async def close(self) -> None:
        """Closes the connections, as leaving `async with` does."""
        if self._guard is None:  # The connections of a guarded client are not its own.
            await self.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call(
        self,
        verb: str,
        subject: object,
        url: str,
        body: bytes | None = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        guard: Guard | None = None,
        dropped: Callable[[str], None] | None = None,
        consume: Callable[[bytes], None] | None = None,
    ) -> bytes:
        """One request, undecoded. Errors read "cannot `verb` `subject`: ...".

        `dropped` is told of each field that the server did not know. Other warnings are logged once.
        `consume` takes the answer piece by piece, as the server sent it. Otherwise the answer is returned,
        within the depth that `shoal.kube.nesting` allows.
        """
        method = _METHODS[verb]
        headers = _headers(accept, None if body is None else content_type)
        guard = None if method == "GET" else guard or self._guard
        if body is not None:
            body = check_whole(f"{verb} {subject}", body)
            body = _as_yaml(body) if content_type == APPLY_PATCH else body
        retries = 0
        while True:
            reply = await self.transport.request(
                method, url, headers=headers, body=body, timeout=self.timeout, guard=guard, consume=consume
            )
            for warning in read_warnings(reply.warnings) if reply.warnings else ():
                if dropped and (field := unknown_field(warning)):
                    dropped(field)
                else:
                    log_once(warning)
            if reply.status < 300:
                return limit_depth(reply.body) if reply.body.startswith(b"{") else reply.body
            error = api_error(f"{verb} {subject}", reply.status, reply.body)
            if isinstance(error, NotServed):
                self.discovery.invalidate()
            if not isinstance(error, TooManyRequests):
                raise error
            # A 429 was refused before it had any effect, so even a write can be sent again.
            error.retry_after = min(reply.retry_after or 1.0, _LONGEST_RETRY_AFTER)
            if retries == _THROTTLE_RETRIES or not await on_throttle.get()(error.retry_after):
                raise error
            retries += 1

    async def scan(
        self, query: Query, take: Callable[[msgspec.Raw], None], first: Mapping[str, str] | None = None
    ) -> str:
        """Gives `take` each item of a list as it arrives, and returns the list's version.

        `first` are parameters of the first request alone.
        """
        items = size = 0

        def counted(raw: msgspec.Raw) -> None:
            nonlocal items, size
            # For metadata the server still loads whole objects, which may be ten times as large.
            items, size = items + 1, size + len(raw) * (10 if query.metadata_only else 1)
            take(raw)

        metadata = await self._page(query, first or {}, PAGE_SIZE, counted)
        while metadata.next:
            metadata = await self._page(
                query, {"continue": metadata.next}, next_page_size(items, size), counted
            )
        return metadata.version

    async def pages(
        self, query: Query, first: Mapping[str, str] | None = None, size: int = PAGE_SIZE
    ) -> AsyncGenerator[Page, None]:
        """A list, page by page. A whole page is in memory at once: use `scan` for objects that may be large."""
        parameters = first or {}
        while True:
            items: list[msgspec.Raw] = []
            metadata = await self._page(query, parameters, size, items.append)
            yield Page(metadata, items)
            if not metadata.next:
                return
            parameters = {"continue": metadata.next}

    async def _page(
        self, query: Query, parameters: Mapping[str, str], size: int, take: Callable[[msgspec.Raw], None]
    ) -> ListMeta:
        reader = ListReader()

        def consume(chunk: bytes) -> None:
            for raw in reader.feed(chunk):
                take(raw)

        accept = METADATA_LIST if query.metadata_only else JSON
        await self.call(
            "list", query.resource, query.url(limit=size, **parameters), accept=accept, consume=consume
        )
        try:
            rest = reader.finish()
        except msgspec.DecodeError as error:
            raise ServerError(
                f"cannot list {query.resource}: the answer is not a list: {error}", 502
            ) from None
        for raw in rest.items or ():
            take(raw)
        return rest.metadata

    async def read(self, resource: Resource, key: str, accept: str = JSON) -> bytes | None:
        """The object `namespace/name`, undecoded, or None if there is none."""
        namespace, _, name = key.partition("/")
        try:
            return await self.call("get", f"{resource} {name}", resource.path(namespace, name), accept=accept)
        except NotServed:
            raise
        except NotFound:
            return None

    async def get(
        self, resource: Resource | str, name: str, namespace: str | None = None, *, subresource: str = ""
    ) -> Json:
        """One object, by default from the client's namespace. Raises `NotFound` if there is none."""
        return await self.using(resource, lambda found: self._one("get", found, namespace, name, subresource))

    async def list(
        self, resource: Resource | str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Json]:
        """Every object that matches the selectors `labels` and `fields`. With no `namespace`, from all of them."""

        async def read(found: Resource) -> list[Json]:
            kind = {"apiVersion": found.api_version, "kind": found.kind}  # Built-in kinds' items lack these.
            objects: list[Json] = []
            query = Query(found, namespace, labels, fields)
            await self.scan(query, lambda raw: objects.append(kind | msgspec.json.decode(raw)))
            return objects

        return await self.using(resource, read)

    @overload
    async def create(self, obj: Json) -> Json: ...
    @overload
    async def create(self, obj: _T) -> _T: ...
    async def create(self, obj: Any) -> Any:
        """Creates an object, and returns it as stored. Raises `Conflict` if the name is taken."""
        resource, namespace = await self._locate(body := _manifest(obj))
        return _like(obj, await self._one("create", resource, namespace, None, body=body))

    @overload
    async def replace(self, obj: Json, *, subresource: str = "") -> Json: ...
    @overload
    async def replace(self, obj: _T, *, subresource: str = "") -> _T: ...
    async def replace(self, obj: Any, *, subresource: str = "") -> Any:
        """Replaces an object. Raises `Conflict` if it has changed since the version that `obj` carries."""
        resource, namespace = await self._locate(body := _manifest(obj))
        return _like(obj, await self._one("update", resource, namespace, _name(body), subresource, body))

    async def patch(
        self,
        resource: Resource | str,
        name: str,
        patch: object,
        namespace: str | None = None,
        *,
        type: Literal["merge", "json", "strategic"] = "merge",
        subresource: str = "",
    ) -> Json:
        """Patches an object or its `subresource`, and returns it as stored. `type` is the patch's format."""
        return await self.using(
            resource,
            lambda found: self._one("patch", found, namespace, name, subresource, patch, _PATCH_TYPES[type]),
        )

    @overload
    async def apply(self, obj: Json, *, manager: str, force: bool = True, subresource: str = "") -> Json: ...
    @overload
    async def apply(self, obj: _T, *, manager: str, force: bool = True, subresource: str = "") -> _T: ...
    async def apply(self, obj: Any, *, manager: str, force: bool = True, subresource: str = "") -> Any:
        """Server-side apply as the field `manager`. With `force`, it takes over fields that others have set."""
        resource, namespace = await self._locate(body := _manifest(obj))
        query = "?" + urlencode({"fieldManager": manager, "force": str(force).lower()})
        stored = await self._one(
            "patch", resource, namespace, _name(body), subresource, body, APPLY_PATCH, query
        )
        return _like(obj, stored)

    async def delete(
        self,
        resource: Resource | str,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        version: str | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
    ) -> Json:
        """Deletes an object, if it still has any `uid` and `version` given. `propagation` is for its dependents."""
        options = {
            "propagationPolicy": propagation,
            "preconditions": {"uid": uid, "resourceVersion": version},
        }
        return await self.using(
            resource, lambda found: self._one("delete", found, namespace, name, body=options)
        )

    async def resolve(self, resource: Resource | str) -> Resource:
        return resource if isinstance(resource, Resource) else await self.discovery.resolve(resource)

    async def using(self, resource: Resource | str, act: Callable[[Resource], Awaitable[_T]]) -> _T:
        """Calls `act` with the resource. A name follows its kind when the server drops the version in use."""
        found = await self.resolve(resource)
        try:
            return await act(found)
        except NotServed:
            moved = found
            with suppress(UnknownResource):
                moved = await self.resolve(resource)
            if moved == found:
                raise
        return await act(moved)

    async def resource_of(self, obj: Json) -> Resource:
        api_version, kind = obj.get("apiVersion"), obj.get("kind")
        if not isinstance(api_version, str) or not isinstance(kind, str):
            raise InputError("an object needs apiVersion and kind")
        return await self.discovery.for_kind(api_version, kind)

    async def _locate(self, obj: Json) -> tuple[Resource, str | None]:
        return await self.resource_of(obj), (obj.get("metadata") or {}).get("namespace")

    async def _one(
        self,
        verb: str,
        resource: Resource,
        namespace: str | None,
        name: str | None,
        subresource: str = "",
        body: Any = None,
        content_type: str = JSON,
        query: str = "",
    ) -> Json:
        url = resource.path(namespace or self.namespace, name, subresource) + query
        encoded = None if body is None else encode(body)
        subject = f"{resource} {name}" if name else resource
        answer = await self.call(verb, subject, url, encoded, content_type=content_type)
        return read_answer(f"{verb} {subject}", answer)

    async def _discover(self, path: str, accept: str) -> bytes:
        return await self.call("get", f"the API's index {path}", path, accept=accept)


def _as_yaml(json: bytes) -> bytes:
    if json.isascii() and b"\x7f" not in json:
        return json
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.decode()).encode()


def _manifest(obj: object) -> Json:
    """A dict's other members may be models too, and are converted as it is encoded."""
    if isinstance(obj, dict) and isinstance(obj.get("metadata"), dict):
        return obj
    return to_manifest(obj, keep_nulls=isinstance(obj, dict))


def _like(obj: object, stored: Json) -> Any:
    cls: type = type(obj)
    return stored if isinstance(obj, dict) else decode_like(obj, encode(stored), decoder_of(cls, False))


def _name(obj: Json) -> str:
    name = (obj.get("metadata") or {}).get("name")
    if not isinstance(name, str):
        raise InputError(f"this {obj['kind']} needs metadata.name")
    return name
