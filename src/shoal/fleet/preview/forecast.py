"""Runs the hub's decision on what the hub holds now, and writes nothing."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec

from shoal.fleet import names
from shoal.fleet.admin.install import find
from shoal.fleet.assignment import Assignment
from shoal.fleet.cluster import Cluster, ClusterStatus
from shoal.fleet.hub import history
from shoal.fleet.hub.decision import decide
from shoal.fleet.hub.departures import is_member
from shoal.fleet.hub.holding import holding_of
from shoal.fleet.hub.ledger import Ledger
from shoal.fleet.hub.situation import Decision, Situation, Tenancy
from shoal.fleet.hub.specs import tenancy_of
from shoal.fleet.hub.view import readable_site
from shoal.fleet.parts import parts_of
from shoal.fleet.workload import Workload, WorkloadSpec
from shoal.kube.client import Client
from shoal.kube.resources import NAMESPACES, Json

Counts = dict[str, dict[str, int]]
"""Replicas by cluster and part, for each cluster that has the workload's objects."""


@dataclass(frozen=True)
class Forecast:
    seen: Situation
    decision: Decision

    @property
    def now(self) -> Counts:
        return {
            name: {part: holding.running(part) for part in holding.shares}
            for name, holding in sorted(self.seen.holdings.items())
            if holding.live and is_member(self.seen, name)
        }

    @property
    def then(self) -> Counts:
        """Once every move has ended."""
        if (settled := self.decision.settled) is None:
            return self.now
        parts = list(settled.replicas)
        if all(reason.reason != "InvalidSpec" for reason in self.decision.reasons):
            # A pruned part is scheduled for as long as the rollout lasts.
            parts = [part.key for part in parts_of(self.seen.workload)]
        return {
            name: {part: settled.replicas.get(part, {}).get(name, 0) for part in parts}
            for name in settled.clusters
        }

    @property
    def remarks(self) -> list[str]:
        behind = [f"the hub was restored, and {self.decision.behind}"] if self.decision.behind else []
        return [*behind, *(reason.message for reason in self.decision.reasons)]


class Forecaster:
    """Each forecast that is kept takes its room from the next, as in the hub."""

    def __init__(self, hub: Client, clusters: Iterable[Json]) -> None:
        self._hub = hub
        self._ledger = Ledger()
        self.clusters = {each["metadata"]["name"]: msgspec.convert(each, Cluster) for each in clusters}
        for cluster in self.clusters.values():
            if cluster.status is None or cluster.status.phase is None:
                cluster.status = msgspec.structs.replace(cluster.status or ClusterStatus(), phase="pending")
            self._ledger.report(readable_site(cluster)[0], 0)

    @classmethod
    async def of(cls, hub: Client) -> Self:
        return cls(hub, await hub.list(names.CLUSTERS))

    async def surroundings(self, namespace: str, name: str) -> tuple[dict[str, Assignment], Tenancy]:
        """One workload's Assignments, and what its namespace is allowed."""
        fields = f"metadata.name={names.assignment_name(namespace, name)}"
        found = by_workload(await self._hub.list(names.ASSIGNMENTS, fields=fields))
        tenant = await find(self._hub, NAMESPACES, namespace)
        annotations = (tenant["metadata"].get("annotations") if tenant else None) or {}
        return found.get((namespace, name), {}), tenancy_of(annotations)

    def forecast(
        self, workload: Workload, assignments: Mapping[str, Assignment], tenancy: Tenancy
    ) -> Forecast:
        now = time.time_ns() // 1_000_000
        issued = max((each.spec.revision for each in assignments.values()), default=0)
        revision, memory = history.stamp(workload, now, issued)
        holdings = {name: holding_of(each, now) for name, each in assignments.items()}
        silent = {name for name, c in self.clusters.items() if c.status and c.status.phase == "offline"}
        sites = dict(self._ledger.sites)
        seen = Situation(workload, revision, memory, holdings, sites, now, silent, tenancy=tenancy)
        return Forecast(seen, decide(seen))

    def keep(self, forecast: Forecast) -> None:
        for claim in forecast.decision.claims:
            self._ledger.claim(*claim, 0)


def as_stored(wanted: Json, live: Json | None) -> Workload:
    """The Workload as the hub would read it once `wanted` had replaced `live`."""
    workload = msgspec.convert(wanted, Workload)
    if live is None or spec_of(wanted) != spec_of(live):
        workload.metadata.generation += 1
    return workload


def spec_of(workload: Json) -> Json:
    """Without the defaults, which the server fills in."""
    spec: Json = msgspec.to_builtins(msgspec.convert(workload.get("spec", {}), WorkloadSpec))
    return {key: value for key, value in spec.items() if value != {}}


def by_workload(assignments: Iterable[Json]) -> dict[tuple[str, str], dict[str, Assignment]]:
    """By namespace and name, and then by cluster. As in the hub, only those with the right name count."""
    found: dict[tuple[str, str], dict[str, Assignment]] = defaultdict(dict)
    for each in assignments:
        assignment = msgspec.convert(each, Assignment)
        meta, key = assignment.metadata, (assignment.spec.namespace, assignment.spec.workload)
        if (cluster := names.cluster_of(meta.namespace)) and meta.name == names.assignment_name(*key):
            found[key][cluster] = assignment
    return found
