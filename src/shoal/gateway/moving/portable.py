"""What of an object moves, and what belongs to the cluster that holds it. Pure functions."""

import copy
from collections.abc import Callable, Collection, Iterator
from typing import Any

from shoal.gateway.guards.hidden_namespaces import MOVE_LABEL
from shoal.kube.resources import Json, Resource

ROOT_CERTIFICATE = "kube-root-ca.crt"
TOKEN_TYPE = "kubernetes.io/service-account-token"

_KEPT_METADATA = (
    *("name", "generateName", "labels", "annotations"),
    *("finalizers", "ownerReferences", "managedFields"),
)
_MAKES_PODS = {
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("", "ReplicationController"),
    ("", "Node"),
}
_SLICE_CONTROLLERS = ("endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io")
# Set by the scheduler, by admission, or through a subresource.
_POD_FIELDS = ("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers")
_TOKEN_KEYS = ("token", "ca.crt", "namespace")
# A cloud makes no load balancer until it has added this, which a fence refuses. So an undone copy leaks none.
_BALANCER_FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_OBSERVED = "observedGeneration"


def is_finished(pod: Json) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def is_made_afresh(resource: Resource, obj: Json, selecting: Collection[str], fresh: Collection[str]) -> bool:
    """Whether each cluster makes its own.

    `selecting` names the Services that have a selector, and `fresh` holds the uids of pods that are made afresh.
    """
    kind, metadata = str(resource), obj["metadata"]
    owners, labels = metadata.get("ownerReferences") or (), metadata.get("labels") or {}
    if kind == "pods":
        controllers = {(o["apiVersion"].rpartition("/")[0], o["kind"]) for o in owners if o.get("controller")}
        runs_a_job = ("batch", "Job") in controllers and not is_finished(obj)
        return bool(controllers & _MAKES_PODS or runs_a_job or metadata.get("deletionTimestamp"))
    if kind == "services" and metadata.get("deletionTimestamp"):
        return set(metadata.get("finalizers") or ()) <= {_BALANCER_FINALIZER}  # Nothing would hold its copy.
    if kind == "endpoints":
        return metadata["name"] in selecting or "endpoints.kubernetes.io/managed-by" in labels
    if kind == "endpointslices.discovery.k8s.io":
        return labels.get("endpointslice.kubernetes.io/managed-by") in _SLICE_CONTROLLERS
    if kind == "configmaps" and metadata["name"] == ROOT_CERTIFICATE:
        return True
    if pod := next((o["name"] for o in owners if o.get("controller") and o["kind"] == "Pod"), None):
        # An ephemeral volume's claim is named after its pod. Nothing would make any other one again.
        is_ephemeral = kind == "persistentvolumeclaims" and metadata["name"].startswith(f"{pod}-")
        if is_ephemeral or kind == "resourceclaims.resource.k8s.io":
            return True
    return bool(owners) and all(owner["uid"] in fresh for owner in owners)


def portable(resource: Resource, obj: Json) -> Json:
    """What two copies of an object have in common. An observedGeneration becomes 1 if it is current, else 0."""
    kind, old = str(resource), obj["metadata"]
    metadata = {key: old[key] for key in _KEPT_METADATA if old.get(key)}
    result = copy.deepcopy(obj | {"metadata": metadata})
    metadata = result["metadata"]
    if generation := old.get("generation"):
        _observe(result.get("status"), lambda seen: int(seen == generation))
    if kind == "pods":
        _drop(result, "spec", _POD_FIELDS)
        if not is_finished(obj):
            result.pop("status", None)
    elif kind == "secrets" and obj.get("type") == TOKEN_TYPE:
        _drop(result, "data", _TOKEN_KEYS)
    elif kind == "services":
        if kept := [name for name in metadata.pop("finalizers", ()) if name != _BALANCER_FINALIZER]:
            metadata["finalizers"] = kept
    elif kind == "namespaces":
        _drop(metadata, "labels", [MOVE_LABEL])
    if kind in ("namespaces", "resourceclaims.resource.k8s.io") or not result.get("status"):
        result.pop("status", None)
    return result


def content(resource: Resource, obj: Json) -> Json:
    """What a create or an update writes."""
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    apart = "status" in resource.subresources
    return {key: value for key, value in obj.items() if not (apart and key == "status")} | {
        "metadata": metadata
    }


