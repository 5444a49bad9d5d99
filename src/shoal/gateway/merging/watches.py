"""A watch over all namespaces: one on every cluster, for as long as all of them last."""

import asyncio
import hashlib
from contextlib import suppress
from functools import partial

import msgspec

from shoal.gateway.merging.event_merger import EventMerger
from shoal.gateway.merging.fan_out import Merge, all_of
from shoal.gateway.merging.resume_positions import ResumePositions
from shoal.gateway.merging.versions import Position, unpack
from shoal.proxy.clusters import MAX_ANSWER_BYTES, Exchange
from shoal.proxy.errors import Refusal
from shoal.proxy.replies import JSON_HEADERS, Reply

SILENCE_SECONDS = 90.0
"""Clusters send a bookmark every minute, so a watch that is silent for this long has a dead connection."""


class MergedWatch:
    def __init__(self, merge: Merge, reply: Reply, resume_positions: ResumePositions) -> None:
        self._merge = merge
        self._reply = reply
        self._resume_positions = resume_positions
        self._bookmarks = merge.target.flag("allowWatchBookmarks")
        self._version = merge.target.parameters.get("resourceVersion", "")
        self._key = hashlib.sha256(
            repr(
                (
                    merge.request.caller,
                    merge.target.path,
                    merge.target.selectors,
                    merge.namespaces.fingerprint,
                )
            ).encode()
        ).digest()

    async def run(self) -> None:
        merge, clusters = self._merge, range(len(self._merge.namespaces))
        try:
            start = await self._start()
        except Refusal as refusal:
            if refusal.code != 410:
                raise
            await end_with_error(self._reply, refusal)
            return
        # Without a version, asking for bookmarks would turn the watch into a streaming list, which not every
        # etcd can serve. With a version, bookmarks keep a quiet cluster's position from going stale.
        exchanges = await all_of(
            merge.open(n, allowWatchBookmarks="true", resourceVersion=start[n]) if start else merge.open(n)
            for n in clusters
        )
        initial_events = merge.target.flag("sendInitialEvents")
        merger = EventMerger(
            merge.namespaces,
            start if start and not initial_events else [0 for _ in clusters],
            merge.shows,
            reduced_to=merge.reduced_to,
            bookmarks=self._bookmarks,
            initial_events=initial_events,
            bare_rows=merge.bare_rows,
            delivered=partial(self._resume_positions.delivered, self._key),
        )
        await self._reply.start(200, JSON_HEADERS + exchanges[0].head.only(b"warning"))
        async with asyncio.TaskGroup() as tasks:
            followers = [tasks.create_task(self._follow(n, exchanges[n], merger)) for n in clusters]
            await asyncio.wait(followers, return_when=asyncio.FIRST_COMPLETED)
            for follower in followers:
                follower.cancel()
        self._resume_positions.ended(self._reply.peer, self._key, merger.last_version or self._version)
        await self._reply.end()

    async def _start(self) -> Position | None:
        """The version to watch each cluster from, or None to begin with their present state."""
        if self._version in ("", "0"):
            return None
        start = unpack(self._merge.namespaces, self._version)
        start = start or self._resume_positions.place(self._reply.peer, self._key, self._version)
        if start is None:
            raise Refusal(410, "the gateway cannot place this resourceVersion in every cluster: list again")
        await all_of(check_not_ahead(self._merge, *pair) for pair in enumerate(start))
        return start

    async def _follow(self, cluster: int, exchange: Exchange, merger: EventMerger) -> None:
        unread = bytearray()
        # Losing a cluster ends the stream as a timeout would. The caller gets the error when it resumes.
        with suppress(Refusal, OSError):
            while not merger.failed and (
                data := await exchange.read(SILENCE_SECONDS if self._bookmarks else None)
            ):
                unread += data
                try:
                    if len(unread) > MAX_ANSWER_BYTES:
                        raise ValueError("an event is larger than 64 MiB")
                    if b"\n" not in data:
                        continue
                    *lines, rest = bytes(unread).split(b"\n")
                    unread[:] = rest
                    output = merger.take(cluster, lines)
                except (ValueError, RecursionError, msgspec.DecodeError) as error:
                    merger.failed = True
                    output = _error_event(self._merge.garbled(cluster, error))
                except Refusal as refusal:
                    merger.failed = True
                    output = _error_event(refusal)
                # `part` writes before it awaits, so events leave in the order in which they were merged.
                await self._reply.part(output)


async def check_not_ahead(merge: Merge, cluster: int, version: int) -> None:
    """A cluster accepts a watch from a version that it has not reached, and stays silent."""
    try:
        now = await merge.current_version(cluster)
    except Refusal as refusal:
        # The caller may be allowed to watch but not to list. If not, the watch itself is refused.
        if refusal.code == 403:
            return
        raise
    if 0 < now < version:
        raise Refusal(410, "this resourceVersion is ahead of a cluster, as after a restore or a move")


async def end_with_error(reply: Reply, refusal: Refusal) -> None:
    """An API server reports an expired version as an event, and some clients look only there."""
    if reply.status:
        await reply.part(_error_event(refusal))
        await reply.end()
    else:
        await reply.whole(200, JSON_HEADERS, _error_event(refusal))


def _error_event(refusal: Refusal) -> bytes:
    return b'{"type":"ERROR","object":%b}\n' % refusal.status
