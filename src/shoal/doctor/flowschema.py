"""A FlowSchema and a priority level that keep one noisy client from starving the others."""

import hashlib
import re
from functools import lru_cache

import yaml

from shoal.names import DNS_LABEL

KUBELETS = "system:node:*"
"""The one client that all kubelets are folded into."""
CAVEAT = "The FlowSchema limits concurrency: it does not slow a client that sends one request at a time."
"""Follows the fix of a finding about load, if that comes with a FlowSchema."""

_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):([^:]+)")
_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
NETWORK_PLUGIN = re.compile(
    r"system:serviceaccount:[^:]+:(calico-[a-z-]+|canal|cilium|aws-node|flannel|antrea-agent|kindnet|kube-router)"
)
# Metrics name a user and no program, so what the cluster depends on is known by its name.
_VITAL = re.compile(
    r"system:(?!serviceaccount:).*|eks:.*|aksService"
    r"|system:serviceaccount:openshift-[^:]+:.+"
    r"|system:serviceaccount:kube-system:(.+-controller(-.+)?|.+-garbage-collector|kube-scheduler"
    r"|horizontal-pod-autoscaler|persistent-volume-binder|root-ca-cert-publisher|konnectivity-.+)"
    r"|system:serviceaccount:[^:]+:(kube-proxy|coredns|kube-dns|kyverno|gatekeeper-admin|istiod"
    # Without these, pods get no node, volume or network. A webhook that stalls blocks every write that it checks.
    r"|(.+-)?(karpenter|cluster-autoscaler|metrics-server|csi|multus|webhook|admission)(-.+)?)"
    f"|{NETWORK_PLUGIN.pattern}",
    re.DOTALL,
)
_API = "flowcontrol.apiserver.k8s.io/v1"
# The stock schemas for probes, leader election and nodes come before 600, and must keep winning. Those for
# the controller manager's accounts (900), other accounts (9000) and everyone else (9900) must not.
_PRECEDENCE = 600
# The stock levels have 245 shares between them, so this is 2% of the seats: 12 of the default 600.
_SHARES = 5


@lru_cache(maxsize=256)
def containment(user: str, *, leases: bool = False) -> str:
    """YAML for `kubectl apply`, or nothing for a client that the cluster cannot afford to slow down.

    The client's Leases get a level of their own, or else its own flood would cost it its leadership. With
    `leases` they are the flood, and are contained too.
    """
    # In a FlowSchema "*" is everybody.
    if user in ("", "*") or _VITAL.fullmatch(user):
        return ""
    name = level_name(user)
    level = {
        "type": "Limited",
        "limited": {
            "nominalConcurrencyShares": _SHARES,
            "lendablePercent": 0,
            # Otherwise the level borrows every idle seat, and returns them only at the next adjustment.
            "borrowingLimitPercent": 0,
            "limitResponse": {
                "type": "Queue",
                "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 50},
            },
        },
    }
    objects = [
        _object("PriorityLevelConfiguration", name, level),
        _object("FlowSchema", name, _schema(user, name, _PRECEDENCE, "*", "*")),
    ]
    if not leases:
        spared = _schema(user, "workload-high", _PRECEDENCE - 1, "coordination.k8s.io", "leases")
        objects.append(_object("FlowSchema", f"{name}-leases", spared))
    return yaml.safe_dump_all(objects, sort_keys=False)


def level_name(user: str) -> str:
    """The name of the client's priority level and FlowSchema. The digest keeps similar users apart."""
    words = re.sub(r"[^a-z0-9]+", "-", user.removeprefix("system:serviceaccount:").lower())[:32].strip("-")
    digest = hashlib.sha256(user.encode(errors="replace")).hexdigest()[:6]
    return "-".join(filter(None, ("contain", words, digest)))


def _object(kind: str, name: str, spec: object) -> dict[str, object]:
    return {"apiVersion": _API, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _schema(user: str, level: str, precedence: int, group: str, resource: str) -> dict[str, object]:
    resources = {
        "verbs": ["*"],
        "apiGroups": [group],
        "resources": [resource],
        "namespaces": ["*"],
        "clusterScope": True,
    }
    rule: dict[str, object] = {"subjects": [_subject(user)], "resourceRules": [resources]}
    if resource == "*":
        rule["nonResourceRules"] = [{"verbs": ["*"], "nonResourceURLs": ["*"]}]
    return {
        "priorityLevelConfiguration": {"name": level},
        "matchingPrecedence": precedence,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [rule],
    }


def _subject(user: str) -> dict[str, object]:
    account = _ACCOUNT.fullmatch(user)
    if account and DNS_LABEL.fullmatch(account[1]) and _SUBDOMAIN.fullmatch(account[2]):
        return {"kind": "ServiceAccount", "serviceAccount": {"namespace": account[1], "name": account[2]}}
    return {"kind": "User", "user": {"name": user}}
