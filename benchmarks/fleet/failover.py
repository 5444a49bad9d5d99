"""python -m benchmarks.fleet.failover: from killing a member, or a zone of two, to its replicas ready elsewhere.

A real hub and three real members run at default settings. Each kill comes just after a heartbeat, which is
the worst moment. The time ends when the survivors' own API servers show every replica ready. Simulated pods
start at once, so real ones add their start-up time. It exits 1 if the target is missed.
"""

import argparse
import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from shoal.fleet import names
from shoal.kube.resources import LEASES, Json
from shoal.report.text import table
from shoal.sandbox.fleet import Fleet
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.waiting import eventually

TARGET_SECONDS = 60
REPLICAS = 12
ZONES = ["zone-a", "zone-a", "zone-b"]
LOSSES = {"a member": ["member-1"], "a zone of two members": ["member-1", "member-2"]}
PATIENCE = 3 * TARGET_SECONDS


def workload(name: str) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Workload",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": REPLICAS, "manifests": [deployment]},
    }


def ready_on(members: Sequence[SyncClient]) -> int:
    found = (each for member in members for each in member.list("deployments", "default"))
    return sum(each["status"].get("readyReplicas", 0) for each in found)


def measure(victims: Sequence[str], workloads: int) -> tuple[int, float]:
    """The replicas that were lost, and the seconds until they were ready again."""
    with (
        Fleet(3, zones=ZONES, hub_options={"etcd_tls": True}, member_options={"etcd_tls": True}) as fleet,
        ExitStack() as stack,
    ):
        hub = stack.enter_context(SyncClient(fleet.hub.kubeconfig))
        members = {name: stack.enter_context(SyncClient(p.kubeconfig)) for name, p in fleet.members.items()}
        survivors = [member for name, member in members.items() if name not in victims]
        total = workloads * REPLICAS
        fleet.wait_until_running()
        for index in range(workloads):
            hub.create(workload(f"web-{index}"))
        eventually(lambda: ready_on(list(members.values())) == total, PATIENCE, interval=0.25)
        lost = total - ready_on(survivors)
        if not lost:
            sys.exit(f"nothing was placed on {', '.join(victims)}, so there is nothing to measure")

        def heartbeat() -> str:
            lease = hub.get(LEASES, names.HEARTBEAT, names.member_namespace(victims[0]))
            return str(lease["spec"]["renewTime"])

        last = heartbeat()
        eventually(lambda: heartbeat() != last, PATIENCE)
        killed = time.monotonic()
        fleet.kill(*victims)
        try:
            eventually(lambda: ready_on(survivors) >= total, PATIENCE, interval=0.25)
        except AssertionError:
            return lost, math.inf
        return lost, time.monotonic() - killed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # One member's two nodes hold 220 pods.
    parser.add_argument("--workloads", type=int, default=10, choices=range(1, 16), metavar="1..15")
    workloads = parser.parse_args().workloads
    rows, missed = [], False
    for title, victims in LOSSES.items():
        lost, seconds = measure(victims, workloads)
        met = seconds <= TARGET_SECONDS
        missed |= not met
        took = f"{seconds:.1f} s" if math.isfinite(seconds) else f"not in {PATIENCE} s"
        rows.append([title, f"{lost} of {workloads * REPLICAS}", took, "met" if met else "MISSED"])
    print(table(["KILLED", "REPLICAS LOST", "READY ELSEWHERE", f"TARGET {TARGET_SECONDS} s"], rows))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
