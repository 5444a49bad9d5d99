"""Placing a workload."""

from collections.abc import Iterable, Mapping, Set
from operator import attrgetter

from msgspec.structs import replace

from shoal.errors import InputError
from shoal.fleet.assignment import Budget, Share
from shoal.fleet.parts import Part, budgets_of, has_claims, parts_of, refuse_secret_data
from shoal.fleet.scheduling.autoscaling import autoscaled_shares, is_balanced, really_held, total_of
from shoal.fleet.scheduling.budgets import divide_budget
from shoal.fleet.scheduling.division import Pool, divide
from shoal.fleet.scheduling.everywhere import goes_everywhere, schedule_everywhere
from shoal.fleet.scheduling.reasons import GRAVITY, PENDING, explain, left_with_data, listed
from shoal.fleet.scheduling.records import Allotment, Held, Reason, Schedule
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.scheduling.sites import Site, State, seed_of
from shoal.fleet.scheduling.whole import hosts_of, smallest
from shoal.fleet.scheduling.whole_condition import (
    DUPLICATED,
    can_be_split,
    refuse_to_drop_copies,
    stored_wholeness,
    wholeness,
)
from shoal.fleet.workload import Preference, Workload
from shoal.kube.selectors import selector_text


def schedule(
    workload: Workload, sites: Iterable[Site], current: Mapping[str, Mapping[str, Held]] | None = None
) -> Schedule:
    """Where a workload should run. The order of the inputs does not matter.

    `current` has an entry, by cluster and then by part key, for each cluster that holds the workload.
    What an unknown cluster holds is placed afresh, and so is what a terminated one holds unless it is stateful.
    A site's room is what is free *besides* `current`, so keep `Schedule.taken` in place of those sites until
    they report again; scheduling the result then changes nothing.

    Raises InputError if the Workload contradicts itself or one of its manifests cannot be read.
    """
    refuse_secret_data(workload)
    current, parts, everywhere = current or {}, parts_of(workload), goes_everywhere(workload)
    anchored = [] if everywhere or workload.spec.placement.failover else [p.key for p in parts if p.stateful]
    with_data = {name for key in anchored for name in _with_data(key, current)}
    pool = _pool_of(workload, sites, with_data)
    holding = {name: held for name, held in current.items() if name in pool.sites}
    if everywhere:
        result = schedule_everywhere(pool, workload, holding)
        result.whole = DUPLICATED if can_be_split(parts) or stored_wholeness(workload) else None
    else:
        result = _divided(pool, workload, parts, holding)
    if unknown := [name for name in pool.preferences if name not in pool.sites]:
        message = f"placement.clusters names what is not in the fleet: {listed(unknown)}"
        result.reasons.append(Reason("UnknownCluster", message))
    result.parts = parts
    result.reasons.sort(key=lambda reason: GRAVITY.index(reason.reason))
    return result


def _divided(
    pool: Pool, workload: Workload, parts: list[Part], holding: Mapping[str, Mapping[str, Held]]
) -> Schedule:
    result = Schedule()
    parts = [_with_carried(workload, part, result) for part in parts]
    held = {p.key: {name: here[p.key] for name, here in holding.items() if p.key in here} for p in parts}
    _add_ceilings(pool, workload, held)
    real = {part.key: really_held(part, held[part.key]) for part in parts}
    totals = {part.key: total_of(part, real[part.key]) for part in parts}
    if can_be_split(parts) or stored_wholeness(workload):
        refuse_to_drop_copies(pool, workload, parts, held)
        result.whole = wholeness(pool, workload, parts, totals, real)
    whole = can_be_split(parts) and result.whole is not None and result.whole.status == "True"
    if whole and any(totals.values()):
        lead = smallest(parts, totals)
        rebalance = _rebalances(pool, lead, totals[lead.key], held[lead.key])
        _confine(pool, parts, hosts_of(pool, parts, totals, real, rebalance), totals, real, result)
        # If one part may not leave its cluster, none may.
        pool.anchor = lead.key if lead.stateful else ""
        parts = [replace(part, stateful=lead.stateful) for part in parts]
    shares = {p.key: _place(pool, p, totals[p.key], held[p.key], real[p.key], result) for p in parts}
    budgets = {budget.key: divide_budget(budget, shares) for budget in budgets_of(workload, parts)}
    for name in sorted(_receivers(pool, workload, parts, result, holding, whole)):
        result.clusters[name] = Allotment(
            [shares[part.key].get(name) or _idle(part) for part in parts],
            [Budget(key, bounds[name]) for key, bounds in budgets.items() if name in bounds],
            spread_zones=pool.placement.spread != "cluster" and len(pool.sites[name].zones) > 1,
        )
    return result


def _with_data(key: str, current: Mapping[str, Mapping[str, Held]]) -> list[str]:
    """The clusters that run a stateful part or, if none does, all that may have run it."""
    holders = [name for name, here in current.items() if key in here]
    return [name for name in holders if current[name][key].assigned] or holders


