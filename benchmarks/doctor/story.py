"""Who loads etcd on a big cluster, before and after Leases, the watch cache and a split.

    python -m benchmarks.doctor.story [--nodes 1000] [--window 60]

Simulated nodes send heartbeats. A Deployment of two pods a node loses one pod a second for each 1,000
nodes, which the real controllers replace. A controller lists every pod each two seconds, to find the few that
it manages. Shares are what `shoal doctor` reports; the main etcd's own counters stand beside them. It exits with
1 if the machine could not keep up these rates.
"""

import argparse
import asyncio
import json
import os
import re
import ssl
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shoal.kube.client import Client, Query
from shoal.kube.errors import NotFound
from shoal.kube.resources import PODS
from shoal.sandbox.binaries import binary
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.etcd import Etcd
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.waiting import eventually

PODS_PER_NODE = 2
HEARTBEAT_SECONDS, RELIST_SECONDS = 10, 2
CHURN_SECONDS = 1000
"""Each node loses a pod this often, so that the shares depend little on the number of nodes."""
TOLERANCE = 0.1
ETCD_COUNTERS = {
    "puts": "etcd_mvcc_put_total",
    "written": "etcd_debugging_mvcc_total_put_size_in_bytes",
    "sent": "etcd_network_client_grpc_sent_bytes_total",
    "cpu": "process_cpu_seconds_total",
}


def say(line: str) -> None:
    print(time.strftime("%T"), line, file=sys.stderr, flush=True)


def shoal(*arguments: object, allowed: tuple[int, ...] = (0,)) -> dict:
    argv = [sys.executable, "-m", "shoal", *map(str, arguments), "-o", "json"]
    result = subprocess.run(argv, capture_output=True, text=True, check=False)
    if result.returncode not in allowed or not result.stdout:
        sys.exit(f"shoal {arguments[0]} failed: {result.stderr}")
    return json.loads(result.stdout)


@contextmanager
def cluster(nodes: int, heartbeat: str) -> Iterator[ControlPlane]:
    say(f"Starting {nodes} nodes with {heartbeat} heartbeats")
    # The doctor's bytes need the server's object sizes, which by default lag by up to two minutes.
    flags = ["--etcd-count-metric-poll-period=15s"]
    with (
        ControlPlane(
            nodes=nodes, heartbeat=heartbeat, node_timeout=300, apiserver_flags=flags, etcd_tls=True
        ) as plane,
        SyncClient(plane.kubeconfig) as api,
    ):
        pods = PODS_PER_NODE * nodes
        plane.kubectl("create", "deployment", "web", "--image=example.invalid/web", f"--replicas={pods}")
        eventually(
            lambda: api.get("deployments", "web")["status"].get("readyReplicas") == pods, 900, interval=2
        )
        yield plane
        plane.check()


async def every(seconds: float, action, done: Counter) -> None:
    due = time.monotonic()
    while True:
        await action()
        done[action.__name__] += 1
        due += seconds
        await asyncio.sleep(due - time.monotonic())


@contextmanager
def workload(plane: ControlPlane, cached: bool) -> Iterator[Counter]:
    with (
        SyncClient(plane.kubeconfig_for("relister", ["system:masters"])) as relister,
        SyncClient(plane.kubeconfig) as admin,
    ):
        victims: list[str] = []
        controller: Client = relister.client

        async def relist() -> None:
            url = Query(PODS, labels="app=managed").url(resourceVersion="0" if cached else "")
            await controller.call("list", "pods", url)

        async def churn() -> None:
            if not victims:
                pods = [pod["metadata"] for pod in await admin.client.list(PODS, "default")]
                victims.extend(pod["name"] for pod in pods if "deletionTimestamp" not in pod)
            with suppress(NotFound):  # The stage before may have just deleted it.
                await admin.client.delete(PODS, victims.pop())

        done: Counter = Counter()
        tasks = [
            asyncio.run_coroutine_threadsafe(every(RELIST_SECONDS, relist, done), relister.loop),
            asyncio.run_coroutine_threadsafe(
                every(CHURN_SECONDS / len(plane.nodes), churn, done), admin.loop
            ),
        ]
        yield done
        for task in tasks:
            if not task.cancel():
                task.result()


def counters(plane: ControlPlane, done: Counter) -> dict[str, float]:
    etcd = plane.etcd
    tls = ssl.create_default_context(cafile=etcd.ca_file)
    tls.load_cert_chain(*etcd.client_files)
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    with direct.open(f"{etcd.url}/metrics") as answer:
        text = answer.read().decode()
    found = {key: float(re.search(rf"^{name} (\S+)$", text, re.M)[1]) for key, name in ETCD_COUNTERS.items()}
    ticks = Path(f"/proc/{plane.pids['kube-apiserver']}/stat").read_text().rpartition(")")[2].split()[11:13]
    api_cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return found | {
        "api_cpu": api_cpu,
        "relist": done["relist"],
        "churn": done["churn"],
        "time": time.monotonic(),
    }


