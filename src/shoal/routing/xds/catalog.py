"""Services and their EndpointSlices, kept as bytes: only those that a client asks for are ever decoded."""

from collections.abc import Callable, Sequence

import msgspec

from shoal.kube.client import Client, Query
from shoal.kube.reflector import Reflector
from shoal.kube.resources import SERVICES, SLICES, Json, Meta, Resource
from shoal.names import SERVICE_NAME


class _Shelf:
    """A sink that files each object under the key of its Service."""

    def __init__(self, service_of: Callable[[Meta], str], changed: Callable[[str], None]) -> None:
        self.listed = False
        self._service_of = service_of
        self._changed = changed
        self._objects: dict[str, dict[str, bytes]] = {}
        self._services: dict[str, str] = {}

    def of(self, service: str) -> list[Json]:
        return [msgspec.json.decode(raw) for _, raw in sorted(self._objects.get(service, {}).items())]

    def put(self, meta: Meta, raw: msgspec.Raw) -> None:
        service, content = self._service_of(meta), bytes(raw)
        if self._services.get(meta.key, service) != service:
            self._drop(meta.key)
        self._services[meta.key] = service
        objects = self._objects.setdefault(service, {})
        if objects.get(meta.key) != content:
            objects[meta.key] = content
            self._changed(service)

    def remove(self, meta: Meta) -> None:
        self._drop(meta.key)

    def sweep(self, listed: set[str], version: int) -> None:
        self.listed = True
        for key in self._services.keys() - listed:
            self._drop(key)

    def forget(self) -> None:
        """Versions are never compared here, and what is known is served until the next list replaces it."""

    def _drop(self, key: str) -> None:
        if (service := self._services.pop(key, None)) is not None:
            del self._objects[service][key]
            if not self._objects[service]:
                del self._objects[service]
            self._changed(service)


class Catalog:
    """`changed` gets the key of a Service, `namespace/name`, when it or one of its slices changes."""

    def __init__(self, client: Client, namespaces: Sequence[str], changed: Callable[[str], None]) -> None:
        self.reflectors: list[Reflector] = []
        self._shelves: dict[tuple[Resource, str], _Shelf] = {}
        for namespace in dict.fromkeys(namespaces or [""]):
            for query, service_of in (
                (Query(SERVICES, namespace), _own_key),
                (Query(SLICES, namespace, labels=SERVICE_NAME), _labelled_key),
            ):
                shelf = self._shelves[query.resource, namespace] = _Shelf(service_of, changed)
                self.reflectors.append(Reflector(client, query, shelf))

    @property
    def listed(self) -> bool:
        return all(shelf.listed for shelf in self._shelves.values())

    @property
    def problem(self) -> str:
        return next((str(each.problem) for each in self.reflectors if each.problem), "")

    def service(self, key: str) -> Json | None:
        return next(iter(self._find(SERVICES, key)), None)

    def slices(self, key: str) -> list[Json]:
        return self._find(SLICES, key)

    def _find(self, resource: Resource, key: str) -> list[Json]:
        shelf = self._shelves.get((resource, key.partition("/")[0])) or self._shelves.get((resource, ""))
        return shelf.of(key) if shelf else []


def _own_key(meta: Meta) -> str:
    return meta.key


def _labelled_key(meta: Meta) -> str:
    return f"{meta.namespace}/{(meta.labels or {}).get(SERVICE_NAME, '')}"
