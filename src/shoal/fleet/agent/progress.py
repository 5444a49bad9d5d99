"""An Assignment's status, from what the member has, and when a change to it is worth a write."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from shoal import Condition
from shoal.fleet.agent.custom_kinds import CustomKind
from shoal.fleet.agent.health import Health, observed_generation
from shoal.fleet.agent.manifests import Ref, dig, ref_of
from shoal.fleet.agent.record import Record
from shoal.fleet.assignment import ROLLING_OUT, AssignmentStatus, Progress
from shoal.fleet.dividing import is_marked, replicas_of, value_at
from shoal.fleet.hooks import is_hook
from shoal.kube.resources import Json

SETTLE_SECONDS = 1.0
"""A status waits this long, so that a workload that is ready by then costs only one write."""
COUNT_SECONDS = 3.0
_SHOWN = 5
_CAUSE_LENGTH = 600


class Refused(Exception):
    """One object cannot be applied or removed. The arguments are a condition's reason, and the cause."""


class Failure(msgspec.Struct, frozen=True):
    ref: Ref
    reason: str
    cause: str

    def __str__(self) -> str:
        return (
            f"{self.ref.kind[:63] or 'A manifest'} {self.ref.name[:253]}".strip()
            + f": {self.cause[:_CAUSE_LENGTH]}"
        )


class Readiness(msgspec.Struct):
    progress: Progress
    waiting: str = ""
    """Why it is not ready; empty if it is."""
    divided: bool = True
    """A DaemonSet, Job or hook has no share to report on."""
    failed: bool = False
    remark: str = ""
    """A trouble that does not keep it from being ready."""


def shares_of(record: Record) -> dict[str, tuple[int, Ref | None]]:
    """By part: its accepted share, and the object that runs it."""
    spec = record.spec
    hooks = {ref_of(manifest, spec.namespace).key for manifest in spec.manifests if is_hook(manifest)}
    shares: dict[str, tuple[int, Ref | None]] = {
        share.part: (share.replicas, None) for share in spec.shares if share.part not in hooks
    }
    for manifest in spec.manifests:
        ref = ref_of(manifest, spec.namespace)
        if (ref.is_part or (is_marked(manifest) and ref.key in shares)) and not is_hook(manifest):
            shares[ref.key] = shares.get(ref.key, (0, None))[0], ref
    return dict(sorted(shares.items()))


def without_object(part: str, assigned: int) -> Readiness:
    """The part with the empty key has no object to wait for. Any other's manifest has yet to arrive."""
    running = 0 if part else assigned
    return Readiness(Progress(part, assigned, running, running))


def part_readiness(
    part: str, assigned: int, live: Json | None, template_generation: int, stuck: Sequence[datetime | None]
) -> Readiness:
    if live is None:
        return Readiness(Progress(part, assigned), "does not exist")
    spec, status = live["spec"], live.get("status") or {}
    wanted, pods = spec.get("replicas", 1), status.get("replicas", 0)
    observed = status.get("observedGeneration", 0)
    # Counts that are from before the template changed are of old pods.
    old = pods if observed < template_generation else _old_pods(live["kind"], spec, status)
    # Kubernetes does not count pods that are both updated and ready, so this is the least that there can be.
    ready = max(status.get("readyReplicas", 0) - old, 0)
    stuck = [*stuck, *_refused(status, wanted - pods)]
    since = min((each for each in stuck if each), default=None)
    progress = Progress(part, assigned, wanted, ready, len(stuck), since)
    if wanted == pods == 0 or (
        observed >= live["metadata"].get("generation", 0)
        and not old
        and min(ready, status.get("availableReplicas", 0)) >= wanted
    ):
        return Readiness(progress)
    timed_out = observed >= live["metadata"].get("generation", 0) and any(
        each.get("reason") == "ProgressDeadlineExceeded" for each in status.get("conditions") or ()
    )
    return Readiness(progress, _trouble(status) or ROLLING_OUT, failed=timed_out)


