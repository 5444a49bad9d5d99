"""The way back: a snapshot of the old etcd with the newer data in it, at a revision above both clusters'.

Copying into the live cluster would not do. Its revision may be millions below the new etcd's, only a restore
can raise that at once, and clients that hold the higher one would wait for ever.
"""

import uuid
from collections.abc import Mapping

from shoal.errors import ShoalError
from shoal.etcd.activity import write_since
from shoal.etcd.compare import Drift, require_equal, totals
from shoal.etcd.operation import Operation, require_agreement, require_restored
from shoal.etcd.outcome import Outcome, command, restore_commands, start_as_before
from shoal.etcd.plan import SPACE_FACTOR, outage_seconds, work_seconds
from shoal.etcd.record import MERGED, MergedSnapshot, Phase, Record
from shoal.etcd.scratch import origin_key, scratch_etcd
from shoal.report.outcome import Step

_OLD_BACKUP, _NEW_BACKUP = "before-undo.db", "new-before-undo.db"
_EVERY_KEY = ""
_WRITES_PER_SECOND = 700
# Bytes of the new etcd's file a second. Unlike a split, this writes every key, through the JSON gateway.
_COPY_RATE = 1_000_000


def undo(operation: Operation, record: Record, *, execute: bool, keep: str | None) -> Outcome:
    old, new, move, path = operation.old, operation.new(record), record.move, operation.folder.path
    if record.phase is Phase.UNDONE:
        return _finish(operation, record, "This split was undone earlier.")
    old.status()
    if record.merge and old.get(origin_key(record.merge.id)) is not None:
        step = Step("Compare every key:", [command("verify", path)])
        return Outcome(record.phase, f"The old etcd has been restored from {MERGED}.", steps=[step])
    if keep == "old":
        return _abandon(operation, record, execute)
    try:
        operation.require_both(record)
    except ShoalError as error:
        raise ShoalError(f"{error} (If the new etcd is lost, or was never used, pass --keep old.)") from None
    operation.require_not_moved_on(record)
    if execute:
        for cluster in (old, new):
            operation.idle_check.require_stopped(cluster, move.prefix)
    drifts = operation.drifts(record)
    if keep is None:
        _require_one_history(record, drifts)
    needed = keep == "new" or _needs_merge(operation, record, drifts)
    if not execute:
        return _plan(operation, record, drifts, needed, keep)
    if not needed:
        return _finish(operation, record, "The new etcd was never written to, so there is nothing to copy.")
    merge = record.merge
    if not (
        merge
        and operation.folder.has(record, MERGED)
        and not write_since(old, merge.old_revision, _EVERY_KEY)
        and not write_since(new, merge.new_revision, move.prefix)
    ):
        merge = _merge(operation, record)
    steps = [
        Step(
            f"Stop every member of the old etcd, and keep its data directory. Copy {path / MERGED} (SHA-256 "
            f"{record.checksums[MERGED]}) to each one's host, and run its command there.",
            restore_commands(old.tools.restorer, MERGED, merge.members, merge.id),
        ),
        Step("Start each member on its new data directory."),
        Step("Compare every key:", [command("verify", path)]),
    ]
    return Outcome(
        record.phase,
        f"A snapshot of the old etcd with the present {move.names} is ready. Keep the API servers stopped.",
        steps=steps,
        notes=[
            f"{MERGED} holds Secrets. Until it is restored, you can still start the API servers with the flag."
        ],
        snapshot=str(path / MERGED),
    )


def _require_one_history(record: Record, drifts: Mapping[str, Drift]) -> None:
    for resource, drift in drifts.items():
        if what := drift.old_change(record.old_copy_is_whole):
            raise ShoalError(
                f"the old copy of the {resource} has changed since the split ({what}), so an API server has run "
                f"without the flag. In the new copy, {drift.new_written.count:,} were written and "
                f"{drift.new_deleted:,} deleted. Choose the one to go on with: --keep old, or --keep new."
            )


def _needs_merge(operation: Operation, record: Record, drifts: Mapping[str, Drift]) -> bool:
    old, new, prefix = operation.old, operation.new(record), record.move.prefix
    if not record.old_copy_is_whole or any(d.new_written or d.new_deleted for d in drifts.values()):
        return True
    # The data is the same, but a client may have been told a revision that the old etcd has not reached.
    return old.revision() < new.revision() and bool(
        write_since(old, record.revision, prefix) or write_since(new, record.prepared_revision, prefix)
    )


