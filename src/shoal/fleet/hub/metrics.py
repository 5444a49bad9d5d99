"""The fleet, as Prometheus metrics."""

from typing import get_args

from shoal.fleet.cluster import ClusterStatus, Phase
from shoal.fleet.hub.view import FleetView
from shoal.fleet.hub.workloads import WorkloadReconciler
from shoal.server.metrics import Families, family, single


def fleet_metrics(view: FleetView, workloads: WorkloadReconciler) -> Families:
    statuses = {name: cluster.status or ClusterStatus() for name, cluster in view.clusters.items()}
    phases = {(name, each): it.phase == each for name, it in statuses.items() for each in get_args(Phase)}
    text = "1 for a Cluster's phase, and 0 for the others."
    yield family("shoal_fleet_cluster_phase", text, ["cluster", "phase"], phases)
    failed = {name: status.failed_over for name, status in statuses.items()}
    yield family(
        "shoal_fleet_cluster_failed_over", "1 if its workloads are moved elsewhere.", ["cluster"], failed
    )
    text = "1 while most zones are silent, so that nothing fails over."
    yield single("shoal_fleet_hub_suspect", text, view.liveness.suspect)
    unplaced = {tuple(key.split("/")): it.unplaced for key, it in workloads.reconciled.items() if it.unplaced}
    text = "Replicas that no cluster can take."
    yield family("shoal_fleet_unplaced_replicas", text, ["namespace", "workload"], unplaced)
    reconciled = workloads.reconciled.items()
    unready = {(*key.split("/"), it.unready): 1 for key, it in reconciled if it.unready}
    text = "1 for a Workload that is not Ready."
    yield family("shoal_fleet_workload_not_ready", text, ["namespace", "workload", "reason"], unready)
    waiting = {(*key.split("/"), it.halted_in): 1 for key, it in reconciled if it.halted_in}
    text = "1 while a rollout waits for its change to become ready in that zone."
    yield family("shoal_fleet_rollout_waiting", text, ["namespace", "workload", "zone"], waiting)
    behind = sum(last.behind for last in workloads.reconciled.values())
    yield single(
        "shoal_fleet_workloads_behind", "This replica's Workloads that must be applied again.", behind
    )
