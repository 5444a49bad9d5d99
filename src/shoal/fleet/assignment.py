"""The Assignment kind: one workload's share for one member, in that member's own hub namespace."""

from datetime import datetime
from typing import Any

import msgspec

from shoal import Column, Condition, Object, Struct, resource
from shoal.fleet.names import API_VERSION
from shoal.fleet.workload import Patch

ROLLING_OUT = "is rolling out"
"""What a Ready condition says of an object that is not ready for no known cause."""


class Share(Struct, omit_defaults=True):
    """This member's part of one Deployment, StatefulSet, ReplicaSet or divided custom object."""

    part: str
    """Such as Deployment/web/shop: kind, namespace and name."""
    replicas: int
    """Under an autoscaler this is applied only when it changes."""
    min: int | None = None
    """Its autoscaler's bounds here, if it has one."""
    max: int | None = None
    leaving: int = 0
    """The hub's note: so many of the replicas stay only until their replacements are ready."""


class Budget(Struct, omit_defaults=True):
    """This member's part of a PodDisruptionBudget's whole-number bound."""

    budget: str
    """Such as PodDisruptionBudget/web/shop."""
    bound: int


class SecretCopy(Struct):
    name: str
    """Its name on the member, in the workload's namespace."""
    source: str
    """The Secret beside this Assignment that holds its data."""
    version: str
    """Changes when the data does."""


class AssignmentSpec(Struct, omit_defaults=True):
    """The hub writes this. An agent that holds a workload unknown to the hub creates one with revision 0."""

    namespace: str
    workload: str
    revision: int = 0
    """The Workload's revision that the manifests come from. A member refuses an older one than it has."""
    sequence: int = 0
    """Grows with each write of this spec. A member refuses a lower one than it has."""
    deleted: bool = False
    """The only thing that makes a member remove the workload."""
    workload_deleted: bool | None = None
    """With `deleted`: this is no move, so claims that the workload's objects own may go with them."""
    manifests: list[dict[str, Any]] = msgspec.field(default_factory=list)
    patches: list[Patch] = msgspec.field(default_factory=list)
    shares: list[Share] = msgspec.field(default_factory=list)
    budgets: list[Budget] = msgspec.field(default_factory=list)
    secrets: list[SecretCopy] = msgspec.field(default_factory=list)
    spread_zones: bool = False
    """Whether pods with no spread constraint get one over zones."""
    allow_namespaces: list[str] = msgspec.field(default_factory=list)
    allow_cluster_wide: bool = False


class Progress(Struct, omit_defaults=True):
    """How one share is doing."""

    part: str
    assigned: int = 0
    """The share that the member has accepted."""
    replicas: int = 0
    """What the object asks for now, which an autoscaler may have changed."""
    ready: int = 0
    unschedulable: int = 0
    unschedulable_since: datetime | None = None


class AssignmentStatus(Struct, omit_defaults=True):
    """The agent writes this, and only when it changes."""

    revision: int = 0
    """What the member has accepted. It is above the spec's if the hub has gone back in time."""
    sequence: int = 0
    deleted: bool = False
    """The member has removed everything."""
    parts: list[Progress] = msgspec.field(default_factory=list)
    conditions: list[Condition] = msgspec.field(default_factory=list)
    """Applied: every object was accepted. Ready: every part has rolled out, and its replicas are ready."""


@resource(API_VERSION, columns=[Column("Deleted", ".spec.deleted")])
class Assignment(Object):
    """One workload's share for one member."""

    spec: AssignmentSpec
    status: AssignmentStatus | None = None
