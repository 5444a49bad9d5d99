"""`shoal fleet rollout` and Workloads from Git, against a real hub controller. The test plays the agents."""

import json
from contextlib import ExitStack

import pytest

from shoal.fleet import names, packed, revision
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.commands import manifest, shoal_fleet, workload
from tests.fleet.hub.objects import BROKEN, deployment, image_of, part
from tests.fleet.hub.rig import MEMBERS, Rig, Shop
from tests.fleet.packaging.large import dashboards
from tests.waiting import eventually


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ControlPlane() as plane, SyncClient(plane.kubeconfig) as api, ExitStack() as stack:
        rig = Rig(plane, api, tmp_path_factory.mktemp("hub"), stack)
        rig.start()
        yield rig


@pytest.fixture
def user(shared):
    eventually(lambda: all(shared.cluster(name) == ("running", False) for name in MEMBERS), 90)
    yield User(shared)
    assert "Traceback" not in shared.controllers[0].log


class User(Shop):
    """With only the tenant's role."""

    def __init__(self, rig):
        super().__init__(rig, rig.tenant())
        self.plane = rig.plane
        self.api.create(manifest("ServiceAccount", "user", metadata={"namespace": self.namespace}))
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "shoal-fleet-tenant"}
        subjects = [{"kind": "ServiceAccount", "name": "user", "namespace": self.namespace}]
        binding = ("RoleBinding", "user", "rbac.authorization.k8s.io/v1", {"namespace": self.namespace})
        self.api.create(manifest(*binding, roleRef=role, subjects=subjects))
        self.kubeconfig = self.plane.service_account_kubeconfig(self.namespace, "user")
        with SyncClient(self.kubeconfig) as own:
            eventually(lambda: own.list(names.WORKLOADS, self.namespace) == [])

    def shoal(self, *args, code=0, documents=()):
        result = shoal_fleet(*args, "-n", self.namespace, kubeconfig=self.kubeconfig, documents=documents)
        assert result.code == code, result
        return result.out + result.err

    def files(self, *documents, flags=()):
        self.shoal("apply", "-f", "-", "--name", self.name, *flags, documents=documents)
        return self

    def rollout(self, verb, *flags, code=0):
        return self.shoal("rollout", verb, self.name, *flags, code=code)

    def kubectl(self, *args):
        return self.plane.kubectl("-n", self.namespace, *args)

    def history(self):
        return {each["revision"]: each["images"][0] for each in json.loads(self.rollout("history", "-ojson"))}

    def stored(self):
        return self.api.list(names.REVISIONS, self.namespace)

    def workload(self):
        return self.api.get(names.WORKLOADS, self.name, self.namespace)

    def images(self):
        return {name: image_of(spec) for name, spec in self.has.items() if not spec.deleted}


def test_undo_goes_back_at_the_present_size_and_the_same_files_then_go_forward_again(user):
    login = manifest("Secret", "login", stringData={"password": "hunter2"})
    user.files(part("web", 3), part("api", 3), login).until()
    assert (user.history(), user.stored()) == ({1: "v1"}, [])
    assert "no earlier revision" in user.rollout("undo", code=1)
    assert "successfully rolled out" in user.shoal("rollout", "status", "workload/shop")

    newer = [part("web", 3, BROKEN), part("api", 6), manifest("ConfigMap", "extra")]
    user.files(*newer, flags=["--prune"]).until("RolloutWaiting")
    user.kubectl("scale", "workload/shop", "--replicas=9")
    user.kubectl("annotate", "workload/shop", f"{revision.CAUSE}=try it")
    user.until("RolloutWaiting")
    assert "1 of 3 clusters updated" in user.rollout("status", "--timeout=10ms", code=1)
    eventually(lambda: any(each["spec"].get("cause") == "try it" for each in user.stored()))
    _, first, second = user.rollout("history").splitlines()
    assert ("last good" in first, "current" in second, "try it" in second) == (True, True, True)
    assert "image: v1" in user.rollout("history", "--revision=1")
    assert "Its history has 1, 2" in user.rollout("undo", "--to-revision=7", code=2)
    assert "already at revision 2" in user.rollout("undo", "--to-revision=2")

    spec = user.workload()["spec"]
    user.api.delete("secrets", "login", user.namespace)
    assert "needs the Secret login" in user.rollout("undo", code=2)
    user.api.create(login | {"metadata": {"name": "login", "namespace": user.namespace}})
    assert "configmap/extra pruned (dry run)" in user.rollout("undo", "--dry-run")
    assert user.workload()["spec"] == spec

    assert "Secrets keep their present values: login" in user.rollout("undo")
    assert set(user.until().images().values()) == {"v1"}
    assert (user.status()["readyReplicas"], user.history()) == (9 + 6, {2: BROKEN, 3: "v1"})
    assert "hunter2" not in repr(user.stored())
    assert user.files(*newer, flags=["--prune"]).workload()["spec"] == spec

    user.delete()
    assert user.stored() == []


