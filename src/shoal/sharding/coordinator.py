"""Runs the ownership protocol against the API server.

It has its own thread, event loop and connections, so that neither a busy client nor a reconciler that
blocks can keep the Lease from being renewed.
"""

import asyncio
import logging
import re
import secrets
import threading
import time
from contextlib import suppress

from shoal.errors import InputError, first_error
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.kube.resources import Resource
from shoal.kube.throttling import on_throttle
from shoal.report.words import some
from shoal.server.event_loop import background_tasks, call_from_thread, new_loop
from shoal.sharding.census import CensusTaker
from shoal.sharding.gate import Gate
from shoal.sharding.lease_client import LeaseClient
from shoal.sharding.member_notes import Notes
from shoal.sharding.ordinals import OrdinalRoster
from shoal.sharding.protocol import Protocol
from shoal.sharding.rollout import revision_of, stands_by, unready_peer
from shoal.sharding.selection import Selections, selection_of
from shoal.sharding.survey import Survey
from shoal.sharding.table import ShardingConfig
from shoal.sharding.watchdog import clock, kill_timer

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(
        self,
        config: Config,
        operator: str,
        name: str,
        sharding: ShardingConfig,
        controllers: tuple[str, ...],
        seconds: int = 15,
        patient: bool = False,
    ) -> None:
        """A `patient` member waits out even a failure at start-up."""
        if sharding.membership == "statefulset" and not re.fullmatch(r".+-\d+", name):
            raise InputError(
                f'--membership statefulset needs the pod\'s name as identity, like web-0, not "{name}"'
            )
        self.gate = Gate(clock, kill_timer())
        self.mislabelled: frozenset[str] = frozenset()
        """What any member in the table reports as mislabelled. `gate.on_change` is called when it changes."""
        self._reporting = threading.Lock()
        self._config = config
        self._operator = operator
        self._name = name
        self._seconds = seconds
        self._scope = sharding.scope
        self._may_roll = sharding.membership == "lease" and revision_of(name) is not None
        self._selections: Selections = {}
        self._survey: Survey | None = None
        self.protocol = Protocol(
            operator=operator,
            namespace=config.namespace,
            name=name,
            process=secrets.token_hex(6),
            sharding=sharding,
            controllers=controllers,
            selections=self._selections,
            seconds=seconds,
            gate=self.gate,
            wall_ms=lambda: time.time_ns() // 1_000_000,
            stopped=lambda why: log.warning("dropped all buckets, because %s; joining again", why),
        )
        self._view = self.protocol.view
        self._roster = self.protocol.roster
        self._loop = new_loop()
        self._wake = asyncio.Event()
        self._abandoned = False
        self._stepped_at: float | None = None
        self._leases: LeaseClient | None = None
        self._patient = patient
        self.gate.on_drained = self._wake_up

    def select(self, controller: str, resource: Resource, labels: str = "", fields: str = "") -> None:
        """Says which objects a controller reconciles. Call it for each one, before `run`."""
        self._selections[controller] = selection_of(resource, labels, fields)

    @property
    def problem(self) -> str:
        """Why this replica is not ready to do its share; empty if it is."""
        if self.protocol.leaving:
            return "stopping"
        surveying = self._survey.problem if self._survey else ""
        if self.protocol.joined:
            blocked = "" if self.protocol.installs.blind else surveying
            return "" if self.gate.held else self.protocol.waiting or blocked or self._held_back()
        if self.protocol.successor:
            return ""  # Report ready, or a rolling update would never stop the old members.
        failure = self._leases.failure if self._leases else ""
        return self.protocol.waiting or failure or surveying or "joining"

    @property
    def standing_by(self) -> bool:
        """Whether this replica has joined in a rolling update, and waits to inherit a share."""
        table = self.protocol.table
        member = self.protocol.joined and not self.protocol.leaving
        return member and table is not None and stands_by(table, self._name)

    def _held_back(self) -> str:
        """Being ready stops an old pod. That must wait until the new pods have shown that they bear their load."""
        table = self.protocol.table
        peer = unready_peer(table, self._name) if table and self.standing_by else ""
        return peer and f"waiting for {peer} to fill its caches, before another old replica is stopped"

    @property
    def stalled(self) -> bool:
        return (
            self._stepped_at is not None
            and not self.protocol.left
            and clock() - self._stepped_at > self._seconds
        )

    async def run(self) -> None:
        """Runs until the member has left. Raises if it cannot start, which means a misconfiguration."""
        caller = asyncio.get_running_loop()
        ended: asyncio.Future[None] = caller.create_future()

        def finish(error: BaseException | None) -> None:
            if not ended.done():
                ended.set_exception(error) if error else ended.set_result(None)

        def main() -> None:
            error: BaseException | None = None
            try:
                self._loop.run_until_complete(self._run())
            except BaseException as caught:
                error = first_error(caught)
            call_from_thread(caller, lambda: finish(error))

        threading.Thread(target=main, name="shoal-coordinator", daemon=True).start()
        try:
            await ended
        finally:
            self._abandoned = True
            self._wake_up()

    def leave(self) -> None:
        """Starts no more work, and hands each bucket over once its work has ended. Safe in a signal handler."""
        self.protocol.leaving = True
        self._wake_up()

    def count_members(self) -> int:
        table = self.protocol.table
        return len(table.members) if table else 0

    def report(
        self,
        stuck: tuple[str, ...] | None = None,
        mislabelled: tuple[str, ...] | None = None,
        loading: bool | None = None,
    ) -> None:
        """Publishes notes in this member's table entry, from any thread. None leaves a field as it is."""
        with self._reporting:
            before = self.protocol.notes
            self.protocol.notes = Notes(
                before.stuck if stuck is None else stuck,
                before.mislabelled if mislabelled is None else mislabelled,
                before.loading if loading is None else loading and self._may_roll,
            )
            if self.protocol.notes != before:
                self._wake_up()

    def _follow_notes(self) -> None:
        table = self.protocol.table
        if (mislabelled := table.mislabelled if table else frozenset()) != self.mislabelled:
            self.mislabelled = mislabelled
            self.gate.on_change()

    def _wake_up(self) -> None:
        self._loop.call_soon_threadsafe(self._wake.set)

    async def _run(self) -> None:
        agent = f"shoal/{self._operator} ({self._name})"
        on_throttle.set(self._wait_briefly)
        async with (
            Client(self._config, user_agent=agent, timeout=self._seconds / 5) as client,
            background_tasks() as tasks,
        ):
            start = tasks.create_task
            census = None
            if isinstance(self._roster, OrdinalRoster):
                census = CensusTaker(
                    client, self._config.namespace, self._operator, self._name, self._roster, self._wake.set
                )
                start(census.run())
            leases = self._leases = LeaseClient(
                client, self._operator, self._view, self._seconds, self._wake.set
            )
            follower = start(leases.follow())
            installs = self.protocol.installs
            confined = bool(self._scope) and not any(s.cluster_scoped for s in self._selections.values())
            self._survey = Survey(client, self._operator, installs, self._view, confined, self._wake.set)
            surveyor = start(self._survey.run())
            dating: asyncio.Task[None] | None = None
            waiting, starting = "", True
            while not (self.protocol.left or self._abandoned):
                self._wake.clear()
                self._stepped_at = clock()
                self.protocol.step(self._stepped_at)
                self._follow_notes()
                leases.patient |= self._patient or self.protocol.joined or bool(self.protocol.waiting)
                for write in self._view.take_writes():
                    start(leases.send(write))
                if self._view.wants_list:
                    self._view.wants_list = False
                    follower.cancel()
                    follower = start(leases.follow())
                if self._view.wants_check:
                    self._view.wants_check = False
                    start(leases.check())
                if self._view.wants_uptime:
                    self._view.wants_uptime = False
                    if dating:
                        dating.cancel()
                    dating = start(leases.date(confined))
                if installs.wants_list:
                    installs.wants_list = False
                    surveyor.cancel()
                    surveyor = start(self._survey.run())
                while installs.writes:
                    start(self._survey.send(*installs.writes.pop()))
                while installs.reviews:
                    start(self._survey.review(*installs.reviews.pop()))
                for warning in installs.warnings(self._stepped_at):
                    log.warning("%s", warning)
                if census and isinstance(self._roster, OrdinalRoster) and self._roster.wants_census:
                    self._roster.wants_census = False
                    census.due.set()
                if self.protocol.waiting not in ("", waiting):
                    log.warning("waiting: %s", self.protocol.waiting)
                waiting = self.protocol.waiting
                starting = starting and not self.gate.held
                if starting and not waiting and (holders := self._lease_holders()):
                    log.info("waiting for a handover from %s, or for a Lease to expire", holders)
                    starting = False
                if not self.protocol.left:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(self.protocol.tick):
                            await self._wake.wait()

    def _lease_holders(self) -> str:
        """Names the other members that hold buckets under a Lease, once this one has joined."""
        members = self.protocol.table.members if self.protocol.table and self.protocol.joined else {}
        names = [name for name, it in members.items() if name != self._name and it.buckets and not it.pod_uid]
        return some(sorted(names), 3)

    async def _wait_briefly(self, retry_after: float) -> bool:
        """Retry-After may be longer than the Lease has left, and losing it costs the server far more requests."""
        await asyncio.sleep(min(retry_after, self._seconds / 15))
        return True
