"""One Workload on each of its members: its share, and why it is not ready there. It reads only the hub."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import msgspec

from shoal import Condition, Struct
from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin.install import find, require_hub
from shoal.fleet.assignment import Assignment
from shoal.fleet.hub.holding import Holding, holding_of
from shoal.fleet.hub.status import OFFLINE, member_fault, state_of
from shoal.fleet.status import NO_HUB, Lease, hub_is_down, workload_fault
from shoal.fleet.workload import Placed, Workload, WorkloadStatus
from shoal.kube.client import Client, Query
from shoal.kube.errors import Forbidden
from shoal.kube.resources import LEASES
from shoal.report.text import printable, table, wrap

_T = TypeVar("_T")
_NEXT_OBJECT = re.compile(r"; (?=[A-Z]\w*[/ ]|and \d+ more$)")


class PartReport(Struct):
    part: str
    share: int
    replicas: int
    """What the object asks for, which an autoscaler may have changed."""
    ready: int
    leaving: int


class MemberReport(Struct):
    name: str
    state: str
    """Ready, or the reason why not."""
    replicas: int
    ready_replicas: int
    updated: bool
    stale: bool
    """The member is silent, so `causes` and `parts` are its last report."""
    causes: list[str]
    parts: list[PartReport] | None
    """None if this user may not read Assignments."""


class Description(Struct):
    namespace: str
    name: str
    ready: bool
    replicas: int
    ready_replicas: int
    unplaced: int
    faults: list[str]
    """What is wrong apart from any one member."""
    conditions: list[Condition]
    members: list[MemberReport]


async def describe(hub: Client, name: str, now: datetime) -> Description:
    await require_hub(hub)
    if (found := await find(hub, names.WORKLOADS, name)) is None:
        raise InputError(
            f'there is no Workload {name} in the namespace {hub.namespace!r}. "shoal fleet status" lists them'
        )
    try:
        workload = msgspec.convert(found, Workload)
    except msgspec.ValidationError as error:
        raise InputError(printable(f"Workload {name} is unreadable: {error}")) from None
    record = names.assignment_name(hub.namespace, name)
    assignments = await _if_allowed(
        hub, Query(names.ASSIGNMENTS, fields=f"metadata.name={record}"), Assignment
    )
    leases = await _if_allowed(hub, Query(LEASES, names.HUB_NAMESPACE), Lease)
    return description_of(workload, assignments or (), hub_is_down(leases, now), now)


async def _if_allowed(hub: Client, query: Query, kind: type[_T]) -> list[_T] | None:
    found: list[_T] = []

    def take(raw: msgspec.Raw) -> None:
        with suppress(msgspec.ValidationError):
            found.append(msgspec.json.decode(raw, type=kind))

    try:
        await hub.scan(query, take)
    except Forbidden:
        return None
    return found


def description_of(
    workload: Workload, assignments: Sequence[Assignment], hub_down: bool, now: datetime
) -> Description:
    status, millis = workload.status or WorkloadStatus(), int(now.timestamp() * 1000)
    holdings = {names.cluster_of(each.metadata.namespace): holding_of(each, millis) for each in assignments}
    members = [_member(placed, holdings.get(placed.name)) for placed in status.clusters]
    fault = workload_fault(workload)
    faults = [NO_HUB] if hub_down else []
    if workload.metadata.deletion_timestamp:
        faults.append("it is being deleted")
    # A member's own fault is shown under that member.
    if fault and not any(fault.startswith(f"{each.name}: ") and each.causes for each in members):
        faults.append(fault)
    return Description(
        workload.metadata.namespace,
        workload.metadata.name,
        not (fault or faults),
        status.replicas,
        status.ready_replicas,
        status.unplaced,
        faults,
        status.conditions,
        members,
    )


def _member(placed: Placed, holding: Holding | None) -> MemberReport:
    state, message, parts = state_of(placed), placed.message, None
    stale = state == OFFLINE
    if holding:
        # The Workload has room for only the start of a few members' messages.
        reason, message = member_fault(holding)
        state = OFFLINE if stale else reason or "Ready"
        parts = [
            PartReport(part, share.replicas, holding.running(part), holding.ready(part), share.leaving)
            for part, share in holding.shares.items()
        ]
    causes = _NEXT_OBJECT.split(message) if message else []
    return MemberReport(
        placed.name, state, placed.replicas, placed.ready_replicas, placed.updated, stale, causes, parts
    )


def render(it: Description) -> str:
    unplaced = f", and {it.unplaced} unplaced" if it.unplaced else ""
    counts = f": {it.ready_replicas} of {it.replicas} replicas are ready{unplaced}" * bool(
        it.replicas or unplaced
    )
    head = printable(f"{it.namespace}/{it.name} is {'Ready' if it.ready else 'not Ready'}{counts}.")
    remarks = [c.message for c in it.conditions if c.reason in ("Split", "Bounded", "Placed") and c.message]
    blocks = ["\n".join([head, *(wrap(line, "  ") for line in (*it.faults, *remarks))])]
    if it.members:
        blocks.append(table(("MEMBER", "STATE", "MANIFESTS", "READY", "SHARE"), map(_row, it.members)))
    for member in it.members:
        if member.stale or member.causes:
            title = f"{member.name}:"
            if member.stale:
                title = f"{member.name} is offline, so nothing is known of it now."
                title += " Its last report:" * bool(member.causes)
            blocks.append("\n".join([printable(title), *(wrap(cause, "  - ") for cause in member.causes)]))
    return "\n\n".join(blocks)


def _row(member: MemberReport) -> list[str]:
    parts = member.parts or ()
    share = ", ".join(_share(part, named=len(parts) > 1) for part in parts) or str(member.replicas or "-")
    ready = f"{'?' if member.stale else member.ready_replicas}/{member.replicas}" if member.replicas else "-"
    return [member.name, member.state, "newest" if member.updated else "older", ready, share]


def _share(part: PartReport, named: bool) -> str:
    notes = [f"{part.leaving} leaving"] if part.leaving else []
    if part.replicas != part.share:
        notes.append(f"autoscaled to {part.replicas}")
    name = f"{part.part.rpartition('/')[2]}=" if named else ""
    return f"{name}{part.share}" + (f" ({', '.join(notes)})" if notes else "")
