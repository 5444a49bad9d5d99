"""Causes that no watched object shows, such as a refusal that is only in an Event.

Watching every Event would cost each member all the time. These are read only for what has been in trouble for a
while, and then at growing intervals.
"""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic

import msgspec

from shoal import Struct
from shoal.fleet.agent.causes import PodStatus, clipped, exit_of, gist, without_output
from shoal.fleet.agent.manifests import dig
from shoal.kube.client import Client, Query
from shoal.kube.errors import KubeError, NotFound
from shoal.kube.resources import EVENTS, PODS, Resource

log = logging.getLogger(__name__)

_CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", namespaced=True)
_LONGEST_PAUSE = 300.0
_RECENT_SECONDS = 900
"""After a burst, a component records one Event for an object in five minutes, of whichever kind comes next."""
_NAMED_POD = re.compile(r'^.*?pods? "[^"]*" is (forbidden|invalid): |^Error creating: ')

Look = Callable[[Client, str, str], Awaitable[str]]
"""Given an object's key and the last answer about it, gives the present one."""


@dataclass
class _Question:
    due: float
    pause: float
    answer: str | None = None


class Round:
    """What one pass over a workload asks. A question that it does not ask again is forgotten."""

    def __init__(self, client: Client, grace: float, before: dict[tuple[Look, str], _Question]) -> None:
        self.asked: dict[tuple[Look, str], _Question] = {}
        self.due = math.inf
        """When the workload must be looked at again."""
        self._client, self._grace, self._before = client, grace, before

    def is_recent(self, moment: datetime | None, share: float = 1) -> bool:
        """Whether that share of the grace period has yet to pass since then."""
        left = self._grace * share - (datetime.now(UTC) - moment).total_seconds() if moment else 0
        if left > 0:
            self.due = min(self.due, monotonic() + left)
        return left > 0

    async def ask(self, look: Look, key: str, since: datetime | None = None) -> str | None:
        """None until the trouble has lasted the grace period: from `since`, or else from the first asking."""
        age = max((datetime.now(UTC) - since).total_seconds(), 0) if since else 0
        new = _Question(monotonic() + self._grace - age, self._grace)
        question = self.asked[look, key] = self._before.get((look, key), new)
        if question.due <= monotonic():
            try:
                question.answer = await look(self._client, key, question.answer or "")
            except (KubeError, msgspec.ValidationError) as error:
                log.warning("cannot find out why %s is not ready: %s", key, error)
                question.answer = question.answer or ""
            question.due = monotonic() + question.pause
            question.pause = min(question.pause * 2, _LONGEST_PAUSE)
        self.due = min(self.due, question.due)
        return question.answer


class Inquiries:
    def __init__(self, client: Client, wake: Callable[[str], None], grace: float) -> None:
        self._client, self._wake, self._grace = client, wake, grace
        self._open: dict[str, tuple[dict[tuple[Look, str], _Question], asyncio.TimerHandle]] = {}

    @contextmanager
    def of(self, name: str) -> Iterator[Round]:
        """One Assignment's round. It is woken when the first of its questions is due."""
        last, timer = self._open.pop(name, (None, None))
        if timer:
            timer.cancel()
        round = Round(self._client, self._grace, last or {})
        yield round
        if (delay := round.due - monotonic()) < math.inf:
            timer = asyncio.get_running_loop().call_later(delay + 0.01, self._wake, name)
            self._open[name] = round.asked, timer


class _Series(Struct):
    last_observed_time: datetime | None = None


class _Event(Struct):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _Series | None = None

    @property
    def at(self) -> float:
        moment = (self.series and self.series.last_observed_time) or self.last_timestamp or self.event_time
        return moment.timestamp() if moment else 0


class _Pod(Struct):
    status: PodStatus = msgspec.field(default_factory=PodStatus)


async def refusal(client: Client, key: str, last: str) -> str:
    """Why a StatefulSet, DaemonSet or Job cannot create a pod. Unlike a Deployment, it has no condition for that."""
    events = [e for e in await _events(client, key) if e.reason in ("FailedCreate", "SuccessfulCreate")]
    if not events:
        return last
    return _steady(last, refusal_text(events[-1].message)) if events[-1].type == "Warning" else ""


def refusal_text(message: str) -> str:
    """Without the pod's name, which is new at each attempt."""
    return f"a pod is refused: {clipped(_NAMED_POD.sub('', message))}"


async def warning(client: Client, key: str, last: str) -> str:
    """What the kubelet has complained of since the pod last made progress."""
    events = await _events(client, key)
    progress = max((each.at for each in events if each.type == "Normal"), default=0)
    events = [each for each in events if each.type == "Warning" and each.reason != "FailedScheduling"]
    recent = [each for each in events if each.at >= max(progress, events[-1].at - _RECENT_SECONDS)]
    if not recent:
        return "" if events else last
    # Each volume fails by itself, and in turn.
    if mounts := sorted(
        {each.message for each in recent if each.reason == recent[-1].reason == "FailedMount"}
    ):
        return _steady(last, clipped(", and ".join(mounts[:3])))
    messages = [clipped(without_output(each.message)) for each in recent]
    return last if gist(last) in map(gist, messages) and last else messages[-1]


async def unbound_claim(client: Client, key: str, last: str) -> str:
    _, namespace, name = key.split("/")
    try:
        for volume in (await client.get(PODS, name, namespace))["spec"].get("volumes") or ():
            if not (claim := dig(volume, "persistentVolumeClaim", "claimName")):
                continue
            if dig(await client.get(_CLAIMS, claim, namespace), "status", "phase") != "Bound":
                events = await _events(client, f"{_CLAIMS.kind}/{namespace}/{claim}")
                # A provisioner's failure says more than the reminders that it is being waited for.
                events.sort(key=lambda each: each.type == "Warning")
                detail = f": {clipped(events[-1].message)}" if events else ""
                return _steady(last, f"the claim {claim} is not bound{detail}")
    except NotFound:
        pass  # The pod has gone, or the scheduler has said which claim is missing.
    return ""


async def failed_pod(client: Client, key: str, last: str) -> str:
    """How a failed Job's pods ended. The agent's watch leaves out pods that have."""
    _, namespace, name = key.split("/")
    query = Query(PODS, namespace, f"batch.kubernetes.io/job-name={name}", "status.phase=Failed")
    exits: set[str] = set()
    await client.scan(query, lambda raw: exits.add(exit_of(msgspec.json.decode(raw, type=_Pod).status)))
    return min(exits - {""}, default=last)


def _steady(last: str, new: str) -> str:
    return last if gist(last) == gist(new) else new


async def _events(client: Client, key: str) -> list[_Event]:
    """Oldest first."""
    kind, namespace, name = key.split("/")
    query = Query(EVENTS, namespace, fields=f"involvedObject.kind={kind},involvedObject.name={name}")
    events: list[_Event] = []
    await client.scan(query, lambda raw: events.append(msgspec.json.decode(raw, type=_Event)))
    return sorted(events, key=lambda each: (each.at, each.type == "Warning"))
