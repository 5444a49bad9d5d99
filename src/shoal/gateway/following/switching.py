"""A move's side: finding the gateways' maps, sending one namespace elsewhere, and waiting for every replica."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.gateway.following.document import Document, Replica
from shoal.gateway.following.stores import MAP_LABEL, FileStore, MapStore, ObjectStore, parse_object_name
from shoal.gateway.routes.namespace_map import Move
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import context_servers, load_config
from shoal.kube.errors import Forbidden, KubeError
from shoal.kube.resources import CONFIG_MAPS, LEASES, PODS
from shoal.report.words import some, span

FOLLOW_SECONDS = 60.0
_LOOK_SECONDS = 0.05
_CHART_PODS = "app.kubernetes.io/name=shoal-gateway"


class NoGateway(ShoalError):
    pass


class Location(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where one gateway's map is: a file, or else a ConfigMap. An empty context is the current one."""

    file: str = ""
    context: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        return self.file or f"ConfigMap {self.namespace}/{self.name} on {self.context}"


async def locate(
    kubeconfig: str | None,
    contexts: Sequence[str],
    file: str | None = None,
    obj: str | None = None,
    context: str | None = None,
) -> list[Location]:
    """The maps that the flags name, or else those on `contexts`, or else those on the current context."""
    if file is not None:
        if not file or obj or context:
            raise InputError("--map takes a file, and goes with neither --map-object nor --map-context")
        return [Location(file=str(Path(file).absolute()))]
    wanted = parse_object_name(obj) if obj is not None else None
    asked = [context] if context else list(dict.fromkeys(contexts))
    found: dict[str, Location] = {}
    for each in asked:
        found = await _maps_on(kubeconfig, each, wanted) | found
    current = context_servers(kubeconfig).current
    if not (found or context) and current and current not in asked:
        with suppress(KubeError):  # It may be any cluster at all.
            found = await _maps_on(kubeconfig, current, wanted)
            asked.append(current)
    if not found:
        raise NoGateway(
            f"no gateway's map is on {' or '.join(asked)}. A gateway that has only --home and --route would go on "
            "serving the old copy: restart it with --map or --map-object, as the chart does. If its map is "
            "elsewhere, pass --map FILE or --map-context CONTEXT. If no gateway is to follow, pass --no-gateway"
        )
    return list(found.values())


async def _maps_on(
    kubeconfig: str | None, context: str, wanted: tuple[str, str] | None
) -> dict[str, Location]:
    """By uid, since two contexts may lead to one cluster. Leases also reveal a map that a user made, unlabelled."""
    within = wanted[0] if wanted else None
    async with Client(load_config(kubeconfig, context)) as client:
        marked = [
            each["metadata"]
            for kind in (CONFIG_MAPS, LEASES)
            for each in await client.list(kind, within, labels=MAP_LABEL)
        ]
        names = {wanted} if wanted else {(each["namespace"], each["labels"][MAP_LABEL]) for each in marked}
        return {
            each["metadata"]["uid"]: Location("", context, namespace, name)
            for namespace, name in sorted(names)
            for each in await client.list(CONFIG_MAPS, namespace, fields=f"metadata.name={name}")
        }


class Gateways:
    """The gateways that a move concerns. `source` and `target` are contexts of the user's kubeconfig."""

    def __init__(self, kubeconfig: str | None, locations: Sequence[Location]) -> None:
        self._gateways = [_Gateway(kubeconfig, location) for location in locations]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for gateway in self._gateways:
            await gateway.store.close()

    async def obstacles(self, namespace: str, source: str, target: str) -> list[str]:
        """What would keep a gateway from following this move. Changes nothing."""
        return [text for each in self._gateways for text in await each.obstacles(namespace, source, target)]

    async def switch(self, namespace: str, source: str, target: str) -> list[str]:
        """Returns once every live replica sends the namespace to `target`, with a warning for each silent one.

        Repeating it changes nothing. Swapping the two clusters undoes it.
        """
        generations = [await each.edit(namespace, source, target) for each in self._gateways]
        return [
            text for each, at in zip(self._gateways, generations, strict=True) for text in await each.wait(at)
        ]

    async def switch_back(self, namespace: str, source: str, target: str, *, wait: bool) -> None:
        """Undoes `switch` in the maps that it has changed, and that no later move has."""
        generations = [await each.edit(namespace, target, source, back=True) for each in self._gateways]
        if wait:
            for each, at in zip(self._gateways, generations, strict=True):
                await each.wait(at)

    async def still_serving(self, namespace: str, context: str) -> list[str]:
        """Why callers could see the namespace empty if its copy on `context` were removed."""
        return [text for each in self._gateways for text in await each.still_serving(namespace, context)]


