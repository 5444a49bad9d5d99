"""The Workload kind: ordinary manifests, and where they may run."""

from typing import Annotated, Any, Literal

import msgspec

from shoal import Column, Condition, Object, Struct, resource
from shoal.fleet.names import API_VERSION

Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]


class Requirement(Struct, omit_defaults=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = msgspec.field(default_factory=list)


class Selector(Struct, omit_defaults=True):
    """A label selector. An empty one matches every Cluster."""

    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: list[Requirement] = msgspec.field(default_factory=list)


class Preference(Struct, omit_defaults=True):
    name: str
    weight: Count = 1
    """1 by default. A zone weighs as much as its heaviest cluster. At 0, a cluster gets only its min."""
    min: Count = 0
    """The fewest replicas of each part. It moves running replicas, and never raises the total."""
    max: Count | None = None
    """The most replicas of each part. 0 excludes the cluster, even from a duplicated Workload."""
    tier: Count = 0
    """A higher tier gets only what the lower ones have no room for, and is scaled down first."""


class Placement(Struct, omit_defaults=True):
    cluster_selector: Selector = msgspec.field(default_factory=Selector)
    """Matches a Cluster's labels, and the zone or region of its nodes if they are all in one. Empty matches all."""
    spread: Literal["region", "zone", "cluster"] = "zone"
    """zone, the default, divides over zones, then their clusters. region adds a level above. cluster ignores both."""
    rebalance: bool = False
    """Whether running replicas move to even out the shares."""
    clusters: list[Preference] = msgspec.field(default_factory=list)
    """A cluster that is not listed has weight 1."""
    failover: bool | None = None
    """By default a stateless workload fails over, and a stateful one does not. true also lets a stateful one
    move in a drain, or after its member leaves. No data moves with it."""
    mode: Literal["whole", "duplicated", "apart"] | None = None
    """whole: the replicas are divided, and a cluster that runs one part runs every part. duplicated: every selected
    cluster runs the manifests as written. apart: each part is divided on its own. The default is whole, except
    that a Workload which is already split stays so."""


class Patch(Struct, omit_defaults=True):
    """A change to the manifests of one kind and name."""

    kind: str
    name: str
    patch: dict[str, Any]
    """A merge patch. Lists whose items all have a name, such as containers, are merged by name."""


class Override(Struct, omit_defaults=True):
    """Patches for the clusters that are named, if any are, and that match the selector."""

    patches: list[Patch]
    clusters: list[str] = msgspec.field(default_factory=list)
    cluster_selector: Selector = msgspec.field(default_factory=Selector)


class Adoption(Struct, omit_defaults=True):
    """What one member ran before the fleet did, as `shoal fleet apply --adopt` found it."""

    cluster: str
    id: str
    """The hub acts on each ID once."""
    uids: list[str]
    """The objects that may be taken over. Any other of the same name is a conflict."""
    replicas: dict[str, Count] = msgspec.field(default_factory=dict)
    """By part. They become the member's shares."""
    installed: bool = False
    """The application runs there, so no Helm hook is due."""


class WorkloadSpec(Struct, omit_defaults=True):
    replicas: Count | None = None
    """For the first Deployment, StatefulSet or other divided object: the total, or each cluster's if duplicated.
    Others have their manifest's number. Under an autoscaler it only sets the start, or stops it at 0."""
    placement: Placement = msgspec.field(default_factory=Placement)
    manifests: list[dict[str, Any]] = msgspec.field(default_factory=list)
    """The objects to run. A Secret's data is refused here: name the Secret in secrets."""
    secrets: list[str] = msgspec.field(default_factory=list)
    """Secrets in the Workload's namespace that go along with it."""
    overrides: list[Override] = msgspec.field(default_factory=list)
    """Patches for some clusters. They cannot rename or move an object, nor set a number that the hub divides."""
    adoptions: list[Adoption] = msgspec.field(default_factory=list)
    """`shoal fleet apply --adopt` writes these, and removes them once the members have acted."""


class Placed(Struct, omit_defaults=True):
    name: str
    replicas: int = 0
    ready_replicas: int = 0
    updated: bool = False
    """Whether it runs the newest manifests."""
    reason: str | None = None
    """Why it is not ready there, in a word. Absent if it is, or if its replicas are only starting."""
    message: str | None = None
    """The member's cause. Only the first ten members that have one show it."""


class LastGood(Struct, omit_defaults=True):
    """The last spec that became ready."""

    revision: int
    digest: str
    """Of the manifests. A member can create an Assignment, so none is copied from unless it matches."""
    manifests: str = ""
    """JSON. Only during a rollout, and only if they are small. Otherwise they are in Assignments."""
    overrides: str = "[]"
    """JSON, since a write of the status would drop a patch's nulls."""
    secrets: list[str] = msgspec.field(default_factory=list)


class Full(Struct):
    """A cluster where replicas stayed Pending."""

    cluster: str
    part: str
    fits: int
    until: int


class Left(Struct):
    """Stateful replicas that run on in a member which has left the fleet."""

    cluster: str
    part: str
    replicas: int


class Carried(Struct):
    """A part's total after replicas moved that a member's own autoscaler had added."""

    part: str
    declared: int
    """The Workload's own number then. Once that changes, it counts again."""
    replicas: int


class Memory(Struct, omit_defaults=True):
    """What the hub must know after a restart. Times are in milliseconds."""

    generation: int = 0
    confirmation: str = ""
    changed_at: int = 0
    """When that generation was written, or that confirmation."""
    digest: str = ""
    """Of what the revision delivers."""
    recorded: str | None = None
    """Stands for what was last stored as a WorkloadRevision, if anything was."""
    good: LastGood | None = None
    trial: str = ""
    """The zone where the revision has arrived and is not ready."""
    trial_lost_at: int = 0
    lost: int = 0
    """The latest time at which a member was told something that this hub has no record of."""
    totals: dict[str, int] = msgspec.field(default_factory=dict)
    """While the hub is behind: by part, what the members ran before it failed one of them over."""
    full: list[Full] = msgspec.field(default_factory=list)
    left: list[Left] = msgspec.field(default_factory=list)
    carried: list[Carried] = msgspec.field(default_factory=list)
    adopted: list[str] = msgspec.field(default_factory=list)
    """The IDs of the spec's adoptions that have been delivered."""


class WorkloadStatus(Struct):
    observed_generation: int = 0
    revision: int = 0
    """When the spec last changed, in milliseconds. It orders specs even across a restore of the hub."""
    replicas: int = 0
    ready_replicas: int = 0
    unplaced: int = 0
    clusters: list[Placed] = msgspec.field(default_factory=list)
    conditions: list[Condition] = msgspec.field(default_factory=list)
    """Placed: every replica has a cluster (else InvalidSpec, HubBehind, NoCluster, NoRoom, Stranded or Stuck).
    Applied: the members have the present spec (else Delivering, RollingOut, RolloutWaiting, Paused, SecretMissing,
    NotDelivered, NoMember or an Assignment's reason). Ready: both hold, and it is ready on every member (else
    their reason, NotReady or MemberOffline). Stalled: someone must act (InvalidSpec, HubBehind, HookFailed,
    Immutable, NotAllowed or Failed). Whole: its parts run together (Whole, Duplicated or Bounded, else Apart or
    Split)."""
    memory: Memory | None = None


@resource(
    API_VERSION,
    columns=[
        Column("Desired", ".spec.replicas"),
        Column("Ready", ".status.readyReplicas"),
        Column("Unplaced", ".status.unplaced"),
    ],
    scalable=True,
)
class Workload(Object):
    """Kubernetes objects that the fleet places over its clusters."""

    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)
    status: WorkloadStatus | None = None
