"""Keeps a Workload's history, as WorkloadRevisions beside it.

A Workload that is never changed should cost no write for this. So its first revision stays only in its
Assignments, and is copied from there when the first change is about to overwrite them.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from shoal import Context
from shoal.fleet import names, revision
from shoal.fleet.hub import lastgood
from shoal.fleet.hub.content import Template, digest, template_of
from shoal.fleet.hub.history import memory_of
from shoal.fleet.hub.situation import Decision, Situation
from shoal.fleet.workload import LastGood, Workload
from shoal.kube.client import Query
from shoal.kube.errors import ApiError, NotFound, UnknownResource
from shoal.kube.resources import Json, Meta, read_meta

_ATTEMPTS = 3
_MAX_CAUSE = 1024


def is_due(seen: Situation, decision: Decision) -> bool:
    memory, workload = seen.memory, seen.workload
    if memory.recorded == _mark(seen):
        return False
    if memory_of(workload).digest not in ("", memory.digest):
        return True
    # Assignments have neither the cause nor other members' overrides, and there may be no Assignment.
    irreplaceable = (
        _cause(workload) or workload.spec.overrides or not decision.updated & decision.members.keys()
    )
    has_past = memory.recorded or (memory.good and memory.good.revision != seen.revision)
    return bool(irreplaceable or has_past) and _is_valid(decision)


async def keep(seen: Situation, decision: Decision, ctx: Context) -> str | None:
    """Returns the new `Memory.recorded`. A history that cannot be written holds up no rollout or failover."""
    workload = seen.workload
    try:
        stored = await _list(workload, ctx)
        for template in _earlier(seen, with_good=not stored):
            if _name(workload, template) not in stored:
                await _put(workload, template, "", stored, ctx)
        # An invalid spec is delivered nowhere, and may hold a Secret's data.
        if not _is_valid(decision):
            return seen.memory.recorded
        await _put(workload, template_of(workload.spec, seen.revision), _cause(workload), stored, ctx)
        for name in _surplus(stored, decision.memory.good):
            await _delete(name, ctx)
    except (ApiError, UnknownResource) as error:
        if error.passing and ctx.attempt < _ATTEMPTS:
            raise
        await ctx.event("HistoryNotKept", f"this change is not in its history: {error}", warning=True)
        return seen.memory.recorded
    return _mark(seen)


def lacks_good(seen: Situation) -> bool:
    """Whether the last good manifests were too large for the status, and no Assignment has them any more."""
    good = seen.memory.good
    if good is None or good.manifests or good.revision == seen.revision:
        return False
    newest = template_of(seen.workload.spec, seen.revision)
    return lastgood.recover(good, newest, seen.holdings.values()) is None


async def good_manifests(seen: Situation, ctx: Context) -> list[Json]:
    """Empty if the history lacks them too."""
    with suppress(ApiError, UnknownResource):
        for name, meta in (await _list(seen.workload, ctx)).items():
            if _holds(meta, seen.memory.good):
                return list((await ctx.client.get(names.REVISIONS, name))["spec"].get("manifests", ()))
    return []


async def remove(workload: Workload, ctx: Context) -> None:
    """The garbage collector would do this too, but not after --cascade=orphan, nor before a namesake is made."""
    if memory_of(workload).recorded:
        with suppress(ApiError, UnknownResource):
            for name in await _list(workload, ctx):
                await _delete(name, ctx)


def _earlier(seen: Situation, *, with_good: bool) -> Iterator[Template]:
    """The revisions before the present one that can still be found, oldest first."""
    workload, good = seen.workload, seen.memory.good
    newest = template_of(workload.spec, seen.revision)
    if with_good and (found := lastgood.recover(good, newest, seen.holdings.values())):
        yield found
    if workload.status and (before := memory_of(workload).digest) != seen.memory.digest:
        for holding in seen.holdings.values():
            manifests, secrets = holding.spec.manifests, [each.name for each in holding.spec.secrets]
            # A member can write an Assignment, so only one that matches the hub's digest is believed.
            if digest(manifests, [], secrets) == before:
                yield Template(workload.status.revision, manifests, [], secrets)
                return


async def _put(
    workload: Workload, template: Template, cause: str, stored: dict[str, Meta], ctx: Context
) -> None:
    """Makes it the newest. Content that returns loses its old number, as in a Deployment's history."""
    meta, name = workload.metadata, _name(workload, template)
    old = stored.get(name)
    others = max((_number(each) for each in stored.values() if each is not old), default=0)
    labels = {
        revision.WORKLOAD_LABEL: revision.label_of(meta.name),
        revision.NUMBER_LABEL: str(max(others + 1, _number(old) if old else 0)),
        revision.MANIFESTS_LABEL: digest(template.manifests),
    }
    owner = {"apiVersion": names.API_VERSION, "kind": "Workload", "name": meta.name, "uid": meta.uid}
    metadata: Json = {"name": name, "namespace": meta.namespace, "labels": labels, "ownerReferences": [owner]}
    changed_at = datetime.fromtimestamp(template.revision // 1000, UTC)
    spec = revision.WorkloadRevisionSpec(
        changed_at, cause, template.manifests, template.overrides, template.secrets
    )
    body = {
        "apiVersion": names.API_VERSION,
        "kind": names.REVISIONS.kind,
        "metadata": metadata | ({"resourceVersion": old.resource_version} if old else {}),
        "spec": spec,
    }
    verb, path = "update" if old else "create", names.REVISIONS.path(meta.namespace, name if old else None)
    answer = await ctx.client.call(verb, f"{names.REVISIONS} {name}", path, msgspec.json.encode(body))
    stored[name] = read_meta(answer)


def _surplus(stored: dict[str, Meta], good: LastGood | None) -> list[str]:
    """The oldest go, but never the last good one: it is the way back from any number of bad changes."""
    newest_first = sorted(stored.values(), key=_number, reverse=True)
    spared = next((each for each in newest_first if _holds(each, good)), None)
    return [each.name for each in newest_first[revision.KEPT + 1 :] if each is not spared]


async def _list(workload: Workload, ctx: Context) -> dict[str, Meta]:
    meta, found = workload.metadata, list[Meta]()
    query = Query(names.REVISIONS, meta.namespace, revision.selector_of(meta.name), metadata_only=True)
    await ctx.client.scan(query, lambda raw: found.append(read_meta(raw)))
    return {each.name: each for each in found}


async def _delete(name: str, ctx: Context) -> None:
    with suppress(NotFound):
        await ctx.client.delete(names.REVISIONS, name)


def _name(workload: Workload, template: Template) -> str:
    return revision.name_of(workload.metadata.name, template.manifests, template.overrides, template.secrets)


def _number(meta: Meta) -> int:
    return revision.number_of(meta.labels)


def _holds(meta: Meta, good: LastGood | None) -> bool:
    return good is not None and (meta.labels or {}).get(revision.MANIFESTS_LABEL) == good.digest


def _is_valid(decision: Decision) -> bool:
    return all(reason.reason != "InvalidSpec" for reason in decision.reasons)


def _cause(workload: Workload) -> str:
    return workload.metadata.annotations.get(revision.CAUSE, "")[:_MAX_CAUSE]


def _mark(seen: Situation) -> str:
    cause = _cause(seen.workload)
    return seen.memory.digest + (digest(cause)[:8] if cause else "")
