"""What applying again changes: only what the files and flags have changed, so that `kubectl scale` lasts.

No manifest or Secret leaves a Workload without `prune`.
"""

import copy
from collections.abc import Iterable

import msgspec

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.dividing import with_replicas
from shoal.fleet.hooks import hook_of
from shoal.fleet.packaging.identity import Identity, Scopes, manifests_of, secrets_of
from shoal.fleet.packaging.marking import with_marks
from shoal.fleet.packaging.package import APPLIED, Package, first_replicas, leader_of
from shoal.fleet.packaging.totals import Totals, with_totals
from shoal.fleet.parts import key_of
from shoal.kube.resources import Json


class _Applied(msgspec.Struct, omit_defaults=True):
    """What the last apply set, and the next may therefore take away."""

    format: int
    replicas: int | None = None
    secrets: list[str] = []
    overrides: bool = False
    placement: list[str] = []
    labels: list[str] = []
    annotations: list[str] = []
    totals: Totals = {}
    adopted: list[str] = []
    """The objects that an adoption added to the Workload. They ran before its earlier revisions knew of them."""


def merged(package: Package, live: Json | None, now: str, *, prune: bool) -> Json:
    """The Workload to write, given the one on the hub."""
    package = with_marks(package, live)
    wanted, spec = package.workload["metadata"], package.workload["spec"]
    result = copy.deepcopy(live or package.workload)
    metadata, old = result["metadata"], (live or {}).get("spec", {})
    last = _last(metadata)
    given = secrets_of(package.workload)
    record = msgspec.structs.replace(last, secrets=sorted({*given, *(() if prune else last.secrets)}))
    if package.declared is not None:
        record.overrides = "overrides" in package.declared
        record.placement = sorted(package.declared.get("placement", ()))
        record.labels = sorted(wanted.get("labels", ()))
        record.annotations = sorted(wanted.get("annotations", ()))

    manifests, record.totals = with_totals(_manifests(package, live, prune), package, last.totals)
    replicas, record.replicas = _replicas(package, manifests, old if live else None, last.replicas)
    replicas = package.totals.get(_leader(manifests, package.namespace) or "", {}).get("replicas", replicas)
    pruned = last.secrets if prune else ()
    # A Workload manifest replaces the overrides if it has some, or had some at the last apply.
    restated = package.declared is not None and (last.overrides or record.overrides)
    new = {
        "replicas": replicas,
        "placement": _updated(old.get("placement"), spec.get("placement"), last.placement, record.placement),
        "secrets": sorted({*given, *(name for name in secrets_of(live) if name not in pruned)}),
        "manifests": manifests,
        "overrides": (spec if restated else old).get("overrides"),
        "adoptions": msgspec.to_builtins(list(package.adoptions)),
    }
    result["spec"] = {key: value for key, value in new.items() if value not in (None, {}, [])}
    if live:
        added = _keys(result) - _keys(live) if package.adoptions else set()
        record.adopted = sorted(added.union(last.adopted) & _keys(result))
    for key in ("labels", "annotations"):
        metadata[key] = _updated(metadata.get(key), wanted.get(key), getattr(last, key), getattr(record, key))
    metadata["annotations"][APPLIED] = msgspec.json.encode(record).decode()
    memory = result.get("status", {}).get("memory", {})
    if prune and "good" not in memory:
        # Members may still run an earlier Workload of this name, which the hub prunes only if it is told to.
        metadata["annotations"].setdefault(names.CONFIRM, now)
    if memory.get("lost"):
        # A restored hub waits to be told that a spec is right, and an equal spec would be no write at all.
        metadata["annotations"][names.CONFIRM] = now
    return result


