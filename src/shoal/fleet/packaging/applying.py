"""Writes packages to the hub."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin import roles
from shoal.fleet.admin.install import find, require_hub
from shoal.fleet.agent.manifests import dig
from shoal.fleet.hooks import is_hook, never_runs
from shoal.fleet.packaging.checks import check_workload
from shoal.fleet.packaging.fitting import fitted
from shoal.fleet.packaging.identity import Scopes, manifests_of
from shoal.fleet.packaging.merging import absent, adopted_totals, merged
from shoal.fleet.packaging.ownership import Key, check_sharing, name_for
from shoal.fleet.packaging.package import Package, leader_of
from shoal.fleet.packaging.totals import described
from shoal.fleet.packaging.warnings import remarks_on
from shoal.fleet.parts import key_of
from shoal.kube.builtin import built_in
from shoal.kube.client import Client
from shoal.kube.errors import AlreadyExists, Conflict, Forbidden
from shoal.kube.resources import NAMESPACES, SECRETS, Json
from shoal.report.text import printable
from shoal.report.words import count, some

_MANAGER = "shoal-fleet-apply"
_ATTEMPTS = 10
_NAMESPACE = re.compile(r"[-a-z0-9]{1,63}")


@dataclass(frozen=True)
class Change:
    kind: str
    namespace: str
    name: str
    action: str
    """created, configured, unchanged, pruned or adopted."""


@dataclass(frozen=True)
class Prepared:
    package: Package
    live: Json | None
    """The hub's Workload."""
    wanted: Json
    """What would replace it."""


async def prepare(
    hub: Client, packages: Sequence[Package], note: Callable[[str], None], *, prune: bool = False
) -> list[Prepared]:
    """Checks every package against the hub, and writes nothing."""
    await require_hub(hub)
    before = await _neighbours(hub, packages)
    prepared = []
    for package in (_renamed(each, name_for(each, before)) for each in packages):
        live = await find(hub, names.WORKLOADS, package.name, package.namespace)
        prepared.append(Prepared(package, live, next_of(package, live, prune)))
    after = {(each.package.namespace, each.package.name): each.wanted for each in prepared}
    for key in after:
        for line in check_sharing(key, before, before | after):
            note(line)
    return prepared


async def apply(
    hub: Client,
    prepared: Sequence[Prepared],
    report: Callable[[Change], None],
    note: Callable[[str], None],
    *,
    prune: bool = False,
) -> None:
    for package in (each.package for each in prepared):
        if (tenant := await _tenant(hub, package.namespace, report)) is not None:
            for line in _trespasses(package, tenant):
                note(line)
        for secret in package.secrets:
            stored = await find(hub, SECRETS, secret["metadata"]["name"], package.namespace)
            report(_change(stored, await hub.apply(secret, manager=_MANAGER)))
        live, written = await _write(hub, package, prune)
        report(_change(live, written))
        for gone in absent(package, live) if prune else ():
            report(Change(gone.kind, gone.namespace, gone.name, "pruned"))
        for line in (*remarks_on(written, package.manifests), *surprises(package, live, written)):
            note(line)


def secret_after(stored: Json | None, given: Json) -> Json:
    """The hub's Secret once `given` is applied, which removes only keys that no other manager has."""
    entries = stored["metadata"].get("managedFields", ()) if stored else ()
    theirs = {k[2:] for e in entries if e["manager"] != _MANAGER for k in dig(e, "fieldsV1", "f:data") or ()}
    kept = {key: value for key, value in (dig(stored, "data") or {}).items() if key in theirs}
    return given | {"data": kept | given["data"]}


async def _neighbours(hub: Client, packages: Sequence[Package]) -> dict[Key, Json]:
    """The Workloads that could hold the same objects, as far as this user may see them."""
    own = {package.namespace for package in packages}
    others = {each["metadata"].get("namespace") for package in packages for each in package.manifests}
    with suppress(Forbidden):
        # Only these tenants can write outside their own namespace.
        for tenant in await hub.list(NAMESPACES):
            annotations = tenant["metadata"].get("annotations", ())
            if names.ALLOW_CLUSTER_WIDE in annotations or names.ALLOW_NAMESPACES in annotations:
                others.add(tenant["metadata"]["name"])
    found = [each for namespace in own for each in await hub.list(names.WORKLOADS, namespace)]
    for namespace in others - own:
        with suppress(Forbidden):
            if _NAMESPACE.fullmatch(namespace or ""):
                found += await hub.list(names.WORKLOADS, namespace)
    return {
        (each["metadata"]["namespace"], each["metadata"]["name"]): each
        for each in found
        if not each["metadata"].get("deletionTimestamp")
    }


def _renamed(package: Package, name: str) -> Package:
    metadata = package.workload["metadata"] | {"name": name}
    return replace(package, workload=package.workload | {"metadata": metadata})


