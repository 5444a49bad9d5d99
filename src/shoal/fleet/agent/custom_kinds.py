"""What the member's own CRDs say of a kind. They can be large, so they are read when needed and not watched."""

import re
from time import monotonic

import msgspec

from shoal import Struct
from shoal.fleet.agent.manifests import Ref
from shoal.fleet.dividing import DIVIDE
from shoal.kube.client import Client
from shoal.kube.errors import NotFound
from shoal.kube.resources import CRDS

_KEEP_SECONDS = 600.0
_READY = re.compile(r"""type *== *["']Ready["']""")


class Scale(Struct):
    spec_replicas_path: str = ""
    status_replicas_path: str = ".status.replicas"


class CustomKind(msgspec.Struct, frozen=True):
    """The defaults are for a kind of an aggregated API, which has no CRD."""

    scale: Scale | None = msgspec.field(default_factory=Scale)
    has_status: bool = True
    counts_ready: bool = False
    """Its schema has status.readyReplicas, so that if the field is absent, none is ready."""
    counts_updated: bool = False
    promises_ready: bool = False
    """kubectl prints its Ready condition, so a running controller would give it one."""

    def objection(self, path: str) -> str:
        """Why its objects cannot be divided at that path, if they cannot."""
        if self.scale is None:
            return (
                f'its kind has no scale subresource, so it cannot be divided. Annotate it {DIVIDE}: "false"'
            )
        if (real := self.scale.spec_replicas_path) not in ("", path):
            return f"its kind scales {real}, not {path}. Annotate it {DIVIDE}: {real}"
        return ""


class _Subresources(Struct):
    status: dict[str, object] | None = None
    scale: Scale | None = None


class _Field(Struct):
    properties: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)


class _Schema(Struct):
    root: _Field = msgspec.field(default_factory=_Field, name="openAPIV3Schema")


class _Column(Struct):
    json_path: str = ""


class _Version(Struct):
    name: str
    additional_printer_columns: list[_Column] = msgspec.field(default_factory=list)
    schema: _Schema = msgspec.field(default_factory=_Schema)
    subresources: _Subresources = msgspec.field(default_factory=_Subresources)


class _Spec(Struct):
    versions: list[_Version]


class _Definition(Struct):
    spec: _Spec


def kind_in(crd: bytes, version: str) -> CustomKind:
    for each in msgspec.json.decode(crd, type=_Definition).spec.versions:
        if each.name == version:
            status = msgspec.json.decode(each.schema.root.properties.get("status", b"{}"), type=_Field)
            has = each.subresources
            ready, updated = (name in status.properties for name in ("readyReplicas", "updatedReplicas"))
            promises = any(_READY.search(column.json_path) for column in each.additional_printer_columns)
            return CustomKind(has.scale, has.status is not None, ready, updated, promises)
    return CustomKind()


class CustomKinds:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[tuple[str, str], tuple[CustomKind, float]] = {}

    def known(self, ref: Ref) -> CustomKind:
        return self._known.get((ref.api_version, ref.kind), (CustomKind(), 0))[0]

    async def read(self, ref: Ref, *, afresh: bool = False) -> CustomKind:
        key = ref.api_version, ref.kind
        if afresh or key not in self._known or self._known[key][1] < monotonic():
            resource = await self._client.discovery.for_kind(*key)
            try:
                crd = await self._client.call("get", f"the CRD {resource}", CRDS.path(None, str(resource)))
                kind = kind_in(crd, resource.version)
            except NotFound:
                kind = CustomKind()
            self._known[key] = kind, monotonic() + _KEEP_SECONDS
        return self._known[key][0]

    async def objection(self, ref: Ref, path: str) -> str:
        """The CRD may have been put right since it was read."""
        return (await self.read(ref)).objection(path) and (await self.read(ref, afresh=True)).objection(path)
