"""A Workload's status: the sum of its members', and the first thing that is wrong."""

from collections.abc import Iterator

from shoal import Condition
from shoal.fleet import names
from shoal.fleet.assignment import ROLLING_OUT
from shoal.fleet.hub.holding import Holding
from shoal.fleet.hub.situation import Decision, Situation
from shoal.fleet.hub.stalling import stalled
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.scheduling.reasons import listed
from shoal.fleet.scheduling.sites import State
from shoal.fleet.workload import Placed, WorkloadStatus
from shoal.report.text import printable

OFFLINE = "Offline"
_MAX_MESSAGE = 1024
_MOST_MESSAGES = 10
_SHORT = ("InvalidSpec", "NoCluster", "NoRoom", "Stranded", "Stuck")
"""The reasons that make the Placed condition False. The others are only remarks."""

Fault = tuple[str, str]


def status_of(seen: Situation, decision: Decision, refusal: str = "") -> WorkloadStatus:
    """`refusal` is why the hub could not write an Assignment."""
    clusters = list(_placed(seen, decision))
    leaving = sum(share.leaving for each in decision.members.values() for share in each.shares.values())
    behind = _behind(seen, decision)
    placed = behind or next(((r.reason, r.message) for r in decision.reasons if r.reason in _SHORT), None)
    applied = behind or next(_unapplied(seen, decision, refusal), None)
    ready = placed or applied or next(_unready(seen, decision), None)
    remark = "; ".join(reason.message for reason in decision.reasons)
    return WorkloadStatus(
        observed_generation=seen.workload.metadata.generation,
        revision=seen.revision,
        replicas=max(0, sum(each.replicas for each in clusters) - leaving),
        ready_replicas=sum(each.ready_replicas for each in clusters),
        unplaced=decision.unplaced,
        clusters=clusters,
        conditions=[
            _condition("Placed", placed, remark),
            _condition("Applied", applied),
            _condition("Ready", ready),
            *stalled(seen, decision, ready),
            *([decision.whole] if decision.whole else ()),
        ],
        memory=decision.memory,
    )


def alarms_of(status: WorkloadStatus) -> tuple[str, str]:
    """Why it is not Ready, and the zone where a change to a good revision is not ready. Each may be empty."""
    ready = next(each for each in status.conditions if each.type == "Ready")
    if ready.status == "True":
        return "", ""
    if ready.reason == "Paused":
        # Someone chose that, so only what else is wrong counts.
        return next((state for state in map(state_of, status.clusters) if state != "Ready"), ""), ""
    memory = status.memory
    return ready.reason, memory.trial if memory and memory.good else ""


def state_of(placed: Placed) -> str:
    return placed.reason or ("Ready" if placed.ready_replicas >= placed.replicas else "NotReady")


def member_fault(holding: Holding) -> Fault:
    """Why the workload is not ready on one member. If it is, the reason is empty, and the message a remark."""
    applied, ready = holding.condition("Applied"), holding.condition("Ready")
    if holding.status.sequence < holding.spec.sequence or not applied or not ready:
        return "Delivering", ""
    if applied.status != "True":
        # The objects that were applied still run, and may have troubles of their own.
        others = ready.message if ready.status != "True" else ""
        return _reason(applied, "Rejected"), "; ".join(filter(None, (applied.message, others)))
    return "" if ready.status == "True" else "NotReady", ready.message


def _placed(seen: Situation, decision: Decision) -> Iterator[Placed]:
    """With each member's cause, since a tenant may not read Assignments."""
    room = _MOST_MESSAGES
    for name, holding in decision.members.items():
        replicas, ready = sum(map(holding.running, holding.shares)), sum(map(holding.ready, holding.shares))
        reason, message = member_fault(holding)
        if message and ready < replicas and all(each.endswith(ROLLING_OUT) for each in message.split("; ")):
            reason = message = ""  # The counts say as much, so a healthy start costs no more than they do.
        if message:
            message, room = printable(message[:_MAX_MESSAGE]) if room > 0 else "", room - 1
        yield Placed(
            name,
            replicas,
            0 if name in seen.silent else ready,
            name in decision.updated and holding.answered,
            OFFLINE if name in seen.silent else reason or None,
            message or None,
        )


def _condition(type: str, fault: Fault | None, remark: str = "") -> Condition:
    reason, message = fault or (type, remark)
    return Condition(type, "False" if fault else "True", reason, printable(message[:_MAX_MESSAGE]))


def _behind(seen: Situation, decision: Decision) -> Fault | None:
    if not decision.behind:
        return None
    return "HubBehind", (
        f"the hub has gone back in time: {decision.behind}. Apply the Workload again. If it is right as it "
        f"stands, give its annotation {names.CONFIRM} a new value"
    )


def _heard(seen: Situation, decision: Decision) -> dict[str, Holding]:
    return {
        name: holding
        for name, holding in decision.members.items()
        if name not in seen.silent and seen.sites[name].state is not State.FAILED
    }


def _unapplied(seen: Situation, decision: Decision, refusal: str) -> Iterator[Fault]:
    if refusal:
        yield "NotDelivered", refusal
    for reason in decision.reasons:
        if reason.reason == "InvalidSpec":
            yield reason.reason, reason.message
    for secret in seen.workload.spec.secrets:
        if secret not in seen.secrets:
            yield (
                "SecretMissing",
                f"there is no Secret {secret} in {seen.workload.metadata.namespace} on the hub",
            )
    heard = _heard(seen, decision)
    for name, holding in heard.items():
        if holding.answered and (applied := holding.condition("Applied")) and applied.status == "False":
            yield _reason(applied, "Rejected"), f"{name}: {applied.message}"
    if stale := [name for name in heard if name not in decision.updated]:
        memory = decision.memory
        if seen.paused:
            yield "Paused", f"the rollout is paused, and the change has yet to reach {listed(stale)}"
        if memory.trial:
            what = "was lost before it became ready" if memory.trial_lost_at else "is not ready"
            yield (
                "RolloutWaiting",
                f"the change is in {memory.trial}, which {what}; {listed(stale)} must wait",
            )
        yield "RollingOut", f"the change has yet to reach {listed(stale)}"
    if waiting := [name for name, holding in heard.items() if not _is_applied(holding)]:
        yield "Delivering", f"waiting for {listed(waiting)}"
    if not heard and (decision.members or decision.reasons):
        yield "NoMember", "no member that can be heard has it"


def _unready(seen: Situation, decision: Decision) -> Iterator[Fault]:
    heard = _heard(seen, decision)
    for name, holding in decision.members.items():
        written_off = seen.sites[name].state is State.FAILED and goes_everywhere(seen.workload)
        if name not in heard and not written_off and any(map(holding.staying, holding.shares)):
            yield "MemberOffline", f"{name} has replicas, and is {seen.sites[name].state}"
    for name, holding in heard.items():
        if not holding.healthy and not (
            holding.shares and all(s.replicas == s.leaving > 0 for s in holding.shares.values())
        ):
            ready = holding.condition("Ready")
            yield "NotReady", f"{name}: {(ready and ready.message) or 'not ready yet'}"


def _is_applied(holding: Holding) -> bool:
    applied = holding.condition("Applied")
    return holding.answered and applied is not None and applied.status == "True"


def _reason(condition: Condition, default: str) -> str:
    reason = condition.reason
    return reason if reason.isascii() and reason.isalpha() and len(reason) <= 64 else default
