"""Owner references that cross the namespace's edge."""

from collections.abc import Collection

import msgspec

from shoal.errors import ShoalError
from shoal.gateway.moving.side import Side, is_skipped
from shoal.kube.cleanup import for_each
from shoal.kube.client import Query
from shoal.kube.errors import UnknownResource
from shoal.kube.resources import NAMESPACES, Json, Resource, read_meta


class OwnerStays(ShoalError):
    """The destination's garbage collector would delete an object that the origin's keeps."""


async def outside_owner(
    origin: Side, destination: Side, skip: Collection[str], dependent: str, owner: Json
) -> str | None:
    """The uid of the destination's cluster-scoped object of that name. None if the owner moves, or is gone."""
    found = await find_owner(origin, owner)
    if found is None or (found.namespaced and not is_skipped(found, skip)):
        return None
    owned = f"{dependent} is owned by {found} {owner['name']}"
    if found.namespaced:
        raise OwnerStays(f"{owned}, which --skip leaves behind: remove the owner reference")
    # A Node of the same name is another machine.
    there = None if found.kind == "Node" else await destination.get(found, owner["name"])
    if there is None:
        raise OwnerStays(
            f"{owned}, which is outside the namespace and not on {destination.name}: create that there, or "
            "remove the owner reference"
        )
    return str(there["metadata"]["uid"])


async def find_owner(side: Side, owner: Json) -> Resource | None:
    """The owner's kind, if the owner exists where the garbage collector would look."""
    try:
        kind = await side.client.discovery.for_kind(owner["apiVersion"], owner["kind"])
    except UnknownResource:
        return None
    found = await side.get(kind, owner["name"])
    return kind if found and found["metadata"]["uid"] == owner["uid"] else None


async def outside_dependents(side: Side, skip: Collection[str]) -> list[str]:
    """The cluster-scoped objects that the garbage collector would delete with the Namespace."""
    if (namespace := await side.get(NAMESPACES, side.namespace)) is None:
        return []
    found = []

    async def scan(kind: Resource) -> None:
        def take(raw: msgspec.Raw) -> None:
            meta = read_meta(raw)
            if [owner.uid for owner in meta.owner_references or ()] == [namespace["metadata"]["uid"]]:
                found.append(
                    f"{kind} {meta.name} on {side.name} is owned by the Namespace, and would go with it"
                )

        await side.client.scan(Query(kind, metadata_only=True), take)

    kinds, silent = await side.client.discovery.deletable()
    await for_each((k for k in kinds if not (k.namespaced or k.group in silent or is_skipped(k, skip))), scan)
    return sorted(found)
