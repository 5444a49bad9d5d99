"""The counts that the rules judge. Every table has a limit, whatever the log holds."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from shoal.doctor.audit import queries
from shoal.doctor.audit.callers import LONGEST_NAME, UNKNOWN, Caller
from shoal.doctor.audit.columns import BODY_UNIT, DRY_RUN, Shape
from shoal.doctor.audit.pace import BoundedDict, Pace
from shoal.doctor.audit.shares import REPEAT_SECONDS, Charge, Shares
from shoal.doctor.audit.timeline import Timeline
from shoal.doctor.finding import NODE_WRITE_COST, READ_COST
from shoal.doctor.flowschema import NETWORK_PLUGIN
from shoal.doctor.signals import LEASES

WRITES = frozenset(("create", "update", "patch", "delete", "deletecollection"))
NODE_LEASES = "kube-node-lease"
EVENTS = frozenset(("events", "events.events.k8s.io"))
# A node agent needs only its own node's share of these.
PER_NODE = frozenset(
    ("pods", "nodes", "secrets", "configmaps", "csinodes.storage.k8s.io", "resourceslices.resource.k8s.io")
)
# A proxy or a name server on each node does need all of these.
_ON_EVERY_NODE = frozenset(("services", "endpoints", "endpointslices.discovery.k8s.io"))
OPENAPI = "/openapi/v2"
METRICS_APIS = "metrics.k8s.io"
"""These can be neither watched nor paged."""
# These are questions that are sent as creates. Nothing is stored.
_REVIEW_GROUPS = frozenset(("authentication.k8s.io", "authorization.k8s.io"))
REVIEWS = tuple(f".{group}" for group in _REVIEW_GROUPS)
# Probes and autoscalers are meant to ask the same thing every few seconds.
_POLLED = re.compile(
    rf"/(healthz|livez|readyz)\b|horizontalpodautoscalers\.autoscaling/status$|.*{METRICS_APIS}"
)
# Flux may check each object for drift every minute. Argo CD notes a refresh on each Application every two or three.
_ROUTINE_READ, _ROUTINE_WRITE = 50, 110
LARGE_SHARE = 1 / 3
_UNSTORED = frozenset(("token", "exec", "attach", "portforward", "proxy"))

# Costs in small writes. Most logs have no sizes, so they are a convention that ranks, not a measure.
CLUSTER_LIST_COST = 20.0
_NARROW_LIST_COST = 5.0

_MOST_INSTANCES = 100_000
_MOST_READERS = 16_000
_ALWAYS_KNOWN = 20
_LARGE_ANSWER = 1 << 20
# With no URL, lists that follow each other this closely may be the pages of one.
_PAGE_SECONDS = 5.0


class Count(msgspec.Struct, gc=False):
    count: int = 0


class Doing(msgspec.Struct, gc=False):
    """One client's requests of one verb and resource."""

    count: int = 0
    weight: float = 0.0
    repeated: float = 0.0
    size: int = 0
    """A lower bound on the bytes of their bodies."""
    caller: Caller = UNKNOWN
    """The one with the most requests of one shape, which were `most`."""
    most: int = 0
    failed: int = 0
    code: int = 0
    """The answer to the most failures of one shape, which were `most_failed`."""
    most_failed: int = 0

    def add(self, caller: Caller, shape: Shape, size: int) -> None:
        self.count += size
        self.size += size * shape.bulk * BODY_UNIT
        if size > self.most:
            self.caller, self.most = caller, size
        if shape.code >= 400:
            self.failed += size
            if size > self.most_failed:
                self.code, self.most_failed = shape.code, size


class Usage(msgspec.Struct, gc=False):
    count: int = 0
    cost: float = 0.0
    writes: int = 0
    work: int = 0
    """Writes to anything but events and Leases."""
    lists: int = 0
    errors: int = 0
    throttled: int = 0
    instances: set[int] = msgspec.field(default_factory=set)
    program: str = ""
    """The alphabetically first of its User-Agents' programs, so that the log's order does not matter."""


class ObjectRequests(Pace):
    """One caller's writes to one object, or its reads of it."""

    failed: int = 0


