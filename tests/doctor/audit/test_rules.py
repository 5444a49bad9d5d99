"""Each rule at real-life paces, beside the honest work that looks most like its fault."""

import pytest

from shoal.doctor.audit.result import KINDS
from tests.doctor.audit.logs import at_stage, event, every, gke

LEASE = "leases.coordination.k8s.io"
REPLICASETS = "system:serviceaccount:kube-system:replicaset-controller"
STOCK = {"userAgent": "kube-controller-manager/v1.34.3"}
STREAMED = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
SUFFIXES = [f"x{a}{b}z9" for a in "bcdf" for b in "24567"]


def each(count, make):
    return [one for n in range(count) for one in make(n)]


def fleet(name, query="limit=500", what="pods", nodes=20, user="agent"):
    """Twenty pods that each list and watch."""
    return [
        event(n, user, verb, what, query, pod=name.format(suffix, n=n), node=nodes and f"n{n % nodes}")
        for n, suffix in enumerate(SUFFIXES)
        for verb in ("list", "watch")
    ]


def kubelets(count):
    return each(count, lambda n: every(10, 6, f"system:node:n{n}", "update", f"{LEASE} kube-node-lease/n{n}"))


def reports(nodes, seconds, count):
    return each(nodes, lambda n: every(seconds, count, f"system:node:n{n}", "patch", f"nodes/status n{n}"))


def by_address(count):
    return [event(n, "agent", "watch", "pods", address=f"10.1.0.{n}") for n in range(count)]


def creates(count, seconds, user="app", what="configmaps a/c", **options):
    return [event(n * seconds, user, "create", f"{what}{n}", **options) for n in range(count)]


def owners(count, seconds):
    return [event(n * seconds, "app", "patch", f"sites.example.com/status a/s{n}") for n in range(count)]


def pages(at):
    return [event(at + n / 10, "app", "list", "pods", f"limit=500&continue={n or ''}") for n in range(30)]


