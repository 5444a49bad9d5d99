"""Numbers that an adoption added up over the members. They stand in for the files' own until those catch up.

Files that were applied to each of three clusters say 2 where the Workload needs 6.
"""

from collections.abc import Iterator

from shoal.errors import InputError
from shoal.fleet.agent.manifests import dig
from shoal.fleet.dividing import replicas_of, with_replicas
from shoal.fleet.hooks import is_hook
from shoal.fleet.packaging.package import Package, leader_of
from shoal.fleet.parts import key_of, with_field
from shoal.kube.resources import Json
from shoal.report.text import printable

_StandIns = dict[str, tuple[int | None, int]]
"""By field: the files' number, and the total."""
Totals = dict[str, _StandIns]
"""By object."""


def with_totals(manifests: list[Json], package: Package, last: Totals) -> tuple[list[Json], Totals]:
    """The first part's manifest keeps its replicas, since its total is the Workload's own field."""
    given = {key_of(each, package.namespace) for each in package.manifests}
    leader, result, totals = leader_of(manifests), [], {}
    for manifest in manifests:
        key, leads = key_of(manifest, package.namespace), manifest is leader
        if not is_hook(manifest):
            found, old = package.totals.get(key, {}), dict(last.get(key, {}))
            if leads and package.replicas is not None:
                found, old = {}, {}  # The user states the total.
            if key in given:
                old = {
                    f: pair for f, pair in old.items() if f not in found and _lasts(key, manifest, f, *pair)
                }
            new = {f: (old[f][0] if f in old else _number(manifest, f), total) for f, total in found.items()}
            for field, (_, total) in ((old | new) if key in given else new).items():
                manifest = manifest if leads else _with_number(manifest, field, total)
            if differing := {field: pair for field, pair in (old | new).items() if pair[0] != pair[1]}:
                totals[key] = differing
        result.append(manifest)
    return result, totals


def keeping_totals(manifest: Json, namespace: str, totals: Totals) -> Json:
    """For a manifest that may be from before the adoption, and so have one cluster's numbers."""
    for field, (_, total) in (
        {} if is_hook(manifest) else totals.get(key_of(manifest, namespace), {})
    ).items():
        manifest = manifest if field == "replicas" else _with_number(manifest, field, total)
    return manifest


def described(totals: Totals) -> Iterator[str]:
    for key, fields in totals.items():
        kind, _, name = key.split("/", 2)
        yield from (f"{field} {total} in {kind} {name}" for field, (_, total) in fields.items())


def _lasts(key: str, manifest: Json, field: str, written: int | None, total: int) -> bool:
    """Whoever turns a 2 into a 3 there may well mean 9, and must not get 3."""
    number = _number(manifest, field)
    if number == written:
        return True
    dropped = number is None and field != "replicas"
    if not dropped and (number or 0) < total > (written or 0):
        kind, _, name = key.split("/", 2)
        raise InputError(
            printable(
                f"the files change {field} of {kind} {name}, which has been {total} for all clusters together "
                f"since its adoption. Apply them with {total} first. From then on their number is the total"
            )
        )
    return False


def _number(manifest: Json, field: str) -> int | None:
    value = replicas_of(manifest) if field == "replicas" else dig(manifest, "spec", field)
    return value if isinstance(value, int) else None


def _with_number(manifest: Json, field: str, value: int) -> Json:
    if field == "replicas":
        return with_replicas(manifest, value)
    # A percentage needs no dividing, and a disruption budget may have only one kind of bound.
    fits = field == "minReplicas" or isinstance(dig(manifest, "spec", field), int)
    return with_field(manifest, field, value) if fits else manifest
