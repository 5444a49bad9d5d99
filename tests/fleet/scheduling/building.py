"""Short ways to write Clusters and Workloads."""

from datetime import UTC, datetime

import msgspec

from shoal.fleet.cluster import Cluster
from shoal.fleet.scheduling.records import Held
from shoal.fleet.scheduling.schedule import schedule
from shoal.fleet.scheduling.sites import site_of
from shoal.fleet.workload import Workload
from shoal.names import REGION, ZONE

NOW = datetime(2030, 1, 1, tzinfo=UTC)
APP = "Deployment/web/app"


def cluster(name, zone=None, region=None, fits=None, status=(), labels=(), **spec):
    labels = {key: value for key, value in {ZONE: zone, REGION: region, **dict(labels)}.items() if value}
    status = dict(status)
    if fits is not None:
        status["room"] = [{"nodes": fits, "free": {"pods": "1"}}]
    manifest = {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status or None}
    return msgspec.convert(manifest, Cluster)


def site(name, *args, **fields):
    return site_of(cluster(name, *args, **fields))


def deployment(name="app", kind="Deployment", replicas=None, **requests):
    pod = {"containers": [{"name": "app", "resources": {"requests": requests}}]}
    spec = {"replicas": replicas, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def autoscaler(least, most):
    spec = {
        "scaleTargetRef": {"kind": "Deployment", "name": "app"},
        "minReplicas": least,
        "maxReplicas": most,
    }
    kind = "HorizontalPodAutoscaler"
    return {"apiVersion": "autoscaling/v2", "kind": kind, "metadata": {"name": "app"}, "spec": spec}


def budget(app="app", **bound):
    spec = {"selector": {"matchLabels": {"app": app}}, **bound}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "app"},
        "spec": spec,
    }


def workload(replicas, *manifests, name="shop", **placement):
    spec = {"replicas": replicas, "placement": placement, "manifests": list(manifests) or [deployment()]}
    return msgspec.convert({"metadata": {"name": name, "namespace": "web"}, "spec": spec}, Workload)


def holding(key=APP, **held):
    return {name: {key: Held(here) if isinstance(here, int) else here} for name, here in held.items()}


def place(item, sites, **held):
    return schedule(item, sites, holding(**held))


def settled(result):
    return {
        name: {share.part: Held(share.replicas) for share in allotment.shares}
        for name, allotment in result.clusters.items()
    }
