"""Telling a caller that a namespace also exists on a cluster where the map hides it, as after a changed map.

The gateway has no right to read Namespaces, so it asks the other clusters with the caller's token.
A warning is advice: it never fails a request, and a cluster that is slow to answer is not waited for again.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from shoal.gateway.guards.lookups import find, list_metadata, path_of
from shoal.gateway.routes.namespace_map import HOME, NamespaceMap, is_users_object
from shoal.gateway.routes.rules import NAMESPACES
from shoal.kube.resources import Json
from shoal.names import DNS_LABEL
from shoal.proxy.clusters import Cluster
from shoal.proxy.errors import Refusal
from shoal.proxy.messages import Request
from shoal.proxy.replies import Reply
from shoal.report.words import some

LOCAL_LABEL = "shoal.dev/cluster-local"
"""Marks a Namespace that is meant to exist on its cluster as well, which silences the warning."""
MOVE_LABEL = "shoal.dev/move"
"""Marks a copy that a move is filling, or has left behind."""
_ADVICE = f"Move them or change --route. If that copy is meant to be there, label it {LOCAL_LABEL}=true"
WAIT_SECONDS = 2.0
_LOOKUP_SECONDS = 10.0
_FOUND_SECONDS = 10.0
_NOT_FOUND_SECONDS = 60.0
_MAX_REMEMBERED = 20_000
_MAX_RUNNING = 256
_NAMESPACES = "/api/v1/namespaces"
_SYSTEM = ("kube-system", "kube-public", "kube-node-lease")

_Copies = dict[str, bool]
"""A cluster's hidden namespaces that the caller may know of, and whether each is there by mistake."""
_Lookup = Callable[[int], Awaitable[_Copies]]


def _is_stray(metadata: Json) -> bool:
    labels = metadata.get("labels", {})
    return bool(labels.get(LOCAL_LABEL) != "true" and MOVE_LABEL not in labels)


class HiddenNamespaces:
    def __init__(self, namespaces: NamespaceMap, clusters: Sequence[Cluster]) -> None:
        self._namespaces = namespaces
        self._clusters = clusters
        self._known: OrderedDict[object, tuple[float, _Copies]] = OrderedDict()
        self._running: dict[object, asyncio.Task[None]] = {}
        self._slow: set[int] = set()

    async def warn_of_one(self, request: Request, reply: Reply, namespace: str, status: int) -> None:
        """Warns if the namespace that a request is in, or is about, also exists on another cluster."""
        target, owner = request.target, self._namespaces.cluster_of(namespace)
        is_namespace = target.resource == NAMESPACES
        # Skip a controller's commonest request: a named object that was found is not hidden.
        if (status < 400 and target.name and not is_namespace) or status == 401:
            return
        if not DNS_LABEL.fullmatch(namespace):
            return
        by_objects = namespace == "default" and not is_namespace
        subject = target.resource if by_objects else namespace
        lookup = partial(self._in_default, request) if by_objects else partial(self._one, request, namespace)
        others = [n for n in range(len(self._clusters)) if n != owner]
        found = await self._ask(others, (request.caller, subject), lookup, fresh=is_namespace)
        if holders := [self._clusters[n].name for n in others if found[n].get(namespace)]:
            reply.warn(
                f"namespace {namespace} also exists on cluster {' and '.join(holders)}, where the gateway hides "
                f"its objects: this request went to cluster {self._clusters[owner].name}. {_ADVICE}"
            )

    async def warn_of_all(
        self, request: Request, reply: Reply, left_out: dict[int, set[str]], status: int
    ) -> None:
        """Warns on a merged list or watch. `left_out` has the namespaces dropped so far, by cluster."""
        if status != 200:
            return
        every, fresh = range(len(self._clusters)), request.target.resource == NAMESPACES
        fresh &= not request.target.parameters.get("continue")
        found = await self._ask(every, (request.caller, ""), partial(self._all, request), fresh)
        for cluster in every:
            # `left_out` is not enough, because a long list's headers are sent before most items are read.
            names = {*left_out.get(cluster, ()), *(found[cluster].keys() - {"default"})}
            if names := {n for n in names if self._counts(cluster, n) and found[cluster].get(n, True)}:
                reply.warn(
                    f"cluster {self._clusters[cluster].name} also has these namespaces, which the gateway routes "
                    f"elsewhere, and hides their objects: {some(sorted(names), 10)}. {_ADVICE}"
                )

    def _counts(self, cluster: int, namespace: str) -> bool:
        """Whether the namespace is hidden on that cluster. Only home's system namespaces count."""
        return self._namespaces.cluster_of(namespace) != cluster and (
            cluster == HOME or namespace not in _SYSTEM
        )

    async def _one(self, request: Request, namespace: str, cluster: int) -> _Copies:
        if namespace == "default" or not self._counts(cluster, namespace):
            return {}
        obj = await find(self._clusters[cluster], request, path_of(_NAMESPACES, namespace))
        return {namespace: _is_stray(obj["metadata"])} if obj else {}

    async def _in_default(self, request: Request, cluster: int) -> _Copies:
        target = request.target
        api = f"/apis/{target.group}" if target.group else "/api"
        path = path_of(path_of(api, target.version) + "/namespaces/default", target.plural)
        try:
            items = await list_metadata(self._clusters[cluster], request, path, limit=2)
        except Refusal as refusal:
            if refusal.code in (404, 405):  # It lacks the kind, or the kind has no lists.
                return {}
            raise
        if not any(is_users_object(target.plural, item["name"]) for item in items):
            return {}
        obj = await find(self._clusters[cluster], request, f"{_NAMESPACES}/default")
        return {"default": not obj or _is_stray(obj["metadata"])}

    async def _all(self, request: Request, cluster: int) -> _Copies:
        items = await list_metadata(self._clusters[cluster], request, _NAMESPACES)
        return {item["name"]: _is_stray(item) for item in items if self._counts(cluster, item["name"])}

    async def _ask(
        self, clusters: Iterable[int], question: object, lookup: _Lookup, fresh: bool
    ) -> dict[int, _Copies]:
        keys, awaited = {cluster: (question, cluster) for cluster in clusters}, {}
        for cluster, key in keys.items():
            if not fresh and time.monotonic() < self._known.get(key, (0, {}))[0]:
                continue
            if key not in self._running and len(self._running) < _MAX_RUNNING:
                self._running[key] = asyncio.create_task(self._look_up(key, cluster, lookup))
            if key in self._running and cluster not in self._slow:
                awaited[self._running[key]] = cluster
        if awaited:
            _, late = await asyncio.wait(awaited, timeout=WAIT_SECONDS)
            self._slow.update(awaited[task] for task in late)
        return {cluster: self._known.get(key, (0, {}))[1] for cluster, key in keys.items()}

    async def _look_up(self, key: object, cluster: int, lookup: _Lookup) -> None:
        started, seconds = time.monotonic(), _FOUND_SECONDS
        found: _Copies = {}
        try:
            with suppress(Refusal, TimeoutError):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    found = await lookup(cluster)
                if not any(stray for name, stray in found.items() if name != "default"):
                    seconds = _NOT_FOUND_SECONDS
        finally:
            del self._running[key]
        if time.monotonic() - started < WAIT_SECONDS:
            self._slow.discard(cluster)
        self._known.pop(key, None)
        self._known[key] = time.monotonic() + seconds, found
        if len(self._known) > _MAX_REMEMBERED:
            self._known.popitem(last=False)
