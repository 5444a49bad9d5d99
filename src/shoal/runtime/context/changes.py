"""Whether a write would change anything. Pure functions over JSON values."""

import time
from typing import Any

import msgspec

from shoal.kube.json_values import without_nulls
from shoal.kube.resources import Json
from shoal.runtime.api.kinds import Condition


def patch_changes(current: Any, patch: Json) -> bool:
    """Whether the JSON merge patch `patch` would change `current`."""
    if not isinstance(current, dict):
        return True
    for key, value in patch.items():
        old = current.get(key)
        if isinstance(value, dict):
            if patch_changes(old, value):
                return True
        elif old != value or isinstance(old, bool) != isinstance(value, bool):
            return True
    return False


def without_nulls_in_lists(patch: Json) -> Json:
    """In a list a null removes nothing: the server drops it, and the patch would never look applied."""
    return {
        key: without_nulls_in_lists(value) if isinstance(value, dict) else without_nulls(value)
        for key, value in patch.items()
    }


def _gist(condition: Json) -> tuple[object, ...]:
    # Built-in kinds drop an empty message.
    return (
        condition.get("type"),
        condition.get("status"),
        condition.get("reason"),
        condition.get("message") or "",
    )


def changed_conditions(seen: list[Json], given: list[Json]) -> list[Condition]:
    known = {_gist(condition) for condition in seen}
    return [msgspec.convert(condition, Condition) for condition in given if _gist(condition) not in known]


def merge_conditions(
    current: list[Json], updates: tuple[Condition, ...], generation: int | None
) -> list[Json]:
    """`current` with each update in its place. A transition time moves only when the status does."""
    merged = {condition.get("type"): condition for condition in current}
    for update in updates:
        old = merged.get(update.type, {})
        since = old.get("lastTransitionTime") if old.get("status") == update.status else None
        new = {
            "type": update.type,
            "status": update.status,
            "reason": update.reason or update.type,
            "message": update.message,
            "lastTransitionTime": since or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time())),
        }
        # Some built-in kinds have no observedGeneration in their conditions, and drop it.
        if _gist(old) != _gist(new) or old.get("observedGeneration", generation) != generation:
            merged[update.type] = new if generation is None else new | {"observedGeneration": generation}
    return list(merged.values())


def same_spec(one: bytes, other: bytes) -> bool:
    """Whether two versions of an object differ only in their metadata and status."""
    first, second = (msgspec.json.decode(raw) | {"metadata": None, "status": None} for raw in (one, other))
    return bool(first == second)


def with_generation(status: Json, old: int, new: int | None) -> Json:
    """`status` with `new` for each `observedGeneration` that is `old`: its own, and its conditions'."""

    def moved(item: Any) -> Any:
        current = isinstance(item, dict) and item.get("observedGeneration") == old
        return item | {"observedGeneration": new} if current else item

    result: Json = moved(status)
    if isinstance(conditions := status.get("conditions"), list):
        result = result | {"conditions": [moved(condition) for condition in conditions]}
    return result
