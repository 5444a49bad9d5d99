"""The Assignment kind: one workload's share for one member, in that member's own hub namespace."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from shoal import Column, Condition, Object, Struct, resource
from shoal.fleet.names import API_VERSION
from shoal.fleet.workload import Adoption, Patch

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
    adoption: Adoption | None = None
    inspection: Literal["find", "compare"] | None = None
    """This is a question from `shoal fleet apply --adopt`, under a name of its own. Nothing is applied."""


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


class Difference(Struct, omit_defaults=True):
    """One field. The values are JSON, cut short, and empty if it is absent. A Secret's are masked."""

    path: str
    before: str = ""
    after: str = ""


class Finding(Struct, omit_defaults=True):
    """What an inspection found of one manifest."""

    key: str
    state: Literal["missing", "foreign", "own", "shared"] = "missing"
    uid: str = ""
    hook: bool = False
    numbers: dict[str, int] = msgspec.field(default_factory=dict)
    """The fields of its spec that the hub divides."""
    tools: list[str] = msgspec.field(default_factory=list)
    """What deployed it, such as Helm."""
    problem: str = ""
    """Why the workload cannot have it."""
    restarts: bool = False
    changes: list[Difference] = msgspec.field(default_factory=list)
    unlisted: int = 0
    """How many more changes there are."""
    staying: list[str] = msgspec.field(default_factory=list)
    """Fields that the manifest lacks, and that their managers keep."""


class AssignmentStatus(Struct, omit_defaults=True):
    """The agent writes this, and only when it changes."""

    revision: int = 0
    """What the member has accepted. It is above the spec's if the hub has gone back in time."""
    sequence: int = 0
    deleted: bool = False
    """The member has removed everything."""
    parts: list[Progress] = msgspec.field(default_factory=list)
    conditions: list[Condition] = msgspec.field(default_factory=list)
    """Applied: every object was accepted (else Rejected, Immutable, Conflict, NotAllowed, SecretMissing,
    HookRunning, HookFailed, Removing, Terminating, Contested, NotRecorded, RecordUnreadable or Misnamed). Failed
    objects are tried again at least every 5 minutes, and the others run. Ready: every part has rolled out, and
    its replicas are ready. A failed Job, or a Deployment past its progress deadline, gives Failed."""
    findings: list[Finding] | None = None
    """The answer to an inspection."""


@resource(API_VERSION, columns=[Column("Deleted", ".spec.deleted")])
class Assignment(Object):
    """One workload's share for one member."""

    spec: AssignmentSpec
    status: AssignmentStatus | None = None