class Listings(Pace):
    """One caller's lists of one collection. A list counts once, however many pages it has."""

    watches: int = 0
    paging: float = 0.0
    """The cost of the pages after each first."""
    streamed: int = 0
    """The lists that were the start of a watch."""
    refused: int = 0
    """The lists that the server had no room for, or did not finish."""
    unpaged: Pace | None = None


class Readers(msgspec.Struct, gc=False):
    """The instances of one client that read all of one resource."""

    count: int = 0
    lists: int = 0
    callers: set[Caller] = msgspec.field(default_factory=set)
    watching: set[int] = msgspec.field(default_factory=set)


class Creations(Pace):
    caller: Caller | None = None


class ObjectKey(msgspec.Struct, frozen=True, gc=False, order=True):
    caller: Caller
    write: bool
    resource: str
    subresource: str
    namespace: str
    name: str


class CollectionKey(NamedTuple):
    caller: Caller
    resource: str
    namespace: str
    selector: str | None
    """None if the log does not say."""

    @property
    def cost(self) -> float:
        return _NARROW_LIST_COST if self.namespace or self.selector else CLUSTER_LIST_COST


_parts = attrgetter("verb", "resource", "group", "subresource", "namespace")


@lru_cache(maxsize=512)
def _nature(verb: str, resource: str, group: str, part: str, namespace: str) -> tuple[str, str, str, bool]:
    """The resource's full name, the subresource, the namespace, and whether it is a write that etcd stores."""
    resource = f"{resource}.{group}" if group else resource
    stored = bool(resource) and group not in _REVIEW_GROUPS and part not in _UNSTORED
    return (
        sys.intern(resource[:LONGEST_NAME]),
        sys.intern(part[:32]),
        sys.intern(namespace[:63]),
        stored and verb in WRITES,
    )


def _could_narrow(caller: Caller, resource: str) -> bool:
    """Whether reading all of a resource from every node could be a fault."""
    if NETWORK_PLUGIN.fullmatch(caller.client):
        # It needs a route to every node, and all of its own kinds.
        return resource in PER_NODE and resource != "nodes"
    return resource in PER_NODE or not (caller.stock or resource in _ON_EVERY_NODE)


