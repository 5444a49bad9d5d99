"""Puts a question to members through the hub, as short-lived Assignments that apply nothing."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from shoal.errors import ShoalError
from shoal.fleet import names
from shoal.fleet.assignment import AssignmentSpec, AssignmentStatus, Finding, SecretCopy
from shoal.kube.client import Client
from shoal.kube.errors import KubeError, NotFound
from shoal.kube.resources import SECRETS, Json, Resource
from shoal.report.text import printable

PATIENCE = 600.0
"""A busy server takes minutes over an operator's CRDs."""
POLL = 0.25
_ABANDONED = timedelta(minutes=30)
_AT_ONCE = 8


async def ask(
    hub: Client, questions: Mapping[str, AssignmentSpec], secrets: Mapping[str, Json]
) -> dict[str, list[Finding]]:
    """By cluster. `secrets` are those whose data the members compare with their own."""
    name, turns = f"inspection-{uuid.uuid4().hex[:12]}", asyncio.Semaphore(_AT_ONCE)

    async def one(cluster: str) -> list[Finding]:
        async with turns:
            return await _ask(hub, name, cluster, questions[cluster], secrets)

    # Each must end by itself, so that it removes what it made.
    answers = await asyncio.gather(*map(one, questions), return_exceptions=True)
    found = {}
    for cluster, answer in zip(questions, answers, strict=True):
        if isinstance(answer, BaseException):
            raise answer
        found[cluster] = answer
    return found


async def _ask(
    hub: Client, name: str, cluster: str, spec: AssignmentSpec, secrets: Mapping[str, Json]
) -> list[Finding]:
    home = names.member_namespace(cluster)
    copies = [SecretCopy(each.name, f"{name}-{index}", "") for index, each in enumerate(spec.secrets)]
    made: list[tuple[Resource, str]] = []

    async def create(resource: Resource, name: str, fields: Json) -> Json:
        metadata = {"name": name, "namespace": home, "labels": {names.INSPECTION_LABEL: "true"}}
        made.append((resource, name))
        return await hub.create(
            {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata} | fields
        )

    try:
        for copy in copies:
            if secret := secrets.get(copy.name):
                await create(
                    SECRETS, copy.source, {key: secret[key] for key in ("type", "data") if key in secret}
                )
        stored = await create(
            names.ASSIGNMENTS, name, {"spec": msgspec.to_builtins(replace(spec, secrets=copies))}
        )
        if "inspection" not in stored["spec"]:
            raise ShoalError('the hub\'s kinds are too old to adopt anything. Run "shoal fleet init"')
        await _sweep(hub, home, datetime.fromisoformat(stored["metadata"]["creationTimestamp"]))
        return await _answer(hub, name, cluster)
    finally:
        for resource, each in reversed(made):
            with suppress(KubeError):
                await hub.delete(resource, each, home)


async def _answer(hub: Client, name: str, cluster: str) -> list[Finding]:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        stored = await hub.get(names.ASSIGNMENTS, name, names.member_namespace(cluster))
        status = msgspec.convert(stored.get("status", {}), AssignmentStatus)
        if status.findings is not None:
            return status.findings
        for condition in status.conditions:
            if condition.reason == "Misnamed":
                raise ShoalError(f"the agent of {cluster} is too old to adopt anything. Upgrade it")
            if condition.status == "False":
                raise ShoalError(printable(f"{cluster} cannot say what it runs: {condition.message}"))
        await asyncio.sleep(POLL)
    raise ShoalError(f"{cluster} did not say what it runs within {PATIENCE:.0f} s. Check that its agent runs")


async def _sweep(hub: Client, home: str, now: datetime) -> None:
    """Removes what a command that was killed left behind."""
    for resource in (names.ASSIGNMENTS, SECRETS):
        for each in await hub.list(resource, home, labels=names.INSPECTION_LABEL):
            if now - datetime.fromisoformat(each["metadata"]["creationTimestamp"]) > _ABANDONED:
                with suppress(NotFound):
                    await hub.delete(resource, each["metadata"]["name"], home)
