"""From a window of metrics to the load that they show."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from shoal.doctor import signals
from shoal.doctor.load import (
    NONE,
    READS,
    UNKNOWN,
    Activity,
    Amount,
    Heartbeats,
    Load,
    ResourceLoad,
    amounts,
    shared,
    total,
)
from shoal.doctor.signals import LEASES, WRITES, Key
from shoal.doctor.window import Step, Window

LEASE_SECONDS = 10.0
# The server recounts objects only every minute or two.
_GAUGE_SECONDS = 600
_UPDATES = ("update", "patch")
_BYTES = dict.fromkeys(READS, signals.RESPONSE_BYTES) | {
    "watch": signals.WATCH_BYTES,
    "create": signals.REQUEST_BYTES,
}
_POINTS = 60
_Group = TypeVar("_Group", bound=Hashable)


def measure(window: Window, nodes: int | None = None) -> Load:
    requests = amounts(window, signals.REQUESTS, _is_load)
    writes = amounts(window, signals.STORAGE_CALLS, _is_write)
    sent = amounts(window, signals.REQUEST_BYTES)
    # A watch's bytes are all counted at its end, however long it ran.
    answered = amounts(window, signals.RESPONSE_BYTES, lambda key: _is_load(key) and key.verb != "watch")
    activities = _activities(window, requests, writes, sent, answered)
    resources = _resources(window, requests, writes, sent, answered)
    if nodes is None:
        nodes = next(
            (int(points[-1][1]) for key, points in _counts(window).items() if key.resource == "nodes"), None
        )
    # Some resources' objects are of unknown size. The sum is of the others, if there are any.
    volumes = [each.etcd_bytes for each in resources if each.etcd_bytes.known and each.etcd_bytes.count]
    stored = total(writes.values()).given(_counts_writes(window))
    return Load(
        seconds=window.seconds,
        nodes=nodes,
        requests=total(requests.values()).given(window.has(signals.REQUESTS)),
        etcd_writes=stored,
        etcd_bytes=total(volumes).given(stored.known and bool(volumes or not stored.count)),
        heartbeats=_heartbeats(window, nodes or 0, activities, resources),
        unauthenticated=_attempts(window, signals.AUTHENTICATIONS, "failure", "error"),
        forbidden=_attempts(window, signals.AUTHORIZATIONS, "denied", "no-opinion"),
        unlisted=_unlisted(window),
        resources=resources,
        activities=activities,
        request_rates=_over_time(window, signals.REQUESTS, _is_load),
        write_rates=_over_time(window, signals.STORAGE_CALLS, _is_write),
    )


def _counts(window: Window) -> dict[Key, list[tuple[float, float]]]:
    return window.history(signals.OLD_OBJECTS) | window.history(signals.OBJECTS)


def _counts_writes(window: Window) -> bool:
    """Every API server renews a Lease, so a filtered scrape with no writes has lost them to the filter."""
    calls = window.count(signals.STORAGE_CALLS)
    return window.has(signals.STORAGE_CALLS) and (any(map(_is_write, calls)) or not window.partial)


def _attempts(window: Window, metric: str, *results: str) -> Amount:
    return total(a for key, a in amounts(window, metric).items() if key.detail in results).given(
        window.has(metric)
    )


def _unlisted(window: Window) -> Amount:
    allowed, opened = _attempts(window, signals.AUTHORIZATIONS, "allowed"), window.held(signals.OPEN)
    # A watch is authorized when it starts, and counted when it ends: never, if its server is restarted.
    if window.partial or not opened or any(server.restarts for server in window.servers):
        return UNKNOWN
    before = 0.0 if window.since_start else sum(window.held(signals.OPEN, 0).values())
    listed = sum(window.count(signals.REQUESTS).values()) + sum(opened.values()) - before
    return allowed.times(max(0.0, 1 - listed / (allowed.count or 1))).given(window.has(signals.REQUESTS))


def _is_load(key: Key) -> bool:
    return key.target != "/metrics"  # These are mostly the doctor's own scrapes.


def _is_write(key: Key) -> bool:
    return key.verb in WRITES


def _by(parts: Mapping[Key, Amount], group: Callable[[Key], _Group | None]) -> defaultdict[_Group, Amount]:
    groups: defaultdict[_Group, Amount] = defaultdict(Amount)
    for key, amount in parts.items():
        if (name := group(key)) is not None:
            groups[name] += amount
    return groups


def _activities(
    window: Window,
    requests: Mapping[Key, Amount],
    writes: Mapping[Key, Amount],
    sent: Mapping[Key, Amount],
    answered: Mapping[Key, Amount],
) -> list[Activity]:
    def what(key: Key) -> Key:
        # An apply that made its object is no update.
        return Key(key.resource, key.subresource, "create" if key.code == "201" else key.verb)

    def operation(key: Key) -> Key:
        if key.verb == "patch" and key.code == "201":
            return Key(key.resource, verb="create")
        changes = key.verb in _UPDATES or (key.verb == "create" and key.subresource == "binding")
        return Key(key.resource, verb="update" if changes else key.verb.removesuffix("collection"))

    def body(key: Key) -> Key:
        return Key(key.resource, verb=key.verb)

    stores = {k: a for k, a in requests.items() if k.code.startswith("2") and k.subresource != "token"}
    stored = _apportion(_by(writes, operation), stores, operation)
    moved = _by(_apportion(_by(sent, body), requests, body), what)
    for key, amount in answered.items():
        moved[what(key)] += amount
    for key, amount in amounts(window, signals.WATCH_BYTES).items():
        moved[Key(key.resource, verb="watch")] += amount
    shares, written = shared(moved), _by(stored, what)
    succeeded = _by(requests, lambda k: what(k) if k.code[:1] == "2" else None)
    conflicts = _by(requests, lambda k: what(k) if k.code == "409" else None)
    failures = _by(
        requests, lambda k: what(k) if k.code[:1] == "4" and k.code not in ("409", "429") else None
    )
    refused = _by(requests, lambda k: what(k) if k.code == "429" or k.code[:1] == "5" else None)
    counts_writes = _counts_writes(window)
    sized = {verb: window.has(metric) for verb, metric in _BYTES.items()}
    found = (
        Activity(
            verb=key.verb,
            resource=key.target,
            requests=amount,
            succeeded=succeeded[key],
            conflicts=conflicts[key],
            failures=failures[key],
            refused=refused[key],
            etcd_writes=written[key].given(counts_writes or key.verb in READS),
            bytes=shares.get(key, NONE).given(sized.get(key.verb, sized["create"])),
        )
        for key, amount in _by(requests, what).items()
    )
    return sorted(found, key=lambda each: (-each.requests.share, each.resource, each.verb))


def _apportion(
    wholes: Mapping[Key, Amount], requests: Mapping[Key, Amount], group: Callable[[Key], Key]
) -> dict[Key, Amount]:
    asked = _by(requests, group)
    return {
        key: wholes[group(key)].times(amount.count / asked[group(key)].count)
        for key, amount in requests.items()
        if group(key) in wholes
    }


def _resources(
    window: Window,
    requests: Mapping[Key, Amount],
    writes: Mapping[Key, Amount],
    sent: Mapping[Key, Amount],
    answered: Mapping[Key, Amount],
) -> list[ResourceLoad]:
    def each(
        parts: Mapping[Key, Amount], wanted: Callable[[Key], bool] = lambda _: True
    ) -> dict[str, Amount]:
        return _by(parts, lambda key: key.resource or "(other paths)" if wanted(key) else None)

    def of(metric: str, wanted: Callable[[Key], bool] = lambda _: True) -> dict[str, Amount]:
        found = _regrouped(each(amounts(window, metric, wanted)), names)
        return found if window.has(metric) else defaultdict(lambda: UNKNOWN)

    def cached(metric: str) -> dict[str, Amount]:
        successor = signals.SUCCESSORS[metric]
        if not any(key.detail for key in window.count(successor)):
            return of(metric)
        # A server that shows hidden metrics has both, with the same numbers.
        old, new = of(metric), of(successor, lambda key: key.detail == "watchcache")
        return {name: max(new[name], old[name], key=lambda a: a.count) for name in names}

    history = {key.resource: points for key, points in _counts(window).items()}
    names = {*history, *each(requests), *each(writes), *each(amounts(window, signals.WATCH_EVENTS))}
    asked, written = of(signals.REQUESTS, _is_load), of(signals.STORAGE_CALLS, _is_write)
    if not _counts_writes(window):
        written = defaultdict(lambda: UNKNOWN)
    bodies, answers = of(signals.REQUEST_BYTES), of(signals.RESPONSE_BYTES, answered.__contains__)
    # Not apiserver_storage_list_total: in 1.34 that also counts each time that the cache asks for the revision.
    etcd_lists = of(signals.STORAGE_CALLS, lambda key: key.verb == "list")
    etcd_read = of(signals.STORAGE_READ, lambda key: key.detail in ("", "etcd"))
    cache_lists, cache_read = cached(signals.CACHE_LISTS), cached(signals.CACHE_RETURNED)
    scanned = cached(signals.CACHE_READ)
    streamed, initial = of(signals.WATCH_LISTS), of(signals.INITIAL_EVENTS)
    events, event_bytes = of(signals.WATCH_EVENTS), of(signals.WATCH_BYTES)
    created = each(requests, lambda key: key.code == "201" and not key.subresource)
    stored = each(writes, lambda key: key.verb == "create")
    deleted = each(writes, lambda key: key.verb == "delete")
    sizes = _object_sizes(window, requests, sent, answered)
    kept = each(writes, lambda key: key.verb != "delete")
    volumes = shared({name: amount.times(sizes.get(name, 0.0)) for name, amount in kept.items()})

    def growth(name: str) -> float | None:
        points = history.get(name, [])
        if window.timed and points and points[-1][0] - points[0][0] >= _GAUGE_SECONDS:
            return (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])
        # Events expire inside etcd, unseen. A review is answered with 201 and never stored.
        if name == "events" or not window.seconds or not (written[name].known and asked[name].known):
            return None
        return min(created[name].rate, stored[name].rate) - deleted[name].rate

    found = (
        ResourceLoad(
            resource=name,
            requests=asked[name],
            etcd_writes=written[name],
            etcd_bytes=volumes.get(name, NONE).given(
                written[name].known and (name in sizes or name not in kept)
            ),
            request_bytes=bodies[name],
            response_bytes=answers[name],
            etcd_lists=etcd_lists[name],
            cache_lists=cache_lists[name],
            etcd_objects_read=etcd_read[name],
            cache_objects_read=cache_read[name],
            cache_objects_scanned=scanned[name],
            streamed_lists=streamed[name],
            initial_events=initial[name],
            watch_events=events[name],
            watch_bytes=event_bytes[name],
            created=created[name].given(asked[name].known),
            objects=history[name][-1][1] if name in history else None,
            object_size=sizes.get(name),
            growth=growth(name),
        )
        for name in names
    )
    busy = (
        each
        for each in found
        if each.requests.count or each.etcd_writes.count or each.watch_events.count or each.objects
    )
    return sorted(busy, key=lambda each: (-each.requests.share, -(each.objects or 0), each.resource))


def _regrouped(parts: Mapping[str, Amount], names: Iterable[str]) -> dict[str, Amount]:
    """Gives a built-in resource its group, which the watch cache leaves out before 1.34."""
    known = set(names)
    # A custom resource may have the same plural, but the cache does name its group.
    built_in = (n for n in sorted(known) if n not in parts and (n.count(".") == 1 or n.endswith(".k8s.io")))
    full = {name.partition(".")[0]: name for name in built_in}
    found: dict[str, Amount] = defaultdict(Amount)
    for name, amount in parts.items():
        found[name if name in known else full.get(name, name)] += amount
    return found


def _object_sizes(
    window: Window, requests: Mapping[Key, Amount], sent: Mapping[Key, Amount], answered: Mapping[Key, Amount]
) -> dict[str, float]:
    """The server's own estimate; failing that, the size of whole objects on the wire; failing that, of patches."""

    def mean(volumes: Mapping[Key, Amount], *verbs: str) -> dict[str, float]:
        def name(key: Key) -> str | None:
            return key.resource if key.verb in verbs and key.subresource in ("", "status") else None

        asked = _by(requests, name)
        return {r: a.count / asked[r].count for r, a in _by(volumes, name).items() if asked[r].count}

    objects, volumes = window.gauge(signals.OBJECTS), window.gauge(signals.RESOURCE_SIZE)
    estimates = {
        key.resource: volume / objects[key] for key, volume in volumes.items() if volume and objects.get(key)
    }
    return mean(sent, "patch") | mean(answered, "get") | mean(sent, "create", "update") | estimates


