"""Which custom objects are divided, and where an object's replica count is.

The hub need not have a member's CRDs, and a scale subresource does not say that the replicas are independent:
a clustered database has one too. So a custom object is divided only if its own manifest says so.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from shoal.errors import InputError
from shoal.kube.resources import Json

DIVIDE = "fleet.shoal.dev/divide"
"""On a custom object: the path of its replicas, as in its CRD's scale subresource, or "false"."""
USUAL_PATH = ".spec.replicas"
ROLLOUT = ("argoproj.io", "Rollout")
_PATH = re.compile(r"\.spec(\.[-\w]+){1,16}", re.ASCII)


def kind_of(obj: Mapping[str, Any]) -> tuple[str, Any]:
    return str(obj.get("apiVersion")).rpartition("/")[0], obj.get("kind")


def mark_of(obj: Mapping[str, Any]) -> object:
    """The annotation's value, if this is a custom object that has it."""
    metadata = obj.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    mark = annotations.get(DIVIDE) if isinstance(annotations, dict) else None
    return mark if mark is not None and "." in kind_of(obj)[0] else None


def is_marked(obj: Mapping[str, Any]) -> bool:
    return mark_of(obj) not in (None, "false")


def check_mark(obj: Mapping[str, Any]) -> None:
    if not (isinstance(mark := mark_of(obj), str) and _PATH.fullmatch(mark)):
        raise InputError(
            f'{DIVIDE} must be the path of its replicas, such as {USUAL_PATH}, or "false", not {str(mark)[:80]!r}'
        )


def path_of(obj: Mapping[str, Any]) -> str:
    mark = mark_of(obj)
    return mark if isinstance(mark, str) and _PATH.fullmatch(mark) else USUAL_PATH


def value_at(value: Any, path: str) -> Any:
    for name in path.split(".")[1:]:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def replicas_of(obj: Mapping[str, Any]) -> Any:
    """None if it does not say."""
    return value_at(obj, path_of(obj))


def with_replicas(obj: Json, count: int | None) -> Json:
    """A copy with that count, or with none."""

    def put(value: object, names: list[str]) -> Json:
        inner = dict(value) if isinstance(value, dict) else {}
        inner[names[0]] = put(inner.get(names[0]), names[1:]) if names[1:] else count
        if inner[names[0]] is None:
            del inner[names[0]]
        return inner

    return put(obj, path_of(obj).split(".")[1:])


def has_plain_pods(obj: Mapping[str, Any]) -> bool:
    """Whether a custom object is shaped like a Deployment: it has a pod template, and its pods no identity."""
    spec = obj.get("spec")
    if not isinstance(spec, dict) or spec.keys() & {"volumeClaimTemplates", "serviceName"}:
        return False
    if kind_of(obj) == ROLLOUT:
        return True  # It may take its template from a Deployment.
    pods = value_at(spec, ".template.spec.containers")
    return bool(pods and spec.get("selector")) and "StatefulSet" not in str(obj.get("kind"))


def marked(obj: Json, others: Sequence[Json]) -> Json:
    """With the annotation, if it says nothing yet and is as safe to divide as a Deployment.

    If its CRD is among `others`, that gives the path. Otherwise each member checks the path against its own.
    """
    group, kind = kind_of(obj)
    if "." not in group or mark_of(obj) is not None or not has_plain_pods(obj):
        return obj
    path = USUAL_PATH if (group, kind) == ROLLOUT or isinstance(replicas_of(obj), int) else None
    for other in others:
        defines = value_at(other, ".spec.group"), value_at(other, ".spec.names.kind")
        if other.get("kind") == "CustomResourceDefinition" and defines == (group, kind):
            for version in value_at(other, ".spec.versions") or ():
                if f"{group}/{value_at(version, '.name')}" == obj["apiVersion"]:
                    path = value_at(version, ".subresources.scale.specReplicasPath")
    return with_mark(obj, path) if path else obj


def with_mark(obj: Json, mark: object) -> Json:
    metadata = obj["metadata"]
    return obj | {
        "metadata": metadata | {"annotations": (metadata.get("annotations") or {}) | {DIVIDE: mark}}
    }
