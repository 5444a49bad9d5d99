"""The directory of a job that can be killed and run again, with the record of how far it has come.

A file gets its name only when it is whole and on disk, and the record names it only after that. So whatever
the record says is true, wherever the process was killed.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

import msgspec

from shoal.decoding import decode_leniently
from shoal.errors import InputError, ShoalError
from shoal.process.directory import is_directory_of, locked_directory

_STATE = "state.json"
_LARGEST_STATE = 1 << 20

_R = TypeVar("_R")


class _Version(msgspec.Struct):
    format: int


class Journal(Generic[_R]):
    """A subclass names its job, its command, and its record's type and format."""

    job: ClassVar[str]
    command: ClassVar[str]
    format: ClassVar[int]
    record_type: type[_R]

    def __init__(self, path: Path, work: Path) -> None:
        self.path = path
        self.work = work
        """Holds unfinished files. Each run has its own, since a killed run's children may linger."""

    @classmethod
    def exists(cls, chosen: Path) -> bool:
        return is_directory_of(chosen, cls.job, _STATE)

    @classmethod
    @contextmanager
    def opened(cls, chosen: Path, *, create: bool = False) -> Iterator[Self]:
        """The directory, private to this user and for this process alone."""
        if not create and not cls.exists(chosen):
            raise InputError(
                f"{chosen} is not the directory of a {cls.job}: give the --dir that it was given"
            )
        busy = ShoalError(f'another "{cls.command}" is at work in {chosen}: wait for it')
        with locked_directory(chosen, cls.job, busy, _STATE) as path:
            try:
                _remove_work(path)
                yield cls(path, Path(tempfile.mkdtemp(prefix="work-", dir=path)))
            except OSError as error:
                raise ShoalError(f"cannot use {error.filename or chosen}: {error.strerror}") from None
            finally:
                _remove_work(path)

    def read(self) -> _R | None:
        path = self.path / _STATE
        if not path.exists():
            return None
        with path.open("rb") as file:
            content = decode_leniently(file.read(_LARGEST_STATE))
        try:
            version = msgspec.json.decode(content, type=_Version).format
            if version != self.format:
                raise InputError(
                    f"{path} has format {version}, not {self.format}: use the Shoal that wrote it"
                )
            return msgspec.json.decode(content, type=self.record_type)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is not the state of a {self.job}: {error}") from None

    def write(self, record: _R) -> None:
        draft = self.work / _STATE
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
        self.publish(draft)

    def publish(self, draft: Path) -> None:
        """Moves a finished file from `work` into the directory."""
        draft.chmod(0o600)
        _sync(draft)
        draft.replace(self.path / draft.name)
        _sync(self.path)


def _remove_work(path: Path) -> None:
    for work in path.glob("work-*"):
        shutil.rmtree(work, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
