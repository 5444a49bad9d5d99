"""The condition Stalled. To kstatus, and so to Flux, it means that waiting longer will not help."""

from shoal import Condition
from shoal.fleet.hub.situation import Decision, Situation
from shoal.report.text import printable

_OF_THE_HUB = ("InvalidSpec", "HubBehind")
_OF_A_MEMBER = ("HookFailed", "Immutable", "NotAllowed")
_MAX_MESSAGE = 1024


def stalled(seen: Situation, decision: Decision, unready: tuple[str, str] | None) -> list[Condition]:
    """`unready` is the reason and message of Ready. A Workload that has never stalled gets no condition."""
    reason, message = unready or ("", "")
    if reason in _OF_THE_HUB or (reason in _OF_A_MEMBER and reason in _faults(decision)):
        return [Condition("Stalled", "True", reason, printable(message[:_MAX_MESSAGE]))]
    before = seen.workload.status.conditions if seen.workload.status else ()
    return [Condition("Stalled", "False", "NotStalled") for each in before if each.type == "Stalled"]


def _faults(decision: Decision) -> set[str]:
    """A member that a fix has yet to reach is left out: it still reports on the revision before."""
    return {
        applied.reason
        for name, holding in decision.members.items()
        if name in decision.updated and holding.answered and (applied := holding.condition("Applied"))
    }
