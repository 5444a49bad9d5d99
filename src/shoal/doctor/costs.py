"""What each kind of request costs, and how much of that a cluster at honest work would not need.

A busy cluster is dominated by something too: heartbeats, a rollout, an operator that has just started. What
those have in common is that their requests are in proportion to the objects that exist, come or go. So each
kind of request gets an allowance in that proportion, and only the rest is excess.
"""

from collections.abc import Iterator
from typing import NamedTuple

from shoal.doctor import signals
from shoal.doctor.finding import READ_COST
from shoal.doctor.load import READS, Activity, Amount, Load, ResourceLoad
from shoal.doctor.signals import LEASES
from shoal.doctor.window import Window
from shoal.report.words import number, percent, size

# In small writes: an object read from etcd, one sent from the watch cache, and one that it only looks at.
_ETCD_OBJECT, _CACHE_OBJECT, _SCANNED_OBJECT = 0.02, 0.005, 0.0001
# The bytes that cost as much as a small write. A watch event is encoded once for all its watchers.
_WRITTEN_BYTES, _ANSWERED_BYTES, _WATCHED_BYTES = 20e3, 100e3, 250e3
_USUAL_SIZE = 30e3
_UPDATES_OF_AN_OBJECT, _WHOLE_READS, _WATCHERS = 5, 3, 20
# A watch lasts five to ten minutes.
_WATCH_SECONDS = 150
_UNCOUNTED_OBJECTS = 10_000
_PAGE = 500
_WRITES = ("create", "update", "patch", "delete", "deletecollection")
# kube-proxy watches these from every node, by design.
_PROXIED = ("services", "endpointslices.discovery.k8s.io")


class Part(NamedTuple):
    """One kind of request. Its costs are in small writes a second."""

    verb: str
    resource: str
    """Like `pods/status` or `/apis`. Empty if the metrics do not say."""
    requests: Amount
    cost: float
    excess: float
    facts: tuple[str, ...] = ()


def objects(load: Load, each: ResourceLoad) -> float:
    """An upper bound on the number of objects, since the server's count lags. Zero if it has no count."""
    nodes = load.nodes or 0 if each.resource == "nodes" else 0
    # No list looks at more objects than there are, so this corrects a count from before they were made.
    seen = each.cache_objects_scanned.count / max(each.cache_lists.count, 1) * each.cache_lists.known
    counted = max(each.objects or 0, nodes)
    missed = max(0.0, seen - counted)
    # Each page looks at all that remain. Past the first page, that is half of them on average.
    known = counted + missed + max(0.0, missed - _PAGE)
    return known + each.created.count if known else 0


def of_objects(from_etcd: Amount, from_cache: Amount, scanned: Amount) -> float:
    return from_etcd.rate * _ETCD_OBJECT + from_cache.rate * _CACHE_OBJECT + scanned.rate * _SCANNED_OBJECT


def _beyond(count: float, allowed: float) -> float:
    """The share of a count that exceeds its allowance."""
    return max(0.0, 1 - allowed / count) if count else 0.0


