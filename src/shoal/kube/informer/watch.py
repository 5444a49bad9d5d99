"""A watch that outlives its connections: it resumes from the last version seen, and never lists.

It resumes only within one history. After a restore of etcd the same versions are used again for other changes,
and a server accepts a watch from any of them. So a watch that cannot rule out a restore ends, as on a 410.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import aclosing
from time import monotonic

import msgspec

from shoal.kube.backoff import backoff
from shoal.kube.client import JSON, METADATA, Client, Query
from shoal.kube.errors import Gone, KubeError, ServerError, Unreachable, api_error
from shoal.kube.http.transport import refusal
from shoal.kube.informer.uptime import Uptime, read_uptime
from shoal.kube.lists import ListMeta
from shoal.kube.nesting import decode_envelope, limit_object
from shoal.kube.resources import Meta, read_meta, spans_stores, version_number

log = logging.getLogger(__name__)

# The server sends a bookmark every minute, so a longer silence suggests a dead connection.
SILENCE = 70.0
MAX_EVENT_BYTES = 64 << 20
_LIST_PAUSE = 3.0
"""The least time between lists that are made only for fear of a restore."""
_UPTIME_TRIES = 3

Handler = Callable[[str, Meta, msgspec.Raw], None]
"""Takes ADDED, MODIFIED or DELETED, and the object. A `Raw` pins its whole buffer: copy it to keep it."""


class Rewound(Gone):
    """The server's version is older than one that it had served: its storage was restored."""


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw

    def __post_init__(self) -> None:
        self.object = limit_object(self.object)


_decode_events = msgspec.json.Decoder(_Event).decode_lines


async def peek(client: Client, query: Query) -> ListMeta:
    """The storage's version right now, and how many objects the kind has, for the price of one's metadata."""
    # Drop selectors, which make the server scan. Keep metadata.name, since RBAC may require it.
    fields = query.fields if query.fields.startswith("metadata.name=") else ""
    probe = Query(query.resource, query.namespace, fields=fields, metadata_only=True)
    async with aclosing(client.pages(probe, size=1)) as pages:
        return (await anext(pages)).metadata


async def current_version(client: Client, query: Query) -> str:
    return (await peek(client, query)).version


async def check_watchable(client: Client, query: Query) -> None:
    """Raises what listing and watching `query` would, without reading it."""
    url = query.url(watch="true", resourceVersion=await current_version(client, query), timeoutSeconds=1)
    async with client.transport.stream(url, headers={"Accept": METADATA}, timeout=client.timeout) as stream:
        if stream.status != 200:
            raise await refusal(f"watch {query.resource}", stream)


