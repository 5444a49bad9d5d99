"""Going back: an earlier revision's manifests, overrides and list of Secrets, at the present size and placement."""

import copy
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.fleet import names, revision
from shoal.fleet.admin.install import find
from shoal.fleet.agent.manifests import dig, ref_of
from shoal.fleet.agent.sharing import asks_to_stay
from shoal.fleet.dividing import replicas_of, with_replicas
from shoal.fleet.hooks import hook_of
from shoal.fleet.hub.history import is_stamped
from shoal.fleet.packaging.checks import check_workload
from shoal.fleet.packaging.identity import Identity, Scopes, manifests_of, secrets_of
from shoal.fleet.packaging.merging import adopted_later, adopted_totals
from shoal.fleet.packaging.ownership import check_sharing
from shoal.fleet.packaging.package import APPLIED, first_replicas
from shoal.fleet.packaging.totals import keeping_totals
from shoal.fleet.parts import is_part, key_of
from shoal.fleet.rollouts import history, syncing
from shoal.fleet.rollouts.history import Entry
from shoal.fleet.workload import Workload
from shoal.kube.client import Client
from shoal.kube.errors import Conflict, Forbidden
from shoal.kube.resources import SECRETS, Json
from shoal.report.text import printable
from shoal.report.words import some

_ATTEMPTS = 10
_SYNCED_BY = {"argocd.argoproj.io/tracking-id": "Argo CD", "kustomize.toolkit.fluxcd.io/name": "Flux"}


@dataclass(frozen=True)
class Undone:
    name: str
    revision: int
    changed: bool
    pruned: list[Identity]
    notes: list[str]


async def undo(hub: Client, name: str, number: int, *, prune: bool, dry_run: bool) -> Undone:
    """Revision 0 is the one before the present."""
    live, entries = await history.read(hub, name)
    name = live["metadata"]["name"]
    _check_state(live)
    if not number and len(entries) == 1:
        unseen = not is_stamped(msgspec.convert(live, Workload))
        why = ": the hub controller has yet to see its last change. Is one running?" if unseen else ""
        raise ShoalError(f"Workload {name} has no earlier revision to go back to{why}")
    target = history.numbered(entries, number) if number else entries[-2]
    if target.current:
        return Undone(name, target.revision, False, [], [])
    wanted = restored(live, target)
    gone = _removed(live, wanted)
    if not prune and (loss := _loss(live, gone)):
        raise InputError(
            printable(
                f"revision {target.revision} lacks {loss}. "
                "Pass --prune to go back and delete that, or apply the old files to keep it"
            )
        )
    await _check_on_hub(hub, live, wanted)
    if not dry_run:
        await _write(hub, live, target)
    return Undone(name, target.revision, True, list(gone), _notes(wanted))


def restored(live: Json, target: Entry) -> Json:
    """The Workload to write. Each part keeps its present replicas, as under `kubectl rollout undo`."""
    result = copy.deepcopy(live)
    metadata, spec = result["metadata"], result.setdefault("spec", {})
    namespace, total = metadata["namespace"], spec.get("replicas")
    parts = {key_of(each, namespace): each for each in manifests_of(live) if is_part(each)}
    counts = {key: replicas_of(each) for key, each in parts.items()}
    returning = [key_of(each, namespace) for each in target.manifests if is_part(each)]
    was, leader = next(iter(parts), None), next(iter(returning), None)
    # spec.replicas is the first part's. It passes to another part only if that replaces the first.
    reassigned = was != leader and (leader is None or was is None or was in returning or leader in parts)
    if reassigned and was and total is not None:
        counts[was] = total
    totals = adopted_totals(live)
    manifests = [
        with_replicas(each, counts[key])
        if is_part(each) and (key := key_of(each, namespace)) in counts
        else keeping_totals(each, namespace, totals)
        for each in target.manifests
    ]
    overrides = [{k: v for k, v in each.items() if v != {}} for each in msgspec.to_builtins(target.overrides)]
    spec |= {
        "replicas": first_replicas(manifests) if reassigned else total,
        "manifests": manifests,
        "overrides": overrides,
        "secrets": target.secrets,
        "adoptions": None,  # They were rehearsed with the present manifests.
    }
    result["spec"] = {key: value for key, value in spec.items() if value not in (None, [])}
    annotations = metadata.setdefault("annotations", {})
    annotations.pop(revision.CAUSE, None)
    if target.cause:
        annotations[revision.CAUSE] = target.cause
    # What returns counts as applied, so that a later apply of the newer files can take it away again.
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        last = msgspec.json.decode(annotations[APPLIED], type=dict)
        if added := set(target.secrets) - set(secrets_of(live)):
            last["secrets"] = sorted({*last.get("secrets", ()), *added})
        if overrides and not dig(live, "spec", "overrides"):
            last["overrides"] = True
        annotations[APPLIED] = msgspec.json.encode(last).decode()
    syncing.note_as_applied(result)
    return result