FAULTS = {
    "periodic-relist: every five minutes": every(300, 12, "app", "list", "pods", "resourceVersion=0"),
    "periodic-relist: in pages": each(10, lambda n: pages(60 * n)),
    "periodic-relist: on gke": [gke(one) for one in each(10, lambda n: pages(60 * n))],
    "periodic-relist: a crashing informer": each(
        2, lambda n: every(30, 10, "app", ("list", "watch")[n], "pods", "limit=500")
    ),
    "periodic-relist: streamed": every(30, 10, "app", "watch", "pods", f"{STREAMED}&resourceVersion=7"),
    "periodic-relist: a watch from no version": every(60, 10, "app", "watch", "pods", "watch=true"),
    "periodic-relist: that time out": every(60, 10, "app", "list", "pods", "limit=500", code=504),
    "node-agent-cluster-wide: replica sets": fleet("agent-{}", what="replicasets.apps"),
    "node-agent-cluster-wide: a kind that is busy": fleet("agent-{}", what="sites.example.com")
    + owners(400, 0.1),
    "node-agent-cluster-wide: a kind that has pages": [
        *fleet("agent-{}", what="namespaces"),
        event(0, "bob", "list", "namespaces", "limit=500&continue=x"),
    ],
    "unpaged-list: every ten minutes": every(600, 6, "app", "list", "secrets"),
    "unpaged-list: a limit of zero": every(600, 6, "app", "list", "secrets", "limit=0"),
    "node-agent-cluster-wide: pods": fleet("agent-{}") + kubelets(200),
    "node-agent-cluster-wide: nodes": fleet("agent-{}", what="nodes"),
    "node-agent-cluster-wide: tokens name no node": fleet("agent-{}", nodes=""),
    "node-agent-cluster-wide: tokens name no pod": by_address(20) + kubelets(20),
    "node-agent-cluster-wide: which also relists": each(12, lambda _: fleet("agent-{}", "")),
    "hot-loop: writes": every(0.5, 60, "app", "update", "widgets.example.com/status a/w"),
    "hot-loop: reads": every(0.1, 300, "app", "get", "secrets a/s"),
    "hot-loop: creates that fail": every(0.5, 60, "app", "create", "pods a/p", code=409),
    "hot-loop: a storm in a long log": every(0.1, 600, "app", "patch", "pods a/p")
    + every(3600, 24, "app", "patch", "pods a/p"),
    "hot-loop: kubernetes, for long": every(0.5, 700, REPLICASETS, "update", "pods a/p", **STOCK),
    "hot-loop: with no answers": [
        at_stage(one, "RequestReceived") for one in every(0.5, 60, "app", "patch", "pods a/p")
    ],
    "controllers-fighting: over scale": every(0.5, 99, "app", "patch", "deployments.apps a/d")
    + every(0.5, 100, "hpa", "update", "deployments.apps/scale a/d"),
    "controllers-fighting: two replicas": each(
        2, lambda n: every(2, 30, "app", "patch", "pods a/p", pod=f"{n}")
    ),
    "status-heartbeats: kubelets": each(
        9, lambda n: every(10, 7, f"system:node:{n}", "patch", f"nodes/status {n}")
    ),
    "status-heartbeats: one pool of kubelets": reports(9, 10, 30) + kubelets(100),
    "periodic-relist: a lookup, every second": every(1, 60, "app", "list", "pods a/", "labelSelector=a"),
    "object-explosion: pods, for long": creates(900, 1, REPLICASETS, "pods a/p", **STOCK) + kubelets(10),
    "status-heartbeats: an operator": each(
        40, lambda n: every(30, 12, "app", "patch", f"dbs.x.io/status a/{n}")
    ),
    "chatty-leader-election: renewals": every(0.25, 99, "app", "update", f"{LEASE} a/lock"),
    "chatty-leader-election: a standby": every(0.1, 300, "app", "get", f"{LEASE} a/lock"),
    "chatty-leader-election: a lease a bucket": each(
        100, lambda n: every(10, 6, "app", "update", f"{LEASE} a/{n}")
    ),
    "event-flood: alone": creates(300, 0.2, what="events.events.k8s.io a/e"),
    "event-flood: beside work, for long": creates(3500, 0.09, what="events a/e") + owners(900, 0.3),
    "object-explosion: fast": creates(600, 0.05),
    "object-explosion: by apply": [one | {"verb": "patch"} for one in creates(600, 0.05)],
    "object-explosion: an operator, for long": creates(600, 5) + owners(600, 5),
}
HONEST = {
    "one list of many pages": pages(0),
    "two such lists on gke": [gke(one) for one in pages(0) + pages(600)],
    "an hourly relist": every(3600, 24, "app", "list", "pods"),
    "informers starting under one name": each(
        2, lambda n: every(0.1, 30, "app", ("list", "watch")[n], "pods")
    ),
    "a list of each namespace": [event(n, "app", "list", f"pods ns{n}/") for n in range(99)],
    "a list from each run of a job": [
        event(60 * n, "app", "list", "pods", pod=f"job-{n}") for n in range(30)
    ],
    "lists of one object": every(1, 99, "app", "list", "pods", "fieldSelector=metadata.name%3Dp"),
    "an autoscaler's metrics": every(15, 99, "app", "list", "pods.metrics.k8s.io a/"),
    "informers that name a version": every(60, 9, "app", "list", "pods", "resourceVersion=123"),
    "an agent that watches its node": fleet("agent-{}", "fieldSelector=spec.nodeName%3Dn1"),
    "watches that resume": every(30, 99, "app", "watch", "pods", "resourceVersion=7"),
    "watches that ask for no state": every(30, 99, "app", "watch", "pods", "sendInitialEvents=false"),
    "an agent that watches its settings": fleet("agent-{}", what="settings.example.com"),
    "a network plugin that watches its own kind": owners(400, 0.1)
    + fleet("agent-{}", what="sites.example.com", user="system:serviceaccount:kube-system:cilium"),
    "an agent that watches services": fleet("agent-{}", what="services"),
    "a deployment on every node": fleet("web-5d8f7c9b6d-{}") + kubelets(20),
    "a stateful set on some nodes": fleet("db-{n}") + kubelets(100),
    "a job's pods, four to a node": fleet("job-{}", nodes=5),
    "addresses of few nodes": by_address(20) + kubelets(100),
    "kubelets renewing": kubelets(300),
    "kubelets reporting": each(9, lambda n: every(300, 20, f"system:node:{n}", "patch", f"nodes/status {n}")),
    "nodes joining": each(9, lambda n: every(1, 8, f"system:node:{n}", "patch", f"nodes/status {n}")),
    "an autoscaler's new nodes pulling images": reports(9, 20, 10) + kubelets(100),
    "a morning's scale-up": creates(900, 1, REPLICASETS, "pods a/p", **STOCK) + kubelets(100),
    "helm looking for its release": every(60, 60, "app", "list", "secrets a/", "labelSelector=owner%3Dhelm"),
    "a network plugin that watches nodes": fleet(
        "kube-flannel-ds-{}", what="nodes", user="system:serviceaccount:kube-flannel:flannel"
    ),
    "short jobs going through their phases": each(
        60, lambda n: every(5, 12, "app", "update", f"taskruns.tekton.dev/status a/t{n}", start=10 * n)
    ),
    "many pods that each read a little": each(
        50, lambda n: every(5, 12, "app", "get", "secrets a/s", pod=f"{n}")
    ),
    "a rollout": every(0.1, 500, REPLICASETS, "update", "replicasets.apps/status a/r", **STOCK)
    + creates(900, 0.05, REPLICASETS, "pods a/p", **STOCK)
    + creates(900, 0.05, REPLICASETS, "events a/e", **STOCK),
    "one writes the spec and one the status": every(2, 40, "app", "patch", "pods a/p")
    + every(2, 40, "other", "patch", "pods/status a/p"),
    "one writer after another": each(2, lambda n: every(2, 30, f"v{n}", "patch", "pods a/p", start=61 * n)),
    "the usual election": every(2, 300, "app", "update", f"{LEASE} a/lock", pod="0")
    + each(5, lambda n: every(2, 300, "app", "get", f"{LEASE} a/lock", pod=f"{n}")),
    "an operator starting": creates(2000, 0.01) + owners(999, 0.02) + creates(999, 0.02, what="events a/e"),
    "a few events from each pod": each(50, lambda n: creates(10, 1, what="events a/e", pod=f"{n}")),
    "objects that another deletes": creates(900, 1)
    + [event(n + 5, "gc", "delete", f"configmaps a/c{n}") for n in range(800)],
    "objects deleted all at once": [*creates(900, 1), event(901, "gc", "deletecollection", "configmaps a/")],
    "an object for each pod": [event(n, "app", "create", f"x.y.io {n}", pod=f"{n}") for n in range(600)],
    "reviews": creates(900, 0.1, what="tokenreviews.authentication.k8s.io "),
    "dry runs": creates(900, 0.1, query="dryRun=All"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_as_what_it_is(read, name):
    assert [it.kind for it in read(FAULTS[name]).findings] == [name.partition(":")[0]]


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_no_finding(read, name):
    assert read(HONEST[name]).findings == ()


def test_the_costlier_fault_comes_first(read):
    found = read(
        every(0.5, 60, "small", "patch", "pods a/p") + every(0.1, 300, "big", "list", "pods", "limit=9")
    )
    assert [(it.user, it.severity) for it in found.findings] == [("big", "critical"), ("small", "warning")]


def test_kubernetes_is_not_blamed_for_putting_things_back(read):
    found = read(
        every(1, 60, REPLICASETS, "update", "pods a/p", **STOCK) + every(1.2, 50, "app", "update", "pods a/p")
    )
    assert [(it.kind, it.user) for it in found.findings] == [("controllers-fighting", "app")]


def test_a_finding_says_what_its_flow_schema_cannot_do(read):
    (found,) = read(FAULTS["hot-loop: writes"]).findings
    assert found.manifest and "does not slow a client that sends one request at a time" in found.fix


def test_no_flow_schema_is_offered_where_it_would_do_harm_or_nothing(read):
    admin = {"user": {"username": "root", "groups": ["system:masters"]}}
    (master,) = read([one | admin for one in FAULTS["hot-loop: writes"]]).findings
    assert not master.manifest and "system:masters" in master.fix
    for name in ("status-heartbeats: kubelets", "hot-loop: kubernetes, for long"):
        assert not read(FAULTS[name]).findings[0].manifest


def test_what_the_policy_left_out_is_unchecked(read):
    assert {it.kind for it in read(every(1, 3, "app", "get", "pods a/p")).unchecked} == set(KINDS) - {
        "dominant-client"
    }
    only_writes = read(kubelets(2) + owners(2, 1) + creates(2, 1, what="events a/e"))
    assert [it.kind for it in only_writes.unchecked] == list(KINDS[:3])
