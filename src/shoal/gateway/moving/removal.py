"""Removing a copy that no longer counts, so that no finalizer runs.

An object loses its finalizers first and is then deleted at once, so no operator sees it with a deletionTimestamp.
The fence must be reserved meanwhile, or one would put its finalizer back.
"""

from contextlib import suppress

from shoal.errors import ShoalError
from shoal.gateway.guards.hidden_namespaces import MOVE_LABEL
from shoal.gateway.moving import volumes
from shoal.gateway.moving.inventory import take_inventory
from shoal.gateway.moving.portable import is_finished
from shoal.gateway.moving.side import Side
from shoal.kube.cleanup import for_each
from shoal.kube.errors import Conflict, NotFound
from shoal.kube.resources import EVENTS, NAMESPACES, Json, Resource

_ATTEMPTS = 10


async def discard(side: Side, other: Side, resource: Resource, name: str, *, fresh: bool = False) -> None:
    """Removes one object. With `fresh`, nothing on the `other` side stands for it."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            if (obj := await side.get(resource, name)) is None:
                return
            if str(resource) == str(volumes.CLAIMS) and not fresh:
                await volumes.let_go(side, other, obj)
            with suppress(NotFound):  # One that was being deleted goes with its last finalizer.
                await side.delete(resource, await _without_finalizers(side, resource, obj))
            return
        except Conflict:
            if not attempts_left:
                raise


async def empty(side: Side, other: Side, kinds: list[Resource], keep_running: bool = True) -> int:
    """Removes the objects. Pods that run may be kept, to stop gracefully with the Namespace: returns how many."""
    doomed: list[tuple[Resource, str, bool]] = []
    running: list[tuple[Resource, Json]] = []

    def take(resource: Resource, obj: Json, fresh: bool = False) -> None:
        if keep_running and str(resource) == "pods" and obj["spec"].get("nodeName") and not is_finished(obj):
            kept = {key: obj["metadata"].get(key) for key in ("name", "finalizers")}
            running.append((resource, {"metadata": kept}))
        else:
            doomed.append((resource, obj["metadata"]["name"], fresh))

    await take_inventory(side, kinds, take, lambda resource, obj: take(resource, obj, True))
    await for_each(running, lambda pod: _without_finalizers(side, *pod))
    await for_each(doomed, lambda each: discard(side, other, each[0], each[1], fresh=each[2]))
    return len(running)


async def remove_namespace(side: Side, other: Side, kinds: list[Resource], complete: bool) -> bool:
    """Returns whether it is gone. If not, the cluster's own controller finishes, once the fence is lifted.

    `complete` says that `kinds` are all that there are.
    """
    if await side.get(NAMESPACES, side.namespace) is None:
        return True
    await empty(side, other, kinds)
    if (namespace := await side.get(NAMESPACES, side.namespace)) is None:
        return True
    namespace = await _without_finalizers(side, NAMESPACES, namespace)
    if not namespace["metadata"].get("deletionTimestamp"):
        await side.delete(NAMESPACES, namespace)
    # Until now, the cluster could make its root certificate and endpoints again.
    gone = not await empty(side, other, kinds) and complete
    if gone:
        await side.client.call("delete", f"the Events on {side.name}", EVENTS.path(side.namespace))
    with suppress(NotFound):
        namespace = await side.client.get(NAMESPACES, side.namespace)
        spec = {"finalizers": [] if gone else ["kubernetes"]}
        await side.update(NAMESPACES, namespace | {"spec": spec}, part="finalize")
    return gone


async def restore_namespace(side: Side, found: dict[str, dict[str, str]]) -> None:
    """Gives a Namespace that was there before the move its labels and annotations back."""
    if namespace := await side.get(NAMESPACES, side.namespace):
        metadata = {key: dict.fromkeys(namespace["metadata"].get(key, ())) | found[key] for key in found}
        await side.patch(NAMESPACES, side.namespace, {"metadata": metadata | {"ownerReferences": None}})


async def mark_hidden(side: Side, move_id: str | None) -> None:
    """Sets the label that keeps the gateway from warning of this copy, or with None removes it."""
    with suppress(NotFound):
        labels = (await side.client.get(NAMESPACES, side.namespace))["metadata"].get("labels", {})
        if move_id or MOVE_LABEL in labels:
            await side.patch(NAMESPACES, side.namespace, {"metadata": {"labels": {MOVE_LABEL: move_id}}})


async def _without_finalizers(side: Side, resource: Resource, obj: Json) -> Json:
    if not obj["metadata"].get("finalizers"):
        return obj
    name = obj["metadata"]["name"]
    obj = await side.patch(resource, name, {"metadata": {"finalizers": None}})
    if kept := obj["metadata"].get("finalizers"):
        raise ShoalError(
            f"mutating admission on {side.name} puts the finalizer {kept[0]} back on {resource} {name}, so deleting "
            "it would run that. Exclude the namespace from that webhook or policy, and run this again"
        )
    return obj
