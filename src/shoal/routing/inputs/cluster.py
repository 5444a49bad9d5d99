"""Puts a Service's situation together from everything that has been read of the cluster."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from shoal.kube.client import Client, Query
from shoal.kube.resources import NODES, Meta
from shoal.routing.decision import is_routed
from shoal.routing.inputs.autoscalers import Autoscalers
from shoal.routing.inputs.clients import ClientPods, Key
from shoal.routing.inputs.data_plane import DataPlane
from shoal.routing.inputs.demand import Shares, drifted, hold, placed, rounded
from shoal.routing.inputs.informers import InformerPool, OptionalInformer
from shoal.routing.inputs.limits import Limit, limit_of
from shoal.routing.inputs.loads import Loads
from shoal.routing.inputs.nodes import Census, Node, NodePools, read_node
from shoal.routing.inputs.reading import clients_of, preferences_of, slice_of
from shoal.routing.inputs.settings import InputSettings
from shoal.routing.load.learner import Terms
from shoal.routing.situation import DemandSource, Preferences, Situation, Slice
from shoal.topology.costs import costs_of
from shoal.topology.kind import NAME, TOPOLOGIES, Topology
from shoal.topology.places import Costs, Place
from shoal.topology.problem import ANYWHERE, Ceilings

if TYPE_CHECKING:
    from shoal.routing.inputs.prometheus import Traffic


class Demand(NamedTuple):
    shares: Shares
    source: DemandSource
    notes: tuple[str, ...] = ()
    total: float | None = None
    ceilings: Ceilings | None = None


@dataclass(slots=True)
class KnownService:
    """What is remembered of a Service that has been asked about."""

    preferences: Preferences = field(default_factory=Preferences)
    selector: Mapping[str, str] = field(default_factory=dict)
    endpoints: int = 0
    demand: Demand | None = None
    limit: Limit | None = None


@dataclass
class Changes:
    """What has changed since it was last looked at."""

    nodes: bool = False
    relabelled: bool = False
    hpas: dict[str, set[str]] = field(default_factory=dict)
    """Names by namespace. An empty name stands for all."""
    services: set[Key] = field(default_factory=set)


class ClusterInputs:
    """Builds each Service's `Situation`. It works the same whether its informers watch or only list once."""

    def __init__(self, client: Client, settings: InputSettings, namespaces: Sequence[str]) -> None:
        self.settings = settings
        self.changes = Changes(nodes=True)
        self.informers = InformerPool(client)
        self.nodes = OptionalInformer(
            client, Query(NODES), partial(read_node, settings.subzone_label), self._node_changed
        )
        self.topologies = OptionalInformer(
            client, Query(TOPOLOGIES, fields=f"metadata.name={NAME}"), _topology, lambda *_: None
        )
        self.autoscalers = Autoscalers(self.informers, namespaces, self._hpa_changed)
        self.clients = ClientPods(self.informers, lambda services: self.changes.services.update(services))
        self.traffic: Traffic | None = None
        if settings.prometheus:
            from shoal.routing.inputs import prometheus

            self.traffic = prometheus.Traffic(settings)
        self.loads = Loads(client, settings.load_interval, namespaces)
        self.learns = True
        """Whether demand is learned from the endpoints' CPU. Replicas that must agree unaided cannot do that."""
        self.steers = False
        """Whether this process's hints are applied, so that it can run trials."""
        self.data_plane = DataPlane("unknown", "the cluster has not answered")
        self.zones_seen: set[str] = set()
        """Zones that other Services have endpoints in, for when no Node can be read."""
        self.known: dict[Key, KnownService] = {}
        self.census = Census()
        self._pools = NodePools()
        self._regions: dict[str, str] = {}
        self._costs = Costs()
        self._auto_cores: Mapping[str, float] = {}
        self._zone_shares: Shares = {}
        self._node_shares: tuple[Census, Shares] = (self.census, {})

    @property
    def _topology(self) -> Topology | None:
        return self.topologies.store.items.get(f"/{NAME}")

    def update(self, changes: Changes) -> bool:
        """Brings what all Services share up to date, and tells whether any of it has changed."""
        before = (self._costs, self._auto_cores, self._zone_shares, self.census.regions)
        topology = self._topology
        self._costs = costs_of(topology, datetime.now(UTC))
        regions = {zone.name: zone.region for zone in topology.spec.zones} if topology else {}
        if changes.nodes or regions != self._regions:
            self._regions = regions
            self.census = self._pools.census(regions)
            self._zone_shares = hold(self._zone_shares, self.census.zone_cores, same_places=True)
            auto = self.census.auto_cores
            if auto.keys() != self._auto_cores.keys() or drifted(self._auto_cores, auto):
                self._auto_cores = auto
        after = (self._costs, self._auto_cores, self._zone_shares, self.census.regions)
        return changes.relabelled or before != after

    async def situation(
        self,
        service: Mapping[str, Any],
        slices: Collection[Mapping[str, Any]],
        previous_limit: float | None = None,
    ) -> Situation:
        key = service["metadata"]["namespace"], service["metadata"]["name"]
        preferences, notes = preferences_of(service), []
        if preferences.prefer_node and not self.data_plane.node_hints:
            preferences = replace(preferences, prefer_node=False)
            notes.append(
                "This cluster does not follow hints for nodes, so the Service prefers its zone instead."
            )
        wanted = preferences.clients and not preferences.opted_out
        await self.clients.name(key, clients_of(preferences.clients, key[0]) if wanted else None)

        read = tuple(sorted(map(self._slice, slices), key=lambda each: each.name))
        known = self.known.setdefault(key, KnownService())
        if preferences != known.preferences:
            known.demand = None
        known.preferences, known.selector = preferences, (service.get("spec") or {}).get("selector") or {}
        known.endpoints = _ready_pods(read)
        demand, limit = self.reconsider(key, known, previous_limit)
        if not demand.shares:
            demand = self._even(read, demand.notes)
        situation = Situation(
            *key,
            preferences,
            read,
            demand.shares,
            demand.source,
            self._auto_cores,
            self._costs,
            limit.value,
            notes=(*notes, *demand.notes, limit.note, *self._cost_notes()),
            readings=limit.readings,
            traffic=demand.total,
            ceilings=demand.ceilings,
            only_modes=self.data_plane.modes_for(service),
        )
        if (
            self.learns
            and demand.source == "unknown"
            and self.census.places
            and is_routed(service, situation)
        ):
            return self.loads.inform(situation, service, slices, self._terms(situation, limit))
        self.loads.forget(key)
        return situation

    def _terms(self, situation: Situation, limit: Limit) -> Terms:
        problem = situation.problem(situation.family)
        many = len(situation.slices) > len({each.family for each in situation.slices})
        # Slices are hinted one by one, and would not agree on the way round a broken pair.
        steers = self.steers and not self.data_plane.ignores_hints and not (many and problem.costs.broken)
        raisable = situation.preferences.limit is None and limit.value >= self.settings.limit
        return Terms(problem, steers, raisable and not limit.hpas, situation.preferences.off_peak_trials)

    def reconsider(
        self, key: Key, known: KnownService, previous_limit: float | None = None
    ) -> tuple[Demand, Limit]:
        known.demand = self._demand(key, known)
        known.limit = limit_of(
            known.preferences,
            self.autoscalers.behind(key[0], known.selector),
            known.endpoints,
            self.settings,
            before=known.limit or previous_limit,
            now=time.monotonic(),
            trouble=self.autoscalers.trouble(key[0]),
        )
        return known.demand, known.limit

    def forget(self, key: Key) -> None:
        self.known.pop(key, None)
        self.clients.forget(key)
        self.loads.forget(key)

    def _demand(self, key: Key, known: KnownService) -> Demand:
        preferences, notes = known.preferences, []
        held = known.demand.shares if known.demand and known.demand.source in ("traffic", "clients") else None
        if self.traffic:
            senders, trouble = self.traffic.senders(key)
            if amounts := placed(senders, self.census, preferences.prefer_node):
                note = "Demand is the traffic that Prometheus has measured."
                return Demand(
                    hold(held, amounts, same_places=False), "traffic", (note,), sum(senders.values())
                )
            trouble = trouble or "most of it comes from no zone or node of this cluster"
            notes.append(f"Traffic from Prometheus is not used: {trouble}.")
        if preferences.clients and not preferences.opted_out:
            senders, trouble = self.clients.senders(clients_of(preferences.clients, key[0]))
            if amounts := placed(senders, self.census, preferences.prefer_node):
                notes.append(f"Demand is taken to follow the client pods ({preferences.clients}).")
                return Demand(hold(held, amounts, same_places=True), "clients", tuple(notes))
            notes.append(
                f"The client pods ({preferences.clients}) are not used: {trouble or 'their nodes are unknown'}."
            )
        shares = self._shares_by_node() if preferences.prefer_node else self._zone_shares
        asked = self.settings.assume_cores if preferences.assume_cores is None else preferences.assume_cores
        if asked and shares:
            return Demand(shares, "cores", (*notes, self.census.note))
        return Demand(shares, "unknown", tuple(notes), ceilings=ANYWHERE)

    def _shares_by_node(self) -> Shares:
        """Worked out only when asked for: it is long, and few Services prefer nodes."""
        census, held = self._node_shares
        if census is not self.census:
            self._node_shares = self.census, hold(held, self.census.cores, same_places=True)
        return self._node_shares[1]

    def _even(self, slices: Sequence[Slice], notes: tuple[str, ...]) -> Demand:
        zones = self.zones_seen | {endpoint.place.zone for each in slices for endpoint in each.endpoints}
        shares = rounded({Place(zone=zone): 1.0 for zone in (zones - {""} or {""})})
        cause = self.nodes.trouble or "the cluster has no Nodes"
        note = f"Demand is a guess, the same from each zone seen: {cause}."
        return Demand(shares, "unknown", (*notes, note), ceilings=ANYWHERE)

    def _slice(self, slice: Mapping[str, Any]) -> Slice:
        read, regions = slice_of(slice, self.census.places), self.census.regions
        if all(each.place.region == regions.get(each.place.zone, "") for each in read.endpoints):
            return read
        # An endpoint whose node is not known yet is still in its zone's region.
        endpoints = (
            replace(each, place=each.place._replace(region=regions.get(each.place.zone, "")))
            for each in read.endpoints
        )
        return replace(read, endpoints=tuple(endpoints))

    def _cost_notes(self) -> list[str]:
        notes = []
        if self._costs.zones:
            notes.append("Costs between zones come from the Topology.")
        if pairs := sorted({" and ".join(sorted(set(pair))) for pair in self._costs.broken}):
            more = f", and {len(pairs) - 3} more" if len(pairs) > 3 else ""
            notes.append(f"The mesh finds the network broken at {'; '.join(pairs[:3])}{more}.")
        return notes

    def _node_changed(self, _: str, old: Node | None, new: Node | None) -> None:
        self._pools.change(old, new)
        self.changes.nodes = True
        self.changes.relabelled |= old is not None and new is not None and old.place != new.place

    def _hpa_changed(self, namespace: str, name: str) -> None:
        self.changes.hpas.setdefault(namespace, set()).add(name)


def _topology(_: Meta, raw: msgspec.Raw) -> Topology:
    return msgspec.json.decode(raw, type=Topology)


def _ready_pods(slices: Sequence[Slice]) -> int:
    families: dict[str, set[str]] = {}
    for each in slices:
        families.setdefault(each.family, set()).update(e.address for e in each.endpoints if e.ready)
    return max(map(len, families.values()), default=0)