class Watch:
    def __init__(
        self,
        client: Client,
        query: Query,
        version: str,
        silence: float = SILENCE,
        *,
        resumes: "Watch | None" = None,
    ) -> None:
        """`version` is that of a list made just now, or else one that the watch `resumes` had reached."""
        self.version = version
        self.problem: KubeError | None = None
        self._client = client
        self._query = query
        self._silence = silence
        self._uptime: Uptime | None = resumes._uptime if resumes else None
        """The server's uptime when a restore was last ruled out."""
        self._connected = False
        self._seen_down: bool = resumes._seen_down if resumes else False
        self._restarted: bool = resumes._restarted if resumes else False
        """A restore cannot be ruled out."""
        self._unanswered = 0
        self._began = monotonic()

    async def run(self, handle: Handler) -> None:
        """Delivers every change after `version`. Ends only by raising `Gone`, when the caller must list.

        Storage may have been restored by then, so that list is right even where it is older than what is known.
        """
        failures = 0
        resumed = False
        loop = asyncio.get_running_loop()
        while True:
            started = loop.time()
            try:
                self._connected = False
                # Not only after a failure: a connection that fell silent may have hidden a restore.
                if resumed:
                    await self._check_not_rewound()
                resumed = True
                await self._look_for_restart()
                await self.connect(handle)
                failures = 0
            except Gone:
                raise
            except KubeError as error:
                self._seen_down |= not self._connected and isinstance(error, Unreachable | ServerError)
                # A connection that had worked for a while starts the count afresh.
                failures = 1 if self.problem is None and loop.time() - started > 5 else failures + 1
                # One failure is routine, so the second is the first to be warned of, even if it is the same.
                if failures == 2 or str(error) != str(self.problem):
                    log.log(logging.WARNING if failures > 1 else logging.DEBUG, "%s; retrying", error)
                self.problem = error
                await asyncio.sleep(backoff(failures, 0.1, 3.0 if error.passing else 15.0))

    async def _check_not_rewound(self) -> None:
        if spans_stores(version_number(self.version)):
            return  # The gateway checks its own versions. After a move, its next one may be smaller.
        # After a restore the server accepts a watch from a future version, and says nothing until then.
        now = await current_version(self._client, self._query)
        if 0 < version_number(now) < version_number(self.version):
            raise Rewound(f"{self._query.resource} went back from version {self.version} to {now}", 410)

    async def _look_for_restart(self) -> None:
        if self._restarted:
            return
        before, missed = self._uptime, self._unanswered
        uptime = await self._read_uptime()
        if before is None:
            # Where the server does not tell its uptime, an outage is the only sign left.
            young = missed and uptime and uptime.now - uptime.since <= monotonic() - self._began + 1
            self._uptime, self._restarted = uptime, self._seen_down or bool(young)
            return
        # One address may lead to several servers, and any that has kept running rules a restore out.
        for _ in range(_UPTIME_TRIES - 1):
            if uptime is None or uptime.since > before.now:
                self._client.transport.reset()
                uptime = await self._read_uptime()
        self._uptime, self._restarted = uptime, uptime is None or uptime.since > before.now

    async def _read_uptime(self) -> Uptime | None:
        """A proxy may drop or throttle this one path for ever, and the watch has to go on without it."""
        try:
            uptime = await read_uptime(self._client)
        except KubeError:
            self._unanswered += 1
            if self._uptime and self._unanswered < _UPTIME_TRIES:
                raise
            return None
        self._unanswered = 0
        return uptime

    async def connect(self, handle: Handler) -> None:
        """One connection, until the server ends it or it falls silent."""
        action = f"watch {self._query.resource}"
        seconds = random.randint(300, 600)
        url = self._query.url(
            watch="true", allowWatchBookmarks="true", resourceVersion=self.version, timeoutSeconds=seconds
        )
        headers = {"Accept": METADATA if self._query.metadata_only else JSON}
        loop = asyncio.get_running_loop()
        planned_end = loop.time() + seconds
        async with self._client.transport.stream(
            url, headers=headers, timeout=self._client.timeout
        ) as stream:
            if stream.status != 200:
                await asyncio.sleep(min(stream.retry_after or 0, 30))
                raise await refusal(action, stream)
            if self._restarted:
                # Raised only now, since a list is wasted on a server that then refuses the watch.
                await asyncio.sleep(self._began + _LIST_PAUSE - monotonic())
                raise Gone(
                    f"cannot resume the watch of {self._query.resource}: the API server may have restarted",
                    410,
                )
            self.problem, self._connected, self._seen_down = None, True, False
            partial = bytearray()
            try:
                async with asyncio.timeout(self._silence) as quiet:
                    moved = loop.time()
                    while chunk := await stream.read():
                        # Moving the timer for every event would cost more than decoding it.
                        if (now := loop.time()) - moved > self._silence / 20:
                            quiet.reschedule(now + self._silence)
                            moved = now
                        end = chunk.rfind(b"\n") + 1
                        if end:
                            self._deliver(bytes(partial) + chunk[:end] if partial else chunk[:end], handle)
                            partial.clear()
                        partial += chunk[end:]
                        if len(partial) > MAX_EVENT_BYTES:
                            raise ServerError(f"cannot {action}: an event is larger than 64 MiB", 502)
            except TimeoutError:
                log.debug("the watch of %s is silent; reconnecting", self._query.resource)
                # Idle connections may have died with it, and each would cost a request its whole timeout.
                self._client.transport.reset()
                return
        if loop.time() < planned_end - 5:
            # The server is shutting down, and may come back on restored storage.
            raise Unreachable(f"the server ended the watch of {self._query.resource} early")

    def _deliver(self, lines: bytes, handle: Handler) -> None:
        try:
            events = decode_envelope(_decode_events, lines, 1)
            metas = [None if event.type == "ERROR" else read_meta(event.object) for event in events]
        except msgspec.DecodeError as error:
            raise ServerError(
                f"cannot watch {self._query.resource}: not a watch event: {error}", 502
            ) from None
        for event, meta in zip(events, metas, strict=True):
            if meta is None:
                raise api_error(f"watch {self._query.resource}", 0, bytes(event.object))
            if event.type != "BOOKMARK":
                handle(event.type, meta, event.object)
            self.version = meta.resource_version
