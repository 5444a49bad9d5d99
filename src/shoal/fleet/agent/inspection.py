"""Answers `shoal fleet apply --adopt`: what the member has of some manifests, and what adopting would change.

It writes nothing on the member, and reads only what the workload would be allowed to write.
"""

from contextlib import suppress

import msgspec

from shoal import Context
from shoal.fleet import names
from shoal.fleet.agent import intent as intents
from shoal.fleet.agent import takeover
from shoal.fleet.agent.adopting import Adopter, check_free
from shoal.fleet.agent.applying import Applier, SecretOf
from shoal.fleet.agent.manifests import Ref, dig
from shoal.fleet.agent.member import Member
from shoal.fleet.agent.progress import Refused
from shoal.fleet.agent.record import spreads_for
from shoal.fleet.agent.records import Unreadable
from shoal.fleet.agent.rendering import Rendered, render
from shoal.fleet.agent.repairs import Repairs
from shoal.fleet.assignment import Assignment, AssignmentSpec, Finding, SecretCopy
from shoal.fleet.dividing import path_of, value_at
from shoal.fleet.overrides import divided_fields
from shoal.kube.errors import Conflict, NotFound, UnknownResource
from shoal.kube.resources import SECRETS, Json

_ATTEMPTS = 6
_MOST_LISTED = 12
_PROBLEM_LENGTH = 600


async def answer(member: Member, question: Assignment, ctx: Context) -> None:
    async def secret_of(copy: SecretCopy) -> Json:
        try:
            source = await ctx.client.get(SECRETS, copy.source)
        except NotFound:
            raise Refused("SecretMissing", "it is neither in the files nor on the hub") from None
        return {"type": source.get("type", "Opaque"), "data": source.get("data") or {}}

    if question.status and question.status.findings is not None:
        return
    try:
        findings = await _inspect(member, question.spec, secret_of)
    except Unreadable as error:
        await ctx.set_condition("Applied", False, "RecordUnreadable", str(error))
        return
    await ctx.set_status({"findings": msgspec.to_builtins(findings)})


async def _inspect(member: Member, spec: AssignmentSpec, secret_of: SecretOf) -> list[Finding]:
    name = names.assignment_name(spec.namespace, spec.workload)
    applier = Applier(member, member.client, Repairs(), name, spec, secret_of)
    findings: dict[Ref, Finding] = {}
    objects = render(spec, spreads_for(member.records.read(name)[0], spec))
    # An object that is both a hook and an ordinary manifest is compared with the latter.
    for each in sorted(objects, key=lambda each: each.hook is not None):
        if each.ref in findings or each.never_runs:
            continue
        finding = findings[each.ref] = Finding(each.ref.key, hook=each.hook is not None)
        with applier.noting(each.ref):
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    await _examine(applier, each, finding, secret_of)
                    break
                except Conflict:
                    if not attempts_left:
                        raise
        if applier.failures:
            finding.problem = applier.failures.pop().cause[:_PROBLEM_LENGTH]
    return list(findings.values())


async def _examine(applier: Applier, each: Rendered, finding: Finding, secret_of: SecretOf) -> None:
    ref, member = each.ref, applier.member
    if each.problem:
        raise Refused("Rejected", each.problem)
    try:
        resource = await applier.served(ref)
    except UnknownResource:
        return
    if not applier.may_write(each, resource):
        finding.state = "shared"
        return
    if (live := await member.objects.fetch(resource, ref.namespace, ref.name)) is None:
        return
    if applier.owns(ref, live) or await applier.is_agents_namespace(ref):
        finding.state = "own"
    elif (each.secret and applier.is_shared(ref, live)) or (ref.is_namespace and live.owner):
        finding.state = "shared"
        return
    elif live.owner:
        raise Refused("Conflict", f"it belongs to the workload {live.owner.replace('.', '/', 1)}")
    else:
        finding.state, finding.uid = "foreign", live.uid
    adopter = Adopter(member.client, ref, resource, applier.manager_of(each))
    with suppress(NotFound):
        current, foreign = await adopter.read(), finding.state == "foreign"
        finding.numbers = _numbers(each, current)
        if foreign:
            check_free(current)
            finding.tools = takeover.tools_of(current)
        if applier.spec.inspection != "compare" or each.hook:
            return
        if each.secret:
            each.body |= await secret_of(each.secret) or {}
        intent = intents.intent_of(each, applier.name, resource.namespaced)
        rehearsal = await adopter.rehearse(intent, current, applier.is_autoscaled(each), foreign=foreign)
        changes = takeover.differences(ref, current, rehearsal.result)
        finding.restarts = takeover.restarts(ref, current, rehearsal.result)
        finding.changes, finding.unlisted = changes[:_MOST_LISTED], max(len(changes) - _MOST_LISTED, 0)
        finding.staying = rehearsal.staying[:_MOST_LISTED]


def _numbers(each: Rendered, current: Json) -> dict[str, int]:
    fields = () if each.ref.is_custom or each.hook else divided_fields(each.ref.kind)
    values = {field: dig(current, "spec", field) for field in fields}
    if each.share:
        values["replicas"] = value_at(current, path_of(each.body))
    return {field: value for field, value in values.items() if isinstance(value, int)}
