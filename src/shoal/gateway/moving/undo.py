"""`shoal namespace undo`: back to the source, with whatever the target has taken since."""

from shoal.errors import ShoalError
from shoal.gateway.moving import checks, removal, volumes
from shoal.gateway.moving.cleanup import balancers_left, remove_copy
from shoal.gateway.moving.fence import holder
from shoal.gateway.moving.operation import Operation, Outcome
from shoal.gateway.moving.record import Phase
from shoal.gateway.moving.transfer import Blocked, end_freeze, transfer
from shoal.kube.resources import NAMESPACES
from shoal.report.outcome import Step
from shoal.report.words import span


async def undo(operation: Operation, force: bool, keep_old: bool) -> Outcome:
    """With `keep_old`, nothing is carried back, so the target need not answer."""
    record = operation.record
    if record.phase in (Phase.CLEANING, Phase.CLEANED):
        raise ShoalError(
            f"the old copy on {record.source} has been removed. Finish the cleanup, and then move the namespace "
            f"with --from {record.target} --to {record.source}"
        )
    try:
        if record.phase is not Phase.UNDONE:
            if not operation.executes:
                return await _plan(operation, force, keep_old)
            await _return(operation, force, keep_old)
            await _discard(operation, force)
            operation.save(Phase.UNDONE)
    except Blocked as error:
        summary = f"The move of the namespace {record.namespace} cannot be undone yet:"
        return Outcome("blocked", summary, obstacles=error.obstacles, notes=[operation.standing()])
    summary = f"The namespace {record.namespace} is on {record.source}, and takes writes there."
    if not record.back or record.keeps_old:
        return Outcome(record.phase, summary, notes=record.notes)
    summary += f" It has all that was written on {record.target}."
    summary += f" Writes were refused for {span(record.refused_seconds)}."
    seconds = round(record.refused_seconds, 2)
    return Outcome(record.phase, summary, record.counts, notes=record.notes, refused_seconds=seconds)


async def _return(operation: Operation, force: bool, keep_old: bool) -> None:
    """Makes the source's copy the one that counts, and opens it."""
    record = operation.record
    operation.require(operation.source)
    if not (keep_old and record.back):
        await end_freeze(operation)
    if _target_counts(operation) and keep_old:
        if found := await _moved_on(operation):
            raise Blocked(found)
        record.back = record.keeps_old = True
        record.frozen_at, record.notes = None, []
        operation.save(Phase.SWITCHING)
    elif _target_counts(operation):
        operation.require(operation.target)
        if record.phase is Phase.OPENING:
            await transfer(operation)
        await _check(operation, force)
        if not record.back:
            record.back, record.refused_seconds = True, 0.0
            operation.save(Phase.COPYING)
    if record.phase is Phase.DISCARDING:
        return
    if record.back:
        if record.keeps_old and record.target not in operation.down:
            await operation.fence(operation.target).freeze()
        await transfer(operation)
        return
    await operation.switch_back(wait=True)
    operation.save(Phase.DISCARDING)


def _target_counts(operation: Operation) -> bool:
    """Whether the target may have taken writes that the source lacks."""
    record = operation.record
    return record.phase in ((Phase.COPYING, Phase.FROZEN) if record.back else (Phase.OPENING, Phase.MOVED))


async def _moved_on(operation: Operation) -> list[str]:
    """Why the gateway cannot be switched back, as when a later move has taken the namespace elsewhere."""
    record, source, target = operation.record, operation.source, operation.target
    found = await operation.gateways.obstacles(record.namespace, target.name, source.name)
    if target.name not in operation.down and await holder(target) not in (None, record.id):
        found.append(f"a later move holds the namespace on {target.name}: undo that one first")
    return found


async def _check(operation: Operation, force: bool) -> None:
    record, source, target = operation.record, operation.source, operation.target
    namespace = await target.get(NAMESPACES, record.namespace)
    if namespace is None or namespace["metadata"].get("deletionTimestamp"):
        raise Blocked(
            [f"the namespace has been deleted on {target.name}. To go on with the old copy, pass --keep-old"]
        )
    found = (await checks.survey(target, source, record.options)).obstacles
    found += await _moved_on(operation)
    if not force:
        lost = await checks.left_behind(target, record.options.skip)
        lost += await volumes.separate(target, source)
        if not record.back:
            lost += await checks.written_since(source, record.options.skip, record.tallies)
        found += [f"{each}. To give that up, pass --force" for each in lost]
    if found:
        raise Blocked(found)


async def _discard(operation: Operation, force: bool) -> None:
    record, target = operation.record, operation.target
    operation.require(target)
    fence = operation.fence(target)
    if record.keeps_old and not record.discarding:
        await fence.freeze()  # It may have been down until now.
    if await holder(target) != record.id:
        return  # The move never began there, or this is done.
    if record.back or record.switched:
        found = await operation.gateways.still_serving(record.namespace, target.name)
        if record.back and not (record.discarding or record.keeps_old or force):
            late = await checks.written_since(target, record.options.skip, record.tallies)
            found += [f"{each}. To give that up, pass --force" for each in late]
        if found:
            raise Blocked(found)
    if record.claimed:
        record.discarding = True
        operation.save()
        if record.found is None:
            record.notes += await remove_copy(operation, target, operation.source)
            return
        await fence.reserve()
        kinds = await target.kinds(record.options.skip, everything=True)
        record.notes += await balancers_left(target, operation.source)
        await removal.empty(target, operation.source, kinds, keep_running=False)
        await removal.restore_namespace(target, record.found)
    await fence.lift()


async def _plan(operation: Operation, force: bool, keep_old: bool) -> Outcome:
    record = operation.record
    source, target = record.source, record.target
    steps = []
    if _target_counts(operation) and keep_old:
        steps.append(Step(f"Give up all that has been written on {target} since the move."))
    elif _target_counts(operation):
        operation.require(operation.source, operation.target)
        await _check(operation, force)
        steps.append(
            Step(f"Carry what has been written on {target} back to {source}. The rest keeps its uids.")
        )
        steps.append(
            Step(f"Freeze the namespace on {target}, copy the last changes, and verify every object.")
        )
    if record.phase is not Phase.DISCARDING:
        steps.append(Step(f"Let the gateway serve it from {source}, which takes writes again."))
    steps.append(Step(f"Remove the copy on {target} without running its finalizers. Its pods stop."))
    summary = f"Plan: undo the move of the namespace {record.namespace} from {source} to {target}."
    return Outcome("planned", summary, steps=steps, notes=["To do it, run this again with --yes."])
