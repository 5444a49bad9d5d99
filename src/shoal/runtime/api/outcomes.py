"""How a reconcile can end.

- It returns None: done, until something changes.
- It returns `Requeue(after=...)`: done, and run again after that long even if nothing changes.
- It raises `PermanentError`: failed, and trying again is useless until something changes.
- It raises `RetryError`, or anything else: failed, and is tried again with a growing delay.
"""

from dataclasses import dataclass

from shoal.errors import ShoalError
from shoal.units import Duration, seconds


@dataclass(frozen=True)
class Requeue:
    """Returned by a reconciler to run again `after` that long, even if nothing changes.

    The delay is seconds, a `timedelta`, or text such as `"5m"`. With none, it backs off as after an error.
    """

    after: Duration = 0


def result_name(delay: float | None) -> str:
    """controller-runtime's word for a reconcile that returned, and asked to run again after `delay`."""
    return "success" if delay is None else "requeue_after" if delay else "requeue"


class PermanentError(ShoalError):
    """Raised by a reconciler when a retry is useless. It becomes an Event, and the object waits for a change."""


class RetryError(ShoalError):
    """Raised by a reconciler for an expected, passing failure, which is logged without a traceback.

    The object is retried `after` that long. With no delay, it backs off as after any other error.
    """

    def __init__(self, message: str, *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else seconds(after)


class ObjectGone(ShoalError):
    """The object was deleted during its reconcile, which then has nothing left to do."""


class LoopBlocked(BaseException):
    """Raised inside a reconcile that blocks the event loop. No `except Exception` of the author's catches it."""
