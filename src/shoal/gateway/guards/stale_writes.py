"""Writes that build on what a caller read before its namespace moved.

A moved object has a new uid and version. The cluster refuses a write that names the object's old uid, but not these:

- An owner's old uid. The garbage collector would delete the object that is written.
- An outdated version alone, if the new cluster happens to have given that object the same number.

Both get 409, on which a client reads again. A question that gets no answer lets the write pass.

In the second case, reading again gives the same number. So a caller is refused only until it has had time to read.
"""

import asyncio
import time
from contextlib import suppress

from shoal.gateway.bodies import Basis, Owner, basis_of
from shoal.gateway.guards.lookups import list_metadata, path_of, read
from shoal.gateway.merging.versions import revision
from shoal.gateway.routes.rules import NAMESPACES
from shoal.kube.client import METADATA
from shoal.kube.resources import Json
from shoal.proxy.clusters import Cluster
from shoal.proxy.errors import Refusal
from shoal.proxy.messages import JSON, Request

_WAIT_SECONDS = 5.0
_OLD_CLUSTER_SECONDS = 2.0
_SLOW_SECONDS = 10.0
"""An old cluster that did not answer in time is left alone for this long, so that it cannot slow every write."""
_REREAD_SECONDS = 5.0
_MAX_OWNERS = 8
_MAX_REMEMBERED = 50_000
_THREADED_BYTES = 16 << 10


class StaleWrites:
    """For one map: what it remembers is wrong under the next."""

    def __init__(self) -> None:
        self._current: set[tuple[bytes, Owner]] = set()
        self._plurals: dict[tuple[str, str, str], str] = {}
        self._slow_until: dict[str, float] = {}
        self._refused_at: dict[tuple[object, ...], float] = {}

    async def check(self, request: Request, cluster: Cluster, former: Cluster | None) -> None:
        arguments = request.head.method, request.content_type, request.body
        if len(request.body) > _THREADED_BYTES or request.content_type.endswith("yaml"):
            basis = await asyncio.to_thread(basis_of, *arguments)
        else:
            basis = basis_of(*arguments)
        cause = ""
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                cause = await self._old_owner(request, cluster, basis)
            if not cause and former and request.target.name and not basis.uid:
                cause = await self._old_version(request, former, revision(basis.version))
        if cause:
            raise Refusal(
                409,
                f"namespace {request.target.namespace} has moved to cluster {cluster.name}, and this write names "
                f"{cause} before that. Read it again",
                {"reason": "Conflict"},
            )

    async def _old_version(self, request: Request, former: Cluster, version: int) -> str:
        target, now = request.target, time.monotonic()
        key = request.caller, target.resource, target.namespace, target.name, version
        has_reread = now - self._refused_at.get(key, now) > _REREAD_SECONDS
        if has_reread or now < self._slow_until.get(former.name, 0):
            return ""
        try:
            cause = await asyncio.wait_for(_in_history(request, former, version), _OLD_CLUSTER_SECONDS)
        except TimeoutError:
            self._slow_until[former.name] = time.monotonic() + _SLOW_SECONDS
            return ""
        if cause and len(self._refused_at) < _MAX_REMEMBERED:
            self._refused_at.setdefault(key, now)
        return cause

    async def _old_owner(self, request: Request, cluster: Cluster, basis: Basis) -> str:
        for owner in basis.owners[:_MAX_OWNERS]:
            if (request.caller, owner) in self._current:
                continue
            group, _, version = owner.api_version.rpartition("/")
            if {group, version, owner.name} & {".", ".."} or not version:
                continue
            api = _api(group, version)
            if not (plural := await self._plural(request, cluster, api, owner.kind)):
                continue
            path = path_of(
                path_of(path_of(f"{api}/namespaces", request.target.namespace), plural), owner.name
            )
            uid = (await _metadata(cluster, request, path)).get("uid")
            if uid and uid != owner.uid:
                return f"the uid that its owner, {owner.kind} {owner.name}, had"
            if len(self._current) >= _MAX_REMEMBERED:
                self._current.clear()
            if uid:
                self._current.add((request.caller, owner))
        return ""

    async def _plural(self, request: Request, cluster: Cluster, api: str, kind: str) -> str:
        """Empty for a kind that is not served or has no namespace."""
        if (cluster.name, api, kind) not in self._plurals:
            for each in (await read(cluster, request, api, JSON, ())).get("resources") or ():
                if "/" not in each["name"]:
                    self._plurals[cluster.name, api, each["kind"]] = (
                        each["name"] if each["namespaced"] else ""
                    )
        return self._plurals.get((cluster.name, api, kind), "")


async def _in_history(request: Request, former: Cluster, version: int) -> str:
    """Asks the old cluster's history whether the object had this version there, and then changed."""
    target = request.target
    if version <= 1:  # An apply at version 1 asks to create.
        return ""
    api = _api(target.group, target.version)
    space = api if target.resource == NAMESPACES else path_of(f"{api}/namespaces", target.namespace)
    collection = path_of(space, target.plural)
    last = await _metadata(former, request, path_of(collection, target.name))
    if revision(last.get("resourceVersion")) <= version:
        return ""
    then = await list_metadata(
        former,
        request,
        collection,
        fieldSelector=f"metadata.name={target.name}",
        resourceVersion=version,
        resourceVersionMatch="Exact",
    )
    return (
        "a resourceVersion that was outdated" if then and then[0]["resourceVersion"] == str(version) else ""
    )


def _api(group: str, version: str) -> str:
    return path_of(path_of("/apis", group) if group else "/api", version)


async def _metadata(cluster: Cluster, request: Request, path: str) -> Json:
    obj = await read(cluster, request, path, METADATA.encode(), (401, 403, 404))
    return dict(obj.get("metadata") or {})
