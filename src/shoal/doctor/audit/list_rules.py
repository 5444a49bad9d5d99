"""Faults in how a client lists and watches. docs/reference/doctor.md lists the findings."""

import re
from collections import Counter
from collections.abc import Iterator

from shoal.doctor.audit.callers import API_SERVER, Caller
from shoal.doctor.audit.faults import Fault, gather, instances
from shoal.doctor.audit.pace import Pace
from shoal.doctor.audit.tally import (
    CLUSTER_LIST_COST,
    EVENTS,
    LARGE_SHARE,
    PER_NODE,
    WRITES,
    CollectionKey,
    Listings,
    Tally,
)
from shoal.doctor.flowschema import KUBELETS
from shoal.report.words import count, span

_RELISTS, _RELIST_EVERY, _LOOKUP_EVERY = 10, 330.0, 5.0
_RESTARTS_SECONDS = 60.0
# helm --wait looks up a Deployment's ReplicaSets every 2 s, for up to five minutes.
_WAIT_EVERY, _WAIT_SECONDS = 1.5, 330.0
_MANY_NAMESPACES = 10
_UNPAGED, _UNPAGED_EVERY = 5, 900.0
# The server holds the whole answer in memory, in several copies.
_UNPAGED_FACTOR = 2.0
_AGENTS, _AGENTS_BY_ADDRESS, _BUSY_WRITES = 5, 10, 300

# These are never blamed. The namespace controller must list all that is left in a deleted namespace.
_MUST_LIST = (API_SERVER, "system:serviceaccount:kube-system:namespace-controller")
# Kubernetes makes names from these characters, so that they spell no word.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_OF_DEPLOYMENT_OR_CRON_JOB = re.compile(rf"-(?:{_RANDOM}{{6,10}}|[0-9a-f]{{8,10}})-[a-z0-9]{{5}}$")
_GENERATED = re.compile(rf"-{_RANDOM}{{5}}$")
# These grow with the workloads, and a node's share of them cannot be selected.
_MANY = EVENTS | {"replicasets.apps", "deployments.apps", "jobs.batch"}
_OWN_NAME = "Give its lists and watches the field selector metadata.name=$NODE_NAME."
_NARROWER = {
    "pods": "Give its lists and watches the field selector spec.nodeName=$NODE_NAME, from the downward API.",
    "resourceslices.resource.k8s.io": "Give its lists and watches the field selector spec.nodeName=$NODE_NAME.",
    "nodes": _OWN_NAME,
    "csinodes.storage.k8s.io": _OWN_NAME,
    "secrets": "Watch only those that it needs, by name, or mount them.",
    "configmaps": "Watch only those that it needs, by name, or mount them.",
}


def list_faults(tally: Tally, seconds: float) -> Iterator[Fault]:
    agents = list(_node_agents(tally, seconds))
    yield from agents
    # A node agent's lists already have a finding, whose fix covers them.
    explained = {(fault.caller.client, fault.resource) for fault in agents}
    least = LARGE_SHARE * sum(usage.cost for usage in tally.clients.values())
    heavy = {client for client, usage in tally.clients.items() if usage.cost >= least}
    entries = [
        (key, listings)
        for key, listings in tally.collections.items()
        if key.caller.client not in _MUST_LIST
        and not (_is_kept_waiting(listings) and key.caller.client not in heavy)
        and (key.namespace or (key.caller.client, key.resource) not in explained)
    ]
    relists = [(key, listings) for key, listings in entries if _relists(key, listings)]
    unpaged = [
        (key, listings.unpaged)
        for key, listings in entries
        if listings.unpaged
        and not _is_lookup(key)
        and listings.unpaged.reaches(_UNPAGED, _UNPAGED_EVERY, _lasting(listings))
    ]
    for found in gather(relists, lambda entry: (entry[0].caller.client, entry[0].resource)).values():
        yield _relist([*found])
    for whole in gather(unpaged, lambda entry: (entry[0].caller.client, entry[0].resource)).values():
        yield _unpaged(whole)


def _is_kept_waiting(listings: Listings) -> bool:
    """Whether it lists again only because it was refused, as every informer does on an overloaded server."""
    return listings.refused > 0 and listings.count - listings.refused < _UNPAGED


def _lasting(listings: Listings) -> float:
    """How long relists must last to count. Lists followed by watches may just be many informers starting."""
    return _RESTARTS_SECONDS if 2 * listings.watches >= listings.count else 0.0


def _is_lookup(key: CollectionKey) -> bool:
    """Whether the list asks for only a few objects, as when Helm looks for a release's Secrets."""
    return bool(key.namespace and key.selector)


def _relists(key: CollectionKey, listings: Listings) -> bool:
    if _is_lookup(key):
        hurried = listings.reaches(_RELISTS, _WAIT_EVERY, _lasting(listings))
        return hurried or listings.reaches(_RELISTS, _LOOKUP_EVERY, _WAIT_SECONDS)
    return listings.reaches(_RELISTS, _RELIST_EVERY, _lasting(listings))


def _worst(found: list[tuple[CollectionKey, Pace]]) -> tuple[CollectionKey, Pace]:
    return min(found, key=lambda entry: (-entry[1].count, *entry[0][:3], entry[0].selector or ""))


def _collection(key: CollectionKey) -> str:
    where = f"in {key.namespace}" if key.namespace else "across the cluster"
    return f"{key.resource} {where}" + (f" with {key.selector}" if key.selector else "")


