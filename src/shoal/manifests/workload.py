"""The pods that run an operator, and their disruption budget."""

import math

from shoal.kube.resources import Json
from shoal.manifests.install import Install
from shoal.names import ZONE

_HOST = "kubernetes.io/hostname"
_PROBE_PORT = 8080
_WEBHOOK_PORT = 9443
# `shoal run` kills a replica 15 s after its grace period. The kubelet must not come first.
AFTER_GRACE = 20
# A Service goes on sending requests for a moment after a pod has been told to stop.
_DRAIN_SECONDS = 5


def workload(install: Install, webhooks: bool) -> list[Json]:
    kind = "StatefulSet" if install.sharding.membership == "statefulset" else "Deployment"
    spec: Json = {"replicas": install.replicas, "selector": {"matchLabels": install.selector}}
    if kind == "StatefulSet":
        # With OrderedReady, one unready pod would hold back the later ones, leaving their buckets unowned.
        spec |= {"serviceName": install.workload, "podManagementPolicy": "Parallel"}
    else:
        # A pod that stops before its successor has joined must leave its buckets to pods that will stop too.
        limits = {"maxSurge": "25%", "maxUnavailable": 0}
        spec["strategy"] = {"type": "RollingUpdate", "rollingUpdate": limits}
    controller = install.object("apps/v1", kind, install.workload, install.namespace, spec=spec)
    spec["template"] = {
        "metadata": {"labels": controller["metadata"]["labels"]},
        "spec": _pod(install, webhooks),
    }
    budget = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": install.selector},
    }
    return [
        controller,
        install.object("policy/v1", "PodDisruptionBudget", install.workload, install.namespace, spec=budget),
    ]


def _pod(install: Install, webhooks: bool) -> Json:
    drain = _DRAIN_SECONDS if webhooks else 0
    replicas = {"labelSelector": {"matchLabels": install.selector}}
    apart = {"weight": 100, "podAffinityTerm": {"topologyKey": _HOST, **replicas}}
    return {
        "serviceAccountName": install.operator,
        "terminationGracePeriodSeconds": math.ceil(install.grace_seconds) + AFTER_GRACE + drain,
        # The image names the user, since OpenShift refuses a pod that chooses its own.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", **replicas}
            for key in (ZONE, _HOST)
        ],
        # The scheduler ignores both constraints on a node that has no zone.
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [_container(install, webhooks)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }


def _container(install: Install, webhooks: bool) -> Json:
    container: Json = {
        "name": "operator",
        "image": install.image,
        "command": _command(install, webhooks),
        "env": [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in (("POD_NAME", "metadata.name"), ("POD_UID", "metadata.uid"))
        ],
        "ports": [{"name": "metrics", "containerPort": _PROBE_PORT}],
        "startupProbe": _probe("/healthz", periodSeconds=2, failureThreshold=60),
        # Readiness decides only who is in the webhook's Service, and an empty one refuses every write.
        "readinessProbe": _probe("/readyz/webhook" if webhooks else "/readyz", periodSeconds=5),
        "livenessProbe": _probe("/healthz", periodSeconds=10, failureThreshold=6),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    if webhooks:
        container["ports"].append({"name": "webhook", "containerPort": _WEBHOOK_PORT})
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": _DRAIN_SECONDS}}}
    return container


def _probe(path: str, **timing: int) -> Json:
    return {"httpGet": {"path": path, "port": "metrics"}, "timeoutSeconds": 5, **timing}


def _command(install: Install, webhooks: bool) -> list[str]:
    # Sharding is set by flags, so that a later change to the operator's file cannot outgrow the roles.
    sharding = install.sharding
    command = ["shoal", "run", install.file, "--membership", sharding.membership, "--filter", install.filter]
    for namespace in sharding.scope:
        command += ["--watch-namespace", namespace]
    command += ["--grace", f"{install.grace_seconds:g}s", "--listen", f"[::]:{_PROBE_PORT}"]
    if webhooks:
        command += ["--webhook-listen", f"[::]:{_WEBHOOK_PORT}"]
        command += ["--webhook-url", install.webhook_url] if install.webhook_url else []
    return command
