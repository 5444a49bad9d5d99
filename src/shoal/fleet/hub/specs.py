"""The Assignment specs that the hub writes."""

from collections.abc import Mapping

from msgspec.structs import replace

from shoal.fleet import names
from shoal.fleet.assignment import AssignmentSpec, SecretCopy, Share
from shoal.fleet.hub.adoptions import carried_to
from shoal.fleet.hub.content import Content, digest
from shoal.fleet.hub.holding import Holding
from shoal.fleet.hub.situation import Situation, Tenancy
from shoal.fleet.parts import key_of
from shoal.fleet.scheduling.records import Allotment


def tenancy_of(annotations: Mapping[str, str]) -> Tenancy:
    allowed = {name.strip() for name in annotations.get(names.ALLOW_NAMESPACES, "").split(",")}
    return Tenancy(sorted(allowed - {""}), annotations.get(names.ALLOW_CLUSTER_WIDE) == "true")


def copy_name(assignment: str, secret: str) -> str:
    return f"{assignment}.{digest(secret)[:16]}"


def delivery(
    seen: Situation,
    cluster: str,
    revision: int,
    content: Content,
    shares: list[Share],
    allotment: Allotment | None,
) -> AssignmentSpec | None:
    """None if the member has this spec already. A member with no `allotment` is being emptied."""
    meta, holding = seen.workload.metadata, seen.holdings.get(cluster)
    before = holding.spec if holding else AssignmentSpec(meta.namespace, meta.name)
    keys = {"", *(key_of(manifest, meta.namespace) for manifest in content.manifests)}
    versions = {secret.name: secret.version for secret in before.secrets}
    if allotment:
        versions |= seen.secrets
    assignment = names.assignment_name(meta.namespace, meta.name)
    spec = AssignmentSpec(
        meta.namespace,
        meta.name,
        revision=max(revision, holding.revision if holding else 0),
        sequence=before.sequence,
        manifests=content.manifests,
        patches=content.patches,
        shares=[share for share in shares if share.part in keys],
        budgets=[each for each in allotment.budgets if each.budget in keys] if allotment else before.budgets,
        # List a Secret even if the hub lacks it, or the agent would remove it from the member.
        secrets=[
            SecretCopy(name, copy_name(assignment, name), versions.get(name, "")) for name in content.secrets
        ],
        spread_zones=allotment.spread_zones if allotment else before.spread_zones,
        allow_namespaces=seen.tenancy.namespaces,
        allow_cluster_wide=seen.tenancy.cluster_wide,
        adoption=carried_to(seen, cluster),
    )
    if holding and spec == before and not holding.ahead:
        return None
    return replace(spec, sequence=max(seen.now, holding.sequence + 1 if holding else 0))


def tombstone(
    holding: Holding, revision: int, now: int, workload_deleted: bool | None = None
) -> AssignmentSpec:
    spec = holding.spec
    return AssignmentSpec(
        spec.namespace,
        spec.workload,
        revision,
        max(now, holding.sequence + 1),
        deleted=True,
        workload_deleted=workload_deleted,
    )
