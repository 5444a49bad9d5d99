"""What a member remembers of one workload, and which specs it accepts. A Record is a stored format."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from shoal import Struct
from shoal.fleet.agent.manifests import Ref, ref_of
from shoal.fleet.agent.release import Previous, Release, begin
from shoal.fleet.agent.rendering import Spread, content_of, decide_spreads, render
from shoal.fleet.assignment import AssignmentSpec, Share

FORMAT = 1
WITH_HOOKS = 2
"""The format of a record with a release. An agent that knows no hooks would run them all, so it must not read it."""
_MOST_LEFT = 1000


class Left(Struct):
    """An object that stayed on the member when `of`, one of the workload's, was removed. It may be `of` itself."""

    ref: Ref
    why: str
    of: Ref | None = None
    uid: str = ""
    """Empty if it could not be read."""
    sequence: int = 0
    """The sequence of the spec that removed `of`."""


class Record(Struct, omit_defaults=True):
    format: int
    spec: AssignmentSpec
    """The newest that was accepted. With `deleted`, this record is a tombstone."""
    inventory: list[Ref] = msgspec.field(default_factory=list)
    """Everything that may have been written, and is not known to be gone."""
    spreads: dict[str, Spread] = msgspec.field(default_factory=dict)
    release: Release | None = None
    """None if the manifests have no hooks, or if 0.1.0 applied them. Then no hook is due."""
    left: list[Left] = msgspec.field(default_factory=list)
    """Newest first. Some may since have been deleted, or taken up again."""

    @property
    def is_empty(self) -> bool:
        return self.spec.deleted and not self.inventory


def refuses(record: Record | None, spec: AssignmentSpec) -> bool:
    """Whether `spec` is too old. Revision 0 is an agent's own report, so it can order only a removal."""
    if record is None:
        return spec.revision <= 0 and not spec.deleted
    return spec.revision < record.spec.revision or spec.sequence < record.spec.sequence


def accept(record: Record | None, spec: AssignmentSpec) -> Record:
    """The record to store before anything of `spec` is written."""
    before = record or Record(FORMAT, AssignmentSpec(spec.namespace, spec.workload))
    if spec.deleted:
        tombstone = AssignmentSpec(spec.namespace, spec.workload, spec.revision, spec.sequence, deleted=True)
        tombstone = replace(tombstone, workload_deleted=spec.workload_deleted)
        return Record(FORMAT, tombstone, before.inventory, left=before.left)
    # A part that the hub says nothing of keeps its share: absence never means delete.
    spec = replace(spec, shares=_shares(spec, spec, before.spec))
    if spec == before.spec:
        return before
    running = _running(record)
    spreads = spreads_for(record, spec)
    rendered = render(spec, spreads)
    release = before.release
    content = content_of(spec)
    id = f"{spec.sequence}-{content[:8]}"
    if spec.adoption and spec.adoption.installed and spec.adoption != before.spec.adoption:
        # The application runs already, so its hooks have run.
        release = Release(id) if any(each.hook for each in rendered) else None
    elif record is None or record.spec.deleted or content != content_of(record.spec):
        release = begin(id, rendered, release, running)
    elif release and release.failed and spec.secrets != before.spec.secrets:
        # A wrong password fails a hook, and mending it changes no manifest.
        release = Release(id, release.events, previous=release.previous)
    elif release is None and any(each.never_runs and each.ref not in before.inventory for each in rendered):
        release = Release(id)
    if release and (previous := release.previous):
        old = previous.spec
        budgets = {each.budget: each for each in (*old.budgets, *spec.budgets)}
        old = replace(old, shares=_shares(old, spec, old), budgets=list(budgets.values()), secrets=[])
        release = replace(release, previous=Previous(old, previous.spreads))
    wanted = {each.ref for each in rendered if not each.problem and not each.never_runs}
    inventory = sorted(wanted.union(before.inventory))
    return Record(WITH_HOOKS if release else FORMAT, spec, inventory, spreads, release, before.left)


def spreads_for(record: Record | None, spec: AssignmentSpec) -> dict[str, Spread]:
    """Pods that are being adopted get no spread constraint, since it would restart them."""
    running = _running(record)
    spreads = decide_spreads(spec, running.spreads if running else {})
    if spec.adoption and not (record and record.spec.adoption == spec.adoption):
        for part in spreads.keys() & spec.adoption.replicas.keys():
            spreads[part] = replace(spreads[part], added=False)
    return spreads


def with_left(record: Record, left: Sequence[Left]) -> Record:
    # Reversed, because Namespaces and CRDs are pruned last, and matter most.
    new = {each.ref: replace(each, sequence=record.spec.sequence) for each in reversed(left)}
    older = [each for each in record.left if each.ref not in new]
    return replace(record, left=[*new.values(), *older][:_MOST_LEFT]) if new else record


def _shares(of: AssignmentSpec, new: AssignmentSpec, old: AssignmentSpec) -> list[Share]:
    """The shares of `new`, plus those of `old` for the other parts in the manifests of `of`."""
    unmentioned = {ref_of(manifest, of.namespace).key for manifest in of.manifests}
    unmentioned -= {share.part for share in new.shares}
    return [*new.shares, *(share for share in old.shares if share.part in unmentioned)]


def _running(record: Record | None) -> Previous | None:
    """The manifests whose ordinary objects the member has."""
    if record is None or record.spec.deleted:
        return None
    if record.release and record.release.awaits("pre"):
        return record.release.previous
    return Previous(record.spec, record.spreads)
