"""The cluster-scoped objects that a namespace depends on, and those that depend on it. They do not move."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from shoal.gateway.moving import volumes
from shoal.gateway.moving.portable import is_made_afresh
from shoal.gateway.moving.side import Side
from shoal.gateway.moving.workloads import WORKLOADS, pod_spec
from shoal.kube.cleanup import for_each
from shoal.kube.resources import CONFIGURATIONS, CRDS, Json, Resource
from shoal.report.words import some

API_SERVICES = Resource("apiregistration.k8s.io", "v1", "apiservices", "APIService", False)
_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_BINDINGS = Resource(_RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding", False)
_CLUSTER_ROLES = Resource(_RBAC, "v1", "clusterroles", "ClusterRole", False)
_STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)
_INGRESS_CLASSES = Resource("networking.k8s.io", "v1", "ingressclasses", "IngressClass", False)
_PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", False)
_RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "runtimeclasses", "RuntimeClass", False)

_CLAIMS, _BINDINGS, _INGRESSES = str(volumes.CLAIMS), f"rolebindings.{_RBAC}", "ingresses.networking.k8s.io"
_SNAPSHOTS = "volumesnapshots.snapshot.storage.k8s.io"


def _needs(kind: str, obj: Json) -> Iterator[tuple[Resource, str | None]]:
    spec = obj.get("spec") or {}
    if kind in WORKLOADS:
        yield _PRIORITY_CLASSES, pod_spec(kind, obj).get("priorityClassName")
        yield _RUNTIME_CLASSES, pod_spec(kind, obj).get("runtimeClassName")
        for claim in spec.get("volumeClaimTemplates") or ():
            yield from _needs(_CLAIMS, claim)
    elif kind == _CLAIMS:
        yield _STORAGE_CLASSES, spec.get("storageClassName")
    elif kind == _INGRESSES:
        yield _INGRESS_CLASSES, spec.get("ingressClassName")
    elif kind == _BINDINGS and obj["roleRef"]["kind"] == "ClusterRole":
        yield _CLUSTER_ROLES, obj["roleRef"]["name"]


async def missing_needs(origin: Side, destination: Side, kinds: list[Resource]) -> list[str]:
    """What the origin has, the namespace uses, and the destination lacks."""
    users: dict[tuple[Resource, str], list[str]] = defaultdict(list)
    claims: list[Json] = []
    found: list[str] = []

    def take(kind: str, obj: Json) -> None:
        name = obj["metadata"]["name"]
        for resource, needed in _needs(kind, obj):
            if needed:
                users[resource, needed].append(f"{kind} {name}")
        if kind == _CLAIMS and not is_made_afresh(volumes.CLAIMS, obj, (), ()):
            claims.append({"metadata": {"name": name}, "spec": obj["spec"]})
        if kind == _SNAPSHOTS:
            found.append(
                f"the data of {kind} {name} cannot follow, and a copy would take a new snapshot: leave snapshots "
                f"behind with --skip {kind}"
            )

    def take_binding(binding: Json) -> None:
        for subject in binding.get("subjects") or ():
            if subject["kind"] == "ServiceAccount" and subject.get("namespace") == origin.namespace:
                users[_CLUSTER_BINDINGS, binding["metadata"]["name"]].append(
                    f"serviceaccounts {subject['name']}"
                )

    async def check_need(need: tuple[Resource, str]) -> None:
        if await origin.get(*need) and not await destination.get(*need):
            found.append(
                f"{destination.name} lacks the {need[0].kind} {need[1]}, which is used by "
                f"{some(users[need], 3)}: create it there"
            )

    async def check_claim(claim: Json) -> None:
        if reason := await volumes.obstacle(origin, destination, claim):
            found.append(reason)

    read = (kind for kind in kinds if str(kind) in (*WORKLOADS, _CLAIMS, _INGRESSES, _BINDINGS, _SNAPSHOTS))
    await for_each(read, lambda kind: origin.each(kind, partial(take, str(kind))))
    await origin.each(_CLUSTER_BINDINGS, take_binding)
    await for_each(users, check_need)
    await for_each(claims, check_claim)
    return sorted(found)


async def callers(origin: Side) -> list[str]:
    """An API server can call only its own cluster's Services, so these would break with the old copy."""
    found = []

    def take(resource: Resource, obj: Json) -> None:
        spec = obj.get("spec") or {}
        hooks = [*(obj.get("webhooks") or ()), (spec.get("conversion") or {}).get("webhook") or {}]
        services = [spec.get("service"), *((hook.get("clientConfig") or {}).get("service") for hook in hooks)]
        if any(service and service.get("namespace") == origin.namespace for service in services):
            found.append(
                f"the {resource.kind} {obj['metadata']['name']} calls a Service in the namespace, and "
                f"{origin.name} cannot call one on another cluster: give it a url, or remove it until after the move"
            )

    for resource in (*CONFIGURATIONS.values(), API_SERVICES, CRDS):
        await origin.each(resource, partial(take, resource))
    return found


async def extension_groups(side: Side) -> set[str]:
    """The API groups that other servers than kube-apiserver serve."""
    groups = set()

    def take(api: Json) -> None:
        if api["spec"].get("service"):
            groups.add(api["spec"]["group"])

    await side.each(API_SERVICES, take)
    return groups
