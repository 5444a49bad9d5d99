"""Reaching every API server of a cluster. Each learns of an admission policy on its own, a second or so late."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import datetime

from shoal.errors import ShoalError
from shoal.gateway.moving.side import Side
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.kube.config.proxy import parse_address
from shoal.kube.errors import Forbidden, NotFound, Unreachable
from shoal.kube.resources import LEASES

_IDENTITIES = "apiserver.kubernetes.io/identity=kube-apiserver"
_STALE_SECONDS = 30
"""An API server renews its Lease every 10 s. The Lease outlives it by an hour."""
_TRIES_FOR_EACH = 20
_START = re.compile(rb"^process_start_time_seconds (\S+)", re.MULTILINE)


async def on_every_server(
    side: Side, urls: Sequence[str], check: Callable[[Side], Awaitable[None]] | None = None
) -> None:
    """Runs `check` on new connections, to the context's address and to `urls`, until each server has had one."""
    wanted = await _count(side)
    config = side.client.config
    name = config.tls_server_name or config.address.host
    addresses = filter(None, (parse_address(url, "https") for url in urls))
    configs = [config, *(replace(config, address=address, tls_server_name=name) for address in addresses)]
    reached: set[bytes] = set()

    async def visit(each: Config) -> None:
        async with Client(each, user_agent="shoal-move") as client:
            server = await _identity(client)
            if server in reached:
                return
            if check:
                await check(replace(side, client=client))
            # A connection that broke meanwhile may have been replaced by one to another server.
            if wanted == 1 or server == await _identity(client):
                reached.add(server)

    for _ in range(_TRIES_FOR_EACH * wanted):
        for each in configs:
            try:
                await visit(each)
            except Unreachable:
                # One of `urls` may have been taken out of service. Then the count decides.
                if each is config:
                    raise
        if len(reached) >= wanted:
            return
    raise ShoalError(
        f"{side.name} has {wanted} API servers, and only {len(reached)} could be reached, so a freeze cannot be "
        f"proved on all. Give each one's own address: --api-server {side.name}=URL"
    )


async def _count(side: Side) -> int:
    leases = await side.client.list(LEASES, "kube-system", labels=_IDENTITIES)
    times = [
        datetime.fromisoformat(t).timestamp() for lease in leases if (t := lease["spec"].get("renewTime"))
    ]
    return max(1, sum(max(times) - time < _STALE_SECONDS for time in times))


async def _identity(client: Client) -> bytes:
    """When the server started, to a hundredth of a second. Failing that, its address."""
    try:
        found = _START.search(await client.call("get", "/metrics/slis", "/metrics/slis", accept="text/plain"))
    except (Forbidden, NotFound):
        found = None
    return found[1] if found else client.config.server.encode()
