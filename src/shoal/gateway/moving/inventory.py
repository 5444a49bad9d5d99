"""Listing what a namespace holds, a piece at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from shoal.gateway.moving.portable import is_made_afresh
from shoal.gateway.moving.record import Tally
from shoal.gateway.moving.side import Side
from shoal.kube.cleanup import for_each
from shoal.kube.client import Query
from shoal.kube.errors import NotFound, ServerError
from shoal.kube.resources import Json, Owner, Resource, version_number

# What these hold decides what else is made afresh, so they are read first, and whole.
_FIRST = ("pods", "services")


class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Leaves out the large parts."""

    name: str
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    owner_references: list[Owner] | None = None


class _Head(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_head = msgspec.json.Decoder(_Head).decode


@dataclass
class Inventory:
    tallies: dict[str, Tally] = field(default_factory=dict)
    """What moves, by kind."""
    fresh: set[str] = field(default_factory=set)
    """The uids of what each cluster makes for itself."""


async def take_inventory(
    side: Side,
    kinds: Iterable[Resource],
    take: Callable[[Resource, Json], object] = lambda *_: None,
    take_fresh: Callable[[Resource, Json], None] = lambda *_: None,
) -> Inventory:
    """Gives `take` each object that moves, and `take_fresh` the others. Most come as a part of their metadata."""
    found, selecting, fresh_pods = Inventory(), set[str](), set[str]()

    async def scan(resource: Resource) -> None:
        kind = str(resource)

        def one(raw: msgspec.Raw) -> None:
            obj = msgspec.json.decode(raw) if kind in _FIRST else msgspec.to_builtins(_decode_head(raw))
            metadata = obj["metadata"]
            if (
                kind == "services"
                and obj["spec"].get("selector")
                and obj["spec"].get("type") != "ExternalName"
            ):
                selecting.add(metadata["name"])
            if is_made_afresh(resource, obj, selecting, fresh_pods):
                if kind == "pods":
                    fresh_pods.add(metadata["uid"])
                found.fresh.add(metadata.get("uid", ""))
                take_fresh(resource, obj)
                return
            tally = found.tallies.setdefault(kind, Tally())
            tally.objects += 1
            tally.version = max(tally.version, version_number(metadata.get("resourceVersion", "")))
            take(resource, obj)

        try:
            await side.client.scan(Query(resource, side.namespace, metadata_only=kind not in _FIRST), one)
        except NotFound as error:
            # Taking that for an empty list would lose the kind's objects.
            raise ServerError(f"{error}, though {side.name}'s discovery shows it", 503) from None

    kinds = list(kinds)
    await for_each((kind for kind in kinds if str(kind) in _FIRST), scan)
    await for_each((kind for kind in kinds if str(kind) not in _FIRST), scan)
    return found
