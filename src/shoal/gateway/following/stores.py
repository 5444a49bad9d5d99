"""Where the map and the replicas' records are kept: in files, or in a ConfigMap and Leases."""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.gateway.following.document import SILENT_SECONDS, Document, Replica, parse_document
from shoal.kube.client import Client, Query
from shoal.kube.documents import MAX_BYTES
from shoal.kube.errors import Conflict, NotFound
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Store
from shoal.kube.resources import CONFIG_MAPS, LEASES, PODS, Json
from shoal.names import DNS_LABEL

MAP_LABEL = "shoal.dev/gateway-map"
"""On the ConfigMap and the Leases. Its value is the ConfigMap's name."""
_RECORD = "shoal.dev/gateway-replica"
_KEY = "map.yaml"
_MANAGER = "shoal-gateway"
_POLL_SECONDS = 0.1

Edit = Callable[[Document], Document]


class MissingMap(InputError):
    pass


class MapStore(Protocol):
    """Every failure is a ShoalError. A map that is bad or missing is an InputError."""

    async def read(self) -> Document: ...

    async def edit(self, change: Edit) -> Document:
        """Replaces the map with what `change` makes of it. No other edit comes between."""

    async def restore(self, document: Document) -> bool:
        """Stores the map if there is none. False if only a user can."""

    async def watch(self, changed: Callable[[], None]) -> None:
        """Calls `changed` whenever the map may have, until cancelled."""

    async def announce(self, replica: Replica) -> None: ...

    async def withdraw(self, name: str) -> None: ...

    async def replicas(self) -> list[Replica]: ...

    async def has_stopped(self, replica: Replica) -> bool:
        """Whether the replica is known to be gone. A silent one may only be cut off."""

    def withdrawal(self, name: str) -> str:
        """The command that deletes a record."""

    async def close(self) -> None: ...


