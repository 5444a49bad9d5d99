"""Whole chaos runs: a sound operator passes, and one that breaks the promise is caught."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from shoal.kube.resources import PODS

EXAMPLES = Path(__file__).parents[2] / "examples"
SITES = [EXAMPLES / "sites.py", "-f", EXAMPLES / "sites.yaml"]

BROKEN_HANDOVER = """
import asyncio, os, pathlib, threading, time, shoal
from shoal.runtime.context.primary import Primary
from shoal.runtime.manager import Manager
from shoal.sharding.gate import Gate

Gate.busy = lambda self: set()
Gate.check = lambda self, bucket, epoch: None
Primary.guard = lambda self: None
leaving = threading.Event()

async def outlast_the_handover(self, member):
    # A process that exited at once would take its reconciles with it, and nothing would overlap.
    leaving.set()
    while any(controller.running for controller in self.controllers):
        await asyncio.sleep(0.1)
    return True

Manager._leave = outlast_the_handover
operator = shoal.Operator("sites")
print("this must not end up in the JSON")

@operator.reconcile("sites.example.com")
def site(site, ctx):
    name, me = site["metadata"]["name"], str(os.getpid())
    last_worker = pathlib.Path(name + ".pid")
    last_worker.write_text(me)
    time.sleep(1)
    while leaving.is_set() and last_worker.read_text() == me:
        ctx.client.get("sites", name)  # Raises if the object was deleted, and so gets no other worker.
        time.sleep(0.2)
    ctx.client.patch("sites", name, {"status": {}}, subresource="status")
    return shoal.Requeue(after=0.01)
"""

DROPPED_EVENTS = """
import shoal
from shoal.sharding.bucket_reflector import BucketReflector

handle = BucketReflector._handle
BucketReflector._handle = lambda self, change, *event: change == "MODIFIED" or handle(self, change, *event)
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com")
async def site(site, ctx): ...
"""

NEVER_REJOINS = """
import shoal
from shoal.sharding.protocol import Protocol

stop = Protocol._stop

def stop_for_good(self, *why):
    stop(self, *why)
    self._take_part = lambda table, now: table

Protocol._stop = stop_for_good
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com")
async def site(site, ctx): ...
"""

ALWAYS_FAILS = """
import time, shoal
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com")
async def crashes(site, ctx): raise KeyError("title")

@operator.reconcile("sites.example.com")
def refuses(site, ctx): raise shoal.PermanentError("no such plan")

@operator.reconcile("sites.example.com")
async def retries(site, ctx): raise shoal.RetryError("not yet", after=0.5)

@operator.reconcile("sites.example.com")
async def misreturns(site, ctx): return True

@operator.reconcile("sites.example.com", timeout=0.1)
def dawdles(site, ctx): time.sleep(0.2)

@operator.reconcile("sites.example.com")
async def requeues(site, ctx): return shoal.Requeue(after=0.5)
"""

# Its child is tracked. PASSIVE has one with an owner reference.
NEVER_REMAKES = """
import pathlib, shoal
from shoal.kube.client import Client

call = Client.call

def once(self, verb, subject, url, *more, **options):
    if "/configmaps/" in url and "fieldManager=sites.site" in url:
        made = pathlib.Path(str(subject))
        url += "&dryRun=All" if made.exists() else ""
        made.touch()
    return call(self, verb, subject, url, *more, **options)

Client.call = once
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com", owns=["configmaps"])
async def site(site, ctx):
    metadata = {"name": site["metadata"]["name"], "namespace": "kube-public"}
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
"""

# It never puts a label back itself, and replacing an object's labels takes that out of its selector.
PASSIVE = """
import shoal
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com", owns=["configmaps"], labels="!replaced-by")
async def page(site, ctx):
    name = site["metadata"]["name"]
    found = await ctx.client.list("configmaps", "default", fields=f"metadata.name={name}")
    if not found or found[0]["metadata"]["ownerReferences"][0]["uid"] != site["metadata"]["uid"]:
        await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})

@operator.finalize("sites.example.com")
async def clean(site, ctx): ...
"""

CHOOSY = """
import shoal
operator = shoal.Operator("sites")

@operator.reconcile("sites.example.com", owns=["configmaps"], when=shoal.generation_changed)
def page(site, ctx):
    ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": site["metadata"]["name"]}})

@operator.finalize("sites.example.com")
async def clean(site, ctx):
    await ctx.delete("configmaps", site["metadata"]["name"])

@operator.reconcile("sites.example.com", labels={"tier": "none"})
async def unused(site, ctx): ...
"""

DAEMONS = """
import shoal
operator = shoal.Operator("sites")

@operator.daemon("sites.example.com")
async def follow(site, ctx):
    await ctx.sleep("1h")

@operator.daemon("sites.example.com", only=lambda site: site["metadata"]["name"].startswith("shop"))
def on_a_thread(site, ctx):
    ctx.sleep("1h")

