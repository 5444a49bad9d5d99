"""The condition Stalled. To kstatus, and so to Flux, it means that waiting longer will not help."""

from shoal import Condition
from shoal.fleet.hub.situation import Decision, Situation
from shoal.report.text import printable

_OF_THE_HUB = ("InvalidSpec", "HubBehind")
_NOT_APPLIED = ("HookFailed", "Immutable", "NotAllowed")
_MAX_MESSAGE = 1024


def stalled(seen: Situation, decision: Decision, unready: tuple[str, str] | None) -> list[Condition]:
    """`unready` is the reason and message of Ready. A Workload that has never stalled gets no condition."""
    fault = unready if unready is None or unready[0] in _OF_THE_HUB else _of_a_member(seen, decision)
    if fault:
        return [Condition("Stalled", "True", fault[0], printable(fault[1][:_MAX_MESSAGE]))]
    before = seen.workload.status.conditions if seen.workload.status else ()
    return [Condition("Stalled", "False", "NotStalled") for each in before if each.type == "Stalled"]


def _of_a_member(seen: Situation, decision: Decision) -> tuple[str, str] | None:
    for name, holding in decision.members.items():
        # A member that a fix has yet to reach still reports on the revision before.
        if not holding.answered or name not in decision.updated or name in seen.silent:
            continue
        for each in holding.status.conditions:
            lasting = each.reason in (_NOT_APPLIED if each.type == "Applied" else ("Failed",))
            # What is being replaced elsewhere need not recover.
            if lasting and not (
                holding.shares and all(s.replicas == s.leaving > 0 for s in holding.shares.values())
            ):
                return each.reason, f"{name}: {each.message}"
    return None
