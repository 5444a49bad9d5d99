"""The state of a fleet: its clusters, its workloads, and what the loss of a zone would do to each."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import msgspec

from shoal import Object, Struct
from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin.install import require_hub
from shoal.fleet.assignment import Assignment
from shoal.fleet.cluster import Cluster, ClusterStatus
from shoal.fleet.hub.holding import Holding, holding_of
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.scheduling.records import Held
from shoal.fleet.scheduling.sites import Site, site_of
from shoal.fleet.scheduling.survival import survives
from shoal.fleet.services.kinds import FleetService
from shoal.fleet.services.names import FLEET_SERVICES
from shoal.fleet.services.report import ServiceReport, report_on
from shoal.fleet.tokens import caution, moment
from shoal.fleet.workload import Workload, WorkloadStatus
from shoal.kube.client import Client, Query
from shoal.kube.errors import Forbidden, NotFound
from shoal.kube.resources import LEASES, read_meta

NO_HUB = 'no hub controller is running, so nothing here is current. Start "shoal fleet hub"'
_T = TypeVar("_T")
_HUB_SILENCE = 60
"""Seconds beyond its Lease's duration, since the Lease is judged by this machine's clock."""


class _LeaseSpec(Struct):
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class Lease(Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


@dataclass(frozen=True)
class Snapshot:
    """None stands for what this user may not list."""

    now: datetime
    workloads: Sequence[Workload]
    clusters: Sequence[Cluster] | None
    assignments: Sequence[Assignment] | None
    hub_leases: Sequence[Lease] | None
    unreadable: Sequence[str] = ()
    services: Sequence[FleetService] | None = ()


class ClusterReport(Struct):
    name: str
    phase: str
    zones: list[str]
    version: str
    cordoned: bool
    draining: bool
    failed_over: bool
    forced: bool
    hold_until: datetime | None
    workloads: int
    replicas: int
    drained: bool = False
    """The cluster is draining, and runs only the workloads that go to every cluster."""
    token_seconds: int | None = None
    """How long the hub lets its token last. None until its agent has said."""
    token_expires_at: datetime | None = None
    notes: list[str] = msgspec.field(default_factory=list)


class WorkloadReport(Struct):
    namespace: str
    name: str
    ready: bool
    replicas: int
    ready_replicas: int
    unplaced: int
    placement: dict[str, int]
    survives_zone_loss: bool | None = None
    """Whichever zone is lost, each part keeps a replica. None if that cannot be told, or nothing runs."""
    recovers: bool | None = None
    """Whichever zone is lost, its replicas can start elsewhere."""
    risk: str = ""
    notes: list[str] = msgspec.field(default_factory=list)
    """Why it is not placed as one might expect."""


class Report(Struct):
    healthy: bool
    faults: list[str]
    clusters: list[ClusterReport] | None
    workloads: list[WorkloadReport]
    services: list[ServiceReport] | None


async def look(hub: Client, namespace: str | None, now: datetime) -> Snapshot:
    await require_hub(hub)
    unreadable: list[str] = []

    async def read(query: Query, kind: type[_T]) -> list[_T]:
        found = []
        async for page in hub.pages(query):
            for item in page.items or ():
                try:
                    found.append(msgspec.json.decode(item, type=kind))
                except msgspec.ValidationError as error:
                    unreadable.append(
                        f"{kind.__name__} {read_meta(item).key.lstrip('/')} is unreadable: {error}"
                    )
        return found

    async def if_allowed(query: Query, kind: type[_T]) -> list[_T] | None:
        with suppress(Forbidden, NotFound):
            return await read(query, kind)
        return None

    try:
        workloads = await read(Query(names.WORKLOADS, namespace), Workload)
    except Forbidden:
        if namespace:
            raise
        workloads = await read(Query(names.WORKLOADS, hub.namespace), Workload)
    clusters = await if_allowed(Query(names.CLUSTERS), Cluster)
    assignments = await if_allowed(Query(names.ASSIGNMENTS), Assignment)
    leases = await if_allowed(Query(LEASES, names.HUB_NAMESPACE), Lease)
    services = await if_allowed(Query(FLEET_SERVICES, names.SHARED_NAMESPACE), FleetService)
    if services and namespace:
        services = [each for each in services if each.spec.namespace == namespace]
    return Snapshot(now, workloads, clusters, assignments, leases, unreadable, services)


def judge(snapshot: Snapshot, *, strict: bool = False) -> Report:
    """With `strict`, a workload that a zone's loss would stop, or leave short, is a fault too."""
    faults = list(snapshot.unreadable)
    if hub_is_down(snapshot.hub_leases, snapshot.now):
        faults.append(NO_HUB)
    held: dict[tuple[str, str], dict[str, Holding]] = defaultdict(dict)
    for assignment in snapshot.assignments or ():
        holding = holding_of(assignment, int(snapshot.now.timestamp() * 1000))
        if holding.live and (name := names.cluster_of(assignment.metadata.namespace)):
            held[assignment.spec.namespace, assignment.spec.workload][name] = holding
    everywhere = {(w.metadata.namespace, w.metadata.name) for w in snapshot.workloads if goes_everywhere(w)}
    busy = {name for key, holdings in held.items() if key not in everywhere for name in holdings}
    counts, replicas = Counter[str](), Counter[str]()
    for name, holding in (pair for holdings in held.values() for pair in holdings.items()):
        counts[name] += 1
        replicas[name] += sum(map(holding.running, holding.shares))

    clusters, sites = [], []
    for cluster in snapshot.clusters or ():
        name = cluster.metadata.name
        clusters.append(_cluster(cluster, counts[name], replicas[name], snapshot.now))
        clusters[-1].drained = cluster.spec.drain and name not in busy
        faults += _cluster_faults(clusters[-1], cluster)
        faults += _add_token(clusters[-1], cluster, snapshot.now)
        try:
            sites.append(site_of(cluster))
        except InputError as error:
            faults.append(f"cluster {name}: {error}")
    if snapshot.clusters is not None:
        faults += [
            f"{name} runs {counts[name]} of the fleet's workloads, but its Cluster was deleted. "
            f'"shoal fleet join {name}" manages them again'
            for name in sorted(counts.keys() - {each.name for each in clusters})
        ]
    workloads = []
    for workload in snapshot.workloads:
        report, fault = _workload(workload)
        if snapshot.clusters is not None and snapshot.assignments is not None:
            _add_survival(report, workload, sites, held.get((report.namespace, report.name), {}))
        if fault := fault or (report.risk if strict else ""):
            faults.append(f"{report.namespace}/{report.name}: {fault}")
        workloads.append(report)
    services, troubles = report_on(each.spec for each in snapshot.services or ())
    faults += troubles
    return Report(
        not faults,
        faults,
        None if snapshot.clusters is None else clusters,
        workloads,
        None if snapshot.services is None else services,
    )


