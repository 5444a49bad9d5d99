"""Wraps manifests in a Workload, and keeps Secrets out of it. It needs no cluster."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.dividing import marked, replicas_of
from shoal.fleet.hooks import hook_of, is_hook, never_runs
from shoal.fleet.names import is_reserved
from shoal.fleet.packaging.checks import check_object_name, check_workload, checked_secret
from shoal.fleet.packaging.exported import cleaned
from shoal.fleet.packaging.files import Found, objects_in
from shoal.fleet.packaging.fitting import fitted
from shoal.fleet.packaging.generated import made_by_cluster
from shoal.fleet.packaging.identity import Identity, Scopes, manifests_of
from shoal.fleet.parts import is_part
from shoal.fleet.workload import Adoption
from shoal.kube.resources import Json
from shoal.names import LABEL_PREFIX, check_name
from shoal.report.words import some

APPLIED = "fleet.shoal.dev/applied"
"""On a Workload: what the last apply asked for."""
_WORKLOAD, _SECRET = ("shoal.dev", "Workload"), ("", "Secret")


@dataclass(frozen=True)
class Choices:
    """What the flags say. They win over the files."""

    name: str | None = None
    namespace: str | None = None
    replicas: int | None = None
    placement: Json = field(default_factory=dict)
    secrets: Sequence[str] = ()


@dataclass(frozen=True)
class Package:
    """A Workload to apply, with its Secrets and what the user stated."""

    workload: Json
    secrets: list[Json]
    replicas: int | None
    """The replica count from a flag or a Workload manifest, rather than from a Deployment."""
    declared: Json | None
    """The Workload manifest's own spec, if there was one."""
    named: bool
    """Whether the user chose its name."""
    implied: Sequence[Json] = ()
    """Manifests that a Workload does not need. They only update one that it already has."""
    adoptions: Sequence[Adoption] = ()
    totals: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By object and field: what an adoption found over all members."""

    @property
    def manifests(self) -> list[Json]:
        return manifests_of(self.workload)

    @property
    def name(self) -> str:
        return str(self.workload["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.workload["metadata"].get("namespace", ""))


def package(
    found: Sequence[Found], choices: Choices, fallback: str = "", note: Callable[[str], None] = lambda _: None
) -> list[Package]:
    """One Workload for ordinary manifests, or one for each Workload manifest.

    `fallback` is the namespace if neither the flags nor the files name one.
    """
    for each in found:
        if each.kind in (("shoal.dev", "Cluster"), ("shoal.dev", "Assignment")):
            raise each.error("belongs on the hub, not in a Workload. Leave it out")
    workloads = [cleaned(each) for each in found if each.kind == _WORKLOAD]
    others = _portable([each for each in found if each.kind != _WORKLOAD], note)
    if not workloads:
        return [_wrap(others, choices, fallback)]
    if stray := next((each for each in others if each.kind != _SECRET), None):
        raise stray.error("is beside a Workload. Move it into spec.manifests, or apply it by itself")
    if choices.name and len(workloads) > 1:
        raise InputError(f"--name names one Workload, but the files hold {len(workloads)}")
    homes = [_home(each, choices, fallback) for each in workloads]
    _check_unique(workloads, choices.namespace or fallback)
    packages, unclaimed = [], list(others)
    for workload, home in zip(workloads, homes, strict=True):
        listed = _list_in(workload, "secrets")
        own = [s for s in others if len(workloads) == 1 or (s.name in listed and s.namespace in ("", home))]
        unclaimed = [secret for secret in unclaimed if secret not in own]
        inside = _portable(list(objects_in(_list_in(workload, "manifests"), workload.origin)), note)
        packages.append(_build(choices.name or workload.name, home, [*inside, *own], choices, workload))
    if unclaimed:
        raise unclaimed[0].error("is in no Workload's spec.secrets. Add it to one")
    return packages


def leader_of(manifests: Iterable[Json]) -> Json | None:
    """The first Deployment, StatefulSet or ReplicaSet, which spec.replicas is for."""
    return next((each for each in manifests if is_part(each)), None)


def first_replicas(manifests: Sequence[Json]) -> int | None:
    """What the leader's manifest asks for, if it says."""
    replicas = replicas_of(leader_of(manifests) or {})
    return replicas if isinstance(replicas, int) else None


def _portable(found: Sequence[Found], note: Callable[[str], None]) -> list[Found]:
    if idle := [str(each) for each in found if never_runs(each.obj)]:
        note(f"left out {some(idle, 3)}: the fleet runs no test, delete or rollback hooks")
    found = [each for each in found if not never_runs(each.obj)]
    made = made_by_cluster(found)
    if skipped := [str(each) for each, skip in zip(found, made, strict=True) if skip]:
        note(f"left out {some(skipped, 3)}: each cluster makes its own")
    return [cleaned(each) for each, skip in zip(found, made, strict=True) if not skip]


