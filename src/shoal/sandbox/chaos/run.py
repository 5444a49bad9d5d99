"""One chaos run on a sandbox, from an empty control plane to the verdict."""

import asyncio
import os
import shutil
import sys
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import msgspec

from shoal.errors import InputError, ShoalError, first_error
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.report.words import count
from shoal.runtime.api.loader import load_operator
from shoal.runtime.api.location import is_module_name, locate
from shoal.runtime.api.operator import Operator
from shoal.runtime.settings import Settings, chosen_filter
from shoal.sandbox.chaos import checks
from shoal.sandbox.chaos.audit import read_audit
from shoal.sandbox.chaos.churn import Churn
from shoal.sandbox.chaos.evidence import Violation
from shoal.sandbox.chaos.faults import Injector
from shoal.sandbox.chaos.journal import Journal
from shoal.sandbox.chaos.manifests import Manifest
from shoal.sandbox.chaos.ownership import Ownership
from shoal.sandbox.chaos.recording import RecorderConfig
from shoal.sandbox.chaos.replicas import Replicas, slot_of
from shoal.sandbox.chaos.result import Checked, Fault, Result, Stall, Timeline, first_of_each_kind
from shoal.sandbox.chaos.schedule import schedule
from shoal.sandbox.chaos.subject import Subject, install
from shoal.sandbox.chaos.tampering import Tampering
from shoal.sandbox.chaos.throttle import APISERVER_FLAGS
from shoal.sandbox.chaos.waiting import patiently
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.waiting import wait_until
from shoal.server.event_loop import background_tasks

NO_STATEFULSET = "a chaos run has no pods to make a StatefulSet of: pass --membership lease or leader"
_START_WITHIN = 120.0
_FRUITLESS = 10


@dataclass(frozen=True, kw_only=True)
class Plan:
    file: str
    manifests: Sequence[Manifest]
    seed: int
    kinds: Sequence[str]
    duration: float
    faults: float
    """The run ends at whichever of these two comes first. Either may be infinite."""
    handovers: int | None
    """The run goes on beyond those until it has seen this many. None stands for a quarter of the objects."""
    replicas: int
    objects: int
    lease: int
    settle: float
    membership: str | None = None
    filter: str | None = None
    logs: Path | None = None


def run_chaos(plan: Plan, say: Callable[[str], None]) -> tuple[Result, Timeline]:
    if sys.platform != "linux":
        raise InputError("a chaos run needs Linux, where a paused replica can be killed by a kernel timer")
    locate(plan.file)  # A wrong name fails without waiting for a control plane.
    with (
        ControlPlane(audit=True, apiserver_flags=APISERVER_FLAGS) as plane,
        # What the file does on import must reach neither the author's real cluster nor our output.
        patch.dict(os.environ, KUBECONFIG=str(plane.kubeconfig)),
        redirect_stdout(sys.stderr),
    ):
        try:
            return asyncio.run(_run(plan, plane, load_operator(plan.file), say))
        except BaseExceptionGroup as group:
            if isinstance(error := first_error(group), ShoalError):
                raise error from None
            raise
        finally:
            if plan.logs:
                shutil.copy(plane.audit_log, plan.logs)


async def _run(
    plan: Plan, plane: ControlPlane, operator: Operator, say: Callable[[str], None]
) -> tuple[Result, Timeline]:
    if (plan.membership or operator.membership) == "statefulset":
        raise InputError(NO_STATEFULSET)
    async with Client(load_config(plane.kubeconfig), user_agent="shoal-chaos", timeout=30) as client:
        run = _Run(plan, plane, client, await install(client, operator, plan.manifests, plan.objects), say)
        return run.judge(await run.inject_faults())


