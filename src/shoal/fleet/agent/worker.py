"""The process that runs `shoal fleet agent`."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from shoal import Settings
from shoal.errors import InputError, ShoalError, first_error
from shoal.fleet import names
from shoal.fleet.agent.claiming import claim
from shoal.fleet.agent.credential import WHERE, Credential, CredentialManager
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.session import OPERATOR, Flags, Session
from shoal.kube.client import Client, Query
from shoal.kube.config.kubeconfig import load_config
from shoal.kube.errors import CredentialError, KubeError
from shoal.kube.informer.watch import check_watchable
from shoal.kube.preflight import preflight
from shoal.kube.resources import PODS
from shoal.server.event_loop import background_tasks
from shoal.server.metrics import Scrape
from shoal.server.probes import probe_routes, serve_probes
from shoal.server.signals import on_stop_signal
from shoal.server.supervised import run_supervised

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_LISTING_SECONDS = 1.0
_CLAIM_SECONDS = 8.0
_JOIN = 'Run "shoal fleet join" for this member'


class Agent:
    """Runs one session after another, as the credential comes, changes and goes."""

    def __init__(self, flags: Flags, client: Client) -> None:
        self._flags = flags
        self._client = client
        self._auth = CredentialManager(client)
        self._loop = asyncio.get_running_loop()
        self._stopping = asyncio.Event()
        self._session: Session | None = None
        self._said = ""

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._loop.call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        self._stopping.set()
        if self._session:
            self._session.manager.stop()

    async def run(self) -> None:
        async with background_tasks() as tasks:
            member = Member(self._client, tasks.create_task, grace=2 * self._flags.heartbeat_seconds)
            tasks.create_task(self._auth.informer.run())
            while not self._stopping.is_set():
                await self._serve(member, self._auth.current)

    async def _serve(self, member: Member, credential: Credential | None) -> None:
        if credential is None:
            if not self._auth.informer.synced:
                return await self._pause(None, _LISTING_SECONDS)
            self._say(f"waiting: {WHERE} does not exist. {_JOIN}")
            return await self._pause(None, None)
        try:
            hub = self._auth.config(credential)
        except (InputError, CredentialError) as error:
            self._say(f"waiting: {WHERE} is of no use: {error}. {_JOIN} again")
            return await self._pause(credential)
        if credential.printed:
            try:
                async with Client(hub, user_agent=f"shoal/{OPERATOR}", timeout=_CLAIM_SECONDS) as client:
                    await claim(self._client, client, credential)
            except ShoalError as error:
                self._say(f"waiting: cannot finish joining {credential.server}: {error}")
                return await self._pause(credential)
        try:
            self._session = Session(self._flags, member, self._auth, credential, hub)
            if not await self._session.run() and not self._stopping.is_set():
                raise RuntimeError("work for the previous hub is still running")
            self._said = ""
        except Exception as caught:
            if not isinstance(refusal := first_error(caught), KubeError):
                raise
            self._say(
                f"waiting: the hub {credential.server} refuses {credential.cluster}: {refusal}. {_JOIN} again"
            )
            await self._pause(credential)
        finally:
            self._session, member.wake = None, lambda name: None

    async def _pause(self, credential: Credential | None, most: float | None = _RETRY_SECONDS) -> None:
        async with _probes(self._flags.replica, self._why_waiting), background_tasks() as tasks:
            waits = map(tasks.create_task, (self._auth.replaced(credential), self._stopping.wait()))
            await asyncio.wait(list(waits), timeout=most, return_when="FIRST_COMPLETED")

    def _why_waiting(self) -> str:
        return str(self._auth.informer.problem or self._said)

    def _say(self, problem: str) -> None:
        if problem != self._said:
            log.warning("%s", problem)
        self._said = problem


def _probes(settings: Settings, problem: Callable[[], str]) -> AbstractAsyncContextManager[object]:
    """Probes between sessions: healthy, since a restart would not end the wait, but never ready."""
    return serve_probes(settings.listen, probe_routes(Scrape(), lambda: problem() or "starting"))


async def _run(flags: Flags, restarted: bool) -> int:
    settings = flags.replica
    config = load_config(settings.kubeconfig, settings.context, names.AGENT_NAMESPACE)
    async with Client(config, user_agent=f"shoal/{OPERATOR} ({settings.identity})") as client:
        problems = [""]
        async with _probes(settings, lambda: problems[-1]):
            await preflight(lambda: check_watchable(client, Query(PODS)), restarted, problems.append)
        agent = Agent(flags, client)
        on_stop_signal(agent.stop)
        await agent.run()
    return 0


if __name__ == "__main__":
    run_supervised(Flags, _run)