class _Gateway:
    def __init__(self, kubeconfig: str | None, location: Location) -> None:
        self._kubeconfig = kubeconfig
        self._location = location
        self.store: MapStore = (
            FileStore(location.file)
            if location.file
            else ObjectStore(
                Client(load_config(kubeconfig, location.context)), location.namespace, location.name
            )
        )

    async def obstacles(self, namespace: str, source: str, target: str) -> list[str]:
        try:
            document, replicas = await self.store.read(), await self._replicas()
        except ShoalError as error:
            return [f"the gateway's map cannot be used: {error}"]
        found = await self._fixed_pods()
        if namespace == self._location.namespace:
            found.append(f"the gateway's own map is in this namespace, in {self._location}")
        if not replicas:
            found.append(
                f"no gateway replica follows {self._location}. Start one, or pass --no-gateway if it is gone"
            )
        for replica in replicas:
            if replica.is_silent(time.time()):
                found.append(self._silent(replica))
            elif cause := self._cannot_follow(replica, document, namespace, source, target):
                found.append(f"gateway replica {replica.name} {cause}")
        if len({self._name(replica, target) for replica in replicas} - {""}) > 1:
            found.append(f"the replicas that follow {self._location} have different names for {target}")
        return found

    def _cannot_follow(self, replica: Replica, document: Document, namespace: str, *contexts: str) -> str:
        if replica.problem:
            return f"does not follow its map: {replica.problem}"
        old, new = names = [self._name(replica, context) for context in contexts]
        if not all(names):
            return (
                f"does not know cluster {contexts[names.index('')]}, only {some(sorted(replica.servers), 8)}. "
                "Add it to the gateway's kubeconfig, or to gateway.clusters in the chart"
            )
        try:
            now = document.over(replica.home, replica.routes).context_of(namespace)
            document.moved(namespace, _move(old, new)).over(replica.home, replica.routes)
        except InputError as error:
            return f"would refuse the new map: {error}"
        # A map that already names the target hides the objects, and moving them is the cure.
        return "" if now in (old, new) else f"sends namespace {namespace} to {now}, and not to {old}"

    async def _fixed_pods(self) -> list[str]:
        """Pods of the chart's gateway from before it followed a map, as in an unfinished upgrade."""
        if not isinstance(self.store, ObjectStore):
            return []
        pods = []
        with suppress(Forbidden):
            pods = await self.store.client.list(PODS, self.store.namespace, labels=_CHART_PODS)
        return [
            f"gateway pod {pod['metadata']['name']} has a fixed map. Finish upgrading the gateway"
            for pod in pods
            if pod.get("status", {}).get("phase") == "Running"
            and "--map" not in str([each.get("args") for each in pod["spec"]["containers"]])
        ]

    async def edit(self, namespace: str, source: str, target: str, *, back: bool = False) -> int:
        """The generation from which the namespace is on `target`."""
        replicas = await self._replicas()

        def change(document: Document) -> Document:
            if back and not replicas and namespace not in document.moves:
                return document
            old, new = (self._agreed_name(replicas, document, namespace, each) for each in (source, target))
            if namespace in document.moves:
                places = {document.moves[namespace].to}
            else:
                places = {document.over(r.home, r.routes).context_of(namespace) for r in replicas}
            if places == {new} or (back and old not in places):
                return document
            return document.moved(namespace, _move(old, new))

        return (await self.store.edit(change)).generation

    def _agreed_name(
        self, replicas: Sequence[Replica], document: Document, namespace: str, context: str
    ) -> str:
        for replica in replicas:
            if name := self._name(replica, context):
                return name
        # With no replica to ask, a guess that is wrong would keep the next one from starting.
        if (move := document.moves.get(namespace)) and context in (move.to, move.source):
            return context
        raise ShoalError(
            f"no gateway replica that follows {self._location} knows cluster {context}. Start one"
        )

    async def wait(self, generation: int) -> list[str]:
        deadline = time.monotonic() + FOLLOW_SECONDS
        while True:
            behind = [replica for replica in await self._replicas() if replica.generation < generation]
            if not (live := [replica for replica in behind if not replica.is_silent(time.time())]):
                await self._tidy(generation)
                return list(map(self._silent, behind))
            if time.monotonic() > deadline:
                raise ShoalError(
                    f"gateway replica {live[0].name} has not followed {self._location} in {span(FOLLOW_SECONDS)}: "
                    f"{live[0].problem or 'see its log'}"
                )
            await asyncio.sleep(_LOOK_SECONDS)

    async def _tidy(self, generation: int) -> None:
        """Deletes the records that killed replicas left."""
        with suppress(ShoalError):
            for replica in await self.store.replicas():
                if replica.generation < generation and await self.store.has_stopped(replica):
                    await self.store.withdraw(replica.name)

    async def still_serving(self, namespace: str, context: str) -> list[str]:
        document, found = await self.store.read(), await self._fixed_pods()
        for replica in await self._replicas():
            if replica.generation < document.generation:
                late = f"gateway replica {replica.name} is behind its map: {replica.problem or 'try again'}"
                found.append(self._silent(replica) if replica.is_silent(time.time()) else late)
            elif document.over(replica.home, replica.routes).context_of(namespace) == self._name(
                replica, context
            ):
                found.append(f"gateway replica {replica.name} sends namespace {namespace} to {context}")
        return found

    async def _replicas(self) -> list[Replica]:
        """Those that may be running."""
        kept = []
        for replica in await self.store.replicas():
            with suppress(Forbidden):
                if (replica.is_silent(time.time()) or not replica.pod) and await self.store.has_stopped(
                    replica
                ):
                    continue
            kept.append(replica)
        return kept

    def _name(self, replica: Replica, context: str) -> str:
        """The replica's name for one of the user's contexts, or "". It may reach the cluster at another address."""
        server = context_servers(self._kubeconfig).servers.get(context)
        same = [name for name, address in sorted(replica.servers.items()) if address == server]
        if not same:
            return context if context in replica.servers else ""
        # Of several names for one cluster, one that is in use must win, or lists would ask it twice.
        used = [replica.home, *(route.partition("=")[2] for route in replica.routes), context]
        return next((name for name in used if name in same), same[0])

    def _silent(self, replica: Replica) -> str:
        return (
            f"gateway replica {replica.name} has been silent for {span(time.time() - replica.renewed)}, and may "
            f"go on serving the old copy. If it has stopped, run: {self.store.withdrawal(replica.name)}"
        )


def _move(source: str, target: str) -> Move:
    return Move(target, source, datetime.now(UTC).replace(microsecond=0))
