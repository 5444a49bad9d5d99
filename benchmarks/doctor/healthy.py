"""Whether the doctor stays quiet on a real cluster that is busy and healthy. It exits with 1 on any finding.

    python -m benchmarks.doctor.healthy [--pods 1000] [--minutes 7] [--objects 10000] [--keep DIRECTORY]

One sandbox rolls out a Deployment, runs Jobs as a CI system does, and starts a Shoal operator on objects that
exist already. Each stage is judged by its part of the audit log, and by all its scrapes, and by the middle two.
The whole log is judged too.
"""

import argparse
import asyncio
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.doctor.story import say, shoal
from shoal.kube.client import Client
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.replica_process import ReplicaProcess
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.waiting import eventually
from tests.doctor.faults.healthy import NAMESPACE, ROOT, Accounts, workload

SCRAPE_SECONDS = 30
PIPELINES = 10
STATUS_WRITTEN = re.compile(rb'/sites/(s\d+)/status.*"code":200')


class Run:
    def __init__(self, plane: ControlPlane, api: SyncClient, directory: Path) -> None:
        self.plane, self.api, self.directory = plane, api, directory
        self.accounts = Accounts(plane, api)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Saves the audit log and the scrapes of what happens meanwhile."""
        say(name)
        (folder := self.directory / name).mkdir(parents=True)
        start, done = self.plane.audit_log.read_bytes().rfind(b"\n") + 1, threading.Event()

        def scrape() -> None:
            text = self.api.call("get", "metrics", "/metrics")
            (folder / f"{time.time():.3f}.metrics").write_bytes(text)

        def keep_scraping() -> None:
            while not done.wait(SCRAPE_SECONDS):
                scrape()

        scrape()
        (scraper := threading.Thread(target=keep_scraping, daemon=True)).start()
        yield
        done.set()
        scraper.join()
        scrape()
        (folder / "audit.log").write_bytes(self.plane.audit_log.read_bytes()[start:].rpartition(b"\n")[0])

    def rollout(self, pods: int) -> None:
        with self.stage("rollout"):
            self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}})
            spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
            self.api.create(
                {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
            )
            self.api.create(workload("Deployment", "web", replicas=pods))
            for restart in (False, True):
                if restart:
                    self.plane.kubectl("-n", NAMESPACE, "rollout", "restart", "deployment/web")
                eventually(lambda: self._rolled_out(pods), 1800, interval=5)

    def _rolled_out(self, pods: int) -> bool:
        found = self.api.get("deployments", "web")
        status = found.get("status", {})
        counts = {status.get(it) for it in ("replicas", "updatedReplicas", "readyReplicas")}
        return status.get("observedGeneration") == found["metadata"]["generation"] and counts == {pods}

    def jobs(self, seconds: float) -> None:
        client = self.accounts.client("ci")

        async def pipelines() -> int:
            async with client:
                end = time.monotonic() + seconds
                return sum(await asyncio.gather(*(pipeline(client, n, end) for n in range(PIPELINES))))

        with self.stage("jobs"):
            say(f"{self.api.run(pipelines()):,} Jobs ran")

    def operator(self, objects: int) -> None:
        crd = (ROOT / "examples/sites.yaml").read_text().split("\n---\n")[0]
        self.plane.kubectl("apply", "--server-side", "-f", "-", input=crd)
        self.plane.kubectl("wait", "--for=condition=established", "crd/sites.example.com")
        site = {"apiVersion": "example.com/v1", "kind": "Site", "spec": {"title": "Hello"}}
        say(f"Creating {objects:,} objects")
        self.api.each(lambda client, n: client.create(site | {"metadata": {"name": f"s{n}"}}), range(objects))
        with self.stage("operator"), ExitStack() as stack:
            replicas = [
                stack.enter_context(
                    ReplicaProcess(
                        ROOT / "examples/sites.py",
                        self.accounts.kubeconfig("sites"),
                        name,
                        self.directory / f"{name}.log",
                    )
                )
                for name in ("sites-0", "sites-1")
            ]
            # Lists for progress would be a fault of their own, so the audit log tells it.
            done: set[bytes] = set()
            with self.plane.audit_log.open("rb") as log:
                while len(done) < objects:
                    time.sleep(1)
                    log.seek(max(0, log.tell() - 4096))
                    done.update(STATUS_WRITTEN.findall(log.read()))
                    for replica in replicas:
                        replica.check()


async def pipeline(client: Client, number: int, end: float) -> int:
    """Runs one Job after another, each with a Secret, and looks at it every 3 s. Returns how many."""
    ran = 0
    while time.monotonic() < end:
        metadata = {"name": f"build-{number}-{ran}"}
        pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
        await client.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
        spec = {"ttlSecondsAfterFinished": 30, "template": {"spec": pod}}
        job = await client.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        )
        while not job.get("status", {}).get("succeeded"):
            await asyncio.sleep(3)
            job = await client.get("jobs", metadata["name"])
        await client.delete("secrets", metadata["name"])
        ran += 1
    return ran


def judge(directory: Path) -> int:
    """Prints the findings, and returns how many there are."""
    stages = [it for it in (directory / name for name in ("rollout", "jobs", "operator")) if it.is_dir()]
    sources: dict[str, list[object]] = {
        "whole audit log": ["--audit-log", *(it / "audit.log" for it in stages)]
    }
    for stage in stages:
        scrapes = sorted(stage.glob("*.metrics"))
        sources[f"{stage.name}, audit log"] = ["--audit-log", stage / "audit.log"]
        sources[f"{stage.name}, metrics"] = ["--metrics", *scrapes]
        middle = (len(scrapes) - 1) // 2
        sources[f"{stage.name}, metrics of the middle"] = ["--metrics", *scrapes[middle : middle + 2]]
    findings = 0
    for name, arguments in sources.items():
        report = shoal("doctor", *arguments, allowed=(0, 1))
        size = ""
        if audit := report["audit"]:
            top = report["clients"][0]
            size = f" ({audit['requests']:,} requests in {audit['seconds']:.0f} s, {top['share']:.0%} by {top['user']})"
        print(f"{name}{size}: {len(report['findings'])} findings")
        for finding in report["findings"]:
            print(f"  {finding['kind']}: {finding['summary']}")
            findings += 1
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=7, help="of Jobs; Kubernetes' own bursts get five")
    parser.add_argument("--objects", type=int, default=10_000)
    parser.add_argument(
        "--keep", type=Path, help="where to leave the logs and scrapes; if it exists, only judge them"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = options.keep or Path(name, "run")
        if not directory.exists():
            with (
                ControlPlane(
                    audit=True, nodes=max(3, options.pods // 50), heartbeat="lease", node_timeout=300
                ) as plane,
                SyncClient(plane.kubeconfig, NAMESPACE) as api,
            ):
                run = Run(plane, api, directory)
                run.rollout(options.pods)
                run.jobs(60 * options.minutes)
                run.operator(options.objects)
                plane.check()
        return int(judge(directory) > 0)


if __name__ == "__main__":
    sys.exit(main())
