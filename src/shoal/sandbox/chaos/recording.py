"""Runs inside each replica. Records a span around each of the author's functions, and the time of each write.

Nothing here asks the sharding code what it believes.
"""

import asyncio
import inspect
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

import msgspec

from shoal.errors import first_error
from shoal.kube.config.credentials import Credential
from shoal.kube.http.transport import Transport
from shoal.kube.json_values import to_plain
from shoal.kube.resources import LEASES, version_number
from shoal.runtime.api.declarations import Declaration
from shoal.runtime.api.loader import load_operator
from shoal.runtime.api.operator import Operator, declared_by
from shoal.runtime.api.outcomes import ObjectGone, PermanentError, Requeue
from shoal.runtime.context.threads import current_primary
from shoal.sandbox.chaos.evidence import CANCELLED, Child, Claim, Process, Span, mark_of
from shoal.server.logs import current_object
from shoal.sharding.records import table_name

VARIABLE = "SHOAL_CHAOS"
WRAPPER = "from shoal.sandbox.chaos.recording import recorded_operator\n\noperator = recorded_operator()\n"
"""The operator file that replicas are given."""
_LONGEST_ERROR = 300


class RecorderConfig(msgspec.Struct, frozen=True):
    file: str
    journal: str
    hurry: str
    """While a file exists at this path, reconciles are not slowed down."""
    seed: int
    lease: float
    member: str = ""
    user: str = ""


class Born(msgspec.Struct, tag=True, array_like=True):
    process: Process


class Began(msgspec.Struct, tag=True, array_like=True):
    number: int
    span: Span


class Ended(msgspec.Struct, tag=True, array_like=True):
    process: int
    number: int
    at: float
    error: str
    applied: list[Child]


class Claimed(msgspec.Struct, tag=True, array_like=True):
    claim: Claim


JournalEntry = Born | Began | Ended | Claimed


class AuditId(msgspec.Struct, frozen=True):
    """Sent as a request's Audit-ID, which the API server copies to its log. No delay on the way changes it."""

    process: int
    sent: float
    began: float
    key: str

    def __str__(self) -> str:
        return f"chaos,{self.process},{self.sent!r},{self.began!r},{quote(self.key)}"

    @classmethod
    def parse(cls, audit_id: str) -> Self | None:
        match audit_id.split(","):
            case ["chaos", process, sent, began, key]:
                return cls(int(process), float(sent), float(began), unquote(key))
        return None


_span: ContextVar[Span | None] = ContextVar("span", default=None)


def recorded_operator() -> Operator:
    config = msgspec.json.decode(os.environ[VARIABLE], type=RecorderConfig)
    operator = load_operator(config.file)
    # No webhook is registered in a run, and replicas would fight over the port.
    declared_by(operator).handlers.clear()
    declared_by(operator).conversions.clear()
    recorder = _Recorder(config)
    recorder.stamp_writes(table_name(operator.name))
    for declaration in declared_by(operator).controllers:
        declaration.reconcile = declaration.reconcile and recorder.wrap(declaration, declaration.reconcile)
        declaration.finalize = declaration.finalize and recorder.wrap(declaration, declaration.finalize)
    return operator


def _checked(result: object) -> Requeue | None:
    """Fails a bad result inside the span. The runtime would fail it too, but only after the span has ended."""
    if result is None or isinstance(result, Requeue):
        return result
    raise PermanentError(
        f"a reconciler returns None or shoal.Requeue(after=...), not {type(result).__name__}"
    )


def _describe(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return CANCELLED
    error = first_error(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_ERROR]


class _Recorder:
    def __init__(self, config: RecorderConfig) -> None:
        self._config = config
        self._journal = os.open(config.journal, os.O_WRONLY | os.O_APPEND)
        self._id = time.monotonic_ns()
        self._numbers = count()
        self._random = random.Random(f"{config.seed}/{config.user}")
        self._note(Born(Process(self._id, os.getpid(), config.member, config.user, time.monotonic(), 0.0)))

    def wrap(self, declaration: Declaration, function: Callable[..., Any]) -> Callable[..., Any]:
        # Sleep before the function, so that its writes come late, when a handover is likeliest to catch them.
        async def awaited(obj: Any, ctx: Any) -> Any:
            with self._spanning(declaration, obj):
                await asyncio.sleep(self._hold(declaration))
                return _checked(await function(obj, ctx))

        def threaded(obj: Any, ctx: Any) -> Any:
            with self._spanning(declaration, obj):
                time.sleep(self._hold(declaration))
                return _checked(function(obj, ctx))

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return awaited if is_async else threaded

    def stamp_writes(self, table: str) -> None:
        """Nothing is awaited between `Transport._encode` and the socket, so its time is the time of sending."""
        encode = Transport._encode

        def stamped(
            transport: Transport,
            credential: Credential,
            method: str,
            path: str,
            headers: Mapping[str, str],
            body: bytes | None,
        ) -> bytes:
            if method != "GET":
                now, span, subject = time.monotonic(), _span.get(), current_object.get(None)
                key = subject[2] if subject else ""
                began = span.start if span and span.key == key else math.inf
                headers = {**headers, "Audit-ID": str(AuditId(self._id, now, began, key))}
                if LEASES.group in path and (f'"{table}"'.encode() in (body or b"")):
                    # Noted here too, since an API server that crashes may store it and log nothing.
                    self._note(Claimed(Claim(self._id, now)))
            return encode(transport, credential, method, path, headers, body)

        Transport._encode = stamped  # type: ignore[method-assign,assignment]

    @contextmanager
    def _spanning(self, declaration: Declaration, obj: Any) -> Iterator[None]:
        metadata = to_plain(obj["metadata"] if isinstance(obj, dict) else obj.metadata)
        key = f"{metadata.get('namespace') or ''}/{metadata['name']}"
        version, number = version_number(metadata["resourceVersion"]), next(self._numbers)
        span = Span(self._id, declaration.name, key, metadata["uid"], version, time.monotonic())
        if isinstance(obj, dict) or hasattr(obj.metadata, "annotations"):
            span.mark = mark_of(metadata)
        self._note(Began(number, span))
        _span.set(span)  # Never reset: pruning, and any task that the function leaves behind, belong to it.
        error = ""
        try:
            yield
        except ObjectGone:
            raise
        except BaseException as raised:
            error = _describe(raised)
            raise
        finally:
            now = time.monotonic()
            # A thread cannot be cancelled, so it may return long after the runtime has given up on it.
            if declaration.timeout and now - span.start >= declaration.timeout:
                error = f"it timed out after {declaration.timeout:g}s"
            primary = current_primary.get()
            self._note(Ended(self._id, number, now, error, list(primary.applied) if primary else []))

    def _hold(self, declaration: Declaration) -> float:
        """Seconds to slow a reconcile by. A quick one would almost never be running during a handover."""
        if Path(self._config.hurry).exists():
            return 0.0
        [leases] = self._random.choices((0.01, 0.15, 1.5), weights=(80, 16, 4))
        seconds = self._config.lease * leases * self._random.uniform(0.2, 1)
        return min(seconds, (declaration.timeout or math.inf) / 4)

    def _note(self, note: JournalEntry) -> None:
        os.write(self._journal, msgspec.json.encode(note) + b"\n")
