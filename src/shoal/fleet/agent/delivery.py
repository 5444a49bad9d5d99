"""One pass over one workload on the member: hooks and objects in their order, and then the pruning."""

from collections.abc import Mapping

from msgspec.structs import replace

from shoal.fleet.agent import progress
from shoal.fleet.agent.applying import Applier, SecretOf
from shoal.fleet.agent.explaining import Explainer
from shoal.fleet.agent.health import Health
from shoal.fleet.agent.hook_runner import HookRunner
from shoal.fleet.agent.manifests import Ref
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.objects import Live
from shoal.fleet.agent.pruning import Pruner, only_restrains
from shoal.fleet.agent.record import Record, with_left
from shoal.fleet.agent.release import Release
from shoal.fleet.agent.rendering import render
from shoal.fleet.agent.repairs import Repairs
from shoal.fleet.assignment import AssignmentStatus, Progress
from shoal.kube.client import Client
from shoal.kube.errors import ApiError


def readiness_of(member: Member, record: Record, running: Mapping[str, Live]) -> list[progress.Readiness]:
    readiness = []
    for part, (assigned, ref) in progress.shares_of(record).items():
        if ref is None:
            readiness.append(progress.without_object(part, assigned))
        elif live := running.get(part):
            obj, stuck = live.decoded(), member.nodes.stuck(part)
            if live.health:
                facts = live.health, member.kinds.known(ref), stuck, len(member.nodes.causes(part))
                found = progress.custom_part_readiness(part, assigned, obj, live.template_generation, *facts)
            else:
                found = progress.part_readiness(part, assigned, obj, live.template_generation, stuck)
            readiness.append(found)
        else:
            readiness.append(progress.part_readiness(part, assigned, None, 0, ()))
    for key, live in running.items():
        if live.health:
            continue
        if key.startswith("DaemonSet/"):
            readiness.append(progress.daemon_readiness(key, live.decoded()))
        elif key.startswith(("Job/", "Pod/")):
            readiness.append(progress.task_readiness(key, live.decoded()))
    return readiness


class _NotRecorded(Exception):
    """Carries a failure to write the record past the handlers that would blame a hook for it."""


class Delivery:
    def __init__(
        self,
        member: Member,
        client: Client,
        repairs: Repairs,
        name: str,
        record: Record,
        version: str,
        secret_of: SecretOf,
    ) -> None:
        """`version` is that of the stored `record`."""
        self._member = member
        self._client = client
        self._name = name
        self._record = record
        self._version = version
        self._rendered = render(record.spec, record.spreads)
        self._applier = Applier(member, client, repairs, name, record.spec, secret_of)
        self._hooks = HookRunner(self._applier, self._rendered, self._save_release)

    async def run(self) -> AssignmentStatus:
        try:
            hook = await self._apply()
        except _NotRecorded as carrier:
            raise carrier.args[0] from None
        readiness = await self._readiness(hook)
        done, postponed = await self._prune(readiness)
        inventory = [ref for ref in self._record.inventory if ref not in done]
        record = with_left(replace(self._record, inventory=inventory), self._applier.deleter.left)
        if record != self._record:
            await self._save(record)
        return progress.status_of(record, readiness, self._applier.failures, postponed)

    async def _readiness(self, hook: progress.Failure | None) -> list[progress.Readiness]:
        member, running, failures = self._member, self._applier.running, self._applier.failures
        readiness = readiness_of(member, self._record, running)
        with member.inquiries.of(self._name) as round:
            explainer = Explainer(member, round)
            for each in readiness:
                live = running.get(each.progress.part)
                if live and not live.health and (each.waiting or not each.divided):
                    await explainer.explain(each, live.decoded())
            parts = {each.progress.part: each for each in readiness if each.divided}
            for ref, live in self._applier.custom.items():
                part = parts.get(ref.key) if running.get(ref.key) is live else None
                found = part or progress.Readiness(Progress(ref.key), divided=False)
                await explainer.judge(found, ref, live.health or Health())
                if not part and found.waiting:
                    readiness.append(found)
            if hook:
                readiness.append(progress.hook_readiness(hook, await explainer.of_hook(hook.ref.key)))
            for index, failure in enumerate(failures):
                if failure.reason == "HookRunning" and (causes := await explainer.of_hook(failure.ref.key)):
                    failures[index] = replace(failure, cause=f"{failure.cause}: {'. '.join(causes)}")
        return readiness

    async def _apply(self) -> progress.Failure | None:
        """Returns the post hook that is still running, if there is one."""
        applier, rest = self._applier, [each for each in self._rendered if not each.hook]
        if self._record.spec.adoption:
            ordinary = {each.ref for each in rest}
            hooks = (e for e in self._rendered if not (e.ref in ordinary or e.never_runs or e.problem))
            await applier.adopt_hooks(hooks)
        if (release := self._record.release) and release.awaits("pre"):
            previous = release.previous
            old = [e for e in render(previous.spec, previous.spreads) if not e.hook] if previous else []
            # Helm, too, has namespaces and new CRDs in place first. A hook's Secret comes in `secrets`.
            defined = {each.ref for each in old if each.ref.is_definition}
            first = [e for e in rest if e.secret or (e.ref.is_container and e.ref not in defined)]
            early = {each.ref for each in first}
            await applier.apply(first)
            if not applier.failures and (hook := await self._hooks.run(release)):
                applier.failures.append(hook)
            rest = [each for each in (old if applier.failures else rest) if each.ref not in early]
        await applier.apply(rest)
        if (release := self._record.release) and release.awaits("post") and not applier.failures:
            return await self._hooks.run(release)
        return None

    async def _prune(self, readiness: list[progress.Readiness]) -> tuple[set[Ref], list[Ref]]:
        """Returns the objects that pruning has finished with, and those that wait for the rollout."""
        if self._applier.failures:
            return set(), []  # What failed may have been the replacement.
        # With no release, 0.1.0 applied these hooks as ordinary objects, and would make a pruned one again.
        spared = self._record.release is None
        wanted = {each.ref for each in self._rendered if spared or not each.never_runs}
        unwanted = [ref for ref in self._record.inventory if ref not in wanted]
        postponed = []
        if unwanted and (
            any(each.waiting for each in readiness)
            or any(progress.has_old_pods(live.decoded()) for live in self._applier.running.values())
        ):
            postponed = [ref for ref in unwanted if not only_restrains(ref)]
        pruner = Pruner(self._applier, wanted)
        return await pruner.prune(ref for ref in unwanted if ref not in postponed), postponed

    async def _save_release(self, release: Release) -> None:
        try:
            await self._save(replace(self._record, release=release))
        except ApiError as error:
            raise _NotRecorded(error) from None

    async def _save(self, record: Record) -> None:
        self._version = await self._member.records.write(self._client, self._name, record, self._version)
        self._record = record
