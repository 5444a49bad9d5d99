"""The rule by which one Service steps towards locality, and back.

With no evidence, its hints are safe wherever the callers are. Trials alternate those hints with none, until the
estimator has told slow pods from busy ones. Then each zone gets a ceiling, and plans may rely on those. Every
reading after that checks the hints in force. Any doubt about them leads back to the safe plan.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace as changed

from shoal.routing.load import ceilings, off_peak, room, trials
from shoal.routing.load.ceilings import Zones
from shoal.routing.load.history import History, Sample
from shoal.routing.load.learned import NOTHING, Learned, pod_key
from shoal.routing.load.verdict import judge
from shoal.routing.situation import Endpoint
from shoal.topology.hints import plan_hints
from shoal.topology.problem import MAX_HINTS, Problem

if TYPE_CHECKING:
    from shoal.routing.load.estimator import Estimator, Figure

# In intervals between readings.
_SETTLE, _WARM_UP, _SILENCE = 1 / 6, 4, 5
# In seconds. A metrics API that has stopped may serve its last readings for ever.
_TOO_OLD = 300.0
# Ceilings lie this many standard deviations above the shares, and more after each recent retreat.
_MARGIN, _MARGIN_STEP, _MOST_MARGIN = 2.75, 0.5, 5.0
# In readings.
_FORGIVEN, _SETTLED, _ROOM_WAIT = 120, 32, 10
# In fewer readings under new hints, a spike cannot be told from their effect.
_PAST_SPIKES = 3
# Learning ends this many readings after its cause, so that a Service comes to rest. Trials need some of them.
_LEARNING, _LAST_START = 220, 160
# In steps of cost for a request, which with equal costs are shares of the traffic.
_GAIN, _CLOSE_ENOUGH = 0.02, 0.015
_DRIFT = 0.07
_CLEAR_SIGNAL = 4.0
# The error past which an overload is not reported.
_BLIND = 0.12


@dataclass(frozen=True)
class Terms:
    """What a Service's learner must work within."""

    problem: Problem
    """Its endpoints, costs and limit, and a guess at its demand."""
    may_steer: bool = True
    """Whether hints would be applied and followed."""
    may_raise: bool = True
    """Whether pods that have borne more load may get a higher limit."""
    off_peak_trials: bool = False

    @property
    def may_try_off_peak(self) -> bool:
        return self.may_steer and self.may_raise and self.off_peak_trials


