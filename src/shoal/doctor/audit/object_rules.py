"""Faults in how often single objects are written or read. docs/reference/doctor.md lists the findings."""

from collections.abc import Callable, Iterator
from functools import partial

from shoal.doctor.audit.callers import API_SERVER
from shoal.doctor.audit.faults import STOCK_SECONDS, Fault, gather, instances, lasting
from shoal.doctor.audit.tally import NODE_LEASES, ObjectKey, ObjectRequests, Tally
from shoal.doctor.finding import NODE_WRITE_COST, READ_COST
from shoal.doctor.signals import LEASES
from shoal.report.words import count, span

_Entry = tuple[ObjectKey, ObjectRequests]
_Rule = Callable[[list[_Entry]], Iterator[tuple[Fault, list[_Entry]]]]

# A task may report its progress each second, as a Velero backup does.
_HOT_WRITES, _HOT_WRITE_EVERY = 50, 0.9
_HOT_READS, _HOT_READ_EVERY = 200, 0.2
_WRITES_FOR_A_POD = 5
_ABOUT_PODS = (".apps", ".batch", ".policy", ".discovery.k8s.io", "endpoints", "resourcequotas")
_FIGHT_WRITES, _FIGHT_WRITE_EVERY, _MOST_UNEVEN = 20, 5.0, 5
_BEATING_OBJECTS, _BEAT_EVERY = 3, 65.0
_NODE_BEATS, _NODE_BEAT_EVERY, _POOL_BEATS = 6, 45.0, 25
_BEATS, _BEATS_SECONDS, _BEATS_A_SECOND = 10, 10.0, 0.5
# client-go renews every 2 s, and a standby asks about as often.
_RENEWALS, _RENEW_EVERY, _ASK_EVERY = 40, 0.9, 0.45
_MANY_LEASES, _MANY_RENEWALS, _MANY_A_SECOND = 10, 5, 5.0


def object_faults(tally: Tally) -> Iterator[Fault]:
    """An object's requests are explained once, by the most specific rule that fits."""
    entries = sorted(
        (entry for entry in tally.objects.items() if entry[1].count >= _MANY_RENEWALS),
        key=lambda entry: (-entry[1].count, entry[0]),
    )
    entries = [entry for entry in entries if entry[0].caller.client != API_SERVER]
    yield from _elections([entry for entry in entries if _is_lock(entry[0])])
    left = {key: touches for key, touches in entries if not _is_lock(key)}
    rules: tuple[_Rule, ...] = (
        partial(_node_heartbeats, cluster_nodes=len(tally.nodes)),
        _fights,
        partial(_hot_loops, pods=_pod_turnover(tally)),
        partial(_heartbeats, seconds=tally.timeline.seconds),
    )
    for rule in rules:
        for fault, explained in list(rule(list(left.items()))):
            yield fault
            for key, _ in explained:
                del left[key]


def _is_lock(key: ObjectKey) -> bool:
    return key.resource == LEASES and key.namespace != NODE_LEASES


def _cost(entries: list[_Entry]) -> float:
    return sum(
        touches.count * (READ_COST if not key.write else NODE_WRITE_COST if key.resource == "nodes" else 1.0)
        for key, touches in entries
    )


def _rate(entries: list[_Entry]) -> float:
    """Requests a second over the entries' whole span, so that objects that take turns do not add up."""
    seconds = max(touches.last for _, touches in entries) - min(touches.first for _, touches in entries)
    return sum(touches.count - 1 for _, touches in entries) / max(seconds, 0.001)


def _objects(entries: list[_Entry]) -> int:
    return len({(key.namespace, key.name) for key, _ in entries})


def _name(key: ObjectKey) -> str:
    place = f"{key.namespace}/" if key.namespace and key.resource != "namespaces" else ""
    return f"{key.resource}{'/' if key.subresource else ''}{key.subresource} {place}{key.name}"


def _account(key: ObjectKey, touches: ObjectRequests) -> str:
    verb = "writes to" if key.write else "reads of"
    text = f"{touches.count:,} {verb} {_name(key)} in {span(touches.span)}"
    if touches.peak > 120 / max(touches.interval, 1e-6):
        text += f", {touches.peak:,} of them in one minute"
    return text + (f"; {touches.failed:,} failed." if touches.failed else ".")


