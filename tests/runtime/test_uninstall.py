"""`shoal uninstall` takes one operator's marks away, and nothing else."""

import json
import subprocess
import sys

import pytest

from shoal.errors import ShoalError
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.runtime.uninstall.checks import Installs
from shoal.runtime.uninstall.marks import Marks
from shoal.sharding.buckets import bucket_label, owner_label, shorten
from shoal.sharding.records import Record, table_name, to_object
from shoal.sharding.table import Member, ShardingConfig, Table
from tests.manifests.rendering import objects, of_kind
from tests.waiting import eventually

OPERATOR = """
@operator.reconcile(THINGS, owns=["configmaps"], remember=True)
async def thing(thing, ctx):
    await ctx.apply(config_map(thing["metadata"]["name"], a="b"))
    if thing["metadata"]["name"] == "kept":
        await ctx.apply(config_map("") | {"metadata": {"name": operator.name, "namespace": "default"}})

@operator.finalize(THINGS)
async def finalize(thing, ctx): ...
"""


def marks_of(operator):
    labels = [f(operator, "things", by) for f in (bucket_label, owner_label) for by in ("name", "namespace")]
    manager = shorten(f"{operator}.a-controller")
    return {
        "labels": dict.fromkeys(labels, "1"),
        "annotations": {f"{kind}.shoal.dev/{manager}": "x" for kind in ("applied", "reconciled")},
        "finalizers": [f"{operator}.shoal.dev/a-controller"],
    }


NAMES = ["a", "a-b", "ab", *("a" * n for n in (45, 52, 53, 54, 55, 63)), "a" * 62 + "b", "a" * 52 + "-b"]


@pytest.mark.parametrize("known", ["to the table", "to the object"])
def test_only_its_own_marks_go_however_alike_or_long_the_names(known):
    everyone = {name: marks_of(name) for name in NAMES}
    metadata = {
        field: {key: "x" for marks in everyone.values() for key in marks[field]} for field in marks_of("a")
    }
    if known == "to the object":
        metadata["managedFields"] = [{"manager": f"{name}.a-controller"} for name in NAMES]
    for name, own in everyone.items():
        patch = Marks(name, ["things"], ["a-controller"] * (known == "to the table")).removal(metadata)[
            "metadata"
        ]
        assert patch["labels"] == dict.fromkeys(own["labels"])
        assert patch["annotations"] == dict.fromkeys(own["annotations"])
        assert set(metadata["finalizers"]) - set(patch["finalizers"]) == set(own["finalizers"])


def test_a_pod_keeps_a_bucket_label_that_its_workload_may_select_it_by():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    copied, stamped = "bucket.shoal.dev/a.sites", "bucket.shoal.dev/a.pods"
    pod = {"labels": {copied: "1", stamped: "2"}, "ownerReferences": [owner]}
    assert Marks("a", [], []).removal(pod) == {"metadata": {"labels": {stamped: None}}}
    applied = pod | {"managedFields": [{"manager": "a.site", "operation": "Apply"}]}
    assert Marks("a", [], []).removal(applied)["metadata"]["labels"].keys() == {copied, stamped}


