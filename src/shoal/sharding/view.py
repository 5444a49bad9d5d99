"""What one member knows of the stored records, and the writes that it is waiting to see.

Only lists and the watch feed the view, never the answer to a write. So the view is always a state that the
store really had, and a lost answer needs no special case: the member just looks at what happened.
"""

import math
from collections.abc import Iterable

from shoal.kube.resources import spans_stores
from shoal.sharding.records import Record

_PROMPT_RETRIES = 5
"""Enough to last until a Lease that cannot be renewed is lost. Retries after these slow down."""


class View:
    def __init__(self, patience: float) -> None:
        self.records: dict[str, Record] = {}
        self.changed_at: dict[str, float] = {}
        self.synced = False
        self.rewound = False
        """The store went back in time. The protocol clears this once it has acted."""
        self.wants_list = False
        """The watch is not to be trusted. The coordinator clears this, and lists again."""
        self.wants_check = False
        """The coordinator clears this, reads the table, and calls `checked`."""
        self.current_at = -math.inf
        """The view holds every change to the table from before this time."""
        self.wants_uptime = False
        """The coordinator clears this, asks the API server, and calls `dated`."""
        self.has_written = False
        self.heard_at = 0.0
        self._patience = patience
        self._failures: dict[str, int] = {}
        self._newest = 0
        self._listed_at = -math.inf
        self._uptime_asked = False
        self._restored_by: float | None = None
        self._unseen: dict[str, Record] = {}
        self._answered_at: dict[str, float] = {}
        self._outbox: list[Record] = []

    def listed(self, records: Iterable[Record], version: int, started: float, now: float) -> None:
        """Takes a consistent list that was asked for at `started`."""
        fresh = {record.name: record for record in records}
        for name, record in fresh.items():
            known = self.records.get(name)
            if known and (
                record.version < known.version or (record.version == known.version and record != known)
            ):
                self.rewound = True
        behind = version < self._newest
        if spans_stores(version):  # A gateway's, as after a move. The next list's may be plain again.
            version = max((record.version for record in fresh.values()), default=0)
        if behind or self.rewound:
            self.rewound = True
            self.records.clear()
            self.changed_at.clear()
        for name in self.records.keys() - fresh.keys():
            self.changed(name, None, version, now)
        for name, record in fresh.items():
            if self.records.get(name) != record:
                self.changed(name, record, version, now)
        for name, answered_at in list(self._answered_at.items()):
            if answered_at <= started:
                self._failures[name] = self._failures.get(name, 0) + 1
                self._settle(name)
        self._newest, self.heard_at = version, now
        self.synced, self.current_at = True, started
        # A restore ends every watch, so restored storage can only first appear in a list.
        self._listed_at, self._uptime_asked, self._restored_by = now, False, None

    def checked(self, name: str, found: Record | None, expected: Record | None, started: float) -> None:
        """Takes a consistent read that was asked for at `started`, when the view showed `expected`."""
        if found in (expected, self.records.get(name)):
            self.current_at = max(self.current_at, started)
        else:
            self.distrust()

    def dated(self, restored_by: float, started: float) -> None:
        """Takes the latest time at which the store may have been restored, as asked for at `started`."""
        if started >= self._listed_at:
            self._restored_by = restored_by

    def restored_after(self, moment: float) -> bool | None:
        """Whether the store may have been restored since then. None while the server is being asked."""
        if self._listed_at <= moment:
            return False
        if not self._uptime_asked:
            self._uptime_asked = self.wants_uptime = True
        return None if self._restored_by is None else self._restored_by > moment

    def changed(self, name: str, record: Record | None, version: int, now: float) -> None:
        if record is None:
            self.records.pop(name, None)
            self.changed_at.pop(name, None)
        else:
            self.records[name] = record
            self.changed_at[name] = now
        self._newest, self.heard_at = version, now
        self._failures.pop(name, None)
        self._settle(name)

    def disconnected(self) -> None:
        self.synced = False

    def distrust(self) -> None:
        if self.synced:
            self.synced, self.wants_list = False, True

    def stale(self, now: float) -> bool:
        """A write was answered a while ago, and the watch has still shown nothing of it."""
        for name, answered_at in self._answered_at.items():
            doublings = min(max(self._failures.get(name, 0) - _PROMPT_RETRIES, 0), 3)
            if now - answered_at >= self._patience * 2**doublings:
                return True
        return False

    def writable(self, name: str) -> bool:
        return name not in self._unseen

    def write(self, record: Record) -> None:
        """Queues a write, unless the outcome of the last one to that record is still unknown."""
        if self.writable(record.name):
            self._unseen[record.name] = record
            self._outbox.append(record)
            self.has_written = True

    def take_writes(self) -> list[Record]:
        writes, self._outbox = self._outbox, []
        return writes

    def answered(self, write: Record, now: float) -> None:
        """The request ended, however it did."""
        if self._unseen.get(write.name) is write:
            self._answered_at[write.name] = now

    def _settle(self, name: str) -> None:
        self._unseen.pop(name, None)
        self._answered_at.pop(name, None)
