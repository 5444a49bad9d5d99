"""Which Workload the files belong to. An object on a member can belong to only one."""

from collections.abc import Iterator, Sequence

import msgspec

from shoal.errors import InputError
from shoal.fleet.agent.manifests import dig
from shoal.fleet.hooks import is_hook
from shoal.fleet.packaging.identity import Identity, Scopes, manifests_of, secrets_of
from shoal.fleet.packaging.package import Package
from shoal.fleet.parts import DIVIDED
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.workload import Requirement, Selector
from shoal.kube.resources import Json
from shoal.report.text import printable
from shoal.report.words import some

Key = tuple[str, str]
"""A Workload's namespace and name."""
RUN_PODS = (*DIVIDED, "DaemonSet", "Job", "CronJob", "Pod")


def name_for(package: Package, workloads: dict[Key, Json]) -> str:
    """The Workload that already holds these objects, or else the name that was guessed from the files."""
    if package.named:
        return package.name
    near = {name: each for (namespace, name), each in workloads.items() if namespace == package.namespace}
    scopes = _scopes([package.workload, *near.values()])
    given = scopes.objects(package.workload)
    running = {key for key, each in given.items() if key.kind in RUN_PODS and not is_hook(each)}
    # Match by what runs pods, so that a new application cannot join another by a ConfigMap's name.
    telling = running or {key for key in given if key.kind != "Namespace"} or given.keys()
    holders = sorted(name for name, each in near.items() if telling & scopes.objects(each).keys())
    if not holders and not running:
        secrets = set(secrets_of(package.workload))
        holders = sorted(name for name, each in near.items() if secrets and secrets <= set(secrets_of(each)))
        if not given and not package.workload["spec"].get("placement"):
            return next(iter(holders), package.name)  # They all read the one Secret on the hub.
    if len(holders) > 1 and package.name not in holders:
        raise InputError(
            f"the files hold objects of the Workloads {some(holders, 3)}. "
            "Apply each one's files by themselves, or say which with --name"
        )
    return holders[0] if len(holders) == 1 else package.name


def check_sharing(key: Key, before: dict[Key, Json], after: dict[Key, Json]) -> Iterator[str]:
    """Refuses a newly shared object. One that was shared before gets a note, so that updates still go out."""
    known, shared = set(_shared(key, before)), list(_shared(key, after))
    for other, identity in shared:
        if (other, identity) not in known:
            flags = f"--name {other[1]}" if other[0] == key[0] else f"-n {other[0]} --name {other[1]}"
            raise InputError(
                printable(
                    f"{identity} would be in both Workload {key[1]} and Workload {other[0]}/{other[1]}, and a "
                    f"member gives it to only one. Pass {flags} to update that Workload, or take the object out "
                    "of one of them. Applying a Workload's other files with --prune takes it out"
                )
            )
    for other, identity in dict(reversed(shared)).items():
        yield f"{identity} is also in Workload {'/'.join(other)}. A member that runs both reports a Conflict"


def _shared(key: Key, workloads: dict[Key, Json]) -> Iterator[tuple[Key, Identity]]:
    if (workload := workloads.get(key)) is None:
        return
    scopes = _scopes(list(workloads.values()))
    own = scopes.objects(workload)
    for other, each in workloads.items():
        shared = [
            identity
            for identity, manifest in scopes.objects(each).items()
            if identity in own and not (identity.kind == "Namespace" and _agree(manifest, own[identity]))
        ]
        if other != key and shared and not _never_meet(workload, each):
            yield from ((other, identity) for identity in shared)


def _agree(one: Json, other: Json) -> bool:
    """Agents let Workloads share a Namespace, if no label or annotation has two values."""
    return all(
        (dig(other, "metadata", field) or {}).get(key, value) == value
        for field in ("labels", "annotations")
        for key, value in (dig(one, "metadata", field) or {}).items()
    )


def _scopes(workloads: Sequence[Json]) -> Scopes:
    return Scopes(manifest for each in workloads for manifest in manifests_of(each))


def _never_meet(*workloads: Json) -> bool:
    """Whether no cluster can match both selectors, as with one Workload for each region."""
    terms = []
    for workload in workloads:
        selector = msgspec.convert(dig(workload, "spec", "placement", "clusterSelector") or {}, Selector)
        terms += [Requirement(key=k, operator="In", values=[v]) for k, v in selector.match_labels.items()]
        terms += selector.match_expressions
    for label in {term.key for term in terms}:
        both = Selector(match_expressions=[term for term in terms if term.key == label])
        # "?" stands for any value that no term names.
        values = {"?", *(value for term in both.match_expressions for value in term.values)}
        if not matches(both, {}) and not any(matches(both, {label: value}) for value in values):
            return True
    return False
