"""The PersistentVolumes of a namespace's claims. While two clusters hold one, neither may delete its data."""

from contextlib import suppress

from shoal.errors import ShoalError
from shoal.gateway.moving.side import Side
from shoal.kube.client import Query
from shoal.kube.errors import NotFound
from shoal.kube.resources import NODES, Json, Resource

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", True, frozenset({"status"}))
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", False)
_DRIVERS = Resource("storage.k8s.io", "v1", "csidrivers", "CSIDriver", False)

_POLICY = "persistentVolumeReclaimPolicy"
_LATER_POLICY = "shoal.dev/reclaim-policy"
"""On a volume's copy: the policy that it gets when the other cluster has let go of the volume."""


async def obstacle(origin: Side, destination: Side, claim: Json) -> str | None:
    """Why the claim's data cannot follow it, if so."""
    if (volume := await _volume_of(origin, claim)) is None:
        return None
    name, spec = volume["metadata"]["name"], volume["spec"]
    subject = f"the volume {name} of the claim {claim['metadata']['name']}"
    if there := await destination.get(VOLUMES, name):
        if there["metadata"].get("deletionTimestamp"):
            return f"{subject} is still being deleted on {destination.name}: wait for that"
        if not _is_for(there, origin.namespace, claim):
            return f"{subject} already exists on {destination.name}, and is not reserved for that claim"
        if there["status"].get("phase") == "Released" and _storage(there) != _storage(volume):
            return (
                f"{subject} is on {destination.name} with the data of an earlier time. Copy the present data to "
                "it, and remove the uid from its claimRef"
            )
        return None
    remedy = (
        f"Copy its data, and create a PersistentVolume of the same name on {destination.name} whose claimRef "
        "names the claim"
    )
    terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or []
    keys = [need["key"] for term in terms for need in term.get("matchExpressions") or ()]
    pinned = any(key.endswith(("hostname", "node", "nodename")) for key in keys)
    if "hostPath" in spec or "local" in spec or pinned or any(term.get("matchFields") for term in terms):
        return f"{subject} is on a node of {origin.name}, so its data cannot follow. {remedy}"
    if terms and not any([await _has_node(destination, term) for term in terms]):
        return f"{subject} can be reached from no node of {destination.name}, by its nodeAffinity. {remedy}"
    driver = (spec.get("csi") or {}).get("driver")
    if driver and await origin.get(_DRIVERS, driver) and not await destination.get(_DRIVERS, driver):
        return f"{subject} needs the CSI driver {driver}, which {destination.name} lacks: install it"
    return None


async def bind(origin: Side, destination: Side, claim: Json, copy: Json) -> None:
    """Gives the claim's copy the same volume."""
    if (volume := await _volume_of(origin, claim)) is None:
        return
    if reason := await obstacle(origin, destination, claim):
        raise ShoalError(reason)
    metadata, spec = volume["metadata"], volume["spec"]
    reference = spec["claimRef"] | {"uid": copy["metadata"]["uid"], "resourceVersion": None}
    if there := await destination.get(VOLUMES, metadata["name"]):
        if there["spec"]["claimRef"].get("uid") != reference["uid"]:
            await destination.patch(VOLUMES, metadata["name"], {"spec": {"claimRef": reference}})
        return
    annotations = {_LATER_POLICY: spec[_POLICY]} | metadata.get("annotations", {})
    body = {
        "metadata": {"name": metadata["name"], "labels": metadata.get("labels"), "annotations": annotations},
        "spec": spec | {"claimRef": reference, _POLICY: "Retain"},
    }
    await destination.create(VOLUMES, body)


async def let_go(side: Side, other: Side, claim: Json) -> None:
    """Makes it safe to delete the claim. If the other cluster has the same volume, it alone keeps the record."""
    if (volume := await _volume_of(side, claim)) is None:
        return
    name = volume["metadata"]["name"]
    if volume["spec"][_POLICY] != "Retain":
        await side.patch(VOLUMES, name, {"spec": {_POLICY: "Retain"}})
    there = await other.get(VOLUMES, name)
    if there is None or _storage(there) != _storage(volume):
        return
    if policy := there["metadata"].get("annotations", {}).get(_LATER_POLICY):
        restored = {"metadata": {"annotations": {_LATER_POLICY: None}}, "spec": {_POLICY: policy}}
        await other.patch(VOLUMES, name, restored)
    # Its finalizers stay: they wait for the volume to be unbound and detached, and with Retain do no more.
    with suppress(NotFound):
        await side.client.delete(VOLUMES, name, uid=volume["metadata"]["uid"])


async def separate(side: Side, other: Side) -> list[str]:
    """The claims whose data is not the same on the `other` side, since someone copied it by hand."""
    claims: list[Json] = []
    await side.each(
        CLAIMS, lambda claim: claims.append({"metadata": claim["metadata"], "spec": claim["spec"]})
    )
    found = []
    for claim in claims:
        volume, there = await _volume_of(side, claim), await _volume_of(other, claim)
        if volume and there and _storage(volume) != _storage(there):
            found.append(
                f"the claim {claim['metadata']['name']} has another volume on {other.name}, which lacks what was "
                f"written to the one on {side.name}"
            )
    return found


async def _volume_of(side: Side, claim: Json) -> Json | None:
    name = claim["spec"].get("volumeName")
    volume = await side.get(VOLUMES, name) if name else None
    return volume if volume and _is_for(volume, side.namespace, claim) else None


def _is_for(volume: Json, namespace: str, claim: Json) -> bool:
    reference = volume["spec"].get("claimRef") or {}
    return (reference.get("namespace"), reference.get("name")) == (namespace, claim["metadata"]["name"])


def _storage(volume: Json) -> Json:
    """Where its data is. A path on a node is another place on each cluster, so it equals nothing."""
    spec = volume["spec"]
    if "hostPath" in spec or "local" in spec:
        return {"uid": volume["metadata"]["uid"]}
    return {k: v for k, v in spec.items() if isinstance(v, dict) and k not in ("claimRef", "capacity")}


async def _has_node(side: Side, term: Json) -> bool:
    needs = [need for need in term.get("matchExpressions") or () if need["operator"] == "In"]
    labels = ",".join(f"{need['key']} in ({','.join(need['values'])})" for need in needs)
    found: list[None] = []
    await side.client.scan(Query(NODES, labels=labels, metadata_only=True), lambda _: found.append(None))
    return bool(found)
