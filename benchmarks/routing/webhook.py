"""How long the routing webhook takes to answer over HTTPS, beside a handler that does nothing.

    python benchmarks/routing/webhook.py

Both are real replicas on a real API server. Each request is a pod change in a different Service, with its own
demand, so no answer comes from a cache. Requests go to the two in turn, on kept connections, as the server's do.
"""

import argparse
import base64
import copy
import http.client
import json
import random
import ssl
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from shoal.process.tether import spawn
from shoal.routing.controller.brief import BRIEF, Brief
from shoal.routing.controller.hinting import add_hints
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.waiting import eventually

TARGET_MS = 10.0
WARM_UP = 30
IDLE = """
import shoal

operator = shoal.Operator("idle")

@operator.mutate("endpointslices", on_failure="allow", timeout=1)
async def nothing(slice, request):
    pass
"""


def endpoint(number: int, zone: str) -> dict:
    target = {
        "kind": "Pod",
        "namespace": "shop",
        "name": f"web-5d8f7c9b64-{number:05}",
        "uid": f"{number:036}",
    }
    return {
        "addresses": [f"198.18.40.{number}"],
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "targetRef": target,
        "nodeName": f"node-{number}",
        "zone": zone,
    }


def review(chance: random.Random, size: int, zone_count: int, by_node: bool) -> bytes:
    """Kubernetes adds the last of `size` endpoints to a slice that has hints."""
    zones = [f"zone-{i}" for i in range(zone_count)]
    endpoints = [endpoint(i, chance.choice(zones)) for i in range(size)]
    if by_node:
        nodes = [(e["zone"], e["nodeName"]) for e in endpoints] + [(z, f"spare-{z}") for z in zones]
        demand = [(zone, "", node, chance.choice([1, 1, 2])) for zone, node in nodes]
    else:
        demand = [(zone, "", "", chance.randint(20, 45)) for zone in zones]
    brief = Brief(format=1, limit=0.2, demand=tuple(demand), by_node=by_node)
    metadata = {"name": "web-abcde", "namespace": "shop", "annotations": {BRIEF: brief.text()}}
    head = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata,
        "addressType": "IPv4",
    }
    old = head | {"endpoints": copy.deepcopy(endpoints[:-1])}
    add_hints(old, None)
    request = {"uid": "1", "operation": "UPDATE", "namespace": "shop", "name": "web-abcde"}
    request |= {
        "userInfo": {"username": "kubernetes"},
        "object": head | {"endpoints": endpoints},
        "oldObject": old,
    }
    return json.dumps({"request": request}).encode()


class Hook:
    def __init__(self, stack: ExitStack, plane: ControlPlane, operator: str, *command: str) -> None:
        flags = ["--kubeconfig", str(plane.kubeconfig), "--webhook-url", "self", "--log-level", "warning"]
        stack.enter_context(
            spawn([sys.executable, "-m", "shoal", *command, *flags], stdin=subprocess.DEVNULL)
        )
        with SyncClient(plane.kubeconfig) as api:
            labels = f"shoal.dev/operator={operator}"
            (found,) = eventually(lambda: api.list("mutatingwebhookconfigurations", labels=labels), 60)
        config = found["webhooks"][0]["clientConfig"]
        url = urlsplit(config["url"])
        tls = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
        self._connection, self._path = http.client.HTTPSConnection(url.netloc, context=tls), url.path

    def ask(self, body: bytes) -> tuple[float, dict]:
        """Milliseconds, and the response."""
        started = time.perf_counter()
        self._connection.request("POST", self._path, body, {"Content-Type": "application/json"})
        answer = self._connection.getresponse().read()
        return (time.perf_counter() - started) * 1000, json.loads(answer)["response"]

    def reconnect(self) -> None:
        """The server may have closed the connection while the requests were made up."""
        self._connection.close()


def figures(times: list[float]) -> tuple[float, float]:
    measured = times[WARM_UP:]
    return statistics.median(measured), statistics.quantiles(measured, n=100)[98]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=1000, help="for each row")
    count = parser.parse_args().requests
    chance, missed = random.Random(1), False
    rows = [(size, 3, False) for size in (4, 11, 30, 100)] + [(30, 6, False), (100, 6, False)]
    rows += [(11, 3, True), (100, 3, True)]
    with ControlPlane(etcd_tls=True) as plane, ExitStack() as stack:
        idle_file = Path(plane.directory, "idle.py")
        idle_file.write_text(IDLE)
        shoal = Hook(stack, plane, "shoal-routing", "route", "controller", "--apply")
        idle = Hook(stack, plane, "idle", "run", str(idle_file))
        print("endpoints  zones  prefer   Shoal p50    p99   do-nothing p50    p99  (ms)")
        for size, zones, by_node in rows:
            bodies = [review(chance, size, zones, by_node) for _ in range(count + WARM_UP)]
            times: dict[Hook, list[float]] = {shoal: [], idle: []}
            for hook in times:
                hook.reconnect()
            for body in bodies:
                for hook, taken in times.items():
                    milliseconds, response = hook.ask(body)
                    assert ("patch" in response) == (hook is shoal), response
                    taken.append(milliseconds)
            ours, theirs = figures(times[shoal]), figures(times[idle])
            missed |= ours[1] > TARGET_MS
            print(
                f"{size:9} {zones:6}  {'node' if by_node else 'zone':6} {ours[0]:11.2f} {ours[1]:6.2f}"
                f" {theirs[0]:16.2f} {theirs[1]:6.2f}{'  over the target' if ours[1] > TARGET_MS else ''}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
