"""A member's ServiceExports, Services, EndpointSlices and ServiceImports, reduced to what matters here."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from shoal import Condition, Object, Struct
from shoal.fleet.services import names
from shoal.fleet.services.kinds import Family, Port, Properties
from shoal.fleet.services.standard import ServiceExport, ServiceExportSpec
from shoal.kube.informer.store import Raw
from shoal.kube.resources import Json, Meta
from shoal.names import LABEL_VALUE

_USUAL_AFFINITY = 10800
_FAMILIES: dict[str, Family] = {"IPv4": "IPv4", "IPv6": "IPv6"}


@dataclass(frozen=True)
class LocalExport:
    """A ServiceExport."""

    created: int
    generation: int
    deleting: bool
    exported: ServiceExportSpec
    settings: dict[str, str]
    conditions: list[Condition]


@dataclass(frozen=True, slots=True)
class Service:
    properties: Properties
    dual_stack: bool
    """Dual stack was asked for. The Service gets only the families that its cluster has."""
    external_name: bool
    selector: dict[str, str]
    owner: str
    cluster_ips: tuple[str, ...] = field(compare=False)
    ips: tuple[str, ...] = field(compare=False)
    hostname: str = field(compare=False)


class Pod(msgspec.Struct, frozen=True, gc=False):
    address: str
    hostname: str = ""
    zone: str = ""
    ready: bool = True
    node: str = ""
    hints: Json | None = None


@dataclass(frozen=True, slots=True)
class Slice:
    family: Family
    ports: tuple[Port, ...]
    pods: tuple[Pod, ...]
    """By address."""
    cluster: str = ""
    """The source cluster. This and the fields below are empty for a slice of the member's own Service."""
    chunk: str = ""
    sequence: int = 0
    derived: bool = False
    owner: str = ""
    renamed: bool = field(default=False, compare=False)
    """Its ports have the import's names already, and not those of their own Service."""


@dataclass(frozen=True)
class Import:
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Json
    generation: int = field(compare=False)
    clusters: list[str] = field(compare=False)
    conditions: list[Condition] = field(compare=False)
    slice_objects: str | None = field(compare=False)


class _Port(Struct):
    name: str | None = None
    port: int | None = None
    protocol: Any = "TCP"
    app_protocol: str | None = None


class _ServiceSpec(Struct):
    type: str = ""
    cluster_ips: list[str] | None = msgspec.field(default=None, name="clusterIPs")
    ip_families: list[Family] | None = None
    ip_family_policy: str = ""
    ports: list[_Port] | None = None
    selector: dict[str, str] | None = None
    session_affinity: str = ""
    session_affinity_config: dict[str, dict[str, int]] | None = None
    internal_traffic_policy: str = ""
    traffic_distribution: str = ""


class _Service(Struct):
    spec: _ServiceSpec
    status: Json = msgspec.field(default_factory=dict)


class _Conditions(Struct):
    ready: bool | None = None


class _Endpoint(Struct):
    addresses: list[str]
    conditions: _Conditions | None = None
    hostname: str = ""
    zone: str = ""
    node_name: str = ""
    hints: Json | None = None


class _Slice(Object):
    address_type: str
    ports: list[_Port] | None = None
    endpoints: list[_Endpoint] | None = None


class _ImportStatus(Struct):
    endpoint_slice_objects: str | None = None
    clusters: list[dict[str, str]] | None = None
    conditions: list[Condition] | None = None


class _Import(Object):
    spec: Json = msgspec.field(default_factory=dict)
    status: _ImportStatus = msgspec.field(default_factory=_ImportStatus)


def read_export(meta: Meta, raw: Raw) -> tuple[str, LocalExport]:
    export = msgspec.json.decode(raw, type=ServiceExport)
    head, created = export.metadata, export.metadata.creation_timestamp or datetime.max
    return names.service_key(meta.namespace, meta.name), LocalExport(
        int(created.timestamp()),
        head.generation,
        head.deletion_timestamp is not None,
        export.spec or ServiceExportSpec(),
        {key: value for key, value in head.annotations.items() if key.startswith(names.MANAGER)},
        export.status.conditions if export.status else [],
    )