def _check_state(live: Json) -> None:
    name = live["metadata"]["name"]
    if live["metadata"].get("deletionTimestamp"):
        raise InputError(f"Workload {name} is being deleted")
    conditions = dig(live, "status", "conditions") or ()
    if any(each.get("reason") == "HubBehind" for each in conditions):
        raise ShoalError(
            f"the hub was restored, so the history of Workload {name} may lack what the members run. "
            "Apply the files that you want, with --prune"
        )


def _removed(live: Json, wanted: Json) -> dict[Identity, Json]:
    scopes = Scopes([*manifests_of(live), *manifests_of(wanted)])
    staying = scopes.objects(wanted)
    gone = {key: each for key, each in scopes.objects(live).items() if key not in staying}
    namespace = live["metadata"]["namespace"]
    secrets = sorted(set(secrets_of(live)) - set(secrets_of(wanted)))
    return gone | {
        Identity("Secret", namespace, name): {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
        }
        for name in secrets
    }


def _loss(live: Json, gone: dict[Identity, Json]) -> str:
    """What of `gone` is more than the changes since that revision made."""
    if risky := [str(key) for key, manifest in gone.items() if _may_hold_data(manifest)]:
        return f"{some(risky, 3)}, which may hold data"
    namespace, adopted = live["metadata"]["namespace"], adopted_later(live)
    if older := [str(key) for key, manifest in gone.items() if key_of(manifest, namespace) in adopted]:
        return f"{some(older, 3)}, which ran on the members before it was adopted"
    return ""


def _may_hold_data(manifest: Json) -> bool:
    """Agents keep a Namespace or CRD that is in use, but they delete these when a revision lacks them."""
    ref = ref_of(manifest, "")
    claims_go = dig(manifest, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
    return (ref.is_data or ref.is_custom or claims_go) and not asks_to_stay(manifest)


async def _check_on_hub(hub: Client, live: Json, wanted: Json) -> None:
    check_workload({key: value for key, value in wanted.items() if key != "status"})
    namespace = live["metadata"]["namespace"]
    with suppress(Forbidden):
        for secret in sorted(set(secrets_of(wanted)) - set(secrets_of(live))):
            if await find(hub, SECRETS, secret) is None:
                raise InputError(
                    f"that revision needs the Secret {secret}, which the hub lacks. Create it first"
                )
    key = namespace, live["metadata"]["name"]
    others = await hub.list(names.WORKLOADS, namespace)
    before = {(namespace, each["metadata"]["name"]): each for each in others} | {key: live}
    list(check_sharing(key, before, before | {key: wanted}))


async def _write(hub: Client, live: Json, target: Entry) -> None:
    def content(workload: Json) -> list[object]:
        fields = (dig(workload, "spec", field) for field in ("manifests", "overrides", "secrets"))
        return [workload["metadata"]["uid"], *fields]

    checked, name = content(live), live["metadata"]["name"]
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            # Replace rather than patch, since in a patch a null inside a manifest would delete the field.
            written = await hub.replace(restored(live, target))
        except Conflict:
            if not attempts_left:
                raise
        else:
            await _hand_back(hub, written, syncing.appliers_of(live))
            return
        if content(live := await history.workload_named(hub, name)) != checked:
            raise ShoalError(f"Workload {name} was changed just now. Look at its history, and try again")


async def _hand_back(hub: Client, written: Json, appliers: list[Json]) -> None:
    """A write of its own, since the server gives whatever a write changes to that write's manager."""
    name = written["metadata"]["name"]
    for attempts_left in reversed(range(_ATTEMPTS if appliers else 0)):
        version, entries = written["metadata"]["resourceVersion"], syncing.handed_back(written, appliers)
        try:
            patch = {"metadata": {"resourceVersion": version, "managedFields": entries}}
            await hub.patch(names.WORKLOADS, name, patch)
            return
        except Conflict:
            if not attempts_left:
                raise
        written = await history.workload_named(hub, name)


def _notes(wanted: Json) -> list[str]:
    metadata, notes = wanted["metadata"], []
    marks = (metadata.get("labels") or {}) | metadata["annotations"]
    if marks.get(names.PAUSED) == "true":
        notes.append(
            f'it is paused, so members change only after "shoal fleet rollout resume {metadata["name"]}"'
        )
    if tool := next((tool for mark, tool in _SYNCED_BY.items() if mark in marks), None):
        notes.append(f"{tool} manages it, and its next sync puts back what is in Git. Revert the commit too")
    if secrets := secrets_of(wanted):
        notes.append(f"Secrets keep their present values: {some(secrets, 3)}")
    hooks = [
        f"{each['kind']} {each['metadata']['name']}"
        for each in manifests_of(wanted)
        if (hook := hook_of(each)) and hook.events & {"pre-upgrade", "post-upgrade"}
    ]
    if hooks:
        notes.append(f"members that go back run that revision's upgrade hooks: {some(hooks, 3)}")
    return notes
