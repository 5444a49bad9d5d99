"""Faults in what clients ask for, as far as metrics show them. docs/reference/doctor.md lists the findings.

Every rule has a floor on the rate and on the count: on an idle cluster anything has a large share.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import msgspec

from shoal.doctor import costs, dominance, signals
from shoal.doctor.callers import Caller, suspect
from shoal.doctor.costs import Costs
from shoal.doctor.finding import CRITICAL_LOAD, NODE_WRITE_COST, READ_COST, Finding, Unchecked
from shoal.doctor.flowschema import CAVEAT, KUBELETS, containment
from shoal.doctor.load import Load, ResourceLoad, total
from shoal.doctor.signals import LEASES
from shoal.doctor.window import Histogram, Window, histograms
from shoal.report.words import count, number, percent, size, span

_ENOUGH = 50
_HUGE_ANSWER = 1e7
# Upstream's scalability thresholds.
_MOST_OBJECTS, _MOST_EVENTS, _MOST_BYTES = 150_000, 1_000_000, 1.5e9

_ABOUT_PODS = (".apps", ".batch", ".policy", ".discovery.k8s.io", "endpoints", "resourcequotas")

_NEEDS = {
    dominance.KIND: signals.REQUESTS,
    "periodic-relist": signals.STORAGE_READ,
    "unpaged-list": signals.RESPONSE_SIZES,
    "hot-loop": signals.STORAGE_CALLS,
    "controllers-fighting": signals.REQUESTS,
    "status-heartbeats": signals.REQUESTS,
    "chatty-leader-election": signals.REQUESTS,
    "event-flood": signals.STORAGE_CALLS,
}
_OF_ONE_OBJECT = ("get", "create", "update", "patch", "delete")
_VERBS = {
    "periodic-relist": ("list",),
    "unpaged-list": ("list",),
    "chatty-leader-election": ("update", "patch"),
    "event-flood": ("create", "update", "patch"),
    "object-explosion": ("create",),
}
# Where a finding accounts for more than the verbs that name its culprit.
_EXPLAINS = {
    "periodic-relist": ("list", "watch"),
    "hot-loop": _OF_ONE_OBJECT,
    "controllers-fighting": _OF_ONE_OBJECT,
    "status-heartbeats": ("update", "patch"),
}


def check_load(load: Load, window: Window, callers: Sequence[Caller]) -> Iterator[Finding | Unchecked]:
    gaps = {}
    for kind, metric in _NEEDS.items():
        if missing := [name for name in (signals.REQUESTS, metric) if not window.has(name)]:
            gaps[kind] = f"the metrics lack {missing[0]}"
        elif metric == signals.STORAGE_CALLS and not load.etcd_writes.known:
            gaps[kind] = f"the metrics lack the writes in {metric}"
        elif not load.seconds:
            gaps[kind] = "it needs rates, and the scrapes have no times"
    if all(each.objects is None for each in load.resources):
        gaps["object-explosion"] = f"the metrics lack {signals.OLD_OBJECTS}"
    # A filter may have left out what tells kubelets' heartbeats from anyone else's writes.
    if window.partial and load.nodes is None and not window.has(signals.DISPATCHED):
        for kind in ("status-heartbeats", "chatty-leader-election"):
            gaps.setdefault(kind, f"the metrics lack the number of nodes, in {signals.OLD_OBJECTS}")
    gaps["node-agent-cluster-wide"] = "metrics do not say who watches what: give --audit-log"
    yield from (Unchecked(kind, why) for kind, why in gaps.items())

    answers = {key: n for key, n in window.count(signals.RESPONSE_SIZES).items() if key.verb == "list"}
    sizes = histograms(answers, lambda key: key.resource)
    priced = Costs(load, window)
    found = [*_status_heartbeats(load), *_leader_election(load)]
    for each in load.resources:
        found += _lists(load, priced, each, sizes.get(each.resource, Histogram(())))
        found += _explosion(load, each, window.partial)
        if each.resource == "events":
            found += _event_flood(load, each)
        elif each.resource != LEASES and not _follows_pods(load, each):
            found += _loops(load, each, callers)
    # Any one of the metrics of lists may show a relist, though it takes all of them to rule one out.
    found = [
        each for each in found if each.kind not in gaps or (each.kind == "periodic-relist" and load.seconds)
    ]
    blamed = [_blamed(f, callers, _requests(f)) for f in found]
    if dominance.KIND not in gaps:
        particular = [(each, _EXPLAINS.get(each.kind) or _VERBS[each.kind]) for each in blamed]
        general = dominance.check(priced.parts(), particular, window)
        blamed = [_blamed(finding, callers, requests) for finding, requests in general]
    for finding in blamed:
        yield msgspec.structs.replace(
            finding,
            severity="critical" if finding.load >= CRITICAL_LOAD else finding.severity,
            fix=f"{finding.fix} {CAVEAT}" if finding.manifest else finding.fix,
        )


def _requests(finding: Finding) -> list[tuple[str, str | None]]:
    return [(verb, finding.resource) for verb in _VERBS.get(finding.kind, ())]


def _follows_pods(load: Load, each: ResourceLoad) -> bool:
    """In a rollout, a few objects are rightly rewritten for every change to a pod."""
    pods = total(other.etcd_writes for other in load.resources if other.resource == "pods")
    return each.resource.endswith(_ABOUT_PODS) and each.requests.count <= 2 * pods.count


def _follows_owners(load: Load, each: ResourceLoad, added: float) -> bool:
    """An operator that starts makes a few children for each of its objects, and reports that in their status."""
    for other in load.resources:
        updates = total(a.succeeded for a in load.doing(other.resource, "update", "patch"))
        owners = min(updates.count, costs.objects(load, other) or other.created.count)
        if other is not each and other.resource not in ("events", "nodes", LEASES) and added <= 10 * owners:
            return True
    return False


def _lists(load: Load, priced: Costs, each: ResourceLoad, sizes: Histogram) -> Iterator[Finding]:
    lists = total(a.requests for a in load.doing(each.resource, "list")) + each.streamed_lists
    streamed = priced.streamed(each)
    read = each.etcd_objects_read + each.cache_objects_read + streamed
    huge = sizes.above(_HUGE_ANSWER)
    if lists.count < 3:
        return
    objects, scanned = costs.objects(load, each), each.cache_objects_scanned
    if each.streamed_lists.count:
        scanned += each.initial_events
    cost = costs.of_objects(each.etcd_objects_read, each.cache_objects_read + streamed, scanned)
    facts = [
        f"{count(lists.count, 'list request')} in {span(load.seconds)}"
        + (f" read {count(read.count, 'object')}" if read.count else "")
        + (f". The API server last counted {each.objects:,.0f}." if each.objects else ".")
    ]
    if read.count and each.etcd_objects_read.known and each.cache_objects_read.known:
        facts += [
            f"{percent(each.etcd_objects_read.count / read.count)} of those came from etcd, past the watch cache."
        ]
    if each.streamed_lists.count:
        facts += [f"{each.streamed_lists.count:,.0f} of the requests were watches with sendInitialEvents."]
    evidence = (*facts, *([f"{count(huge, 'answer')} exceeded 10 MB."] if huge else []))
    usual = priced.whole_reads(each.resource) * objects
    if read.rate >= 200 and read.count >= max(usual, 1000) and read.rate >= objects / 60:
        yield Finding(
            kind="periodic-relist",
            summary=f"{each.resource} are listed over and over: {number(read.rate)} objects a second",
            resource=each.resource,
            load=cost,
            evidence=evidence,
            fix="An informer is started again and again, or its watch keeps failing. Share one, and keep it running."
            if streamed.count > read.count / 2
            else "List once and then watch, as an informer does. Until then, resourceVersion=0 lets the watch "
            "cache answer, and a selector makes the answer smaller.",
        )
    elif scanned.rate >= 10_000 and scanned.count > priced.whole_scans(each) * objects:
        yield Finding(
            kind="periodic-relist",
            summary=f"Lists of {each.resource} make the watch cache scan {number(scanned.rate)} objects a second",
            resource=each.resource,
            load=cost,
            evidence=evidence,
            fix="A selector makes the answer small, but the server still tests every object. List once and then "
            "watch, and select in the client's cache. Until then, get objects by name, or list one namespace.",
        )
    elif huge >= 3 and huge >= load.seconds / 600:
        yield Finding(
            kind="unpaged-list",
            summary=f"{each.resource} are listed whole: {count(huge, 'answer')} of over 10 MB",
            resource=each.resource,
            load=cost,
            evidence=evidence,
            fix="List with limit=500 and follow the continue token, or ask for metadata only. "
            "The API server holds each answer in memory.",
        )


def _loops(load: Load, each: ResourceLoad, callers: Sequence[Caller]) -> Iterator[Finding]:
    # Nodes' status has a rule of its own.
    changes = [a for a in load.doing(each.resource, "update", "patch") if a.resource != "nodes/status"]
    updates = total(a.succeeded + a.conflicts for a in changes)
    conflicts = total(a.conflicts for a in changes)
    stored = total(a.etcd_writes for a in changes)
    gets = total(a.requests for a in load.doing(each.resource, "get") if a.resource == each.resource)
    failures = total(a.failures for a in load.doing(each.resource, *_OF_ONE_OBJECT))
    objects = costs.objects(load, each)
    reached = f"{stored.count:,.0f} reached etcd, and " if stored.known else ""
    facts = f"{count(updates.count, 'update')} in {span(load.seconds)}: {reached}{conflicts.count:,.0f} met a conflict."
    if conflicts.count >= _ENOUGH and conflicts.rate >= 5 and conflicts.count >= 0.25 * updates.count:
        yield Finding(
            kind="controllers-fighting",
            summary=f"Writers of {each.resource} collide: {number(conflicts.rate)} conflicts a second",
            resource=each.resource,
            load=updates.rate,
            evidence=(facts,),
            fix="Give each field one owner. kubectl get --show-managed-fields shows who writes which. "
            "One writer with a stale cache looks the same.",
        )
        return
    requests = [(a.verb, a.resource) for a in changes]
    busy = updates.count >= _ENOUGH and updates.rate >= 10
    if busy and stored.count <= updates.count / 2:
        what, cost = f"{number(updates.rate)} updates a second, most of which change nothing", updates.rate
    elif busy and 0 < objects <= updates.rate:
        what = f"{number(updates.rate)} updates a second of at most {count(objects, 'object')}"
        cost = updates.rate
    elif failures.count >= _ENOUGH and failures.rate >= 20 and failures.count >= 3 * each.created.count:
        what, cost = f"{number(failures.rate)} requests a second fail", failures.rate * READ_COST
        facts = (
            f"{count(failures.count, 'request')} in {span(load.seconds)} got an answer such as 403 or 404."
        )
        tried = load.doing(each.resource, *_OF_ONE_OBJECT)
        requests = [(a.verb, a.resource) for a in tried if 2 * a.failures.count > a.requests.count]
    elif gets.count >= _ENOUGH and gets.rate >= 50 and 0 < objects <= gets.rate / 5:
        what = f"{number(gets.rate)} reads a second of at most {count(objects, 'object')}"
        cost = gets.rate * READ_COST
        facts = f"{count(gets.count, 'get')} in {span(load.seconds)}."
        requests = [("get", each.resource)]
    else:
        return
    finding = Finding(
        kind="hot-loop",
        summary=f"Something loops on {each.resource}: {what}",
        resource=each.resource,
        load=cost,
        evidence=(facts,),
        fix="Read from a cache, write only what differs, keep timestamps out of status, and back off after a failure.",
    )
    yield _blamed(finding, callers, requests)


def _status_heartbeats(load: Load) -> Iterator[Finding]:
    status = total(a.requests for a in load.doing("nodes", "update", "patch") if a.resource == "nodes/status")
    # Each node renews its Lease every 10 s, which gives their number before the server has counted them.
    nodes = max(load.nodes or 0, load.heartbeats.leases.rate * 10)
    # A node reports several times as it joins.
    joining = 10 * total(each.created for each in load.resources if each.resource == "nodes").rate
    if status.count >= 20 and status.rate - joining >= max(2, nodes / 30):
        each = f"Each of {count(nodes, 'node')} does so every {span(nodes / status.rate)}" if nodes else ""
        yield Finding(
            kind="status-heartbeats",
            summary=f"Nodes write their whole status {number(status.rate)} times a second",
            resource="nodes/status",
            load=status.rate * NODE_WRITE_COST,
            evidence=(
                *([f"{each}, where a kubelet that has a Lease waits 5 min."] if each else []),
                *([f"Heartbeats are {load.heartbeats.in_etcd}."] if load.heartbeats.in_etcd else []),
            ),
            fix="Leave nodeStatusReportFrequency and nodeStatusUpdateFrequency unset on the kubelets, so that "
            "the Lease is the heartbeat. If they are, look for an agent that patches node conditions on a timer.",
        )


def _leader_election(load: Load) -> Iterator[Finding]:
    renewals = total(a.requests for a in load.doing(LEASES, "update", "patch"))
    others = renewals.rate - load.heartbeats.leases.rate
    if renewals.count >= _ENOUGH and others >= max(20, load.heartbeats.leases.rate / 2):
        yield Finding(
            kind="chatty-leader-election",
            summary=f"Leases other than nodes' are renewed {number(others)} times a second",
            resource=LEASES,
            load=others,
            evidence=(
                f"{number(renewals.rate)} renewals a second in all, of which nodes account for "
                f"{number(load.heartbeats.leases.rate)}.",
            ),
            fix="Hold one Lease for each process, not for each controller or bucket, and renew it every few seconds.",
        )


def _event_flood(load: Load, events: ResourceLoad) -> Iterator[Finding]:
    writes = events.etcd_writes
    # A rollout writes about as many events as it does anything else.
    others = load.etcd_writes.rate - writes.rate - load.heartbeats.etcd_writes.rate
    if writes.count >= 200 and writes.rate >= max(10, 2 * others):
        yield Finding(
            kind="event-flood",
            summary=f"Events are written {number(writes.rate)} times a second",
            resource="events",
            load=writes.rate,
            evidence=(
                f"{count(writes.count, 'write')} in {span(load.seconds)}: {percent(writes.share)} of etcd's.",
            ),
            fix="kubectl get events -A -o wide shows their source. "
            '"shoal etcd split events" moves events to an etcd of their own.',
        )


def _explosion(load: Load, each: ResourceLoad, filtered: bool) -> Iterator[Finding]:
    name, objects, growth = each.resource, each.objects or 0, each.growth or 0
    volume, added = objects * (each.object_size or 0), growth * load.seconds
    most = _MOST_EVENTS if name == "events" else _MOST_OBJECTS
    expected = min(most, max(load.nodes or 0, 100) * (500 if name == "events" else 110))
    if load.nodes is None and filtered:
        expected = most
    # Some resources grow in bursts with every rollout, new node pool or new operator.
    growing = added >= max(500, each.created.count / 2) and growth >= 1
    if growing and load.seconds < 1800:
        growing = name not in ("pods", "events", "nodes", LEASES) and not _follows_owners(load, each, added)
    if not (growing or objects > expected or volume > _MOST_BYTES):
        return
    about = f", about {size(volume)}" if volume else ""
    yield Finding(
        kind="object-explosion",
        severity="critical" if objects > most or volume > _MOST_BYTES else "warning",
        summary=f"{name} grew by {added:,.0f} in {span(load.seconds)}"
        if growing
        else f"There are {objects:,.0f} {name}",
        resource=name,
        load=2 * max(growth, 0),
        evidence=(
            *([f"The API server last counted {objects:,.0f}{about}."] if objects else []),
            (f"Up to {expected:,} is usual with {count(load.nodes, 'node')}. " if load.nodes else "")
            + f"Kubernetes is tested with up to {most:,}, and 1.5 GB.",
        ),
        fix="Find what makes them, and give them an owner or a time to live. "
        f"A ResourceQuota on count/{name} stops the growth in a namespace.",
    )


def _blamed(
    finding: Finding, callers: Sequence[Caller], requests: Collection[tuple[str, str | None]]
) -> Finding:
    """Adds the user to a finding, if one user made most of these requests in the in-flight dumps."""
    seen: Counter[str] = Counter()
    for caller in callers:
        if caller.user == KUBELETS and finding.resource == LEASES:
            continue  # Their Leases are the heartbeats, which the rule has left out.
        for doing in caller.doing:
            if (doing.verb, doing.resource) in requests:
                seen[caller.user] += doing.seen
    if not (user := suspect(seen)):
        return finding
    exempt = any(caller.user == user and "exempt" in caller.levels for caller in callers)
    return msgspec.structs.replace(
        finding,
        user=user,
        evidence=(
            *finding.evidence,
            f"{user} made {seen[user]} of the {seen.total()} such requests caught in flight.",
        ),
        manifest="" if exempt else containment(user, leases=finding.resource == LEASES),
    )
