"""The namespace on one of the two clusters, and the marked writes by which a fence knows the move's own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec

from shoal.errors import ShoalError
from shoal.kube.client import JSON, MERGE_PATCH, Client, Query
from shoal.kube.errors import NotFound, UnknownResource, read_answer
from shoal.kube.resources import Json, Resource

MANAGER = "shoal-move"

# Admission sees a request's user and options, but no header. The user alone would not do: an operator may run as
# the same administrator. The field manager is taken too, since a copy is created under its original's.
IS_MARKED = (
    "request.operation == 'DELETE' ? "
    "request.options.?gracePeriodSeconds.orValue(1) == 0 && request.options.?preconditions.?resourceVersion.hasValue()"
    " : request.options.?fieldValidation.orValue('') == 'Ignore'"
)

_READ_ONLY_GROUPS = {"metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"}
_EVENTS = {"events", "events.events.k8s.io"}


def is_skipped(resource: Resource, skip: Collection[str]) -> bool:
    return str(resource) in skip or resource.group in skip


def _as_go_writes(body: Any) -> bytes:
    """A ControllerRevision's data is stored and compared as bytes. Spelled otherwise, it starts a rollout."""
    data = msgspec.json.encode(body)
    for character in "<>&\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data


@dataclass(frozen=True)
class Side:
    name: str
    """The kubeconfig's context."""
    client: Client
    namespace: str

    async def silent_groups(self) -> set[str]:
        """The API groups that may hold objects, and do not answer."""
        return (await self.client.discovery.deletable())[1] - _READ_ONLY_GROUPS

    async def kinds(self, skip: Collection[str], *, everything: bool = False) -> list[Resource]:
        """Every namespaced kind that can hold objects, but Events. Raises if one that is not skipped is silent.

        With `everything`, the skipped kinds are among them.
        """
        kinds, unanswered = await self.client.discovery.deletable()
        if silent := sorted(unanswered - _READ_ONLY_GROUPS - set(skip)):
            raise ShoalError(
                f"the API {', '.join(silent)} on {self.name} does not answer, so its objects cannot be seen. "
                f"Repair or delete its APIService, or go on without it: --skip {silent[0]}"
            )
        return [
            kind
            for kind in kinds
            if kind.namespaced
            and str(kind) not in _EVENTS
            and kind.group not in unanswered
            and (everything or not is_skipped(kind, skip))
        ]

    async def serves(self, resource: Resource) -> bool:
        try:
            await self.client.discovery.for_kind(resource.api_version, resource.kind)
        except UnknownResource:
            return False
        return True

    async def get(self, resource: Resource, name: str) -> Json | None:
        """None also if the kind is not served."""
        try:
            return await self.client.get(resource, name, self.namespace)
        except NotFound:
            return None

    async def each(
        self, resource: Resource, take: Callable[[Json], None], *, everywhere: bool = False
    ) -> None:
        """Gives `take` the namespace's objects, or the whole cluster's, one at a time."""
        query = Query(resource, None if everywhere else self.namespace)
        await self.client.scan(query, lambda raw: take(msgspec.json.decode(raw)))

    async def create(self, resource: Resource, body: Json, manager: str = MANAGER, dry: bool = False) -> Json:
        return await self._write("create", resource, body["metadata"]["name"], "", body, manager, dry)

    async def update(self, resource: Resource, body: Json, manager: str = MANAGER, part: str = "") -> Json:
        return await self._write("update", resource, body["metadata"]["name"], part, body, manager)

    async def patch(self, resource: Resource, name: str, body: Json, dry: bool = False) -> Json:
        return await self._write("patch", resource, name, "", body, MANAGER, dry)

    async def delete(self, resource: Resource, obj: Json, propagation: str = "Background") -> None:
        metadata = obj["metadata"]
        options = {
            "gracePeriodSeconds": 0,
            "propagationPolicy": propagation,
            "preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
        }
        path = resource.path(self.namespace, metadata["name"])
        subject = f"{resource} {metadata['name']} on {self.name}"
        await self.client.call("delete", subject, path, msgspec.json.encode(options))

    async def _write(
        self, verb: str, resource: Resource, name: str, part: str, body: Any, manager: str, dry: bool = False
    ) -> Json:
        query = {"fieldValidation": "Ignore", "fieldManager": manager} | ({"dryRun": "All"} if dry else {})
        path = resource.path(self.namespace, None if verb == "create" else name, part)
        subject = f"{resource} {name} on {self.name}"
        answer = await self.client.call(
            verb,
            subject,
            f"{path}?{urlencode(query)}",
            _as_go_writes(body),
            content_type=MERGE_PATCH if verb == "patch" else JSON,
        )
        return read_answer(f"{verb} {subject}", answer)
