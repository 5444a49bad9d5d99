"""A namespace on one of two real clusters, and the commands that move it."""

import json
import subprocess
import sys
from contextlib import contextmanager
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
HELD = {"finalizers": ["move.test/tear-down"]}

# Waits for its input to end at the first line of progress that starts so. It adds lines for what has none.
_PAUSING = """
import runpy, sys, typer
from shoal.gateway.following.switching import Gateways
from shoal.gateway.moving.side import Side
at, echo, write, switch, writes = sys.argv.pop(1), typer.echo, Side._write, Gateways.switch, []
def say(line, **options):
    if line.startswith(at) and not sys.stdin.closed:
        print("paused", flush=True)
        sys.stdin.read()
        sys.stdin.close()
    echo(line, **options)
async def counted(self, verb, resource, *args):
    answer = await write(self, verb, resource, *args)
    if resource.plural == "widgets":
        writes.append(verb)
        say(f"write {len(writes)}", err=True)
    return answer
async def switched(*args):
    warnings = await switch(*args)
    say("switched", err=True)
    return warnings
typer.echo, Side._write, Gateways.switch = say, counted, switched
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

    def _arguments(self, verb, *flags):
        where = ["--from=home", "--to=east"] if verb == "move" else []
        common = [f"--dir={self.directory}", f"--kubeconfig={self.rig.clusters}"]
        return ["namespace", verb, self.name, *where, *common, *flags]

    def command(self, verb, *flags):
        command = [sys.executable, "-m", "shoal", *self._arguments(verb, *flags)]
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

    @contextmanager
    def paused(self, verb, at, *flags):
        """The process, which goes on with `communicate`. Otherwise it is killed where it stands."""
        command = [sys.executable, "-c", _PAUSING, at, *self._arguments(verb, "--yes", *flags)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as process:
            try:
                assert (line := process.stdout.readline()) == "paused\n", (at, line, *process.communicate())
                yield process
            finally:
                process.kill()

    def kill(self, verb, at, *flags):
        with self.paused(verb, at, *flags):
            pass


def add_widgets(view):
    """Two that own each other, with finalizers and a status, and a ConfigMap that one owns."""
    first = view.add("Widget", "first", HELD, spec={"size": 0})
    second = view.add("Widget", "second", HELD | {"ownerReferences": owned_by(first)}, spec={"size": 2})
    view.patch("Widget", "first", metadata={"ownerReferences": owned_by(second)}, spec={"size": 1})
    view.patch("Widget", "first/status", status={"observedGeneration": 2, "outside": f"db-{uid(first)}"})
    view.patch("Widget", "second/status", status={"observedGeneration": 0})
    view.add(
        "ConfigMap",
        "child",
        {"ownerReferences": owned_by(second), "labels": {"of": uid(second)}},
        data={"a": "b"},
    )


def contents(view):
    """What `add_widgets` made, with each uid of a Widget as its name."""
    objects = [*view.items("Widget").values(), view.get("ConfigMap", "child")]
    names = {f'"{uid(obj)}': obj["metadata"]["name"] for obj in objects}
    for obj in objects:
        metadata = obj["metadata"]
        if "observedGeneration" in obj.get("status", ()):
            obj["status"]["observedGeneration"] = (
                obj["status"]["observedGeneration"] == metadata["generation"]
            )
        metadata["managedFields"] = sorted(
            json.dumps(entry | {"time": ""}) for entry in metadata["managedFields"]
        )
        for key in ("resourceVersion", "creationTimestamp", "generation"):
            metadata.pop(key, None)
    text = json.dumps(objects, sort_keys=True)
    for old, name in names.items():
        text = text.replace(old, f'"{name}')
    return json.loads(text)
