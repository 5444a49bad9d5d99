"""The controller of Workloads: it gathers a situation, and writes what was decided."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from shoal import Context, Object, ObjectMeta, Requeue, RetryError, resource
from shoal.fleet import names
from shoal.fleet.assignment import Assignment, AssignmentSpec
from shoal.fleet.hub import history, revisions, secrets
from shoal.fleet.hub.decision import decide, deletion
from shoal.fleet.hub.holding import SKEW, holding_of
from shoal.fleet.hub.orphans import is_kept
from shoal.fleet.hub.records import BY_WORKLOAD
from shoal.fleet.hub.situation import Decision, Situation
from shoal.fleet.hub.specs import copy_name, tenancy_of
from shoal.fleet.hub.status import alarms_of, status_of
from shoal.fleet.hub.view import FleetView
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.scheduling.whole_condition import WHOLE
from shoal.fleet.workload import Workload, WorkloadStatus
from shoal.kube.errors import ApiError, Conflict, NotFound

_RETRY_SECONDS = 10.0
_PAIR = frozenset(("revision", "memory"))
_NOT_FOR_LACK_OF_ROOM = ("UnknownCluster", "InvalidSpec", "Carried")


@resource("v1", namespaced=False, define=False)
class Namespace(Object):
    pass


class LastReconcile(msgspec.Struct, frozen=True):
    epoch: tuple[str, int, int]
    """UID, bucket epoch and view era. While these stay the same, any change seen was only just made."""
    unplaced: int
    short: bool
    """More room in some cluster might improve the placement."""
    rebalances: bool
    behind: bool
    unready: str
    """The reason."""
    halted_in: str


class WorkloadReconciler:
    def __init__(self, view: FleetView) -> None:
        self.reconciled: dict[str, LastReconcile] = {}
        self._view = view

    def keep_only(self, is_own: Callable[[str], bool]) -> None:
        self.reconciled = {key: each for key, each in self.reconciled.items() if is_own(key)}
        self._view.secrets.keep_only(is_own)

    async def reconcile(self, workload: Workload, ctx: Context) -> Requeue | None:
        view, key = self._view, _key(workload)
        epoch = (workload.metadata.uid, ctx.epoch, view.era)
        changed_at = 0 if history.is_stamped(workload) else await self._date(workload, ctx, epoch)
        if changed_at is None:
            return None
        assignments = await _assignments(workload, ctx)
        if self._must_wait(workload, assignments):
            return None
        seen = await self._situation(workload, ctx, assignments, changed_at)
        if revisions.lacks_good(seen):
            seen = msgspec.structs.replace(seen, archived=await revisions.good_manifests(seen, ctx))
        decision = decide(seen)
        # Claim before any await, so that the next workload does not count on the same room.
        claims = [view.ledger.claim(*claim, time.monotonic()) for claim in decision.claims]
        written: set[str] = set()
        refusals: dict[str, ApiError] = {}
        try:
            if revisions.is_due(seen, decision):
                recorded = await revisions.keep(seen, decision, ctx)
                decision.memory = msgspec.structs.replace(decision.memory, recorded=recorded)
            if decision.writes and assignments and decision.memory != history.memory_of(workload):
                # Store the memory first: the writes may overwrite the Assignments that it was derived from.
                await _store(workload, ctx, status_of(seen, decision), only=("revision", "memory"))
            await self._write(seen, decision, ctx, assignments, written, refusals)
        except Conflict:
            return Requeue()
        finally:
            for claim in claims:
                if claim.cluster not in written:
                    view.ledger.release(claim)
        refusal = "; ".join(f"{name}: {error}" for name, error in refusals.items())
        await _store(workload, ctx, status := status_of(seen, decision, refusal))
        for name, count in decision.failovers.items():
            await ctx.event(
                "FailedOver", f"moving {count} replicas off {name}, which has failed", warning=True
            )
        short = any(reason.reason not in _NOT_FOR_LACK_OF_ROOM for reason in decision.reasons)
        rebalances = workload.spec.placement.rebalance
        self.reconciled[key] = LastReconcile(
            epoch, decision.unplaced, short, rebalances, bool(decision.behind), *alarms_of(status)
        )
        if refusal:
            raise RetryError(refusal, after=_RETRY_SECONDS)
        due = decision.look_again_at
        return None if due is None else Requeue(after=min((due - seen.now) / 1000, 3600))

    async def finalize(self, workload: Workload, ctx: Context) -> Requeue | None:
        await revisions.remove(workload, ctx)
        if await is_kept(workload, ctx.client):
            return None
        assignments = await _assignments(workload, ctx)
        if self._must_wait(workload, assignments):
            return Requeue(after=_RETRY_SECONDS)
        seen = await self._situation(workload, ctx, assignments, 0)
        deleted = workload.metadata.deletion_timestamp
        decision = deletion(seen, history.latest_moment(deleted, seen.now) if deleted else seen.now)
        try:
            for cluster, spec in decision.writes.items():
                await _put(ctx, cluster, spec, assignments[cluster])
        except (Conflict, NotFound):
            return Requeue()
        await secrets.remove(ctx, self._copies(workload, assignments))
        return None

    def _must_wait(self, workload: Workload, assignments: Mapping[str, Assignment]) -> bool:
        """Members report their workloads before their heartbeat. Until then the hub's data may be stale."""
        view, created = self._view, workload.metadata.creation_timestamp
        is_new = not assignments and created is not None and created >= view.since
        # A rebuilt hub that placed it now would have too many replicas once the last member had reported.
        unplaced = not any(each.spec.revision for each in assignments.values())
        return not view.current or (view.waiting and not is_new) or (view.expecting and unplaced)

    async def _date(self, workload: Workload, ctx: Context, epoch: tuple[str, int, int]) -> int | None:
        """When its spec was changed, or None if it has just been deleted."""
        meta, last = workload.metadata, self.reconciled.get(_key(workload))
        if last and last.epoch == epoch:
            return _now()
        if meta.generation == 1 and meta.creation_timestamp and names.CONFIRM not in meta.annotations:
            return history.latest_moment(meta.creation_timestamp, _now())
        try:
            whole = await ctx.client.get(names.WORKLOADS, meta.name)
        except NotFound:
            return None
        if whole["metadata"]["resourceVersion"] != meta.resource_version:
            raise RetryError("it has changed again", after=0.1)
        created = history.latest_moment(meta.creation_timestamp, _now()) if meta.creation_timestamp else 0
        return max(created, history.date_from(whole["metadata"].get("managedFields") or (), _now()))

    async def _situation(
        self, workload: Workload, ctx: Context, assignments: Mapping[str, Assignment], changed_at: int
    ) -> Situation:
        view, home, now = self._view, workload.metadata.namespace, _now()
        namespace = await ctx.get(Namespace, home)
        if namespace is None:
            raise RetryError(f"its namespace {home} is not in sight yet")
        given = (each.spec.revision for each in assignments.values())
        issued = max((revision for revision in given if revision <= now + SKEW), default=0)
        revision, memory = history.stamp(workload, changed_at, issued)
        wanted = {*workload.spec.secrets, *(memory.good.secrets if memory.good else ())}
        view.secrets.follow(_key(workload), {f"{home}/{name}" for name in wanted})
        return Situation(
            workload,
            revision,
            memory,
            {cluster: holding_of(each, now) for cluster, each in assignments.items()},
            dict(view.ledger.sites),
            now,
            view.silent,
            view.unheard,
            tenancy_of(namespace.metadata.annotations),
            {name: version for name in wanted if (version := view.secrets.version(home, name))},
            int(view.timing.pending_after * 1000),
        )

    async def _write(
        self,
        seen: Situation,
        decision: Decision,
        ctx: Context,
        assignments: Mapping[str, Assignment],
        written: set[str],
        refusals: dict[str, ApiError],
    ) -> None:
        growing = {cluster for cluster, _, _ in decision.claims}
        specs = {cluster: each.spec for cluster, each in assignments.items()}
        # Growing clusters come first: if a write to one of them is refused, no other may shrink.
        for cluster in sorted({*decision.members, *decision.writes}, key=lambda n: (n not in growing, n)):
            if growing & refusals.keys() and cluster not in growing:
                break
            spec, before = decision.writes.get(cluster), assignments.get(cluster)
            try:
                if not decision.behind:
                    await self._copy_secrets(seen, ctx, cluster, spec or specs[cluster], before)
                if spec:
                    await _put(ctx, cluster, spec, before)
                    specs[cluster] = spec
                    written.add(cluster)
            except ApiError as error:
                if isinstance(error, Conflict) or error.passing:
                    raise
                refusals[cluster] = error
        if not decision.behind:
            used = {key for cluster, spec in specs.items() for key in _sources(cluster, spec)}
            await secrets.remove(ctx, self._copies(seen.workload, assignments) - used)

    async def _copy_secrets(
        self, seen: Situation, ctx: Context, cluster: str, spec: AssignmentSpec, before: Assignment | None
    ) -> None:
        """A member can write a spec of its own, so only the Workload says which Secrets it may have."""
        meta = seen.workload.metadata
        for secret in spec.secrets:
            source = copy_name(names.assignment_name(meta.namespace, meta.name), secret.name)
            genuine = (secret.source, secret.version) == (source, seen.secrets.get(secret.name))
            if not genuine or not _may_use(seen, cluster):
                continue
            exists = self._view.secrets.version(names.member_namespace(cluster), secret.source)
            if not exists or before is None or secret not in before.spec.secrets:
                await secrets.copy(ctx, meta.namespace, secret, cluster)

    def _copies(self, workload: Workload, assignments: Mapping[str, Assignment]) -> set[str]:
        """The watch may not have brought a new copy yet, so those that the Assignments name count too."""
        name = names.assignment_name(workload.metadata.namespace, workload.metadata.name)
        named = {
            key
            for cluster, each in assignments.items()
            for key, secret in zip(_sources(cluster, each.spec), each.spec.secrets, strict=True)
            if secret.source == copy_name(name, secret.name)
        }
        return self._view.secrets.copies(name) | named


