"""Keeps a learner for each Service whose demand nothing else tells, and feeds them all from one reading."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shoal.kube.client import Client
from shoal.kube.errors import Forbidden, KubeError, NotFound
from shoal.kube.selectors import labels_text
from shoal.routing.inputs.clients import Key
from shoal.routing.inputs.demand import by_zone
from shoal.routing.inputs.pod_cpu import Cores, Usage, list_requests, list_usage
from shoal.routing.load.learned import read_learned
from shoal.routing.load.learner import Learner, Terms
from shoal.routing.policy import LEARNED, annotations_of
from shoal.routing.situation import Situation
from shoal.topology.places import Place

log = logging.getLogger(__name__)

MAX_NAMESPACES = 10
"""With Services in more namespaces than this, one request reads the whole cluster."""
MAX_POD_LISTS = 100
"""For each reading. A pod that has to wait is taken to request what its siblings do."""
_RELIST_READINGS = 120
_LEAST_TIMEOUT = 10.0
_TURN_SECONDS = 0.002


@dataclass
class _Followed:
    uid: str
    learner: Learner
    stored: str
    """What the cluster last showed as learned."""
    own: deque[str] = field(default_factory=lambda: deque(maxlen=8))
    """What this learner has lately given out to be stored."""
    selector: Mapping[str, str] = field(default_factory=dict)
    wants_requests: bool = False
    requests: Mapping[str, Cores] | None = None
    listed: int = 0
    """The number of the reading for which `requests` was listed."""


class Loads:
    def __init__(self, client: Client, interval: float, namespaces: Sequence[str]) -> None:
        self.trouble = ""
        """Why the last reading failed."""
        self._client, self._interval, self._namespaces = client, interval, namespaces
        self._followed: dict[Key, _Followed] = {}
        self._readings = 0
        self._once: tuple[Mapping[Key, Usage], Mapping[Key, Cores]] | None = None

    def forget(self, key: Key) -> None:
        self._followed.pop(key, None)

    def overload(self, key: Key) -> float | None:
        """The busiest endpoint's, as the latest readings show it."""
        followed = self._followed.get(key)
        return max(figure.value, 0.0) if followed and (figure := followed.learner.overload) else None

    def inform(
        self,
        situation: Situation,
        service: Mapping[str, Any],
        slices: Iterable[Mapping[str, Any]],
        terms: Terms,
    ) -> Situation:
        """`situation`, in which demand is unknown, with what has been learned of it."""
        key, now, spec = (situation.namespace, situation.name), time.time(), service.get("spec") or {}
        uid = service["metadata"].get("uid", "")
        stored = next(filter(None, (annotations_of(each).get(LEARNED) for each in (*slices, service))), "")
        followed = self._followed.get(key)
        # Another replica has had the Service meanwhile if it shows something new that did not come from here.
        if not followed or followed.uid != uid or stored not in ("", followed.stored, *followed.own):
            learner = Learner(self._interval, read_learned(stored, uid), now)
            followed = self._followed[key] = _Followed(uid, learner, stored)
        followed.stored, followed.selector = stored, spec.get("selector") or {}
        followed.wants_requests = terms.may_raise
        # Each address family has hints of its own, and callers use the first.
        family = (spec.get("ipFamilies") or (situation.family,))[0]
        if self._once:
            # A trial that the controller is running is shown, and none is started.
            terms = replace(terms, may_steer=followed.learner.learned.phase is not None)
        followed.learner.see(situation.ready(family), terms, now)
        if self._once:
            usage, requests = self._once
            followed.requests = {p: requests.get(_key(key[0], p), {}) for p in followed.learner.pods}
            _feed(key[0], followed, usage, now)
        text = followed.learner.learned.text(uid)
        if text not in followed.own:
            followed.own.append(text)
        return self._with_evidence(replace(situation, learned=text), followed.learner)

    def _with_evidence(self, situation: Situation, learner: Learner) -> Situation:
        learned, changes, readings = learner.learned, dict[str, Any](), list(situation.readings)
        if learned.zones:
            note = "Demand is what the controller has measured from the endpoints' CPU."
            changes["demand"] = _shared_out(
                situation, {zone: each[0] for zone, each in learned.zones.items()}
            )
            changes["ceilings"] = {zone: each[1] for zone, each in learned.zones.items()}
            changes["demand_source"] = "load"
        elif learned.trial is not None:
            note = "Demand is being measured: hints change in steps, and the endpoints' CPU shows the effect."
        elif self.trouble:
            note = f"Demand is unknown. Endpoints' CPU is not used: {self.trouble}."
        elif learned.tried:
            note = "Demand is unknown: the endpoints' CPU did not follow the hints clearly enough."
            note = (
                "Demand is unknown: trials found no hints that are safe and gain."
                if learner.too_small
                else note
            )
        elif learner.too_small and not situation.preferences.off_peak_trials:
            note = "Demand is unknown: with so few endpoints, even a trial could pass the limit."
        elif learner.too_small:
            note = "Demand is unknown: with so few endpoints, a trial must wait until they are well below their peak."
        else:
            note = "Demand is unknown. The controller measures it where its hints are applied and could gain."
        notes = [*situation.notes, note]
        if learned.limit is not None and learned.limit > situation.limit:
            why = "its pods have borne more than that would give any of them"
            why = "a trial needs that, and its pods are well below their peak" if learned.is_off_peak else why
            notes = [each for each in notes if not each.startswith("The limit is")]
            notes.append(f"The limit is {learned.limit * 100:g}%: {why}.")
            changes["limit"] = learned.limit
        if learner.busy is not None:
            readings.append(f"Its pods use {learner.busy:.0%} of the CPU that they can count on.")
        return replace(
            situation,
            **changes,
            notes=tuple(notes),
            readings=tuple(readings),
            trial=learned.trial,
            retreat=learner.retreat,
            measured_overload=self.overload((situation.namespace, situation.name)),
        )

    async def read_once(self) -> None:
        """For a process that asks about each Service once, and later."""
        usage = await self._usage(self._namespaces or (None,), lambda _: True)
        requests: dict[Key, Cores] = {}
        for scope in self._namespaces or (None,) if usage else ():
            requests |= await self._requests(scope, "", usage.__contains__) or {}
        self._once = usage, requests

    async def refresh(self, changed: Callable[[str, str], None]) -> None:
        """Takes one reading. `changed` gets each Service that has taken a step."""
        self._readings += 1
        wanted = {_key(key[0], pod) for key, each in self._followed.items() for pod in each.learner.pods}
        usage = await self._usage(self._scopes(wanted), wanted.__contains__) if wanted else {}
        if usage:
            await self._list_requests(wanted)
        turn = time.monotonic()
        for key, followed in list(self._followed.items()):
            before = followed.learner.learned
            _feed(key[0], followed, usage, time.time())
            if followed.learner.learned != before:
                changed(*key)
            if time.monotonic() - turn > _TURN_SECONDS:
                await asyncio.sleep(0)  # A webhook shares this loop.
                turn = time.monotonic()

    def _scopes(self, keys: Iterable[Key]) -> Collection[str | None]:
        namespaces = sorted({key[0] for key in keys})
        return namespaces if self._namespaces or len(namespaces) <= MAX_NAMESPACES else (None,)

    async def _usage(self, scopes: Collection[str | None], wanted: Callable[[Key], bool]) -> dict[Key, Usage]:
        usage, trouble = {}, ""
        try:
            async with asyncio.timeout(max(self._interval, _LEAST_TIMEOUT)):
                usage = await list_usage(self._client, scopes, wanted)
        except NotFound:
            trouble = "the cluster has no metrics.k8s.io"
        except Forbidden:
            trouble = "listing pods.metrics.k8s.io is forbidden"
        except (KubeError, TimeoutError) as error:
            trouble = f"metrics.k8s.io does not answer ({str(error).rstrip('.') or 'timed out'})"
        if trouble and not self.trouble:
            log.warning("cannot measure where callers are: %s", trouble)
        self.trouble = trouble
        return usage

    async def _list_requests(self, wanted: set[Key]) -> None:
        due = {key: each for key, each in self._followed.items() if self._is_due(each)}
        first = [key for key, each in due.items() if each.requests is None]
        if len(first) > MAX_POD_LISTS:
            # After a start or a handover. Until its pods are listed, a Service would lose a raised limit.
            lists = [(scope, "", [k for k in due if scope in (None, k[0])]) for scope in self._scopes(first)]
        else:
            turns = sorted(due, key=lambda key: due[key].listed)[:MAX_POD_LISTS]
            lists = [(key[0], labels_text(due[key].selector), [key]) for key in turns]
        for scope, selector, keys in lists:
            if (found := await self._requests(scope, selector, wanted.__contains__)) is None:
                return
            for key in keys:
                pods = {pod: _key(key[0], pod) for pod in due[key].learner.pods}
                due[key].requests = {pod: found[name] for pod, name in pods.items() if name in found}
                due[key].listed = self._readings

    def _is_due(self, followed: _Followed) -> bool:
        if not followed.wants_requests or not followed.learner.pods:
            return False
        # A running pod's request can be lowered.
        old = (
            followed.learner.learned.limit is not None and self._readings - followed.listed > _RELIST_READINGS
        )
        return old or any(pod not in (followed.requests or ()) for pod in followed.learner.pods)

    async def _requests(
        self, scope: str | None, selector: str, wanted: Callable[[Key], bool]
    ) -> dict[Key, Cores] | None:
        try:
            return await list_requests(self._client, scope, selector, wanted)
        except KubeError as error:
            log.debug("cannot read what pods request: %s", error)
            return None


def _key(namespace: str, pod: str) -> Key:
    return namespace, pod.partition("/")[0]


def _feed(namespace: str, followed: _Followed, usage: Mapping[Key, Usage], now: float) -> None:
    requests = followed.requests or {}
    usual = next(iter(requests.values()), None)
    samples = {
        pod: found.sample(requests.get(pod, usual))
        for pod in followed.learner.pods
        if (found := usage.get(_key(namespace, pod)))
    }
    followed.learner.read(samples, now)


def _shared_out(situation: Situation, shares: Mapping[str, float]) -> dict[Place, float]:
    """Within a zone, demand is still taken to follow the cores."""
    guess, total = by_zone(situation.demand), sum(shares.values()) or 1.0
    zones = situation.problem(situation.family).zones
    demand = {
        p: shares[p.zone] / total * s / guess[p.zone] for p, s in situation.demand.items() if p.zone in shares
    }
    return demand | {zones[z]: share / total for z, share in shares.items() if z not in guess}
