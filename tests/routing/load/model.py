"""One Service in simulated time: the real learner and planner, and a model of pods, callers and metrics-server."""

import math
import random
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from shoal.routing.load.history import Sample
from shoal.routing.load.learned import NOTHING, read_learned
from shoal.routing.load.learner import Learner, Terms
from shoal.routing.situation import Endpoint
from shoal.topology.assignment import assign
from shoal.topology.hints import plan_hints
from shoal.topology.places import Place
from shoal.topology.problem import Group, Problem

ZONES = ("a", "b", "c")
INTERVAL = 30.0
LAG = 2
"""Readings. So the newest one ended a minute ago."""
LIMIT = 0.2
WARM_UP = 90.0
SWING, TIDE = 0.3, 240
"""How far the traffic swings, and in about how many readings it does so once."""


def skewed(rng):
    """A fifth have all callers in one zone, half have any mix, and the rest are roughly even."""
    sort = rng.random()
    amounts = [1, 0, 0] if sort < 0.2 else [rng.gammavariate(1 if sort < 0.7 else 30, 1) for _ in ZONES]
    rng.shuffle(amounts)
    return {zone: amount / sum(amounts) for zone, amount in zip(ZONES, amounts, strict=True)}


def any_service(seed, limit=LIMIT, off_peak=False):
    """From 3 to 60 pods, small ones likelier. A fifth of the pods land in a zone at random."""
    rng = random.Random(seed)
    size = round(3 * 20 ** rng.random())
    zones = Counter(rng.choice(ZONES) if rng.random() < 0.2 else ZONES[n % 3] for n in range(size))
    return Simulated(
        rng,
        [zones[zone] for zone in ZONES],
        skewed(rng),
        busy=rng.uniform(0.25, 0.7),
        idle=rng.uniform(0.05, 0.5),
        noise=rng.uniform(0.03, 0.1),
        limit=limit,
        off_peak=off_peak,
    )


