"""What an admission handler is told, and how it says no."""

from dataclasses import dataclass, field
from typing import Any

from shoal.errors import ShoalError
from shoal.kube.resources import Json
from shoal.runtime.api.declarations import Operation


class Deny(ShoalError):
    """Raised by a handler to refuse a write. Whoever sent it is shown the message."""


@dataclass(kw_only=True)
class AdmissionRequest:
    """An admission handler's second argument: who is writing, and what is stored now."""

    operation: Operation = "CREATE"
    old: Any = None
    """The stored object, in an update or deletion. None if it no longer fits the handler's class."""
    raw_old: Json | None = None
    """The stored object as a dict, whether or not it fits. None only in a create, so base rules about changes on it."""
    user: str = ""
    """The name of whoever sent the write."""
    groups: tuple[str, ...] = ()
    """That user's groups."""
    dry_run: bool = False
    """Whether the write is a dry run, which will not be stored."""
    warnings: list[str] = field(default_factory=list)
    """What `warn` has been given so far."""
    client: Any = field(default=None, repr=False)
    """A `shoal.Client` that only reads. For a plain `def` handler its methods need no `await`."""

    def warn(self, message: str) -> None:
        """Shows `message` to whoever sent the write, whether or not it is admitted."""
        self.warnings.append(message)