def _fault(kind: str, entries: list[_Entry], does: str, fix: str) -> Fault:
    key, touches = entries[0]
    evidence = [_account(key, touches)]
    if len(entries) > 1:
        total = sum(each.count for _, each in entries)
        evidence.append(f"{total:,} requests in all, for {count(_objects(entries), 'object')}.")
    return Fault(
        kind=kind,
        caller=key.caller,
        resource=key.resource,
        cost=_cost(entries),
        summary=f"{key.caller.client} {does}",
        evidence=(*evidence, instances(each.caller for each, _ in entries)),
        fix=fix,
    )


def _by_client(entries: list[_Entry]) -> list[list[_Entry]]:
    return list(gather(entries, lambda entry: (entry[0].caller.client, entry[0].resource)).values())


def _elections(locks: list[_Entry]) -> Iterator[Fault]:
    for entries in _by_client(locks):
        fast = [
            (key, touches)
            for key, touches in entries
            if touches.reaches(_RENEWALS, _RENEW_EVERY if key.write else _ASK_EVERY)
        ]
        many = [
            entry
            for own in gather(entries, lambda entry: entry[0].caller).values()
            if _objects(own) >= _MANY_LEASES and _rate(own) >= _MANY_A_SECOND
            for entry in own
        ]
        if many:
            yield _fault(
                "chatty-leader-election",
                many,
                f"makes {_rate(many):,.0f} requests a second for {_objects(many):,} Leases",
                "Elect one leader for each process, not for each controller or shard, or renew less often.",
            )
        elif fast:
            key, touches = fast[0]
            yield _fault(
                "chatty-leader-election",
                fast,
                f"{'renews' if key.write else 'asks for'} the Lease {key.name} every {span(touches.interval)}",
                "Lengthen its retry period. The usual is 2 s, with a lease of 15 s and a renew deadline of 10 s.",
            )


def _node_heartbeats(entries: list[_Entry], cluster_nodes: int) -> Iterator[tuple[Fault, list[_Entry]]]:
    beating = [
        (key, touches)
        for key, touches in entries
        if key.write
        and (key.resource, key.subresource) == ("nodes", "status")
        # A node reports several times as it joins.
        and touches.reaches(_NODE_BEATS * (2 if touches.span < 30 else 1), _NODE_BEAT_EVERY)
    ]
    for found in _by_client(beating):
        # A new node reports for some minutes, as images and volumes arrive. An autoscaler always has a few.
        if found[0][0].caller.stock and 2 * _objects(found) < cluster_nodes:
            found = [entry for entry in found if entry[1].count >= _POOL_BEATS]
        if (nodes := _objects(found)) >= _BEATING_OBJECTS:
            does = f"writes the status of {nodes:,} nodes every {span(found[len(found) // 2][1].interval)}"
            fix = (
                "Let Leases be the heartbeat, and write a Node's status only when it changes. For kubelets, leave "
                "nodeStatusReportFrequency at 5m: setting nodeStatusUpdateFrequency alone lowers it too."
            )
            yield _fault("status-heartbeats", found, does, fix), found


