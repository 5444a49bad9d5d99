"""Handing a namespace from one cluster to the other: forwards in a move, and backwards in its undo.

The origin's copy counts until the record says OPENING, and the destination's from then on. At no moment do both
take writes.
"""

import asyncio
import time
from contextlib import suppress

from shoal.errors import ShoalError
from shoal.gateway.moving.checks import occupants
from shoal.gateway.moving.copier import Copier, Pass
from shoal.gateway.moving.draining import drain
from shoal.gateway.moving.operation import Operation
from shoal.gateway.moving.record import Phase
from shoal.gateway.moving.removal import mark_hidden
from shoal.gateway.moving.side import Side
from shoal.gateway.moving.workloads import two_copies, wake_controllers
from shoal.kube.errors import BadRequest, Forbidden, Invalid, KubeError
from shoal.kube.resources import NAMESPACES
from shoal.report.words import count, some

_FEW = 50
"""So many objects take a fraction of a second to copy."""
_MOST_PASSES = 8
_CACHE_SECONDS = 1.0
"""For the destination's controllers to see the last write, before they may act."""


class Blocked(ShoalError):
    def __init__(self, obstacles: list[str]) -> None:
        super().__init__("; ".join(obstacles))
        self.obstacles = obstacles


async def transfer(operation: Operation) -> None:
    """Goes on from the record's phase until the destination takes writes."""
    record, (origin, destination) = operation.record, operation.sides
    if record.phase is Phase.COPYING:
        operation.say(f"reserving the namespace on {destination.name}")
        await operation.fence(destination).reserve()
        await _claim(operation)
        copier = Copier(operation)
        await _copy_beforehand(operation, copier)
        try:
            await _copy_frozen(operation, copier)
        except BaseException:
            with suppress(ShoalError):
                await _thaw(operation)
            raise
        record.tallies = copier.inventory.tallies
        record.notes = _notes(operation, copier)
        record.switched = True
        operation.save(Phase.SWITCHING)
    if record.phase is Phase.SWITCHING:
        try:
            await operation.switch(origin, destination)
        except BaseException:
            with suppress(ShoalError):
                await end_freeze(operation)
            raise
        operation.save(Phase.OPENING)
    # Only now, so that replicas which disagree for a moment show equal copies.
    operation.say(f"opening the namespace on {destination.name}")
    await operation.fence(destination).lift()
    _count_refusal(operation)
    await _unmark(destination)
    operation.say(f"waking the controllers of {destination.name}")
    await wake_controllers(destination, await destination.kinds(record.options.skip))
    operation.save(Phase.DISCARDING if record.back else Phase.MOVED)


async def end_freeze(operation: Operation) -> None:
    """Ends a freeze that a failed or killed run has left. Comparing every object again takes too long to wait for.

    A copy that was verified then is not trusted now: someone may have lifted the freeze by hand meanwhile.
    """
    record, (origin, destination) = operation.record, operation.sides
    if record.phase not in (Phase.FROZEN, Phase.SWITCHING) or record.keeps_old or not operation.executes:
        return
    operation.require(origin)
    record.switched |= record.phase is Phase.SWITCHING  # An older record lacks the field.
    if record.phase is Phase.SWITCHING and await _was_opened_by_hand(operation):
        await operation.switch(origin, destination)
        operation.save(Phase.OPENING)
        return
    try:
        await operation.switch_back(wait=False)
    finally:
        operation.save(Phase.FROZEN)
        await _thaw(operation)


async def _was_opened_by_hand(operation: Operation) -> bool:
    """Then the destination may have taken writes, and copying again would overwrite them."""
    destination = operation.sides[1]
    with suppress(KubeError):
        if destination.name not in operation.down:
            return not await operation.fence(destination).stands()
    return False


