"""Takes over an object that the fleet did not make. A rehearsal by dry runs says what that would change."""

import msgspec

from shoal.fleet.agent import takeover
from shoal.fleet.agent.immutable import immutable_fields
from shoal.fleet.agent.manifests import Ref
from shoal.fleet.agent.objects import MANAGED, OWNER, field_manager
from shoal.fleet.agent.progress import Refused
from shoal.fleet.agent.sharing import is_secret
from shoal.fleet.dividing import path_of, value_at, with_replicas
from shoal.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, Client
from shoal.kube.errors import Invalid
from shoal.kube.resources import Json, Resource
from shoal.report.words import some


class Rehearsal(msgspec.Struct):
    result: Json
    """The object as it would be."""
    entries: list[Json]
    """The managedFields that lead there."""
    staying: list[str]
    """Fields that the manifest lacks, and that their managers keep."""


class Adopter:
    """For one object. `manager` is the owner whose field manager applies it."""

    def __init__(self, client: Client, ref: Ref, resource: Resource, manager: str) -> None:
        self._client, self._ref, self._resource = client, ref, resource
        self._manager = field_manager(manager)
        self._path = resource.path(ref.namespace, ref.name)

    async def read(self) -> Json:
        """With its managedFields, which the agent's cache drops."""
        return await self._client.get(self._resource, self._ref.name, self._ref.namespace)

    async def rehearse(self, intent: Json, live: Json, keep_replicas: bool, *, foreign: bool) -> Rehearsal:
        """Raises Conflict if the object is no longer `live`."""
        if foreign:
            check_free(live)
        request = intent | {
            "metadata": intent["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}
        }
        if keep_replicas:
            request = with_replicas(request, value_at(live, path_of(intent)))
        try:
            applied = await self._dry_run("patch", msgspec.json.encode(request), "&force=true", APPLY_PATCH)
            if not foreign:
                return Rehearsal(applied, [], [])
            managers = takeover.divide(self._ref, live, applied, self._manager)
            result = takeover.stripped(applied, managers.surplus)
            if takeover.differences(self._ref, applied, result):
                # Only the server knows which of the removed fields come back as defaults.
                result = await self._dry_run("update", msgspec.json.encode(result), "", JSON)
        except Invalid as error:
            if fields := immutable_fields(error, intent, live, None):
                cause = f"the files differ in {', '.join(fields)}, which cannot change (immutable)"
                raise Refused("Immutable", cause) from None
            if is_secret(self._ref):
                fields = [field for field, _ in error.fields]
                raise Refused("Rejected", f"the member refuses its {some(fields, 3) or 'data'}") from None
            raise
        if lost := takeover.lost_keys(self._ref, live, result):
            raise Refused(
                "Conflict",
                f"its value of {some(lost, 3)} would be lost. Give the files the member's value, "
                "or leave the Secret out of them",
            )
        entries = takeover.entries_after(managers, applied, result)
        return Rehearsal(result, entries, takeover.foreign_fields(managers))

    async def take(self, intent: Json, uid: str, replicas: int | None, keep_replicas: bool) -> bytes:
        """Moves the old managers' fields to the fleet's. That changes no value, and makes the object ours.

        `replicas` is what the inspection found. With `keep_replicas` an autoscaler may have changed that.
        """
        live = await self.read()
        if live["metadata"]["uid"] != uid:
            raise Refused("Conflict", "it was replaced on the member while it was being adopted")
        if (
            not keep_replicas
            and value_at(live, path_of(intent)) not in (replicas, None)
            and replicas is not None
        ):
            raise Refused("Conflict", "it was scaled after it was inspected. Adopt it again")
        rehearsal = await self.rehearse(intent, live, keep_replicas, foreign=True)
        if takeover.restarts(self._ref, live, rehearsal.result):
            raise Refused("Conflict", "it was changed after it was inspected, and its pods would restart")
        version = live["metadata"]["resourceVersion"]
        return await self._patch({"resourceVersion": version, "managedFields": rehearsal.entries})

    async def mark(self, owner: str, uid: str) -> None:
        """For a Helm hook, which is not applied until the next upgrade."""
        await self._patch({"uid": uid, "labels": {MANAGED: "true"}, "annotations": {OWNER: owner}})

    async def _patch(self, metadata: Json) -> bytes:
        subject, body = f"{self._resource} {self._ref.name}", msgspec.json.encode({"metadata": metadata})
        return await self._client.call("patch", subject, self._path, body, content_type=MERGE_PATCH)

    async def _dry_run(self, verb: str, body: bytes, options: str, content_type: str) -> Json:
        url = f"{self._path}?dryRun=All&fieldManager={self._manager}{options}"
        subject = f"{self._resource} {self._ref.name}"
        answer = await self._client.call(verb, subject, url, body, content_type=content_type)
        return msgspec.json.decode(answer, type=Json)


def check_free(live: Json) -> None:
    metadata = live["metadata"]
    if metadata.get("deletionTimestamp"):
        raise Refused("Terminating", "it is being deleted")
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller"):
            raise Refused(
                "Conflict", f"{owner['kind']} {owner['name']} controls it. Leave it out of the files"
            )
