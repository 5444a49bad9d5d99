"""Makes one object on the member what its manifest says, if it is the workload's to write."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

import msgspec

from shoal.fleet.agent import intent as intents
from shoal.fleet.agent import sharing
from shoal.fleet.agent.adopting import Adopter
from shoal.fleet.agent.deleting import Deleter
from shoal.fleet.agent.immutable import immutable_fields
from shoal.fleet.agent.manifests import Identity, Ref
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.objects import Live, field_manager
from shoal.fleet.agent.progress import Failure, Refused, failure_of
from shoal.fleet.agent.rendering import Rendered
from shoal.fleet.agent.repairs import Repairs
from shoal.fleet.agent.tenancy import objection, only_names_its_namespace
from shoal.fleet.assignment import AssignmentSpec, SecretCopy
from shoal.fleet.dividing import path_of, value_at
from shoal.kube.client import APPLY_PATCH, Client
from shoal.kube.errors import AlreadyExists, ApiError, Conflict, Invalid, NotFound, UnknownResource
from shoal.kube.resources import NAMESPACES, Json, Resource, read_meta

log = logging.getLogger(__name__)

_ATTEMPTS = 6
_ESTABLISH_SECONDS = 10.0
_NOT_THE_OBJECTS_FAULT = (401, 429)

SecretOf = Callable[[SecretCopy], Awaitable[Json | None]]
"""Gives a Secret's type and data, or None if what the member has must stay as it is."""


