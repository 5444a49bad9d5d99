"""Waiting for the writes that passed admission before a freeze. One that lands after the last copy is lost.

No fixed wait is both short and safe, since a webhook, a quota or etcd may hold a write until its request times out.
But an API server's dump of priority and fairness lists every request that it has yet to answer.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from time import monotonic

from shoal.errors import ShoalError
from shoal.gateway.moving.servers import on_every_server
from shoal.gateway.moving.side import Side
from shoal.kube.errors import Forbidden, NotFound
from shoal.report.words import count, span

REQUEST_SECONDS = 60.0
"""An API server's default --request-timeout."""
_LOOK_SECONDS = 0.1
_DUMP = "/debug/api_priority_and_fairness/dump_requests"
# Nothing is quoted, so a comma in a user's name shifts the columns. The first time in a row is its arrival.
_WRITE = re.compile(
    r"(\d{4}-\d\d-\d\dT[^,]+),.*, *(?:create|update|patch|delete|deletecollection), *(/[^,]*),"
)


def unanswered_writes(dump: str, namespace: str) -> set[tuple[str, str]] | None:
    """Each one's time of arrival and path. None if the dump leaves out running requests, such as its own."""
    if _DUMP not in dump:
        return None
    return {(at, path) for at, path in _WRITE.findall(dump) if f"/namespaces/{namespace}/" in f"{path}/"}


async def drain(side: Side, urls: Sequence[str], say: Callable[[str], None]) -> None:
    """Returns once every write that has begun is answered. The freeze must be in force on every server."""
    deadline = monotonic() + REQUEST_SECONDS

    async def check(server: Side) -> None:
        if waiting := await _look(server):
            say(f"waiting for {count(len(waiting), 'write')} in flight on {side.name}")
        while waiting:
            if monotonic() > deadline:
                raise ShoalError(
                    f"an API server of {side.name} has not answered a write to {min(waiting)[1]} in "
                    f"{span(REQUEST_SECONDS)}. Run this again when it has"
                )
            await asyncio.sleep(_LOOK_SECONDS)
            running = await _look(server)
            waiting = None if running is None else waiting & running
        if waiting is None:
            say(
                f"waiting {span(REQUEST_SECONDS)} for writes in flight, since {side.name} does not show {_DUMP}"
            )
            await asyncio.sleep(deadline - monotonic())

    await on_every_server(side, urls, check)


async def _look(side: Side) -> set[tuple[str, str]] | None:
    try:
        dump = await side.client.call("get", _DUMP, f"{_DUMP}?includeRequestDetails=1", accept="text/plain")
    except (Forbidden, NotFound):
        return None
    return unanswered_writes(dump.decode(errors="replace"), side.namespace)
