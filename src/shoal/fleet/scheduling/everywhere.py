"""A Workload that goes to every selected cluster: a duplicated one, or one with no replicas to divide."""

from collections.abc import Mapping

from msgspec.structs import replace

from shoal.fleet.agent.manifests import merged
from shoal.fleet.assignment import Share
from shoal.fleet.dividing import with_replicas
from shoal.fleet.overrides import patches_for
from shoal.fleet.parts import has_claims, is_part, key_of, parts_of
from shoal.fleet.scheduling.autoscaling import really_held, total_of
from shoal.fleet.scheduling.division import Pool
from shoal.fleet.scheduling.reasons import left_with_data, obstacles
from shoal.fleet.scheduling.records import Allotment, Held, Reason, Schedule
from shoal.fleet.scheduling.sites import Site, State
from shoal.fleet.workload import Workload


def goes_everywhere(workload: Workload) -> bool:
    spec = workload.spec
    return spec.placement.mode == "duplicated" or (
        spec.replicas is None and not any(map(is_part, spec.manifests))
    )


def schedule_everywhere(
    pool: Pool, workload: Workload, holding: Mapping[str, Mapping[str, Held]]
) -> Schedule:
    """A drain takes nothing away: the pods that remain may need these DaemonSets and policies."""
    result, parts = Schedule(), parts_of(workload)
    allowed = {name for name in pool.selected if pool.limit(name)}
    names = {name for name in allowed if name in holding or pool.sites[name].state is State.READY}
    if not names:
        result.reasons.append(Reason("NoCluster", f"no cluster takes it: {obstacles(pool, None, {})}"))
    if pool.is_anchored(has_claims(workload) or any(part.stateful for part in parts)):
        result.reasons += left_with_data(pool, holding.keys() - names)
        names.update(holding)
    result.replicas = {part.key: {} for part in parts}
    for name in sorted(names or holding):
        result.clusters[name] = allotment = Allotment()
        for part in parts_of(_as_written(workload, pool.sites[name])) if parts else ():
            here = holding.get(name, {}).get(part.key, Held(0))
            real = really_held(part, {name: replace(here, replaced=0)})
            count = total_of(part, real)
            if (gained := count - real[name].assigned) > 0:
                pool.sites[name] = result.taken[name] = pool.sites[name].take(part.requests, gained)
            if count:
                result.replicas.setdefault(part.key, {})[name] = count
            share = Share(part.key, count)
            if part.bounds:
                # Keep the share while the autoscaler is in bounds, so that scaling rewrites no Assignment.
                steady = here.assigned and count == real[name].assigned
                share = Share(part.key, here.assigned if steady else count, part.bounds.min, part.bounds.max)
            allotment.shares.append(share)
    return result


def _as_written(workload: Workload, site: Site) -> Workload:
    """The Workload with this cluster's overrides, which win over spec.replicas."""
    spec, namespace = workload.spec, workload.metadata.namespace
    patches = patches_for(spec.overrides, site.name, site.labels)
    first = next(filter(is_part, spec.manifests), None)
    if not patches or first is None:
        return workload
    manifests = []
    for manifest in spec.manifests:
        if manifest is first and spec.replicas is not None:
            manifest = with_replicas(manifest, spec.replicas)
        for patch in patches:
            if key_of(manifest, namespace).split("/")[::2] == [patch.kind, patch.name]:
                manifest = merged(manifest, patch.patch)
        manifests.append(manifest)
    return replace(workload, spec=replace(spec, replicas=None, manifests=manifests))
