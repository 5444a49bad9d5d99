"""The split itself: back up, prepare a snapshot, and verify the cluster that was restored from it.

A snapshot keeps each key's revisions and lease, which copying keys would not. See docs/guides/etcd-split.md.
"""

import uuid

from shoal.errors import InputError, ShoalError
from shoal.etcd.activity import write_since
from shoal.etcd.compare import require_equal, totals
from shoal.etcd.move import Move
from shoal.etcd.operation import NEW, Operation, require_agreement
from shoal.etcd.outcome import Outcome, command, restore_commands, start_with_flag
from shoal.etcd.plan import SPACE_FACTOR, survey
from shoal.etcd.record import BACKUP, PREPARED, Phase, Record
from shoal.etcd.scratch import origin_key, scratch_etcd
from shoal.report.outcome import Step


def split(operation: Operation, move: Move) -> Outcome:
    folder, old = operation.folder, operation.old
    record = folder.read()
    if record and (record.move.resources, record.move.prefix) != (move.resources, move.prefix):
        raise InputError(f"{folder.path} belongs to a split of {record.move.names}: choose another --dir")
    if record and record.phase is Phase.UNDONE:
        raise InputError(f"{folder.path} belongs to a split that was undone: choose another --dir")
    if record and record.phase not in (Phase.BACKED_UP, Phase.PREPARED):
        return verify(operation, record)
    found = survey(move, old)
    operation.idle_check.require_stopped(old, move.prefix)
    if record and not _is_current(operation, record):
        record = None
    if record is None:
        folder.require_space(SPACE_FACTOR * found.status.size)
        operation.say("Backing up etcd")
        revision, checksum = folder.save(old, BACKUP)
        record = Record(
            id=uuid.uuid4().hex,
            phase=Phase.BACKED_UP,
            move=move,
            source=old.access,
            cluster_id=found.status.header.cluster_id,
            revision=revision,
            checksums={BACKUP: checksum},
        )
    record.move, record.source = move, old.access
    folder.write(record)
    if record.phase is Phase.BACKED_UP or not folder.has(record, PREPARED):
        _prepare(operation, record)
    return _restore_steps(operation, record)


def _is_current(operation: Operation, record: Record) -> bool:
    """Whether an earlier run's backup still holds. Raises if starting again would abandon newer data."""
    if record.source.endpoints != operation.old.access.endpoints:
        raise InputError(
            f"{operation.folder.path} belongs to a split of {','.join(record.source.endpoints)}: "
            "give those --endpoints, or another --dir"
        )
    write = write_since(operation.old, record.revision, record.move.prefix)
    if not write and operation.folder.has(record, BACKUP):
        return True
    if record.phase is Phase.PREPARED and _new_is_written(operation, record):
        raise ShoalError(
            f"{NEW} has been written to, so API servers have run with the flag and the old copy is stale. "
            f'Keep the flag, or go back with "{command("undo", operation.folder.path)}".'
        )
    operation.say(f"Starting again, because {write or 'the backup is missing or damaged'}")
    return False


def _new_is_written(operation: Operation, record: Record) -> bool:
    new = operation.new(record)
    try:
        new.status()
    except ShoalError:
        return False  # The new etcd has not been started.
    restored = new.get(origin_key(record.id)) is not None
    return restored and bool(write_since(new, record.prepared_revision, record.move.prefix))


def _prepare(operation: Operation, record: Record) -> None:
    folder, old, move = operation.folder, operation.old, record.move
    operation.say(f"Preparing a snapshot of the {move.names}")
    with scratch_etcd(folder.path / BACKUP, folder.work, old.tools) as scratch:
        scratch.keep_only(map(move.span, move.resources))
        record.prepared_revision = scratch.seal(record.id)
        operation.say("Comparing every key")
        # An API server that has come back explains any difference, so it is reported first.
        try:
            results = require_equal(move, old, scratch.cluster)
            _, record.checksums[PREPARED] = folder.save(scratch.cluster, PREPARED)
        finally:
            operation.idle_check.require_untouched(old, record.revision, move.prefix)
    record.lasting = {resource: result.lasting for resource, result in results.items()}
    record.phase = Phase.PREPARED
    folder.write(record)