async def _thaw(operation: Operation) -> None:
    """Lets the origin take writes again. It is safe as long as the destination has never been opened."""
    origin = operation.sides[0]
    operation.say(f"lifting the freeze on {origin.name}")
    await operation.fence(origin).lift()
    _count_refusal(operation)
    operation.save(Phase.COPYING)
    await _unmark(origin)
    await wake_controllers(origin, await origin.kinds([*await origin.silent_groups()]))


async def _unmark(side: Side) -> None:
    with suppress(BadRequest, Forbidden, Invalid):  # A label that stays only silences a warning.
        await mark_hidden(side, None)


async def _claim(operation: Operation) -> None:
    """From here on, whatever the namespace holds on the target is the move's own, to overwrite or remove."""
    record, target = operation.record, operation.target
    if record.claimed:
        return
    if obstacles := await occupants(target):
        await operation.fence(target).lift()
        raise Blocked(obstacles)
    record.found = None
    if namespace := await target.get(NAMESPACES, record.namespace):
        record.found = {key: namespace["metadata"].get(key, {}) for key in ("labels", "annotations")}
    record.claimed = True
    operation.save()


async def _copy_beforehand(operation: Operation, copier: Copier) -> None:
    """Copies while the origin takes writes, for as long as that shrinks what is left."""
    origin, destination = operation.sides
    operation.say(f"copying to {destination.name}, while {origin.name} takes writes")
    await mark_hidden(destination, operation.record.id)
    before: Pass | None = None
    for _ in range(_MOST_PASSES):
        done = await copier.run_pass(frozen=False)
        operation.say(f"{count(done.handled, 'object')} brought up to date")
        # One failure may come of a write in the middle of the pass, such as a pod's service account.
        if before and done.problems.keys() & before.problems.keys():
            raise Blocked(list(done.problems.values()))
        if not done.problems and (done.handled <= _FEW or (before and done.handled > 0.8 * before.handled)):
            return
        before = done


async def _copy_frozen(operation: Operation, copier: Copier) -> None:
    record, (origin, destination) = operation.record, operation.sides
    fence, kinds = operation.fence(origin), await origin.kinds(record.options.skip)
    operation.say(f"freezing the namespace on {origin.name}")
    record.frozen_at = time.time()
    operation.save(Phase.FROZEN)
    await fence.freeze()
    landed = time.monotonic() + record.options.settle

    operation.say("copying the last changes")
    done = await copier.run_pass(frozen=True)
    seen = time.monotonic() + _CACHE_SECONDS
    await drain(origin, fence.servers, operation.say)
    await asyncio.sleep(landed - time.monotonic())
    # etcd applies writes in order, so once this one is answered, all that it had been sent are there.
    await mark_hidden(origin, record.id)
    if not record.options.allow_two_copies and (obstacles := await two_copies(origin, destination, kinds)):
        raise Blocked(obstacles)

    operation.say("verifying")
    for _ in range(_MOST_PASSES):
        before, done = done, await copier.run_pass(frozen=True)
        if done.problems.keys() & before.problems.keys():
            raise Blocked(list(done.problems.values()))
        if not done.written and not done.problems:
            await asyncio.sleep(seen - time.monotonic())
            return
        seen = time.monotonic() + _CACHE_SECONDS
    raise Blocked([*done.problems.values(), f"something keeps changing {done.written}, despite the freeze"])


def _count_refusal(operation: Operation) -> None:
    record = operation.record
    if record.frozen_at is not None:
        record.refused_seconds += max(time.time() - record.frozen_at, 0)
        record.frozen_at = None
        operation.save()


def _notes(operation: Operation, copier: Copier) -> list[str]:
    name, notes = operation.sides[1].name, []
    if copier.readdressed and not operation.record.back:
        notes.append(f"These Services have new addresses on {name}: {some(sorted(copier.readdressed), 20)}.")
    if copier.changed:
        notes.append(
            f"{name} has changed or dropped fields, such as {some(list(copier.changed.values()), 10)}."
        )
    return notes