def _heartbeats(
    window: Window, nodes: int, activities: list[Activity], resources: list[ResourceLoad]
) -> Heartbeats:
    status = [a for a in activities if a.resource == "nodes/status" and a.verb in _UPDATES]
    leases = [a for a in activities if a.resource == LEASES and a.verb in _UPDATES]
    renewals = total(a.requests for a in leases)
    # This flow schema holds kubelets' requests for Leases and Nodes, and nothing else.
    kubelets = total(amounts(window, signals.DISPATCHED, lambda k: k.detail == "system-node-high").values())
    on_nodes = total(a.requests for a in activities if a.resource.partition("/")[0] == "nodes")
    part = max(
        (kubelets.count - on_nodes.count) / (renewals.count or math.inf),
        nodes / LEASE_SECONDS / (renewals.rate or math.inf),
    )
    part = min(part, 1.0)
    written = {
        "nodes": total(a.etcd_writes for a in status),
        LEASES: total(a.etcd_writes for a in leases).times(part),
    }
    counted = window.has(signals.REQUESTS) and bool(leases or status or not window.partial)
    stored = counted and _counts_writes(window)
    return Heartbeats(
        requests=(total(a.requests for a in status) + renewals.times(part)).given(counted),
        etcd_writes=total(written.values()).given(stored),
        etcd_bytes=total(
            each.etcd_bytes.times(written[each.resource].count / each.etcd_writes.count)
            for each in resources
            if each.resource in written and written[each.resource].count
        ).given(stored),
        leases=renewals.times(part).given(counted),
    )


def _over_time(window: Window, metric: str, wanted: Callable[[Key], bool]) -> list[tuple[float, float]]:
    def rate(step: Step) -> float:
        return sum(n for key, n in step.counts[metric].items() if wanted(key)) / (step.end - step.start)

    # The scrapes that look for further servers follow each other too closely to give a rate.
    shortest = min(2.0, window.seconds / 20)
    lanes = [
        [(s, rate(s)) for s in server.steps if s.end - s.start > shortest and metric in s.counts]
        for server in window.servers
    ]
    lanes = [lane for lane in lanes if lane]
    if not window.timed or all(len(lane) < 2 for lane in lanes):
        return []
    start, end = min(lane[0][0].start for lane in lanes), max(lane[-1][0].end for lane in lanes)
    times = [start + (end - start) * (i + 0.5) / _POINTS for i in range(_POINTS)]
    return [
        (at, sum(next((r for s, r in lane if s.end >= at), lane[-1][1]) for lane in lanes)) for at in times
    ]