def for_creation(resource: Resource, wanted: Json) -> Json:
    body = content(resource, wanted)
    if str(resource) == "jobs.batch" and not body["spec"].get("manualSelector"):
        # These must hold the new Job's own uid, so the server sets them.
        body = copy.deepcopy(body)
        _drop(body["spec"].get("selector", {}), "matchLabels", _JOB_LABELS)
        _drop(body["spec"]["template"].get("metadata", {}), "labels", _JOB_LABELS)
    return body


def for_update(resource: Resource, wanted: Json, actual: Json) -> Json:
    """The content of `wanted`, with what `portable` leaves out taken from `actual`."""
    kind, old = str(resource), actual["metadata"]
    body = copy.deepcopy(content(resource, wanted))
    metadata = body["metadata"]
    metadata |= {"uid": old["uid"], "resourceVersion": old["resourceVersion"]}
    if kind == "pods":
        _take(body, actual, "spec", _POD_FIELDS)
    elif kind == "secrets" and actual.get("type") == TOKEN_TYPE:
        _take(body, actual, "data", _TOKEN_KEYS)
    elif kind == "services" and _BALANCER_FINALIZER in (old.get("finalizers") or ()):
        metadata.setdefault("finalizers", []).append(_BALANCER_FINALIZER)
    elif kind == "namespaces":
        _take(metadata, old, "labels", [MOVE_LABEL])
    return body


def status_for(wanted: Json, actual: Json) -> Any:
    """The status of `wanted`, as current or as far behind on `actual` as it was on the original."""
    status = copy.deepcopy(wanted.get("status"))
    if generation := actual["metadata"].get("generation"):
        _observe(status, lambda seen: generation if seen else generation - 1)
    return status


def without_addresses(service: Json) -> Json:
    """The server then allocates them, or on an update keeps those that it has."""
    service = copy.deepcopy(service)
    _drop(service, "spec", ("clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"))
    for port in service["spec"].get("ports") or ():
        port.pop("nodePort", None)
    return service


def managers(obj: Json) -> list[Json]:
    """The managedFields without their times, in an order that can be compared."""
    entries = [entry | {"time": None} for entry in obj["metadata"].get("managedFields") or ()]
    return sorted(
        entries, key=lambda e: [e.get(k, "") for k in ("manager", "operation", "subresource", "apiVersion")]
    )


def first_loss(wanted: Any, actual: Any, path: str = "") -> str | None:
    """The path of the first value that `actual` lacks or has changed. It may have more, such as newer defaults."""
    if isinstance(wanted, dict) and isinstance(actual, dict | None):
        losses = (
            first_loss(value, (actual or {}).get(key), f"{path}.{key}") for key, value in wanted.items()
        )
        return next(filter(None, losses), None)
    if isinstance(wanted, list) and isinstance(actual, list | None):
        rest: Iterator[Any] = iter(actual or ())
        for index, item in enumerate(wanted):
            if not any(first_loss(item, other, path) is None for other in rest):
                return f"{path}[{index}]"
        return None
    omitted = actual is None and wanted == 0 and path.endswith(_OBSERVED)
    return None if wanted == actual or wanted is None or omitted else path or "."


def _observe(status: Any, change: Callable[[int], int], own: bool = True) -> None:
    """Changes the status's observedGeneration and its conditions'. Any other may be that of another object."""
    if isinstance(status, list):
        for item in status:
            _observe(item, change, own)
    elif isinstance(status, dict):
        seen = status.get(_OBSERVED) if own else None
        if isinstance(seen, int) or (isinstance(seen, str) and seen.isdecimal()):
            status[_OBSERVED] = type(seen)(change(int(seen)))
        for key, value in status.items():
            _observe(value, change, key == "conditions")


def _drop(parent: Json, key: str, names: Collection[str]) -> None:
    if kept := {name: value for name, value in (parent.pop(key, None) or {}).items() if name not in names}:
        parent[key] = kept


def _take(parent: Json, other: Json, key: str, names: Collection[str]) -> None:
    if taken := {name: value for name, value in (other.get(key) or {}).items() if name in names}:
        parent[key] = parent.get(key, {}) | taken