@operator.timer("sites.example.com", every=2)
async def poll(site, ctx): ...

@operator.timer("sites.example.com", every="1h")
async def rare(site, ctx): ...
"""

NEVER_RESUMES = """
from shoal.runtime.controller.controller import Controller
from shoal.runtime.controller.timers import TimerController

TimerController._schedule = lambda self, *turn, **more: None
Controller._enqueue = Controller._gained = lambda self, key, when=0: None
"""


def chaos(directory, *arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}
    return subprocess.run(
        [sys.executable, "-m", "shoal", "chaos", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=directory,
        env=env | {"KUBECONFIG": str(directory / "no-kubeconfig")},
    )


def judged(directory, source, *flags, code):
    (directory / "op.py").write_text(source)
    done = chaos(directory, "op.py", *SITES[1:], "--seed=1", "--replicas=2", "-o", "json", *flags)
    assert done.returncode == code and done.stdout, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_example_keeps_the_promise(tmp_path):
    kinds = {"sigkill", "sigstop", "partition", "delay", "delete-table", "etcd-restore"}
    flags = ["--only", ",".join(kinds), "--faults=6", "--handovers=21", "--objects=80", "--report=run.html"]
    result = judged(tmp_path, SITES[0].read_text(), *flags, "--logs=logs", code=0)
    assert result["violations"] == [] and {fault["kind"] for fault in result["faults"]} == kinds
    checked = result["checked"]
    assert checked["handovers"] > 20 and checked["writes"] > 80
    # A reconcile that an outage fails three times records an Event. Every other write must be judged.
    audit = (tmp_path / "logs" / "audit.log").read_text().split("\n")
    assert checked["unjudgedWrites"] == sum("shoal-chaos:" in e and '"resource":"events"' in e for e in audit)
    assert result["stall"]["max"] > 3
    assert f"No violation in {len(result['faults'])} faults" in (tmp_path / "run.html").read_text()


def test_promise_outlasts_tampering_throttling_and_a_second_install(tmp_path):
    kinds = {"throttle", "strip-labels", "false-labels", "lose-child", "replace-labels"}
    kinds |= {"deep-object", "second-install"}
    flags = ["--only", ",".join(kinds), "--faults=7", "--objects=12", "--logs=logs", "--report=run.html"]
    result = judged(tmp_path, PASSIVE, *flags, code=0)
    assert {fault["kind"] for fault in result["faults"]} == kinds
    assert not any("crashed" in note for note in result["notes"])
    events = [json.loads(line) for line in (tmp_path / "logs" / "audit.log").read_text().split("\n")[:-1]]
    replicas = [event for event in events if event["user"].get("username", "").startswith("shoal-chaos:")]
    assert any(e["responseStatus"]["code"] == 429 and "/leases/" in e["requestURI"] for e in replicas)
    [second] = (tmp_path / "logs").glob("replica-*-second-*.log")
    assert "waiting: " in second.read_text()


def test_predicates_selectors_and_finalizers_raise_no_false_alarm(tmp_path):
    flags = ["--only=sigterm", "--faults=1", "--objects=15", "--membership=leader", "--filter=client"]
    # One change of leader moves each object once, so this also shows that a run goes on for its evidence.
    result = judged(tmp_path, CHOOSY, *flags, "--handovers=16", code=0)
    assert len(result["faults"]) >= 2 and result["checked"]["handovers"] >= 16
    assert result["checked"]["changes"] > 30
    assert 'No sample is one for the controller "unused".' in result["notes"]


def test_daemons_and_timers_never_run_twice_at_once_and_none_goes_missing(tmp_path):
    flags = ["--only=sigkill,sigterm,sigstop,strip-labels", "--faults=4", "--objects=16"]
    result = judged(tmp_path, DAEMONS, *flags, code=0)
    assert result["checked"]["handovers"] > 8
    assert any('"rare" is not waited for' in note for note in result["notes"])


def test_daemons_and_timers_that_go_missing_are_caught(tmp_path):
    flags = ["--only=deep-object", "--faults=1", "--objects=6", "--settle=4s", "--replicas=1", "--lease=5s"]
    found = judged(tmp_path, DAEMONS + NEVER_RESUMES, *flags, "--handovers=0", code=1)["violationCounts"]
    assert {"missing-daemon", "missing-timer"} <= found.keys()


def test_broken_handover_is_caught(tmp_path):
    flags = ["--only=rolling-restart", "--faults=1", "--handovers=8", "--objects=16", "--report=run.html"]
    result = judged(tmp_path, BROKEN_HANDOVER, *flags, code=1)
    assert {"overlap", "late-write"} <= {violation["kind"] for violation in result["violations"]}
    assert result["violations"][0]["message"] in (tmp_path / "run.html").read_text()


def test_replica_that_does_not_come_back_is_caught(tmp_path):
    flags = ["--only=delete-lease", "--faults=1", "--objects=10", "--settle=4s"]
    assert "not-recovered" in judged(tmp_path, NEVER_REJOINS, *flags, code=1)["violationCounts"]


def test_dropped_events_are_caught(tmp_path):
    flags = ["--only=deep-object", "--faults=1", "--objects=10", "--settle=4s", "--lease=5s"]
    assert judged(tmp_path, DROPPED_EVENTS, *flags, code=1)["violationCounts"].keys() == {"unreconciled"}


def test_reconciles_that_do_not_succeed_are_caught_and_their_errors_named(tmp_path):
    flags = ["--only=deep-object", "--faults=1", "--objects=4", "--settle=9s", "--replicas=1", "--lease=5s"]
    result = judged(tmp_path, ALWAYS_FAILS, *flags, code=1)
    assert {v["message"] for v in result["violations"] if v["kind"] == "failing"} == {
        "crashes did not succeed: KeyError: 'title'",
        "refuses did not succeed: PermanentError: no such plan",
        "retries did not succeed: RetryError: not yet",
        "misreturns did not succeed: PermanentError: a reconciler returns None or shoal.Requeue(after=...), not bool",
        "dawdles did not succeed: it timed out after 0.1s",
    }


def test_child_that_is_not_made_again_is_caught(tmp_path):
    flags = ["--only=lose-child", "--faults=1", "--objects=20", "--settle=2s", "--replicas=1"]
    assert "missing-child" in judged(tmp_path, NEVER_REMAKES, *flags, code=1)["violationCounts"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (SITES[:1], "shoal chaos FILE -f MANIFESTS"),
        (["missing.py", *SITES[1:]], "missing.py does not exist"),
        ([SITES[0], "-f", "missing.yaml"], "cannot read missing.yaml"),
        ([*SITES, "--only=meteor"], "no fault is called 'meteor'"),
        ([*SITES, "--duration=0s"], "--duration must be more than 0s"),
        ([*SITES, "--report=no/such.html"], "--report: cannot write"),
        ([*SITES, "--context=prod"], "are for --deployed"),
        (["--deployed=sites", "-n", "web"], "give both --context and -n"),
        (["--deployed=sites", "--context=prod"], "give both --context and -n"),
        ([SITES[0], "--deployed=sites"], "FILE is for a sandbox run"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, arguments, expected):
    done = chaos(tmp_path, *arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and expected in line


def make_pod(world, name, controlled=True):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1", "controller": True}
    metadata = {"name": name, "ownerReferences": [owner] if controlled else []}
    spec = {"nodeName": "node", "containers": [{"name": "c", "image": "none"}]}
    world.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


@contextmanager
def kubelet(world, replicas, *, replace):
    """Stops the process of each pod that is being deleted, and yields those pods."""
    deleted, done = [], threading.Event()

    def run():
        while not done.wait(0.1):
            for pod in world.api.list(PODS, world.namespace):
                name = pod["metadata"]["name"]
                if "deletionTimestamp" in pod["metadata"] and name in replicas:
                    deleted.append(pod["metadata"])
                    replicas.pop(name).process.stop()
                    if replace:
                        make_pod(world, name + "x")
                        replicas[name + "x"] = world.start(name + "x")

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield deleted
    finally:
        done.set()
        thread.join()


def test_deployed_mode_deletes_only_members_and_only_while_they_recover(world, tmp_path):
    def run(*flags):
        context = world.plane.kubectl("config", "current-context").strip()
        cluster = ["--kubeconfig", world.plane.kubeconfig, "--context", context, "-n", world.namespace]
        return chaos(tmp_path, "--deployed", world.operator, *cluster, "-o", "json", *flags)

    make_pod(world, "bystander")
    make_pod(world, "bare", controlled=False)
    replicas = {name: world.start(name) for name in ("a", "bare")}
    world.balanced("a", "bare")
    refused = run()
    assert refused.returncode == 1 and "nothing to delete" in refused.stderr

    make_pod(world, "a")
    with kubelet(world, replicas, replace=True) as deleted:
        done = run("--faults=2", "--report=run.html")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [fault["target"] for fault in result["faults"]] == ["a", "ax"] and result["stall"]["count"] == 2
    assert [pod["deletionGracePeriodSeconds"] for pod in deleted] == [30, 30]
    assert "cannot be seen" in result["notes"][0]

    # With no kubelet, the pod never stops and its buckets never move.
    stuck = run("--faults=5", "--settle=1s")
    [violation] = json.loads(stuck.stdout)["violations"]
    assert stuck.returncode == 1 and "128 of its buckets have no new owner" in violation["message"]
    pods = world.api.list(PODS, world.namespace)
    assert {p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]} == {
        "bare",
        "bystander",
    }
