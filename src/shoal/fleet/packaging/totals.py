"""Numbers that an adoption added up over the members. They last until the files' own number changes.

Files that were applied to each of three clusters say 2 where the Workload needs 6.
"""

from collections.abc import Iterator, Mapping

from shoal.fleet.agent.manifests import dig
from shoal.fleet.dividing import replicas_of, with_replicas
from shoal.fleet.hooks import is_hook
from shoal.fleet.packaging.package import Package, leader_of
from shoal.fleet.parts import key_of, with_field
from shoal.kube.resources import Json

Totals = dict[str, dict[str, tuple[int | None, int]]]
"""By object and field: the files' number, and the one that stands in for it."""


def with_totals(manifests: list[Json], package: Package, last: Totals) -> tuple[list[Json], Totals]:
    """The first part's replicas are left out: they are the Workload's own field."""
    given = {key_of(each, package.namespace) for each in package.manifests}
    leader, result, totals = leader_of(manifests), [], {}
    for manifest in manifests:
        key = key_of(manifest, package.namespace)
        if not is_hook(manifest):
            old = last.get(key, {})
            due = {f: pair for f, pair in old.items() if key in given and _number(manifest, f) == pair[0]}
            for field, total in package.totals.get(key, {}).items():
                written = old[field][0] if field in old and key not in given else _number(manifest, field)
                if manifest is not leader or field != "replicas":
                    due[field] = written, total
            for field, (_, total) in due.items():
                manifest = _with_number(manifest, field, total)
            pairs = due if key in given else old | due
            if differing := {field: pair for field, pair in pairs.items() if pair[0] != pair[1]}:
                totals[key] = differing
        result.append(manifest)
    return result, totals


def described(totals: Mapping[str, Mapping[str, tuple[int | None, int]]]) -> Iterator[str]:
    for key, fields in totals.items():
        kind, _, name = key.split("/", 2)
        yield from (f"{field} {total} in {kind} {name}" for field, (_, total) in fields.items())


def _number(manifest: Json, field: str) -> int | None:
    value = replicas_of(manifest) if field == "replicas" else dig(manifest, "spec", field)
    return value if isinstance(value, int) else None


def _with_number(manifest: Json, field: str, value: int) -> Json:
    if isinstance(dig(manifest, "spec", field), str):
        return manifest  # A percentage needs no dividing.
    return with_replicas(manifest, value) if field == "replicas" else with_field(manifest, field, value)