def next_of(package: Package, live: Json | None, prune: bool = False) -> Json:
    if live and live["metadata"].get("deletionTimestamp"):
        raise InputError(f"Workload {package.name} is being deleted. Apply it again once it is gone")
    if not prune and dig(live, "status", "memory", "lost") and (stale := absent(package, live)):
        raise InputError(
            printable(
                f"the hub was restored, so its copy of {stale[0]} may be older than what the members run. "
                f"Give all the files of Workload {package.name}, with --prune"
            )
        )
    result = merged(package, live, datetime.now(UTC).isoformat(), prune=prune)
    try:
        result = fitted(result, live)
        check_workload({key: value for key, value in result.items() if key != "status"})
    except InputError as error:
        if kept := absent(package, result):
            raise InputError(
                f"{error}. It still has {count(len(kept), 'object')} that the files lack, which --prune deletes"
            ) from None
        raise
    return result


async def _write(hub: Client, package: Package, prune: bool) -> tuple[Json | None, Json]:
    attempts = 0
    while True:
        live = await find(hub, names.WORKLOADS, package.name, package.namespace)
        # Replace rather than patch, since in a patch a null inside a manifest would delete the field.
        wanted = next_of(package, live, prune)
        try:
            return live, await (hub.replace(wanted) if live else hub.create(wanted))
        except Conflict:
            if (attempts := attempts + 1) == _ATTEMPTS:
                raise


async def _tenant(hub: Client, namespace: str, report: Callable[[Change], None]) -> Json | None:
    """The hub's Namespace, which is created if it is missing. None if this user may not see it."""
    try:
        if found := await find(hub, NAMESPACES, namespace):
            return found
    except Forbidden:
        return None
    try:
        created = await hub.create(roles.namespace(namespace))
    except AlreadyExists:
        return None
    except Forbidden:
        raise InputError(
            f"the hub has no namespace {namespace}, and you may not create it. Ask its administrator, or pass -n"
        ) from None
    report(_change(None, created))
    return created


def _trespasses(package: Package, tenant: Json) -> Iterator[str]:
    """Warns of objects that tenancy will refuse. Agents decide, since only they know every kind's scope."""
    granted = tenant["metadata"].get("annotations") or {}
    allowed = {package.namespace, *map(str.strip, granted.get(names.ALLOW_NAMESPACES, "").split(","))}
    wide = {(resource.api_version, resource.kind) for resource, _ in built_in() if not resource.namespaced}
    needed: dict[str, Json] = {}
    for manifest in package.workload["spec"].get("manifests", ()):
        other = manifest["metadata"].get("namespace") or package.namespace
        if (manifest["apiVersion"], manifest["kind"]) in wide:
            if granted.get(names.ALLOW_CLUSTER_WIDE) != "true":
                needed.setdefault(f"{names.ALLOW_CLUSTER_WIDE}=true", manifest)
        elif not allowed & {other, "*"}:
            needed.setdefault(f"{names.ALLOW_NAMESPACES} to include {other}", manifest)
    for annotation, manifest in needed.items():
        yield (
            f"members will refuse {manifest['kind']} {manifest['metadata']['name']} until the hub's "
            f"administrator annotates the namespace {package.namespace} with {annotation}"
        )


def surprises(package: Package, live: Json | None, written: Json) -> Iterator[str]:
    asked, replicas = package.workload["spec"].get("replicas"), written["spec"].get("replicas")
    leads = package.replicas is not None or leader_of(package.manifests) == leader_of(manifests_of(written))
    totals = adopted_totals(written)
    if not package.adoptions and (leader := leader_of(manifests_of(written))):
        totals.pop(key_of(leader, package.namespace), None)  # It may have been scaled since.
    if totals:
        listed = some(list(described(totals)), 3)
        yield f"{package.name} has the totals that it was adopted with. Write them into the files: {listed}"
    if not package.adoptions and leads and asked is not None and replicas not in (asked, None):
        yield (
            f"{package.name} stays at {replicas} replicas, since the number given here has not changed. "
            f'"kubectl scale workload/{package.name} -n {package.namespace} --replicas {asked}" changes it'
        )
    if live and replicas and _duplicated(live) != _duplicated(written):
        where = "in each cluster" if _duplicated(written) else "in all clusters together"
        yield f"{package.name} now has {count(replicas, 'replica')} {where}"
    if kept := absent(package, written):
        yield f"{package.name} keeps what the files lack: {some([*map(str, kept)], 3)}. --prune deletes that"
    objects = Scopes(manifests_of(written)).objects(written)
    hooks = [key for key in kept if is_hook(hook := objects.get(key, {})) and not never_runs(hook)]
    if hooks and any(map(is_hook, package.manifests)):
        yield f"hooks that the files lack will run again, until they are pruned: {some([*map(str, hooks)], 3)}"


def _duplicated(workload: Json) -> bool:
    return bool(workload.get("spec", {}).get("placement", {}).get("mode") == "duplicated")


def _change(before: Json | None, after: Json) -> Change:
    metadata = after["metadata"]
    # The version may change by itself, when a write first stores the default status.
    version = {"resourceVersion": metadata["resourceVersion"]}
    same = before is not None and before | {"metadata": before["metadata"] | version} == after
    action = "unchanged" if same else "configured" if before else "created"
    return Change(after["kind"], metadata.get("namespace", ""), metadata["name"], action)
