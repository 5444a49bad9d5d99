"""`shoal namespace cleanup`: removing the old copy."""

from shoal.errors import ShoalError
from shoal.gateway.moving import checks
from shoal.gateway.moving.addresses import balancers
from shoal.gateway.moving.fence import holder
from shoal.gateway.moving.operation import Operation, Outcome
from shoal.gateway.moving.owners import outside_dependents
from shoal.gateway.moving.record import Phase
from shoal.gateway.moving.removal import remove_namespace
from shoal.gateway.moving.side import Side
from shoal.kube.resources import NAMESPACES
from shoal.report.outcome import Step
from shoal.report.words import count, some


async def cleanup(operation: Operation, force: bool) -> Outcome:
    record, source = operation.record, operation.source
    copy = f"copy of the namespace {record.namespace} on {source.name}"
    if record.is_undoing or record.phase not in (Phase.MOVED, Phase.CLEANING, Phase.CLEANED):
        raise ShoalError(f"the {copy} is not an old one: the move is unfinished, or has been undone")
    operation.require(source, operation.target)
    if record.phase is Phase.MOVED and (obstacles := await _obstacles(operation, force)):
        return Outcome("blocked", f"The old {copy} cannot be removed yet:", obstacles=obstacles)
    if record.phase is not Phase.CLEANED:
        if not operation.executes:
            return _plan(operation, copy)
        if record.phase is Phase.MOVED:
            await operation.fence(source).freeze()  # Someone may have lifted it by hand.
            record.notes = []
            operation.save(Phase.CLEANING)
        if await holder(source) == record.id:  # It is lifted last.
            record.notes = await remove_copy(operation, source, operation.target)
        operation.save(Phase.CLEANED)
    summary = f"The old {copy} has been removed, and none of its finalizers has run."
    return Outcome(record.phase, summary, record.counts, notes=record.notes)


async def remove_copy(operation: Operation, side: Side, other: Side) -> list[str]:
    """Removes the namespace from `side`, and then the fence. Returns notes."""
    fence = operation.fence(side)
    await fence.reserve()
    kinds = await side.kinds(operation.record.options.skip, everything=True)
    notes = await balancers_left(side, other)
    operation.say(f"removing the copy on {side.name}")
    if not await remove_namespace(side, other, kinds, complete=not await side.silent_groups()):
        notes.append(
            f"The Namespace on {side.name} is terminating, and goes when its last pods have stopped."
        )
    operation.say(f"lifting the fence on {side.name}")
    await fence.lift()
    return notes


async def balancers_left(side: Side, other: Side) -> list[str]:
    """A note of the load balancers that `side` will leave behind, since their finalizers do not run."""
    kept, own = await balancers(other), await balancers(side)
    if names := sorted(name for name, addresses in own.items() if not addresses & kept.get(name, set())):
        return [
            f"The provider of {side.name} may still have load balancers for {some(names, 20)}: delete them."
        ]
    return []


async def _obstacles(operation: Operation, force: bool) -> list[str]:
    record, source, target = operation.record, operation.source, operation.target
    found = await operation.gateways.still_serving(record.namespace, source.name)
    if force:
        return found
    risks = await checks.written_since(source, record.options.skip, record.tallies)
    risks += await checks.left_behind(source, record.options.skip)
    namespace = await target.get(NAMESPACES, record.namespace)
    if namespace is None or namespace["metadata"].get("deletionTimestamp"):
        risks.append(f"the namespace is no longer on {target.name}, so this may be the only copy")
    risks += await outside_dependents(source, record.options.skip)
    new = await balancers(target)
    for name, addresses in sorted((await balancers(source)).items()):
        if shared := addresses & new.get(name, set()):
            risks.append(
                f"services {name} on {target.name} still has the old copy's load balancer, {min(shared)}, which "
                f"{source.name} may release. Wait until it has its own"
            )
    return [*found, *(f"{risk}. To remove the copy all the same, pass --force" for risk in risks)]


def _plan(operation: Operation, copy: str) -> Outcome:
    record = operation.record
    steps = [
        Step(f"Set its volumes to Retain, and leave those that {record.target} uses to {record.target}."),
        Step("Take each object's finalizers off, and then delete it. No finalizer runs."),
        Step(f"Delete the Namespace, which stops the pods on {record.source}, and lift the freeze."),
    ]
    summary = f"Plan: remove the old {copy}, with {count(sum(record.counts.values()), 'object')}."
    notes = ["The move cannot be undone afterwards. To do it, run this again with --yes."]
    return Outcome("planned", summary, record.counts, steps, notes)