def read_service(meta: Meta, raw: Raw) -> tuple[str, Service]:
    """A derived Service is in its import's group, so it cannot itself be exported."""
    service = msgspec.json.decode(raw, type=_Service)
    spec, ingress = service.spec, (service.status.get("loadBalancer") or {}).get("ingress") or ()
    timeout = (spec.session_affinity_config or {}).get("clientIP", {}).get("timeoutSeconds", _USUAL_AFFINITY)
    properties = Properties(
        "Headless" if spec.cluster_ips == ["None"] else "ClusterSetIP",
        _ports(spec.ports),
        tuple(spec.ip_families or ("IPv4",)),
        timeout if spec.session_affinity == "ClientIP" else 0,
        "Local" if spec.internal_traffic_policy == "Local" else "Cluster",
        spec.traffic_distribution,
    )
    return names.service_key(meta.namespace, (meta.labels or {}).get(names.IMPORT, meta.name)), Service(
        properties,
        spec.ip_family_policy.endswith("DualStack"),
        spec.type == "ExternalName",
        spec.selector or {},
        _owner(meta),
        tuple(spec.cluster_ips or ()),
        tuple(each["ip"] for each in ingress if each.get("ip")),
        next((each["hostname"] for each in ingress if each.get("hostname")), ""),
    )


def read_slice(meta: Meta, raw: Raw) -> tuple[str, Slice] | None:
    labels = meta.labels or {}
    ours = labels.get(names.MANAGED_BY) == names.MANAGER
    if not (service := labels.get(names.IMPORT if ours else names.LOCAL_SERVICE_NAME)):
        return None
    found = msgspec.json.decode(raw, type=_Slice)
    if not (family := _FAMILIES.get(found.address_type)):
        return None
    by_address = {pod.address: pod for pod in map(_pod, found.endpoints or ()) if ours or pod.ready}
    key, pods = names.service_key(meta.namespace, service), tuple(by_address[a] for a in sorted(by_address))
    ports = tuple(sorted(_ports(found.ports), key=lambda port: port.name))
    if not ours:
        return key, Slice(family, ports, pods)
    chunk, _, sequence = found.metadata.annotations.get(names.CHUNK, "").partition("/")
    number = int(sequence) if sequence.isdecimal() and len(sequence) < 17 else 0
    cluster, derived = labels.get(names.SOURCE_CLUSTER) or "unknown", names.LOCAL_SERVICE_NAME in labels
    return key, Slice(family, ports, pods, cluster, chunk, number, derived, _owner(meta), renamed=True)


def read_import(meta: Meta, raw: Raw) -> tuple[str, Import] | None:
    if names.IMPORT not in (meta.labels or {}):
        return None
    found = msgspec.json.decode(raw, type=_Import)
    head, status = found.metadata, found.status
    clusters = [each.get("cluster", "") for each in status.clusters or ()]
    value = Import(
        head.labels,
        head.annotations,
        found.spec,
        head.generation,
        clusters,
        status.conditions or [],
        status.endpoint_slice_objects,
    )
    return names.service_key(meta.namespace, meta.name), value


def _ports(ports: list[_Port] | None) -> tuple[Port, ...]:
    return tuple(Port(p.port, p.name or "", p.protocol, p.app_protocol or "") for p in ports or () if p.port)


def _pod(endpoint: _Endpoint) -> Pod:
    ready = endpoint.conditions is None or endpoint.conditions.ready is not False
    zone = endpoint.zone if LABEL_VALUE.fullmatch(endpoint.zone) else ""
    return Pod(endpoint.addresses[0], endpoint.hostname, zone, ready, endpoint.node_name, endpoint.hints)


def _owner(meta: Meta) -> str:
    return next(
        (each.uid for each in meta.owner_references or () if each.kind == names.SERVICE_IMPORTS.kind), ""
    )
