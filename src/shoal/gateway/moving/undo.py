"""`shoal namespace undo`: back to the source, with whatever the target has taken since."""

import msgspec

from shoal.errors import ShoalError
from shoal.gateway.moving import checks, removal
from shoal.gateway.moving.cleanup import remove_copy
from shoal.gateway.moving.fence import holder
from shoal.gateway.moving.operation import Operation, Outcome
from shoal.gateway.moving.record import Phase
from shoal.gateway.moving.transfer import Blocked, thaw, transfer
from shoal.kube.resources import NAMESPACES
from shoal.report.outcome import Step
from shoal.report.words import span

_UNSWITCHED = (Phase.COPYING, Phase.FROZEN)


async def undo(operation: Operation, force: bool) -> Outcome:
    record = operation.record
    if record.phase in (Phase.CLEANING, Phase.CLEANED):
        raise ShoalError(
            f"the old copy on {record.source} has been removed. Finish the cleanup, and then move the namespace "
            f"with --from {record.target} --to {record.source}"
        )
    try:
        if record.phase is not Phase.UNDONE:
            if not operation.executes:
                return await _plan(operation, force)
            await _go_back(operation, force)
    except Blocked as error:
        summary = f"The move of the namespace {record.namespace} cannot be undone to the end yet:"
        return Outcome("blocked", summary, obstacles=error.obstacles)
    summary = f"The namespace {record.namespace} is on {record.source}, and takes writes there."
    if not record.back:
        return Outcome(record.phase, summary, notes=record.notes)
    summary += f" It has all that was written on {record.target}."
    summary += f" Writes were refused for {span(record.refused_seconds)}."
    return Outcome(
        record.phase, summary, record.counts, [], record.notes, [], round(record.refused_seconds, 2)
    )


async def _go_back(operation: Operation, force: bool) -> None:
    record = operation.record
    if record.phase is Phase.SWITCHING and not record.back:
        await transfer(
            operation
        )  # Some replicas may have switched, so the way back is that of a finished move.
    if _carries_back(operation):
        await _check(operation, force)
        if not record.back:
            record.back, record.refused_seconds = True, 0.0
            operation.save(Phase.COPYING)
    if record.back and record.phase is not Phase.DISCARDING:
        await transfer(operation)
    elif record.phase in _UNSWITCHED:
        if record.phase is Phase.FROZEN:
            await thaw(operation)
        operation.save(Phase.DISCARDING)
    await _discard(operation, force)
    operation.save(Phase.UNDONE)


def _carries_back(operation: Operation) -> bool:
    record = operation.record
    return record.phase in _UNSWITCHED if record.back else record.phase in (Phase.SWITCHING, Phase.MOVED)


async def _check(operation: Operation, force: bool) -> None:
    record, source, target = operation.record, operation.source, operation.target
    namespace = await target.get(NAMESPACES, record.namespace)
    if namespace is None or namespace["metadata"].get("deletionTimestamp"):
        raise Blocked([f"the namespace has been deleted on {target.name}, so there is nothing to carry back"])
    # The source's pods have never stopped, so going back starts no second copy.
    options = msgspec.structs.replace(record.options, allow_two_copies=True)
    found = (await checks.survey(target, source, options)).obstacles
    found += await operation.gateways.obstacles(record.namespace, target.name, source.name)
    if await holder(target) not in (None, record.id):
        found.append(f"a later move holds the namespace on {target.name}: undo that one first")
    if not force:
        lost = await checks.left_behind(target, options.skip)
        lost += [] if record.back else await checks.written_since(source, options.skip, record.tallies)
        found += [f"{each}. To give that up, pass --force" for each in lost]
    if found:
        if record.phase is Phase.FROZEN and operation.executes:
            await thaw(operation)
        raise Blocked(found)


async def _discard(operation: Operation, force: bool) -> None:
    record, target = operation.record, operation.target
    if await holder(target) != record.id:
        return  # The move never began there, or this is done.
    fence = operation.fence(target)
    if record.back:
        found = await operation.gateways.still_serving(record.namespace, target.name)
        if not (record.discarding or force):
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
        await removal.empty(target, operation.source, kinds, keep_running=False)
        await removal.restore_namespace(target, record.found)
    await fence.lift()


async def _plan(operation: Operation, force: bool) -> Outcome:
    record = operation.record
    source, target = record.source, record.target
    steps = []
    if _carries_back(operation):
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