class Simulated:
    """`busy` is the pods' mean CPU over their request, if they have one. `idle` is the fixed part of that CPU."""

    def __init__(self, rng, counts, callers, *, busy=0.6, idle=0.3, noise=0.05, limit=LIMIT, off_peak=False):
        self.off_peak = off_peak
        self.rng, self.callers, self._usual_limit = rng, callers, limit
        self.busy, self.idle, self.noise = busy, idle, noise
        self.traffic, self._size, self.may_steer = 1.0, sum(counts), True
        self.now, self.writes, self.silent, self.evidence = 0.0, 0, False, 0.0
        self.bursts, self.background = 0.02, 0.0
        """How far each zone's traffic strays, and CPU that every pod spends on work that is no request."""
        self.unread = ""
        """A zone whose kubelets metrics-server cannot reach."""
        self._zone_costs = {zone: rng.uniform(0.85, 1.15) for zone in ZONES}
        self._tide = rng.uniform(0, 2 * math.pi)
        self.hints, self._pods, self._made = {}, {}, 0
        self._readings = deque(maxlen=LAG + 1)
        self.learner, self.stored = Learner(INTERVAL, NOTHING, 0.0), ""
        for zone, count in zip(ZONES, counts, strict=True):
            for _ in range(count):
                self._add(zone, -math.inf)
        self._plan()

    def _add(self, zone, born):
        self._made += 1
        cost = self._zone_costs[zone] * self.rng.lognormvariate(0, 0.1)
        self._pods[f"pod-{self._made}"] = cost, born
        self.hints[f"pod-{self._made}"] = Group(Place(zone=zone), (), 1)

    def replace_oldest_pod(self, zone=None):
        pod = next(pod for pod in self._pods if zone in (None, self.hints[pod].place.zone))
        del self._pods[pod]
        self._add(self.hints.pop(pod).place.zone, self.now)
        self._plan()

    @contextmanager
    def unready(self, pod):
        group, cost = self.hints.pop(pod), self._pods.pop(pod)
        self._plan()
        yield
        self.hints[pod], self._pods[pod] = group, cost
        self._plan()

    def restart(self):
        self.learner = Learner(INTERVAL, read_learned(self.stored, "uid"), self.now)
        self._plan()

    def _problem(self, demand):
        endpoints = Counter(group.place for group in self.hints.values())
        return Problem(
            {Place(zone=z): share for z, share in demand.items()}, endpoints, limit=self._usual_limit
        )

    @property
    def limit(self):
        return self.learner.learned.limit or self._usual_limit

    def _plan(self):
        """As the controller and the webhook do."""
        self._see()
        learned = self.learner.learned
        zones = learned.zones or {}
        problem = replace(
            self._problem({z: each[0] for z, each in zones.items()} or dict.fromkeys(ZONES, 1)),
            limit=self.limit,
            ceilings={z: each[1] for z, each in zones.items()},
            trial=learned.trial,
        )
        self.hints = assign(plan_hints(problem, self.hints.values()).groups, self.hints)
        self.writes += learned.text("uid") != self.stored
        self.stored = learned.text("uid")
        self._see()

    def _see(self):
        ready = [Endpoint(pod, g.place, True, g.zones, pod=pod) for pod, g in self.hints.items()]
        terms = Terms(self._problem(dict.fromkeys(ZONES, 1)), self.may_steer, off_peak_trials=self.off_peak)
        self.learner.see(ready, terms, self.now)

    def _route(self, callers):
        """Each pod's requests, in even shares, and the share that stays in its zone. As kube-proxy does it."""
        loads, local = dict.fromkeys(self.hints, 0.0), 0.0
        hinted = all(group.zones for group in self.hints.values())
        for zone, sent in callers.items():
            pool = [pod for pod, group in self.hints.items() if hinted and zone in group.zones] or self.hints
            for pod in pool:
                loads[pod] += sent * len(loads) / len(pool)
                local += sent / len(pool) * (self.hints[pod].place.zone == zone)
        return loads, local

    @property
    def overload(self):
        return max(self._route(self.callers)[0].values()) - 1

    @property
    def tide(self):
        return self.traffic * (1 + SWING * math.sin(self._tide + self.now / 1150))

    @property
    def in_zone(self):
        return self._route(self.callers)[1]

    @property
    def told_the_truth(self):
        return plan_hints(self._problem(self.callers)).outcome.in_zone

    def step(self, callers=None):
        """One interval. With `callers`, they move there at some time within it."""
        rng, before = self.rng, self.callers
        self.callers, part = callers or before, rng.random()
        if callers:
            self.evidence = self._evidence(before, part)
        total = self.tide * rng.lognormvariate(0, 0.05)
        sent = {
            z: (part * before[z] + (1 - part) * self.callers[z]) * rng.gauss(total, self.bursts * total)
            for z in ZONES
        }
        samples = {}
        for pod, load in self._route(sent)[0].items():
            cost, born = self._pods[pod]
            work = self.background + self.idle + (1 - self.idle) * load * self._size / len(self._pods)
            # A new pod burns CPU as it warms up, and any pod has a rare spike.
            work += 2 * max(0, 1 - (self.now - born) / WARM_UP) + (rng.random() < 0.002) * rng.random()
            cores = cost * work * rng.lognormvariate(0, self.noise)
            if self.hints[pod].place.zone != self.unread:
                samples[pod] = Sample(self.now, self.now + INTERVAL, cores, self.busy and self.busy * cores)
        self.now += INTERVAL
        self._readings.append(samples)
        learned = self.learner.learned
        self.learner.read(
            self._readings[0] if len(self._readings) > LAG and not self.silent else {}, self.now
        )
        if self.learner.learned != learned:
            self._plan()

    def _evidence(self, before, part):
        """By how many standard deviations the first two readings of a move differ from readings without it.

        That is for an observer who knows the pods, the tide, and when and where the callers would move, and who
        meets no spikes. No learner has more to go by.
        """
        each = np.array([list(self._route({zone: 1})[0].values()) for zone in ZONES]).T
        each *= (1 - self.idle) * self.tide * self._size / len(self._pods)
        old, new = (np.array([callers[zone] for zone in ZONES]) for callers in (before, self.callers))
        work = self.idle + each @ old
        bursts, swing = self.bursts * each * old / work[:, None], 0.05 * (each @ old) / work
        covariance = self.noise**2 * np.eye(len(work)) + bursts @ bursts.T + np.outer(swing, swing)
        changes = [np.log((self.idle + each @ now) / work) for now in (part * old + (1 - part) * new, new)]
        return math.sqrt(sum(change @ np.linalg.solve(covariance, change) for change in changes))

    def run(self, readings):
        """Returns how far the overload passed the limit in force, at most."""
        excess = -math.inf
        for _ in range(readings):
            self.step()
            excess = max(excess, self.overload - self.limit)
        return excess

    def move(self, callers, patience=40):
        """How many readings that show the move arrive before the overload has ended. None if there was none."""
        self.step(callers)
        if self.overload <= self.limit + 1e-9:
            return None
        for step in range(1, patience):
            self.step()
            if self.overload <= self.limit + 1e-9:
                return max(step - LAG + 1, 0)
        return patience
