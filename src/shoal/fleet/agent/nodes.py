"""A member's nodes and pods, reduced to what the hub needs: zones, room, and why pods are not ready."""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

import msgspec

from shoal import Struct
from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.agent.causes import Cause, PodStatus, before_scheduling, on_a_node, steady
from shoal.fleet.cluster import MAX_POD_RANGES, Room
from shoal.fleet.scheduling.requests import Amounts, PodSpec, requests_of
from shoal.fleet.scheduling.room import free_on, summarise
from shoal.fleet.services.ranges import merged
from shoal.kube.client import Client, Query
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Raw, Store
from shoal.kube.resources import NODES, PODS, Meta

log = logging.getLogger(__name__)

_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_THROUGH_REPLICA_SETS = (("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout"))
"""The kinds that name their ReplicaSets after themselves and a label of the pods."""


class Node(msgspec.Struct, frozen=True, gc=False):
    region: str
    zone: str
    allocatable: dict[str, str]
    general: bool
    """The node has no lasting taint, such as a control plane's node has."""
    schedulable: bool
    pod_ranges: tuple[str, ...] = ()


class Pod(msgspec.Struct, frozen=True, gc=False):
    node: str
    requests: Amounts
    """Shared with the pods that ask for the same."""
    part: str = ""
    """The key of the pod's Deployment or other controller, or else its own. Set only while it has a `cause`."""
    cause: Cause | None = None


class _Condition(Struct):
    type: str = ""
    status: str = ""


class _Status(Struct):
    conditions: list[_Condition] | None = None
    allocatable: dict[str, str] | None = None


class _Taint(Struct):
    key: str = ""
    effect: str = ""


class _NodeSpec(Struct):
    unschedulable: bool = False
    taints: list[_Taint] | None = None
    pod_ranges: tuple[str, ...] | None = msgspec.field(default=None, name="podCIDRs")


class _Node(Struct):
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _Status = msgspec.field(default_factory=_Status)


class _PodSpec(PodSpec):
    node_name: str = ""


class _Times(Struct):
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class _Pod(Struct):
    spec: _PodSpec
    metadata: _Times = msgspec.field(default_factory=_Times)
    status: PodStatus = msgspec.field(default_factory=PodStatus)


def node_of(meta: Meta, raw: Raw, old: Node | None = None) -> Node:
    node, labels = msgspec.json.decode(raw, type=_Node), meta.labels or {}
    taints = [taint.key for taint in node.spec.taints or () if taint.effect != "PreferNoSchedule"]
    ready = any((c.type, c.status) == ("Ready", "True") for c in node.status.conditions or ())
    return Node(
        labels.get(names.REGION, ""),
        labels.get(names.ZONE, ""),
        node.status.allocatable or {},
        general=all(key.startswith(_PASSING_TAINTS) for key in taints),
        schedulable=ready and not taints and not node.spec.unschedulable,
        pod_ranges=node.spec.pod_ranges or (),
    )


def pod_of(meta: Meta, raw: Raw, old: Pod | None = None) -> Pod:
    pod = msgspec.json.decode(raw, type=_Pod)
    try:
        asked = requests_of(pod.spec)
    except InputError as error:
        # Anyone who may create a pod can give it absurd quantities. No node runs such a pod.
        log.warning("ignoring the requests of the pod %s: %s", meta.key, str(error)[:200])
        asked = requests_of(PodSpec())
    requests = _shared(tuple(asked.items()))
    node, created = pod.spec.node_name, pod.metadata.creation_timestamp
    if not node:
        claims = any("persistentVolumeClaim" in volume for volume in pod.spec.volumes or ())
        cause = before_scheduling(pod.status, created, claims)
    else:
        cause = None if pod.metadata.deletion_timestamp else on_a_node(pod.status, created)
    if cause is None:
        return Pod(node, requests)
    return Pod(node, requests, _part_of(meta), steady(old.cause if old else None, cause))


@lru_cache(maxsize=4096)
def _shared(requests: tuple[tuple[str, int], ...]) -> Amounts:
    return dict(requests)


def _part_of(pod: Meta) -> str:
    owner = pod.controller
    if owner is None:
        return f"Pod/{pod.key}"
    for label, kind in _THROUGH_REPLICA_SETS if owner.kind == "ReplicaSet" else ():
        if owner.name.endswith(suffix := "-" + (pod.labels or {}).get(label, "")):
            return f"{kind}/{pod.namespace}/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind}/{pod.namespace}/{owner.name}"


class NodeCache:
    def __init__(self, client: Client, wake_part: Callable[[str], None]) -> None:
        self.changes = 0
        """Counts changes to nodes and pods, so that callers can skip recomputing."""
        self.nodes = Store(node_of, self._node_changed)
        unfinished = Query(PODS, fields="status.phase!=Succeeded,status.phase!=Failed")
        self.pods = Store(pod_of, self._pod_changed, lambda key, pod: pod.part or None)
        self.informers = Informer(client, Query(NODES), self.nodes), Informer(client, unfinished, self.pods)
        self._wake_part = wake_part
        self._pod_ranges: list[str] | None = None

    def stuck(self, part: str) -> list[datetime | None]:
        """Since when each of a part's unschedulable pods has been so."""
        return [cause.since for cause in self.causes(part).values() if cause.unschedulable]

    def causes(self, part: str) -> dict[str, Cause]:
        """By `namespace/name`: why each of an object's unready pods is so."""
        return {key: pod.cause for key, pod in self.pods.groups.get(part, {}).items() if pod.cause}

    def places(self) -> tuple[list[str], list[str]]:
        """Regions and zones. A node that is merely down still counts."""
        everyone = list(self.nodes.items.values())
        nodes = [node for node in everyone if node.general] or everyone
        return sorted({n.region for n in nodes} - {""}), sorted({n.zone for n in nodes} - {""})

    def pod_ranges(self) -> list[str]:
        if self._pod_ranges is None:
            self._pod_ranges = merged(text for node in self.nodes.items.values() for text in node.pod_ranges)
        return self._pod_ranges[:MAX_POD_RANGES]

    def room(self) -> list[Room] | None:
        """None if there is no Node at all: such a cluster makes its nodes when pods ask for them."""
        if not self.nodes.items:
            return None
        asked: dict[str, list[Amounts]] = {}
        for pod in self.pods.items.values():
            asked.setdefault(f"/{pod.node}", []).append(pod.requests)
        nodes = self.nodes.items.items()
        return summarise(free_on(n.allocatable, asked.get(key, ())) for key, n in nodes if n.schedulable)

    def _node_changed(self, key: str, old: Node | None, new: Node | None) -> None:
        self.changes += 1
        if (old and old.pod_ranges) != (new and new.pod_ranges):
            self._pod_ranges = None

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if not (old and new and (old.node, old.requests) == (new.node, new.requests)):
            self.changes += 1
        for pod in (old, new):
            if pod and pod.part:
                self._wake_part(pod.part)
