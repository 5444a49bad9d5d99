"""Everything that one Service's plan depends on, as plain data."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from shoal.routing.pooling import pooled
from shoal.topology.places import Costs, Place
from shoal.topology.problem import Ceilings, Problem

DemandSource = Literal["traffic", "clients", "cores", "load", "unknown"]
"""The first that applies: Prometheus, client pods, cores if that was asked for, the endpoints' own load."""
Basis = Literal["measured", "assumed", "unknown"]
BASES: Mapping[DemandSource, Basis] = {
    "traffic": "measured",
    "clients": "assumed",
    "cores": "assumed",
    "load": "measured",
    "unknown": "unknown",
}


@dataclass(frozen=True)
class Endpoint:
    address: str
    place: Place
    ready: bool
    zones: tuple[str, ...] = ()
    """The zone hints that it carries now."""
    nodes: tuple[str, ...] = ()
    """The node hints that it carries now."""
    pod: str = ""
    """NAME/UID, since a StatefulSet gives a new pod the name of an old one."""


@dataclass(frozen=True)
class Port:
    name: str
    number: int
    protocol: str = "TCP"


@dataclass(frozen=True)
class Slice:
    name: str
    family: str
    """IPv4, IPv6 or FQDN."""
    managed: bool
    """Whether Kubernetes' own EndpointSlice controller writes it."""
    ports: tuple[Port, ...]
    endpoints: tuple[Endpoint, ...]


@dataclass(frozen=True)
class Preferences:
    """What a Service's owner has said, in its annotations."""

    opted_out: bool = False
    prefer_node: bool = False
    limit: float | None = None
    clients: str = ""
    """The selector of the pods that call the Service."""
    errors: tuple[str, ...] = ()
    """One line for each annotation that could not be read, and is ignored."""
    assume_cores: bool | None = None
    """Whether callers are taken to be spread like the nodes' cores. None leaves it to the administrator."""
    off_peak_trials: bool = False
    """Whether trials may pass the limit in a quiet time. Only the owner knows that a peak of CPU is one of requests."""


@dataclass(frozen=True)
class Situation:
    namespace: str
    name: str
    preferences: Preferences
    slices: tuple[Slice, ...]
    demand: Mapping[Place, float]
    """Shares that add up to 1, rounded so that noise changes nothing. By node if the Service prefers nodes."""
    demand_source: DemandSource
    cores: Mapping[str, float]
    """Each zone's cores as the built-in Auto mode counts them. Empty if a node stops it from counting."""
    costs: Costs
    limit: float
    notes: tuple[str, ...] = ()
    """Where the demand, the costs and the limit came from, in sentences for the user."""
    readings: tuple[str, ...] = field(default=(), compare=False)
    """Sentences with unrounded figures. They change all the time: show them, but never store them."""
    traffic: float | None = field(default=None, compare=False)
    """The measured total, unrounded, in the query's unit."""
    ceilings: Ceilings | None = None
    """None if the plan may rely on `demand`. Otherwise it must be safe within these: see `Problem`."""
    trial: tuple[str, ...] | None = None
    """The zones that hints steer for now, to show what they send."""
    only_modes: tuple[str, ...] = ()
    """The built-in modes that the data plane follows for this Service, if it ignores Shoal's hints."""
    learned: str = ""
    """What the endpoints' load has shown, to be stored for the next replica."""
    retreat: str = field(default="", compare=False)
    """Why the Service is back at a plan that needs no evidence, if it has had to go back."""
    measured_overload: float | None = field(default=None, compare=False)
    """Under today's hints, if the endpoints' CPU shows it."""
    _problems: dict[str, Problem] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def family(self) -> str:
        """The address family that decisions and figures speak of: the first with a ready endpoint, if any."""
        return min((each.family for each in self.slices if any(e.ready for e in each.endpoints)), default="")

    def ready(self, family: str) -> Collection[Endpoint]:
        """The ready endpoints, each once, though one can be in two slices while it moves between them."""
        return {
            e.address: e for s in self.slices if s.family == family for e in s.endpoints if e.ready
        }.values()

    def problem(self, family: str) -> Problem:
        """The planner's input for hints. Nodes that no hint would name are counted as their zone."""
        if family not in self._problems:
            self._problems[family] = self._problem(family)
        return self._problems[family]

    def _problem(self, family: str) -> Problem:
        ready = self.ready(family)
        places, demand = Counter(e.place for e in ready), self.demand
        if self.preferences.prefer_node:
            demand = pooled(demand, places, {node for e in ready for node in e.nodes})
        else:
            places = Counter(Place(*place[:3]) for place in places.elements())
        return Problem(demand, places, self.costs, self.limit, self.ceilings, self.trial)
