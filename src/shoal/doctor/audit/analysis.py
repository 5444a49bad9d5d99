"""From audit logs to the clients that load the API server, and what they do wrong."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from shoal.doctor.audit.callers import NOBODY
from shoal.doctor.audit.faults import Fault, folded, gather
from shoal.doctor.audit.grouping import Grouper
from shoal.doctor.audit.growth_rules import growth_faults
from shoal.doctor.audit.list_rules import list_faults
from shoal.doctor.audit.object_rules import object_faults
from shoal.doctor.audit.parallel import read_logs
from shoal.doctor.audit.reader import Reader
from shoal.doctor.audit.result import Activity, Audit, Client, NamespaceUse
from shoal.doctor.audit.seen import SeenIds
from shoal.doctor.audit.share_rules import with_dominant_clients
from shoal.doctor.audit.tally import Tally
from shoal.doctor.finding import CRITICAL_LOAD, Finding, Unchecked
from shoal.doctor.flowschema import CAVEAT, containment
from shoal.errors import InputError
from shoal.report.words import span

OTHERS = "(other clients)"
_MOST_FINDINGS = 100
_SHORT_SECONDS = 600.0
_LIST_KINDS = ("periodic-relist", "unpaged-list", "node-agent-cluster-wide")
_POLICY = "Its audit policy may leave them out."


def analyse(paths: Sequence[str]) -> Audit:
    """`-` is standard input. Files may overlap, and come in any order."""
    reader, tally = Reader(), Tally()
    with closing(SeenIds()) as seen:
        grouper = Grouper(tally, seen)
        for stretch in read_logs(reader, paths):
            grouper.add(stretch)
            del stretch  # Free its memory before the next one fills.
    if not tally.clients:
        names = ", ".join("standard input" if path == "-" else path for path in paths[:3])
        raise InputError(f"there are no audit events in {names}{' or the other files' if paths[3:] else ''}")

    timeline = tally.timeline if tally.timeline.start <= tally.timeline.end else tally.watch_timeline
    seconds = timeline.seconds
    faults = [*list_faults(tally, seconds), *object_faults(tally), *growth_faults(tally)]
    faults = with_dominant_clients(tally, folded(faults))
    faults.sort(key=lambda fault: (-fault.cost, fault.kind, fault.summary))
    clients = _clients(tally, seconds)
    added = _added(tally)
    return Audit(
        requests=sum(client.requests for client in clients),
        start=timeline.start,
        end=timeline.end,
        seconds=seconds,
        forms=tuple(sorted(reader.forms)),
        clients=clients,
        activities=_commonest(((key, each.count) for key, each in tally.activities.items()), 20),
        writes=tally.stored,
        added=added.total(),
        namespaces=_namespaces(tally, added),
        findings=tuple(_finding(fault, seconds) for fault in faults[:_MOST_FINDINGS]),
        unchecked=tuple(_unchecked(tally.seen)),
        skipped=replace(reader.skipped, foreign=reader.skipped.foreign + grouper.malformed),
        series=timeline.series([client.user for client in clients[:5]]),
        notes=tuple(_notes(tally, seconds, len(faults))),
    )


def _finding(fault: Fault, seconds: float) -> Finding:
    caller, fix, manifest = fault.caller, fault.fix, ""
    if caller.exempt:
        fix += " It is in system:masters, which no FlowSchema can hold: give it an account of its own."
    elif not caller.stock and caller.client != NOBODY:
        manifest = containment(caller.client, leases=fault.kind == "chatty-leader-election")
        if manifest:
            fix += f" {CAVEAT}"
        else:
            fix += " No FlowSchema is offered, since the cluster may depend on this client."
    load = fault.cost / seconds
    return Finding(
        kind=fault.kind,
        severity="critical" if load >= CRITICAL_LOAD else "warning",
        summary=fault.summary,
        user=caller.client,
        resource=fault.resource or None,
        load=round(load, 3),
        evidence=fault.evidence,
        fix=fix,
        manifest=manifest,
    )


def _clients(tally: Tally, seconds: float) -> tuple[Client, ...]:
    usages = sorted(tally.clients.items(), key=lambda item: (-item[1].count, item[0]))
    if tally.others.count:
        usages.append((OTHERS, tally.others))
    total = sum(usage.count for _, usage in usages)
    activities = gather(((key, each.count) for key, each in tally.activities.items()), lambda it: it[0][0])
    return tuple(
        Client(
            user=user,
            requests=usage.count,
            share=usage.count / total,
            rate=usage.count / seconds,
            load=round(usage.cost / seconds, 3),
            instances=len(usage.instances),
            writes=usage.writes,
            lists=usage.lists,
            errors=usage.errors,
            throttled=usage.throttled,
            agent=usage.program,
            top=_commonest(activities.get(user, ()), 5),
        )
        for user, usage in usages
    )


def _added(tally: Tally) -> Counter[str]:
    """By namespace."""
    made: Counter[tuple[str, str]] = Counter()
    for (_, resource, namespace), pace in tally.created.items():
        made[resource, namespace] += pace.count
    added: Counter[str] = Counter()
    for key, created in made.items():
        added[key[1]] += max(0, created - (tally.deleted[key].count if key in tally.deleted else 0))
    return added


def _namespaces(tally: Tally, added: Counter[str]) -> tuple[NamespaceUse, ...]:
    uses = [
        NamespaceUse(name, each.count, added[name]) for name, each in sorted(tally.written.items()) if name
    ]
    busiest = sorted(uses, key=lambda use: -use.writes)[:10]
    growing = sorted(uses, key=lambda use: -use.added)[:10]
    return tuple(dict.fromkeys([*busiest, *(use for use in growing if use.added)]))


def _commonest(counts: Iterable[tuple[tuple[str, str, str], int]], most: int) -> tuple[Activity, ...]:
    totals: Counter[tuple[str, str]] = Counter()
    for (_, verb, resource), count in counts:
        totals[verb, resource] += count
    ranked = sorted(totals.items(), key=lambda item: (-item[1], item[0]))
    return tuple(Activity(verb, resource, count) for (verb, resource), count in ranked[:most])


def _unchecked(seen: set[str]) -> Iterator[Unchecked]:
    if "lists" not in seen:
        yield from (Unchecked(kind, f"The log has no lists or watches. {_POLICY}") for kind in _LIST_KINDS)
    elif "urls" not in seen:
        why = "The log has no URLs, so limits and selectors cannot be seen."
        yield from (Unchecked(kind, why) for kind in _LIST_KINDS[1:])
    if not seen & {"writes", "statuses"}:
        for kind in ("hot-loop", "controllers-fighting", "object-explosion"):
            yield Unchecked(kind, f"The log has no writes of ordinary objects. {_POLICY}")
    for kind, needed, what in (
        ("status-heartbeats", "statuses", "a status"),
        ("chatty-leader-election", "leases", "Leases"),
        ("event-flood", "events", "events"),
    ):
        if needed not in seen:
            yield Unchecked(kind, f"The log has no writes of {what}. {_POLICY}")


def _notes(tally: Tally, seconds: float, faults: int) -> Iterator[str]:
    if seconds < _SHORT_SECONDS:
        yield (
            f"The log covers {span(seconds)}. Slow faults, and those of Kubernetes' own controllers, need "
            "ten minutes or more to show."
        )
    if "answers" not in tally.seen:
        yield "The log has no answers, so every request is taken to have succeeded."
    if tally.others.count:
        yield f"There were too many users to keep apart. The rarest are counted as {OTHERS}."
    if tally.instances_left <= 0:
        yield "There were too many instances to keep apart, so their numbers are lower bounds."
    tables = (tally.activities, tally.objects, tally.collections, tally.readers, tally.events, tally.created)
    if forgot := max(table.forgot for table in tables):
        yield (
            f"There was too much to follow everything. Some objects and activities with up to {forgot:,} requests "
            "were forgotten, so the counts in findings are lower bounds."
        )
    if faults > _MOST_FINDINGS:
        yield f"Only the worst {_MOST_FINDINGS} of {faults:,} findings are given."