def custom_part_readiness(
    part: str,
    assigned: int,
    live: Json,
    template_generation: int,
    health: Health,
    kind: CustomKind,
    stuck: Sequence[datetime | None],
    unready_pods: int,
) -> Readiness:
    """The scale subresource counts only the pods that exist, so a Deployment's other counts are used if it has them."""

    def count(path: str, default: int = 0) -> int:
        return value if isinstance(value := value_at(live, path), int) else default

    wanted = value if isinstance(value := replicas_of(live), int) else assigned
    scaled = count(kind.scale.status_replicas_path if kind.scale else ".status.replicas")
    pods, observed = count(".status.replicas", scaled), observed_generation(live.get("status"))
    if observed is not None and observed < template_generation:
        old, ready = pods, 0
    elif kind.counts_ready or count(".status.readyReplicas"):
        # A blue-green Rollout is healthy while its old pods linger.
        updated = count(".status.updatedReplicas", 0 if kind.counts_updated else pods)
        old = 0 if health.affirmed else max(pods - updated, 0)
        ready = max(count(".status.readyReplicas") - old, 0)
    else:
        old, ready = 0, 0 if health.trouble else max(scaled - unready_pods, 0)
    stuck = [*stuck, *_refused(live.get("status"), wanted - pods)]
    since = min((each for each in stuck if each), default=None)
    progress = Progress(part, assigned, wanted, ready, len(stuck), since)
    return Readiness(progress, ROLLING_OUT if old or ready < wanted else "")


def daemon_readiness(key: str, live: Json) -> Readiness:
    status = live.get("status") or {}
    wanted = status.get("desiredNumberScheduled", 0)
    on_delete = dig(live, "spec", "updateStrategy", "type") == "OnDelete"
    done = (
        status.get("observedGeneration", 0) >= live["metadata"].get("generation", 0)
        and (on_delete or status.get("updatedNumberScheduled", 0) >= wanted)
        and status.get("numberAvailable", 0) >= wanted
    )
    return Readiness(Progress(key), "" if done else ROLLING_OUT, divided=False)


def task_readiness(key: str, live: Json) -> Readiness:
    """A Job or Pod that still runs does not delay readiness, since it may run for days."""
    cause = failure_of(live)
    return Readiness(Progress(key), cause and f"failed: {cause}", divided=False, failed=bool(cause))


def hook_readiness(hook: Failure, causes: Sequence[str]) -> Readiness:
    waiting = ": ".join(filter(None, ["is a hook that has not finished", ". ".join(causes)]))
    return Readiness(Progress(hook.ref.key), waiting, divided=False)


def failure_of(task: Json) -> str:
    """Why a Job or Pod has failed for good; empty if it has not."""
    status = task.get("status") or {}
    if status.get("phase") == "Failed":
        ended = [dig(each, "state", "terminated") or {} for each in status.get("containerStatuses") or ()]
        codes = [
            f"exit code {each['exitCode']}" + " (OOMKilled)" * (each.get("reason") == "OOMKilled")
            for each in ended
            if each.get("exitCode")
        ]
        return _cause(status) or ", ".join(codes) or "Failed"
    failed = true_condition(status, "Failed")
    return (_cause(failed) or "Failed") if failed else ""


def has_finished(task: Json) -> bool:
    status = task.get("status") or {}
    return bool(status.get("phase") == "Succeeded" or true_condition(status, "Complete") or failure_of(task))


def has_old_pods(live: Json) -> bool:
    """Whether pods of an old template remain. Under OnDelete or a partition, they outlast the rollout."""
    if not live.get("apiVersion", "apps/").startswith("apps/"):
        return False
    status = live.get("status") or {}
    if live["kind"] == "DaemonSet":
        return bool(status.get("currentNumberScheduled", 0) > status.get("updatedNumberScheduled", 0))
    old = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    return bool(live["kind"] == "StatefulSet" and old > 0)


def true_condition(status: object, type: str) -> Json | None:
    listed = dig(status, "conditions")
    found = (c for c in listed if dig(c, "type") == type) if isinstance(listed, list) else ()
    return next((c for c in found if c.get("status") == "True"), None)


