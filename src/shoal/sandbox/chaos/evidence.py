"""What a run leaves to judge. Times are CLOCK_MONOTONIC, which all processes on a machine share."""

import math

import msgspec

from shoal.kube.resources import Json

ANNOTATION = "chaos.shoal.dev/change"
"""Numbers the harness's updates. Unlike versions, these numbers are never used again."""
CANCELLED = "it was cancelled or timed out"

Child = tuple[str, str]
"""A resource and a key."""


def mark_of(metadata: Json) -> int:
    return int((metadata.get("annotations") or {}).get(ANNOTATION, 0))


class Process(msgspec.Struct, gc=False):
    """One worker. Its `id` is never used again, as its pid and its member's name may be."""

    id: int
    pid: int
    member: str
    user: str
    alive: float
    """When it was last known to exist."""
    dead: float = math.inf
    """When it was first seen to be gone."""

    def __str__(self) -> str:
        return f"{self.member} (pid {self.pid})"


class Span(msgspec.Struct, gc=False):
    """One call of an author's function, and the version of the object that it was handed."""

    process: int
    controller: str
    key: str
    uid: str
    version: int
    start: float
    end: float | None = None
    mark: int | None = None
    """The number of the harness's last update to that version, if the object's type shows annotations."""
    error: str = ""
    """Why it did not succeed, once it has ended."""


class Write(msgspec.Struct, frozen=True, gc=False):
    """A request in the audit log, made on behalf of the primary `key`."""

    process: int
    key: str
    what: str
    sent: float
    began: float = math.inf
    """The start of the span that made it, if one did."""


class Claim(msgspec.Struct, frozen=True, gc=False):
    """A request to change the ownership table. A process cannot gain a bucket without one."""

    process: int
    sent: float


class Change(msgspec.Struct, gc=False):
    """Something that the harness did to an object. It began `at`, and led to `version`."""

    action: str
    key: str
    uid: str
    version: int
    at: float
    controllers: tuple[str, ...]
    """The controllers that must reconcile this change."""
    mark: int = 0
    issued: int = 0
    """The object's own mark, and the highest given out so far. Any between the two was undone by a restore."""


class WorkItem(msgspec.Struct, frozen=True, gc=False):
    """An object, and a controller that must reconcile it."""

    controller: str
    key: str
    uid: str


class Violation(msgspec.Struct, frozen=True):
    kind: str
    at: float
    object: str
    message: str
