"""clusterset.local, as the Multi-Cluster Services DNS specification defines it, from one member's imports."""

import socket
from collections.abc import Iterable, Iterator

import msgspec
from dns.rdatatype import RdataType

from shoal.fleet.dns import records
from shoal.fleet.dns.records import Node
from shoal.fleet.dns.subnets import Place
from shoal.fleet.dns.wire import Name
from shoal.fleet.services.names import SERVICE_NAME, SOURCE_CLUSTER

APEX: Name = (b"clusterset", b"local")
SCHEMA_VERSION = "1.0.0"

_VERSION: Node = {RdataType.TXT: [records.from_text(RdataType.TXT, SCHEMA_VERSION, 28800)]}


class _Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """Only the fields that names depend on, so that a change to any other compares as none."""


class Port(_Part, frozen=True):
    name: str | None = None
    protocol: str = "TCP"
    port: int | None = None


class ImportSpec(_Part, frozen=True):
    type: str = "ClusterSetIP"
    ips: tuple[str, ...] | None = None
    ports: tuple[Port, ...] | None = None


class Import(_Part, frozen=True):
    spec: ImportSpec = ImportSpec()


class Conditions(_Part, frozen=True):
    ready: bool | None = None
    """Unknown counts as ready."""


class Endpoint(_Part, frozen=True):
    addresses: tuple[str, ...] = ()
    hostname: str | None = None
    conditions: Conditions = Conditions()


class SliceLabels(_Part, frozen=True, rename={"service": SERVICE_NAME, "cluster": SOURCE_CLUSTER}):
    service: str = ""
    cluster: str = ""


class SliceMeta(_Part, frozen=True):
    labels: SliceLabels = SliceLabels()


class Slice(_Part, frozen=True):
    metadata: SliceMeta
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[Port, ...] | None = None


def service_names(full: Name, spec: ImportSpec, slices: Iterable[Slice], ttl: int) -> dict[Name, Node]:
    """Every name of the service that is called `full`, relative to that. With no address it has none."""
    if spec.type == "Headless":
        return records.tree(owned for piece in slices for owned in _headless(full, spec, piece, ttl))
    addresses = list(filter(None, map(records.pack_address, spec.ips or ())))
    owned: list[tuple[Name, bytes]] = [((), records.address(packed, ttl)) for packed in addresses]
    owned += [(name, records.srv(port, full, ttl)) for name, port in _srv_owners(spec.ports)]
    return records.tree(owned) if addresses else {}


def _headless(full: Name, spec: ImportSpec, piece: Slice, ttl: int) -> Iterator[tuple[Name, bytes]]:
    cluster = records.name_of(piece.metadata.labels.cluster)
    # Clients connect straight to the pod, so the number is the slice's.
    imported = {(port.name or "", port.protocol) for port in spec.ports or ()}
    ports = list(_srv_owners(p for p in piece.ports or () if (p.name or "", p.protocol) in imported))
    for endpoint in piece.endpoints or ():
        if endpoint.conditions.ready is False:
            continue
        for text in endpoint.addresses:
            if not (packed := records.pack_address(text)):
                continue
            address = records.address(packed, ttl)
            yield (), address
            host = records.name_of(endpoint.hostname or _dashed(packed))
            if host and cluster and records.fits(target := host + cluster + full):
                yield host + cluster, address
                yield from ((name, records.srv(port, target, ttl)) for name, port in ports)


def _dashed(packed: bytes) -> str:
    text = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
    # A host's name may not start or end with a dash.
    text = "0" * text.startswith(":") + text + "0" * text.endswith(":")
    return text.replace(".", "-").replace(":", "-")


def _srv_owners(ports: Iterable[Port] | None) -> Iterator[tuple[Name, int]]:
    """The service's own name has every port, as in cluster.local. A named port also has a name to itself."""
    for port in ports or ():
        if port.port and 0 < port.port < 65536:
            yield (), port.port
            if port.name and (name := records.name_of(f"_{port.name}._{port.protocol}")):
                yield name, port.port


class ClustersetZone:
    """A service's records are built when it is first asked for after a change, so churn alone costs little."""

    def __init__(self, ttl: int) -> None:
        self._ttl = ttl
        self._imports: dict[bytes, dict[bytes, ImportSpec]] = {}
        """By namespace and name."""
        self._slices: dict[Name, dict[str, Slice]] = {}
        self._built: dict[Name, dict[Name, Node]] = {}

    @property
    def services(self) -> int:
        return sum(map(len, self._imports.values()))

    def import_changed(self, key: str, _: Import | None, new: Import | None) -> None:
        namespace, _slash, name = key.encode().partition(b"/")
        self._built.pop((name, namespace), None)
        imports = self._imports.setdefault(namespace, {})
        if new:
            imports[name] = new.spec
        else:
            imports.pop(name, None)
            if not imports:
                del self._imports[namespace]

    def slice_changed(self, key: str, old: Slice | None, new: Slice | None) -> None:
        namespace = key.partition("/")[0].encode()
        if old:
            service = (old.metadata.labels.service.encode(), namespace)
            self._built.pop(service, None)
            del self._slices[service][key]
            if not self._slices[service]:
                del self._slices[service]
        if new:
            service = (new.metadata.labels.service.encode(), namespace)
            self._built.pop(service, None)
            self._slices.setdefault(service, {})[key] = new

    def find(self, name: Name, client: Place | None, turn: int) -> Node | None:
        if name == (b"dns-version",):
            return _VERSION
        if name[-1:] != (b"svc",):
            return None
        if len(name) == 1:
            return {}
        imports = self._imports.get(namespace := name[-2], {})
        if len(name) == 2:
            return {} if any(self._names(service, namespace) for service in imports) else None
        node = self._names(name[-3], namespace).get(name[:-3]) if name[-3] in imports else None
        return node and {kind: records.rotated(found, turn) for kind, found in node.items()}

    def _names(self, service: bytes, namespace: bytes) -> dict[Name, Node]:
        key = (service, namespace)
        if key not in self._built:
            spec, slices = self._imports[namespace][service], self._slices.get(key, {}).values()
            self._built[key] = service_names((*key, b"svc", *APEX), spec, slices, self._ttl)
        return self._built[key]
