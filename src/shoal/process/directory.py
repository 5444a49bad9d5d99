"""A directory that is private to this user, and that one process uses at a time."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shoal.errors import InputError, ShoalError


@contextmanager
def locked_directory(chosen: Path, kind: str, busy: ShoalError, *signs: str) -> Iterator[Path]:
    """Makes and locks the directory of a `kind`, such as "sandbox". Raises `busy` if another process has it.

    A directory with files in it must show that it is a `kind`'s, by the lock file or by one of `signs`.
    """
    path = chosen.resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_directory_of(path, kind, *signs) and any(path.iterdir()):
            raise InputError(f"{chosen} holds files that are not a {kind}'s: choose a new or empty directory")
        path.chmod(0o700)
        lock = (path / f"{kind}.lock").open("w")
    except OSError as error:
        raise InputError(f"cannot use {chosen}: {error.strerror}. Choose another directory.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        yield path


def is_directory_of(path: Path, kind: str, *signs: str) -> bool:
    try:
        return any((path / name).exists() for name in (f"{kind}.lock", *signs))
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}") from None
