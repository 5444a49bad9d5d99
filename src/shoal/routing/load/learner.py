"""The rule by which one Service steps towards locality, and back.

With no evidence, its hints are safe wherever the callers are. Trials alternate those hints with none, until the
estimator has told slow pods from busy ones. Then each zone gets a ceiling, and plans may rely on those. Every
reading after that checks the hints in force. Any doubt about them leads back to the safe plan.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace as changed

from shoal.routing.load import room
from shoal.routing.load.history import History, Sample
from shoal.routing.load.learned import NOTHING, Learned
from shoal.routing.situation import Endpoint
from shoal.topology.hints import plan_hints
from shoal.topology.problem import ANYWHERE, MAX_HINTS, ROUNDING, Problem
from shoal.topology.proxy import follow

if TYPE_CHECKING:
    from shoal.routing.load.estimator import Estimator, Figure

Zones = dict[str, tuple[float, float]]
"""Each zone's share and ceiling."""

# Which zones a trial steers, and for how many readings. With few endpoints, steering all zones alike cannot
# tell even callers from pods whose CPU ignores requests. Steering one can.
# The first is for a Service that has had to retreat, whose pods' costs are known.
_PHASES: tuple[tuple[Literal["all", "none", "one"], int], ...] = (
    ("all", 4),
    *(("none", 6), ("all", 6), ("one", 6)),
    *(("none", 10), ("all", 10), ("one", 10)),
    *(("none", 20), ("all", 20), ("one", 20)),
    *(("none", 40), ("all", 40)),
)
# In intervals between readings.
_SETTLE, _WARM_UP, _SILENCE = 1 / 6, 4, 5
# In seconds. A metrics API that has stopped may serve its last readings for ever.
_TOO_OLD = 300.0
# Ceilings lie this many standard deviations above the shares, and more after each recent retreat.
_MARGIN, _MARGIN_STEP, _MOST_MARGIN = 2.75, 0.5, 5.0
# After a change in the demand, hints must be within the limit by this many.
_DOUBT = 2.0
# In readings.
_FORGIVEN, _SETTLED, _ROOM_WAIT = 120, 32, 10
# In fewer readings under new hints, a spike cannot be told from their effect.
_PAST_SPIKES = 3
# Learning ends this many readings after its cause, so that a Service comes to rest. Trials need some of them.
_LEARNING, _LAST_START = 220, 160
# In steps of cost for a request, which with equal costs are shares of the traffic.
_GAIN, _CLOSE_ENOUGH = 0.02, 0.015
_DRIFT = 0.07
# Noise makes the estimator underrate how uneven the demand is, by up to about this much. More so
# with no more endpoints than zones.
_UNDERRATED, _UNDERRATED_BY_FEW = 0.05, 0.1
_CLEAR_SIGNAL = 4.0
# Errors of an overload: past which it is not reported, and by which it may pass the limit for all that is known.
_BLIND, _LOST = 0.12, 0.25


@dataclass(frozen=True)
class Terms:
    """What a Service's learner must work within."""

    problem: Problem
    """Its endpoints, costs and limit, and a guess at its demand."""
    may_steer: bool = True
    """Whether hints would be applied and followed."""
    may_raise: bool = True
    """Whether pods that have borne more load may get a higher limit."""