def _evidence(found: list[tuple[CollectionKey, Pace]], noun: str) -> tuple[str, ...]:
    key, pace = _worst(found)
    lines = [f"{count(pace.count, noun)} of {_collection(key)} in {span(pace.span)}."]
    if len(found) > 1:
        total = sum(each.count for _, each in found)
        lines.append(f"{total:,} in all, over {count(len({each[2:] for each, _ in found}), 'collection')}.")
    if isinstance(pace, Listings) and pace.streamed:
        lines.append(
            f"{pace.streamed:,} were watches that begin with every object, as with sendInitialEvents."
        )
    if isinstance(pace, Listings) and pace.refused:
        lines.append(f"The server refused or failed {pace.refused:,}, with 429 or 5xx.")
    if key.selector is None:
        lines.append("This log has no URLs, so the lists may differ in their selectors.")
    return (*lines, instances(each.caller for each, _ in found))


def _across_namespaces(found: list[tuple[CollectionKey, Pace]]) -> str:
    many = len(namespaces := {key.namespace for key, _ in found}) >= _MANY_NAMESPACES
    return (
        f" One informer across the cluster can answer for all {len(namespaces):,} namespaces." if many else ""
    )


def _relist(found: list[tuple[CollectionKey, Pace]]) -> Fault:
    key, pace = _worst(found)
    fix = (
        "List once and then watch, as an informer or a cached client does. If it must poll, poll less often."
    )
    if isinstance(pace, Listings) and _lasting(pace):
        fix = "It watches too, so find out why it starts again: look for restarts, or for watches that fail."
    paging = sum(each.paging for _, each in found if isinstance(each, Listings))
    return Fault(
        kind="periodic-relist",
        caller=key.caller,
        resource=key.resource,
        cost=paging + sum(each.cost * listings.count for each, listings in found),
        summary=f"{key.caller.client} lists {key.resource} again every {span(pace.interval)}",
        evidence=_evidence(found, "list"),
        fix=fix + _across_namespaces(found),
    )


def _unpaged(found: list[tuple[CollectionKey, Pace]]) -> Fault:
    key, _ = _worst(found)
    return Fault(
        kind="unpaged-list",
        caller=key.caller,
        resource=key.resource,
        cost=_UNPAGED_FACTOR * sum(each.cost * pace.count for each, pace in found),
        summary=f"{key.caller.client} lists {key.resource} without paging",
        evidence=(
            *_evidence(found, "unpaged list"),
            "The log tells neither how large the answers were, nor whether the cache or etcd gave them.",
        ),
        fix="Ask for pages with limit=500 and follow the continue token, or keep a cache with a watch."
        + _across_namespaces(found),
    )


def _node_agents(tally: Tally, seconds: float) -> Iterator[Fault]:
    writes: Counter[str] = Counter()
    for (_, verb, what), doing in tally.activities.items():
        writes[what.partition("/")[0]] += doing.count - doing.failed if verb in WRITES else 0
    for (client, resource), readers in tally.readers.items():
        # Every node may hold a few settings. Of other kinds, only the log can tell that they are more.
        if resource in PER_NODE or resource in _MANY:
            shown = []
        elif resource in tally.large:
            shown = [f"Lists of {resource} run to several pages, or to over 1 MiB."]
        elif writes[resource] >= max(_BUSY_WRITES, seconds):
            shown = [f"Each watcher is sent all {writes[resource]:,} writes to {resource}."]
        else:
            continue
        callers = list({caller.instance: caller for caller in sorted(readers.callers)}.values())
        if not (why := _one_per_node(callers, len(tally.nodes))):
            continue
        yield Fault(
            kind="node-agent-cluster-wide",
            caller=callers[0],
            resource=resource,
            # Each watcher is sent every change. That is taken as a small write a second.
            cost=_UNPAGED_FACTOR * CLUSTER_LIST_COST * readers.lists + len(readers.watching) * seconds,
            summary=f"{client} reads all {resource} from each of {len(callers):,} instances",
            evidence=(
                why,
                *shown,
                f"{count(readers.lists, 'list')} across the cluster, and {len(readers.watching):,} instances "
                "watching, with no selector for a node. That cost grows with the square of the cluster's size.",
            ),
            fix=_NARROWER.get(
                resource,
                "Select its own node's by a label, or have one Deployment read them for all the agents.",
            ),
        )


def _one_per_node(callers: list[Caller], cluster_nodes: int) -> str | None:
    """Why these instances are taken for a node agent, if they are."""
    if len(callers) < _AGENTS:
        return None
    if callers[0].client == KUBELETS:
        return f"{len(callers):,} nodes do so with their kubelet's credential."
    if not any(caller.is_pod for caller in callers):
        if len(callers) >= max(_AGENTS_BY_ADDRESS, 0.8 * cluster_nodes) and not callers[0].stock:
            return f"It calls from {len(callers):,} addresses. The log names no pods, so check that it is a DaemonSet."
        return None
    pods = [each for each in callers if each.is_pod and not _OF_DEPLOYMENT_OR_CRON_JOB.search(each.instance)]
    generated = 2 * sum(bool(_GENERATED.search(pod.instance)) for pod in pods) > len(pods)
    nodes = len({pod.node for pod in pods} - {""})
    if not nodes:  # Tokens name their node from Kubernetes 1.30.
        named_alike = generated and len(pods) >= _AGENTS
        return f"{len(pods):,} pods are named as a DaemonSet's are." if named_alike else None
    # A rollout gives each node a second pod. A StatefulSet counts only if it is on nearly every node.
    alike = len(pods) <= 2 * nodes if generated else len(pods) == nodes >= 0.8 * cluster_nodes
    if nodes >= _AGENTS and alike:
        return f"{len(pods):,} pods on {nodes:,} nodes, such as {pods[0].instance}."
    return None