def absent(package: Package, workload: Json | None) -> list[Identity]:
    """The Workload's manifests that the files lack, and the Secrets that an apply added and the files lack."""
    if workload is None:
        return []
    scopes = Scopes([*manifests_of(workload), *package.manifests])
    given = {scopes.identity(each, package.namespace) for each in (*package.manifests, *package.implied)}
    secrets = {*secrets_of(workload)} & {*_last(workload["metadata"]).secrets} - {
        *secrets_of(package.workload)
    }
    return [
        *(identity for identity in scopes.objects(workload) if identity not in given),
        *(Identity("Secret", package.namespace, name) for name in sorted(secrets)),
    ]


def adopted_totals(workload: Json) -> Totals:
    return _last(workload["metadata"]).totals


def adopted_later(workload: Json) -> list[str]:
    """Keys, as `key_of` gives them."""
    return _last(workload["metadata"]).adopted


def _keys(workload: Json) -> set[str]:
    namespace = workload["metadata"].get("namespace", "")
    secrets = {f"Secret/{namespace}/{name}" for name in secrets_of(workload)}
    return secrets | {key_of(each, namespace) for each in manifests_of(workload)}


def _manifests(package: Package, live: Json | None, prune: bool) -> list[Json]:
    if live is None:
        return package.manifests
    scopes, namespace = Scopes([*manifests_of(live), *package.manifests]), package.namespace

    def slot(manifest: Json) -> tuple[Identity, frozenset[str] | None]:
        """One object may have an ordinary manifest and hooks. The files replace all of them together."""
        hook = hook_of(manifest)
        return scopes.identity(manifest, namespace), hook.events if hook else None

    old = {slot(each): each for each in manifests_of(live)}
    given = {slot(each): each for each in package.manifests}
    given |= {slot(each): each for each in package.implied if slot(each) in old}
    restated = {identity for identity, _ in given}
    old = {key: each for key, each in old.items() if key in given or key[0] not in restated}
    # The old order is kept for a part of the files, so that applying one unchanged changes nothing.
    result = given if prune or old.keys() <= given.keys() else old | given

    # spec.replicas is the first part's. It passes to another part only if a Workload manifest puts that first.
    was, offered = leader_of(old.values()), leader_of(given.values())
    before = slot(was) if was else None
    leader = slot(offered) if offered and package.declared is not None else before
    if leader and leader in result and leader not in given and offered and package.replicas is not None:
        raise InputError(
            f"--replicas is for {leader[0]}, the first in Workload {package.name}, and the files do not have it. "
            f"Set replicas in the manifest of {scopes.identity(offered, namespace)}"
        )
    if was and before and before != leader and before in result.keys() - given.keys():
        result[before] = with_replicas(was, live["spec"]["replicas"]) if "replicas" in live["spec"] else was
    if leader not in result or result[leader] is leader_of(result.values()):
        return list(result.values())
    return [result[key] for key in sorted(result, key=lambda key: key != leader)]


def _last(metadata: Json) -> _Applied:
    try:
        return msgspec.json.decode((metadata.get("annotations") or {}).get(APPLIED, ""), type=_Applied)
    except (msgspec.DecodeError, RecursionError):
        return _Applied(1)


def _updated(live: Json | None, wanted: Json | None, before: Iterable[str], now: Iterable[str]) -> Json:
    gone = set(before) - set(now)
    return {key: value for key, value in (live or {}).items() if key not in gone} | (wanted or {})


def _leader(manifests: list[Json], namespace: str) -> str | None:
    leader = leader_of(manifests)
    return key_of(leader, namespace) if leader else None


def _replicas(
    package: Package, manifests: list[Json], old: Json | None, last: int | None
) -> tuple[int | None, int | None]:
    """The number to write, and the explicit one to remember."""
    asked, in_files = package.replicas, first_replicas(manifests)
    if old is None or _leader(old.get("manifests", []), package.namespace) != _leader(
        manifests, package.namespace
    ):
        return in_files if asked is None else asked, asked
    if asked is not None:
        return old.get("replicas", asked) if asked == last else asked, asked
    if in_files != first_replicas(old.get("manifests", [])):
        return in_files, None
    return old.get("replicas", in_files), last