class Learner:
    def __init__(self, interval: float, stored: Learned, now: float) -> None:
        """`interval` is the seconds between readings, and `stored` what was last written for the Service."""
        self.learned = stored
        self.retreat = ""
        """Why it has returned to the safe plan, until it leaves that again."""
        self.overload: Figure | None = None
        """The busiest endpoint's under the hints in force, if the readings show it."""
        self._interval = interval
        self._history = History(_SETTLE * interval, _WARM_UP * interval)
        self._terms = Terms(Problem({}, {}))
        self._zones: tuple[str, ...] = ()
        self._estimator: Estimator | None = None
        self._has_potential: bool | None = None
        self._heard = self._used = self._phase_since = now
        self._window = 0.0
        self._in_phase = self._since_move = self._since_retreat = self._room_wait = self._clear_for = 0
        self._margin = _MARGIN
        self._shifted_from: Zones | None = None
        self._tried_on: set[str] | None = None
        self._cores = self._tried_at = 0.0
        self._room = room.Room(stored)
        self._age = _LEARNING if stored.zones or stored.tried else 0

    @property
    def pods(self) -> Collection[str]:
        return self._history.pods

    @property
    def busy(self) -> float | None:
        return self._room.busy

    @property
    def too_small(self) -> bool:
        """Whether no zone could leave out an endpoint within the limit."""
        return not trials.left_out(self._size, self._terms.problem.limit)

    @property
    def _size(self) -> int:
        return sum(self._terms.problem.ready.values())

    def see(self, ready: Collection[Endpoint], terms: Terms, now: float) -> None:
        """Notes the endpoints and the hints that they carry from now on."""
        zones = tuple(zone for zone in terms.problem.zones if zone)
        resized = terms.problem.ready != self._terms.problem.ready
        renewed, was_small = terms != self._terms, self._size and self.too_small
        if renewed:
            self._terms, self._has_potential = terms, None
        if zones != self._zones:
            if self._zones or (self.learned.zones and self.learned.zones.keys() != set(zones)):
                self._start_again(NOTHING)
                self._history = History(_SETTLE * self._interval, _WARM_UP * self._interval)
            self._zones = zones
        elif resized and self.learned.zones and self._estimator and _is_vague(self._estimator.shares()):
            # The hints have hidden the shares for long. That did no harm, but new hints must not rely on them.
            self._fall_back("")
        self._history.see(ready, zones, now)
        self._check_pods(ready)
        if renewed:
            self._drop_unchecked(tried=False)
        if was_small and not self.too_small:
            self.learned = changed(self.learned, tried=False)
        learned = self.learned
        if learned.phase is not None:
            needed = off_peak.needed(self._size) if self.too_small and terms.may_try_off_peak else None
            if not terms.may_steer or learned.limit != needed or (self.too_small and not needed):
                self._stop_trials()
                if learned.is_off_peak:  # The trial may have made an endpoint unready.
                    self._room.off_peak.stopped(self._size, retry=False)
        elif learned.limit is not None and not terms.may_raise:
            self.learned = changed(learned, limit=None, borne=0.0)

    def _drop_unchecked(self, tried: bool) -> None:
        """Under no hints no reading checks the shares. They would be stale when more pods made use of them."""
        zones, base = self.learned.zones, self._terms.problem
        if zones and base.ready and self.too_small and not ceilings.gives_hints(base, zones):
            self.learned = changed(self.learned, zones=None, tried=tried)
            if self._estimator:
                self._estimator.forget_shares()

    def _check_pods(self, ready: Collection[Endpoint]) -> None:
        """Only the pods that the trials began with are known to show the callers, so each zone must keep one.

        Others may run a version whose CPU ignores requests, or be taken for slow when the callers have moved.
        """
        learned = self.learned
        if self._tried_on is None and learned.calibration and ready:
            self._tried_on = {pod for pod in self.pods if pod_key(pod) in learned.calibration.costs}
        if self._tried_on is not None:
            kept = {each.place.zone for each in ready if each.pod in self._tried_on}
            if any(each.place.zone not in kept for each in ready if each.pod):
                self._start_again(changed(learned, calibration=None) if learned.is_local else NOTHING)

    def _start_again(self, kept: Learned) -> None:
        self.learned, self._estimator, self.overload, self._tried_on = kept, None, None, None
        self._age = self._clear_for = 0
        self._room.off_peak.wanted_again()

    def read(self, samples: Mapping[str, Sample], now: float) -> None:
        """Call it at every interval, with no samples if there are none."""
        before = self.learned
        if fresh := self._history.fresh({pod: s for pod, s in samples.items() if now - s.end < _TOO_OLD}):
            self._heard, self._window = now, max(each.end - each.start for each in fresh.values())
            self._age += 1
            self._room.add(fresh)
            self._check_room()
            self._take(fresh, now)
        patience = _SILENCE * self._interval + 2 * self._window
        if silent := now - self._heard > patience:
            self._room.busy = None
            self._check_room()
        if (fresh or silent) and self.learned.is_off_peak and not self._is_quiet():
            self._stop_trials()
        if now - self._used > patience:
            self.overload = None
            if self.learned.zones:
                self._fall_back("Readings of its endpoints' CPU have stopped.")
            if self.learned.phase is not None and now - self._used > 2 * patience:
                self._stop_trials()
        if before.is_off_peak and not self.learned.is_off_peak:
            self._room.off_peak.stopped(self._size, retry=not (self.learned.zones or self.learned.tried))
        if self.learned != before and self._estimator:
            self._drop_unchecked(tried=not before.zones)
            calibration = self._estimator.calibration(self._tried_on or ())
            self.learned = changed(self.learned, calibration=calibration)

    def _check_room(self) -> None:
        learned = self.learned
        if learned.is_off_peak:
            return
        held, allowed, borne = learned.limit, self._terms.may_raise, self._room.borne
        limit = room.for_locality(self._terms.problem, self.busy, borne, held) if allowed else None
        if limit is None:
            if held is not None:
                self.learned = changed(learned, limit=None, borne=0.0, tried=False)
                self.retreat = "Its pods are no longer known to have room for all callers in one zone."
            # Load that hovers at the edge must not flip the plan.
            self._room_wait = _ROOM_WAIT if held is not None or self.busy is not None else self._room_wait
        elif held is None and self._room_wait:
            self._room_wait -= 1
        elif held is None and not self._should_raise():
            self._room_wait = _ROOM_WAIT
        elif limit != held:
            self.learned, self.retreat = Learned(format=1, limit=limit, borne=round(borne, 4)), ""

    def _should_raise(self) -> bool:
        if zones := self.learned.zones:
            # A measured plan should not be given up every night if it is local already, or could not be had again.
            lost = self._cost(zones, None) - self._cost(zones, zones) if self.too_small else 0.0
            return self._cost(zones, zones) >= _GAIN > lost
        # Background work can rise too. Where trials run, they must have shown that the CPU follows requests.
        has_trials = self._terms.may_steer and 2 <= len(self._zones) <= MAX_HINTS and self._could_gain()
        return self._clear_for > _PAST_SPIKES or not has_trials

    def _take(self, fresh: Mapping[str, Sample], now: float) -> None:
        found = self._history.observations(fresh)
        if not 2 <= len(self._zones) <= MAX_HINTS or len(found) < max(2, len(fresh) / 3):
            return
        current = min(fresh[pod].start for pod in found) >= self._phase_since
        learned = self.learned
        # A small Service has no hints until its trials, so its pods' costs can be learned as a quiet time nears.
        waiting = self.too_small and not learned.zones and learned.limit is None
        if waiting and not (self._terms.may_try_off_peak and self._is_quiet() and self._could_gain()):
            self._used, self.overload = now, None
            return
        if not self._estimator:
            # Until pods' costs are known, hints would only mislead the estimator. So it starts under none.
            if not (learned.calibration or learned.zones or waiting or (learned.trial == () and current)):
                self._used = now
                if not (learned.is_local or learned.trial == () or learned.tried) and self._could_gain():
                    self._enter(trials.FIRST, now)
                return
            self._estimator = self._new_estimator()
        first, self._cores = not self._cores, sum(each.cores for each in found.values()) / len(found)
        ended = learned.phase is None and bool(learned.zones or learned.limit or self._age >= _LEARNING)
        if ended and learned.tried and not first and self._estimator.signal < _CLEAR_SIGNAL:
            # CPU ignores requests. More readings under these hints could only make noise look like evidence.
            self._used = now
            self._try(self._estimator, now)
            return
        limit = (learned.limit or self._terms.problem.limit) if ended else None
        try:
            moved = self._estimator.update(found, self.pods, limit)
        except ArithmeticError:
            self.retreat = "Its endpoints' CPU makes no sense." if self.learned.zones else self.retreat
            self._start_again(NOTHING)
            return
        self._used = now
        self._since_move = 1 if moved else self._since_move + 1
        self._age = 0 if moved else self._age
        self._clear_for = self._clear_for + 1 if self._estimator.signal >= _CLEAR_SIGNAL else 0
        self._since_retreat += 1
        if self._since_retreat > _FORGIVEN:
            self._margin = _MARGIN
        loads = self._estimator.overloads(set(self._history.present.values()), self._size)
        clear = loads and self._estimator.signal >= _CLEAR_SIGNAL and max(e.error for e in loads) < _BLIND
        self.overload = max(loads) if clear else None
        if self.learned.zones:
            self._check(self.learned.zones, self._estimator, loads)
        elif not self.learned.is_local:
            self._in_phase += current
            self._try(self._estimator, now)

    def _new_estimator(self) -> "Estimator":
        # NumPy is loaded only in a cluster that has readings.
        from shoal.routing.load.estimator import Estimator, Figure

        zones = (self.learned.zones or {}).items()
        shares = {zone: Figure(share, max((most - share) / _MARGIN, 0.01)) for zone, (share, most) in zones}
        self._since_move = _SETTLED if shares else 0
        self._tried_on = self._tried_on or set(self.pods)
        return Estimator(self._zones, self.learned.calibration, shares)

    def _check(self, held: Zones, estimator: "Estimator", loads: "list[Figure]") -> None:
        shares, limit = estimator.shares(), self._terms.problem.limit
        # Hints may be over the limit on purpose, to avoid a broken pair.
        if self._terms.problem.costs.broken:
            limit = max(limit, plan_hints(ceilings.problem_for(self._terms.problem, held)).outcome.worst)
        if estimator.shifted:
            self._shifted_from = held
        rows, shifted = self._history.present.values(), self._shifted_from == held
        over, lost, outgrown = judge(estimator, held, rows, loads, self._size, limit, shifted)
        if over:
            self._margin, self._since_retreat = min(self._margin + _MARGIN_STEP, _MOST_MARGIN), 0
        if over or outgrown:
            zones = None if self._since_move <= 2 else self._ceilings(estimator)
            if zones:
                self.learned = changed(self.learned, zones=self._with_slack(zones, estimator))
            else:
                seen = f"Its busiest endpoint was measured at {max(loads).value:.0%} over an even share."
                self._fall_back(seen if max(loads).value > limit else "Its callers have moved.")
        elif lost:
            self._fall_back("Its endpoints' CPU no longer shows where the callers are.")
        elif self._is_checkpoint() and estimator.steady and (zones := self._ceilings(estimator)):
            # Once settled, only a change in the demand is a reason to write. Smaller errors are not.
            drifted = any(abs(zones[z][0] - held[z][0]) > max(_DRIFT, 4 * shares[z].error) for z in zones)
            worth_a_look = drifted or (self._since_move <= 2 * _SETTLED and self._age < _LEARNING)
            if worth_a_look:
                base, zones = self._terms.problem, self._with_slack(zones, estimator)
                old, new = (sum(ceilings.price(base, zones, each, estimator)) for each in (held, zones))
                self.learned = changed(self.learned, zones=zones) if old - new >= _GAIN else self.learned

    def _is_checkpoint(self) -> bool:
        """Errors shrink with the root of the readings, so looking more often would only chase noise."""
        return self._since_move in (4, 8, 16) or self._since_move % _SETTLED == 0

    def _try(self, estimator: "Estimator", now: float) -> None:
        """Looks for evidence enough, and else moves the trials on."""
        learned = self.learned
        if not self._could_gain():
            self._stop_trials()
        elif (phase := learned.phase) is not None:
            after = trials.after(phase, self._zones, self._size, self._terms.problem.limit)
            ends = trials.is_over(phase, self._in_phase)
            # If the CPU does not follow the hints, its peak was no sign of room for them.
            vain = learned.is_off_peak and phase >= trials.THIRD_ROUND and estimator.signal < _CLEAR_SIGNAL
            last = (ends and after is None) or self._age >= _LEARNING or vain
            cut_short = learned.is_off_peak and not self._is_quiet()
            due = last or cut_short or (bool(learned.trial) and self._in_phase >= _PAST_SPIKES)
            if due and self._adopt(estimator, last or cut_short):
                return
            if last:
                self.learned, self._tried_at = Learned(format=1, tried=True), max(self._tried_at, self._cores)
            elif ends and after is not None:
                self._enter(after, now)
        elif self._is_checkpoint() and self._age < _LEARNING and self._adopt(estimator, last=False):
            return
        elif not learned.tried:
            self._enter(trials.AFTER_RETREAT, now)
        elif not self._tried_at:
            self._tried_at = self._cores
        elif self._cores > 3 * self._tried_at:
            # More traffic may show more.
            self.learned, self._age, self._tried_at = changed(learned, tried=False), 0, self._cores
            self._enter(trials.AFTER_RETREAT, now)

    def _adopt(self, estimator: "Estimator", last: bool) -> bool:
        """Takes a measured plan, if the trials could add little to it, or there will be no more of them."""
        phase = self.learned.phase
        # Three steered zones and three endpoints are too few equations, whatever the estimator makes of them.
        unproven = phase is not None and phase < trials.FIRST_OF_ONE and self._size <= len(self._zones)
        if unproven or self._since_move < 2 or not (zones := self._ceilings(estimator)):
            return False
        safe, possible = self._cost(zones, None), self._cost(zones, zones)
        best = self._cost(zones, {zone: (share, share) for zone, (share, _) in zones.items()})
        enough = last or possible - best <= max(_CLOSE_ENOUGH, (safe - best) / 10)
        if not (safe - possible >= _GAIN if phase is None else enough):
            return False
        self.learned = Learned(format=1, zones=self._with_slack(zones, estimator))
        self.retreat, self._since_move = "", 0
        return True

    def _enter(self, phase: int, now: float) -> None:
        learned = self.learned
        if not self._terms.may_steer:
            return
        limit, borne = learned.limit, learned.borne
        if learned.phase is None and self.too_small:
            if not self._room.off_peak.start(self._size, self.busy):
                return
            limit, borne, self._age = off_peak.needed(self._size), round(self._room.off_peak.peak, 4), 0
        elif learned.phase is None and self._age > _LAST_START:
            self._age = 0
        trial = trials.steered(phase, self._zones)
        self.learned = Learned(format=1, phase=phase, trial=trial, limit=limit, borne=borne)
        self._phase_since, self._in_phase = now, 0

    def _is_quiet(self) -> bool:
        return self._room.off_peak.may_go_on(self._size, self.busy, self._terms.problem.limit)

    def _stop_trials(self) -> None:
        if self._estimator and self.learned.is_off_peak:
            self._estimator.forget_shares()  # They may be unproven, and no hints follow that would test them.
        if self.learned.phase is not None:
            self.learned = changed(self.learned, limit=None, borne=0.0, phase=None, trial=None)

    def _fall_back(self, why: str) -> None:
        self.learned, self.retreat = changed(self.learned, zones=None, tried=False), why
        self._since_move = 0
        self._room.off_peak.wanted_again()
        if self._estimator:
            self._estimator.forget_shares()

    def _could_gain(self) -> bool:
        if self._has_potential is None:
            self._has_potential = ceilings.potential(self._terms.problem, self._zones) >= _GAIN
        return self._has_potential

    def _ceilings(self, estimator: "Estimator") -> Zones | None:
        clear = estimator.signal >= _CLEAR_SIGNAL
        return ceilings.above(self._terms.problem, estimator.shares(), self._margin) if clear else None

    def _with_slack(self, zones: Zones, estimator: "Estimator") -> Zones:
        return ceilings.with_slack(self._terms.problem, zones, estimator)

    def _cost(self, truth: Zones, believed: Zones | None) -> float:
        return ceilings.cost(self._terms.problem, truth, believed)


def _is_vague(shares: "Mapping[str, Figure]") -> bool:
    return any(each.error > _BLIND / 2 for each in shares.values())
