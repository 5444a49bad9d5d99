"""Deletes one of a workload's objects so that no data, and nothing of anyone else's, goes with it."""

import logging
import re
from contextlib import suppress

from shoal.fleet.agent.dependents import Item, Survey
from shoal.fleet.agent.manifests import Ref, dig
from shoal.fleet.agent.progress import Refused, has_finished
from shoal.fleet.agent.record import Left
from shoal.fleet.agent.survey import take_survey
from shoal.fleet.dividing import has_plain_pods, is_marked
from shoal.kube.client import Client
from shoal.kube.errors import NotFound, ServerError
from shoal.kube.resources import Json, Resource

log = logging.getLogger(__name__)

ONLY_COPY = "it may hold the only copy of some data"
_RETENTION = "persistentVolumeClaimRetentionPolicy"


class Deleter:
    """Each reconcile makes a new one, so that its deletions share their lists of dependents."""

    def __init__(self, client: Client) -> None:
        self.left: list[Left] = []
        self._client = client
        self._surveys: dict[str, Survey] = {}

    def leave(self, ref: Ref, uid: str, why: str, of: Ref | None = None) -> None:
        log.warning("leaving %s %s: %s", ref.kind, ref.name, why)
        self.left.append(Left(ref, why, of or ref, uid))

    async def delete(self, ref: Ref, resource: Resource, current: Json, keep_data: bool) -> bool:
        """False if the object must stay. Without `keep_data`, the PersistentVolumeClaims it owns go too."""
        metadata, uid = current["metadata"], current["metadata"]["uid"]
        if metadata.get("deletionTimestamp"):
            return True
        replicas_moved = is_marked(current) and has_plain_pods(current)
        if keep_data and ref.is_custom and metadata.get("finalizers") and not replicas_moved:
            # It may stand for a bucket, database or topic that the workload's next cluster is using.
            self.leave(ref, uid, "its finalizers might delete stored data")
            return False
        if keep_data and ref.is_stateful_set:
            await self._retain_claims(ref, resource, current)
        survey = await self._survey(ref, resource)
        if keep_data and ref.is_custom and (data := survey.data_under(uid)):
            # Removing the owner reference is not enough: the operator can restore it, or delete the claim.
            self.leave(ref, uid, f"it owns {data}, which may hold the only copy of some data")
            return False
        claims = _unowned_claims(current, survey) if ref.is_stateful_set else []
        for item in survey.stateful_sets_under(uid):
            with suppress(NotFound):
                claims += _unowned_claims(
                    await self._client.get(item.resource, item.name, item.namespace), survey
                )
        for item, owner in survey.bystanders(uid, keep_data):
            # Many operators' objects have no controller reference, and must still go with a deleted resource.
            if keep_data or not ref.is_custom or item.assignment:
                await self._release(item, owner, ref)
        # The pods of a running Job must have ended before those of its replacement start.
        running = ref.is_job and not has_finished(current)
        with suppress(NotFound):
            await self._client.delete(
                resource,
                ref.name,
                ref.namespace,
                uid=uid,
                propagation="Foreground" if running else "Background",
            )
        for item in claims:
            self.leave(item.ref, item.uid, ONLY_COPY, of=ref)
        return True

    async def _survey(self, ref: Ref, resource: Resource) -> Survey:
        namespace = ref.namespace if resource.namespaced else ""
        if namespace not in self._surveys:
            namespaces = [namespace] if namespace else []
            self._surveys[namespace] = await take_survey(self._client, namespaces, everywhere=not namespace)
        survey = self._surveys[namespace]
        # Only these groups hold claims and their owners. A broken metrics server must not block deletions.
        for group in ("", "apps", ref.group):
            if group in survey.doubts:
                raise ServerError(f"cannot tell what would be deleted with it: {survey.doubts[group]}", 503)
        return survey

    async def _retain_claims(self, ref: Ref, resource: Resource, current: Json) -> None:
        """Sets Retain and waits for the controller, which would otherwise restore the claims' owner."""
        policy = dig(current, "spec", _RETENTION) or {}
        if "Delete" in policy.values():
            patch = {
                "metadata": {"uid": current["metadata"]["uid"]},
                "spec": {_RETENTION: {"whenDeleted": "Retain", "whenScaled": "Retain"}},
            }
            current = await self._client.patch(resource, ref.name, patch, ref.namespace)
        if 0 < (dig(current, "status", "observedGeneration") or 0) < current["metadata"]["generation"]:
            raise Refused("Removing", "it goes once its controller has let go of its claims")

    async def _release(self, item: Item, owner: str, deleted: Ref) -> None:
        with suppress(NotFound):
            metadata = (await self._client.get(item.resource, item.name, item.namespace))["metadata"]
            owners = metadata.get("ownerReferences", [])
            if (others := [each for each in owners if each["uid"] != owner]) != owners:
                patch = {"resourceVersion": metadata["resourceVersion"], "ownerReferences": others or None}
                await self._client.patch(item.resource, item.name, {"metadata": patch}, item.namespace)
            if not item.assignment:
                why = f"the fleet did not make it, though {deleted.kind} {deleted.name} owned it"
                self.leave(item.ref, item.uid, ONLY_COPY if item.ref.is_data else why, of=deleted)


def _unowned_claims(stateful_set: Json, survey: Survey) -> list[Item]:
    """The claims that belong to the StatefulSet by name alone, with no owner reference."""
    metadata = stateful_set["metadata"]
    templates = dig(stateful_set, "spec", "volumeClaimTemplates") or ()
    prefixes = {f"{dig(each, 'metadata', 'name')}-{metadata['name']}" for each in templates}
    return [
        item
        for item in survey.items.values()
        if item.ref.is_data
        and item.namespace == metadata["namespace"]
        and not item.owners
        and re.sub(r"-\d+$", "", item.name) in prefixes
    ]