def test_it_refuses_until_it_is_safe_and_then_leaves_only_what_is_not_the_operators(world):
    def uninstall(*flags, code=0, kubeconfig=world.plane.kubeconfig):
        command = [sys.executable, "-m", "shoal", "uninstall", world.operator, f"--kubeconfig={kubeconfig}"]
        result = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result.stderr if code else result.stdout

    def state():
        return [world.api.list(kind, world.namespace) for kind in (world.things, "leases", "podtemplates")]

    # Other tests leave broken kinds on the shared server, so keep to these.
    kinds = ["--kind", world.things, "--kind", "configmaps"]
    others = marks_of(f"{world.operator}-2")
    world.create("kept", metadata=others)
    world.create("going")
    replica = world.run(OPERATOR)
    for name in ("kept", "going"):
        mark = f"reconciled.shoal.dev/{world.operator}.thing"
        eventually(lambda: mark in world.get(name)["metadata"].get("annotations", {}))  # noqa: B023
    assert "is still running" in uninstall(code=1)
    replica.process.stop(60)

    hooks = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    world.api.create(
        hooks | {"metadata": {"name": (name := f"{world.operator}.{world.namespace}.shoal.dev")}}
    )
    assert f"kubectl delete validatingwebhookconfigurations/{name}" in uninstall(code=1)
    world.api.delete("validatingwebhookconfigurations", name)

    world.api.delete(world.things, "going")
    before = state()
    assert f"{world.namespace}/going waits for this operator's clean-up" in uninstall(*kinds, code=1)
    assert "going would be deleted without its clean-up" in uninstall(*kinds, "--dry-run", "--skip-cleanup")
    assert state() == before

    # Someone who may not read every kind cleans what they can, and the Leases stay for the next run.
    rules = [{"apiGroups": [world.group, "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]}]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "some"}}
    world.api.create(rbac | {"kind": "Role", "rules": rules})
    subjects = [{"kind": "User", "name": f"{world.operator}:some"}]
    world.api.create(
        rbac | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "some"}, "subjects": subjects}
    )
    some = world.kubeconfig("some", groups=())
    review = {
        "user": subjects[0]["name"],
        "resourceAttributes": {"namespace": world.namespace, "group": world.group},
    }
    review["resourceAttributes"] |= {"resource": "things", "verb": "list"}
    asked = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": review}
    eventually(lambda: world.api.create(asked)["status"]["allowed"])
    here = ["-n", world.namespace, "--watch-namespace", world.namespace]
    said = uninstall(*here, "--skip-cleanup", code=1, kubeconfig=some)
    assert "going is being deleted without its clean-up" in said and "cannot list configmaps" in said
    assert world.table()

    done = json.loads(uninstall(*kinds, "-o", "json"))
    assert f"{world.namespace}/kept" in done["cleaned"]["configmaps"] and done["leases"]
    [kept], leases, anchors = state()
    assert len(done["anchors"]) == 1 and not anchors
    assert world.api.get("configmaps", world.operator, "default")
    del kept["metadata"]["annotations"]["shoal.dev/owner-uids"]  # It stays, with the marks that it seals.
    assert {field: kept["metadata"][field] for field in others} == others and not leases
    child = world.api.get("configmaps", "kept")
    assert child["data"] == {"a": "b"} and not {"labels", "annotations"} & child["metadata"].keys()
    assert "Found nothing" in uninstall(*kinds)
    world.api.patch(world.things, "kept", {"metadata": {"finalizers": None}})


def test_it_does_not_warn_of_the_deprecated_kinds_that_it_searches(plane):
    command = [sys.executable, "-m", "shoal", "uninstall", "absent", f"--kubeconfig={plane.kubeconfig}"]
    result = subprocess.run([*command, "--kind", "endpoints"], capture_output=True, text=True, check=True)
    assert "Found nothing" in result.stdout and not result.stderr


async def test_it_refuses_while_a_replica_has_a_pod_though_it_has_no_lease(bare_world):
    world, api = bare_world, bare_world.api

    async def refusal(home=None, namespaces=()):
        async with Client(load_config(world.plane.kubeconfig)) as client:
            try:
                await Installs(client, world.operator, home, namespaces).check_removable([], print)
            except ShoalError as error:
                return str(error)

    def start(name, labels):
        spec = {"containers": [{"name": "main", "image": "none"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}
        return api.create(pod)["metadata"]["uid"]

    def end(name, phase):
        api.patch("pods", name, {"status": {"phase": phase}}, subresource="status")

    # A pod that is starting is known only by the labels that `shoal manifests` gave it.
    world.write("@operator.reconcile('configmaps')\nasync def each(obj, ctx): ...")
    [workload] = of_kind(objects(world.file, "--only", "workload", "--image", "none"), "Deployment")
    labels = workload["spec"]["template"]["metadata"]["labels"]
    start(
        "another", {key: text.replace(world.operator, f"{world.operator}-2") for key, text in labels.items()}
    )
    assert await refusal() is None
    start("starting", labels)
    assert f"the replica starting in {world.namespace} is still running" in await refusal()
    end("starting", "Failed")
    assert await refusal() is None

    # A StatefulSet's member is known by the table, whatever its labels.
    members = {"set-0": Member("a", 9, pod_uid=start("set-0", {})), "set-1": Member("b", 9, pod_uid="gone")}
    table = Table(ShardingConfig(membership="statefulset", scope=(world.namespace,)), members=members)
    api.create(
        to_object(world.operator, world.namespace, Record(name=table_name(world.operator), body=table))
    )
    assert f"the replica set-0 in {world.namespace} is still running" in await refusal()
    assert "set-0" in await refusal("elsewhere", [world.namespace])
    assert await refusal("elsewhere", ["apart"]) is None
    end("set-0", "Succeeded")
    assert await refusal() is None
