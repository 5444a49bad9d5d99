"""A few fields of each object of a kind that may be missing or forbidden, listed once or followed."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from shoal.kube.backoff import backoff
from shoal.kube.client import Client, Query
from shoal.kube.errors import Forbidden, Gone, KubeError, NotFound
from shoal.kube.reflector import list_into
from shoal.kube.resources import Meta
from shoal.kube.watch import Watch

log = logging.getLogger(__name__)

T = TypeVar("T")
_LONGEST_RETRY = 30.0


class Feed(Generic[T]):
    """Keeps what `read` makes of each object. An update that leaves that equal is not a change."""

    def __init__(
        self,
        query: Query,
        read: Callable[[Meta, msgspec.Raw], T | None],
        changed: Callable[[str, str, T | None, T | None], None],
    ) -> None:
        """`changed` gets the namespace, the name, and the row before and after."""
        self.query = query
        self.rows: dict[str, dict[str, T]] = {}
        """By namespace, then name."""
        self.problem: KubeError | None = None
        self.answered = asyncio.Event()
        """Set once the server has listed the objects, or has said that it will not."""
        self._read = read
        self._changed = changed
        self._watch: Watch | None = None

    @property
    def stuck(self) -> KubeError | None:
        """Why the rows, though listed, will not change until someone steps in."""
        problem = self._watch.problem if self._watch else None
        return None if problem is None or problem.passing else problem

    @property
    def trouble(self) -> str:
        """Why there is nothing to go by, in a few words."""
        if isinstance(self.problem, Forbidden):
            return f"listing {self.query.resource} is forbidden"
        if isinstance(self.problem, NotFound):
            return f"the cluster has no {self.query.resource}"
        if self.answered.is_set():
            return ""
        return f"{self.query.resource} could not be listed ({self.problem or 'no answer yet'})"

    async def load(self, client: Client) -> str | None:
        """The list's version. After a failure that may pass, the rows stay as they were."""
        listed: set[tuple[str, str]] = set()

        def put(meta: Meta, raw: msgspec.Raw) -> None:
            listed.add((meta.namespace, meta.name))
            self._handle("ADDED", meta, raw)

        try:
            version, self.problem = await list_into(client, self.query, put), None
        except KubeError as error:
            version, self.problem = None, error
            if not isinstance(error, Forbidden | NotFound):
                return None
        for key in {(space, name) for space, rows in self.rows.items() for name in rows} - listed:
            self._set(*key, None)
        self.answered.set()
        return version

    async def follow(self, client: Client) -> None:
        failures = 0
        while True:
            before = str(self.problem)
            if (version := await self.load(client)) is None:
                failures += 1
                if str(self.problem) != before:
                    level = logging.DEBUG if isinstance(self.problem, NotFound) else logging.WARNING
                    log.log(level, "%s; retrying", self.problem)
            else:
                failures = 1
                self._watch = Watch(client, self.query, version)
                with suppress(Gone):
                    await self._watch.run(self._handle)
                self._watch = None
            await asyncio.sleep(backoff(failures, 0.2, _LONGEST_RETRY))

    def _handle(self, change: str, meta: Meta, raw: msgspec.Raw) -> None:
        try:
            row = None if change == "DELETED" else self._read(meta, raw)
        except msgspec.ValidationError as error:
            log.warning("ignoring %s %s: %s", self.query.resource, meta.key.lstrip("/"), error)
            row = None
        self._set(meta.namespace, meta.name, row)

    def _set(self, namespace: str, name: str, row: T | None) -> None:
        before = self.rows.get(namespace, {}).get(name)
        if row == before:
            return
        if row is not None:
            self.rows.setdefault(namespace, {})[name] = row
        else:
            del self.rows[namespace][name]
            if not self.rows[namespace]:
                del self.rows[namespace]
        self._changed(namespace, name, before, row)


class Feeds:
    """Starts and stops feeds. Inside a task group they are followed; without one, listed once."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.group: asyncio.TaskGroup | None = None
        self._tasks: dict[Feed[Any], asyncio.Task[None]] = {}

    async def open(self, feed: Feed[Any], patience: float | None = None) -> None:
        """Returns when the server has answered. A followed feed goes on trying after `patience` seconds."""
        if self.group is None:
            if not feed.answered.is_set():
                await feed.load(self.client)
            return
        if feed not in self._tasks:
            self._tasks[feed] = self.group.create_task(feed.follow(self.client))
        if not feed.answered.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await feed.answered.wait()

    def close(self, feed: Feed[Any]) -> None:
        if task := self._tasks.pop(feed, None):
            task.cancel()