def _restore_steps(operation: Operation, record: Record) -> Outcome:
    path, move = operation.folder.path, record.move
    steps = [
        Step(
            f"Copy {path / PREPARED} (SHA-256 {record.checksums[PREPARED]}) to each new member's host, and "
            "run its command there. The data directory is yours to choose.",
            restore_commands(operation.old.tools.restorer, PREPARED, move.members, record.id),
        ),
        Step(f"Start each member on its data directory, serving {', '.join(move.to)}."),
        Step("Compare every key, and get the flag:", [command("verify", path)]),
    ]
    return Outcome(
        record.phase,
        f"A snapshot of the {move.names} is ready. Keep the API servers stopped.",
        steps=steps,
        notes=[
            f"{path / BACKUP} is the whole of etcd, Secrets included. To back out, start the API servers."
        ],
        snapshot=str(path / PREPARED),
    )


def verify(operation: Operation, record: Record) -> Outcome:
    old, new, move, path = operation.old, operation.new(record), record.move, operation.folder.path
    operation.require_both(record)
    operation.require_not_moved_on(record)
    if record.phase not in (Phase.PREPARED, Phase.VERIFIED):
        return _already_verified(operation, record)
    if write := write_since(new, record.prepared_revision, move.prefix):
        if record.phase is Phase.VERIFIED:
            return _already_verified(operation, record)
        raise ShoalError(
            f"the copies can no longer be compared: {write}. If API servers did that, "
            f'"{command("cleanup", path)}" checks what can still be checked. If not, restore {PREPARED} again.'
        )
    again = 'Stop it, and run "shoal etcd split" again for a new snapshot.'
    if record.phase is Phase.VERIFIED:
        again = (
            "If it has the flag, all is well. If not, the new copy is stale: run "
            f'"{command("undo", path, "--keep", "old", "--execute")}", and split again.'
        )
    operation.idle_check.require_untouched(old, record.revision, move.prefix, again)
    if new.revision() < record.prepared_revision:
        raise ShoalError(
            f"the revision of {NEW} is below the snapshot's, so watches would hang: restore it again"
        )
    operation.say("Comparing every key")
    require_agreement(new)
    try:
        counts = totals(require_equal(move, old, new))
    finally:
        operation.idle_check.require_untouched(old, record.revision, move.prefix, again)
    # Save the phase before the markers. After a kill in between, markers alone would block a rerun.
    record.phase = Phase.VERIFIED
    operation.folder.write(record)
    warnings = operation.mark_moved(record)
    move = move.beside(old.get)
    return Outcome(
        record.phase,
        f"The new etcd holds the {move.names}: {counts['verified']:,} keys are the same in value, revision "
        f"and lease, and {counts['expired']:,} have expired meanwhile.",
        counts,
        [
            start_with_flag(move),
            Step("Add the new etcd to your backups and monitoring."),
            Step("When you are content, delete the old copy:", [command("cleanup", path, "--execute")]),
        ],
        [
            *warnings,
            f'From now on, back out with "{command("undo", path)}", never by only removing the flag.',
        ],
        flag=move.flag,
    )


def _already_verified(operation: Operation, record: Record) -> Outcome:
    for resource, drift in operation.drifts(record).items():
        if what := drift.old_change(record.old_copy_is_whole):
            raise ShoalError(
                f"the old copy of the {resource} has changed since it was verified ({what}), so an API server "
                f'has run without the flag. "{command("undo", operation.folder.path)}" tells what can be done.'
            )
    operation.mark_moved(record)
    move = record.move.beside(operation.old.get)
    summary = f"The {move.names} were moved and verified earlier."
    return Outcome(record.phase, summary, steps=[start_with_flag(move)], flag=move.flag)
