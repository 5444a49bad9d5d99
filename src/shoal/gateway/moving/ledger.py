"""What is known of each object's original and copy: names, uids and versions, and none of its content.

It is rebuilt from the two clusters in every pass, so a move that was killed needs nothing from the run before.
"""

from collections import defaultdict
from collections.abc import Iterator
from sys import intern

import msgspec

from shoal.kube.resources import Json, Resource

# Admission wants a pod's service account to exist. A token's controller wants the same. Quotas and limits come
# last, because they would refuse or change objects that are older than they are.
_EARLIEST = {"serviceaccounts": 0, "pods": 1_000_000, "resourcequotas": 2_000_000, "limitranges": 2_000_000}
LAST = ("resourcequotas", "limitranges")


class Entry(msgspec.Struct, gc=False):
    kind: str
    name: str
    uid: str = ""
    version: str = ""
    """Empty if there is no original."""
    copy_uid: str = ""
    copy_version: str = ""
    owners: tuple[str, ...] = ()
    refers: tuple[str, ...] = ()
    """Every uid that the original names."""
    verified: int | None = None
    """A hash of both versions and of what those uids became, from when the copy was found right."""


class Ledger:
    def __init__(self) -> None:
        self._kinds: dict[str, dict[str, Entry]] = defaultdict(dict)
        self.by_uid: dict[str, Entry] = {}

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._kinds.values() for entry in entries.values())

    def begin_pass(self) -> None:
        for entry in self:
            entry.version = entry.copy_version = ""

    def saw_original(self, resource: Resource, obj: Json) -> Entry:
        metadata = obj["metadata"]
        entry, uid = self._entry(resource, metadata["name"]), metadata.get("uid", "")
        if entry.uid != uid:
            self.by_uid.pop(entry.uid, None)
            entry.uid, self.by_uid[uid] = uid, entry
        entry.version = metadata.get("resourceVersion") or "none"
        entry.owners = tuple(intern(owner["uid"]) for owner in metadata.get("ownerReferences") or ())
        return entry

    def saw_copy(self, resource: Resource, obj: Json) -> None:
        metadata = obj["metadata"]
        entry = self._entry(resource, metadata["name"])
        entry.copy_uid, entry.copy_version = (
            metadata.get("uid", ""),
            metadata.get("resourceVersion") or "none",
        )

    def end_listing(self) -> None:
        """Forgets what the lists did not show."""
        for entry in list(self):
            if not entry.copy_version:
                entry.copy_uid = ""
            if not entry.version:
                self.by_uid.pop(entry.uid, None)
                entry.uid = ""
                if not entry.copy_version:
                    del self._kinds[entry.kind][entry.name]

    def in_order(self, entries: list[Entry]) -> list[list[Entry]]:
        """Groups that can each be written at once, owners before their dependents. A cycle is cut anywhere."""
        levels: dict[str, int] = {}
        groups: dict[int, list[Entry]] = defaultdict(list)
        for first in entries:
            path, entered = [first], set[str]()
            while path:
                entry = path[-1]
                owners = [self.by_uid[uid] for uid in entry.owners if uid in self.by_uid]
                entered.add(entry.uid)
                if unknown := [o for o in owners if o.uid not in levels and o.uid not in entered]:
                    path.append(unknown[0])
                    continue
                above = (levels[owner.uid] + 1 for owner in owners if owner.uid in levels)
                levels.setdefault(entry.uid, max([_EARLIEST.get(entry.kind, 1), *above]))
                path.pop()
            groups[levels[first.uid]].append(first)
        return [groups[level] for level in sorted(groups)]

    def _entry(self, resource: Resource, name: str) -> Entry:
        entries = self._kinds[kind := intern(str(resource))]
        return entries.get(name) or entries.setdefault(name, Entry(kind, name))