def _heartbeats(entries: list[_Entry], seconds: float) -> Iterator[tuple[Fault, list[_Entry]]]:
    # A job that goes through its phases also writes its status often, but then stops.
    steady = max(_BEATS_SECONDS, min(seconds / 2, 2 * STOCK_SECONDS))
    beating = [
        (key, touches)
        for key, touches in entries
        if key.write
        and key.subresource == "status"
        and not key.caller.stock
        and touches.reaches(_BEATS, _BEAT_EVERY, steady)
    ]
    for found in _by_client(beating):
        if (objects := _objects(found)) >= _BEATING_OBJECTS and _rate(found) >= _BEATS_A_SECOND:
            key, touches = found[len(found) // 2]
            does = f"writes the status of {objects:,} {key.resource} every {span(touches.interval)}"
            fix = "Write a status only when it changes, and keep times out of it. To show liveness, renew one Lease."
            yield _fault("status-heartbeats", found, does, fix), found


def _pod_turnover(tally: Tally) -> int:
    return sum(
        doing.count - doing.failed
        for (_, verb, what), doing in tally.activities.items()
        if what == "pods" and verb in ("create", "delete")
    )


def _follows_pods(key: ObjectKey, touches: ObjectRequests, pods: int) -> bool:
    """However long a rollout takes, Kubernetes rewrites its workload and endpoints for each change to a pod."""
    return (
        key.caller.stock and key.resource.endswith(_ABOUT_PODS) and touches.count <= _WRITES_FOR_A_POD * pods
    )


def _hot_loops(entries: list[_Entry], pods: int) -> Iterator[tuple[Fault, list[_Entry]]]:
    hot = [
        (key, touches)
        for key, touches in entries
        if touches.reaches(
            *((_HOT_WRITES, _HOT_WRITE_EVERY) if key.write else (_HOT_READS, _HOT_READ_EVERY)),
            lasting(key.caller),
        )
        and not _follows_pods(key, touches, pods)
    ]
    for found in _by_client(hot):
        key, touches = found[0]
        if 2 * touches.failed > touches.count:
            fix = "Most of these requests fail. Remove the cause, and make it retry with an exponential backoff."
        elif key.write:
            fix = (
                "Write only when something differs. Look for a time or an unordered list in what it writes, and "
                "for a reconciler that its own write wakes."
            )
        else:
            fix = "Watch the object, or read it from a cache."
        does = f"{'writes' if key.write else 'reads'} {_name(key)} in a loop"
        yield _fault("hot-loop", found, does, fix), found


def _fights(entries: list[_Entry]) -> Iterator[tuple[Fault, list[_Entry]]]:
    writers = [
        entry for entry in entries if entry[0].write and entry[1].reaches(_FIGHT_WRITES, _FIGHT_WRITE_EVERY)
    ]
    # One writing the spec and another the status is how controllers are meant to work. Scale is in the spec.
    by_object = gather(
        writers,
        lambda entry: (
            entry[0].resource,
            entry[0].subresource == "status",
            entry[0].namespace,
            entry[0].name,
        ),
    )
    fights = [rivals for each in by_object.values() if (rivals := _rivals(each))]
    for same in gather(
        fights, lambda rivals: (rivals[0][0].resource, frozenset(key.caller.client for key, _ in rivals))
    ).values():
        # Kubernetes' own controller is only putting things back.
        (key, touches), (other, answers), *_ = sorted(same[0], key=lambda entry: entry[0].caller.stock)
        one, another = key.caller.client, other.caller.client
        if one == another:
            one, another = (
                f"{one} ({it.program or '?'} at {it.instance})" for it in (key.caller, other.caller)
            )
        found = [entry for rivals in same for entry in rivals]
        fault = Fault(
            kind="controllers-fighting",
            caller=key.caller,
            resource=key.resource,
            cost=_cost(found),
            summary=f"{one} and {another} keep overwriting {_name(key)}",
            evidence=(
                f"{one}: {_account(key, touches)}",
                f"{another}: {_account(other, answers)}",
                *([f"They do the same to {count(len(same) - 1, 'more object')}."] if same[1:] else []),
            ),
            fix="Give each field one owner: kubectl get --show-managed-fields shows who claims what. If both are "
            "replicas of one controller, turn its leader election on.",
            rivals=frozenset(each.caller.client for each, _ in found),
        )
        yield fault, found


def _rivals(writers: list[_Entry]) -> list[_Entry]:
    """The busiest writer with rivals, then those rivals: they write at the same time, about as often."""
    for index, (key, touches) in enumerate(writers[:8]):
        rivals = [
            (other, answers)
            for other, answers in writers[index + 1 :]
            if other.caller != key.caller
            and answers.count * _MOST_UNEVEN >= touches.count
            and min(touches.last, answers.last) - max(touches.first, answers.first)
            >= max(
                min(touches.span, answers.span) / 2,
                STOCK_SECONDS if key.caller.stock and other.caller.stock else 0.0,
            )
        ]
        if rivals:
            return [(key, touches), *rivals]
    return []
