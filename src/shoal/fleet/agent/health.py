"""Whether a custom object is ready, by the conventions that kstatus reads. Pure.

A custom object's status may have any shape, so nothing here assumes a type.
"""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from shoal.fleet.agent.causes import clipped, gist
from shoal.fleet.agent.manifests import dig
from shoal.fleet.dividing import ROLLOUT, kind_of, replicas_of
from shoal.fleet.services.names import MCS_GROUP
from shoal.kube.resources import Json

IGNORE = "fleet.shoal.dev/ignore-health"
"""On a custom object: "true" counts it as ready once it is applied."""
_UNSEEN = "its controller has not seen the latest change"


class Health(msgspec.Struct, frozen=True, gc=False):
    trouble: str = ""
    """Empty if it is ready."""
    failed: bool = False
    busy: bool = False
    """Its controller is at work, and has no verdict yet."""
    affirmed: bool = False
    """Its status says that it is ready, and does not merely lack a complaint."""
    dated: bool = True
    """Its status says which generation it is about."""
    blank: bool = False
    """It has no status at all."""
    generation: int = 0
    changed_at: datetime | None = None
    rechecked_at: datetime | None = None
    """It was ready until then, when its controller started on the same generation again."""


def health_of(obj: Json, old: Health | None, now: datetime) -> Health:
    """`old` is that of the same object. A controller's periodic retries and rechecks change nothing in it."""
    meta = obj["metadata"]
    new = replace(_verdict(obj), generation=meta.get("generation", 0))
    if old is None:
        created = meta.get("creationTimestamp")
        return replace(new, changed_at=datetime.fromisoformat(created) if created else None)
    if old.generation != new.generation:
        return replace(new, changed_at=now)
    if new.busy and old.trouble and not old.busy:
        return old
    trouble = old.trouble if gist(old.trouble) == gist(new.trouble) else new.trouble
    rechecked = (old.rechecked_at if old.trouble else now if old.affirmed else None) if new.busy else None
    return replace(new, trouble=trouble, changed_at=old.changed_at, rechecked_at=rechecked)


def observed_generation(source: object) -> int | None:
    """Argo Rollouts gives it as text."""
    value = dig(source, "observedGeneration")
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 19:
        return int(value)
    return value if isinstance(value, int) else None


def _verdict(obj: Json) -> Health:
    status, generation = obj.get("status"), obj["metadata"].get("generation", 0)
    # Nothing acts on what is suspended. "shoal fleet status" reports on exports, which must not halt a rollout.
    exempt = dig(obj, "spec", "suspend") is True or kind_of(obj)[0] == MCS_GROUP
    if exempt or dig(obj, "metadata", "annotations", IGNORE) == "true":
        return Health(affirmed=True)
    listed = dig(status, "conditions")
    conditions = {str(dig(each, "type")): each for each in listed} if isinstance(listed, list) else {}
    # What is scaled to 0 is not Available, and is not meant to be.
    ready = conditions.get("Ready") or (None if replicas_of(obj) == 0 else conditions.get("Available"))
    # cert-manager dates only its conditions.
    observed = next((n for n in map(observed_generation, (status, ready)) if n is not None), None)
    current = observed is None or observed >= generation
    if kind_of(obj) == ROLLOUT:
        referred = dig(obj, "metadata", "annotations", "rollout.argoproj.io/workload-generation")
        if dig(obj, "spec", "workloadRef") and referred not in (
            None,
            dig(status, "workloadObservedGeneration"),
        ):
            current = False
        return _of_rollout(status) if current and observed is not None else Health(_UNSEEN, busy=True)

    def holds(condition: object, value: str) -> bool:
        # Flux advances the object's own observedGeneration only on success.
        return dig(condition, "status") == value and (current or observed_generation(condition) == generation)

    if holds(stalled := conditions.get("Stalled"), "True"):
        return Health(_words(stalled), failed=True)
    if holds(ready, "False"):
        return Health(_words(ready))
    for condition, value in ((conditions.get("Reconciling"), "True"), (ready, "Unknown")):
        if holds(condition, value):
            return Health(_words(condition), busy=True)
    if not current:
        return Health(_UNSEEN, busy=True)
    return Health(affirmed=holds(ready, "True"), dated=observed is not None, blank=status is None)


def _of_rollout(status: object) -> Health:
    """A Rollout has none of kstatus's conditions, and stays Available while it is paused or aborted."""
    phase, message = dig(status, "phase"), dig(status, "message")
    if phase == "Healthy":
        return Health(affirmed=True)
    return Health(_words({"reason": phase or "Progressing", "message": message}), failed=phase == "Degraded")


def _words(condition: object) -> str:
    words = (dig(condition, "reason"), dig(condition, "message"))
    fallback = f"{dig(condition, 'type')} is {dig(condition, 'status')}"
    return clipped(": ".join(str(each) for each in words if each) or fallback)
