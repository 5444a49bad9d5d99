"""Takes a member out of service, for a while or for good."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin import roles
from shoal.fleet.admin.install import find, require_hub
from shoal.fleet.admin.joining import check_cluster_name, has_left, identity_of, member_of, secret_text
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.workload import Workload
from shoal.kube.client import Client, Query
from shoal.kube.errors import NotFound
from shoal.kube.resources import SECRETS, Json
from shoal.report.words import some


@dataclass(frozen=True)
class Departure:
    known: bool
    """Whether this hub had such a Cluster."""
    workloads: list[str]
    """What the member still ran, as namespace/name."""


async def declare(hub: Client, name: str, spec: Json) -> Json:
    """Sets fields of a Cluster's spec, and returns the Cluster."""
    await member_named(hub, name)
    return await hub.patch(names.CLUSTERS, name, {"spec": spec})


async def member_named(hub: Client, name: str) -> Json:
    await require_hub(hub)
    cluster = await find(hub, names.CLUSTERS, check_cluster_name(name))
    if cluster is None:
        raise await _unknown(hub, name)
    if has_left(cluster):
        raise InputError(f'{name} has left the fleet. "shoal fleet join {name}" brings it back')
    return cluster


async def workloads_on(hub: Client, name: str) -> list[str]:
    """The workloads that the member has, or has not yet reported as removed."""
    return sorted(
        f"{each['spec']['namespace']}/{each['spec']['workload']}"
        for each in await hub.list(names.ASSIGNMENTS, names.member_namespace(name))
        if not each["spec"].get("inspection")
        and not (each["spec"].get("deleted") and each.get("status", {}).get("deleted"))
    )


async def staying_in_a_drain(hub: Client) -> set[str]:
    """The workloads that go to every cluster, as namespace/name."""
    staying = set()
    async for page in hub.pages(Query(names.WORKLOADS)):
        for item in page.items or ():
            with suppress(msgspec.ValidationError):
                if goes_everywhere(workload := msgspec.json.decode(item, type=Workload)):
                    staying.add(f"{workload.metadata.namespace}/{workload.metadata.name}")
    return staying


async def leave(hub: Client, name: str, member: Client | None = None) -> Departure:
    """Revokes the credential and terminates the Cluster. It deletes no workload from the member.

    Given the member, it also takes the agent's credential and rights away there.
    """
    await require_hub(hub)
    cluster = await find(hub, names.CLUSTERS, check_cluster_name(name))
    if member is not None:
        await _check_same(member, name, cluster, hub)
    elif cluster is None:
        raise await _unknown(hub, name)
    workloads = await workloads_on(hub, name)
    if member is not None:
        # Its namespace stays, with the agent's records: they are how a later join knows what is the fleet's.
        await _remove(member, roles.for_agent()[1:])
        with suppress(NotFound):
            await member.delete(SECRETS, names.CREDENTIAL, names.AGENT_NAMESPACE)
    await _remove(hub, roles.for_credential(name))
    if cluster is not None:
        await hub.patch(names.CLUSTERS, name, {"spec": {"terminated": True}})
    return Departure(cluster is not None, workloads)


async def _check_same(member: Client, name: str, cluster: Json | None, hub: Client) -> None:
    held = secret_text(await find(member, SECRETS, names.CREDENTIAL, names.AGENT_NAMESPACE), "cluster")
    if held not in ("", name):
        raise InputError(
            f"that member joined as {held!r}, not as {name}. Check the name and the --member flags"
        )
    if cluster is None and not held:
        raise await _unknown(hub, name)
    if cluster and member_of(cluster) not in ("", await identity_of(member)):
        raise InputError(
            f"on this hub {name} is another member. Check the --member flags; to make this one forget its name, "
            f'run "kubectl delete secret {names.CREDENTIAL} -n {names.AGENT_NAMESPACE}" on it'
        )


async def _remove(client: Client, objects: list[Json]) -> None:
    # Bindings go first: the server remembers a token as valid for some seconds after its account is gone.
    for obj in reversed(objects):
        metadata = obj["metadata"]
        with suppress(NotFound):
            await client.delete(await client.resource_of(obj), metadata["name"], metadata.get("namespace"))


async def _unknown(hub: Client, name: str) -> InputError:
    known = [each["metadata"]["name"] for each in await hub.list(names.CLUSTERS)]
    return InputError(f"the fleet has no cluster named {name}. It has {some(known, 8) or 'none'}")
