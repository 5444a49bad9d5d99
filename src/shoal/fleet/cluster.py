"""The Cluster kind: one member of the fleet."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from shoal import Column, Condition, Object, Struct, resource
from shoal.fleet.names import API_VERSION

Phase = Literal["pending", "running", "offline", "terminated"]
MAX_POD_RANGES = 10_000


class Room(Struct, omit_defaults=True):
    """A number of nodes, each of which has at least this much free."""

    nodes: Annotated[int, msgspec.Meta(ge=0)]
    free: dict[str, str]
    """Quantities by resource. If cpu, memory, pods or ephemeral-storage is left out, it is unlimited. Any other
    resource that is left out is absent."""


class ClusterSpec(Struct, omit_defaults=True):
    """What the administrator declares."""

    cordoned: bool = False
    """It keeps what it runs, and gets nothing more."""
    drain: bool = False
    """What it runs moves elsewhere, new replicas first."""
    hold_until: datetime | None = None
    """Until then, silence does not fail it over."""
    force_failover: bool = False
    """It counts as failed, whatever its heartbeat says."""
    terminated: bool = False
    """It has left the fleet."""
    elastic: list[Room] = msgspec.field(default_factory=list)
    """Nodes that its autoscaler can add."""
    pod_ranges: list[str] = msgspec.field(default_factory=list)
    """The CIDRs of its pods. It can export no other address. They win over those that any member reports."""


class TokenLife(Struct):
    """Of the agent's token for the hub, as last renewed."""

    seconds: int
    expires_at: datetime


class ClusterStatus(Struct, omit_defaults=True):
    """The hub writes phase, failedOver and conditions. The member's agent writes the rest."""

    phase: Phase | None = None
    """pending until its first heartbeat, offline while it is silent, and terminated once it has left."""
    failed_over: bool = False
    """The hub has decided to move its workloads."""
    conditions: list[Condition] = msgspec.field(default_factory=list)
    """Ready, with the reason Pending, Running, Silent, FailedOver, Forced or Terminated. OnHold, PodsAnswer and
    HubSuspect say why a silent member is not failed over."""
    version: str = ""
    regions: list[str] = msgspec.field(default_factory=list)
    zones: list[str] = msgspec.field(default_factory=list)
    """Where its nodes are. The Cluster's own zone and region labels win over these."""
    room: list[Room] | None = None
    """What is free on its ready, untainted nodes, rounded down. Absent means unlimited."""
    room_at: datetime | None = None
    pod_ranges: Annotated[list[str], msgspec.Meta(max_length=MAX_POD_RANGES)] = msgspec.field(
        default_factory=list
    )
    """Those of its nodes."""
    checks: bool = False
    """Its agent checks other members' exported pods."""
    token: TokenLife | None = None
    member: str | None = None
    """After a printed join: the UID of the kube-system namespace of the cluster that took the name."""


@resource(
    API_VERSION,
    namespaced=False,
    columns=[Column("Phase", ".status.phase"), Column("Version", ".status.version")],
)
class Cluster(Object):
    """A member of the fleet."""

    spec: ClusterSpec = msgspec.field(default_factory=ClusterSpec)
    status: ClusterStatus | None = None
