"""Deleting the old copy, once the new one is the one in use."""

import time

from shoal.errors import ShoalError
from shoal.etcd.activity import key_text, write_since
from shoal.etcd.compare import Drift
from shoal.etcd.operation import Operation
from shoal.etcd.outcome import Outcome, command
from shoal.etcd.record import BACKUP, Phase, Record
from shoal.report.outcome import Step

_FRESH_BACKUP = "before-cleanup.db"


def objection(resource: str, drift: Drift, old_is_whole: bool) -> str:
    """Why the old copy of a resource must not be deleted. Empty if it may be."""
    if what := drift.old_change(old_is_whole):
        return (
            f"the old copy of the {resource} has changed since the split ({what}), so an API server has run "
            'without the flag. "shoal etcd undo" lets you choose which copy to keep.'
        )
    if drift.damaged:
        return f"the new copy of the {resource} differs where nothing was written: {drift.damaged}"
    if not drift.new_written:
        return (
            f"no {resource} have been written in the new etcd, so nothing shows that it is in use. "
            "Start the API servers with the flag, and create or change one."
        )
    return ""


def cleanup(
    operation: Operation, record: Record, *, execute: bool, deleted_since: int, wait: float
) -> Outcome:
    folder, move = operation.folder, record.move
    if record.phase is Phase.UNDONE:
        raise ShoalError(f"this split was undone: the old etcd has the {move.names} that are in use")
    operation.require_both(record)
    _require_source(operation, record)
    drifts = operation.drifts(record)
    for resource, drift in drifts.items():
        if reason := objection(resource, drift, record.old_copy_is_whole):
            raise ShoalError(reason)
    absent = [drift.only_old for drift in drifts.values() if drift.only_old]
    if (count := sum(keys.count for keys in absent)) > deleted_since:
        raise ShoalError(
            f"the new etcd lacks keys of the old copy: {'; '.join(map(str, absent))}. etcd cannot tell deleted "
            f"from lost. If up to {count:,} were deleted on purpose, pass --deleted-since {count}, or more."
        )
    _require_in_use(operation, record, wait)
    counts = {
        "old": sum(d.old_keys for d in drifts.values()),
        "new": sum(d.new_keys for d in drifts.values()),
    }
    if not execute:
        allowed = ["--deleted-since", str(deleted_since)] if deleted_since else []
        return Outcome(
            record.phase,
            f"The new etcd is in use, with {counts['new']:,} keys. Nothing has been changed.",
            counts,
            [
                Step(
                    f"Delete the {counts['old']:,} old keys:",
                    [command("cleanup", folder.path, *allowed, "--execute")],
                )
            ],
        )
    kept = next((name for name in (BACKUP, _FRESH_BACKUP) if folder.has(record, name)), None)
    if kept is None:
        kept = _FRESH_BACKUP
        operation.say(f"Backing up etcd, because {BACKUP} is missing or damaged")
        _, record.checksums[kept] = folder.save(operation.old, kept)
    record.phase, record.merge = Phase.CLEANING, None
    folder.write(record)
    operation.say("Deleting the old copy")
    counts["deleted"] = sum(_delete(operation, record, resource) for resource in move.resources)
    warnings = operation.mark_moved(record)
    record.phase = Phase.CLEANED
    folder.write(record)
    return Outcome(
        record.phase,
        f"Deleted {counts['deleted']:,} keys from the old etcd. They are still in {folder.path / kept}.",
        counts,
        [
            Step(
                "To shrink its files, wait for the next compaction, then run etcdctl defrag on one member at a time."
            )
        ],
        list(warnings),
    )


def _require_source(operation: Operation, record: Record) -> None:
    """Checks that this is the etcd that was split. A restore changes its ID, but keeps the marker keys."""
    old, move = operation.old, record.move
    if old.status().header.cluster_id != record.cluster_id and any(
        old.get(move.marker(resource)) != ",".join(move.to).encode() for resource in move.resources
    ):
        raise ShoalError(
            f"{','.join(old.access.endpoints)} is not the etcd that was split: check --endpoints"
        )


def _require_in_use(operation: Operation, record: Record, wait: float) -> None:
    """Checks that the new etcd is in use right now, since the flag may have been removed a moment ago."""
    new = operation.new(record)
    revision, deadline = new.revision(), time.monotonic() + wait
    if operation.idle_check.watchers(new).streams > operation.idle_check.other_watchers:
        return
    operation.say(f"Nothing watches the new etcd, so waiting up to {wait:g} s for a write to it")
    while not write_since(new, revision, record.move.prefix):
        if time.monotonic() >= deadline:
            raise ShoalError(
                "nothing watches the new etcd or writes to it, so it is not in use now. Check that every API "
                f"server runs with the flag, and change one of the {record.move.names} while this waits."
            )
        time.sleep(0.2)


def _delete(operation: Operation, record: Record, resource: str) -> int:
    """Deletes a page at a time, so that the live cluster is never held up for long."""
    deleted = 0
    for span, entries in operation.old.pages(record.move.span(resource)):
        for entry in entries:
            if entry.mod_revision > record.revision:
                raise ShoalError(
                    f"stopped: an API server without the flag has just written {key_text(entry.key)}"
                )
        if entries:
            deleted += operation.old.delete(*span)
    return deleted
