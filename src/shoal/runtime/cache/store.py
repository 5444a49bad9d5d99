"""Objects of one kind, kept as JSON bytes: small, and impossible for a reconciler to change.

Two streams feed it: the watch, and the answers to this replica's own requests. A key never goes back to an
older version, whichever stream is ahead. Every write names the version that it builds on, so its answer
differs from the cached object by that write alone, and its author need not be told of it.
"""

import logging
from collections.abc import Callable, Iterable, Set
from functools import partial

import msgspec

from shoal.kube.managed_fields import split_managed
from shoal.kube.resources import Json, Meta, Resource, spans_stores
from shoal.names import LABEL_PREFIX

log = logging.getLogger(__name__)

Transform = Callable[[Json], Json]
Author = tuple[object, str]
"""The controller and the key whose reconcile made a write."""

_MAX_FLOORS = 10_000
LABEL_MARK = LABEL_PREFIX.encode()


class Entry(msgspec.Struct, frozen=True, gc=False):
    raw: bytes
    """Without managedFields, which are often half of an object."""
    version: int
    bucket: int
    owner: str = ""
    """For a child, the key of its primary."""
    applied: bytes = b""
    """The managedFields of server-side appliers, if they were asked for."""


Listener = Callable[[str, Entry | None, Entry | None, Author | None], None]


class Lifecycle(msgspec.Struct, rename="camel", gc=False):
    uid: str = ""
    deletion_timestamp: str | None = None
    finalizers: list[str] | None = None


class _Head(msgspec.Struct, gc=False):
    metadata: Lifecycle


_decode_head = msgspec.json.Decoder(_Head).decode


def lifecycle(raw: bytes | msgspec.Raw) -> Lifecycle:
    return _decode_head(raw).metadata


def make_entry(
    resource: Resource,
    meta: Meta,
    raw: bytes | msgspec.Raw,
    bucket: int,
    owner: str = "",
    applied: bool = False,
) -> Entry:
    compact, fields = split_managed(resource, raw, applied)
    return Entry(compact, meta.version, bucket, owner, fields)


def _transformed(transform: Transform, key: str, entry: Entry) -> Entry:
    """Applies `transform`, but restores all metadata except annotations, because the runtime reads it."""
    whole = msgspec.json.decode(entry.raw)
    try:
        kept = transform(msgspec.json.decode(entry.raw))
        if not isinstance(kept, dict):
            raise TypeError(f"it must return a dict, not {type(kept).__name__}")
        whole["metadata"].pop("annotations", None)
        if annotations := kept.get("metadata", {}).get("annotations"):
            whole["metadata"]["annotations"] = annotations
        head = {name: whole[name] for name in ("apiVersion", "kind", "metadata")}
        return msgspec.structs.replace(entry, raw=msgspec.json.encode(kept | head))
    except Exception as error:
        log.error(
            "a transform failed on %s %s, which is cached whole: %r", whole["kind"], key.lstrip("/"), error
        )
        return entry


def _is_only_stamped(old: bytes, new: bytes) -> bool:
    """Whether the object has gained a bucket label and is otherwise the same. No author can see that change."""
    if LABEL_MARK not in new or new.count(LABEL_MARK) <= old.count(LABEL_MARK):
        return False
    before, after = msgspec.json.decode(old), msgspec.json.decode(new)
    for metadata in (before["metadata"], after["metadata"]):
        labels = (metadata.get("labels") or {}).items()
        metadata["labels"] = {key: text for key, text in labels if not key.startswith(LABEL_PREFIX)}
        metadata["resourceVersion"] = ""
    return bool(before == after)


class Index:
    """Keys by the values that a function gives for their entries."""

    def __init__(self, values: Callable[[str, Entry], Iterable[str]]) -> None:
        self._values = values
        self._keys: dict[str, set[str]] = {}
        self._filed: dict[str, tuple[str, ...]] = {}
        self._last: tuple[str, Entry | None, tuple[str, ...]] | None = None
        """The latest update's key and entry, and the values that the key had before it."""

    def __getitem__(self, value: str) -> Set[str]:
        return self._keys.get(value, frozenset())

    def update(self, key: str, entry: Entry | None) -> None:
        self._last = key, entry, (before := self._filed.pop(key, ()))
        for value in before:
            self._keys[value].discard(key)
            if not self._keys[value]:
                del self._keys[value]
        if entry and (values := tuple(set(self._values(key, entry)))):
            self._filed[key] = values
            for value in values:
                self._keys.setdefault(value, set()).add(key)

    def touched_by(self, key: str, entry: Entry | None) -> tuple[str, ...] | None:
        """The key's values before and after that update. None unless it was the latest."""
        if self._last is None or self._last[0] != key or self._last[1] is not entry:
            return None
        return self._last[2] + self._filed.get(key, ())