def _may_use(seen: Situation, cluster: str) -> bool:
    return matches(seen.workload.spec.placement.cluster_selector, seen.sites[cluster].labels)


def _sources(cluster: str, spec: AssignmentSpec) -> list[str]:
    return [f"{names.member_namespace(cluster)}/{secret.source}" for secret in spec.secrets]


def _key(workload: Workload) -> str:
    return f"{workload.metadata.namespace}/{workload.metadata.name}"


def _now() -> int:
    return time.time_ns() // 1_000_000


async def _assignments(workload: Workload, ctx: Context) -> dict[str, Assignment]:
    found = await ctx.lookup(Assignment, BY_WORKLOAD, _key(workload))
    return {names.cluster_of(each.metadata.namespace) or "": each for each in found}


async def _put(ctx: Context, cluster: str, spec: AssignmentSpec, before: Assignment | None) -> None:
    """Writes on the version that was read: a report that came since may show that the hub is behind."""
    name = names.assignment_name(spec.namespace, spec.workload)
    meta = before.metadata if before else ObjectMeta(name=name, namespace=names.member_namespace(cluster))
    meta = msgspec.structs.replace(meta, labels=meta.labels | {names.CLUSTER_LABEL: cluster})
    try:
        await ctx.put(Assignment(spec, metadata=meta))
    except NotFound as error:
        if before:
            raise RetryError(f"{error}", after=0.1) from None
        raise


async def _store(
    workload: Workload, ctx: Context, status: WorkloadStatus, only: tuple[str, ...] = ()
) -> None:
    before, new = msgspec.to_builtins(workload.status) or {}, msgspec.to_builtins(status)
    # Compare them here, without the defaults: the server fills those in, so as JSON they would always differ.
    changed = {name for name in only or new if name != "conditions" and new[name] != before.get(name)}
    if changed & _PAIR:
        changed |= (
            _PAIR  # After a conflict the patch may land on a restored status, and must not mix the two.
        )
    fields = {name: _replacing(before.get(name), new[name]) for name in changed}
    # The scheduler reads the Whole condition back, so it counts as memory.
    await ctx.set_status(fields, *(each for each in status.conditions if not only or each.type == WHOLE))


def _replacing(old: Any, new: Any) -> Any:
    """The merge patch that leaves nothing of `old`."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return dict.fromkeys(old) | {key: _replacing(old.get(key), value) for key, value in new.items()}
