"""The names and labels that the fleet stores, on the hub and on members. They are a stored format."""

import hashlib

from shoal.kube.resources import Resource
from shoal.names import REGION as REGION
from shoal.names import ZONE as ZONE

API_VERSION = "shoal.dev/v1alpha1"
CLUSTERS = Resource("shoal.dev", "v1alpha1", "clusters", "Cluster", namespaced=False)
WORKLOADS = Resource("shoal.dev", "v1alpha1", "workloads", "Workload", namespaced=True)
ASSIGNMENTS = Resource("shoal.dev", "v1alpha1", "assignments", "Assignment", namespaced=True)
REVISIONS = Resource("shoal.dev", "v1alpha1", "workloadrevisions", "WorkloadRevision", namespaced=True)

HUB_NAMESPACE = "shoal-fleet"
"""On the hub: the hub controller's service account and Leases."""
HUB_ACCOUNT = "shoal-fleet-hub"
SHARED_NAMESPACE = "shoal-fleet-services"
"""On the hub: what the hub controller has validated. Every agent may read it, and none may write it."""
AGENT_NAMESPACE = "shoal-fleet-agent"
"""On a member: the agent's service account, its credential for the hub, and its records."""
AGENT_ACCOUNT = "shoal-fleet-agent"
"""The agent's service account: one on the member, and one in the member's hub namespace."""
DNS_ACCOUNT = "shoal-fleet-dns"
"""For `shoal fleet dns`: one in HUB_NAMESPACE on the hub, and one in AGENT_NAMESPACE on each member."""
CREDENTIAL = "shoal-fleet-hub"
"""A Secret in AGENT_NAMESPACE with the keys cluster, server, ca.crt and token."""
HEARTBEAT = "heartbeat"
"""A Lease in each member's hub namespace, which its agent renews."""

CLUSTER_LABEL = "fleet.shoal.dev/cluster"
"""On a member's hub namespace, its heartbeat and its Assignments."""
ALLOW_NAMESPACES = "fleet.shoal.dev/allow-namespaces"
"""On a tenant's hub Namespace: other namespaces that it may write on members, with commas, or *."""
ALLOW_CLUSTER_WIDE = "fleet.shoal.dev/allow-cluster-wide"
"""On a tenant's hub Namespace: "true" lets it write cluster-scoped objects on members."""

CONFIRM = "fleet.shoal.dev/confirm"
"""On a Workload: a new value tells a restored hub that the spec is right as it stands."""
KEEP = "fleet.shoal.dev/keep-on-delete"
"""On a Workload: "true" leaves its objects on the members when it is deleted."""
PAUSED = "fleet.shoal.dev/paused"
"""On a Workload: "true" keeps a change from reaching any more members."""
FINALIZER = "fleet.shoal.dev/workloads"
"""On a Workload: the hub controller's."""
ORPHAN = "orphan"
"""On a Workload: the finalizer that --cascade=orphan adds."""
INSPECTION_LABEL = "fleet.shoal.dev/inspection"
"""On the short-lived Assignments and Secrets by which `apply --adopt` asks a member what it runs."""
COPY_LABEL = "fleet.shoal.dev/copy"
"""On the hub's copy of a Secret, in a member's hub namespace."""

_MEMBER_PREFIX = "shoal-cluster-"
MAX_CLUSTER_NAME = 63 - len(_MEMBER_PREFIX)


def member_namespace(cluster: str) -> str:
    return _MEMBER_PREFIX + cluster


def cluster_of(namespace: str) -> str | None:
    return namespace.removeprefix(_MEMBER_PREFIX) if namespace.startswith(_MEMBER_PREFIX) else None


def assignment_name(namespace: str, workload: str) -> str:
    """A namespace has no dot in its name, so two workloads never get the same Assignment name."""
    name = f"{namespace}.{workload}"
    if len(name) <= 200:
        return name
    return f"{name[:184].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def is_reserved(namespace: str) -> bool:
    """Whether the fleet keeps the namespace for itself. The hub's count, since a hub can also be a member."""
    own = (AGENT_NAMESPACE, HUB_NAMESPACE, SHARED_NAMESPACE)
    return namespace in own or cluster_of(namespace) is not None
