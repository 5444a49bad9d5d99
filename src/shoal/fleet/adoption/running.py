"""Carries an adoption out: refuses what was not asked for, and waits until the members have acted."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.fleet import names
from shoal.fleet.admin.install import find
from shoal.fleet.adoption.asking import PATIENCE, POLL
from shoal.fleet.adoption.plan import Plan
from shoal.fleet.adoption.planning import plan_all
from shoal.fleet.assignment import Assignment
from shoal.fleet.packaging.applying import Prepared
from shoal.fleet.packaging.package import Package
from shoal.fleet.preview.forecast import spec_of
from shoal.fleet.workload import Adoption
from shoal.kube.client import Client
from shoal.kube.errors import Invalid
from shoal.report.text import printable
from shoal.report.words import some

_UNTOUCHED = "nothing was adopted or changed"
_NOT_PASSED_ON = "the hub controller has not passed it on. Check that it runs, and is as new as this command"
_HUB_PATIENCE = 120.0


async def rehearse(
    hub: Client, prepared: list[Prepared], say: Callable[[str], None], note: Callable[[str], None]
) -> list[Plan]:
    """Says what adopting would do. Raises if it cannot be done."""
    plans = await plan_all(hub, prepared)
    for plan in plans:
        if plan.adoptions:
            if len(plans) > 1:
                say(f"Workload {plan.prepared.package.name}")
            say("\n".join(map(printable, plan.lines())))
        for line in plan.notes():
            note(line)
    for plan in plans:
        if obstacles := plan.obstacles():
            raise ShoalError(printable(f"{_UNTOUCHED}: {obstacles[0]}"))
        _check_something_is_found(plan)
    return plans


def refuse_changes(plans: list[Plan]) -> None:
    if changes := [each for plan in plans for each in plan.changes()]:
        raise ShoalError(
            printable(
                f"{_UNTOUCHED}: the files differ from what runs, in {some(changes, 3)}. "
                "Make them agree, or pass --allow-changes"
            )
        )


async def finish(hub: Client, package: Package) -> None:
    """Waits for each member, and then takes the adoptions out of the Workload."""
    began = time.monotonic()
    for adoption in package.adoptions:
        while why := await _unfinished(hub, package, adoption):
            if time.monotonic() - began > (_HUB_PATIENCE if why == _NOT_PASSED_ON else PATIENCE):
                raise ShoalError(
                    printable(
                        f"{adoption.cluster} has not finished adopting {package.name}: {why}. "
                        f'"shoal fleet describe {package.name}" follows it, and the command is safe to repeat'
                    )
                )
            await asyncio.sleep(POLL)
    if package.adoptions:
        patch = [
            {"op": "test", "path": "/spec/adoptions/0/id", "value": package.adoptions[0].id},
            {"op": "remove", "path": "/spec/adoptions"},
        ]
        with suppress(Invalid):  # A later apply has replaced them.
            await hub.patch(names.WORKLOADS, package.name, patch, package.namespace, type="json")


def _check_something_is_found(plan: Plan) -> None:
    """Otherwise a wrong namespace would start a second copy, or a leftover flag would restart pods."""
    prepared, package = plan.prepared, plan.prepared.package
    if package.adoptions:
        return
    if prepared.live is None:
        raise InputError(
            f"no member runs {package.name} in the namespace {package.namespace}, so there is nothing to adopt. "
            "Check -n and the files, or apply without --adopt"
        )
    if spec_of(prepared.wanted) != {k: v for k, v in spec_of(prepared.live).items() if k != "adoptions"}:
        raise InputError(f"{package.name} has nothing left to adopt. To change it, apply without --adopt")


async def _unfinished(hub: Client, package: Package, adoption: Adoption) -> str:
    name = names.assignment_name(package.namespace, package.name)
    stored = await find(hub, names.ASSIGNMENTS, name, names.member_namespace(adoption.cluster))
    assignment = stored and msgspec.convert(stored, Assignment)
    if not assignment or assignment.spec.adoption != adoption:
        return _NOT_PASSED_ON
    status = assignment.status
    if status is None or status.sequence != assignment.spec.sequence:
        return "its agent has not answered"
    applied = next((each for each in status.conditions if each.type == "Applied"), None)
    if applied and applied.reason in ("Conflict", "Immutable"):
        raise ShoalError(
            printable(f"{adoption.cluster} did not adopt all of {package.name}: {applied.message}")
        )
    return "" if applied and applied.status == "True" else applied.message if applied else "it is applying"
