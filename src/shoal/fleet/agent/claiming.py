"""Finishes a join whose manifests were printed, and so never saw this member.

The same manifests could be applied to two clusters, which would then both run one member's share. So the first
agent that reaches the hub claims the name, and any other waits.
"""

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin.joining import PRINTED, identity_of, install_standard_kinds, member_of
from shoal.fleet.agent.credential import Credential
from shoal.kube.client import Client
from shoal.kube.resources import SECRETS


async def claim(member: Client, hub: Client, credential: Credential) -> None:
    """Each write names the version that was read, so of two clusters only one can win."""
    identity = await identity_of(member)
    cluster = await hub.get(names.CLUSTERS, credential.cluster)
    if not member_of(cluster):
        version = {"resourceVersion": cluster["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "status": {"member": identity}}
        cluster = await hub.patch(names.CLUSTERS, credential.cluster, patch, subresource="status")
    if member_of(cluster) != identity:
        raise InputError(
            f"another cluster has already joined as {credential.cluster}. Join this one under its own name"
        )
    await install_standard_kinds(member)
    # Later starts must not need the hub.
    done = {"metadata": {"resourceVersion": credential.version}, "data": {PRINTED: None}}
    await member.patch(SECRETS, names.CREDENTIAL, done, names.AGENT_NAMESPACE)