def _pool_of(workload: Workload, sites: Iterable[Site], with_data: Set[str]) -> Pool:
    placement = workload.spec.placement
    preferences: dict[str, Preference] = {}
    for preference in placement.clusters:
        if preference.name in preferences:
            raise InputError(f"placement.clusters names {preference.name!r} twice")
        if preference.max is not None and preference.min > preference.max:
            bounds = f"min {preference.min} is above max {preference.max}"
            raise InputError(f"placement.clusters, {preference.name!r}: {bounds}")
        preferences[preference.name] = preference
    selector = placement.cluster_selector
    terms = [{"key": t.key, "operator": t.operator, "values": t.values} for t in selector.match_expressions]
    gone, ordered = State.TERMINATED, sorted(sites, key=attrgetter("name"))
    members = {site.name: site for site in ordered if site.state is not gone or site.name in with_data}
    selected: Set[str] = members.keys()
    if selector.match_labels or terms:
        selector_text({"matchLabels": selector.match_labels, "matchExpressions": terms})  # Refuses a bad one.
        selected = {name for name, site in members.items() if matches(selector, site.labels)}
    seed = seed_of(f"{workload.metadata.namespace or 'default'}/{workload.metadata.name}")
    return Pool(placement, members, selected, preferences, seed)


def _with_carried(workload: Workload, part: Part, result: Schedule) -> Part:
    memory = workload.status and workload.status.memory
    for each in memory.carried if memory and not part.bounds else ():
        if (each.part, each.declared) == (part.key, part.replicas):
            message = (
                f"{part.key} has {each.replicas} replicas rather than {part.replicas}: a member's own autoscaler "
                "had added some when they moved. They stay until its number is changed"
            )
            result.reasons.append(Reason("Carried", message))
            return replace(part, replicas=each.replicas)
    return part


def _add_ceilings(pool: Pool, workload: Workload, held: Mapping[str, dict[str, Held]]) -> None:
    """Caps the clusters that were found full, even emptied ones, or replicas would go straight back."""
    memory = workload.status and workload.status.memory
    for full in memory.full if memory else ():
        if full.part in held and full.cluster in pool.sites:
            here = held[full.part].get(full.cluster, Held(0))
            held[full.part][full.cluster] = replace(here, ceiling=full.fits)


def _confine(
    pool: Pool,
    parts: list[Part],
    hosts: set[str],
    totals: Mapping[str, int],
    real: Mapping[str, dict[str, Held]],
    result: Schedule,
) -> None:
    """Closes the other clusters, and gives each host one replica of every part before any part gets two."""
    stateful = any(part.stateful for part in parts)
    if not hosts:
        why = "no room for a replica of each part" if len(parts) > 1 else ""
    elif pool.is_anchored(stateful) and not pool.is_open(min(hosts)):
        why = f"its data is in {min(hosts)}, and placement.failover is not true"
    elif stateful:
        why = "a stateful Workload runs in one cluster"
    else:
        why = "it would not have the other parts"
    full = {name for held in real.values() for name, here in held.items() if here.ceiling is not None}
    pool.hosts = hosts
    pool.barred = {name: PENDING if name in full else why for name in pool.sites.keys() - hosts}
    for part in parts:
        held = real[part.key]
        for name in held.keys() - hosts:
            del held[name]
        for name in sorted(hosts) if totals[part.key] else ():
            if not (here := held.get(name, Held(0))).assigned:
                held[name] = replace(here, assigned=1)
                pool.sites[name] = result.taken[name] = pool.sites[name].take(part.requests, 1)


def _rebalances(pool: Pool, part: Part, total: int, held: Mapping[str, Held]) -> bool:
    return pool.placement.rebalance and not (part.bounds and is_balanced(pool, part, total, held))


def _place(
    pool: Pool, part: Part, total: int, held: Mapping[str, Held], real: Mapping[str, Held], result: Schedule
) -> dict[str, Share]:
    """Adds a part to the result, and takes its room out of the pool."""
    if not part.stateful:
        real = {name: here for name, here in real.items() if pool.sites[name].state is not State.TERMINATED}
    division = divide(pool, part, total, real, rebalance=_rebalances(pool, part, total, held))
    for name, count in division.counts.items():
        gained = count - (real[name].assigned if name in real else 0)
        if gained > 0:
            pool.sites[name] = result.taken[name] = pool.sites[name].take(part.requests, gained)
    result.replicas[part.key] = dict(sorted(division.counts.items()))
    result.unplaced += division.unplaced
    result.reasons += explain(pool, part, division, real)
    if part.bounds:
        return autoscaled_shares(pool, part, part.bounds, division, held)
    return {name: Share(part.key, count) for name, count in division.counts.items()}


def _receivers(
    pool: Pool,
    workload: Workload,
    parts: list[Part],
    result: Schedule,
    holding: Mapping[str, Mapping[str, Held]],
    whole: bool,
) -> set[str]:
    """The clusters that get the manifests. One that is merely scaled to 0 keeps them."""
    names = {name for counts in result.replicas.values() for name in counts}
    others = holding.keys() - names
    running = {name for name, here in holding.items() if any(h.assigned for h in here.values())}
    if whole and names != running:
        # An idle cluster would run the DaemonSets and CronJobs alone, and at 0 could be taken for the one
        # with the data. It goes with the next change of hosts, so that an upgrade deletes nothing.
        others = set() if names else running
    names.update(n for n in others if pool.limit(n) and not pool.must_leave(n, stateful=False))
    if pool.is_anchored(_may_hold_data(workload, parts, result)):
        result.reasons += left_with_data(pool, others - names)
        names.update(others)
    return names or set(holding)


def _may_hold_data(workload: Workload, parts: list[Part], result: Schedule) -> bool:
    """Whether a cluster with no replicas may still hold data. A StatefulSet's claims outlive it."""
    return has_claims(workload) or any(part.stateful and not result.replicas[part.key] for part in parts)


def _idle(part: Part) -> Share:
    """An autoscaler whose minimum is above 0 leaves alone what is scaled to 0."""
    return Share(part.key, 0, 1, 1) if part.bounds else Share(part.key, 0)
