"""A Workload's history, as its user sees it."""

import asyncio
import time
from datetime import UTC, datetime

import msgspec

from shoal import Struct
from shoal.errors import InputError, ShoalError
from shoal.fleet import names, packed, revision
from shoal.fleet.admin.install import find, require_hub, serves_kind
from shoal.fleet.agent.manifests import dig
from shoal.fleet.hooks import is_hook
from shoal.fleet.hub.content import digest
from shoal.fleet.hub.history import is_stamped, memory_of
from shoal.fleet.packaging.checks import check_object_name
from shoal.fleet.packaging.masking import masked_manifest, masked_overrides
from shoal.fleet.revision import WorkloadRevision
from shoal.fleet.workload import Override, Workload
from shoal.kube.client import Client
from shoal.kube.resources import Json
from shoal.report.text import table
from shoal.report.words import some

_HUB_PATIENCE = 10.0


class Entry(Struct):
    revision: int
    changed_at: datetime | None
    """None for a spec that the hub has yet to see."""
    cause: str
    current: bool
    last_good: bool
    manifests: list[Json]
    overrides: list[Override]
    secrets: list[str]

    def summary(self) -> Json:
        fields: Json = msgspec.to_builtins(msgspec.structs.replace(self, manifests=[], overrides=[]))
        del fields["manifests"], fields["overrides"]
        return fields | {"images": images_of(self.manifests)}

    def in_full(self) -> Json:
        """With its manifests as they were written, and no Secret's value."""
        fields: Json = msgspec.to_builtins(self)
        manifests = [masked_manifest(each) for each, _ in packed.unpack_each(self.manifests)]
        return fields | {"manifests": manifests, "overrides": masked_overrides(fields["overrides"])}


async def workload_named(hub: Client, name: str) -> Json:
    """`name` may also be written as for kubectl: workload/NAME."""
    name = check_object_name("Workload", name.removeprefix("workload/").removeprefix("workloads/"))
    await require_hub(hub)
    if (workload := await find(hub, names.WORKLOADS, name)) is None:
        raise InputError(f"there is no Workload {name} in the namespace {hub.namespace!r}")
    return workload


async def read(hub: Client, name: str) -> tuple[Json, list[Entry]]:
    """The Workload and its history, oldest first. It gives the hub a moment to store a change just made."""
    live, deadline = await workload_named(hub, name), time.monotonic() + _HUB_PATIENCE
    name = live["metadata"]["name"]
    if not await serves_kind(hub, names.API_VERSION, names.REVISIONS.kind):
        raise ShoalError('this hub keeps no history yet. Upgrade it with "shoal fleet init"')
    while not is_stamped(msgspec.convert(live, Workload)) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
        live = await workload_named(hub, name)
    stored = await hub.list(names.REVISIONS, hub.namespace, labels=revision.selector_of(name))
    return live, entries_of(msgspec.convert(live, Workload), msgspec.convert(stored, list[WorkloadRevision]))


def entries_of(workload: Workload, stored: list[WorkloadRevision]) -> list[Entry]:
    """The last entry is the Workload's present spec, whether or not the hub has stored it."""
    meta, spec, good = workload.metadata, workload.spec, memory_of(workload).good
    present = revision.name_of(meta.name, spec.manifests, spec.overrides, spec.secrets)

    def is_good(manifests: list[Json], overrides: list[Override], secrets: list[str]) -> bool:
        if good is None or (good.digest, good.secrets) != (digest(manifests), sorted(set(secrets))):
            return False
        return msgspec.json.decode(good.overrides, type=list[Override]) == overrides

    entries, own = [], None
    for each in sorted(stored, key=lambda each: revision.number_of(each.metadata.labels)):
        content = each.spec.manifests, each.spec.overrides, each.spec.secrets
        number = revision.number_of(each.metadata.labels)
        entry = Entry(number, each.spec.changed_at, each.spec.cause, False, is_good(*content), *content)
        if each.metadata.name == present:
            own = entry
        else:
            entries.append(entry)
    number = max(entries[-1].revision + 1 if entries else 1, own.revision if own else 0)
    changed_at = own.changed_at if own and own.revision == number else None
    if changed_at is None and workload.status and workload.status.revision and is_stamped(workload):
        changed_at = datetime.fromtimestamp(workload.status.revision // 1000, UTC)
    content = spec.manifests, spec.overrides, spec.secrets
    cause = meta.annotations.get(revision.CAUSE, "")
    return [*entries, Entry(number, changed_at, cause, True, is_good(*content), *content)]


def numbered(entries: list[Entry], number: int) -> Entry:
    if found := next((each for each in entries if each.revision == number), None):
        return found
    known = ", ".join(str(each.revision) for each in entries)
    raise InputError(f"there is no revision {number}. Its history has {known}")


def images_of(manifests: list[Json]) -> list[str]:
    images = []
    for manifest in manifests:
        spec = dig(manifest, "spec", "jobTemplate", "spec") or manifest.get("spec")
        containers = dig(spec, "template", "spec", "containers")
        if isinstance(containers, list) and not is_hook(manifest):
            images += [image for each in containers if isinstance(image := dig(each, "image"), str)]
    return list(dict.fromkeys(images))


def as_table(entries: list[Entry]) -> str:
    """Of many images, it names first those that a revision changed."""
    rows, before = [], set[str]()
    for each in entries:
        images = sorted(images_of(each.manifests), key=before.__contains__)
        state = [word for word, holds in (("current", each.current), ("last good", each.last_good)) if holds]
        changed = f"{each.changed_at:%Y-%m-%dT%H:%M:%SZ}" if each.changed_at else ""
        rows.append([str(each.revision), changed, ", ".join(state), some(images, 2), each.cause or "<none>"])
        before = set(images)
    return table(("REVISION", "CHANGED", "STATE", "IMAGES", "CHANGE-CAUSE"), rows)
