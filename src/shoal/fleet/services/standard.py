"""The two kinds of the Multi-Cluster Services API, for members that do not have them yet."""

from typing import Annotated, Literal

import msgspec

from shoal import Column, Condition, Object, Struct, resource
from shoal.fleet.services import names
from shoal.fleet.services.kinds import ServiceType
from shoal.kube.json_values import to_plain
from shoal.kube.resources import Json
from shoal.manifests.crds import crd_of

_STORED = f"{names.MCS_GROUP}/v1beta1"
_OnePerFamily = Annotated[list[str], msgspec.Meta(max_length=2)]


class ServiceExportSpec(Struct):
    exported_labels: dict[str, str] | None = None
    """For the ServiceImport."""
    exported_annotations: dict[str, str] | None = None
    """For the ServiceImport."""


class ServiceExportStatus(Struct):
    conditions: list[Condition] = msgspec.field(default_factory=list)


@resource(
    _STORED,
    short_names=["svcex", "svcexport"],
    columns=[
        Column(each, f'.status.conditions[?(@.type=="{each}")].status')
        for each in ("Valid", "Ready", "Conflict")
    ],
)
class ServiceExport(Object):
    """Offers the Service of the same name to the other clusters."""

    spec: ServiceExportSpec | None = None
    status: ServiceExportStatus | None = None


class _Port(Struct):
    port: int
    name: str | None = None
    protocol: str | None = None
    app_protocol: str | None = None


class _ClientIp(Struct):
    timeout_seconds: int | None = None


class _Affinity(Struct):
    client_ip: _ClientIp | None = msgspec.field(default=None, name="clientIP")


class _ImportSpec(Struct):
    type: ServiceType
    ports: list[_Port]
    ips: _OnePerFamily | None = None
    """The clusterset IPs, in this cluster."""
    ip_families: _OnePerFamily | None = None
    session_affinity: Literal["ClientIP", "None"] | None = None
    session_affinity_config: _Affinity | None = None
    internal_traffic_policy: str | None = None
    traffic_distribution: str | None = None


class _Exporter(Struct):
    cluster: str


class _ImportStatus(Struct):
    endpoint_slice_objects: Literal["Present", "Absent"] | None = None
    """Whether this cluster has EndpointSlices for the import."""
    clusters: list[_Exporter] = msgspec.field(default_factory=list)
    conditions: list[Condition] = msgspec.field(default_factory=list)


@resource(
    _STORED,
    short_names=["svcim", "svcimport"],
    columns=[Column("Type", ".spec.type"), Column("IP", ".spec.ips")],
)
class ServiceImport(Object):
    """A service that one or more clusters export. The fleet's agent writes it."""

    spec: _ImportSpec | None = None
    status: _ImportStatus | None = None


def definitions() -> list[Json]:
    """The CRDs. They have the same versions as the upstream ones, so that those can be applied over them."""
    made = [to_plain(crd_of(kind)) for kind in (ServiceExport, ServiceImport)]
    for crd in made:
        versions = crd["spec"]["versions"]
        versions.insert(0, versions[0] | {"name": names.SERVICE_EXPORTS.version, "storage": False})
    return made