class Cache:
    def __init__(
        self,
        resource: Resource,
        *,
        sharded: bool = True,
        owner_of: Callable[[Meta], str] | None = None,
        keep_applied: bool = False,
        transform: Transform | None = None,
    ) -> None:
        """In a cache that is not `sharded`, everything is in bucket 0."""
        self.resource = resource
        self.sharded = sharded
        self.entries: dict[str, Entry] = {}
        self.listeners: list[Listener] = []
        self.hides_stamps = False
        """Listeners are not told of a change that only adds a bucket label."""
        self.doubted: set[str] = set()
        """Keys that a write may have changed without an answer. Read them from the server before use."""
        self._indexes: list[Index] = []
        self._owner_of = owner_of
        self._keep_applied = keep_applied
        self._transform = transform
        self._floors: dict[str, int] = {}
        """For keys that are not cached, the oldest version that may come back."""
        self._pinned: set[str] = set()
        self._unechoed: set[str] = set()
        """Keys that this replica inserted, and that no watch or list has shown yet."""
        self._unconfirmed: set[str] = set()
        """Keys that were cached before the running list began, and that it has not shown yet."""
        self._writers: dict[str, int] = {}
        self._deferred: dict[str, list[tuple[int | None, Callable[[], None]]]] = {}

    @property
    def size(self) -> int:
        return sum(len(entry.raw) for entry in self.entries.values())

    @property
    def holds_children(self) -> bool:
        return self._owner_of is not None

    def index(self, values: Callable[[str, Entry], Iterable[str]]) -> Index:
        self._indexes.append(Index(values))
        for key, entry in self.entries.items():
            self._indexes[-1].update(key, entry)
        return self._indexes[-1]

    # What the watch says.

    def put(self, meta: Meta, raw: msgspec.Raw, bucket: int = 0) -> None:
        key = meta.key
        if key in self._writers:
            # This may be the echo of a write whose answer is still on its way.
            self._defer(key, bucket, partial(self.put, meta, raw, bucket))
            return
        old, version = self.entries.get(key), meta.version
        self._unechoed.discard(key)
        if old is None:
            if 0 < version < self._floors.get(key, 0):
                return
            self._floors.pop(key, None)
        elif key in self._unconfirmed:
            self._unconfirmed.remove(key)
            if version == old.version and self._entry(meta, raw, bucket) == old:
                self._pinned.discard(key)
                return
        elif 0 < version <= old.version:
            if version == old.version:
                self._pinned.discard(key)
            return
        self._pinned.discard(key)
        self._set(key, old, self._entry(meta, raw, bucket), None)

    def remove(self, meta: Meta) -> None:
        key = meta.key
        if key in self._writers:
            self._defer(key, None, partial(self.remove, meta))
        elif key not in self._pinned:
            old = self.entries.get(key)
            floor = old.version if old else self._floors.pop(key, 0)
            if floor > meta.version:
                # A newer version is known. If the object still exists, the watch will deliver it.
                self._set_floor(key, floor)
            if old:
                self._set(key, old, None, None)

    def bucket(self, key: str) -> int | None:
        entry = self.entries.get(key)
        return entry.bucket if entry else None

    def relisting(self, buckets: Set[int], prefix: str) -> None:
        """Lets the coming list overrule the cache even with older versions, as after an etcd restore."""
        self._unconfirmed.update(self._within(buckets, prefix))
        self._drop_floors(prefix)

    def sweep(self, listed: set[str], version: int, buckets: Set[int], prefix: str) -> None:
        for key in self._within(buckets, prefix):
            if key in listed or key in self._pinned:
                continue
            if key in self._unconfirmed:
                self._set(key, self.entries[key], None, None)
            elif self.entries[key].version > version:
                continue
            elif key in self._unechoed and spans_stores(version):
                # A gateway's version does not tell whether the list is from before this write.
                self._unechoed.discard(key)
                self.doubted.add(key)
            else:
                self._set(key, self.entries[key], None, None)

    def discard(self, buckets: Set[int], prefix: str) -> None:
        for key in self._within(buckets, prefix):
            del self.entries[key]
            self._pinned.discard(key)
            self._unechoed.discard(key)
            self._unconfirmed.discard(key)
            self.doubted.discard(key)
            for index in self._indexes:
                index.update(key, None)
        for key, events in self._deferred.items():
            if key.startswith(prefix):
                events[:] = [event for event in events if event[0] not in buckets]
        if not any(key.startswith(prefix) for key in self.entries):
            self._drop_floors(prefix)

    def _drop_floors(self, prefix: str) -> None:
        # After a restore, versions from before it mean nothing.
        self._floors = {key: floor for key, floor in self._floors.items() if not key.startswith(prefix)}

    def _within(self, buckets: Set[int], prefix: str) -> list[str]:
        return [
            key for key, entry in self.entries.items() if entry.bucket in buckets and key.startswith(prefix)
        ]

    # What the sharder says.

    def pin(self, meta: Meta, raw: bytes, bucket: int) -> None:
        """Keeps an object that the watch cannot see, since it has no label."""
        key, old = meta.key, self.entries.get(meta.key)
        if key in self._writers:
            self._defer(key, bucket, partial(self.pin, meta, raw, bucket))
        elif key in self._unconfirmed or meta.version >= (old.version if old else self._floors.get(key, 0)):
            self._pinned.add(key)
            self._unconfirmed.discard(key)
            if old is None or meta.version != old.version:
                self._set(key, old, self._entry(meta, raw, bucket), None)

    def unpin(self, key: str) -> None:
        if key in self._writers:
            self._defer(key, None, partial(self.unpin, key))
        elif key in self._pinned:
            self._pinned.discard(key)
            if old := self.entries.get(key):
                self._set_floor(key, old.version)
                self._set(key, old, None, None)

    # What this replica's own requests say.

    def begin_write(self, key: str) -> None:
        self._writers[key] = self._writers.get(key, 0) + 1

    def end_write(self, key: str) -> None:
        if writers := self._writers.pop(key) - 1:
            self._writers[key] = writers
            return
        for _, event in self._deferred.pop(key, ()):
            event()

    def _defer(self, key: str, bucket: int | None, event: Callable[[], None]) -> None:
        self._deferred.setdefault(key, []).append((bucket, event))

    def learn(
        self,
        meta: Meta,
        raw: bytes,
        bucket: int,
        author: Author | None,
        *,
        insert: bool = False,
        supersedes: Entry | None = None,
    ) -> Entry:
        """Stores the answer to a read, or to `author`'s write. Pass `insert` if the watch covers a new key.

        A read `supersedes` what was cached when it was sent, even with an older version: storage was restored.
        """
        key, new = meta.key, self._entry(meta, raw, bucket)
        old = self.entries.get(key)
        self.doubted.discard(key)
        if old is None:
            if insert and new.version >= self._floors.get(key, 0):
                self._unechoed.add(key)
                self._set(key, None, new, author)
            elif author:
                self._set_floor(key, new.version)
        # The write that removes the last finalizer is answered with the version that it was given.
        elif new.version > old.version or (
            new.raw != old.raw and (old is supersedes or (author and new.version == old.version))
        ):
            self._set(key, old, new, author)
        return new

    def deleted(self, key: str, version: int, author: Author | None) -> None:
        """The object that was at `version` is known to be gone."""
        self.doubted.discard(key)
        old = self.entries.get(key)
        if old and old.version <= version:
            self._set_floor(key, version + 1)
            self._set(key, old, None, author)

    def _entry(self, meta: Meta, raw: bytes | msgspec.Raw, bucket: int) -> Entry:
        owner = self._owner_of(meta) if self._owner_of else ""
        entry = make_entry(self.resource, meta, raw, bucket, owner, self._keep_applied)
        return _transformed(self._transform, meta.key, entry) if self._transform else entry

    def _set_floor(self, key: str, version: int) -> None:
        self._floors[key] = max(version, self._floors.pop(key, 0))
        if len(self._floors) > _MAX_FLOORS:
            del self._floors[next(iter(self._floors))]

    def _set(self, key: str, old: Entry | None, new: Entry | None, author: Author | None) -> None:
        self._unconfirmed.discard(key)
        if new is None:
            del self.entries[key]
            self._unechoed.discard(key)
            self.doubted.discard(key)
        else:
            self.entries[key] = new
            if old and self.hides_stamps and _is_only_stamped(old.raw, new.raw):
                return
        for index in self._indexes:
            index.update(key, new)
        for listener in self.listeners:
            listener(key, old, new, author)