def test_history_is_bounded_but_keeps_the_last_good_revision_and_no_invalid_one(user):
    user.apply().until()
    for number in range(2, revision.KEPT + 5):
        user.apply(manifests=[deployment(BROKEN, cpu=f"{number}m")]).until("RolloutWaiting")
    assert list(user.history()) == [1, *range(4, revision.KEPT + 5)]

    leaky = manifest("Secret", "login", stringData={"password": "hunter2"})
    user.apply(manifests=[deployment("v2"), leaky]).until("InvalidSpec")
    assert "cannot go on. InvalidSpec" in user.rollout("status", code=1)
    assert "hunter2" not in repr(user.stored()) + user.rollout("history", f"--revision={max(user.history())}")
    user.rollout("undo", "--to-revision=1")
    assert set(user.until().images().values()) == {"v1"}
    assert user.reason("Stalled") == "NotStalled"


def test_a_first_revision_that_no_assignment_holds_whole_is_kept_too(user):
    patch = {"kind": "Deployment", "name": "web", "patch": {"spec": {"paused": None}}}
    overrides = [{"clusters": ["b"], "patches": [patch]}]
    user.apply(overrides=overrides).until().apply("v2").until()
    user.rollout("undo")
    assert user.workload()["spec"]["overrides"] == overrides

    user.name, user.record, user.has = "idle", names.assignment_name(user.namespace, "idle"), {}
    assert user.apply(replicas=0).until().assignments() == {}
    assert user.apply("v2", replicas=0).until().history() == {1: "v1", 2: "v2"}


def test_a_first_revision_that_was_scaled_to_zero_is_copied_from_its_assignments(user):
    user.apply().until().apply(replicas=0).until()
    assert (user.shares(), user.stored()) == (dict.fromkeys(MEMBERS, 0), [])
    assert user.apply("v2", replicas=0).until().history() == {1: "v1", 2: "v2"}


def test_undo_deletes_a_claim_only_when_told_to_and_a_pause_holds_it_back(user):
    user.apply().until()
    user.apply(manifests=[deployment("v2"), manifest("PersistentVolumeClaim", "files")]).until()
    assert "PersistentVolumeClaim files, which may hold data" in user.rollout("undo", code=2)
    generation = user.workload()["metadata"]["generation"]
    assert [user.rollout("pause") for _ in "12"] == [
        "workload/shop paused\n",
        "workload/shop is already paused\n",
    ]
    assert user.workload()["metadata"]["generation"] == generation
    assert "it is paused" in user.rollout("undo", "--prune")
    assert set(user.until("Paused").images().values()) == {"v2"}
    assert "Paused" in user.rollout("status", "--no-watch")
    user.rollout("resume")
    assert set(user.until().images().values()) == {"v1"}


@pytest.mark.parametrize("server_side", [False, True])
def test_the_next_sync_from_git_takes_back_all_of_an_undo(user, tmp_path, server_side):
    def sync(image, **fields):
        (file := tmp_path / "git.json").write_text(
            json.dumps(workload(user.name, manifests=[deployment(image)], **fields))
        )
        user.kubectl("apply", "-f", str(file), f"--server-side={server_side}", "--field-manager=sync")
        return user.until().workload()["spec"]

    user.api.create(manifest("Secret", "login", metadata={"namespace": user.namespace}))
    patch = {"kind": "Deployment", "name": "web", "patch": {"spec": {"minReadySeconds": 5}}}
    old = sync("v1", overrides=[{"patches": [patch]}], secrets=["login"])
    new = sync("v2")
    user.rollout("undo")
    assert user.until().workload()["spec"] == old
    assert sync("v2") == new


def test_a_revision_is_printed_as_it_was_written_and_with_no_secrets_value(user):
    user.files(deployment("v1"), *(dashboards(name, text="panel ") for name in "abc")).until()
    assert packed.FIELD in repr(user.workload()["spec"])
    patch = {"kind": "Secret", "name": "login", "patch": {"stringData": {"password": "hunter2"}}}
    user.api.patch(
        names.WORKLOADS, user.name, {"spec": {"overrides": [{"patches": [patch]}]}}, user.namespace
    )
    shown = user.until().rollout("history", "--revision=2", "-ojson")
    assert json.loads(shown)["manifests"][1] == dashboards("a", text="panel ") and "hunter2" not in shown


def test_a_move_finds_large_last_good_manifests_in_the_history(user):
    def on(zone, image):
        large = manifest("ConfigMap", "large", data={"text": "x" * (300 << 10)})
        placement = {"clusters": [{"name": name, "max": 0} for name in MEMBERS if name != zone]}
        return user.apply(manifests=[deployment(image), large], placement=placement)

    on("a", "v1").until()
    assert on("a", BROKEN).until("NotReady").images() == {"a": BROKEN}
    on("b", BROKEN)
    eventually(lambda: "b" in user.assignments())
    assert image_of(user.assignments()["b"].spec) == "v1"


def test_a_history_that_cannot_be_written_holds_up_no_change(user):
    hard = {f"count/{names.REVISIONS}": "0"}
    quota = manifest("ResourceQuota", "none", metadata={"namespace": user.namespace}, spec={"hard": hard})
    quota = user.api.create(quota)
    user.api.patch(
        "resourcequotas",
        "none",
        {"status": {"hard": hard, "used": hard}},
        user.namespace,
        subresource="status",
    )
    user.apply().until()
    assert set(user.apply("v2").until().images().values()) == {"v2"}
    eventually(
        lambda: "HistoryNotKept" in [each["reason"] for each in user.api.list("events", user.namespace)]
    )
