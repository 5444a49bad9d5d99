"""Keeps a timer or a daemon from an object until the operator's finalizers are on it.

They run beside the reconciler that adds the finalizer. An object that was deleted in between would be gone at
once, and nothing would clean up what the timer or daemon had made for it.
"""

from collections.abc import Callable

import msgspec

from shoal.kube.selector_matching import matcher
from shoal.runtime.cache.store import Author, Entry, lifecycle
from shoal.runtime.wiring import Wiring


class FinalizersFirst:
    def __init__(self, wiring: Wiring, finalizing: list[Wiring], enqueue: Callable[[str], None]) -> None:
        """`finalizing` are the controllers of the same kind that have a finalize function."""
        self._finalizing = finalizing
        own = wiring.declaration
        # With other selectors a controller has another watch, which may be behind, so its cache cannot tell.
        self._selectors = {
            theirs.name: matcher(wiring.resource, theirs.labels, theirs.fields)
            for theirs in (each.declaration for each in finalizing)
            if theirs.labels not in ("", own.labels) or theirs.fields not in ("", own.fields)
        }
        self._enqueue = enqueue
        self._waiting: set[str] = set()
        for cache in dict.fromkeys(each.cache for each in (wiring, *finalizing)):
            cache.listeners.append(self._changed)

    def holds_back(self, key: str, entry: Entry) -> bool:
        """If it does, the key is queued again at the object's next change."""
        state = lifecycle(entry.raw)
        if state.deletion_timestamp or not any(
            other.finalizer not in (state.finalizers or ()) and self._chooses(other, key, entry)
            for other in self._finalizing
        ):
            return False
        self._waiting.add(key)
        return True

    def _chooses(self, other: Wiring, key: str, entry: Entry) -> bool:
        selects = self._selectors.get(other.declaration.name)
        if selects and not selects(msgspec.json.decode(entry.raw)):
            return False
        return other.source.accepts(key, entry.raw)

    def _changed(self, key: str, old: Entry | None, new: Entry | None, author: Author | None) -> None:
        if key in self._waiting:
            self._waiting.discard(key)
            self._enqueue(key)
