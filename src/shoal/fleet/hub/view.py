"""What each replica knows of the whole fleet: Clusters, heartbeats and the versions of Secrets."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from time import monotonic
from typing import Protocol

import msgspec
from msgspec.structs import replace

from shoal import Buckets
from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.cluster import Cluster, ClusterStatus
from shoal.fleet.hub.ledger import Ledger
from shoal.fleet.hub.liveness import ClusterLiveness, Verdict
from shoal.fleet.hub.secrets import SecretVersions
from shoal.fleet.scheduling.sites import Site, site_of
from shoal.kube.client import Client, Query
from shoal.kube.errors import KubeError
from shoal.kube.informer.informer import Informer, Informers
from shoal.kube.informer.store import Store, decoded
from shoal.kube.resources import LEASES, SECRETS, Json

log = logging.getLogger(__name__)

_TICK = 0.5
_HEARTBEATS = Query(LEASES, fields=f"metadata.name={names.HEARTBEAT}")


class Timing(msgspec.Struct, frozen=True):
    """In seconds."""

    silent_after: float
    failover_after: float
    pending_after: float
    shed_wait: float


class Enqueuer(Protocol):
    def cluster(self, name: str) -> None: ...
    def workload(self, key: str) -> None: ...
    def all_workloads(self) -> None: ...
    def room_changed(self) -> None: ...


class FleetView:
    def __init__(self, client: Client, timing: Timing, enqueue: Enqueuer) -> None:
        self.buckets = Buckets()
        self.timing = timing
        self.clusters: dict[str, Cluster] = {}
        self.departed: set[str] = set()
        """Members that left and whose Cluster was then deleted, perhaps before the hub had reacted."""
        self.verdicts: dict[str, Verdict] = {}
        self.bad_reports: dict[str, str] = {}
        self.ledger = Ledger()
        self.secrets = SecretVersions(enqueue.workload)
        self.liveness = ClusterLiveness(timing.silent_after, timing.failover_after, monotonic())
        self.silent: frozenset[str] = frozenset()
        self.unheard: frozenset[str] = frozenset()
        self.waiting = True
        """Some member that was running has not been heard yet. It may have things that the hub has lost."""
        self.expecting = False
        """Some member has just joined, and has not been heard yet. It may come from a hub that was lost."""
        self.era = 0
        """Changes whenever the hub may have been restored."""
        self.since = datetime.now(UTC)
        self.pods_answer: Callable[[str], bool] = lambda cluster: False
        self._enqueue = enqueue
        self._seen_resets = 0
        self._renewals: dict[str, str] = {}
        clusters = Informer(client, Query(names.CLUSTERS), Store(decoded, self._cluster_changed))
        heartbeats = Informer(client, _HEARTBEATS, Store(decoded, self._lease_changed))
        secrets = Informer(client, Query(SECRETS, metadata_only=True), self.secrets.store)
        self._informers = Informers([clusters, heartbeats, secrets])
        self._listening = False
        self._ticked_at = monotonic()

    @property
    def problem(self) -> KubeError | None:
        return self._informers.problem

    @property
    def current(self) -> bool:
        """Whether the view is fresh enough to decide from. Every Workload is queued when it is again."""
        if self._listening and not self._can_listen():
            self._listening = False
        return self._listening

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informers.run())
            while True:
                if self._seen_resets != self.buckets.resets:
                    self._seen_resets, self._listening = self.buckets.resets, False
                    self._informers.relist()
                self._tick()
                await asyncio.sleep(_TICK if self._listening else _TICK / 10)

    def _can_listen(self) -> bool:
        frozen = monotonic() - self._ticked_at > self.timing.silent_after / 2
        watching = self._informers.synced and not self.problem
        return watching and not frozen and self._seen_resets == self.buckets.resets

    def _tick(self) -> None:
        was_current = self.current
        self._ticked_at = now = monotonic()
        if not was_current and self._can_listen():
            self._listening, self.era = True, self.era + 1
            self.since = datetime.now(UTC).replace(microsecond=0)
            self.liveness.restart(now)
            self.verdicts = {}
            self._enqueue.all_workloads()
        self._judge()
        if self.ledger.expire(now):
            self._enqueue.room_changed()

    def _judge(self) -> None:
        if not self.current:
            return
        before, held_back = self.verdicts, (self.waiting, self.expecting, bool(self.unheard))
        self.verdicts = self.liveness.judge(
            self.clusters.values(), self._renewals.keys(), monotonic(), datetime.now(UTC), self.pods_answer
        )
        self.waiting = any(v.unsure and v.phase == "running" for v in self.verdicts.values())
        self.unheard = frozenset(n for n, v in self.verdicts.items() if v.unsure and v.phase == "offline")
        pending = {name for name, c in self.clusters.items() if c.status and c.status.phase == "pending"}
        self.expecting = self.liveness.expects(pending, monotonic())
        for name, verdict in self.verdicts.items():
            if verdict != before.get(name):
                self._enqueue.cluster(name)
                self._update_site(name)
        if held_back != (self.waiting, self.expecting, bool(self.unheard)):
            self._enqueue.all_workloads()

    def _lease_changed(self, key: str, _: Json | None, lease: Json | None) -> None:
        # Identify the cluster by the Lease's namespace, since a member can write any labels.
        cluster = names.cluster_of(key.partition("/")[0])
        renewal = ((lease or {}).get("spec") or {}).get("renewTime")
        if cluster and not renewal:
            self._renewals.pop(cluster, None)
        elif cluster and renewal and renewal != self._renewals.get(cluster):
            self._renewals[cluster] = renewal
            if self.current:
                self.liveness.beat(cluster, monotonic())
                if cluster not in self.verdicts or not self.verdicts[cluster].heard:
                    self._judge()

    def _cluster_changed(self, key: str, _: Json | None, obj: Json | None) -> None:
        name = key.lstrip("/")
        if obj is None:
            if (last := self.clusters.pop(name, None)) and last.spec.terminated:
                self.departed.add(name)
            self.bad_reports.pop(name, None)
            self.ledger.remove(name)
            self._enqueue.all_workloads()
            return
        obj["metadata"].pop("managedFields", None)
        try:
            cluster = msgspec.convert(obj, Cluster)
        except msgspec.ValidationError as error:
            log.warning("ignoring a change to the Cluster %s: %s", name, error)
            return
        status = cluster.status or ClusterStatus()
        if status.phase is None or (status.phase == "terminated" and not cluster.spec.terminated):
            status = replace(status, phase="pending")
        self.clusters[name] = replace(cluster, status=status)
        self.departed.discard(name)
        self._update_site(name)
        if status.phase == "pending" or self.expecting:
            self._judge()
        self._enqueue.cluster(name)

    def _update_site(self, name: str) -> None:
        """The stored status decides, so that all replicas agree, unless a fresh heartbeat contradicts it."""
        cluster, verdict = self.clusters[name], self.verdicts.get(name)
        status = cluster.status or ClusterStatus()
        if verdict and verdict.heard and status.phase == "offline":
            status = replace(status, phase="running", failed_over=False)
        before, site = self.ledger.sites.get(name), self._site(replace(cluster, status=status))
        silent = self.silent | {name} if status.phase == "offline" else self.silent - {name}
        self.ledger.report(site, monotonic())
        if before is None or _placement_inputs(before) != _placement_inputs(site) or silent != self.silent:
            self._enqueue.all_workloads()
        elif before.room != site.room:
            self._enqueue.room_changed()
        self.silent = silent

    def _site(self, cluster: Cluster) -> Site:
        self.bad_reports.pop(cluster.metadata.name, None)
        site, trouble = readable_site(cluster)
        if trouble:
            self.bad_reports[cluster.metadata.name] = trouble
        return site


def readable_site(cluster: Cluster) -> tuple[Site, str]:
    """A cluster whose room cannot be read has none. The text then says why."""
    try:
        return site_of(cluster), ""
    except InputError as error:
        status = replace(cluster.status or ClusterStatus(), room=[])
        return site_of(replace(cluster, spec=replace(cluster.spec, elastic=[]), status=status)), str(error)


def _placement_inputs(site: Site) -> tuple[object, ...]:
    return site.state, site.labels, site.zones, site.regions
