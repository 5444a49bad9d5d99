"""From a change in any cache to the primaries that must be reconciled for it."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec

from shoal.runtime.api.declarations import Names, Predicate
from shoal.runtime.api.kinds import Kind, decoder
from shoal.runtime.cache.store import Author, Entry, Index, lifecycle
from shoal.runtime.wiring import Link, Owned, Watched, Wiring

log = logging.getLogger(__name__)


def _as_keys(names: Iterable[str], namespaced: bool, beside: str) -> list[str]:
    namespace = beside.partition("/")[0] if namespaced else ""
    return [name if "/" in name else f"{namespace}/{name}" for name in names]


class Triggers:
    def __init__(
        self,
        wiring: Wiring,
        enqueue: Callable[[str, Author | None], None],
        forget: Callable[[str], None],
        ready: Callable[[], bool],
    ) -> None:
        self._wiring = wiring
        self._decoder = partial(decoder, with_labels=wiring.source.labelling is not None)
        self._enqueue = enqueue
        self._forget = forget
        self._ready = ready
        self._references: dict[tuple[int, bool], Index] = {}
        """The indexes for `by=`. They are on the primaries, and so outlast an optional kind."""
        wiring.cache.listeners.append(self._primary_changed)
        wiring.on_attached = self._listen
        for link in wiring.links:
            self._listen(link)

    def _listen(self, link: Link) -> None:
        wiring, cache = self._wiring, link.source.cache
        if isinstance(link, Owned):
            cache.listeners.append(partial(self._child_changed, link))
            return
        declared, namespaced = link.declared, cache.resource.namespaced
        mapped = None
        for name, function in declared.indexes.items():
            link.indexes[name] = cache.index(partial(self._ask, function, declared.kind))
            if function is declared.map:
                mapped = link.indexes[name]
        key = (id(declared), namespaced)
        if declared.by and key not in self._references:
            keys = partial(self._keys, declared.by, wiring.declaration.kind, namespaced)
            self._references[key] = wiring.cache.index(keys)
        cache.listeners.append(partial(self._watched_changed, link, self._references.get(key), mapped))

    def _primary_changed(self, key: str, old: Entry | None, new: Entry | None, author: Author | None) -> None:
        declaration = self._wiring.declaration
        if new is None:
            self._forget(key)
            if declaration.on_delete:
                try:
                    declaration.on_delete(key.lstrip("/"))
                except Exception as error:
                    self._complain(declaration.on_delete, key, error)
        elif author != (self._wiring, key) and (
            self._matters(declaration.when, declaration.kind, key, old, new)
            # An object that a finalizer kept in the cache has missed its changes while it was not chosen.
            or (old and not self._wiring.source.accepts(key, old.raw))
        ):
            self._enqueue(key, author)

    def _child_changed(
        self, owned: Owned, key: str, old: Entry | None, new: Entry | None, author: Author | None
    ) -> None:
        owners = {entry.owner for entry in (old, new) if entry}
        if len(owners) > 1 or self._matters(owned.declared.when, owned.declared.kind, key, old, new):
            self._enqueue_all(owners, author)

    def _watched_changed(
        self,
        watched: Watched,
        references: Index | None,
        mapped: Index | None,
        key: str,
        old: Entry | None,
        new: Entry | None,
        author: Author | None,
    ) -> None:
        """`mapped` is an index by the watch's `map`. It has the answers already, which saves decoding."""
        declared = watched.declared
        if not self._matters(declared.when, declared.kind, key, old, new):
            return
        keys = set(references[key]) if references else set()
        known = mapped.touched_by(key, new) if mapped else None
        keys.update(_as_keys(known or (), self._wiring.resource.namespaced, key))
        # The old object counts too: a primary that it no longer concerns has to hear of that.
        for entry in filter(None, (old, new)):
            if declared.map and known is None:
                keys.update(
                    self._keys(declared.map, declared.kind, self._wiring.resource.namespaced, key, entry)
                )
            if declared.matching:
                keys.update(self._matching(declared.matching, declared.kind, key, entry))
        self._enqueue_all(keys, author)
        if declared.on_change and author is None and self._ready():
            try:
                declared.on_change(*(entry and decoder(declared.kind)(entry.raw) for entry in (old, new)))
            except Exception as error:
                self._complain(declared.on_change, key, error)

    def _enqueue_all(self, keys: Iterable[str], author: Author | None) -> None:
        for key in keys:
            if author != (self._wiring, key):
                self._enqueue(key, author)

    def _matters(
        self, when: Predicate | None, kind: Kind, key: str, old: Entry | None, new: Entry | None
    ) -> bool:
        # No predicate may hide a deletion, a new object under the old name, or a lost finalizer.
        if when is None or old is None or new is None or lifecycle(old.raw) != lifecycle(new.raw):
            return True
        return self.passes(when, kind, key, old, new)

    def passes(self, when: Predicate | None, kind: Kind, key: str, old: Entry, new: Entry) -> bool:
        """A predicate that fails lets the change through."""
        if when is None:
            return True
        try:
            return when(self._decoder(kind)(old.raw), self._decoder(kind)(new.raw))
        except Exception as error:
            self._complain(when, key, error)
            return True

    def _ask(self, function: Callable[[Any], Names], kind: Kind, key: str, entry: Entry) -> list[str]:
        try:
            names = function(self._decoder(kind)(entry.raw))
            return [str(name) for name in ([names] if isinstance(names, str) else names or ()) if name]
        except Exception as error:
            self._complain(function, key, error)
            return []

    def _keys(
        self, function: Callable[[Any], Names], kind: Kind, namespaced: bool, key: str, entry: Entry
    ) -> list[str]:
        return _as_keys(self._ask(function, kind, key, entry), namespaced, key)

    def _matching(
        self, function: Callable[[Any, Any], bool], kind: Kind, key: str, entry: Entry
    ) -> list[str]:
        namespace = key.partition("/")[0]
        prefix = f"{namespace}/" if namespace and self._wiring.resource.namespaced else ""
        decode = self._decoder(self._wiring.declaration.kind)
        matched = []
        for candidate, primary in self._wiring.cache.entries.items():
            try:
                if candidate.startswith(prefix) and function(decode(primary.raw), decoder(kind)(entry.raw)):
                    matched.append(candidate)
            except Exception as error:
                self._complain(function, key, error)
                matched.append(candidate)
        return matched

    def _complain(self, function: Callable[..., Any], key: str, error: Exception) -> None:
        # An object that does not fit its type is reported by whoever reads it next.
        level = logging.DEBUG if isinstance(error, msgspec.ValidationError) else logging.ERROR
        name = getattr(function, "__name__", function)
        log.log(
            level, "%s of %s failed on %s: %r", name, self._wiring.declaration.name, key.lstrip("/"), error
        )
