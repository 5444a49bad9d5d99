"""Which overrides a cluster gets, and which of them the hub's shares would overwrite."""

from collections.abc import Iterable, Mapping

from shoal.fleet.dividing import is_marked, path_of, value_at
from shoal.fleet.parts import DIVIDED, budgets_of, key_of, parts_of
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.workload import Override, Patch, Workload
from shoal.report.text import printable

_DIVIDED_FIELDS = {
    **dict.fromkeys(DIVIDED, ("replicas",)),
    "HorizontalPodAutoscaler": ("minReplicas", "maxReplicas"),
    "PodDisruptionBudget": ("minAvailable", "maxUnavailable"),
}


def divided_fields(kind: str) -> tuple[str, ...]:
    """The numbers in such an object's spec that the hub divides between clusters."""
    return _DIVIDED_FIELDS.get(kind, ())


def patches_for(overrides: Iterable[Override], cluster: str, labels: Mapping[str, str]) -> list[Patch]:
    return [
        patch
        for override in overrides
        if (not override.clusters or cluster in override.clusters)
        and matches(override.cluster_selector, labels)
        for patch in override.patches
    ]


def ignored_overrides(workload: Workload) -> str:
    """Why an override sets a number that the hub divides between clusters, or ""."""
    if workload.spec.placement.mode == "duplicated" or not workload.spec.overrides:
        return ""
    parts = parts_of(workload)
    divided = {part.key for part in parts} | {part.bounds.autoscaler for part in parts if part.bounds}
    divided.update(budget.key for budget in budgets_of(workload, parts))
    custom = filter(is_marked, workload.spec.manifests)
    paths = {tuple(key_of(each, "").split("/")[::2]): path_of(each) for each in custom}
    for patch in (patch for override in workload.spec.overrides for patch in override.patches):
        spec = patch.patch.get("spec")
        fields = [f for f in _DIVIDED_FIELDS.get(patch.kind, ()) if isinstance(spec, dict) and f in spec]
        if (path := paths.get((patch.kind, patch.name))) and value_at(patch.patch, path) is not None:
            fields.append(path.removeprefix(".spec."))
        if fields and any(key.split("/")[::2] == [patch.kind, patch.name] for key in divided):
            return printable(
                f"an override cannot set {fields[0]} of {patch.kind} {patch.name}, which is divided between "
                "clusters. Give the cluster a min and a max in placement.clusters, or use --duplicate"
            )
    return ""
