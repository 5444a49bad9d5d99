"""The directory that holds a sandbox's keys, data and logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shoal.errors import InputError
from shoal.process.directory import locked_directory
from shoal.process.scratch import ScratchDirectory


@contextmanager
def state_directory(chosen: Path | None) -> Iterator[Path]:
    """A private directory for one sandbox at a time. A chosen one is kept, a temporary one removed."""
    if chosen is None:
        with ScratchDirectory("shoal-sandbox-") as temporary:
            yield temporary
        return
    busy = InputError(f"a sandbox is running in {chosen}: stop it, or choose another directory")
    with locked_directory(chosen, "sandbox", busy) as directory:
        yield directory