class Tally:
    def __init__(self) -> None:
        self.others = Usage()
        """The clients that there was no room for."""
        self.clients: BoundedDict[str, Usage] = BoundedDict(Usage, 4_000, self._forget_client)
        self.activities: BoundedDict[tuple[str, str, str], Doing] = BoundedDict(Doing, 16_000)
        """By client, verb and resource."""
        self.objects: BoundedDict[ObjectKey, ObjectRequests] = BoundedDict(ObjectRequests, 30_000)
        self.collections: BoundedDict[CollectionKey, Listings] = BoundedDict(Listings, 12_000)
        self.readers: BoundedDict[tuple[str, str], Readers] = BoundedDict(Readers, 4000, self._forget_readers)
        self.large: BoundedDict[str, Count] = BoundedDict(Count, 4_000)
        """By resource, the lists that showed it to be large."""
        self.shares = Shares()
        self.events: BoundedDict[Caller, Pace] = BoundedDict(Pace, 10_000)
        self.created: BoundedDict[tuple[str, str, str], Creations] = BoundedDict(Creations, 10_000)
        """By client, resource and namespace."""
        self.deleted: BoundedDict[tuple[str, str], Count] = BoundedDict(Count, 10_000)
        """By resource and namespace."""
        self.written: BoundedDict[str, Count] = BoundedDict(Count, 10_000)
        """By namespace, the writes that etcd stored, without events."""
        self.stored = 0
        """All the writes that etcd stored."""
        self.nodes: set[int] = set()
        self.timeline = Timeline()
        self.watch_timeline = Timeline()
        """Watches are kept apart, because one that ends in the log may have begun an hour before the log."""
        self.seen: set[str] = set()
        """Which of `lists`, `urls`, `writes`, `statuses`, `events`, `leases` and `answers` the log has."""
        self.instances_left = _MOST_INSTANCES
        self._readers_left = _MOST_READERS

    def add_shapes(
        self, groups: Iterable[tuple[Caller, Shape, list[float]]]
    ) -> list[tuple[Charge, Doing] | None]:
        """Counts every request. Each group has the sorted times of the requests of one shape.

        Returns what each group's requests add to their client's share: None for reads and renewals of a Lease,
        which are the cluster's idle load.
        """
        charges = []
        _nature.cache_clear()  # Its keys are as long as the log makes them.
        times_by_client: defaultdict[str, list[float]] = defaultdict(list)
        watch_times: list[float] = []
        for caller, shape, times in groups:
            (watch_times if shape.verb == "watch" else times_by_client[caller.client]).extend(times)
            charges.append(self._add(caller, shape, times))
        self.timeline.add(times_by_client)
        self.watch_timeline.add({"": watch_times})
        return charges

    def add_shares(
        self,
        charged: list[tuple[Charge, Doing]],
        which: NDArray[np.int64],
        names: NDArray[np.int64],
        times: NDArray[np.float64],
    ) -> None:
        """Takes each request's index in `charged`, the digest of its object's name, and its time."""
        repeats = self.shares.add([charge for charge, _ in charged], which, names, times)
        for (charge, doing), count in zip(charged, repeats.tolist(), strict=True):
            doing.repeated += count * charge.weight

    def add_object(self, caller: Caller, shape: Shape, name: str, times: list[float]) -> None:
        """Counts requests by object as well, for an object that its caller keeps returning to."""
        resource, part, namespace, write = _nature(*_parts(shape))
        if resource not in EVENTS and shape.verb not in ("list", "watch"):
            touches = self.objects[ObjectKey(caller, write, resource, part, namespace, name[:253])]
            touches.add(times)
            if shape.code >= 400:
                touches.failed += len(times)

    def _add(self, caller: Caller, shape: Shape, times: list[float]) -> tuple[Charge, Doing] | None:
        verb, code, uri = shape.verb, shape.code, shape.uri
        resource, part, namespace, write = _nature(*_parts(shape))
        if caller.node and len(self.nodes) < _MOST_READERS:
            self.nodes.add(hash(caller.node))
        size, usage = len(times), self.clients[caller.client]
        usage.count += size
        if (instance := hash(caller.instance)) not in usage.instances and (
            self.instances_left > 0 or len(usage.instances) < _ALWAYS_KNOWN
        ):
            usage.instances.add(instance)
            self.instances_left -= 1
        if caller.program and (not usage.program or caller.program < usage.program):
            usage.program = caller.program
        if code == 429:
            usage.throttled += size
        elif code >= 400 and code != 404:
            usage.errors += size
        elif code:
            self.seen.add("answers")

        what = f"{resource}/{part}" if part else resource or (uri or "").partition("?")[0][:80]
        doing = self.activities[caller.client, verb[:32], what]
        doing.add(caller, shape, size)
        followed, turnover, routine = True, False, REPEAT_SECONDS
        if verb == "list" or verb == "watch":
            query = queries.parse(uri) if uri else None
            listed = verb == "list" or bool(query and query.replays)
            usage.lists += size if listed else 0
            cost = self._read_many(caller, shape, resource, namespace, query, times)
            followed = not (query and query.continued)
        elif write:
            usage.writes += size
            cost = NODE_WRITE_COST if resource == "nodes" else 1.0
            if code < 300 and DRY_RUN not in (uri or ""):
                self.stored += size
                if resource not in EVENTS:
                    self.written[namespace].count += size
            if resource in EVENTS:
                self.seen.add("events")
                if verb in ("create", "update", "patch"):
                    self.events[caller].add(times)
            else:
                self.seen.add(
                    "leases" if resource == LEASES else "statuses" if part == "status" else "writes"
                )
                usage.work += 0 if resource == LEASES else size
                if not part and code < 300 and DRY_RUN not in (uri or ""):
                    self._count_objects(caller, verb, resource, namespace, code, times)
                    turnover = verb in ("create", "delete") or code == 201
            if DRY_RUN in (uri or ""):
                cost, routine = READ_COST, _ROUTINE_READ
            elif verb in ("update", "patch"):
                routine = _ROUTINE_WRITE
        else:
            cost = CLUSTER_LIST_COST if what == OPENAPI and code < 300 else READ_COST
            followed = part != "scale"
            if resource and verb == "get":
                # A scraper asks for several paths through one node's proxy.
                routine = 0 if part == "proxy" else _ROUTINE_READ
        if resource == LEASES and verb in ("get", "update", "patch"):
            usage.cost += size * cost
            return None
        cost += shape.bulk
        usage.cost += size * cost
        # Each object with a generated name is a new one.
        if write and verb == "create" and code < 300 and uri is not None and DRY_RUN not in uri:
            followed = False
        key = hash((caller, verb, what, namespace)) if followed and not _POLLED.match(what) else 0
        charge = Charge(caller.client, key, cost, turnover, routine if code < 400 else REPEAT_SECONDS)
        doing.weight += size * charge.weight
        return charge, doing

    def _count_objects(
        self, caller: Caller, verb: str, resource: str, namespace: str, code: int, times: list[float]
    ) -> None:
        if verb == "create" or code == 201:
            # The audit log gives a Namespace itself as its own namespace.
            made = self.created[caller.client, resource, "" if resource == "namespaces" else namespace]
            made.add(times)
            made.caller = min(made.caller or caller, caller)
        elif verb == "delete":
            self.deleted[resource, "" if resource == "namespaces" else namespace].count += len(times)
        elif verb == "deletecollection":
            # The log does not say how many were deleted, so assume that all were.
            self.deleted[resource, namespace].count += sys.maxsize

    def _read_many(
        self,
        caller: Caller,
        shape: Shape,
        resource: str,
        namespace: str,
        query: queries.Query | None,
        times: list[float],
    ) -> float:
        """Counts lists or watches, and returns what each costs."""
        watch, uri = shape.verb == "watch", shape.uri
        if uri is not None:
            self.seen.update(("lists", "urls") if uri else ("lists",))
        # A list that is throttled or times out is load that was asked for. One that is forbidden never will be.
        refused = shape.code == 429 or shape.code >= 500
        if uri is None or (shape.code >= 400 and not refused) or (query and query.one_object):
            return READ_COST
        if resource.endswith(METRICS_APIS):
            return READ_COST
        listed = not watch or bool(query and query.replays)
        if shape.bulk * BODY_UNIT >= _LARGE_ANSWER or (query and query.long):
            self.large[resource].count += len(times)
        if query and not (namespace or query.one_node or query.labelled) and _could_narrow(caller, resource):
            self._add_reader(caller, resource, 0 if query.continued else len(times), listed, watch)
        key = CollectionKey(caller, resource, namespace, query.selector if query else None)
        listings = self.collections[key]
        if query and query.continued:
            listings.paging += _NARROW_LIST_COST * len(times)
            return _NARROW_LIST_COST
        if watch:
            listings.watches += len(times)
            if not listed:
                return 1.0
            listings.streamed += len(times)
        elif query is None:
            later = [after for before, after in pairwise(times) if after - before > _PAGE_SECONDS]
            listings.paging += key.cost * (len(times) - 1 - len(later))
            times = [times[0], *later]
        elif query.unpaged and not query.one_node:
            listings.unpaged = listings.unpaged or Pace()
            listings.unpaged.add(times)
        listings.add(times)
        listings.refused += len(times) if refused else 0
        return key.cost

    def _add_reader(self, caller: Caller, resource: str, size: int, listed: bool, watch: bool) -> None:
        readers = self.readers[caller.client, resource]
        readers.count += size
        readers.lists += size if listed else 0
        if caller not in readers.callers:
            if self._readers_left <= 0 and len(readers.callers) >= _ALWAYS_KNOWN:
                return
            readers.callers.add(caller)
            self._readers_left -= 1
        if watch:
            readers.watching.add(hash(caller.instance))

    def _forget_client(self, usage: Usage) -> None:
        self.instances_left += len(usage.instances)
        for field in ("count", "cost", "writes", "lists", "errors", "throttled"):
            setattr(self.others, field, getattr(self.others, field) + getattr(usage, field))

    def _forget_readers(self, readers: Readers) -> None:
        self._readers_left += len(readers.callers)
