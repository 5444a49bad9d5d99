"""Marks the custom objects that an apply is to divide. It never changes how a stored Workload runs one."""

from dataclasses import replace

from shoal.fleet.dividing import mark_of, marked, with_mark
from shoal.fleet.packaging.identity import manifests_of
from shoal.fleet.packaging.package import Package
from shoal.fleet.parts import is_part, key_of
from shoal.kube.resources import Json


def with_marks(package: Package, live: Json | None) -> Package:
    """A Workload manifest is applied as it is."""
    if package.declared is not None:
        return package
    stored = {key_of(each, package.namespace): each for each in manifests_of(live)} if live else {}
    everything = [*stored.values(), *package.manifests]
    # A Workload with no parts is in every cluster, and a first part would take it out of some.
    may_start = live is None or any(map(is_part, stored.values()))

    def decided(manifest: Json) -> Json:
        if (before := stored.get(key_of(manifest, package.namespace))) is None:
            return marked(manifest, everything) if may_start else manifest
        inherits = mark_of(manifest) is None and mark_of(before) is not None
        return with_mark(manifest, mark_of(before)) if inherits else manifest

    manifests = list(map(decided, package.manifests))
    if manifests == package.manifests:
        return package
    return replace(
        package, workload=package.workload | {"spec": package.workload["spec"] | {"manifests": manifests}}
    )
