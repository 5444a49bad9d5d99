"""Carrying out the route of one request. Each request is served under one map, from start to end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from shoal.gateway.broadcast import Broadcast
from shoal.gateway.guards.hidden_namespaces import HiddenNamespaces
from shoal.gateway.guards.nodes import NodePods, has_node, refuse_namesake, selected_node
from shoal.gateway.guards.stale_writes import StaleWrites
from shoal.gateway.guards.webhooks import WebhookMerge, WebhookRouter
from shoal.gateway.merging.continue_tokens import is_merged_token
from shoal.gateway.merging.fan_out import Merge
from shoal.gateway.merging.lists import MergedList
from shoal.gateway.merging.one_cluster import OneCluster, continues_a_merge, is_collection, with_parameters
from shoal.gateway.merging.resume_positions import ResumePositions
from shoal.gateway.merging.versions import revision, unpack
from shoal.gateway.merging.watches import MergedWatch, check_not_ahead, end_with_error
from shoal.gateway.routes.namespace_map import HOME, SETTLING_SECONDS, NamespaceMap
from shoal.gateway.routes.rules import NAMESPACES, Handling, route, route_body
from shoal.gateway.routes.scopes import ScopeCache
from shoal.proxy.clusters import Cluster
from shoal.proxy.errors import Refusal
from shoal.proxy.messages import Request
from shoal.proxy.relay import relay, relay_to_any
from shoal.proxy.replies import Reply


class _Routing:
    """A map, with what holds only under it."""

    def __init__(
        self, namespaces: NamespaceMap, clusters: Sequence[Cluster], known: Mapping[str, Cluster]
    ) -> None:
        self.namespaces = namespaces
        self.clusters = clusters
        self.known = known
        """By name, also those that a namespace has left."""
        self.hidden = HiddenNamespaces(namespaces, clusters)
        self.stale_writes = StaleWrites()


class Dispatcher:
    def __init__(self, namespaces: NamespaceMap, clusters: Sequence[Cluster]) -> None:
        self.may_be_behind = False
        """The stored map cannot be read, so other replicas may have a newer one."""
        self._routing = _Routing(namespaces, clusters, {})
        self._earlier: list[tuple[float, NamespaceMap]] = []
        """The maps that were replaced lately, and when."""
        self._scopes = ScopeCache(clusters[HOME])
        self._resume_positions = ResumePositions()
        self._watches: dict[asyncio.Timeout, Callable[[], bool]] = {}

    @property
    def namespaces(self) -> NamespaceMap:
        return self._routing.namespaces

    def switch(
        self, namespaces: NamespaceMap, clusters: Sequence[Cluster], known: Mapping[str, Cluster]
    ) -> None:
        """Serves another map with the same home, and ends the watches whose objects it changes."""
        now = time.monotonic()
        self._earlier = [each for each in self._earlier if now - each[0] < SETTLING_SECONDS]
        self._earlier.append((now, self.namespaces))
        self._routing = _Routing(namespaces, clusters, known)
        for interrupt, is_outdated in self._watches.items():
            if is_outdated() and not interrupt.expired():
                interrupt.reschedule(0)

    def forget_earlier_maps(self) -> None:
        """For maps under which nothing was served."""
        self._earlier.clear()

    async def answer(self, request: Request, reply: Reply) -> None:
        routing = self._routing
        namespaces, clusters = routing.namespaces, routing.clusters
        target, method, namespace = request.target, request.head.method, request.target.namespace
        way = route(namespaces, method, target)
        if way is Handling.BY_BODY:
            way, namespace = await asyncio.to_thread(
                route_body, namespaces, target, request.content_type, request.body
            )
        elif way is Handling.COLLECTION and not await self._merges(request):
            way = HOME
        node = selected_node(method, target)
        if isinstance(way, int):
            if node and way != HOME:
                await refuse_namesake(clusters[HOME], clusters[way], request, node)
            if target.resource == NAMESPACES and method == "GET":
                namespace = namespace or target.selected("metadata.name")
            if namespace and len(namespaces) > 1:
                reply.before_head = partial(routing.hidden.warn_of_one, request, reply, namespace)
            await self._on_one(routing, clusters[way], namespace, request, reply)
            return
        if way is Handling.DISCOVERY:
            await relay_to_any(clusters, request, reply)
            return
        if way is Handling.BROADCAST:
            await Broadcast(namespaces, clusters, request, reply).run()
            return
        if way is Handling.BY_SERVICE and (method != "GET" or target.name):
            await WebhookRouter(namespaces, clusters, request, reply).run()
            return
        if self._is_settling(namespaces, ""):
            request = _from_the_present(request)
        merge: Merge
        if way is Handling.BY_SERVICE:
            merge = WebhookMerge(namespaces, clusters, request)
        elif node and await has_node(clusters[HOME], request, node):
            merge = NodePods(namespaces, clusters, request, node)
            await merge.check(reply)
        else:
            merge = Merge(namespaces, clusters, request)
            reply.before_head = partial(routing.hidden.warn_of_all, request, reply, merge.left_out)
        await self._merge(merge, reply, namespaces, "")

    async def _on_one(
        self, routing: _Routing, cluster: Cluster, namespace: str, request: Request, reply: Reply
    ) -> None:
        namespaces, target, method = routing.namespaces, request.target, request.head.method
        # Among several clusters, only cluster-scoped objects come here without a namespace, and no map moves those.
        movable = bool(namespace) or len(namespaces) == 1
        settling = movable and self._is_settling(namespaces, namespace)
        if not is_collection(method, target):
            if settling and method == "GET" and not target.subresource and "resourceVersion" in target.query:
                request = with_parameters(request, resourceVersion=None)
            elif settling and request.body and (move := namespaces.moves.get(target.namespace)):
                await routing.stale_writes.check(request, cluster, routing.known.get(move.source))
            await relay(cluster, request, reply)
            return
        version = target.parameters.get("resourceVersion", "") if target.query else ""
        if settling or (movable and self.may_be_behind) or continues_a_merge(target):
            request = _from_the_present(request) if settling else request
            if not (request.head.upgrade or request.head.get(b"accept").startswith(b"application/yaml")):
                await self._merge(
                    OneCluster(namespaces, cluster, request, namespace), reply, namespaces, namespace
                )
                return
            # A merge is neither WebSocket nor YAML. Such a call can still start from a merged version.
            if version not in ("", "0"):
                if not (position := unpack(namespaces.only(namespace), version)):
                    raise Refusal(410, "this resourceVersion may be another cluster's: list again")
                request = with_parameters(request, resourceVersion=position[0])
        elif (
            target.watch and revision(version) and namespace in namespaces.moves and not request.head.upgrade
        ):
            # For a client that has slept since before the move.
            try:
                await check_not_ahead(
                    OneCluster(namespaces, cluster, request, namespace), 0, revision(version)
                )
            except Refusal as refusal:
                if refusal.code != 410:
                    raise
                await end_with_error(reply, refusal)
                return
        if not (target.watch and movable):
            await relay(cluster, request, reply)
        elif not await self._until_moved(relay(cluster, request, reply), namespaces, namespace):
            if reply.status not in (0, 200):
                raise ConnectionResetError
            # The stream may be protobuf, so no event can be added. The client gets its 410 when it resumes.
            await (reply.end() if reply.status else reply.refuse(_MAP_CHANGED))

    async def _merge(self, merge: Merge, reply: Reply, namespaces: NamespaceMap, namespace: str) -> None:
        with merge.exchanges:
            if not merge.target.watch:
                await MergedList(merge, reply).run()
            elif not await self._until_moved(
                MergedWatch(merge, reply, self._resume_positions).run(), namespaces, namespace
            ):
                await end_with_error(reply, _MAP_CHANGED)

    async def _until_moved(self, watch: Awaitable[None], namespaces: NamespaceMap, namespace: str) -> bool:
        """Runs a watch that began under `namespaces`. False if a new map cut it short."""

        def is_outdated() -> bool:
            return self.namespaces is not namespaces and (
                self.namespaces.place_of(namespace) != namespaces.place_of(namespace)
            )

        interrupt = asyncio.timeout(0 if is_outdated() else None)
        try:
            async with interrupt:
                self._watches[interrupt] = is_outdated
                await watch
        except TimeoutError:
            if not interrupt.expired():
                raise
            return False
        finally:
            del self._watches[interrupt]
        return True

    def _is_settling(self, namespaces: NamespaceMap, namespace: str) -> bool:
        """Whether callers may still hold another cluster's versions for the namespace, or with "" for any."""
        if namespaces.moves and namespaces.has_just_moved(namespace, time.time()):
            return True
        return bool(self._earlier) and any(
            time.monotonic() - until < SETTLING_SECONDS
            and earlier.place_of(namespace) != namespaces.place_of(namespace)
            for until, earlier in self._earlier
        )

    async def _merges(self, request: Request) -> bool:
        if continues_a_merge(request.target) or request.target.resource == NAMESPACES:
            return True
        return not await self._scopes.is_cluster_scoped(request)


_MAP_CHANGED = Refusal(410, "the gateway's map has changed, as when a namespace moves: list again")


def _from_the_present(request: Request) -> Request:
    """For a list or watch of objects that have just moved."""
    parameters = request.target.parameters
    if (token := parameters.get("continue")) and not is_merged_token(token):
        raise Refusal(410, "the continue token is from before a namespace moved: list again")
    if parameters.get("resourceVersion") != "0":
        return request
    # Version 0 accepts any cached state, such as one from before the objects arrived.
    match = parameters.get("resourceVersionMatch") if request.target.watch else None
    return with_parameters(request, resourceVersion=None, resourceVersionMatch=match)
