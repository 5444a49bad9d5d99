"""When primaries get their bucket label.

A label costs one write, and saves each other replica from reading the object's later changes. Nobody knows how many
of those there will be, so an object is labelled once its changes so far have cost as much as the write. No replica
needs another's agreement on that, since each watches the unlabelled objects as well.
"""

from collections.abc import Callable

import msgspec

from shoal.kube.resources import Meta, read_meta
from shoal.runtime.cache.store import Author, Cache, Entry
from shoal.sharding.buckets import LABEL_VALUES
from shoal.sharding.sharder import Sharder

READS_PER_LABEL = 10
"""How many needless reads of an object cost as much as its label. docs/reference/performance.md has the measurement."""


class Labelling:
    sharder: Sharder

    def __init__(self, cache: Cache, label: str, members: Callable[[], int] | None) -> None:
        """Without `members`, which counts the replicas, every object is labelled."""
        self.busy: list[Callable[[str], bool]] = []
        """Each says whether a key's reconcile is due or running."""
        self.on_left: Callable[[str, Entry], None] = lambda key, entry: None
        """Called for an object that has left the cache without its label."""
        self._cache = cache
        self._label = label
        self._members = members
        self._reads: dict[str, int] = {}
        """By key, how often other replicas have had to read an unlabelled object."""
        cache.hides_stamps = True
        cache.listeners.append(self._changed)

    def missing(self, entry: Entry) -> dict[str, str]:
        """The label, if the object lacks it. It is free in a write of the metadata that happens anyway."""
        value = LABEL_VALUES[entry.bucket]
        return {} if (read_meta(entry.raw).labels or {}).get(self._label) == value else {self._label: value}

    def seen(self, meta: Meta, raw: bytes | msgspec.Raw) -> None:
        """The watch shows an object whose label is missing or wrong."""
        if self._members and self._label not in (meta.labels or ()):
            reads = self._reads.pop(meta.key, 0) + self._members() - 1
            if reads < READS_PER_LABEL:
                if reads > 0:
                    self._reads[meta.key] = reads
                if not self.sharder.has(meta.key):
                    return
        self.sharder.put(meta, raw)

    def forget_discarded(self) -> None:
        self._reads = {key: reads for key, reads in self._reads.items() if key in self._cache.entries}

    # What the sharder asks.

    def lacks_label(self, key: str) -> bool:
        entry = self._cache.entries.get(key)
        return entry is not None and bool(self.missing(entry))

    def is_quiet(self, key: str, version: int) -> bool:
        """A stamp would conflict with a reconcile's write, and that write may carry the label itself."""
        return self._cache.entries[key].version <= version and not any(busy(key) for busy in self.busy)

    def _changed(self, key: str, old: Entry | None, new: Entry | None, author: Author | None) -> None:
        if old and not new:
            self._reads.pop(key, None)
            self.sharder.left(key)
            if self.missing(old):
                self.on_left(key, old)
