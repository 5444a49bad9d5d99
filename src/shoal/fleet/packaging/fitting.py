"""Makes a large Workload fit in etcd, and in everything that holds a copy of its manifests."""

import msgspec

from shoal.errors import InputError
from shoal.fleet import packed
from shoal.fleet.packaging.files import Found
from shoal.fleet.packaging.identity import manifests_of
from shoal.kube.resources import Json
from shoal.report.text import printable

MAX_SPEC_BYTES = 1 << 20
"""etcd takes 1.5 MiB, and an Assignment holds a little more than its Workload's spec."""
MAX_PACKED_BYTES = 512 << 10
"""During pre-upgrade hooks a member's record holds two revisions in 1 MiB, and these shrink by only a quarter."""


def fitted(workload: Json, live: Json | None = None) -> Json:
    """The Workload with its large manifests packed if it needs that, and otherwise with none packed.

    Another version of xz may give other bytes, so a manifest that is packed already, here or in `live`, stays so.
    """
    plain = unpacked(workload)
    if size_of(plain["spec"]) <= MAX_SPEC_BYTES:
        return plain
    _check_limit(plain, size_of(plain["spec"]), packed.MAX_UNPACKED_BYTES, "comes to")
    known = {
        msgspec.json.encode(whole, order="sorted"): each
        for manifests in (manifests_of(workload), manifests_of(live))
        for each, (whole, problem) in zip(manifests, packed.unpack_each(manifests), strict=True)
        if packed.FIELD in each and not problem
    }
    manifests = [
        known.get(msgspec.json.encode(each, order="sorted")) or packed.pack(each)
        for each in manifests_of(plain)
    ]
    return _with_manifests(workload, manifests)


def unpacked(workload: Json) -> Json:
    """The Workload with its manifests as they were written."""
    try:
        return _with_manifests(workload, packed.unpack(manifests_of(workload)))
    except InputError as error:
        raise InputError(printable(f"Workload {workload['metadata']['name']}: {error}")) from None


def check_size(workload: Json) -> None:
    compressed = sum(len(str(each.get(packed.FIELD, ""))) for each in manifests_of(workload))
    _check_limit(workload, compressed, MAX_PACKED_BYTES, "has schemas and data that compress to")
    _check_limit(workload, size_of(workload["spec"]), MAX_SPEC_BYTES, "comes, even compressed, to")


def size_of(value: object) -> int:
    return len(msgspec.json.encode(value))


def _with_manifests(workload: Json, manifests: list[Json]) -> Json:
    return workload | {"spec": workload["spec"] | {"manifests": manifests}} if manifests else workload


def _check_limit(workload: Json, size: int, limit: int, verb: str) -> None:
    if size > limit:
        largest = Found("", max(manifests_of(workload) or [workload], key=size_of))
        raise InputError(
            f"Workload {workload['metadata']['name']} {verb} {size >> 10:,} KiB, and the limit is "
            f"{limit >> 10:,} KiB. Its largest object is {largest}, at {size_of(largest.obj) >> 10:,} KiB. "
            "Split it into several Workloads"
        )
