"""A namespace on one of two real clusters, and the commands that move it."""

import json
import subprocess
import sys
from dataclasses import dataclass

from shoal.gateway.moving.fence import BINDINGS, POLICIES, policy_name
from tests.gateway.rig import CRDS, unique
from tests.waiting import eventually

APIS = {
    "Deployment": "/apis/apps/v1",
    "ReplicaSet": "/apis/apps/v1",
    "StatefulSet": "/apis/apps/v1",
    "ControllerRevision": "/apis/apps/v1",
    "Job": "/apis/batch/v1",
    "RoleBinding": "/apis/rbac.authorization.k8s.io/v1",
    "Widget": "/apis/move.test/v1",
    "Gizmo": "/apis/move.test/v1",
    "Gadget": "/apis/move.test/v1",
}
CONTAINERS = [{"name": "main", "image": "none"}]

# Dies without any clean-up, at the first line of progress that starts so, or after so many writes to objects.
_KILLED = """
import os, runpy, sys, typer
from shoal.gateway.moving.side import Side
at, echo, write, writes = sys.argv.pop(1), typer.echo, Side._write, []
def say(line, **options):
    if line.startswith(at):
        os.kill(os.getpid(), 9)
    echo(line, **options)
async def counted(self, verb, resource, *args):
    answer = await write(self, verb, resource, *args)
    if resource.plural == "widgets":
        writes.append(verb)
        say(f"write {len(writes)}", err=True)
    return answer
typer.echo, Side._write = say, counted
runpy.run_module("shoal", run_name="__main__")
"""


def define(endpoint, kind, schema=None):
    plural = f"{kind.lower()}s"
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    spec = {"group": "move.test", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [version | {"subresources": {"status": {}}}]
    endpoint.ok("POST", CRDS, {"metadata": {"name": f"{plural}.move.test"}, "spec": spec})
    eventually(lambda: any(r["name"] == plural for r in endpoint.get("/apis/move.test/v1")["resources"]))


def owned_by(*owners):
    return [
        {key: owner[key] for key in ("apiVersion", "kind")}
        | {key: owner["metadata"][key] for key in ("name", "uid")}
        for owner in owners
    ]


def uid(obj):
    return obj["metadata"]["uid"]


@dataclass
class View:
    """The namespace as one endpoint shows it."""

    endpoint: object
    namespace: str

    def path(self, kind, name=""):
        path = f"{APIS.get(kind, '/api/v1')}/namespaces/{self.namespace}/{kind.lower().removesuffix('s')}s"
        return f"{path}/{name}" if name else path

    def body(self, kind, name, metadata=None, **rest):
        version = APIS.get(kind, "/api/v1").split("/", 2)[2]
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name} | (metadata or {})} | rest

    def add(self, kind, name, metadata=None, **rest):
        return self.endpoint.ok("POST", self.path(kind), self.body(kind, name, metadata, **rest))

    def get(self, kind, name):
        return self.endpoint.get(self.path(kind, name))

    def patch(self, kind, name, **patch):
        return self.endpoint.ok("PATCH", self.path(kind, name), patch)

    def delete(self, kind, name):
        return self.endpoint.ok("DELETE", self.path(kind, name))

    def items(self, kind, query=""):
        return {obj["metadata"]["name"]: obj for obj in self.endpoint.get(self.path(kind) + query)["items"]}

    def takes_writes(self):
        body = self.body("ConfigMap", "probe")
        return self.endpoint.call("POST", self.path("ConfigMap") + "?dryRun=All", body).status == 201

    def exists(self):
        return self.endpoint.call("GET", f"/api/v1/namespaces/{self.namespace}").status == 200

    def is_fenced(self):
        paths = [kind.path(name=policy_name(self.namespace)) for kind in (POLICIES, BINDINGS)]
        return any(self.endpoint.call("GET", path).status == 200 for path in paths)


class Team:
    """A new namespace at home, which is to move east."""

    def __init__(self, rig):
        self.rig, self.name = rig, unique("team")
        self.directory = rig.directory / self.name
        self.home, self.east = (View(rig.direct[name], self.name) for name in ("home", "east"))
        self.gateway = View(rig.gateway, self.name)
        rig.gateway.ok(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": {"team": "a"}}}
        )
        eventually(lambda: self.home.items("ServiceAccount") and self.home.items("ConfigMap"))

    def command(self, verb, *flags, killed_at=None):
        program = ["-c", _KILLED, killed_at] if killed_at else ["-m", "shoal"]
        where = ["--from=home", "--to=east"] if verb == "move" else []
        common = [f"--dir={self.directory}", f"--kubeconfig={self.rig.clusters}"]
        command = [sys.executable, *program, "namespace", verb, self.name, *where, *common, *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run(self, verb, *flags):
        result = self.command(verb, "--yes", "-ojson", *flags)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    def refused(self, verb, *flags):
        result = self.command(verb, "--yes", "-ojson", *flags)
        assert result.returncode == 1 and result.stdout, result.stdout + result.stderr
        return "\n".join(json.loads(result.stdout)["obstacles"])

    def kill(self, verb, at):
        result = self.command(verb, "--yes", killed_at=at)
        assert result.returncode == -9, result.stdout + result.stderr
