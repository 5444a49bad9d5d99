"""The fleet's accounts, and all that each may do. docs/reference/fleet.md sums them up."""

from shoal.fleet import names
from shoal.fleet.services.names import MCS_GROUP
from shoal.kube.resources import Json, Resource

_RBAC = "rbac.authorization.k8s.io"
_READ = "get list watch"
_WRITE = "create update patch delete"
_SHARED = "fleetservices endpointchunks"

ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount", namespaced=True)


def for_hub() -> list[Json]:
    """On the hub: the hub controller's account, and a role for tenants."""
    account = _subject(names.HUB_NAMESPACE, names.HUB_ACCOUNT)
    everywhere = [
        _rule("shoal.dev", "clusters workloads", f"{_READ} patch"),
        _rule("shoal.dev", "clusters/status workloads/status", "patch"),
        _rule("shoal.dev", "clusters/finalizers workloads/finalizers", "update"),
        _rule("shoal.dev", "assignments", f"{_READ} {_WRITE}"),
        _rule("shoal.dev", "workloadrevisions", "get list create update delete"),
        _rule("shoal.dev", "exports endpointchunks observations", _READ),
        _rule("coordination.k8s.io", "leases", _READ),
        # To take the place of a hub controller that ran in another namespace.
        _rule("coordination.k8s.io", "leases", "update", "shoal.fleet"),
        _rule("apiextensions.k8s.io", "customresourcedefinitions", "get", str(names.WORKLOADS)),
        _rule("", "namespaces secrets", _READ),
        _rule("", "events", "create patch"),
    ]
    at_home = [_rule("coordination.k8s.io", "leases", f"{_READ} {_WRITE}")]
    shared = [_rule("shoal.dev", _SHARED, f"{_READ} {_WRITE}")]
    dns = _subject(names.HUB_NAMESPACE, names.DNS_ACCOUNT)
    tenant = [
        _rule("shoal.dev", "workloads", f"{_READ} {_WRITE}"),
        _rule("shoal.dev", "workloads/scale", "get update patch"),
        _rule("shoal.dev", "workloadrevisions", _READ),
        # A Workload can deliver any Secret of its namespace, so its author can read them in any case.
        _rule("", "secrets", f"{_READ} {_WRITE}"),
    ]
    return [
        namespace(names.HUB_NAMESPACE),
        _object("v1", "ServiceAccount", names.HUB_ACCOUNT, names.HUB_NAMESPACE),
        *_granted(names.HUB_ACCOUNT, "", everywhere, account),
        *_granted(names.HUB_ACCOUNT, names.HUB_NAMESPACE, at_home, account),
        namespace(names.SHARED_NAMESPACE),
        *_granted(names.HUB_ACCOUNT, names.SHARED_NAMESPACE, shared, account),
        _object("v1", "ServiceAccount", names.DNS_ACCOUNT, names.HUB_NAMESPACE),
        *_granted(f"{names.DNS_ACCOUNT}:hub", "", [_rule("shoal.dev", "clusters fleetservices", _READ)], dns),
        _object(f"{_RBAC}/v1", "ClusterRole", "shoal-fleet-tenant", rules=tenant),
    ]


def for_member_namespace(cluster: str) -> list[Json]:
    """On the hub: one member's namespace, which is the only kind of place where the hub writes Secrets."""
    own = names.member_namespace(cluster)
    hub = _subject(names.HUB_NAMESPACE, names.HUB_ACCOUNT)
    return [
        namespace(own, {names.CLUSTER_LABEL: cluster}),
        *_granted(names.HUB_ACCOUNT, own, [_rule("", "secrets", _WRITE)], hub),
    ]


def for_credential(cluster: str) -> list[Json]:
    """On the hub: what one member's credential is, and what it reaches. Deleting these revokes it."""
    own = names.member_namespace(cluster)
    account = _subject(own, names.AGENT_ACCOUNT)
    at_home = [
        _rule("shoal.dev", "assignments", f"{_READ} create"),
        _rule("shoal.dev", "assignments/status", "patch"),
        _rule("shoal.dev", "exports endpointchunks observations", f"{_READ} {_WRITE}"),
        _rule("coordination.k8s.io", "leases", f"{_READ} {_WRITE}"),
        _rule("", "secrets", "get"),
        _rule("", "events", "create patch"),
        _rule("", "serviceaccounts/token", "create", names.AGENT_ACCOUNT),
    ]
    its_cluster = [
        _rule("shoal.dev", "clusters", "get", cluster),
        _rule("shoal.dev", "clusters/status", "patch", cluster),
    ]
    return [
        _object("v1", "ServiceAccount", names.AGENT_ACCOUNT, own),
        *_granted(names.AGENT_ACCOUNT, own, at_home, account),
        *_granted(f"{names.AGENT_ACCOUNT}:{cluster}", "", its_cluster, account),
        *_granted(
            f"{names.AGENT_ACCOUNT}:{cluster}",
            names.SHARED_NAMESPACE,
            [_rule("shoal.dev", _SHARED, _READ)],
            account,
        ),
    ]


def for_agent() -> list[Json]:
    """On a member. The agent applies any kind, roles included, so it is the agent that confines tenants."""
    account = _subject(names.AGENT_NAMESPACE, names.AGENT_ACCOUNT)
    imports = [_rule(MCS_GROUP, "serviceimports", _READ), _rule("discovery.k8s.io", "endpointslices", _READ)]
    return [
        namespace(names.AGENT_NAMESPACE),
        _object("v1", "ServiceAccount", names.AGENT_ACCOUNT, names.AGENT_NAMESPACE),
        *_granted(names.AGENT_ACCOUNT, "", [_rule("*", "*", "*")], account),
        _object("v1", "ServiceAccount", names.DNS_ACCOUNT, names.AGENT_NAMESPACE),
        *_granted(names.DNS_ACCOUNT, "", imports, _subject(names.AGENT_NAMESPACE, names.DNS_ACCOUNT)),
    ]


def namespace(name: str, labels: dict[str, str] | None = None) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}


def _granted(name: str, where: str, rules: list[Json], subject: Json) -> list[Json]:
    kind = "Role" if where else "ClusterRole"
    role = {"apiGroup": _RBAC, "kind": kind, "name": name}
    return [
        _object(f"{_RBAC}/v1", kind, name, where, rules=rules),
        _object(f"{_RBAC}/v1", f"{kind}Binding", name, where, roleRef=role, subjects=[subject]),
    ]


def _object(api_version: str, kind: str, name: str, where: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": where} if where else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _subject(where: str, name: str) -> Json:
    return {"kind": "ServiceAccount", "name": name, "namespace": where}


def _rule(group: str, resources: str, verbs: str, name: str = "") -> Json:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": [name]} if name else {})
