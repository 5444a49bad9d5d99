"""python -m benchmarks.fleet.scheduling: the scheduler's CPU time for 10,000 workloads on 100 clusters.

Workloads take room from each other. It exits 1 if the target is missed, or if a replica is unaccounted for.
The peer does the least that any scheduler must: read the parts, match the selector, and divide evenly.
"""

import random
import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from shoal.fleet.cluster import Cluster
from shoal.fleet.parts import parts_of
from shoal.fleet.scheduling.plan import plan
from shoal.fleet.scheduling.room import summarise
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.workload import Workload
from shoal.names import REGION, ZONE
from shoal.report.text import table

WORKLOADS = 10_000
TARGET_SECONDS = 10
SELECTORS = [
    {},
    {},
    {"matchLabels": {"env": "prod"}},
    {"matchExpressions": [{"key": REGION, "operator": "In", "values": ["r0", "r1"]}]},
]


def cluster(index: int, nodes: int, rng: random.Random) -> Cluster:
    region = f"r{index % 5}"
    labels = {REGION: region, ZONE: f"{region}-{index % 3}", "env": rng.choice(["prod", "prod", "test"])}
    room = summarise(
        {"cpu": rng.randint(0, 32_000), "memory": rng.randint(0, 128) * 1000 << 30, "pods": 80_000}
        for _ in range(rng.randint(nodes // 2, nodes * 3 // 2))
    )
    metadata = {"name": f"c{index}", "labels": labels}
    return msgspec.convert({"metadata": metadata, "status": {"room": msgspec.to_builtins(room)}}, Cluster)


def workload(index: int, clusters: int, rng: random.Random) -> Workload:
    requests = {"cpu": f"{rng.randint(1, 40) * 50}m", "memory": f"{rng.randint(1, 64) * 64}Mi"}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "app"},
        "spec": {
            "template": {"spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]}}
        },
    }
    placement: dict[str, Any] = {
        "clusterSelector": rng.choice(SELECTORS),
        "spread": rng.choice(["zone", "zone", "region", "cluster"]),
    }
    if rng.random() < 0.2:
        first, second = rng.sample(range(clusters), 2)
        placement["clusters"] = [{"name": f"c{first}", "weight": 3}, {"name": f"c{second}", "tier": 1}]
    replicas = rng.choices([1, 2, 3, 6, 12, 50, 300], [20, 20, 20, 15, 15, 9, 1])[0]
    spec = {"replicas": replicas, "placement": placement, "manifests": [deployment]}
    return msgspec.convert({"metadata": {"name": f"w{index}", "namespace": "apps"}, "spec": spec}, Workload)


def evenly(clusters: list[Cluster], workloads: list[Workload]) -> list[dict[str, int]]:
    placements = []
    for item in workloads:
        selector = item.spec.placement.cluster_selector
        names = [c.metadata.name for c in clusters if matches(selector, c.metadata.labels)]
        each, rest = divmod(parts_of(item)[0].replicas, len(names) or 1)
        placements.append({name: each + (index < rest) for index, name in enumerate(names)})
    return placements


def main() -> int:
    rows, missed = [], False
    for title, count, nodes in [("100, roomy", 100, 200), ("100, filling up", 100, 70), ("3", 3, 5000)]:
        rng = random.Random(1)
        clusters = [cluster(index, nodes, rng) for index in range(count)]
        workloads = [workload(index, count, rng) for index in range(WORKLOADS)]
        start = time.process_time()
        evenly(clusters, workloads)
        middle = time.process_time()
        results = [p.schedule for p in plan(clusters, workloads, datetime.now(UTC)).workloads.values()]
        seconds = time.process_time() - middle
        placed, unplaced = sum(sum(r.placement.values()) for r in results), sum(r.unplaced for r in results)
        met = seconds <= TARGET_SECONDS and placed + unplaced == sum(w.spec.replicas or 0 for w in workloads)
        missed |= not met
        times = [f"{seconds:.1f} s", f"{middle - start:.1f} s"]
        rows.append([title, str(placed), str(unplaced), *times, "met" if met else "MISSED"])
    print(table(["CLUSTERS", "PLACED", "UNPLACED", "CPU", "EVEN SPLIT", f"TARGET {TARGET_SECONDS} s"], rows))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