def parse_object_name(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (DNS_LABEL.fullmatch(namespace) and DNS_LABEL.fullmatch(name)):
        raise InputError(
            f"--map-object: {text[:100]!r} is not NAMESPACE/NAME, such as shoal-system/shoal-gateway-map"
        )
    return namespace, name


class FileStore:
    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self._records = self._path.with_name(f"{self._path.name}.replicas")
        self._last = b""

    def __str__(self) -> str:
        return str(self._path)

    async def read(self) -> Document:
        # A file that is written in place may be a valid map when half done. So new content must last a moment.
        while (data := await asyncio.to_thread(self._bytes)) != self._last:
            self._last = data
            await asyncio.sleep(_POLL_SECONDS)
        return parse_document(data, str(self))

    def _bytes(self) -> bytes:
        try:
            if self._path.exists() and not self._path.is_file():
                raise InputError(f"{self} is not a regular file, so it cannot be read again when it changes")
            with self._path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            raise MissingMap(f"{self} does not exist. The smallest map is 'routes: []'") from None
        except OSError as error:
            raise InputError(f"cannot read {self}: {error.strerror}") from None

    async def edit(self, change: Edit) -> Document:
        return await asyncio.to_thread(self._edit, change)

    def _edit(self, change: Edit) -> Document:
        with _writing(self._path):
            self._records.mkdir(exist_ok=True)
            with (self._records / ".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                old = parse_document(self._bytes(), str(self))
                if (new := change(old)) != old:
                    _replace(self._path.resolve(), new.text().encode(), self._path.stat())
                return new

    async def restore(self, document: Document) -> bool:
        return False

    async def watch(self, changed: Callable[[], None]) -> None:
        seen = None
        while True:
            now = await asyncio.to_thread(self._stamp)
            if now != seen:
                seen = now
                changed()
            await asyncio.sleep(_POLL_SECONDS)

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_ctime_ns, found.st_size
        return None

    async def announce(self, replica: Replica) -> None:
        def write() -> None:
            with _writing(self._records):
                self._records.mkdir(exist_ok=True)
                _replace(self._records / f"{replica.name}.json", msgspec.json.encode(replica))

        await asyncio.to_thread(write)

    async def withdraw(self, name: str) -> None:
        with _writing(self._records):
            (self._records / f"{name}.json").unlink(missing_ok=True)

    async def replicas(self) -> list[Replica]:
        found = []
        for path in sorted(self._records.glob("*.json")):
            try:
                found.append(_record(path.read_bytes(), str(path)))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise ShoalError(f"cannot read {path}: {error.strerror}") from None
        return found

    async def has_stopped(self, replica: Replica) -> bool:
        return replica.has_exited

    def withdrawal(self, name: str) -> str:
        return f"rm {self._records / name}.json"

    async def close(self) -> None:
        pass


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ShoalError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes, like: os.stat_result | None = None) -> None:
    """A reader sees all of the old content or all of the new. The gateway's user can still read it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        try:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), like.st_mode & 0o777 if like else 0o644)
            if like:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), like.st_uid, like.st_gid)
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def _record(data: bytes | str, name: str) -> Replica:
    try:
        return msgspec.json.decode(data, type=Replica)
    except msgspec.DecodeError as error:
        raise ShoalError(f"{name} is not a gateway replica's record: {error}. Delete it") from None


class ObjectStore:
    """The gateway makes the ConfigMap, and not its chart, so that no upgrade or rollback can undo a move."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self.client, self.namespace, self.name = client, namespace, name

    def __str__(self) -> str:
        return f"ConfigMap {self.namespace}/{self.name}"

    async def read(self) -> Document:
        return self._parse(await self._get())

    async def _get(self) -> Json:
        try:
            return await self.client.get(CONFIG_MAPS, self.name, self.namespace)
        except NotFound:
            raise MissingMap(f"{self} does not exist") from None

    def _parse(self, obj: Json) -> Document:
        return parse_document((obj.get("data") or {}).get(_KEY, "").encode(), f"{_KEY} in {self}")

    async def edit(self, change: Edit) -> Document:
        while True:
            obj = await self._get()
            old = self._parse(obj)
            if (new := change(old)) == old:
                return old
            version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            with suppress(Conflict):
                patch = {"metadata": version, "data": {_KEY: new.text()}}
                await self.client.patch(CONFIG_MAPS, self.name, patch, self.namespace)
                return new

    async def restore(self, document: Document) -> bool:
        # An apply at version 1 only creates. Unlike a POST, RBAC can limit it to one name.
        metadata = self._metadata(self.name) | {"resourceVersion": "1"}
        obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: document.text()}}
        with suppress(Conflict):
            await self.client.apply(obj, manager=_MANAGER)
        return True

    def _metadata(self, name: str) -> Json:
        return {"name": name, "namespace": self.namespace, "labels": {MAP_LABEL: self.name}}

    async def watch(self, changed: Callable[[], None]) -> None:
        query = Query(CONFIG_MAPS, self.namespace, fields=f"metadata.name={self.name}", metadata_only=True)
        versions: Store[str] = Store(lambda meta, raw, old: meta.resource_version, lambda *_: changed())
        await Informer(self.client, query, versions).run()

    async def announce(self, replica: Replica) -> None:
        record = {"annotations": {_RECORD: msgspec.json.encode(replica).decode()}}
        lease = {
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "metadata": self._metadata(self._lease(replica.name)) | record,
            "spec": {
                "holderIdentity": replica.name,
                "leaseDurationSeconds": int(SILENT_SECONDS),
                "renewTime": f"{datetime.fromtimestamp(replica.renewed, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            },
        }
        await self.client.apply(lease, manager=_MANAGER)

    def _lease(self, name: str) -> str:
        return f"{self.name}.{name}"

    async def withdraw(self, name: str) -> None:
        with suppress(NotFound):
            await self.client.delete(LEASES, self._lease(name), self.namespace)

    async def replicas(self) -> list[Replica]:
        leases = await self.client.list(LEASES, self.namespace, labels=f"{MAP_LABEL}={self.name}")
        return [
            _record(each.get("annotations", {}).get(_RECORD, ""), f"Lease {self.namespace}/{each['name']}")
            for each in (lease["metadata"] for lease in leases)
        ]

    async def has_stopped(self, replica: Replica) -> bool:
        if not replica.pod:
            return replica.has_exited
        try:
            pod = await self.client.get(PODS, replica.pod, self.namespace)
        except NotFound:
            return True
        return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")

    def withdrawal(self, name: str) -> str:
        return f"kubectl -n {self.namespace} delete lease {self._lease(name)}"

    async def close(self) -> None:
        await self.client.close()
