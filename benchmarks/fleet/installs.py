"""python -m benchmarks.fleet.installs FILE[,OTHER]...: public installs of over 1 MiB, applied unmodified.

Each FILE becomes one Workload on a fleet of two real members. It is applied twice, changed to the release in
OTHER and taken back with an undo, and then its member is drained. After each step the Workload must be Ready,
and a member must have every object with the file's schemas and data. It exits 1 otherwise.
"""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from shoal.fleet import names
from shoal.fleet.hooks import is_hook
from shoal.kube.documents import read_documents
from shoal.kube.resources import Json
from shoal.report.text import table
from shoal.sandbox.fleet import Fleet
from shoal.sandbox.sync_client import SyncClient

PATIENCE = "10m"
ALLOWED = {"fleet.shoal.dev/allow-cluster-wide": "true", "fleet.shoal.dev/allow-namespaces": "*"}


def objects_in(file: Path) -> list[Json]:
    return [each for each in read_documents(file) if isinstance(each, dict)]


def packable(obj: Json) -> object:
    """What `apply` may compress, and so what must come out the same."""
    if obj["kind"] == "CustomResourceDefinition":
        return [version["schema"] for version in obj["spec"]["versions"]]
    return obj.get("data") or {} if obj["kind"] == "ConfigMap" else None


def kib(value: object) -> str:
    return f"{len(json.dumps(value, separators=(',', ':'))) >> 10:,}"


class Trial(ExitStack):
    def __init__(self, fleet: Fleet, name: str) -> None:
        super().__init__()
        self.name, self.kubeconfig = name, fleet.hub.kubeconfig
        self.hub = self.enter_context(SyncClient(self.kubeconfig))
        self.members = {n: self.enter_context(SyncClient(p.kubeconfig)) for n, p in fleet.members.items()}

    def shoal(self, *args: str) -> str:
        command = [sys.executable, "-m", "shoal", "fleet", *args, f"--kubeconfig={self.kubeconfig}"]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def apply(self, file: Path) -> str:
        return self.shoal("apply", "-f", str(file), "--name", self.name, "--prune")

    def workload(self) -> Json:
        return self.hub.get(names.WORKLOADS, self.name, "default")

    def holders(self, file: Path) -> list[str]:
        """The members that run it, once it is Ready and each of them has what the file says."""
        self.shoal("rollout", "status", self.name, "--timeout", PATIENCE)
        holders = [each["name"] for each in self.workload()["status"]["clusters"] if each.get("replicas")]
        for obj in objects_in(file):
            for name in () if is_hook(obj) else holders:
                member, metadata = self.members[name], obj["metadata"]
                resource = member.resource_of(obj)
                namespace = metadata.get("namespace", "default") if resource.namespaced else None
                if packable(member.get(resource, metadata["name"], namespace)) != packable(obj):
                    sys.exit(f"{obj['kind']} {metadata['name']} on {name} differs from {file}")
        return holders or sys.exit(f"no member runs {file}")

    def run(self, file: Path, other: Path | None) -> list[str]:
        self.hub.patch("namespaces", "default", {"metadata": {"annotations": ALLOWED}})
        self.apply(file)
        first, steps = self.holders(file)[0], ["applied"]
        if "unchanged" not in self.apply(file):
            sys.exit(f"applying {file} again changed its Workload")
        if other:
            self.apply(other)
            self.holders(other)
            self.shoal("rollout", "undo", self.name)
            self.holders(file)
            steps += ["changed", "undone"]
        self.shoal("drain", first, "--wait", PATIENCE)
        if first in self.holders(file):
            sys.exit(f"{first} still runs {file} after its drain")
        objects = objects_in(file)
        sizes = kib(objects), kib(self.workload()["spec"])
        return [file.name, str(len(objects)), *sizes, ", ".join([*steps, "drained"])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("installs", nargs="+", metavar="FILE[,OTHER]")
    rows = []
    for install in parser.parse_args().installs:
        file, _, other = install.partition(",")
        # On a busy machine, large CRDs can make a heartbeat late.
        with Fleet(2, hub_flags=["--failover-after", "1h"]) as fleet, Trial(fleet, "install") as trial:
            fleet.wait_until_running()
            rows.append(trial.run(Path(file), Path(other) if other else None))
    print(table(("FILE", "OBJECTS", "JSON, KIB", "STORED, KIB", "READY AFTER IT WAS"), rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
