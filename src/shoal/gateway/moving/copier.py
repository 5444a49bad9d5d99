"""Bringing the destination's copy of a namespace up to date, in passes.

A pass lists both sides, and writes only what differs. One that finds nothing to write has verified every object.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from sys import intern
from time import monotonic

from shoal.errors import ShoalError, first_error
from shoal.gateway.moving import volumes
from shoal.gateway.moving.inventory import Inventory, take_inventory
from shoal.gateway.moving.ledger import LAST, Entry, Ledger
from shoal.gateway.moving.operation import Operation
from shoal.gateway.moving.owners import outside_owner
from shoal.gateway.moving.references import translated
from shoal.gateway.moving.removal import discard
from shoal.gateway.moving.side import Side
from shoal.gateway.moving.writer import Writer
from shoal.kube.backoff import backoff
from shoal.kube.cleanup import for_each
from shoal.kube.errors import Conflict, KubeError
from shoal.kube.resources import NAMESPACES, Json, Resource
from shoal.report.words import count

_ATTEMPTS = 5
_MOST_PROBLEMS = 50
_REPORT_SECONDS = 10
_OVER_A_LIMIT = re.compile(r"is forbidden: .*(quota:|usage per|request ratio per)")
"""How a ResourceQuota and a LimitRange refuse an object."""


@dataclass
class Pass:
    handled: int = 0
    """How many objects were not known to be right."""
    written: str = ""
    """One whose copy had to be written."""
    problems: dict[tuple[str, str], str] = field(default_factory=dict)


class Copier:
    def __init__(self, operation: Operation) -> None:
        record, (origin, destination) = operation.record, operation.sides
        self.inventory = Inventory()
        self.readdressed: set[str] = set()
        self.changed: dict[str, str] = {}
        """By kind, an example of a field that the destination has changed."""
        self._origin, self._destination = origin, destination
        self._writer = partial(Writer, origin, destination, record.options, record.id)
        self._skip, self._say = record.options.skip, operation.say
        self._back = record.back
        self._ledger = Ledger()
        self._kinds: dict[str, Resource] = {}
        self._outside: dict[str, str | None] = {}
        self._frozen = False
        self._said = monotonic()

    async def run_pass(self, *, frozen: bool) -> Pass:
        """With `frozen`, the origin no longer changes, so an owner that is missing will not appear."""
        self._frozen = frozen
        await _retried(self._list)
        done = Pass()
        entries = [entry for entry in self._ledger if frozen or entry.kind not in LAST]
        # These go first, since they may hold an address or a share of a quota that another object needs.
        await self._each([entry for entry in entries if not entry.version], self._remove, done)
        originals = [entry for entry in entries if entry.version]
        await self._each(
            [e for e in originals if e.kind == "namespaces" and self._is_due(e)], self._copy, done
        )
        # The second round fills in references to objects that the first has created.
        for _ in range(2):
            due = [e for e in originals if self._is_due(e) and (e.kind, e.name) not in done.problems]
            for group in self._ledger.in_order(due):
                if not any(kind == "namespaces" for kind, _ in done.problems):
                    await self._each(group, self._copy, done)
        if any(map(_OVER_A_LIMIT.search, done.problems.values())):
            # The old copy, or an earlier pass, has left these. They are written again last, under the freeze.
            for entry in [e for e in self._ledger if e.kind in LAST and e.copy_version]:
                await _retried(partial(self._remove, entry))
        return done

    async def _list(self) -> None:
        ledger, kinds = self._ledger, {}

        async def side(which: Side, take: Callable[[Resource, Json], object]) -> Inventory:
            # A kind that a later run has added to --skip must not stay on the target, out of date.
            everything = which is self._destination and not self._back
            kinds[which.name] = await which.kinds(self._skip, everything=everything)
            namespace = await which.get(NAMESPACES, which.namespace)
            if which is self._origin and (not namespace or namespace["metadata"].get("deletionTimestamp")):
                raise ShoalError(f"the namespace {which.namespace} has been deleted on {which.name}")
            if namespace:
                take(NAMESPACES, namespace)
            return await take_inventory(which, kinds[which.name], take)

        ledger.begin_pass()
        try:
            async with asyncio.TaskGroup() as group:
                originals = group.create_task(side(self._origin, ledger.saw_original))
                group.create_task(side(self._destination, ledger.saw_copy))
        except ExceptionGroup as errors:
            raise first_error(errors) from None
        ledger.end_listing()
        self.inventory = originals.result()
        both = [NAMESPACES, *kinds[self._destination.name], *kinds[self._origin.name]]
        self._kinds = {str(kind): kind for kind in both}

    async def _each(self, entries: list[Entry], work: Callable[[Entry], Awaitable[None]], done: Pass) -> None:
        async def one(entry: Entry) -> None:
            if len(done.problems) >= _MOST_PROBLEMS:
                return
            done.handled += 1
            before = entry.copy_version
            try:
                await _retried(partial(work, entry))
                if entry.copy_version != before:
                    done.written = f"{entry.kind} {entry.name}"
            except ShoalError as error:
                done.problems[entry.kind, entry.name] = str(error)
            if monotonic() - self._said > _REPORT_SECONDS:
                self._said = monotonic()
                self._say(f"{count(done.handled, 'object')} so far")

        await for_each(entries, one)

    async def _remove(self, entry: Entry) -> None:
        await discard(self._destination, self._origin, self._kinds[entry.kind], entry.name)
        entry.copy_uid = entry.copy_version = ""

    async def _copy(self, entry: Entry) -> None:
        resource, ledger = self._kinds[entry.kind], self._ledger
        if (original := await self._origin.get(resource, entry.name)) is None:
            if self._frozen:
                raise ShoalError(
                    f"{self._origin.name} has listed {resource} {entry.name}, but cannot find it"
                )
            return
        ledger.saw_original(resource, original)
        if not await self._destination.serves(resource):
            raise ShoalError(lacks_kind(self._destination, resource))
        for owner in original["metadata"].get("ownerReferences") or ():
            uid = owner["uid"]
            if uid not in ledger.by_uid and uid not in self.inventory.fresh and uid not in self._outside:
                self._outside[uid] = await outside_owner(
                    self._origin, self._destination, self._skip, f"{resource} {entry.name}", owner
                )
        used: dict[str, str | None] = {}

        def translate(obj: Json) -> Json:
            used.clear()
            return translated(obj, lambda uid: used.setdefault(intern(uid), self._lookup(uid)))

        writer = self._writer(resource, original, translate, partial(ledger.saw_copy, resource))
        try:
            copy = await writer.write(
                await self._destination.get(resource, entry.name) if entry.copy_version else None
            )
        except KubeError:
            entry.copy_version = "unknown"  # The write may have happened, or the name was taken.
            raise
        ledger.saw_copy(resource, copy)
        if entry.kind == str(volumes.CLAIMS):
            await volumes.bind(self._origin, self._destination, original, copy)
        if writer.readdressed:
            self.readdressed.add(entry.name)
        if writer.changed_field:
            self.changed[entry.kind] = f"{writer.changed_field} of {entry.kind} {entry.name}"
        entry.refers = tuple(used)
        entry.verified = hash((entry.version, entry.copy_version, *used.values()))

    def _lookup(self, uid: str) -> str | None:
        if entry := self._ledger.by_uid.get(uid):
            return entry.copy_uid or None
        if uid in self.inventory.fresh:
            return None
        # A reference to an owner that is gone stays, so that the destination finishes that deletion.
        return self._outside.get(uid) or (uid if self._frozen and uid in self._outside else None)

    def _is_due(self, entry: Entry) -> bool:
        return entry.verified != hash((entry.version, entry.copy_version, *map(self._lookup, entry.refers)))


def lacks_kind(side: Side, resource: Resource) -> str:
    return (
        f"{side.name} does not serve {resource} in version {resource.version}: install that CRD or API there"
    )


async def _retried(work: Callable[[], Awaitable[None]]) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            await work()
            return
        except KubeError as error:
            if attempt == _ATTEMPTS or not (error.passing or isinstance(error, Conflict)):
                raise
            await asyncio.sleep(backoff(attempt, 0.05, 2.0))
