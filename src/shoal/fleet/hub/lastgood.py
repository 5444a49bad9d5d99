"""The last good spec, which scaling and failover use until a change has proved itself."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from shoal.errors import InputError
from shoal.fleet.dividing import with_replicas
from shoal.fleet.hub.content import Template, digest
from shoal.fleet.hub.holding import Holding
from shoal.fleet.parts import key_of, parts_of, with_field
from shoal.fleet.workload import LastGood, Override, Workload
from shoal.kube.resources import Json

_MAX_KEPT_BYTES = 256 << 10


def record(template: Template) -> LastGood:
    overrides = msgspec.json.encode(template.overrides).decode()
    return LastGood(template.revision, digest(template.manifests), "", overrides, template.secrets)


def recover(
    good: LastGood | None, newest: Template, holdings: Iterable[Holding], archived: list[Json] | None = None
) -> Template | None:
    """The last good revision. None if that is the newest one, or its manifests cannot be found."""
    if good is None or good.revision == newest.revision:
        return None
    kept = archived or msgspec.json.decode(good.manifests or "[]")
    for manifests in (kept, newest.manifests, *(holding.spec.manifests for holding in holdings)):
        if digest(manifests) == good.digest:
            overrides = msgspec.json.decode(good.overrides, type=list[Override])
            return Template(good.revision, manifests, overrides, good.secrets)
    return None


def with_manifests(good: LastGood, template: Template) -> LastGood:
    """Saves the manifests in the status, since the rollout may overwrite the last Assignment with them."""
    if good.manifests or len(encoded := msgspec.json.encode(template.manifests)) > _MAX_KEPT_BYTES:
        return good
    return replace(good, manifests=encoded.decode())


def with_only(workload: Workload, manifests: list[Json]) -> Workload:
    return replace(workload, spec=replace(workload.spec, manifests=manifests))


def blend(workload: Workload, good: Template) -> Workload:
    """What to schedule during a rollout: the new counts with the old pod templates, plus removed parts."""
    namespace = workload.metadata.namespace
    counts = {part.key: part.replicas for part in parts_of(with_only(workload, good.manifests))}
    old = {key_of(manifest, namespace): manifest for manifest in good.manifests}
    manifests = []
    for manifest in workload.spec.manifests:
        key = key_of(manifest, namespace)
        before = old.pop(key, None)
        if before and key in counts:
            manifest = with_field(manifest, "template", (before.get("spec") or {}).get("template"))
        manifests.append(manifest)
    manifests += [with_replicas(old.pop(key), count) for key, count in counts.items() if key in old]
    whole = with_only(workload, [*manifests, *old.values()])
    try:
        parts_of(whole)
    except InputError:
        return with_only(workload, manifests)  # An autoscaler was renamed, and two cannot scale one part.
    return whole