def _wrap(found: Sequence[Found], choices: Choices, fallback: str) -> Package:
    if not found:
        raise InputError(
            "nothing is left to apply. Give the application's own manifests, such as its Deployment, "
            "rather than only its test hooks or what a cluster made for it"
        )
    stated = sorted({each.namespace for each in found} - {""})
    if not choices.namespace and len(stated) > 1:
        raise InputError(f"the manifests name the namespaces {stated[0]!r} and {stated[1]!r}: choose with -n")
    objects = [each.obj for each in found]
    if choices.replicas is not None and leader_of(objects) is None:
        found = [replace(each, obj=marked(each.obj, objects)) for each in found]
    leader = leader_of(each.obj for each in found)
    if leader is None and choices.replicas is not None:
        raise InputError("--replicas has nothing to scale: there is no Deployment, StatefulSet or ReplicaSet")
    name = choices.name or _guess_name(leader, found)
    namespace = choices.namespace or (stated[0] if stated else fallback)
    wanted = [each for each in found if not _only_declares(each, namespace)] or found
    implied = [each.obj for each in found if _only_declares(each, namespace)]
    return replace(_build(name, namespace, wanted, choices, None), implied=implied)


def _guess_name(leader: Json | None, found: Sequence[Found]) -> str:
    if (first := leader or next((each.obj for each in found if not is_hook(each.obj)), None)) is None:
        raise InputError("the files hold only hooks, which do not name a Workload. Pass --name")
    # A role's name may have colons and capitals.
    name = re.sub(r"[^-.a-z0-9]+", "-", first["metadata"]["name"].lower())
    return check_object_name("Workload", name, ". Pass --name")


def _only_declares(found: Found, namespace: str) -> bool:
    """Agents create a Workload's namespace anyway, and as a manifest it would need cluster-wide rights."""
    metadata = found.obj["metadata"]
    labels = (metadata.get("labels") or {}).keys() - {"kubernetes.io/metadata.name"}
    return (
        (found.kind, found.name) == (("", "Namespace"), namespace)
        and not labels
        and not metadata.get("annotations")
    )


def _build(
    name: str, namespace: str, found: Sequence[Found], choices: Choices, given: Found | None
) -> Package:
    check_object_name("Workload", name)
    if namespace and is_reserved(check_name("the namespace", namespace)):
        raise InputError(f"the namespace {namespace} is the fleet's own. Choose another with -n")
    _check_unique(found, namespace)
    for each in found:
        if each.kind[0] in ("", "apps", "batch"):  # Other groups have their own rules for names.
            check_object_name(each.kind[1], each.name, f" ({each.origin})")
    # The hub holds one Secret of a name, and an ordinary manifest wins over a hook.
    hooks_first = sorted(found, key=lambda each: not is_hook(each.obj))
    by_name = {each.name: checked_secret(each, namespace) for each in hooks_first if each.kind == _SECRET}
    secrets = list(by_name.values())
    manifests = [each.obj for each in found if each.kind != _SECRET]
    declared = None if given is None else {k: v for k, v in _spec(given).items() if v is not None}
    own = declared or {}
    if not isinstance(own.get("placement", {}), dict):
        raise InputError(f"Workload {name}: spec.placement must be a mapping")

    replicas = own.get("replicas") if choices.replicas is None else choices.replicas
    references = [*own.get("secrets", ()), *choices.secrets, *(s["metadata"]["name"] for s in secrets)]
    spec = {
        "replicas": first_replicas(manifests) if replicas is None else replicas,
        "placement": own.get("placement", {}) | choices.placement,
        "secrets": [secret for i, secret in enumerate(references) if secret not in references[:i]],
        "manifests": manifests,
    }
    spec |= {key: value for key, value in own.items() if key not in spec}
    metadata: Json = {"name": name} | ({"namespace": namespace} if namespace else {})
    for key in ("labels", "annotations"):
        values = (given.obj["metadata"].get(key) if given else None) or {}
        if kept := {k: v for k, v in values.items() if k != APPLIED and not k.startswith(LABEL_PREFIX)}:
            metadata[key] = kept
    workload = (given.obj if given else {"apiVersion": names.API_VERSION, "kind": "Workload"}) | {
        "metadata": metadata,
        "spec": {key: value for key, value in spec.items() if value not in (None, {}, [])},
    }
    workload = fitted(workload)
    check_workload(workload, complete=False)
    return Package(workload, secrets, replicas, declared, named=bool(choices.name or given))


def _home(workload: Found, choices: Choices, fallback: str) -> str:
    if workload.obj["apiVersion"] != names.API_VERSION:
        raise workload.error(f"needs the apiVersion {names.API_VERSION}")
    if choices.namespace and workload.namespace not in ("", choices.namespace):
        raise workload.error(f"is in the namespace {workload.namespace}, but -n says {choices.namespace}")
    return choices.namespace or workload.namespace or fallback


def _spec(workload: Found) -> Json:
    if not isinstance(spec := workload.obj.get("spec"), dict):
        raise workload.error("needs a spec")
    return spec


def _list_in(workload: Found, key: str) -> list[object]:
    if not isinstance(values := _spec(workload).get(key), list | None):
        raise workload.error(f"needs spec.{key} to be a list")
    return values or []


def _check_unique(found: Sequence[Found], namespace: str) -> None:
    scopes = Scopes(each.obj for each in found)
    seen: dict[tuple[Identity, str], Found] = {}
    for each in found:
        # A chart may have one object as an ordinary manifest, and again as a hook for each event.
        for event in hook.events if (hook := hook_of(each.obj)) else ("",):
            first = seen.setdefault((scopes.identity(each.obj, namespace), event), each)
            if first is not each:
                raise each.error(f"is given twice; the first is in {first.origin}")
