"""The collector's process: one loop that serves, judges and writes."""

import asyncio
import logging
import time
from functools import partial

import msgspec
from aiohttp import web

from shoal.kube.client import Client, Query
from shoal.kube.config.kubeconfig import Config
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Store
from shoal.kube.resources import NODES
from shoal.mesh import reports
from shoal.mesh.collector.coverage import AgentLiveness, coverage_of
from shoal.mesh.collector.daemonset import DAEMONSETS, Placement
from shoal.mesh.collector.findings import VerdictDebouncer
from shoal.mesh.collector.intake import Intake, LogRateLimiter
from shoal.mesh.collector.key_secret import keys_in_secret
from shoal.mesh.collector.metrics import collector_metrics, verdict_metrics
from shoal.mesh.collector.nodes import Nodes
from shoal.mesh.collector.settings import Settings
from shoal.mesh.collector.writer import Writer
from shoal.mesh.heatmap.routes import routes as heat_map
from shoal.mesh.judge import Judge
from shoal.mesh.keys import KeyFile, Keys
from shoal.mesh.verdict import Verdict
from shoal.net.server import Handler, Server
from shoal.server.event_loop import background_tasks
from shoal.server.metrics import Families, Scrape
from shoal.server.probes import Route, probe_routes, serve_probes

log = logging.getLogger(__name__)

_KEY_SECONDS = 1.0
_GLANCE_SECONDS = 0.1


class Collector:
    def __init__(self, client: Client, settings: Settings, keys: Keys | None = None) -> None:
        self.verdict = Verdict()
        self.verdict_seconds = 0.0
        self.strangers = 0
        """How many reports named a Node that does not exist."""
        self._log_limiter = LogRateLimiter()
        self._settings = settings
        self._client = client
        self._judge = Judge(settings.grace)
        self._liveness = AgentLiveness()
        self._nodes = Nodes(settings.zone_label, settings.rack_label)
        self._informer = Informer(client, Query(NODES), self._nodes)
        self._placed: int | None = None
        self._keys = KeyFile(settings.key_file, keys)
        self.intake = Intake(self._keys, self._hear, lambda: self._placed is not None)
        self.writer = Writer(client, self._nodes, settings)

    async def run(self, stop: asyncio.Event) -> None:
        settings = self._settings
        probes = probe_routes(Scrape(self._metrics), self._problem)
        routes: dict[tuple[str, str], Handler] = {
            **heat_map(self._judge, lambda: self.verdict),
            ("POST", reports.PATH): self.intake.handle,
            **{("GET", path): _handler(route) for path, route in probes.items()},
        }
        server = Server(routes, settings.host, settings.port, max_body=reports.MAX_BYTES)
        async with server, serve_probes(settings.metrics_listen, probes), background_tasks() as tasks:
            log.info("listening on %s:%d", settings.host, server.port)
            work = [self._informer.run, self._keep_judging, self._keep_keys]
            if settings.daemonset:
                work.append(partial(self._follow_daemonset, *settings.daemonset))
            if not settings.read_only:
                work.append(self.writer.run)
            for each in work:
                tasks.create_task(each())
            await stop.wait()
            await self.writer.hand_over()

    async def _follow_daemonset(self, namespace: str, name: str) -> None:
        def synced() -> None:
            if informer.synced and not store.items:
                log.warning("--daemonset: there is no DaemonSet %s in namespace %s", name, namespace)

        store = Store[Placement](
            lambda _, raw, __: Placement.of(msgspec.json.decode(raw)),
            lambda _, __, placement: self._nodes.place_agents(placement),
        )
        query = Query(DAEMONSETS, namespace, fields=f"metadata.name={name}")
        informer = Informer(self._client, query, store, on_synced=synced)
        await informer.run()

    def _metrics(self) -> Families:
        yield from verdict_metrics(self.verdict)
        yield from collector_metrics(self.intake, self.writer, self.strangers, self.verdict_seconds)

    def _hear(self, report: reports.Report) -> reports.Reply:
        now = time.monotonic()
        if report.node in self._nodes.places:
            self._liveness.note(report, now)
        else:
            self.strangers += 1
            if self._log_limiter.due("stranger"):
                log.warning(
                    "ignored a report from %r: no Node has that name (see the agent's --node)", report.node
                )
        return self._judge.hear(report, now)

    async def _keep_judging(self) -> None:
        nodes, debouncer = self._nodes, VerdictDebouncer()
        while not nodes.listed:
            await asyncio.sleep(_GLANCE_SECONDS)
        self._check_labels()
        while True:
            now = time.monotonic()
            if self._placed != nodes.moves:
                marked = {name for name, it in nodes.conditions.items() if it.status == "True"}
                self._judge.set_places(nodes.places, marked)
                self._placed = nodes.moves
            self.verdict = self._judge.verdict(now)
            coverage = coverage_of(self.verdict.nodes, self._liveness.heard(now))
            self.writer.offer(debouncer.update(self.verdict, coverage, now, self._liveness.beat))
            self.verdict_seconds = time.monotonic() - now
            # Short of CPU, judge less often: a late verdict does less harm than reports that time out.
            await asyncio.sleep(3 * self.verdict_seconds)
            # The period may shrink meanwhile, with the first report.
            while (left := now + self._judge.period - time.monotonic()) > 0.001:
                await asyncio.sleep(min(left, _GLANCE_SECONDS))

    def _check_labels(self) -> None:
        places, settings = self._nodes.places.values(), self._settings
        log.info("listed %d Nodes", len(places))
        if places and not any(place.zone for place in places):
            log.warning("--zone-label: no Node has the label %s", settings.zone_label)
        if places and settings.rack_label and not any(place.rack for place in places):
            log.warning("--rack-label: no Node has the label %s", settings.rack_label)

    async def _keep_keys(self) -> None:
        while True:
            await asyncio.sleep(_KEY_SECONDS)
            self._keys.refresh()

    def _problem(self) -> str:
        # Once it has listed, a collector stays ready without the API server: a verdict matters most then.
        return str(self._informer.problem or "listing the Nodes") if self._placed is None else ""


def _handler(route: Route) -> Handler:
    async def handle(_: web.BaseRequest) -> web.Response:
        answer = route()
        return web.Response(
            status=answer.status, body=answer.body, headers={"Content-Type": answer.content_type}
        )

    return handle


async def serve(config: Config, settings: Settings, stop: asyncio.Event) -> None:
    # aiohttp logs a traceback for every request that is not HTTP.
    logging.getLogger("aiohttp.server").addFilter(LogRateLimiter())
    async with Client(config, user_agent="shoal-mesh-collector", timeout=20) as client:
        # The kubelet takes up to a minute or two to show a new key in the file.
        keys = await keys_in_secret(client, *settings.key_secret) if settings.key_secret else None
        await Collector(client, settings, keys).run(stop)