def measure(plane: ControlPlane, window: int, *, cached: bool) -> tuple[dict[str, str], list[str]]:
    """The table's column, and the rates that were missed."""
    with workload(plane, cached) as done:
        time.sleep(window / 2)  # For start-up work to end, and object sizes to be counted.
        say(f"Measuring for {window} s")
        before = counters(plane, done)
        report = shoal("doctor", "--kubeconfig", plane.kubeconfig, f"--window={window}s", allowed=(0, 1))
        after = counters(plane, done)
    rate = {key: (after[key] - before[key]) / (after["time"] - before["time"]) for key in after}
    load = report["load"]
    beats, resources = load["heartbeats"], load["resources"]
    read = {each["resource"]: each["etcdObjectsRead"]["rate"] for each in resources}
    column = {
        "API requests a second": f"{load['requests']['rate']:.0f}",
        "Heartbeats a second": f"{beats['requests']['rate']:.1f}",
        "Heartbeats' share of requests": f"{beats['requests']['share']:.0%}",
        "Heartbeats' share of etcd writes": f"{beats['etcdWrites']['share']:.0%}",
        "Heartbeats' share of bytes written": f"{beats['etcdBytes']['share']:.0%}",
        "Relists' share of requests": f"{rate['relist'] / load['requests']['rate']:.1%}",
        "Pods listed from etcd a second": f"{read.get('pods', 0):,.0f}",
        "Main etcd: writes a second": f"{rate['puts']:.0f}",
        "Main etcd: kB written a second": f"{rate['written'] / 1e3:,.0f}",
        "Main etcd: kB sent a second": f"{rate['sent'] / 1e3:,.0f}",
        "Main etcd: CPU, cores": f"{rate['cpu']:.2f}",
        "API server: CPU, cores": f"{rate['api_cpu']:.2f}",
    }
    say(json.dumps(column))
    say("Findings: " + (", ".join(finding["kind"] for finding in report["findings"]) or "none"))
    reached = {
        "heartbeats": beats["requests"]["rate"] * HEARTBEAT_SECONDS / len(plane.nodes),
        "relists": rate["relist"] * RELIST_SECONDS,
        "pod deletions": rate["churn"] * CHURN_SECONDS / len(plane.nodes),
    }
    say("Of the intended rates: " + ", ".join(f"{name} {part:.0%}" for name, part in reached.items()))
    # Where deletions are few, the window's edges may cut one off.
    slack = {"pod deletions": CHURN_SECONDS / len(plane.nodes) / window}
    return column, [name for name, part in reached.items() if abs(part - 1) > TOLERANCE + slack.get(name, 0)]


def split(plane: ControlPlane, new: Etcd) -> None:
    old, directory = plane.etcd, plane.directory / "split"
    etcdctl = f"--etcdctl={binary('etcdctl')}"
    certificate, key = old.client_files
    command = [
        *("etcd", "split", "events", "leases", etcdctl, f"--to={new.url}", f"--dir={directory}"),
        *(f"--endpoints={old.url}", f"--cacert={old.ca_file}", f"--cert={certificate}", f"--key={key}"),
    ]
    plan = shoal(*command)
    stopped = time.monotonic()
    plane.stop_apiserver()
    new.restart_from(new.unpack(Path(shoal(*command, "--execute")["snapshot"])))
    verified = shoal("etcd", "verify", etcdctl, f"--dir={directory}")
    plane.start_apiserver(verified["flag"])
    say(
        f"Moved {verified['counts']['verified']:,} keys out of {plan['counts']['databaseBytes'] / 1e6:.0f} MB "
        f"in an outage of {time.monotonic() - stopped:.0f} s; the plan said {plan['outageSeconds']} s"
    )
    # The controllers back off while the server is away, and must be at work again before anything is counted.
    plane.kubectl("create", "deployment", "probe", "--image=example.invalid/probe")
    plane.kubectl("rollout", "status", "deployment/probe", "--timeout=300s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--window", type=int, default=60, help="seconds to measure at each stage")
    options = parser.parse_args()
    if options.nodes < 10 or options.window < 10:
        parser.error("give at least 10 nodes, and a window of at least 10 s")
    stages = {}
    with cluster(options.nodes, "status") as plane:
        stages["Status"] = measure(plane, options.window, cached=False)
    with cluster(options.nodes, "lease") as plane:
        stages["Leases"] = measure(plane, options.window, cached=False)
        stages["Watch cache"] = measure(plane, options.window, cached=True)
        new = plane.etcd.sibling(plane.directory / "second-etcd")
        try:
            split(plane, new)
            stages["Split"] = measure(plane, options.window, cached=True)
        finally:
            new.component.stop()
    print("| | " + " | ".join(stages) + " |\n|---|" + "--:|" * len(stages))
    for row in stages["Status"][0]:
        print(f"| {row} | " + " | ".join(column[row] for column, _ in stages.values()) + " |")
    if missed := [f"{name} at {stage}" for stage, (_, names) in stages.items() for name in names]:
        sys.exit(f"The intended rates were not reached: {', '.join(missed)}")


if __name__ == "__main__":
    main()