class Learner:
    def __init__(self, interval: float, stored: Learned, now: float) -> None:
        """`interval` is the seconds between readings, and `stored` what was last written for the Service."""
        self.learned = stored
        self.retreat = ""
        """Why it has returned to the safe plan, until it leaves that again."""
        self.overload: Figure | None = None
        """The busiest endpoint's under the hints in force, if the readings show it."""
        self.busy: float | None = None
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
        self._tried_on: frozenset[str] | None = None
        self._cores = self._tried_at = 0.0
        self._trend = room.Trend(stored.borne)
        self._age = _LEARNING if stored.zones or stored.tried else 0

    @property
    def pods(self) -> Collection[str]:
        return self._history.pods

    @property
    def too_small(self) -> bool:
        """Whether no zone could leave out an endpoint within the limit."""
        return (self._size - 1) * (1 + self._terms.problem.limit) < self._size - ROUNDING

    @property
    def _size(self) -> int:
        return sum(self._terms.problem.ready.values())

    @property
    def _underrated(self) -> float:
        return _UNDERRATED if self._size > len(self._zones) else _UNDERRATED_BY_FEW

    def see(self, ready: Collection[Endpoint], terms: Terms, now: float) -> None:
        """Notes the endpoints and the hints that they carry from now on."""
        zones = tuple(zone for zone in terms.problem.zones if zone)
        resized = terms.problem.ready != self._terms.problem.ready
        if terms != self._terms:
            self._terms, self._has_potential = terms, None
        if zones != self._zones:
            if self._zones or (self.learned.zones and self.learned.zones.keys() != set(zones)):
                self.learned, self._estimator, self.overload, self._age = NOTHING, None, None, 0
                self._history = History(_SETTLE * self._interval, _WARM_UP * self._interval)
            self._zones = zones
        elif resized and self.learned.zones and self._estimator and _is_vague(self._estimator.shares()):
            # The hints have hidden the shares for long. That did no harm, but new hints must not rely on them.
            self._fall_back("")
        self._history.see(ready, zones, now)
        if self.learned.zones and self._estimator and ready and not self._estimator.knows_any(self.pods):
            # No reading links the old pods to the new, so callers that have moved would pass for slow pods.
            self.learned, self._estimator, self.overload, self._age = NOTHING, None, None, 0
        learned = self.learned
        if learned.phase is not None and not terms.may_steer:
            self.learned = changed(learned, limit=None, borne=0.0, phase=None, trial=None)
        elif learned.limit is not None and (learned.phase is not None or not terms.may_raise):
            self.learned = changed(learned, limit=None, borne=0.0)

    def read(self, samples: Mapping[str, Sample], now: float) -> None:
        """Call it at every interval, with no samples if there are none."""
        before = self.learned
        if fresh := self._history.fresh({pod: s for pod, s in samples.items() if now - s.end < _TOO_OLD}):
            self._heard, self._window = now, max(each.end - each.start for each in fresh.values())
            shown = [each.busy for each in fresh.values() if each.busy is not None]
            self.busy = sum(shown) / len(shown) if len(shown) == len(fresh) else None
            self._age += 1
            self._trend.add(fresh, self.busy)
            self._check_room()
            self._take(fresh, now)
        patience = _SILENCE * self._interval + 2 * self._window
        if now - self._heard > patience:
            self.busy = None
            self._check_room()
        if now - self._used > patience:
            self.overload = None
            if self.learned.zones:
                self._fall_back("Readings of its endpoints' CPU have stopped.")
            if self.learned.phase is not None and now - self._used > 2 * patience:
                self.learned = changed(self.learned, phase=None, trial=None)
        if self.learned != before and self._estimator:
            self.learned = changed(self.learned, calibration=self._estimator.calibration())

    def _check_room(self) -> None:
        learned = self.learned
        held, allowed, borne = learned.limit, self._terms.may_raise, self._trend.borne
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
            # A measured plan that is local already should not be given up every night.
            return self._cost(zones, zones) >= _GAIN
        # Background work can rise too. Where trials run, they must have shown that the CPU follows requests.
        steerable = self._terms.may_steer and not self.too_small and 2 <= len(self._zones) <= MAX_HINTS
        has_trials = steerable and self._could_gain()
        return self._clear_for > _PAST_SPIKES or not has_trials

    def _take(self, fresh: Mapping[str, Sample], now: float) -> None:
        found = self._history.observations(fresh)
        if not 2 <= len(self._zones) <= MAX_HINTS or len(found) < max(2, len(fresh) / 3):
            return
        current = min(fresh[pod].start for pod in found) >= self._phase_since
        if not self._estimator:
            learned = self.learned
            # Until pods' costs are known, hints would only mislead the estimator. So it starts under none.
            if not (learned.calibration or learned.zones or (learned.trial == () and current)):
                self._used = now
                if learned.limit is None and learned.trial != () and not learned.tried and self._could_gain():
                    self._enter(1, now)
                return
            self._estimator = self._new_estimator()
        first, self._cores = not self._cores, sum(each.cores for each in found.values()) / len(found)
        learned = self.learned
        ended = learned.phase is None and bool(learned.zones or learned.limit or self._age >= _LEARNING)
        if ended and learned.tried and not first and self._estimator.signal < _CLEAR_SIGNAL:
            # CPU ignores requests. More readings under these hints could only make noise look like evidence.
            self._used = now
            self._try(self._estimator, now)
            return
        try:
            moved = self._estimator.update(found, self.pods, ended)
        except ArithmeticError:
            self.retreat = "Its endpoints' CPU makes no sense." if self.learned.zones else self.retreat
            self.learned, self._estimator, self.overload = NOTHING, None, None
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
        elif self.learned.limit is None:
            self._in_phase += current
            self._try(self._estimator, now)

    def _new_estimator(self) -> "Estimator":
        # NumPy is loaded only in a cluster that has readings.
        from shoal.routing.load.estimator import Estimator, Figure

        zones = (self.learned.zones or {}).items()
        shares = {zone: Figure(share, max((most - share) / _MARGIN, 0.01)) for zone, (share, most) in zones}
        self._since_move = _SETTLED if shares else 0
        return Estimator(self._zones, self.learned.calibration, shares)

    def _check(self, held: Zones, estimator: "Estimator", loads: "list[Figure]") -> None:
        """Holds the hints in force against the latest reading."""
        shares, limit = estimator.shares(), self._terms.problem.limit
        # Hints may be over the limit on purpose, to avoid a broken pair.
        if self._terms.problem.costs.broken:
            limit = max(limit, plan_hints(self._problem(held)).outcome.worst)
        # Hints that are safe anywhere may be right at the limit, and an estimate then a little over it.
        safe = all(
            max(parts) * self._size <= 1 + limit + ROUNDING for parts in self._history.present.values()
        )
        # Hints are chosen with a margin, for some demand. Once that has changed, they must show a margin again:
        # the estimate trails a small move, and may never reach an overload that is there.
        if estimator.shifted:
            self._shifted_from = held
        stale = self._shifted_from == held or any(shares[zone].value > held[zone][1] for zone in shares)
        doubt, rise = (_DOUBT + estimator.fresh, self._underrated) if stale else (0.0, 0.0)
        over = not safe and any(value * (1 + rise) + doubt * error > limit for value, error in loads)
        lost = not safe and any(value + 2 * error > limit + _LOST for value, error in loads)
        outgrown = any(value - 2 * error > held[zone][1] + 0.03 for zone, (value, error) in shares.items())
        if over:
            self._margin, self._since_retreat = min(self._margin + _MARGIN_STEP, _MOST_MARGIN), 0
        if over or outgrown:
            zones = None if self._since_move <= 2 else self._ceilings(estimator)
            if zones:
                self.learned = changed(self.learned, zones=zones)
            else:
                seen = f"Its busiest endpoint was measured at {max(loads).value:.0%} over an even share."
                self._fall_back(seen if max(loads).value > limit else "Its callers have moved.")
        elif lost:
            self._fall_back("Its endpoints' CPU no longer shows where the callers are.")
        elif self._is_checkpoint() and estimator.steady and (zones := self._ceilings(estimator)):
            # Once settled, only a change in the demand is a reason to write. Smaller errors are not.
            drifted = any(abs(zones[z][0] - held[z][0]) > max(_DRIFT, 4 * shares[z].error) for z in zones)
            worth_a_look = drifted or (self._since_move <= 2 * _SETTLED and self._age < _LEARNING)
            if worth_a_look and self._cost(zones, held) - self._cost(zones, zones) >= _GAIN:
                self.learned = changed(self.learned, zones=zones)

    def _is_checkpoint(self) -> bool:
        """Errors shrink with the root of the readings, so looking more often would only chase noise."""
        return self._since_move in (4, 8, 16) or self._since_move % _SETTLED == 0

    def _try(self, estimator: "Estimator", now: float) -> None:
        """Looks for evidence enough, and else moves the trials on."""
        learned = self.learned
        if not self._could_gain():
            if learned.phase is not None:
                self.learned = changed(learned, phase=None, trial=None)
            return
        phase = learned.phase
        ends = phase is not None and (phase >= len(_PHASES) or self._in_phase >= _PHASES[phase][1])
        last = (ends and self._after(phase or 0) is None) or self._age >= _LEARNING
        if phase is None:
            due = self._is_checkpoint() and self._age < _LEARNING
        else:
            due = last or (bool(learned.trial) and self._in_phase >= _PAST_SPIKES)
        # Three steered zones and three endpoints are too few equations, whatever the estimator makes of them.
        unproven = phase is not None and phase <= 2 and self._size <= len(self._zones)
        if due and not unproven and self._since_move >= 2 and (zones := self._ceilings(estimator)):
            safe, now_possible = self._cost(zones, None), self._cost(zones, zones)
            best = self._cost(zones, zones, exact=True)
            enough = now_possible - best <= max(_CLOSE_ENOUGH, (safe - best) / 10)
            if safe - now_possible >= _GAIN if phase is None else enough or last:
                self.learned, self.retreat, self._since_move = Learned(format=1, zones=zones), "", 0
                return
        if phase is not None:
            if ends or last:
                self._enter(None if last else self._after(phase), now)
        elif not learned.tried:
            self._enter(0, now)
        elif self._tried_on is None:
            self._tried_on, self._tried_at = frozenset(self.pods), max(self._tried_at, self._cores)
        elif (
            2 * len(self._tried_on.intersection(self.pods)) < len(self.pods)
            or self._cores > 3 * self._tried_at
        ):
            self._age = 0
            self._enter(0, now)  # Other pods, or more traffic, may show more.

    def _after(self, phase: int) -> int | None:
        left_out = self._size - math.ceil(self._size / (1 + self._terms.problem.limit) - ROUNDING)
        few = left_out * len(self._zones) >= self._size
        return next((i for i in range(phase + 1, len(_PHASES)) if few or _PHASES[i][0] != "one"), None)

    def _enter(self, phase: int | None, now: float) -> None:
        if phase is None:
            self.learned, self._tried_on = Learned(format=1, tried=True), None
        elif self.too_small:
            self.learned = changed(self.learned, phase=None, trial=None)
        elif self._terms.may_steer:
            running = self.learned.phase is not None
            self._age = self._age if running or self._age <= _LAST_START else 0
            one = self._zones[phase // 3 % len(self._zones)]
            trial = {"all": self._zones, "none": (), "one": (one,)}[_PHASES[phase][0]]
            self.learned = Learned(format=1, phase=phase, trial=trial)
            self._phase_since, self._in_phase = now, 0

    def _fall_back(self, why: str) -> None:
        self.learned, self.retreat = changed(self.learned, zones=None, tried=False), why
        self._since_move = 0
        if self._estimator:
            self._estimator.forget_shares()

    def _could_gain(self) -> bool:
        """Whether any knowledge of the callers would beat the plan that needs none."""
        if self._has_potential is None:
            problem = self._problem(dict.fromkeys(self._zones, (1.0, 1.0)))
            safe = plan_hints(replace(problem, ceilings=ANYWHERE)).outcome.cost
            free = plan_hints(replace(problem, ceilings=ANYWHERE, limit=self._size)).outcome.cost
            self._has_potential = safe - free >= _GAIN * problem.costs.step
        return self._has_potential

    def _ceilings(self, estimator: "Estimator") -> Zones | None:
        """None if they are too vague for any plan to use."""
        shares = estimator.shares()
        total = sum(max(each.value, 0.0) for each in shares.values())
        zones, underrated = {}, self._underrated
        for zone, (value, error) in shares.items():
            share = max(value, 0.001) / total
            most = share + self._margin * error + underrated * max(share - 1 / len(shares), 0) + 0.003
            zones[zone] = min(round(share, 3), 1.0), min(round(most, 3), 1.0)
        usable = sum(most for _, most in zones.values()) <= 1 + self._terms.problem.limit
        return zones if usable and estimator.signal >= _CLEAR_SIGNAL else None

    def _problem(self, zones: Zones) -> Problem:
        base = self._terms.problem
        demand = {base.zones[zone]: share for zone, (share, _) in zones.items()}
        return replace(base, demand=demand, ceilings={zone: most for zone, (_, most) in zones.items()})

    def _cost(self, truth: Zones, believed: Zones | None, exact: bool = False) -> float:
        """What a request costs, in steps, under the plan for `believed`."""
        real = replace(self._problem(truth), ceilings=None)
        planned = real if exact else self._problem(believed) if believed else replace(real, ceilings=ANYWHERE)
        return follow(real, plan_hints(planned).groups).outcome.cost / real.costs.step


def _is_vague(shares: "Mapping[str, Figure]") -> bool:
    return any(each.error > _BLIND / 2 for each in shares.values())
