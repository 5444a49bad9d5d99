"""Makes an ordinary cluster a hub."""

import asyncio
import time
from collections.abc import Iterable

from shoal.errors import InputError, ShoalError
from shoal.fleet import names
from shoal.fleet.admin import orphaning, roles
from shoal.fleet.admin.definitions import definitions
from shoal.fleet.services.names import CHUNKS, EXPORTS, FLEET_SERVICES, OBSERVATIONS
from shoal.kube.client import Client
from shoal.kube.errors import NotFound, UnknownResource
from shoal.kube.resources import CRDS, Json, Resource
from shoal.manifests.differences import dropped_fields, dropped_versions
from shoal.manifests.takeover import is_unclaimed
from shoal.report.words import some

MANAGER = "shoal-fleet"
KINDS = (
    names.CLUSTERS,
    names.WORKLOADS,
    names.REVISIONS,
    names.ASSIGNMENTS,
    EXPORTS,
    CHUNKS,
    OBSERVATIONS,
    FLEET_SERVICES,
)
_PATIENCE = 60.0


def hub_objects() -> list[Json]:
    return [*definitions(), *roles.for_hub(), *orphaning.orphan_policy()]


async def init(hub: Client) -> None:
    """Installs or upgrades the kinds and the hub controller's account. Returns once the kinds are served."""
    if not await serves_kind(hub, orphaning.API_VERSION, orphaning.KIND):
        raise InputError(f"a hub needs Kubernetes 1.30 or newer, which has {orphaning.KIND}")
    for crd in definitions():
        if installed := await find(hub, CRDS, crd["metadata"]["name"]):
            _check_upgrade(crd, installed)
    for obj in hub_objects():
        await hub.apply(obj, manager=MANAGER)
    await wait_until_served(hub, KINDS)


def _check_upgrade(crd: Json, installed: Json) -> None:
    name = crd["metadata"]["name"]
    way_out = "to replace it all the same, apply deploy/crds/fleet.yaml with kubectl first"
    if not is_unclaimed(installed):
        raise InputError(f"the installed {name} is not the fleet's. Choose another hub or, {way_out}")
    if lost := [*dropped_versions(crd, installed), *dropped_fields(crd, installed)]:
        raise InputError(
            f"replacing the installed {name} would drop {some(lost, 3)}. "
            f"Run the newer Shoal that installed it or, {way_out}"
        )


async def wait_until_served(client: Client, resources: Iterable[Resource]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for resource in resources:
        while not await _is_served(client, resource):
            if time.monotonic() > deadline:
                raise ShoalError(
                    f'{client.config.server} does not serve {resource}. "kubectl describe crd {resource}" says why'
                )
            await asyncio.sleep(0.1)


async def require_hub(hub: Client) -> None:
    if not await serves_kind(hub, names.API_VERSION, names.WORKLOADS.kind):
        raise InputError(
            f'{hub.config.server} is not a hub. Choose the hub with --context, or run "shoal fleet init" on it'
        )


async def serves_kind(client: Client, api_version: str, kind: str) -> bool:
    try:
        await client.discovery.for_kind(api_version, kind)
    except UnknownResource:
        return False
    return True


async def find(client: Client, resource: Resource, name: str, namespace: str | None = None) -> Json | None:
    try:
        return await client.get(resource, name, namespace)
    except NotFound:
        return None


async def _is_served(hub: Client, resource: Resource) -> bool:
    try:
        await hub.discovery.for_kind(resource.api_version, resource.kind)
        await hub.list(resource, fields="metadata.name=none")
    except (UnknownResource, NotFound):
        return False
    return True
