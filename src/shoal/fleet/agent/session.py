"""The agent's work for one hub, under one account. A rejoin to another ends it, and starts the next."""

import msgspec

from shoal import Manager, Operator, Settings
from shoal.fleet import names
from shoal.fleet.agent.cluster_status import ClusterStatusReporter
from shoal.fleet.agent.credential import Credential, CredentialManager
from shoal.fleet.agent.heartbeat import Heartbeat
from shoal.fleet.agent.holdings import HoldingsReporter
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.reconciler import AssignmentReconciler
from shoal.fleet.agent.services import Services
from shoal.fleet.assignment import Assignment
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.server.event_loop import background_tasks

OPERATOR = "fleet-agent"
_LEAST_TIMEOUT = 3.0
_BEAT_TIMEOUT = 8.0


class Flags(msgspec.Struct, frozen=True):
    replica: Settings
    heartbeat_seconds: float
    report_seconds: float
    renew_seconds: float
    check_seconds: float | None


class Session:
    def __init__(
        self, flags: Flags, member: Member, auth: CredentialManager, credential: Credential, hub: Config
    ) -> None:
        self._reconciler = AssignmentReconciler(member)
        operator = Operator(OPERATOR, namespaces=[hub.namespace], filter="client")
        operator.reconcile(Assignment, name="assignments", on_delete=self._assignment_deleted)(
            self._reconciler.reconcile
        )
        # With `restarted`, the manager waits for a hub that is down instead of failing.
        self.manager = Manager(operator, hub, flags.replica, restarted=True)
        self._flags, self._member, self._auth, self._credential = flags, member, auth, credential
        # The heartbeat has its own connections, so that a backlog of Assignments cannot delay it.
        agent = f"shoal/{OPERATOR} ({flags.replica.identity})"
        patience = min(max(flags.heartbeat_seconds, _LEAST_TIMEOUT), _BEAT_TIMEOUT)
        self._own_member = Client(member.client.config, user_agent=agent, timeout=patience)
        self._own_hub = Client(hub, user_agent=agent, timeout=_BEAT_TIMEOUT)
        cluster = credential.cluster
        self._holdings = HoldingsReporter(member, self.manager.client, cluster)
        self._services_hub = Client(hub, user_agent=agent)
        self._services = services = Services(
            member, self._services_hub, cluster, poll=flags.heartbeat_seconds, check=flags.check_seconds
        )
        checks = flags.check_seconds is not None
        cluster_status = ClusterStatusReporter(
            member,
            self._own_hub,
            cluster,
            flags.report_seconds,
            checks,
            lambda: services.exporting,
            lambda: (auth.current or credential).token,
        )
        self._heartbeat = Heartbeat(
            self._own_member, self._own_hub, cluster, flags.heartbeat_seconds, self._holdings, cluster_status
        )
        operator.background(self._beat)
        operator.readiness_check(lambda: str(member.informers.problem or "") or self._heartbeat.problem)
        operator.on_buckets_changed(services.buckets_changed)
        namespace = names.member_namespace(cluster)
        member.wake = lambda name: operator.enqueue("assignments", f"{namespace}/{name}")

    async def run(self) -> bool:
        async with self._own_member, self._own_hub, self._services_hub, background_tasks() as tasks:
            # The operator's own tasks wait for the hub to answer, and these must not.
            tasks.create_task(self._serve())
            tasks.create_task(self._stop_when_replaced())
            longest = self._flags.renew_seconds
            tasks.create_task(self._auth.keep_renewing(self._own_hub, self._credential, longest))
            return await self.manager.run()

    async def _beat(self) -> None:
        """Heartbeats start only once the agent can read its Assignments, and knows what its member holds."""
        await self._member.informers.until_synced()
        await self._heartbeat.run()

    async def _serve(self) -> None:
        """Starts without the hub, since imports must follow the member's own endpoints even then."""
        await self._member.informers.until_synced()
        await self._services.run()

    async def _stop_when_replaced(self) -> None:
        await self._auth.replaced(self._credential)
        self.manager.stop()

    def _assignment_deleted(self, key: str) -> None:
        name = key.partition("/")[2]
        self._reconciler.forget(name)
        if self._holdings.holds(name):
            self._heartbeat.doubt()
