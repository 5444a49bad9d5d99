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
    made = {kind: to_plain(crd_of(kind)) for kind in kinds}
    fields = _fields(made[Workload])
    # A spec that the server added to would differ from the one in Git. The classes have the same defaults.
    _drop_defaults(fields["spec"])
    _drop_defaults(_fields(made[WorkloadRevision])["spec"])
    # kstatus takes an object with no observedGeneration for a healthy one, even if no controller has seen it.
    fields["status"]["default"] = {"observedGeneration": 0}
    return list(made.values())


def _fields(definition: Json) -> Json:
    fields: Json = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    return fields


def _drop_defaults(schema: Json) -> None:
    schema.pop("default", None)
    for inner in (*schema.get("properties", {}).values(), schema.get("items")):
        if inner:
            _drop_defaults(inner)
