"""The fleet's CustomResourceDefinitions, made from its classes."""

from shoal.fleet.assignment import Assignment
from shoal.fleet.cluster import Cluster
from shoal.fleet.revision import WorkloadRevision
from shoal.fleet.services.kinds import EndpointChunk, Export, FleetService, Observation
from shoal.fleet.workload import Workload
from shoal.kube.json_values import to_plain
from shoal.kube.resources import Json
from shoal.manifests.crds import crd_of


def definitions() -> list[Json]:
    kinds = (
        Cluster,
        Workload,
        WorkloadRevision,
        Assignment,
        Export,
        EndpointChunk,
        Observation,
        FleetService,
    )
    return [to_plain(crd_of(kind)) for kind in kinds]