class Costs:
    def __init__(self, load: Load, window: Window) -> None:
        self._load = load
        self._resources = {each.resource: each for each in load.resources}
        self._open = {key.resource: n for key, n in window.held(signals.OPEN).items()}
        before = {key.resource: n for key, n in window.held(signals.OPEN, 0).items()}
        most = {key.resource: n for key, n in window.peak(signals.OPEN).items()}
        self._opened = {name: n - before.get(name, 0.0) for name, n in most.items()}
        self._done: dict[tuple[str, str], float] = {}
        for each in load.activities:
            key = each.resource.partition("/")[0], each.verb if "/" not in each.resource else "patch"
            self._done[key] = self._done.get(key, 0.0) + each.succeeded.count * (each.verb in _WRITES)
        # A pod that comes or goes causes requests for many kinds, and a namespace for all of them.
        self._turnover = 2 * self._did("pods", *_WRITES) + 5 * self._did("namespaces", "create", "delete")

    def parts(self) -> list[Part]:
        found = [self._of_requests(each) for each in self._load.activities]
        found += (part for each in self._load.resources for part in self._of_events(each))
        return [*found, *self._uncounted()]

    def streamed(self, each: ResourceLoad) -> Amount:
        """The objects that watches were sent at their start. The server counts them before any selector."""
        live = _WATCHERS * self._did(each.resource, *_WRITES) + self._turnover
        sent = each.watch_events.times(_beyond(each.watch_events.count, live))
        return min(each.initial_events, sent, key=lambda amount: amount.count)

    def whole_reads(self, resource: str) -> float:
        """How often a resource may be read. An informer that starts adds a watch, where a relist adds none."""
        # A node that joins starts a kubelet, a proxy and a network plugin.
        starts = _WATCHERS + 3 * self._did("nodes", "create")
        starts += 2 * (self._load.nodes or 0) * (resource in _PROXIED)
        return _WHOLE_READS + 2 * min(max(self._opened.get(resource, 0.0), 0.0), starts)

    def whole_scans(self, each: ResourceLoad) -> float:
        """How often the watch cache may look at every object.

        For each page of a list it counts all that remain. To start a watch it looks at all, even for one
        node's share, so an agent on each node may start once.
        """
        agents = self._load.nodes or 0 if each.streamed_lists.count else 0
        return self.whole_reads(each.resource) * max(10, objects(self._load, each) / 1000) + agents

    def _did(self, resource: str, *verbs: str) -> float:
        return sum(self._done.get((resource, verb), 0.0) for verb in verbs)

    def _objects(self, resource: str) -> float:
        each = self._resources.get(resource)
        return (objects(self._load, each) or _UNCOUNTED_OBJECTS) if each else 0.0

    def _allowance(self, activity: Activity) -> float:
        name, _, subresource = activity.resource.partition("/")
        writes, existing = self._did(name, *_WRITES), self._objects(name)
        if activity.verb == "watch":
            # Kubelets watch each Secret and ConfigMap that a pod mounts.
            pods = self._objects("pods") if name in ("secrets", "configmaps") else 0
            watches = self._open.get(name, 0.0) if self._open else 5 * pods
            return watches * max(1, self._load.seconds / _WATCH_SECONDS)
        if activity.verb == "list":
            return self.whole_reads(name) * existing / _PAGE
        if activity.verb in READS:
            return 2 * writes
        if activity.verb in ("update", "patch"):
            # Heartbeats have rules of their own.
            heartbeat = name == LEASES or activity.resource == "nodes/status"
            return activity.requests.count if heartbeat else _UPDATES_OF_AN_OBJECT * existing
        if name == "events":
            return 2 * (sum(self._done.values()) - writes - self._did(LEASES, *_WRITES))
        if subresource or name.partition(".")[0].endswith("reviews"):
            return 0.0
        # Objects may be added, removed or replaced once. To make and delete them without end is a loop.
        created, deleted = self._did(name, "create"), self._did(name, "delete")
        before = max(0.0, existing - created)
        return min(2 * activity.succeeded.count, 2 * abs(created - deleted) + before)

    def _of_requests(self, activity: Activity) -> Part:
        name, asked, refused = activity.resource.partition("/")[0], activity.requests, activity.refused
        served = asked.times(1 - refused.count / asked.count)
        cheap = activity.verb in READS or name.partition(".")[0].endswith("reviews")
        cost = served.rate * (READ_COST if cheap else 1.0)
        beyond = _beyond(served.count, self._allowance(activity) + self._turnover)
        excess, facts, each = cost * beyond, [], self._resources.get(name)
        if each and activity.verb == "list":
            more, unusual = self._of_lists(each, activity)
            cost, excess = cost + more, excess + unusual
        elif activity.verb == "get":
            more = activity.bytes.rate / _ANSWERED_BYTES
            cost, excess = cost + more, excess + more * beyond
        elif activity.verb in _WRITES:
            # However small the patch, etcd stores the whole object again.
            stored = activity.etcd_writes.rate * (each.object_size or 0) if each else 0.0
            volume = max(activity.bytes.rate, 0.0 if activity.verb.startswith("delete") else stored)
            cost += volume / _WRITTEN_BYTES
            excess += max(volume * beyond, volume - served.rate * _USUAL_SIZE) / _WRITTEN_BYTES
            if volume > served.rate * _USUAL_SIZE > 0:
                facts.append(f"Each write is of about {size(volume / served.rate)}: {size(volume)} a second.")
        if activity.verb in ("get", "list") and activity.bytes.count:
            facts.append(f"The answers come to {size(activity.bytes.rate)} a second.")
        # What the server refuses is still asked of it, and would have cost as much as the rest.
        price = max(1.0, cost / served.rate if served.rate else 0.0)
        if activity.verb == "list" and activity.succeeded.count < 3 and each and each.objects:
            price = max(price, each.objects * _CACHE_OBJECT)
        if activity.resource == "pods/eviction":  # To a drain, 429 means "not yet".
            price = READ_COST
        elif name == LEASES or activity.resource == "nodes/status":  # These are the victims of an overload.
            price = 0.0
        for amount, fate in (
            (refused, "were refused with 429, or failed with a code from 500"),
            (activity.conflicts, "got 409"),
            (activity.failures, "got an answer such as 403 or 404"),
        ):
            if amount.count >= 0.1 * asked.count:
                facts.append(f"{percent(amount.count / asked.count)} of them {fate}.")
        # A few refusals of something dear, as while a watch cache fills, are not yet a load.
        unmet = refused.rate * price * (refused.count >= 20)
        return Part(activity.verb, activity.resource, asked, cost + unmet, excess + unmet, tuple(facts))

    def _of_lists(self, each: ResourceLoad, activity: Activity) -> tuple[float, float]:
        """The cost and the excess of the objects that lists read."""
        existing, scanned = self._objects(each.resource), each.cache_objects_scanned
        read = each.etcd_objects_read + each.cache_objects_read
        volume = activity.bytes.rate / _ANSWERED_BYTES
        cost = max(of_objects(each.etcd_objects_read, each.cache_objects_read, Amount()), volume)
        allowed = self.whole_reads(each.resource) * existing
        beyond = _beyond(read.count or activity.bytes.count / _USUAL_SIZE, allowed)
        scanning = scanned.rate * _SCANNED_OBJECT
        return cost + scanning, cost * beyond + scanning * _beyond(
            scanned.count, self.whole_scans(each) * existing
        )

    def _of_events(self, each: ResourceLoad) -> Iterator[Part]:
        """What watches are sent, as opposed to the requests that open them."""
        events, name, load = each.watch_events, each.resource, self._load
        writes, existing = self._did(name, *_WRITES), self._objects(name)
        sending = max(events.rate * _CACHE_OBJECT, each.watch_bytes.rate / _WATCHED_BYTES)
        scanning = each.initial_events.rate * _SCANNED_OBJECT
        if not sending + scanning:
            return
        watchers = _WATCHERS + 2 * (load.nodes or 0) * (name in _PROXIED and self._turnover > 0)
        bookmarks = self._open.get(name, 0.0) * max(1, load.seconds / 30)
        allowed = watchers * writes + self.whole_reads(name) * existing + bookmarks + self._turnover
        excess = sending * _beyond(events.count, allowed)
        excess += scanning * _beyond(each.initial_events.count, self.whole_scans(each) * existing)
        facts = []
        if events.count:
            volume = f", of {size(each.watch_bytes.rate)}" if each.watch_bytes.count else ""
            facts.append(f"Watches of {name} are sent {number(events.rate)} events a second{volume}.")
        if each.initial_events.count > events.count / 2:
            facts.append(
                f"Starting them takes {number(each.initial_events.rate)} objects a second from the cache."
            )
        elif writes and events.count:
            nodes = f" The cluster has {load.nodes:,} nodes." if load.nodes else ""
            facts.append(f"Each change goes to about {number(events.count / writes)} watchers.{nodes}")
        yield Part("watch", name, Amount(), sending + scanning, excess, tuple(facts))

    def _uncounted(self) -> Iterator[Part]:
        load = self._load
        for code, refused in (("401", load.unauthenticated), ("403", load.forbidden)):
            if refused.count:
                beyond = _beyond(refused.count, self._turnover)
                yield Part(code, "", refused, refused.rate, refused.rate * beyond)
        if load.unlisted.count:
            cost = load.unlisted.rate * READ_COST
            yield Part(
                "discovery", "", load.unlisted, cost, cost * _beyond(load.unlisted.count, self._turnover)
            )
