"""What the member's own CRD of ServiceImports can store. It may be older than the fleet's."""

from time import monotonic

from shoal.fleet.services.names import SERVICE_IMPORTS
from shoal.kube.client import Client
from shoal.kube.resources import CRDS, Json

_KEEP_SECONDS = 60.0


def stores_status(crd: Json, field: str) -> bool:
    """A write is pruned by the schema of its own version, and then by that of the stored one."""
    return all(
        _has(version["schema"]["openAPIV3Schema"], "status", field)
        for version in crd["spec"]["versions"]
        if version["storage"] or version["name"] == SERVICE_IMPORTS.version
    )


def _has(schema: Json, *path: str) -> bool:
    for name in path:
        if name not in schema.get("properties", ()):
            return bool(schema.get("x-kubernetes-preserve-unknown-fields"))
        schema = schema["properties"][name]
    return True


class ImportDefinition:
    """It is read only when asked about, and then at most once a minute."""

    def __init__(self, member: Client) -> None:
        self._member = member
        self._crd: Json | None = None
        self._read_at = 0.0

    async def stores_status(self, field: str) -> bool:
        if self._crd is None or monotonic() - self._read_at > _KEEP_SECONDS:
            self._crd, self._read_at = await self._member.get(CRDS, str(SERVICE_IMPORTS)), monotonic()
        return stores_status(self._crd, field)
