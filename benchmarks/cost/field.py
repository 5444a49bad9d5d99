"""A control plane of its own for each run, with the objects that every contender meets."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from benchmarks.cost.usage import usage
from shoal.errors import ShoalError
from shoal.kube.client import METADATA, Client, Query
from shoal.kube.config.kubeconfig import load_config
from shoal.kube.informer.watch import current_version
from shoal.kube.resources import NAMESPACES, PODS, Json, Resource
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.replica_process import Metrics
from shoal.sharding.admission_policy import stamping_policy
from shoal.sharding.buckets import bucket_label

REPLICA_SETS = Resource("apps", "v1", "replicasets", "ReplicaSet", namespaced=True)
LABEL = bucket_label("bench", "replicasets")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Shape:
    """The work: so many ReplicaSets, each of so many pods."""

    objects: int
    pods: int = 1
    padding: int = 0
    """Bytes added to the pod template, and so to each pod too."""


def name(index: int) -> str:
    return f"web-{index:06d}"


def replica_set(index: int, shape: Shape) -> Json:
    app = {"app": name(index)}
    container: Json = {"name": "web", "image": "example.com/web:1"}
    if shape.padding:
        container["env"] = [{"name": f"V{i}", "value": "x" * 1000} for i in range(shape.padding // 1000)]
    pod = {"metadata": {"labels": app}, "spec": {"containers": [container]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name(index)},
        "spec": {"replicas": shape.pods, "selector": {"matchLabels": app}, "template": pod},
    }


async def each(act: Callable[[_T], Awaitable[object]], items: Iterable[_T], workers: int = 16) -> None:
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            await act(item)

    await asyncio.gather(*(work() for _ in range(workers)))


class Field:
    def __init__(self, plane: ControlPlane, client: Client, shape: Shape) -> None:
        self.plane = plane
        self.client = client
        self.shape = shape

    def kubeconfig(self, user: str) -> Path:
        # This group is exempt from flow control, so nobody is throttled.
        return self.plane.kubeconfig_for(user, ["system:masters"])

    async def fill(self, policy: bool) -> None:
        if policy:
            served = await self.client.resolve("mutatingadmissionpolicies")
            for obj in stamping_policy("bench", LABEL, Query(REPLICA_SETS), (), served.version):
                await self.client.create(obj)
            while LABEL not in (await self._create(0, "?dryRun=All")).decode():
                await asyncio.sleep(0.1)
        await each(self._create, range(self.shape.objects))

    async def _create(self, index: int, query: str = "") -> bytes:
        body = msgspec.json.encode(replica_set(index, self.shape))
        url = REPLICA_SETS.path("default") + query
        return await self.client.call("create", REPLICA_SETS, url, body, accept=METADATA)

    def server_cpu(self) -> float:
        """The API server's and etcd's."""
        return usage(self.plane.pids.values()).cpu

    async def revision(self) -> int:
        """It counts etcd's writes, and is far cheaper to poll than the objects."""
        return int(await current_version(self.client, Query(NAMESPACES)))

    async def wait_for_writes(self, target: int, alive: Callable[[], bool]) -> float:
        """Until etcd has reached the revision `target` and fallen quiet. Returns when its last write was."""
        before, progressed = 0, time.monotonic()
        while True:
            now = await self.revision()
            if now - before > 3:  # More than Leases.
                progressed = time.monotonic()
            elif now >= target and time.monotonic() - progressed > 1.5:
                return progressed
            if not alive() or time.monotonic() - progressed > 180:
                raise ShoalError(f"the controller stopped with {target - now} writes to go")
            before = now
            await asyncio.sleep(0.5)

    async def requests(self) -> Counter[tuple[str, str]]:
        """By resource and verb, as the API server counts them."""
        text = (await self.client.call("get", "metrics", "/metrics", accept="text/plain")).decode()
        rows = (line for line in text.splitlines() if line.startswith("apiserver_request_total{"))
        counts: Counter[tuple[str, str]] = Counter()
        for sample in Metrics("\n".join(rows) + "\n").samples:
            counts[sample.labels["resource"], sample.labels["verb"]] += int(sample.value)
        return counts

    async def check_converged(self) -> None:
        shape, statuses, pods = self.shape, [], []
        await self.client.scan(
            Query(REPLICA_SETS), lambda raw: statuses.append(msgspec.json.decode(raw)["status"])
        )
        await self.client.scan(Query(PODS, metadata_only=True), lambda raw: pods.append(None))
        done = sum(s.get("observedGeneration") == 1 and s["replicas"] == shape.pods for s in statuses)
        if (done, len(pods)) != (shape.objects, shape.objects * shape.pods):
            raise ShoalError(
                f"{done} ReplicaSets have their status and there are {len(pods)} pods, for {shape}"
            )


@asynccontextmanager
async def open_field(shape: Shape, *, policy: bool = False, audit: bool = False) -> AsyncIterator[Field]:
    # The sandbox turns the watch cache off for some kinds, ReplicaSets among them. A cluster does not.
    with ControlPlane(etcd_tls=True, audit=audit, apiserver_flags=["--watch-cache=true"]) as plane:
        async with Client(load_config(plane.kubeconfig), timeout=300) as client:
            field = Field(plane, client, shape)
            await field.fill(policy)
            await asyncio.sleep(2)  # A new server is busy with itself for a moment.
            yield field