class _Run:
    def __init__(
        self, plan: Plan, plane: ControlPlane, client: Client, subject: Subject, say: Callable[[str], None]
    ) -> None:
        self._plan, self._plane, self._client, self._subject, self._say = plan, plane, client, subject, say
        self._logs = plan.logs or plane.directory
        self._hurry = plane.directory / "hurry"
        self._journal = Journal(self._logs / "journal.jsonl")
        self._churn = Churn(client, subject, plan.seed)
        chosen = {"identity": "", "membership": plan.membership, "filter": plan.filter}
        reads_labels = chosen_filter(msgspec.convert(chosen, Settings), subject.operator) != "client"
        self._tampering = Tampering(client, subject, self._churn, plan.seed, reads_labels)
        self._ownership = Ownership(client, subject.operator.name)
        self._settings = {"membership": plan.membership, "filter": plan.filter, "lease": f"{plan.lease}s"}
        flags = [f"--{flag}={value}" for flag, value in self._settings.items() if value]
        file = plan.file if is_module_name(plan.file) else str(Path(plan.file).resolve())
        journal = str(self._journal.path.resolve())
        config = RecorderConfig(file, journal, str(self._hurry), plan.seed, plan.lease)
        self._replicas = Replicas(plane, config, [*flags, f"--grace={3 * plan.lease}s"], self._logs)
        self._injector = Injector(
            plane,
            client,
            self._replicas,
            self._churn,
            self._tampering,
            self._ownership,
            subject.operator.name,
            plan.lease,
            lambda f: say(f"{f.at - self._origin:7.1f}s  {f.number:>3}  {f.kind} {f.target}"),
        )
        self._origin = self._ended = time.monotonic()
        self._wall_offset = time.time() - time.monotonic()
        self._slow_timers = [
            c.name
            for c in subject.controllers
            if (c.declaration.every or 0) + c.declaration.idle > plan.settle / 2
        ]
        self._notes = [
            f'The timer "{name}" is not waited for: that needs a --settle of twice its period.'
            for name in self._slow_timers
        ]
        self._handovers = len(subject.samples) // 4 if plan.handovers is None else plan.handovers
        self._recovers = True
        self._overtime: list[int] = []
        """The count of handovers before each fault beyond the plan's."""

    async def inject_faults(self) -> list[Violation]:
        """Injects the faults, and returns what has not recovered from them."""
        plan, injector = self._plan, self._injector
        await self._create_objects()
        with self._journal, self._replicas:
            async with background_tasks() as tasks:
                tasks.create_task(self._ownership.run())
                await self._start()
                tasks.create_task(self._replicas.keep_running(injector.locks))
                churning = tasks.create_task(self._churn.run())
                self._origin = time.monotonic()
                await asyncio.sleep(1)  # So that the first fault finds work in hand.
                await injector.run(schedule(plan.seed, plan.kinds, plan.replicas, plan.lease), self._enough)
                async with self._churn.pause:
                    churning.cancel()
                self._hurry.touch()
                self._say("The faults have ended. Waiting for every object to be reconciled.")
                missed = await self._settle()
                if not await wait_until(self._all_at_work, plan.settle):
                    message = (
                        f"after {plan.settle:g}s, a replica is not in the table or a bucket has no owner"
                    )
                    missed.append(Violation("not-recovered", time.monotonic(), "", message))
                elif not missed:
                    # A handover reconciles everything, and so would hide a watch that has stayed dead.
                    await self._churn.touch_all()
                    missed = await self._settle()
                self._ended = time.monotonic()
        return missed

    async def _enough(self) -> bool:
        """A slow machine gathers less evidence from each fault, so it may need more than the plan's."""
        plan, faults, seen = self._plan, len(self._injector.faults), self._journal.handovers
        if faults < plan.faults and (not faults or time.monotonic() - self._origin < plan.duration):
            return False
        # Faults that come faster than replicas start would leave none to hand anything to.
        if seen < self._handovers and self._recovers:
            self._recovers = await wait_until(self._all_at_work, plan.settle)
            seen = self._journal.handovers
        if seen >= self._handovers:
            return True
        if not self._overtime:
            self._say(f"Only {seen} of {self._handovers} handovers so far, so the faults go on.")
        self._overtime.append(seen)
        return self._overtime.count(seen) > _FRUITLESS

    async def _create_objects(self) -> None:
        await self._churn.create_all()
        ours = {change.uid for change in self._churn.changes}
        served = {
            item.controller for item in await self._subject.work_items(self._client) if item.uid in ours
        }
        idle = [c.name for c in self._subject.controllers if c.declaration.reconcile and c.name not in served]
        if len(idle) == len(self._subject.controllers):
            raise InputError(
                "no controller would be handed any sample: check the samples against the operator's "
                "types, selectors and namespaces"
            )
        self._notes += [f'No sample is one for the controller "{name}".' for name in idle]
        self._notes += [
            f'The final check for a dead watch only annotates, which when= of "{c.name}" may ignore.'
            for c in self._subject.controllers
            if c.declaration.when
        ]

    async def _start(self) -> None:
        plan = self._plan
        self._say(
            f"Starting {plan.replicas} replicas on {len(self._subject.samples)} objects, seed {plan.seed}."
        )
        started = [self._replicas.start(slot) for slot in range(plan.replicas)]
        if not await wait_until(
            lambda: self._all_at_work() or not all(r.running for r in started), _START_WITHIN
        ):
            raise ShoalError(f"the replicas did not start within {_START_WITHIN:g}s: {started[0].last_words}")
        for replica in started:
            if not replica.running:
                raise ShoalError(f"a replica exited before any fault: {replica.last_words}")

    def _all_at_work(self) -> bool:
        members = {replica.member for replica in self._replicas.slots.values()}
        return self._ownership.settled and self._ownership.held.keys() == members

    async def _settle(self) -> list[Violation]:
        """Waits for as long as the backlog shrinks, and `settle` seconds more."""
        fewest, deadline, calm = sys.maxsize, 0.0, time.monotonic()
        declared = {c.name: c.declaration for c in self._subject.controllers}
        while True:
            work_items = await patiently(lambda: self._subject.work_items(self._client))
            absent = await patiently(self._churn.absent_children)
            await asyncio.sleep(0.3)
            reconciles, now = checks.ReconcileIndex(list(self._journal.spans)), time.monotonic()
            daemons = [item for item in work_items if declared[item.controller].daemon]
            timers = [item for item in work_items if declared[item.controller].every]
            work_items = [item for item in work_items if declared[item.controller].is_reconciler]
            due = [item for item in timers if item.controller not in self._slow_timers]
            # The next owner makes up for a slow timer's interrupted turn, but later than the run waits.
            slow = [item for item in timers if item.controller in self._slow_timers]
            slow = [i for i in slow if not checks.interrupted(i, reconciles, self._journal.processes, calm)]
            missed = checks.failing(work_items + due + slow, self._churn.changes, reconciles, calm)
            missed += checks.missing_children(work_items, self._journal.applied, absent, now)
            missed += checks.missing_daemons(daemons, reconciles, self._journal.processes, now)
            missed += checks.missing_timers(due, reconciles, calm, now)
            work_items = list(dict.fromkeys(work_items + daemons + self._churn.finalizations))
            missed += checks.unreconciled(work_items, self._churn.changes, reconciles, now)
            if len(missed) < fewest:
                fewest, deadline = len(missed), now + self._plan.settle
            if not missed or now >= deadline:
                return missed

    def judge(self, missed: list[Violation]) -> tuple[Result, Timeline]:
        plan, journal, churn, origin = self._plan, self._journal, self._churn, self._origin
        if not journal.spans and not missed:
            raise ShoalError("no function of the operator was ever called, so there is no verdict")
        resources = {c.name: str(c.resource) for c in self._subject.controllers}
        with self._plane.audit_log.open("rb") as lines:
            audit = read_audit(
                lines,
                set(resources.values()),
                journal.processes.values(),
                self._injector.slowed,
                self._wall_offset,
                self._tampering.displaced,
            )
        claims = (claim for claim in journal.claims if claim not in audit.refused)
        by = self._subject.operator.by
        overlaps, undecided = checks.overlaps(journal.spans, journal.processes, resources, by)
        late = checks.late_writes(audit.writes, journal.spans, claims, journal.processes, by)
        daemons = {c.name for c in self._subject.controllers if c.declaration.daemon}
        missed = missed or checks.never_succeeded([s for s in journal.spans if s.controller not in daemons])
        violations, counts = first_of_each_kind([*overlaps, *late, *missed], origin)
        if not violations and journal.handovers < self._handovers:
            raise ShoalError(
                f"only {journal.handovers} of {self._handovers} handovers were seen, and the last {_FRUITLESS} "
                "faults added none, so there is no verdict. Allow faults that move buckets, or lower --handovers"
            )
        waits = checks.stalls(churn.changes, checks.ReconcileIndex(journal.spans), churn.restores)
        stalls = sorted((at - origin, wait) for at, wait in waits if at >= origin)
        faults = self._injector.faults
        for fault in faults:
            fault.at, fault.seconds = round(fault.at - origin, 3), round(fault.seconds, 3)
        result = Result(
            operator=self._subject.operator.name,
            mode="sandbox",
            seed=plan.seed,
            started_at=datetime.fromtimestamp(origin + self._wall_offset, UTC).isoformat(
                timespec="milliseconds"
            ),
            seconds=round(self._ended - origin, 3),
            settings={"replicas": str(plan.replicas)} | {k: v for k, v in self._settings.items() if v},
            faults=faults,
            violations=violations,
            violation_counts=counts,
            stall=Stall.of([wait for _, wait in stalls]),
            stall_by_kind=attribute_stalls(faults, stalls, plan.lease),
            checked=Checked(
                objects=len(self._subject.samples),
                changes=len(churn.changes),
                reconciles=len(journal.spans),
                handovers=journal.handovers,
                interrupted=sum(span.end is None for span in journal.spans),
                writes=len(audit.writes),
                unjudged_writes=audit.unjudged,
                undecided_overlaps=undecided,
            ),
            notes=self._notes + self._mishaps(),
        )
        return result, Timeline(
            [(at - origin, _by_slot(held)) for at, held in self._ownership.history], stalls
        )

    def _mishaps(self) -> list[str]:
        notes = [
            f"Restarted {count(n, 'replica')} that exited with: {why}"
            for why, n in self._replicas.exits.items()
        ]
        crashed = sum(
            log.read_bytes().count(b"a replica crashed") for log in self._logs.glob("replica-*.log")
        )
        if crashed:
            notes.append(
                f"Replicas that crashed on an unexpected error: {crashed}. --logs keeps the tracebacks."
            )
        return notes


def attribute_stalls(
    faults: Sequence[Fault], stalls: Sequence[tuple[float, float]], lease: float
) -> dict[str, Stall]:
    """Gives each fault the changes made during it and for one lease after, and sums them up by kind."""
    by_kind: dict[str, set[int]] = defaultdict(set)
    for fault in faults:
        first, last = (bisect_left(stalls, (at,)) for at in (fault.at, fault.at + fault.seconds + lease))
        fault.stall = Stall.of([wait for _, wait in stalls[first:last]])
        by_kind[fault.kind].update(range(first, last))
    return {
        kind: stall for kind, found in by_kind.items() if (stall := Stall.of([stalls[i][1] for i in found]))
    }


def _by_slot(held: dict[str, int]) -> dict[str, int]:
    lanes = Counter[str]()
    for member, buckets in held.items():
        lanes[slot_of(member)] += buckets
    return lanes