def _plan(
    operation: Operation, record: Record, drifts: Mapping[str, Drift], needed: bool, keep: str | None
) -> Outcome:
    old, new, move, path = operation.old, operation.new(record), record.move, operation.folder.path
    move = move.beside(old.get)
    again = command("undo", path, *(["--keep", keep] if keep else []), "--execute")
    steps = [Step("Stop every kube-apiserver."), Step("Run:", [again])]
    if not needed:
        summary = "Plan: the new etcd has not been written to, so there is nothing to copy."
        return Outcome(record.phase, summary, steps=[*steps, start_as_before(move)])
    keys = sum(drift.new_keys for drift in drifts.values())
    status, notes = old.status(), []
    old.tools.check(status.version)
    moved = new.status().size
    # The whole of the old etcd is saved and restored twice.
    work = work_seconds(2 * status.size, moved, keys) + moved // _COPY_RATE
    if (gap := new.revision() - old.revision()) > 0 and not old.tools.can_bump:
        work += gap // _WRITES_PER_SECOND
        notes.append(
            f"This {old.tools.restorer.name} has no --bump-revision, so {gap:,} revisions are made up by writing, "
            f"in about {gap // _WRITES_PER_SECOND} s. The latest patch release of it does that at once."
        )
    steps += [
        Step("Restore every member of the old etcd from the snapshot that it prepares."),
        Step("Compare every key:", [command("verify", path)]),
        start_as_before(move),
    ]
    summary = (
        f"Plan: bring {keys:,} {move.names} back, in an API outage of about {outage_seconds(work)} s. "
        "Every client then lists everything again. Nothing has been changed."
    )
    return Outcome(record.phase, summary, {"keys": keys}, steps, notes, outage_seconds=outage_seconds(work))


def _merge(operation: Operation, record: Record) -> MergedSnapshot:
    folder, old, new, move = operation.folder, operation.old, operation.new(record), record.move
    status = old.status()
    old.tools.check(status.version)
    folder.require_space(SPACE_FACTOR * (status.size + new.status().size))
    record.merge = None
    folder.write(record)
    operation.say("Backing up both etcds")
    old_revision, record.checksums[_OLD_BACKUP] = folder.save(old, _OLD_BACKUP)
    new_revision, record.checksums[_NEW_BACKUP] = folder.save(new, _NEW_BACKUP)
    snapshot_id = uuid.uuid4().hex
    operation.say(f"Preparing a snapshot with the present {move.names}")
    with scratch_etcd(
        folder.path / _OLD_BACKUP, folder.work, old.tools, new_revision - old_revision
    ) as scratch:
        # Raise the revision first, so that no object gets a resourceVersion that a client has seen.
        scratch.raise_revision(new_revision)
        for resource in move.resources:
            scratch.delete(move.span(resource))
            scratch.cluster.delete(move.marker(resource))
            scratch.copy_from(new, move.span(resource))
        revision = scratch.seal(snapshot_id)
        operation.say("Comparing every key")
        try:
            require_equal(move, new, scratch.cluster, revisions=False)
            _, record.checksums[MERGED] = folder.save(scratch.cluster, MERGED)
        finally:
            # The restore would lose any write to the old etcd, so every key is checked, not only the prefix.
            operation.idle_check.require_untouched(old, old_revision, _EVERY_KEY)
            operation.idle_check.require_untouched(new, new_revision, move.prefix)
    members = {member.name: ",".join(member.peer_urls) for member in old.members() if member.name}
    record.merge = MergedSnapshot(snapshot_id, revision, old_revision, new_revision, members)
    folder.write(record)
    return record.merge


def verify_merge(operation: Operation, record: Record, merge: MergedSnapshot) -> Outcome:
    old, new, move = operation.old, operation.new(record), record.move
    operation.require_both(record)
    stale = f'{MERGED} is stale. With the old etcd on its old data directories, run "shoal etcd undo" again.'
    late = "The copies can no longer be compared. If it runs without the override, leave it so: you are back."
    operation.idle_check.require_untouched(new, merge.new_revision, move.prefix, stale)
    require_restored(old, merge.id, MERGED)
    operation.say("Comparing every key")
    try:
        require_agreement(old)
        counts = totals(require_equal(move, new, old, revisions=False))
    finally:
        operation.idle_check.require_untouched(new, merge.new_revision, move.prefix, stale)
        operation.idle_check.require_untouched(old, merge.revision, move.prefix, late)
    summary = (
        f"The old etcd holds the {move.names} again: {counts['verified']:,} keys are the same in value and "
        f"lease, and {counts['expired']:,} have expired meanwhile."
    )
    outcome = _finish(operation, record, summary)
    outcome.counts = counts
    return outcome


def _abandon(operation: Operation, record: Record, execute: bool) -> Outcome:
    loss = (
        f"Whatever was written to the new etcd is given up. If API servers have used it, restart every client "
        f"that watches {record.move.names}, the scheduler and the kubelets included: their watches may hang."
    )
    if not record.old_copy_is_whole:
        loss = f"The old copy was deleted, so the {record.move.names} from before are gone too. {loss}"
    if execute:
        outcome = _finish(operation, record, "The old copy is the real one again.")
    else:
        step = Step("Run:", [command("undo", operation.folder.path, "--keep", "old", "--execute")])
        outcome = Outcome(record.phase, "Plan: go on with the old copy as it is.", steps=[step])
    outcome.notes = [loss]
    return outcome


def _finish(operation: Operation, record: Record, summary: str) -> Outcome:
    if record.phase is not Phase.UNDONE:
        for resource in record.move.resources:
            operation.old.delete(record.move.marker(resource))
        record.phase = Phase.UNDONE
        operation.folder.write(record)
    move = record.move.beside(operation.old.get)
    steps = [start_as_before(move), Step("Retire the new etcd.")]
    return Outcome(record.phase, summary, steps=steps, flag=move.flag_before)
