"""A split's directory: its snapshots, and the record of how far it has come."""

import hashlib
import shutil
from enum import StrEnum

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.etcd.cluster import Access, Cluster
from shoal.etcd.move import Move
from shoal.process.journal import Journal

FORMAT = 1
BACKUP, PREPARED, MERGED = "backup.db", "prepared.db", "merged.db"


class Phase(StrEnum):
    BACKED_UP = "backed-up"
    PREPARED = "prepared"
    VERIFIED = "verified"
    CLEANING = "cleaning"
    CLEANED = "cleaned"
    UNDONE = "undone"


class MergedSnapshot(msgspec.Struct, rename="camel"):
    """A snapshot that was prepared for the way back, and the revisions that it was made from."""

    id: str
    revision: int
    old_revision: int
    new_revision: int
    members: dict[str, str]


class Record(msgspec.Struct, rename="camel", kw_only=True):
    """The content of `state.json`."""

    format: int = FORMAT
    id: str
    phase: Phase
    move: Move
    source: Access
    cluster_id: int
    revision: int
    """The backup's revision. A key with a later one has been written since."""
    prepared_revision: int = 0
    lasting: dict[str, int] = {}
    """How many keys of each resource had no time to live."""
    checksums: dict[str, str] = {}
    merge: MergedSnapshot | None = None

    @property
    def old_copy_is_whole(self) -> bool:
        return self.phase not in (Phase.CLEANING, Phase.CLEANED)


class Folder(Journal[Record]):
    job, command, format, record_type = "split", "shoal etcd", FORMAT, Record

    def prepared(self) -> Record:
        """The record of a split that has come far enough for the later commands."""
        record = self.read()
        if record is None or record.phase is Phase.BACKED_UP:
            raise InputError(
                f'no snapshot is prepared in {self.path}: run "shoal etcd split --execute" first'
            )
        return record

    def save(self, cluster: Cluster, name: str) -> tuple[int, str]:
        """Keep a snapshot. Returns a revision that it includes, and its SHA-256."""
        revision = cluster.save(self.work / name)
        self.publish(self.work / name)
        return revision, self._checksum(name)

    def has(self, record: Record, name: str) -> bool:
        return (self.path / name).is_file() and self._checksum(name) == record.checksums.get(name)

    def require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self.path).free
        if free < needed:
            raise ShoalError(f"{self.path} has {free >> 20:,} MiB free, and {needed >> 20:,} MiB are needed")

    def _checksum(self, name: str) -> str:
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