def _cause(source: Json) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message"))))[: _CAUSE_LENGTH // 2]


def _refused(status: object, missing: int) -> list[datetime | None]:
    """Pods that a quota or an admission rule keeps from being made are as stuck as those with no node."""
    if condition := true_condition(status, "ReplicaFailure"):
        since = condition.get("lastTransitionTime")
        return [datetime.fromisoformat(since) if since else None] * missing
    return []


def _old_pods(kind: str, spec: Json, status: Json) -> int:
    if kind == "ReplicaSet" or dig(spec, "updateStrategy", "type") == "OnDelete":
        return 0  # Nothing replaces them, so nothing can be waited for.
    exempt = dig(spec, "updateStrategy", "rollingUpdate", "partition") or 0
    return int(max(status.get("replicas", 0) - status.get("updatedReplicas", 0) - exempt, 0))


def _trouble(status: Json) -> str:
    for condition in status.get("conditions") or ():
        if (condition["type"], condition["status"]) in (("ReplicaFailure", "True"), ("Progressing", "False")):
            return f"is stuck: {condition.get('message', '')[:_CAUSE_LENGTH]}"
    return ""


def status_of(
    record: Record, readiness: Sequence[Readiness], failures: Sequence[Failure], postponed: Sequence[Ref] = ()
) -> AssignmentStatus:
    """`postponed` waits for the rollout before it is pruned."""
    spec = record.spec
    unready = sorted((each for each in readiness if each.waiting), key=lambda each: not each.failed)
    waiting = [f"{each.progress.part} {each.waiting}" for each in unready]
    left = [each for each in record.left if each.sequence == spec.sequence]
    notes = [
        f"{title}: {_some(lines)}"
        for title, lines in (
            ("Left on the member", [str(Failure(each.ref, "Left", each.why)) for each in left]),
            ("To be pruned after the rollout", [f"{ref.kind} {ref.name}" for ref in postponed]),
        )
        if lines
    ]
    applied = Condition("Applied", "True", "Removed" if spec.deleted else "Applied", ". ".join(notes))
    remarks = [f"{each.progress.part} {each.remark}" for each in readiness if each.remark]
    ready = Condition("Ready", "True", "Ready", _some(remarks))
    if failures:
        applied = Condition("Applied", "False", failures[0].reason, _some(list(map(str, failures))))
    if spec.deleted:
        ready = Condition("Ready", "False", "Removed")
    elif waiting:
        ready = Condition("Ready", "False", "Failed" if unready[0].failed else "Progressing", _some(waiting))
    elif failures:
        ready = Condition("Ready", "False", "NotApplied")
    parts = [each.progress for each in readiness if each.divided]
    return AssignmentStatus(spec.revision, spec.sequence, record.is_empty, parts, [applied, ready])


def _some(lines: list[str]) -> str:
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return "; ".join(lines[:_SHOWN] + more)


def patience(old: AssignmentStatus | None, new: AssignmentStatus) -> float | None:
    """How long the write of `new` may wait to be batched with the next change. None if nothing changed."""
    old = old or AssignmentStatus()
    same_verdict = _verdict(old) == _verdict(new)
    if same_verdict and old.parts == new.parts:
        return None
    applied, ready = new.conditions
    if same_verdict:
        return COUNT_SECONDS if ready.status == "False" else 0
    underway = applied.reason in ("HookRunning", "Removing")
    return SETTLE_SECONDS if underway or (applied.status, ready.reason) == ("True", "Progressing") else 0


def _verdict(status: AssignmentStatus) -> object:
    conditions = {c.type: (c.status, c.reason, c.message) for c in status.conditions}
    return status.revision, status.sequence, status.deleted, conditions


def fields_of(status: AssignmentStatus) -> Json:
    """As a merge patch, without the conditions."""
    return {
        "revision": status.revision,
        "sequence": status.sequence,
        "deleted": status.deleted or None,
        "parts": msgspec.to_builtins(status.parts) or None,
    }
