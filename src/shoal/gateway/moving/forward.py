"""`shoal namespace move`: the plan, and carrying it out."""

from shoal.errors import InputError, ShoalError
from shoal.gateway.moving import checks
from shoal.gateway.moving.addresses import balancers
from shoal.gateway.moving.fence import holder
from shoal.gateway.moving.inventory import take_inventory
from shoal.gateway.moving.operation import Operation, Outcome
from shoal.gateway.moving.record import Phase
from shoal.gateway.moving.removal import mark_hidden
from shoal.gateway.moving.transfer import Blocked, end_freeze, transfer
from shoal.kube.resources import NAMESPACES
from shoal.report.outcome import Step
from shoal.report.words import count, some, span


async def move(operation: Operation, obstacles: list[str]) -> Outcome:
    """`obstacles` are those that the caller has found."""
    record = operation.record
    await end_freeze(operation)
    operation.require(operation.source, operation.target)
    if record.is_undoing:
        await _give_up_undo(operation)
    if record.phase in (Phase.COPYING, Phase.FROZEN):
        # If someone has lifted the fence, what is there now may not be the move's.
        record.claimed = record.claimed and await operation.fence(operation.target).stands()
        obstacles = [*obstacles, *await _standing(operation)]
        found = await checks.survey(operation.source, operation.target, record.options)
        if obstacles := [*obstacles, *found.obstacles]:
            return _blocked(operation, obstacles)
        if not operation.executes:
            return await _plan(operation, found)
        operation.save()
    elif record.phase in (Phase.SWITCHING, Phase.OPENING) and not operation.executes:
        steps = [Step("Switch the gateway, and open the namespace:", [operation.command("move")])]
        return Outcome(record.phase, "The copy is verified, and the move is unfinished.", steps=steps)
    if record.phase in (Phase.COPYING, Phase.SWITCHING, Phase.OPENING):
        try:
            await transfer(operation)
        except Blocked as error:
            return _blocked(operation, error.obstacles)
    return await _moved(operation)


def _blocked(operation: Operation, obstacles: list[str]) -> Outcome:
    record = operation.record
    summary = f"The namespace {record.namespace} cannot move from {record.source} to {record.target} yet:"
    if not record.claimed:
        return Outcome("blocked", summary, obstacles=obstacles, notes=["Nothing has been changed."])
    steps = [
        Step("Correct that, and go on:", [operation.command("move")]),
        Step(f"Or remove what has been copied to {record.target}:", [operation.command("undo")]),
    ]
    return Outcome("blocked", summary, obstacles=obstacles, steps=steps, notes=[operation.standing()])


async def _standing(operation: Operation) -> list[str]:
    """What is in the way, apart from the objects that move."""
    record, source, target = operation.record, operation.source, operation.target
    if (namespace := await source.get(NAMESPACES, record.namespace)) is None:
        raise InputError(f"there is no namespace {record.namespace} on {source.name}")
    found = await operation.gateways.obstacles(record.namespace, source.name, target.name)
    if namespace["metadata"].get("deletionTimestamp"):
        found.append(f"the namespace is being deleted on {source.name}")
    for side in (source, target):
        if await holder(side) not in (None, record.id):
            found.append(
                f"another move holds the namespace on {side.name}: finish, undo or clean up that one, with its --dir"
            )
        else:
            found += await checks.refuses_label(side)
    return found if record.claimed else [*found, *await checks.occupants(target)]


async def _plan(operation: Operation, found: checks.Survey) -> Outcome:
    record = operation.record
    source, target = record.source, record.target
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in found.counts.items())
    gateways = " and ".join(map(str, record.gateways))
    steps = [
        Step(f"Reserve the namespace on {target}, so that only the move can write to it there."),
        Step(f"Copy the Namespace{' and ' + kinds if kinds else ''}, while {source} still takes writes."),
        Step(f"Freeze it on {source}, copy the last changes, and verify every object. Reads go on."),
        *([Step(f"Switch every gateway replica that follows {gateways}.")] if gateways else []),
        Step(f"Open it on {target}. The old copy stays on {source}, frozen, until you clean it up."),
    ]
    notes = [_pods(operation, found.running_pods)]
    fresh = [f"{number:,} {kind}" for kind, number in sorted(found.fresh.items())]
    notes.append(f"{target} makes its own {some([*fresh, 'service account tokens'], 20)} and events.")
    if names := sorted(await balancers(operation.source)):
        notes.append(f"{target} makes new load balancers for {some(names, 10)}. Their addresses may change.")
    if skipped := await checks.left_behind(operation.source, record.options.skip):
        notes.append(f"{'; '.join(skipped)}.")
    state = "A move has begun, and can go on." if record.claimed else "Nothing has been changed."
    notes += [*_by_hand(operation), f"{state} To do it, run this again with --yes."]
    summary = (
        f"Plan: move the namespace {record.namespace}, with {count(sum(found.counts.values()), 'object')}, from "
        f"{source} to {target}. Nothing is in the way."
    )
    return Outcome("planned", summary, found.counts, steps, notes)


async def _moved(operation: Operation) -> Outcome:
    record = operation.record
    summary = (
        f"The namespace {record.namespace} has moved from {record.source} to {record.target}, with "
        f"{count(sum(record.counts.values()), 'object')}. Writes were refused for {span(record.refused_seconds)}."
    )
    steps = [
        Step(f"When all is well on {record.target}, remove the old copy:", [operation.command("cleanup")])
    ]
    late = []
    if record.phase is Phase.MOVED:
        steps.append(Step("Or go back, with all that has been written since:", [operation.command("undo")]))
        late = await checks.written_since(operation.source, record.options.skip, record.tallies)
    notes = [*record.notes, _pods(operation), *_by_hand(operation)]
    return Outcome(record.phase, summary, record.counts, steps, notes, late, round(record.refused_seconds, 2))


def _pods(operation: Operation, running: int | None = None) -> str:
    record = operation.record
    which = "Pods" if running is None else f"Pods ({running:,} now)"
    return (
        f"{which} go on running on {record.source} until the cleanup, but none is replaced, scaled or evicted there. "
        f"{record.target} starts its own as soon as the namespace is open, so for that time both sets run."
    )


def _by_hand(operation: Operation) -> list[str]:
    record = operation.record
    if record.gateways:
        return []
    return [
        f"No gateway follows. Restart any that has fixed flags with --route {record.namespace}={record.target}."
    ]


async def _give_up_undo(operation: Operation) -> None:
    """An undo that has not switched can be given up, as when something keeps it from finishing."""
    record, source = operation.record, operation.source
    if record.phase not in (Phase.COPYING, Phase.FROZEN):
        raise ShoalError(f"this move is being undone: finish that with {operation.command('undo')}")
    if not operation.executes:
        raise ShoalError(
            f"an undo has begun: finish it with {operation.command('undo')}, or give it up with --yes"
        )
    await operation.switch_back(wait=True)
    await operation.fence(source).freeze()
    await mark_hidden(source, record.id)
    record.tallies = (await take_inventory(source, await source.kinds(record.options.skip))).tallies
    record.back = False
    operation.save(Phase.MOVED)