class Applier:
    """Applies one workload's objects, and collects the failures. Each reconcile makes a new one."""

    def __init__(
        self,
        member: Member,
        client: Client,
        repairs: Repairs,
        name: str,
        spec: AssignmentSpec,
        secret_of: SecretOf,
    ) -> None:
        """`client` makes the writes, and refuses them once this replica has lost the Assignment."""
        self.failures: list[Failure] = []
        self.running: dict[str, Live] = {}
        """By key: the parts, DaemonSets, Jobs and Pods."""
        self.custom: dict[Ref, Live] = {}
        self._seen: set[Identity] = set()
        self.member = member
        self._objects = member.objects
        self._client = client
        self._repairs = repairs
        self.deleter = Deleter(client)
        self.name = name
        self.spec = spec
        self._secret_of = secret_of
        self._defined_until = 0.0

    @contextmanager
    def noting(self, ref: Ref) -> Iterator[None]:
        """Turns what goes wrong with one object into a failure, so that the others go on."""
        try:
            yield
        except Refused as refusal:
            self.failures.append(Failure(ref, *refusal.args))
        except (ApiError, UnknownResource) as error:
            if isinstance(error, ApiError) and error.code in _NOT_THE_OBJECTS_FAULT:
                raise
            self.failures.append(Failure(ref, "Rejected", str(error)))

    async def apply(self, objects: Iterable[Rendered]) -> None:
        for each in objects:
            with self.noting(each.ref):
                if each.problem:
                    raise Refused("Rejected", each.problem)
                resource = await self.served(each.ref)
                if each.ref.identity(resource) in self._seen:
                    raise Refused("Rejected", "it is in the workload twice")
                self._seen.add(each.ref.identity(resource))
                if each.share and each.ref.is_custom:
                    await self._check_scale(each)
                live = await self._apply(each, resource, await self._find(each, resource, self._objects.find))
                if live and live.health:
                    self.custom[each.ref] = live

    async def _check_scale(self, each: Rendered) -> None:
        if why := await self.member.kinds.objection(each.ref, path_of(each.body)):
            raise Refused("Rejected", why)

    async def current(self, each: Rendered) -> Json | None:
        """Reads the object from the server. None if it is missing, or is not this workload's."""
        live = await self._find(each, await self.served(each.ref), self._objects.fetch)
        return live.decoded() if live and self.owns(each.ref, live) else None

    async def write(self, each: Rendered) -> Json:
        """Applies a hook, and returns it as it then is."""
        resource = await self.served(each.ref)
        live = await self._apply(each, resource, await self._find(each, resource, self._objects.fetch))
        return live.decoded() if live else {}

    def owns(self, ref: Ref, live: Live) -> bool:
        return live.belongs_to(self.name) or self._inherits(ref, live)

    async def adopt_hooks(self, hooks: Iterable[Rendered]) -> None:
        """Marks what the last install or upgrade left, or the next would find it in its way."""
        for each in hooks:
            # A hook that the member could not take is reported when it is due.
            with suppress(Refused, UnknownResource, NotFound):
                resource = await self.served(each.ref)
                live = await self._find(each, resource, self._objects.fetch)
                if live and self._may_adopt(live):
                    await Adopter(self._client, each.ref, resource, self.name).mark(self.name, live.uid)

    def may_write(self, each: Rendered, resource: Resource) -> bool:
        """False if the manifest only names the workload's namespace. Raises Refused if it is forbidden."""
        if why := objection(self.spec, each.ref, resource.namespaced):
            if only_names_its_namespace(self.spec, each.ref, each.body):
                return False
            raise Refused("NotAllowed", why)
        return True

    def manager_of(self, each: Rendered) -> str:
        """A tenant's Secrets share a field manager, so that a new owner can drop the last owner's keys."""
        return each.ref.namespace if each.secret else self.name

    def is_autoscaled(self, each: Rendered) -> bool:
        return bool(each.share and each.share.replicas and each.ref.key in self.member.autoscaled)

    def _may_adopt(self, live: Live) -> bool:
        return bool(self.spec.adoption and not live.owner and live.uid in self.spec.adoption.uids)

    async def _find(
        self, each: Rendered, resource: Resource, look: Callable[[Resource, str, str], Awaitable[Live | None]]
    ) -> Live | None:
        ref = each.ref
        return await look(resource, ref.namespace, ref.name) if self.may_write(each, resource) else None

    async def _apply(self, each: Rendered, resource: Resource, live: Live | None) -> Live | None:
        ref, spec = each.ref, self.spec
        if objection(spec, ref, resource.namespaced):  # So it only names the workload's namespace.
            await self._make_namespace(spec.namespace)
            return None
        if each.secret:
            if (content := await self._secret_of(each.secret)) is None:
                if live is None or not (live.belongs_to(self.name) or self.is_shared(ref, live)):
                    raise Refused("SecretMissing", "the hub has no current copy of it")
                return live
            each.body |= content
        if live is None and resource.namespaced and ref.namespace == spec.namespace:
            await self._make_namespace(spec.namespace)
        intent = intents.intent_of(each, self.name, resource.namespaced)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return await self._converge(each, resource, intent, live)
            except ApiError as error:
                # If the object was recreated, the UID precondition fails as Invalid and not as Conflict.
                if attempts_left and (isinstance(error, Conflict) or "metadata.uid" in str(error)):
                    live = await self._objects.fetch(resource, ref.namespace, ref.name)
                    continue
                if isinstance(error, NotFound):
                    await self.member.client.discovery.refresh()  # The kind may have gone, or moved.
                if isinstance(error, Invalid) and live:
                    current = live.decoded()
                    if ref.is_job and not (self._may_adopt(live) or intents.is_current(intent, current)):
                        return await self._replace_job(each, resource, intent, current)
                    if fields := immutable_fields(error, intent, current, live.fields_of(self.name)):
                        way_out = "Undo that, give the object a new name, or delete it on the member"
                        raise Refused(
                            "Immutable", f"{', '.join(fields)} cannot change (immutable). {way_out}"
                        ) from None
                raise
        return None

    async def _converge(self, each: Rendered, resource: Resource, intent: Json, live: Live | None) -> Live:
        ref, current, replicas = each.ref, None, None
        runs = not each.hook and (each.share or ref.is_daemon_set or ref.is_task)
        manager = self.manager_of(each)
        if live:
            adopting = self._may_adopt(live)
            if adopting and live.fields_of(manager) is None:
                live = await self._take(each, resource, intent, live)
            inherited = (each.secret or ref.is_container) and self._inherits(ref, live)
            if not (live.belongs_to(self.name) or inherited or adopting):
                if each.secret and self.is_shared(ref, live):
                    return live
                if ref.is_namespace and live.owner:
                    await self._share_namespace(each, live)
                    return live
                if not await self.is_agents_namespace(ref):
                    whose = "another workload's" if live.owner else "not the fleet's"
                    raise Refused("Conflict", f"it already exists on the member, and is {whose}")
            if runs:
                self.running[ref.key] = live
            current = live.decoded()
            if current["metadata"].get("deletionTimestamp"):
                raise Refused("Terminating", "it is being deleted, and will be made again once it has gone")
            if ref.is_job and failure_of(current) and not (adopting or intents.is_current(intent, current)):
                # The server would take a higher backoffLimit, but nothing would run again.
                return await self._replace_job(each, resource, intent, current)
            autoscaled = ref.key in self.member.autoscaled
            keep_replicas = intents.scaled_elsewhere(each.share, current, autoscaled)
            keep_replicas = keep_replicas or (adopting and self.is_autoscaled(each))
            if intents.is_intact(intent, current, live.fields_of(manager), keep_replicas):
                return live
            if keep_replicas:
                replicas = value_at(current, path_of(intent))
            elif each.share and autoscaled:
                replicas = intents.with_surplus(each.share, current)
        rotation = self._repairs.is_rotation(ref, each.secret)
        repair = current is not None and intents.is_current(intent, current) and not rotation
        if repair and live and current and self._repairs.is_futile(ref, current):
            return live
        if repair and self._repairs.is_contested(ref, monotonic()):
            raise Refused("Contested", "something else on the member keeps changing it")
        raw = await self._client.call(
            "patch",
            f"{resource} {ref.name}",
            f"{resource.path(ref.namespace, ref.name)}?force=true&fieldManager={field_manager(manager)}",
            intents.request_for(intent, current, replicas),
            content_type=APPLY_PATCH,
        )
        written = self._objects.learn(resource, raw)
        if rotation and each.secret:
            self._repairs.rotated(ref, each.secret)
        if repair and current and self._repairs.made(ref, current, read_meta(raw), monotonic()):
            log.info("put right %s %s, which was changed on the member", ref.kind, ref.name)
        if runs:
            self.running[ref.key] = written
        if ref.is_definition:
            self._defined_until = monotonic() + _ESTABLISH_SECONDS
        return written

    async def _take(self, each: Rendered, resource: Resource, intent: Json, live: Live) -> Live:
        adopter = Adopter(self._client, each.ref, resource, self.manager_of(each))
        found = self.spec.adoption.replicas.get(each.ref.key) if self.spec.adoption else None
        return self._objects.learn(
            resource, await adopter.take(intent, live.uid, found, self.is_autoscaled(each))
        )

    async def served(self, ref: Ref) -> Resource:
        while True:
            try:
                return await self.member.client.discovery.for_kind(ref.api_version, ref.kind)
            except UnknownResource:
                # A CRD that this pass wrote is served only a moment later.
                if monotonic() >= self._defined_until:
                    raise
                await asyncio.sleep(0.2)

    async def _make_namespace(self, name: str) -> None:
        """The namespace is in no inventory, so it is never pruned unless a manifest comes to name it."""
        if f"/{name}" not in self.member.namespaces.items:
            body = msgspec.json.encode({"metadata": {"name": name}})
            with suppress(AlreadyExists):
                made = await self._client.call("create", f"the namespace {name}", NAMESPACES.path(), body)
                self.member.namespaces.learn(made)

    async def _replace_job(self, each: Rendered, resource: Resource, intent: Json, current: Json) -> Live:
        ref = each.ref
        # Dry-run first: the server validates before it checks the name, so a bad Job spares the old one.
        with suppress(AlreadyExists):
            url = f"{resource.path(ref.namespace)}?dryRun=All"
            await self._client.call("create", f"{resource} {ref.name}", url, msgspec.json.encode(intent))
        await self.deleter.delete(ref, resource, current, keep_data=True)
        self.running.pop(ref.key, None)
        if await self._objects.fetch(resource, ref.namespace, ref.name):
            raise Refused("Terminating", "it has changed, and will be made again once its pods have ended")
        return await self._converge(each, resource, intent, None)

    async def _share_namespace(self, each: Rendered, live: Live) -> None:
        """Adds to another workload's Namespace. Unforced, so neither can undo a value of the other's."""
        metadata, current = each.body["metadata"], live.decoded()["metadata"]
        given = {field: metadata.get(field, {}) for field in ("labels", "annotations")}
        if all(values.items() <= current.get(field, {}).items() for field, values in given.items()):
            return
        body = each.body | {"metadata": given | {"name": each.ref.name, "uid": live.uid}}
        try:
            await self._client.apply(body, manager=field_manager(self.name), force=False)
        except Conflict as error:
            raise Refused("Conflict", f"another workload gives it other values: {error}") from None

    async def is_agents_namespace(self, ref: Ref) -> bool:
        """Whether this is a Namespace that the agent made without a manifest, for any workload."""
        return ref.is_namespace and sharing.is_made_by_agent(
            self.member.records, await self._client.get(NAMESPACES, ref.name)
        )

    def is_shared(self, ref: Ref, live: Live) -> bool:
        return sharing.is_kept_by(self.member.records, live.owner, ref)

    def _inherits(self, ref: Ref, live: Live) -> bool:
        """Whether this is a Secret, Namespace or CRD that another workload left behind."""
        if ref.is_container:
            return sharing.is_left_by(self.member.records, live.owner, ref)
        if not sharing.is_secret(ref) or ref.namespace != self.spec.namespace:
            return False
        if not live.owner:
            return live.fields_of(ref.namespace) is not None
        return sharing.is_released_by(self.member.records, live.owner, ref)
