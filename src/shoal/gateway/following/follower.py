"""A replica's side: serving the stored map, and saying which generation that is."""

import asyncio
import hashlib
import logging
import os
import re
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.gateway.dispatch import Dispatcher
from shoal.gateway.following.document import RENEW_SECONDS, Document, Replica, this_machine
from shoal.gateway.following.stores import MapStore, MissingMap
from shoal.gateway.routes.cluster_pool import ClusterPool

log = logging.getLogger(__name__)

_PATIENCE = 5.0


class Follower:
    """A map that is bad, missing or out of reach changes nothing: the last good one stays."""

    def __init__(
        self, store: MapStore, pool: ClusterPool, home: str, routes: Sequence[str], pod: str = ""
    ) -> None:
        """`pod` is this replica's, if that is in the namespace of the map's ConfigMap."""
        self.document = Document()
        self.problem = ""
        self._store = store
        self._pool = pool
        self._record = Replica("", home, tuple(routes), pod=pod, machine=this_machine(), pid=os.getpid())
        self._unannounced = ""

    @asynccontextmanager
    async def following(self, dispatcher: Dispatcher, address: tuple[str, int]) -> AsyncIterator[None]:
        """Gives the dispatcher its first map, or raises. It then follows while the context is open."""
        self._record = msgspec.structs.replace(self._record, name=_name(self._record.pod, address))
        try:
            newest = await self._newest_generation()
            await self._load(dispatcher)
            if self.document.generation < newest:
                raise InputError(
                    f"{self._store} is at generation {self.document.generation}, but replicas' records show "
                    f"{newest}, so it would undo a move. Put the newer map back, or delete those records"
                )
            # A move waits only for replicas that have a record. So one made before that must be seen here.
            await self._announce()
            await self._load(dispatcher)
            dispatcher.forget_earlier_maps()
            async with asyncio.TaskGroup() as tasks:
                changed = asyncio.Event()
                running = [
                    tasks.create_task(self._store.watch(changed.set)),
                    tasks.create_task(self._follow(dispatcher, changed)),
                ]
                yield
                for task in running:
                    task.cancel()
        finally:
            with suppress(ShoalError, TimeoutError):
                # With the map missing or set back, the record is what stops the next replica from serving that.
                if self._record.renewed and not self.problem:
                    await asyncio.wait_for(self._store.withdraw(self._record.name), _PATIENCE)
            await self._store.close()

    async def _follow(self, dispatcher: Dispatcher, changed: asyncio.Event) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), RENEW_SECONDS)
            changed.clear()
            problem = ""
            try:
                await asyncio.wait_for(self._load(dispatcher), _PATIENCE)
            except (ShoalError, TimeoutError) as error:
                problem = str(error) or f"no answer about {self._store} in time"
            dispatcher.may_be_behind = bool(problem)
            if problem and problem != self.problem:
                log.warning("keeping the last good map: %s", problem)
            elif self.problem and not problem:
                log.info("following %s again", self._store)
            self.problem = problem
            await self._announce()

    async def _load(self, dispatcher: Dispatcher) -> None:
        try:
            document = await self._store.read()
        except MissingMap as missing:
            if await self._newest_generation() > self.document.generation:
                raise MissingMap(
                    f"{self._store} is missing, and replicas' records show that it had moves. Put it back, "
                    "or delete those records to start from an empty map"
                ) from None
            if not await self._store.restore(self.document):
                raise missing from None
            log.info("created %s, at generation %d", self._store, self.document.generation)
            document = await self._store.read()
        if document.generation < self.document.generation:
            raise InputError(
                f"{self._store} went back from generation {self.document.generation} to {document.generation}, "
                f"which would undo a move. It should have: {msgspec.json.encode(self.document).decode()}"
            )
        if document != self.document:
            try:
                namespaces = document.over(self._record.home, self._record.routes)
                await asyncio.to_thread(self._pool.load, namespaces)
            except InputError as error:
                raise InputError(f"{self._store}: {error}") from None
            dispatcher.switch(namespaces, self._pool.of(namespaces), self._pool.loaded)
            self.document = document
            log.info(
                "the map is at generation %d, with %s", document.generation, ", ".join(namespaces.contexts)
            )

    async def _newest_generation(self) -> int:
        return max((replica.generation for replica in await self._store.replicas()), default=0)

    async def _announce(self) -> None:
        """A failure is only logged: a map on a read-only volume can be followed, though no move can edit it."""
        self._record = msgspec.structs.replace(
            self._record,
            servers=await asyncio.to_thread(self._pool.servers),
            generation=self.document.generation,
            problem=self.problem[:500],
            renewed=time.time(),
        )
        cause = ""
        try:
            await asyncio.wait_for(self._store.announce(self._record), _PATIENCE)
        except (ShoalError, TimeoutError) as error:
            if (cause := str(error) or "no answer in time") != self._unannounced:
                log.warning("a namespace move cannot see this replica: %s", cause)
        self._unannounced = cause


def _name(pod: str, address: tuple[str, int]) -> str:
    """The same after a restart, so that a replica that was killed takes over its own record."""
    host = pod or socket.gethostname()
    digest = hashlib.sha256(repr((host, address, address[1] or os.getpid())).encode()).hexdigest()[:6]
    return f"{re.sub('[^a-z0-9]+', '-', host.lower())[:56]}-{digest}".lstrip("-")