def hub_is_down(leases: Sequence[Lease] | None, now: datetime) -> bool:
    """False if this user may not see the Leases."""
    return leases is not None and not any(_is_live(each, now) for each in leases)


def _is_live(lease: Lease, now: datetime) -> bool:
    renewed, duration = lease.spec.renew_time, lease.spec.lease_duration_seconds
    return bool(renewed and duration and now.timestamp() - renewed.timestamp() < duration + _HUB_SILENCE)


def _cluster(cluster: Cluster, workloads: int, replicas: int, now: datetime) -> ClusterReport:
    spec, status = cluster.spec, cluster.status or ClusterStatus()
    zone = cluster.metadata.labels.get(names.ZONE)
    held = spec.hold_until is not None and spec.hold_until.timestamp() > now.timestamp()
    return ClusterReport(
        name=cluster.metadata.name,
        phase="terminated" if spec.terminated else status.phase or "pending",
        zones=[zone] if zone else sorted(set(status.zones)),
        version=status.version,
        cordoned=spec.cordoned,
        draining=spec.drain,
        failed_over=status.failed_over or spec.force_failover,
        forced=spec.force_failover,
        hold_until=spec.hold_until if held else None,
        workloads=workloads,
        replicas=replicas,
    )


def _cluster_faults(report: ClusterReport, cluster: Cluster) -> list[str]:
    if report.phase == "pending":
        return [f'cluster {report.name} has not been heard from. Is "shoal fleet agent" running there?']
    if report.phase != "offline" or report.hold_until:
        return []
    conditions = cluster.status.conditions if cluster.status else ()
    why = next((f": {c.message}" for c in conditions if c.status != "True" and c.message), "")
    return [f"cluster {report.name} is offline{why}"]


def _add_token(report: ClusterReport, cluster: Cluster, now: datetime) -> list[str]:
    """Returns the fault, if the member is locked out."""
    life = cluster.status.token if cluster.status else None
    if life is None or report.phase == "terminated":
        return []
    report.token_seconds, report.token_expires_at = life.seconds, life.expires_at
    when, again = moment(life.expires_at), f'"shoal fleet join {report.name}"'
    if report.phase != "offline":
        report.notes += filter(None, [caution(life)])
    elif life.expires_at > now:
        report.notes.append(
            f"its token expires on {when}. If its agent is not back by then, it needs {again}"
        )
    else:
        return [f"cluster {report.name} is locked out: its token expired on {when}. Run {again}"]
    return []


def workload_fault(workload: Workload) -> str:
    """Why it is not Ready; empty if it is."""
    status = workload.status or WorkloadStatus()
    ready = next((each for each in status.conditions if each.type == "Ready"), None)
    if ready is None or status.observed_generation < workload.metadata.generation:
        return "the hub controller has not yet acted on its latest change"
    return "" if ready.status == "True" else ready.message or ready.reason or "not ready"


def _workload(workload: Workload) -> tuple[WorkloadReport, str]:
    status, fault = workload.status or WorkloadStatus(), workload_fault(workload)
    report = WorkloadReport(
        namespace=workload.metadata.namespace,
        name=workload.metadata.name,
        ready=not fault,
        replicas=status.replicas,
        ready_replicas=status.ready_replicas,
        unplaced=status.unplaced,
        placement={placed.name: placed.replicas for placed in status.clusters},
        notes=[
            c.message for c in status.conditions if c.reason in ("Split", "Bounded", "Placed") and c.message
        ],
    )
    return report, fault


def _add_survival(
    report: WorkloadReport, workload: Workload, sites: Sequence[Site], holdings: Mapping[str, Holding]
) -> None:
    # A replica that is not ready serves nobody when the other zones go.
    current = {
        name: {
            part: Held(
                share.replicas, holding.running(part), stuck=holding.running(part) - holding.ready(part)
            )
            for part, share in holding.shares.items()
        }
        for name, holding in holdings.items()
    }
    if not any(held.running for parts in current.values() for held in parts.values()):
        return
    try:
        verdict = survives(workload, sites, current)
    except InputError:
        return  # Its Ready condition says what is wrong with it.
    report.survives_zone_loss = verdict.survives
    report.recovers = verdict.recovers
    report.risk = verdict.reason
