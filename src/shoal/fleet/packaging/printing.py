"""A Workload for Git: one that is the same on the hub after any tool has applied it, any number of times."""

from collections.abc import Callable

from shoal.fleet.packaging.fitting import size_of
from shoal.kube.json_values import without_nulls
from shoal.kube.resources import Json

SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
_ANNOTATION_BYTES = 256 << 10
_ADDED_BY_TOOLS = 4 << 10


def for_git(workload: Json, note: Callable[[str], None]) -> Json:
    """A client-side apply keeps a null when it creates an object, and drops it when it updates one.

    In a manifest a null means nothing, so it is left out. In an override it deletes a field, so it must arrive.
    """
    spec, metadata = without_nulls(workload["spec"]), workload["metadata"]
    overrides = workload["spec"].get("overrides")
    for override, given in zip(spec.get("overrides", ()), overrides or (), strict=True):
        override["patches"] = given["patches"]
    result = workload | {"spec": spec}
    if _client_side_size(result) > _ANNOTATION_BYTES:
        why = "it is too large for a client-side apply"
    elif spec != without_nulls(spec):
        why = "a client-side apply would drop the nulls in its overrides"
    else:
        return result
    note(f'Workload {metadata["name"]} needs "kubectl apply --server-side": {why}. Argo CD is told so')
    annotations = metadata.get("annotations", {})
    given = (each.strip() for each in str(annotations.get(SYNC_OPTIONS, "")).split(","))
    options = [
        *(each for each in given if each and not each.startswith("ServerSideApply=")),
        "ServerSideApply=true",
    ]
    return result | {"metadata": metadata | {"annotations": annotations | {SYNC_OPTIONS: ",".join(options)}}}


def _client_side_size(workload: Json) -> int:
    """Of all its annotations, once kubectl has copied it into one. Go writes <, > and & in six bytes."""
    text = str(workload)
    escapes = 5 * sum(map(text.count, "<>&"))
    return size_of(workload) + escapes + size_of(workload["metadata"].get("annotations")) + _ADDED_BY_TOOLS
