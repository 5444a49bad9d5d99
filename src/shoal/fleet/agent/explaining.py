"""Puts the real cause in place of "is rolling out": what the pods, and failing those the Events, say."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial

from shoal.fleet.agent import inquiries
from shoal.fleet.agent.causes import NOT_STARTED, Cause
from shoal.fleet.agent.health import Health
from shoal.fleet.agent.inquiries import Round
from shoal.fleet.agent.manifests import Ref, dig
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.progress import Readiness, has_finished, true_condition
from shoal.kube.resources import Json

_MOST_CAUSES = 2
_FIRST_WORD = 0.25
"""The share of the grace period in which a controller is expected to react to a change."""


class Explainer:
    def __init__(self, member: Member, round: Round) -> None:
        self._nodes, self._kinds, self._round = member.nodes, member.kinds, round

    async def explain(self, readiness: Readiness, live: Json) -> None:
        """Of a part, DaemonSet, Job or Pod."""
        key = readiness.progress.part
        if live["kind"] in ("Job", "Pod"):
            await self._explain_task(readiness, live)
        elif readiness.waiting:
            refused = await self._refusal(key, live)
            if causes := [*filter(None, [refused]), *await self.of_pods(key)]:
                readiness.waiting = f"is not ready: {'. '.join(causes)}"

    async def judge(self, readiness: Readiness, ref: Ref, health: Health) -> None:
        """Of a custom object, which may be a part that is already waiting for its replicas."""
        # Flux marks all its objects as reconciling at every interval.
        trouble = "" if self._round.is_recent(health.rechecked_at) else health.trouble
        if health.blank and (await self._kinds.read(ref)).promises_ready:
            trouble = "it has no status, so its controller may not be running"
        unproven = not (trouble or health.dated or readiness.waiting)
        if unproven and self._round.is_recent(health.changed_at, _FIRST_WORD):
            # No status, or one that may be about the spec before, would let a rollout go on at once.
            has_status = (await self._kinds.read(ref)).has_status
            trouble = "its controller may not have seen the latest change" if has_status else ""
        if trouble or readiness.waiting:
            readiness.failed = health.failed
            if causes := [*filter(None, [trouble]), *await self.of_pods(ref.key)]:
                readiness.waiting = f"{'failed' if health.failed else 'is not ready'}: {'. '.join(causes)}"

    async def of_hook(self, key: str) -> list[str]:
        if causes := await self.of_pods(key):
            return causes
        refused = key.startswith("Job/") and await self._round.ask(inquiries.refusal, key)
        return [refused] if refused else []

    async def of_pods(self, key: str, pods: Mapping[str, Cause] | None = None) -> list[str]:
        pods = self._nodes.causes(key) if pods is None else pods
        distinct: dict[str, Cause] = {}
        for _, cause in sorted(pods.items(), key=lambda pair: (not pair[1].detail, pair[0])):
            if cause.sure:
                distinct.setdefault(cause.text, cause)
        found = [str(distinct[text]) for text in sorted(distinct)[:_MOST_CAUSES]]
        if claimant := min((pod for pod, cause in pods.items() if cause.claims), default=""):
            claim = await self._round.ask(inquiries.unbound_claim, f"Pod/{claimant}", pods[claimant].since)
            found += [claim] if claim else []
        if found or not pods:
            return found
        pod, cause = min(pods.items(), key=lambda pair: (_seconds(pair[1].since), pair[0]))
        warning = await self._round.ask(inquiries.warning, f"Pod/{pod}", cause.since)
        return [] if warning is None else [f"{cause.text}: {warning}" if warning else str(cause)]

    async def _explain_task(self, readiness: Readiness, live: Json) -> None:
        """One that runs may take days, and one that waits for a node or retries may yet succeed."""
        key, status = readiness.progress.part, live.get("status") or {}
        ask, is_job = partial(self._round.ask, key=key, since=_created(live)), live["kind"] == "Job"
        if is_job and readiness.failed and (ended := await ask(inquiries.failed_pod)):
            readiness.waiting = f"{readiness.waiting.rstrip('.')}. {ended}"
        if has_finished(live) or dig(live, "spec", "suspend"):
            return
        pods = {
            pod: cause for pod, cause in self._nodes.causes(key).items() if cause.sure or not cause.started
        }
        causes = await self.of_pods(key, pods)
        blocked = any(cause.sure and not (cause.started or cause.unschedulable) for cause in pods.values())
        blocked |= any(cause.startswith(f"{NOT_STARTED}: ") for cause in causes)  # The kubelet has said why.
        if is_job and not status.get("active") and (refused := await ask(inquiries.refusal)):
            causes, blocked = [refused], True
        if blocked and not status.get("ready"):
            readiness.waiting = f"cannot run: {'. '.join(causes)}"
        elif causes:
            readiness.remark = f"has not finished: {'. '.join(causes)}"

    async def _refusal(self, key: str, live: Json) -> str | None:
        status = live.get("status") or {}
        if condition := true_condition(status, "ReplicaFailure"):
            return inquiries.refusal_text(condition.get("message", ""))
        match live["kind"]:
            case "StatefulSet":
                short = status.get("replicas", 0) < live["spec"].get("replicas", 1)
            case "DaemonSet":
                scheduled, wanted = (status.get(f"{n}NumberScheduled", 0) for n in ("current", "desired"))
                # With maxSurge, the old pods stay while the new ones are refused.
                short = min(scheduled, status.get("updatedNumberScheduled", 0)) < wanted or not wanted
            case _:
                short = False
        return await self._round.ask(inquiries.refusal, key) if short else None


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def _created(live: Json) -> datetime:
    return datetime.fromisoformat(live["metadata"]["creationTimestamp"])
