"""Writes packages to the hub."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin import roles
from shoal.fleet.admin.install import find, require_hub
from shoal.fleet.packaging.checks import check_workload
from shoal.fleet.packaging.merging import merged
from shoal.fleet.packaging.package import Package
from shoal.fleet.parts import is_part, key_of
from shoal.kube.client import Client
from shoal.kube.errors import AlreadyExists, Conflict, Forbidden
from shoal.kube.resources import NAMESPACES, SECRETS, Json
from shoal.manifests.builtin import built_in

_MANAGER = "shoal-fleet-apply"
_ATTEMPTS = 10
_HOLD_DATA = (
    "StatefulSet",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "Namespace",
    "CustomResourceDefinition",
)


@dataclass(frozen=True)
class Change:
    kind: str
    namespace: str
    name: str
    action: str
    """created, configured or unchanged."""


async def apply(
    hub: Client,
    packages: Sequence[Package],
    report: Callable[[Change], None],
    note: Callable[[str], None],
    *,
    prune: bool = False,
) -> None:
    """Every package is checked against the hub before any is written."""
    await require_hub(hub)
    packages = [await _under_its_old_name(hub, package) for package in packages]
    for package in packages:
        _next(package, await find(hub, names.WORKLOADS, package.name, package.namespace), prune)
    for package in packages:
        if (tenant := await _tenant(hub, package.namespace, report)) is not None:
            for line in _trespasses(package, tenant):
                note(line)
        for secret in package.secrets:
            before = await find(hub, SECRETS, secret["metadata"]["name"], package.namespace)
            report(_change(before, await hub.apply(secret, manager=_MANAGER)))
        live, written = await _write(hub, package, prune)
        report(_change(live, written))
        for line in _surprises(package, live, written):
            note(line)


async def _under_its_old_name(hub: Client, package: Package) -> Package:
    """A name that was guessed from the first manifest must not change when a file is added."""
    if package.named or await find(hub, names.WORKLOADS, package.name, package.namespace):
        return package
    parts = _keys(package.workload, package.namespace, only_parts=True)
    for live in await hub.list(names.WORKLOADS, package.namespace) if len(parts) > 1 else ():
        name = live["metadata"]["name"]
        if any(key.endswith(f"/{name}") for key in parts & _keys(live, package.namespace)):
            metadata = package.workload["metadata"] | {"name": name}
            return replace(package, workload=package.workload | {"metadata": metadata})
    return package


def _next(package: Package, live: Json | None, prune: bool) -> Json:
    if live and live["metadata"].get("deletionTimestamp"):
        raise InputError(f"Workload {package.name} is being deleted. Apply it again once it is gone")
    if live and not prune:
        had, kept = (
            _keys(live, package.namespace, only_parts=True),
            _keys(package.workload, package.namespace),
        )
        grave = {key for key in _keys(live, package.namespace) - kept if key.partition("/")[0] in _HOLD_DATA}
        if lost := grave or (set() if had & kept else had):
            raise InputError(
                f"this would delete {min(lost)} from every cluster, since the files replace all of Workload "
                f"{package.name}. Give all its files, choose another --name, or pass --prune"
            )
    result = merged(package, live, datetime.now(UTC).isoformat())
    check_workload({key: value for key, value in result.items() if key != "status"})
    return result


async def _write(hub: Client, package: Package, prune: bool) -> tuple[Json | None, Json]:
    attempts = 0
    while True:
        live = await find(hub, names.WORKLOADS, package.name, package.namespace)
        # Whole, and not as a patch, in which a null inside a manifest would be an order to delete.
        wanted = _next(package, live, prune)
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
    """An early warning. It is the agents that decide, since only they know every kind's scope."""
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


def _surprises(package: Package, live: Json | None, written: Json) -> Iterator[str]:
    asked, replicas = package.workload["spec"].get("replicas"), written["spec"].get("replicas")
    if asked is not None and replicas not in (asked, None):
        yield (
            f"{package.name} stays at {replicas} replicas, since the number given here has not changed. "
            f'"kubectl scale workload/{package.name} -n {package.namespace} --replicas {asked}" changes it'
        )
    gone = _keys(live or {}, package.namespace) - _keys(written, package.namespace)
    secrets = set((live or {}).get("spec", {}).get("secrets", ())) - set(written["spec"].get("secrets", ()))
    for key in sorted(gone | {f"Secret/{package.namespace}/{name}" for name in secrets}):
        yield f"{key} is no longer in the files, so the members will delete it"


def _keys(workload: Json, namespace: str, *, only_parts: bool = False) -> set[str]:
    manifests = workload.get("spec", {}).get("manifests", ())
    return {key_of(each, namespace) for each in manifests if is_part(each) or not only_parts}


def _change(before: Json | None, after: Json) -> Change:
    metadata = after["metadata"]
    same = before is not None and before["metadata"]["resourceVersion"] == metadata["resourceVersion"]
    action = "unchanged" if same else "configured" if before else "created"
    return Change(after["kind"], metadata.get("namespace", ""), metadata["name"], action)
