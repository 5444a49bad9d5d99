"""The gateway's process."""

import asyncio
import ctypes
import logging
import sys
from contextlib import AsyncExitStack

from shoal.gateway.dispatch import Dispatcher
from shoal.gateway.following.follower import Follower
from shoal.gateway.routes.cluster_pool import ClusterPool
from shoal.gateway.routes.namespace_map import NamespaceMap
from shoal.kube.certificate import Certificate
from shoal.net.listening import ARRIVAL_SECONDS, listen
from shoal.proxy.front import Frontend
from shoal.server.metrics import Families, Scrape, family, single
from shoal.server.probes import probe_routes, serve_probes
from shoal.server.signals import ticks

log = logging.getLogger(__name__)

GRACE_SECONDS = 5.0
_RENEW_SECONDS = 2.0
_MAX_JSON_DEPTH = 10_000
"""The API server's limit. Only a broadcast write needs it, because that decodes a whole object."""


async def serve(
    namespaces: NamespaceMap,
    pool: ClusterPool,
    follower: Follower | None,
    certificate: Certificate,
    address: tuple[str, int],
    metrics_listen: tuple[str, int] | None,
    stop: asyncio.Event,
) -> None:
    sys.setrecursionlimit(_MAX_JSON_DEPTH + 500)
    dispatcher = Dispatcher(namespaces, pool.of(namespaces))
    front = Frontend(dispatcher.answer)
    async with AsyncExitStack() as stack:
        stack.callback(pool.close)
        if follower:
            await stack.enter_async_context(follower.following(dispatcher, address))
        routes = probe_routes(Scrape(lambda: _metrics(front, pool, follower)))
        await stack.enter_async_context(serve_probes(metrics_listen, routes))
        host, port = address
        certificate.context.set_alpn_protocols(["http/1.1"])
        listener = await listen(front.accept, host, port, certificate.context, ARRIVAL_SECONDS)
        stack.push_async_callback(front.stop, GRACE_SECONDS)
        stack.callback(listener.close)
        port = listener.sockets[0].getsockname()[1]
        log.info("serving %s on %s:%d", ", ".join(dispatcher.namespaces.contexts), host, port)
        stalls = 0
        async for _ in ticks(_RENEW_SECONDS, stop):
            certificate.renew()
            if front.stalls > stalls:
                stalls = front.stalls
                # glibc keeps freed buffers for reuse, so those of disconnected callers would stay resident.
                if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                    trim(0)


def _metrics(front: Frontend, pool: ClusterPool, follower: Follower | None) -> Families:
    """These are served on their own port, because every path on the main port belongs to a cluster."""
    yield family("shoal_gateway_requests_total", "Finished requests.", ["code"], front.answered)
    failures = {cluster.name: cluster.failures for cluster in pool.loaded.values()}
    yield family(
        "shoal_gateway_cluster_failures_total", "Calls that got no whole answer.", ["cluster"], failures
    )
    yield single("shoal_gateway_connections", "Callers' connections.", len(front.connections))
    if follower:
        generation, stale = follower.document.generation, int(bool(follower.problem))
        yield single("shoal_gateway_map_generation", "The generation of the map in use.", generation)
        yield single("shoal_gateway_map_stale", "1 while the stored map cannot be read or used.", stale)
