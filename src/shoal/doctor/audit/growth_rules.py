"""Faults in how much a client adds to etcd. docs/reference/doctor.md lists the findings."""

from collections import Counter
from collections.abc import Iterator

from shoal.doctor.audit.callers import API_SERVER
from shoal.doctor.audit.faults import STOCK_SECONDS, Fault, gather, instances, lasting
from shoal.doctor.audit.pace import Pace
from shoal.doctor.audit.tally import NODE_LEASES, Tally
from shoal.doctor.signals import LEASES
from shoal.report.words import count, span

_EVENTS, _EVENT_EVERY, _EVENTS_FOR_A_WRITE, _STEADY_EVENT_EVERY = 200, 0.5, 5, 0.1
_OBJECTS, _OBJECT_EVERY, _OBJECTS_AN_INSTANCE, _CHILDREN = 500, 10.0, 10, 10
_PODS_A_NODE = 30
# An object costs a write, and then room in etcd and in every cache.
_OBJECT_COST = 2.0


def growth_faults(tally: Tally) -> Iterator[Fault]:
    yield from _event_floods(tally)
    yield from _explosions(tally)


def _event_floods(tally: Tally) -> Iterator[Fault]:
    for client, senders in gather(tally.events.items(), lambda entry: entry[0].client).items():
        work = tally.clients[client].work if client in tally.clients else 0
        # A few events for each thing done is a busy client, not a flood, unless it goes on.
        idle = sum(pace.count for _, pace in senders) > _EVENTS_FOR_A_WRITE * work
        found = [
            (caller, pace)
            for caller, pace in senders
            if (idle and pace.reaches(_EVENTS, _EVENT_EVERY, lasting(caller)))
            or pace.reaches(_EVENTS, _STEADY_EVENT_EVERY, STOCK_SECONDS)
        ]
        if not found:
            continue
        caller, pace = min(found, key=lambda entry: (-entry[1].count, entry[0]))
        total = sum(each.count for _, each in found)
        rate = max(pace.count / max(pace.span, 1.0), pace.peak / 60)
        yield Fault(
            kind="event-flood",
            caller=caller,
            resource="events",
            cost=total,
            summary=f"{client} writes {rate:,.0f} events a second"
            + (" from one instance" if found[1:] else ""),
            evidence=(
                f"{total:,} writes of events in {span(pace.span)}, beside {count(work, 'other write')}.",
                instances(each for each, _ in found),
            ),
            fix="Record an event when something changes, not on every pass, and through a recorder that merges "
            'repeats. "shoal etcd split events" moves events to an etcd of their own.',
        )


def _explosions(tally: Tally) -> Iterator[Fault]:
    made: Counter[tuple[str, str]] = Counter()
    for (_, resource, namespace), pace in tally.created.items():
        made[resource, namespace] += pace.count
    for (client, resource), entries in gather(tally.created.items(), lambda entry: entry[0][:2]).items():
        # Nodes and their Leases rightly grow with the cluster.
        entries = [entry for entry in entries if entry[0][1:] not in (("nodes", ""), (LEASES, NODE_LEASES))]
        if not entries or client == API_SERVER or client not in tally.clients:
            continue
        # Deletions are not counted by client, so they are shared among those who created in that namespace.
        kept = round(
            sum(
                pace.count * max(0.0, 1 - tally.deleted[key[1:]].count / made[key[1:]])
                if key[1:] in tally.deleted
                else pace.count
                for key, pace in entries
            )
        )
        created, usage = sum(pace.count for _, pace in entries), tally.clients[client]
        growth = Pace(kept, min(pace.first for _, pace in entries), max(pace.last for _, pace in entries))
        growth.peak = max(pace.peak for _, pace in entries) * kept // created
        caller = min(pace.caller for _, pace in entries if pace.caller)
        # An operator that starts makes a few children for each owner, and writes to the owners too.
        filling = caller.stock or (usage.work - created) * _CHILDREN >= created
        # Pods come with every scale-up, in proportion to the cluster.
        least = max(_OBJECTS, _PODS_A_NODE * len(tally.nodes) if resource == "pods" else 0)
        if (
            growth.reaches(least, _OBJECT_EVERY, STOCK_SECONDS if filling else 0.0)
            and 2 * kept > created
            and kept >= _OBJECTS_AN_INSTANCE * len(usage.instances)
        ):
            (_, _, namespace), most = min(entries, key=lambda entry: (-entry[1].count, entry[0]))
            yield Fault(
                kind="object-explosion",
                caller=caller,
                resource=resource,
                cost=_OBJECT_COST * kept,
                summary=f"{client} added {kept:,} {resource} in {span(growth.span)}",
                evidence=(
                    f"It created {created:,}, and {created - kept:,} were deleted.",
                    *([f"{most.count:,} were created in the namespace {namespace}."] if namespace else []),
                ),
                fix="Reuse one name instead of generating new ones, and give what it makes an owner or a time to "
                f"live. A ResourceQuota on count/{resource} stops the growth in a namespace.",
            )
