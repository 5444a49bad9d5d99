"""What runs in a namespace. The source's pods go on running after a move, beside the target's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from shoal.gateway.moving.portable import is_finished
from shoal.gateway.moving.side import Side
from shoal.kube.cleanup import for_each
from shoal.kube.errors import BadRequest, Forbidden, Invalid
from shoal.kube.resources import Json, Resource
from shoal.report.words import some

_REPLICATED = ("replicasets.apps", "statefulsets.apps", "replicationcontrollers")
WORKLOADS = ("pods", "deployments.apps", "daemonsets.apps", "jobs.batch", "cronjobs.batch", *_REPLICATED)


def pod_spec(kind: str, obj: Json) -> Json:
    spec: Json = obj["spec"]
    if kind == "cronjobs.batch":
        spec = spec["jobTemplate"]["spec"]
    return spec if kind == "pods" else (spec.get("template") or {}).get("spec") or {}


def wants_pods(kind: str, obj: Json) -> bool:
    spec = obj["spec"]
    if kind == "pods":
        return not is_finished(obj)
    if kind == "jobs.batch":
        conditions = (obj.get("status") or {}).get("conditions") or ()
        over = any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)
        return not (over or spec.get("suspend"))
    return bool(spec.get("replicas", 1)) and not spec.get("suspend")


def why_not_twice(kind: str, obj: Json) -> str | None:
    """Why two copies of it must not run, if so."""
    if kind == "cronjobs.batch" or not wants_pods(kind, obj):
        return None  # A frozen CronJob starts no Job.
    spec = pod_spec(kind, obj)
    owners = obj["metadata"].get("ownerReferences") or ()
    if kind == "statefulsets.apps" or any(owner["kind"] == "StatefulSet" for owner in owners):
        return "is stateful"
    if any("persistentVolumeClaim" in volume for volume in spec.get("volumes") or ()):
        return "mounts a claim"
    return "has not finished" if spec.get("restartPolicy", "Always") != "Always" else None


async def each_workload(
    side: Side, kinds: Iterable[Resource], take: Callable[[Resource, Json], None]
) -> None:
    chosen = (kind for kind in kinds if str(kind) in WORKLOADS)
    await for_each(chosen, lambda kind: side.each(kind, partial(take, kind)))


async def two_copies(origin: Side, destination: Side, kinds: Iterable[Resource]) -> list[str]:
    found: dict[str, tuple[str, set[str]]] = {}

    def take(resource: Resource, obj: Json) -> None:
        metadata = obj["metadata"]
        if reason := why_not_twice(str(resource), obj):
            owners = {owner["uid"] for owner in metadata.get("ownerReferences") or ()}
            found[metadata["uid"]] = f"{resource} {metadata['name']} ({reason})", owners

    await each_workload(origin, kinds, take)
    if named := sorted(text for text, owners in found.values() if not owners & found.keys()):
        return [
            f"two copies would run, on {origin.name} and on {destination.name}, of {some(named, 20)}. Scale them "
            "to zero or let them finish, or pass --allow-two-copies"
        ]
    return []


async def wake_controllers(side: Side, kinds: Iterable[Resource]) -> None:
    """A controller that the fence has refused for long waits as long again, unless its object changes."""
    waiting: list[tuple[Resource, str]] = []

    def take(resource: Resource, obj: Json) -> None:
        if wants_pods(str(resource), obj):
            waiting.append((resource, obj["metadata"]["name"]))

    async def touch(each: tuple[Resource, str]) -> None:
        with suppress(Forbidden, Invalid, BadRequest):  # It only saves time.
            for value in ("true", None):
                await side.patch(*each, {"metadata": {"annotations": {"shoal.dev/wake": value}}})

    # A change to a Deployment's annotations would raise its generation. Its ReplicaSets wake it.
    await each_workload(side, (k for k in kinds if str(k) not in ("pods", "deployments.apps")), take)
    await for_each(waiting, touch)
