"""One replica: it connects an operator to the server, joins the others, and runs until it has left."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import TYPE_CHECKING, Any

from shoal.errors import ShoalError, first_error
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.kube.errors import Forbidden, KubeError
from shoal.kube.informer.watch import check_watchable
from shoal.kube.preflight import preflight
from shoal.kube.resources import Resource
from shoal.kube.selectors import labels_text
from shoal.kube.versions import until_moved
from shoal.report.words import some
from shoal.runtime import metrics
from shoal.runtime.api.arguments import label_of
from shoal.runtime.api.declarations import Watch
from shoal.runtime.api.kinds import Kind
from shoal.runtime.api.operator import Operator, declared_by
from shoal.runtime.cache.sources import Sources, resolve, resolve_related
from shoal.runtime.controller.controller import Controller
from shoal.runtime.controller.daemons import DaemonController
from shoal.runtime.controller.stalls import StallMonitor
from shoal.runtime.controller.timers import TimerController
from shoal.runtime.embedding import run_as_guest
from shoal.runtime.events import Recorder
from shoal.runtime.optional_kinds import OptionalKinds
from shoal.runtime.settings import Settings, chosen_filter
from shoal.runtime.share import Buckets
from shoal.runtime.stats import HANDOVER_BOUNDS
from shoal.runtime.wiring import Wiring
from shoal.server.event_loop import call_from_thread
from shoal.server.metrics import Families, Histogram, Scrape
from shoal.server.probes import check, probe_routes, serve_probes
from shoal.server.signals import on_stop_signal
from shoal.server.supervised import Restart
from shoal.sharding.coordinator import Coordinator
from shoal.sharding.metrics import member_metrics

if TYPE_CHECKING:
    from shoal.runtime.admission.webhook import Webhook

log = logging.getLogger(__name__)

_WIND_DOWN_SECONDS = 3.0
_RECHECK_SECONDS = 5.0

_Start = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]


class Manager:
    """Runs one replica of `operator` in your own event loop, as `shoal run` does. Use one at a time.

        settings = shoal.Settings(identity=os.environ["POD_NAME"], listen=("::", 8080))
        code = await shoal.Manager(operator, shoal.load_config(), settings).run_until_signal()

    A manager has no supervisor. Shoal kills the process if work outlasts the replica's Lease, so something must
    start the program again. It must not be a container's first process, which that signal cannot kill.

    Your logging, signal handlers and default executor stay yours. Shoal borrows SIGURG, to interrupt a reconcile
    that blocks the loop, only if the signal has no handler and the loop is on the main thread.
    """

    def __init__(
        self, operator: Operator, config: Config, settings: Settings, *, restarted: bool = False
    ) -> None:
        """A first start fails quickly if the server cannot be reached. With `restarted`, it waits instead."""
        self.operator = operator
        self._declared = declared_by(operator)
        self._settings = settings
        sharding = settings.sharding(operator)
        names = tuple(sorted(declaration.name for declaration in self._declared.controllers))
        self.shares_work = bool(names)
        """With only admission handlers there is nothing to share out."""
        self.coordinator = Coordinator(
            config, operator.name, settings.identity, sharding, names, settings.lease_seconds, restarted
        )
        self.coordinator.report(loading=True)
        self.gate = self.coordinator.gate
        self.client = Client(config, user_agent=f"shoal/{operator.name} ({settings.identity})")
        """The client that the reconcilers share. It is closed when `run` returns."""
        members = self.coordinator.count_members if chosen_filter(settings, operator) == "auto" else None
        self.sources = Sources(
            self.client, self.gate, operator.name, sharding, self._follow_controllers, members
        )
        self.sources.on_mislabelled = lambda resources: self.coordinator.report(mislabelled=resources)
        self.controllers: list[Controller] = []
        self._optional = OptionalKinds(self.sources, self.controllers, self._follow_gate)
        self._restarting = False
        self.drain_time = Histogram(HANDOVER_BOUNDS)
        self.load_time = Histogram(HANDOVER_BOUNDS)
        self._recorder = Recorder(self.client, self.gate, operator.name, settings.identity)
        self._webhook: Webhook | None = None
        if self._declared.has_webhook:
            from shoal.runtime.admission import webhook

            self._webhook = webhook.Webhook(operator, self.client, settings)
        self._restarted = restarted
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()
        self._starting = "starting"
        self._hooks_ran = False
        self._held = self.gate.held
        self._open = self.gate.open
        self._shutdowns = 0
        self._background: list[asyncio.Task[Any]] = []
        self._names: dict[str, Resource] = {}
        self._loading_since: float | None = None
        self._draining_since: float | None = None

    @property
    def problem(self) -> str:
        """Why this replica is not doing its share of the work; empty if it is."""
        if problem := self._starting or (self.coordinator.problem if self.controllers else ""):
            return problem
        if problem := self.webhook_problem:
            return problem
        for source in self.sources:
            if source.problem and not self._optional.is_removed(source):
                return self.explain(source.problem)
        # Buckets that arrive later must not take a working replica out of service.
        if self._held and not all(controller.ready for controller in self.controllers):
            return "filling its caches"
        return self._holdup() or next(filter(None, map(self._check, self._declared.readiness_checks)), "")

    def _check(self, check: Callable[[], object]) -> str:
        try:
            problem = check()
        except Exception as error:
            # Anyone may read /readyz, and an exception's text may hold a credential.
            log.error("the readiness check %s failed: %r", label_of(check), error)
            return f"the readiness check {label_of(check)} raised {type(error).__name__}"
        if isinstance(problem, ShoalError):
            return self.explain(problem)
        if problem is None or isinstance(problem, str):
            return problem or ""
        return f"the readiness check {label_of(check)} must return a reason or None, not {type(problem).__name__}"

    @property
    def webhook_problem(self) -> str:
        """Why this replica cannot answer admission requests; empty if it can, or has no handlers."""
        if self._webhook and not self._hooks_ran:
            return self._starting
        trouble = self._webhook.problem if self._webhook else ""
        return trouble if isinstance(trouble, str) else self.explain(trouble)

    @property
    def liveness_failure(self) -> str:
        """Why this replica needs a restart; empty if it is healthy."""
        if self.coordinator.stalled:
            return "the membership thread has stalled"
        return self._webhook.liveness_failure if self._webhook else ""

    def _overdue(self, bucket: int) -> bool:
        """Whether the handover of `bucket` has used up its grace period."""
        waited = monotonic() - (self._draining_since or math.inf)
        return bucket not in self.gate.open and waited >= self._settings.grace_seconds

    def _holdup(self) -> str:
        """Names the reconciles that delay a handover, during which their buckets get no other work."""
        late = [
            (key.lstrip("/"), controller.hang_advice)
            for controller in self.controllers
            for key, running in controller.finishing.items()
            if self._overdue(running.primary.entry.bucket)
        ]
        keys = some([key for key, _ in late], 5)
        return f"a handover is still waiting for the reconcile of {keys}. {late[0][1]}" if late else ""

    def _warn_of_holdup(self) -> None:
        if holdup := self._holdup():
            log.warning("%s", holdup)

    def explain(self, error: ShoalError) -> str:
        if isinstance(error, Forbidden) and " cannot " in str(error):
            printed = f'"shoal manifests {self._settings.file}" prints the role it needs.'
            return f"{str(error).rstrip('.')}. {self._settings.role_advice or printed}"
        return str(error)

    def stop(self) -> None:
        """Hands the buckets over, and ends `run`. It is safe in a signal handler, even if the loop is blocked."""
        self.coordinator.leave()
        self._loop.call_soon_threadsafe(self._stop.set)

    async def run_until_signal(self) -> int:
        """As `run`, for a whole process: SIGTERM and SIGINT stop it, and it returns the exit code."""
        on_stop_signal(self.stop)
        try:
            return 0 if await self.run() else 1
        except Exception as caught:
            if isinstance(error := first_error(caught), ShoalError):
                error.args = (self.explain(error),)
            raise

    async def run(self) -> bool:
        """Runs until `stop` is called or the task is cancelled, and then hands the buckets over.

        A second cancellation does not wait for the handover. It raises `Restart` when the replica needs a fresh
        start. It returns False if work outlasted the grace period: then end the process with `os._exit`.
        """
        try:
            return await run_as_guest(self._run(), self.stop, self.gate, self.controllers)
        finally:
            self._declared.running.clear()

    async def _run(self) -> bool:
        async with self.client, self._probes(), asyncio.TaskGroup() as tasks:
            background: list[asyncio.Task[Any]] = []

            def start(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
                background.append(tasks.create_task(work))
                return background[-1]

            stopping = start(self._stop.wait())
            starting = start(self._start(start))
            await asyncio.wait([stopping, starting], return_when="FIRST_COMPLETED")
            clean = True
            if starting.done() and not starting.cancelled() and not starting.exception():
                self.gate.on_change = lambda: call_from_thread(self._loop, self._follow_gate)
                start(self._recorder.run())
                start(self._optional.run({source: start(source.run()) for source in self.sources}))
                stalls = StallMonitor(self.controllers, self.coordinator.report, self._overdue, self._restart)
                start(stalls.run())
                start(self._follow_versions())
                member = start(self.coordinator.run()) if self.shares_work else None
                await stopping
                clean = member is None or await self._leave(member)
            self._declared.running.clear()
            for task in (starting, *self._background):
                task.cancel()
            if clean and self._background:
                await asyncio.wait(self._background, timeout=_WIND_DOWN_SECONDS)
            if clean and self._hooks_ran:
                await self._run_shutdown_hooks()
            for task in background:
                task.cancel()
        if self._restarting:
            raise Restart
        return clean

    async def _follow_versions(self) -> None:
        await until_moved(self.client, self._names, lambda: (source.problem for source in self.sources))
        self._restart()

    def _restart(self) -> None:
        """Leaves as on SIGTERM. The process then asks its supervisor to start it again."""
        self._restarting |= not self._stop.is_set()
        self.stop()

    def _probes(self) -> AbstractAsyncContextManager[None]:
        def collect() -> Families:
            name = self.operator.name
            yield from metrics.controller_metrics(name, self.controllers)
            # A webhook-only operator owns no buckets, so an alert on unowned ones would never end.
            if self.shares_work:
                yield from member_metrics(name, self.coordinator)
                yield from metrics.handover_metrics(name, self.drain_time, self.load_time)
                yield from metrics.cache_metrics(name, self.sources)

        # Liveness ignores the API server, since restarting every replica would not fix an outage.
        routes = probe_routes(Scrape(collect), lambda: self.problem, lambda: self.liveness_failure)
        if self._webhook:
            # A reconciler's problem hits all replicas at once, and must not empty the webhook's Service.
            routes["/readyz/webhook"] = check(lambda: self.webhook_problem)
        return serve_probes(self._settings.listen, routes)

    async def _start(self, start: _Start) -> None:
        if self._webhook:
            # The API server refuses writes until the handlers answer, so start them before the controllers.
            await preflight(self._webhook.connect, self._restarted, self._not_ready)
            await self._run_startup_hooks(start)
            start(self._webhook.run())
            await self._webhook.until_converting(lambda why: self._not_ready(str(why)))
            await self._outwait_refusals()
            await self._connect_controllers()
        else:
            await preflight(self._check_kinds, self._restarted, self._not_ready)
            await self._connect_controllers()
            await self._run_startup_hooks(start)
        self._starting = ""

    async def _outwait_refusals(self) -> None:
        """Waits for missing RBAC permissions, since exiting would take the admission handlers down too."""
        while True:
            try:
                return await preflight(self._check_kinds, True, self._not_ready)
            except KubeError as error:
                if (problem := self.explain(error)) != self._starting:
                    log.error("only the admission handlers run: %s", problem)
                self._not_ready(problem)
            await asyncio.sleep(_RECHECK_SECONDS)

    async def _connect_controllers(self) -> None:
        for declaration in self._declared.controllers:
            wiring = Wiring(
                self.operator.name,
                self._settings.identity,
                declaration,
                await resolve(self.client, declaration.kind),
                self.client,
                self.gate,
                self.sources,
                self._recorder,
            )
            await wiring.connect()
            self.coordinator.select(declaration.name, wiring.resource, declaration.labels, declaration.fields)
            self.controllers.append(self._controller_for(wiring))
            self._declared.running[declaration.name] = self.controllers[-1]
        for controller in self.controllers:
            controller.wait_for_finalizers([each.wiring for each in self.controllers])

    def _controller_for(self, wiring: Wiring) -> Controller:
        declaration = wiring.declaration
        if declaration.daemon:
            return DaemonController(wiring, self.explain)
        kind = TimerController if declaration.every else Controller
        return kind(wiring, declaration.concurrency or self._settings.concurrency, self.explain)

    async def _run_startup_hooks(self, start: _Start) -> None:
        self._starting = "running start-up hooks"
        for hook in self._declared.startup_hooks:
            try:
                await _call(hook)
            except Exception as error:
                raise ShoalError(f"the start-up hook {label_of(hook)} failed: {error!r}") from error
        self._starting, self._hooks_ran = "starting", True
        self._background = [start(function()) for function in self._declared.background_tasks]

    def _not_ready(self, problem: str) -> None:
        self._starting = problem

    async def _check_kinds(self) -> None:
        for declaration in self._declared.controllers:
            await self._check_kind(declaration.kind, declaration.labels, declaration.fields)
            for each in declaration.related:
                selectors = (labels_text(each.labels), each.fields) if isinstance(each, Watch) else ("", "")
                if await resolve_related(self.client, each):
                    await self._check_kind(each.kind, *selectors, optional=each.optional)

    async def _check_kind(self, kind: Kind, labels: str, fields: str, optional: bool = False) -> None:
        resource = await resolve(self.client, kind)
        # An optional kind follows a change of version without a restart.
        if isinstance(kind, str) and not optional:
            self._names[kind] = resource
        for query in self.sources.queries(resource, labels, fields):
            await check_watchable(self.client, query)

    async def _leave(self, member: asyncio.Task[None]) -> bool:
        deadline = monotonic() + self._settings.grace_seconds
        while not member.done() and self.gate.busy() and monotonic() < deadline:
            await asyncio.wait([member], timeout=0.05)
        for controller in self.controllers:
            for key, running in controller.running.items():
                log.warning("cancelling %s on %s: the grace period is over", controller.name, key.lstrip("/"))
                running.cancel()
        await asyncio.wait([member], timeout=_WIND_DOWN_SECONDS)
        if not member.done():
            log.warning("stopping without handing every bucket over; the others will take them")
        return not any(controller.running for controller in self.controllers)

    async def _run_shutdown_hooks(self) -> None:
        for hook in reversed(self._declared.shutdown_hooks):
            try:
                await _call(hook)
            except Exception:
                log.exception("the shutdown hook %s failed", label_of(hook))

    def _follow_gate(self) -> None:
        held, now = self.gate.held, monotonic()
        if len(self.gate.open) < len(held):
            if self._draining_since is None:
                self._draining_since = now
                self._loop.call_later(self._settings.grace_seconds + 0.1, self._warn_of_holdup)
        elif self._draining_since:
            self.drain_time.observe(now - self._draining_since)
            self._draining_since = None
        if reset := self._shutdowns != (shutdowns := self.gate.shutdowns):
            self._shutdowns = shutdowns
            for unsharded in self.sources.unsharded.values():
                unsharded.informers.relist()
        if held != self._held:
            log.info("holding %d buckets", len(held))
            if held.items() - self._held.items():
                self._loading_since = self._loading_since or now
            self._held = held
        self._recorder.cancellation.follow_gate()
        for source in self.sources.sharded.values():
            source.follow(held, self.coordinator.mislabelled)
        self._follow_controllers()
        before, self._open = self._open, self.gate.open
        if reset or before != self._open:
            self._announce(before, self._open)

    def _announce(self, before: Mapping[int, int], now: Mapping[int, int]) -> None:
        gained = frozenset(bucket for bucket, _ in now.items() - before.items())
        lost = frozenset(bucket for bucket, _ in before.items() - now.items())
        for hook in self._declared.bucket_hooks:
            try:
                hook(Buckets(frozenset(now), gained, lost, self._shutdowns, self.operator.by))
            except Exception:
                log.exception("the hook %s failed", label_of(hook))

    def _follow_controllers(self) -> None:
        for controller in self.controllers:
            controller.follow(self._held)
        if self._loading_since and all(len(c.ready) == len(self._held) for c in self.controllers):
            self.load_time.observe(monotonic() - self._loading_since)
            self._loading_since = None
            self.coordinator.report(loading=False)


async def _call(hook: Callable[[], Any]) -> None:
    result = hook() if inspect.iscoroutinefunction(hook) else await asyncio.to_thread(hook)
    if inspect.isawaitable(result):
        await result
