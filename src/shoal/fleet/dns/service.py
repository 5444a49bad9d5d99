"""The DNS server's process."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from shoal.errors import InputError
from shoal.fleet.dns.authority import Authority
from shoal.fleet.dns.inside import APEX, ClustersetZone
from shoal.fleet.dns.listeners import Listeners
from shoal.fleet.dns.metrics import dns_metrics
from shoal.fleet.dns.outside import ExternalZone
from shoal.fleet.dns.rate_limit import RateLimiter
from shoal.fleet.dns.records import text_of
from shoal.fleet.dns.settings import Settings
from shoal.fleet.dns.sources import HubSource, MemberSource, ZoneSource
from shoal.fleet.dns.state import StateFile
from shoal.fleet.dns.subnets import SubnetMap, load_subnets
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.kube.informer.informer import Informer, Informers
from shoal.server.event_loop import background_tasks
from shoal.server.metrics import Scrape
from shoal.server.probes import probe_routes, serve_probes
from shoal.server.signals import ticks

log = logging.getLogger(__name__)

_CHORE_SECONDS = 2.0


async def serve(config: Config, settings: Settings, stop: asyncio.Event) -> None:
    async with Client(config, user_agent="shoal-fleet-dns") as client, background_tasks() as tasks:
        await _run(client, settings, tasks, stop)


async def _run(client: Client, settings: Settings, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
    zone, stamp = text_of(settings.apex), _stamp(settings.subnet_file)
    source: ZoneSource
    if settings.apex == APEX:
        source = MemberSource(ClustersetZone(settings.ttl))
    else:
        source = HubSource(ExternalZone(settings.ttl, settings.min_addresses), tasks, settings.check_interval)
    subnets = load_subnets(settings.subnet_file, settings.subnet_flags)
    limiter = RateLimiter(settings.rate_limit) if settings.rate_limit else None
    authority = Authority(settings.apex, source.zone, settings.nameservers, subnets, settings.ttl, limiter)
    _use(subnets, authority, source)
    state = None if settings.state is None else StateFile(settings.state, zone, source)
    if state and state.restore():
        authority.loaded = True
        log.info("restored %d services from %s", source.zone.services, settings.state)
    informers = Informers(Informer(client, query, sink) for query, sink in source.sinks)
    listeners = Listeners(authority, *settings.listen)

    def unready() -> str:
        # Readiness ignores the API server's health, or its outage would take every replica out at once.
        return "" if authority.loaded else str(informers.problem or "loading")

    scrape = Scrape(lambda: dns_metrics(listeners, source, informers.synced and not informers.problem))
    async with listeners, serve_probes(settings.metrics_listen, probe_routes(scrape, unready)):
        log.info("serving %s on %s:%d", zone, settings.listen[0], listeners.port)
        tasks.create_task(informers.run())
        tasks.create_task(_load(informers, authority, source))
        async for _ in ticks(_CHORE_SECONDS, stop):
            # Save only a full list: after a restart, half of one would pass for the whole zone.
            if state and authority.loaded:
                await state.save()
            if stamp != (stamp := _stamp(settings.subnet_file)):
                await _reload(settings, authority, source)


async def _load(informers: Informers, authority: Authority, source: ZoneSource) -> None:
    await informers.until_synced()
    authority.loaded = True
    log.info("loaded %d services", source.zone.services)


def _stamp(file: str | None) -> object:
    with suppress(OSError):
        if file is not None:
            found = Path(file).stat()
            return found.st_ino, found.st_ctime_ns, found.st_size
    return None


async def _reload(settings: Settings, authority: Authority, source: ZoneSource) -> None:
    try:
        subnets = await asyncio.to_thread(load_subnets, settings.subnet_file, settings.subnet_flags)
    except InputError as error:
        log.warning("%s; still using the previous subnet map", error)
    else:
        _use(subnets, authority, source)
        log.info("loaded a new subnet map")


def _use(subnets: SubnetMap, authority: Authority, source: ZoneSource) -> None:
    authority.subnets = subnets
    if isinstance(source, HubSource):
        source.map_places(subnets.places)
