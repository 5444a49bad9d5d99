"""The agent between a real hub and a real member. No hub controller runs: the tests write the Assignments."""

import base64
import hashlib
import json
import os
import signal
import sys
import time
import uuid
from datetime import datetime

import msgspec
import pytest

from shoal.fleet import names
from shoal.fleet.agent.objects import DIGEST, OWNER, field_manager
from shoal.fleet.agent.repairs import MOST
from shoal.fleet.assignment import Progress, SecretCopy, Share
from shoal.fleet.cluster import Room
from shoal.fleet.dividing import DIVIDE
from shoal.fleet.scheduling.room import fit, nodes_of
from shoal.process.tether import spawn
from shoal.sandbox.nodes.reports import BEHAVIOUR
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.agent.examples import (
    annotated,
    autoscaler,
    claim,
    config_map,
    definition,
    deployment,
    job,
    manifest,
)
from tests.fleet.agent.rig import FLAGS, HOME, MEMBER, PATIENCE, Shop, encoded
from tests.waiting import eventually


def test_a_share_runs_and_changes_without_restarting_pods(shop):
    shop.assign(deployment(), config_map(), replicas=2, spread_zones=True)
    shop.condition("Ready")
    assert shop.progress() == Progress(shop.part, 2, 2, 2)
    pods = shop.rig.member.list("pods", shop.namespace)
    assert [pod["spec"]["topologySpreadConstraints"][0]["topologyKey"] for pod in pods] == [names.ZONE] * 2
    before = shop.pods()

    shop.assign(deployment(), config_map(), replicas=3, spread_zones=False)
    shop.condition("Ready")
    assert before < shop.pods()


def test_ready_counts_only_the_current_template_and_pending_pods_are_reported(shop):
    shop.assign(deployment(), replicas=2)
    shop.condition("Ready")
    shop.assign(deployment(annotations={BEHAVIOUR: "unready"}), replicas=2)
    shop.condition("Ready", "False")
    assert shop.get("deployments", "web")["status"]["readyReplicas"] == 2
    assert shop.progress().ready == 0

    shop.assign(deployment(cpu="100"), replicas=2)
    eventually(lambda: shop.progress().unschedulable_since, PATIENCE)
    assert "no node takes" in shop.condition("Ready", "False")["message"]
    shop.assign(deleted=True)
    shop.condition("Applied")


def test_room_and_zones_follow_the_nodes(shop):
    def fitting():
        status = shop.rig.hub.get(names.CLUSTERS, MEMBER)["status"]
        assert status["zones"] == ["zone-a", "zone-b"]
        assert status["version"].startswith("v1.")
        return fit(nodes_of(msgspec.convert(status["room"], list[Room])), {"cpu": 5000})

    shop.rig.await_beats(1)
    eventually(lambda: fitting() == 2)
    shop.assign(deployment(cpu="4"), replicas=1)
    eventually(lambda: fitting() == 1, PATIENCE)


@pytest.mark.parametrize("in_manifests", [True, False])
def test_an_autoscaler_is_not_undone(shop, in_manifests):
    def assign(image, replicas):
        if in_manifests:
            shop.assign(deployment(image=image), autoscaler(), shares=[Share(shop.part, replicas, 1, 5)])
        else:
            shop.assign(deployment(image=image), replicas=replicas)
        shop.condition("Applied")

    assign("web:1", 1)
    if not in_manifests:
        own = autoscaler()
        own["metadata"]["namespace"] = shop.namespace
        shop.rig.member.create(own)
    # Before anything has scaled it, only the agent owns the replicas.
    assign("web:2", 1)
    assert shop.replicas() == 1
    assert shop.get("hpa", "web")["spec"]["maxReplicas"] == (5 if in_manifests else 30)
    shop.scale(3)
    eventually(lambda: shop.progress().replicas == 3, PATIENCE)
    assign("web:3", 1)
    assert shop.replicas() == 3
    # The hub counts what its own autoscaler runs. A member's had added two, and those stay.
    assign("web:3", 2)
    assert shop.replicas() == (2 if in_manifests else 4)


def test_edits_and_deletions_on_the_member_are_put_right(shop):
    member = shop.rig.member
    shop.assign(deployment(), config_map(), replicas=1)
    shop.condition("Applied")
    shop.scale(4)
    eventually(lambda: shop.replicas() == 1)
    member.delete("configmaps", "settings", shop.namespace)
    uid = eventually(lambda: shop.get("configmaps", "settings"))["metadata"]["uid"]
    edited = config_map(colour="red")
    edited["metadata"]["namespace"] = shop.namespace
    member.replace(edited)  # This drops the fleet's label and annotations too.
    eventually(lambda: shop.get("configmaps", "settings")["data"] == {"colour": "blue"})
    assert shop.get("configmaps", "settings")["metadata"]["uid"] == uid


def test_an_existing_object_is_neither_adopted_nor_deleted(shop):
    shop.assign(config_map("first"))
    shop.condition("Applied")
    theirs = config_map()
    theirs["metadata"]["namespace"] = shop.namespace
    theirs = shop.rig.member.create(theirs)

    shop.assign(config_map(), config_map("second"))
    applied = shop.condition("Applied", "False")
    assert applied["reason"] == "Conflict"
    assert "ConfigMap settings" in applied["message"]
    assert shop.get("configmaps", "second")

    shop.assign(deleted=True)
    shop.condition("Applied")
    assert shop.status()["deleted"]
    assert not shop.get("configmaps", "first")
    assert not shop.get("configmaps", "second")
    assert shop.get("configmaps", "settings") == theirs
    assert "deletionTimestamp" not in shop.get("namespaces", shop.namespace)["metadata"]


def test_a_rejected_manifest_is_named_and_the_rest_runs(shop):
    shop.assign(config_map("old"))
    shop.condition("Applied")
    bad = [config_map("Bad_Name"), manifest("example.com/v1", "Unheard", "x"), {"kind": "ConfigMap"}]
    shop.assign(*bad, config_map("new"))
    message = shop.condition("Applied", "False")["message"]
    assert all(cause in message for cause in ("RFC 1123", "kind Unheard", "needs apiVersion"))
    assert shop.get("configmaps", "new")
    assert shop.get("configmaps", "old")

    shop.assign(config_map("new"))
    shop.condition("Applied")
    assert not shop.get("configmaps", "old")


def test_a_service_keeps_its_addresses(shop):
    def assign(target):
        ports = [{"name": "http", "port": 80, "targetPort": target}]
        shop.assign(manifest("v1", "Service", "web", spec={"type": "NodePort", "ports": ports}))
        shop.condition("Applied")
        spec = shop.get("services", "web")["spec"]
        assert spec["ports"][0]["targetPort"] == target
        return spec["clusterIP"], spec["ports"][0]["nodePort"]

    assert assign(8080) == assign(9090)


def test_a_tenant_is_confined_by_real_scope(shop):
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", shop.namespace)
    role["metadata"]["namespace"] = shop.namespace
    elsewhere, intruder = config_map(shop.namespace), config_map("intruder")
    elsewhere["metadata"]["namespace"], intruder["metadata"]["namespace"] = "default", names.AGENT_NAMESPACE

    def made():
        found = shop.rig.member.list("configmaps", fields=f"metadata.name={shop.namespace}")
        return bool(shop.get("clusterroles", shop.namespace)), bool(found)

    own = manifest("v1", "Namespace", shop.namespace)
    shop.assign(own)
    shop.condition("Applied")
    own["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "privileged"}
    shop.assign(own)
    assert shop.condition("Applied", "False")["reason"] == "NotAllowed"
    shop.assign(role, elsewhere)
    assert shop.condition("Applied", "False")["reason"] == "NotAllowed"
    assert made() == (False, False)
    shop.assign(role, elsewhere, intruder, allow_namespaces=["*"], allow_cluster_wide=True)
    assert "belongs to the fleet" in shop.condition("Applied", "False")["message"]
    assert made() == (True, True)
    assert not shop.rig.member.list("configmaps", fields="metadata.name=intruder")
    shop.assign(deleted=True)
    shop.condition("Applied")
    assert made() == (False, False)


def test_definitions_come_first_and_a_new_version_is_the_same_object(shop):
    group = f"{shop.namespace}.example.com"
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v2")]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Toy", "plural": "toys"}}
    definition = manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"toys.{group}",
        spec=spec | {"versions": versions},
    )
    uids = set()
    for version in ("v1", "v2"):
        toy = manifest(f"{group}/{version}", "Toy", "ball")
        shop.assign(toy, definition, manifest("v1", "Namespace", shop.namespace), allow_cluster_wide=True)
        shop.condition("Applied")
        uids.add(shop.get(f"toys.{group}", "ball")["metadata"]["uid"])
    assert len(uids) == 1

    neighbour = Shop(shop.rig)
    occupant = config_map()
    occupant["metadata"]["namespace"] = shop.namespace
    neighbour.assign(occupant, allow_namespaces=[shop.namespace])
    neighbour.condition("Applied")
    shop.assign(deleted=True)
    shop.condition("Applied")
    eventually(lambda: not shop.get("crd", f"toys.{group}"))
    assert "deletionTimestamp" not in shop.get("namespaces", shop.namespace)["metadata"]


def test_secrets_are_delivered_and_shown_nowhere(shop):
    for password in ("first-password", "second-password"):
        shop.assign(secrets=shop.put_secret(password))
        shop.condition("Applied")
        assert shop.get("secrets", "login")["data"] == {"password": encoded(password)}
    record = shop.rig.member.get("configmaps", shop.name, names.AGENT_NAMESPACE)
    seen = json.dumps([record, shop.status(), shop.rig.fleet.log(MEMBER)])
    assert password not in seen
    assert encoded(password) not in seen

    shop.assign(secrets=[SecretCopy("other", "absent", "1")])
    assert shop.condition("Applied", "False")["reason"] == "SecretMissing"
    shop.assign()
    shop.condition("Applied")
    assert not shop.get("secrets", "login")


def test_rotating_a_secret_is_no_repair_and_leaves_its_annotations_as_they_were(shop):
    annotations = []
    for password in map(str, range(MOST + 2)):
        shop.assign(secrets=shop.put_secret(password))
        shop.condition("Applied")
        secret = shop.get("secrets", "login")
        assert secret["data"] == {"password": encoded(password)}
        annotations.append(secret["metadata"]["annotations"])
    assert annotations == [annotations[0]] * len(annotations)
    assert "put right Secret login" not in shop.rig.fleet.log(MEMBER)

    shop.rig.member.patch("secrets", "login", {"stringData": {"password": "edited"}}, shop.namespace)
    eventually(lambda: shop.get("secrets", "login")["data"] == secret["data"], PATIENCE)


def test_a_digest_of_a_secrets_values_is_replaced_and_nothing_else_is_written(shop):
    shop.assign(deployment(), replicas=0, secrets=shop.put_secret("1234"))
    shop.condition("Ready")
    secret, web = shop.get("secrets", "login"), shop.get("deployments", "web")
    shop.rig.stop_agent()

    # As Shoal 0.1 applied it.
    metadata = {key: secret["metadata"][key] for key in ("name", "namespace", "labels")}
    metadata["annotations"] = {OWNER: shop.name}
    intent = secret | {"metadata": metadata}
    guessable = hashlib.sha256(msgspec.json.encode(intent, order="sorted")).hexdigest()[:32]
    metadata["annotations"][DIGEST] = guessable
    shop.rig.member.apply(intent, manager=field_manager(shop.namespace))
    before = len(shop.rig.writes(shop.rig.plane))

    shop.rig.fleet.start_agent(MEMBER)
    eventually(lambda: shop.get("secrets", "login")["metadata"]["annotations"][DIGEST] != guessable, PATIENCE)
    shop.rig.await_beats(3)
    [(_, url)] = [each for each in shop.rig.writes(shop.rig.plane)[before:] if shop.namespace in each[1]]
    assert "/secrets/login" in url
    assert shop.get("secrets", "login")["data"] == secret["data"]
    assert shop.get("deployments", "web")["metadata"]["generation"] == web["metadata"]["generation"]


def test_a_secret_with_an_impossible_name_is_rejected_and_can_be_taken_out(shop):
    shop.assign(secrets=[SecretCopy("shop/login", "absent", "")])
    assert shop.condition("Applied", "False")["reason"] == "Rejected"
    shop.assign()
    shop.condition("Applied")


@pytest.mark.parametrize("typo", [{"apiVersion": "v1"}, {"kind": "deployment"}], ids=["group", "kind"])
def test_correcting_a_misspelt_kind_does_not_delete_the_object(shop, typo):
    shop.assign(deployment(), replicas=0)
    shop.condition("Applied")
    uid = shop.get("deployments", "web")["metadata"]["uid"]
    shop.assign(deployment() | typo, replicas=0)
    assert shop.condition("Applied", "False")["reason"] == "Rejected"
    shop.assign(deployment(), replicas=0)
    shop.condition("Applied")
    assert [each["metadata"]["uid"] for each in shop.rig.member.list("deployments", shop.namespace)] == [uid]


def test_workloads_share_a_secret_until_the_last_has_gone(shop):
    other = Shop(shop.rig, shop.namespace, "other")
    for each in (shop, other):
        each.assign(secrets=each.put_secret("first"))
        each.condition("Applied")
    uid = shop.get("secrets", "login")["metadata"]["uid"]
    shop.assign(deleted=True)
    shop.condition("Applied")
    copies = other.put_secret("second")
    other.rig.hub.patch("secrets", copies[0].source, {"data": {"password": None, "token": encoded("t")}})
    other.assign(secrets=copies)
    other.condition("Applied")
    secret = shop.get("secrets", "login")
    assert (secret["metadata"]["uid"], secret["data"]) == (uid, {"token": encoded("t")})
    other.assign(deleted=True)
    other.condition("Applied")
    assert not shop.get("secrets", "login")


def test_a_claim_outlasts_its_workload_and_is_used_again(shop):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=spec)
    seen = []
    for fields in ({}, {"deleted": True}, {}):
        shop.assign(*(() if fields else (claim,)), **fields)
        shop.condition("Applied")
        meta = shop.get("persistentvolumeclaims", "data")["metadata"]
        seen.append((meta["uid"], meta.get("deletionTimestamp")))
    assert seen == [(seen[0][0], None)] * 3
    shop.assign()
    eventually(lambda: not shop.get("persistentvolumeclaims", "data"), PATIENCE)


def test_a_daemon_set_is_ready_only_once_it_has_rolled_out(shop):
    def assign(**options):
        daemons = deployment(kind="DaemonSet", **options)
        del daemons["spec"]["replicas"]
        shop.assign(daemons)

    assign(cpu="10000")
    assert "DaemonSet" in shop.condition("Ready", "False")["message"]
    assign()
    shop.condition("Ready")
    assert shop.get("daemonsets", "web")["status"]["numberAvailable"] == 2


def test_pods_that_a_quota_refuses_count_as_stuck(shop):
    quota = manifest("v1", "ResourceQuota", "few", spec={"hard": {"pods": "1"}})
    shop.assign(quota)
    shop.condition("Applied")
    eventually(lambda: shop.get("resourcequotas", "few")["status"].get("used"), PATIENCE)
    shop.assign(quota, deployment(), replicas=3)
    shop.condition("Ready", "False")
    eventually(lambda: (shop.progress().ready, shop.progress().unschedulable) == (1, 2), PATIENCE)
    assert shop.progress().unschedulable_since


def test_a_large_workload_is_recorded(shop):
    shop.assign(*(config_map(f"part-{n}", text="word " * 120_000) for n in range(2)))
    shop.condition("Applied")
    shop.assign(deleted=True)
    shop.condition("Applied")
    assert not shop.get("configmaps", "part-1")


def test_a_tombstone_outlasts_its_assignment(shop):
    shop.assign(config_map())
    shop.condition("Applied")
    shop.assign(deleted=True)
    shop.condition("Applied")
    shop.rig.hub.delete(names.ASSIGNMENTS, shop.name)
    shop.assign(config_map(), revision=101, sequence=101)
    eventually(lambda: shop.status().get("deleted"))
    assert not shop.get("configmaps", "settings")


def test_a_missing_assignment_removes_nothing_and_is_reported(shop):
    shop.assign(deployment(), replicas=1)
    shop.condition("Ready")
    pods = shop.pods()
    shop.rig.hub.delete(names.ASSIGNMENTS, shop.name)
    eventually(lambda: shop.rig.hub.list(names.ASSIGNMENTS, HOME, fields=f"metadata.name={shop.name}"))
    shop.condition("Ready")
    assert shop.rig.hub.get(names.ASSIGNMENTS, shop.name)["spec"].get("revision", 0) == 0
    assert shop.pods() == pods


def test_a_restart_writes_nothing_and_catches_up_on_a_deletion(shop):
    rig, doomed = shop.rig, Shop(shop.rig)
    service = manifest("v1", "Service", "web", spec={"ports": [{"port": 80}]})
    shop.assign(
        deployment(), service, autoscaler(), replicas=1, secrets=shop.put_secret("x"), spread_zones=True
    )
    doomed.assign(config_map())
    shop.condition("Ready")
    doomed.condition("Ready")
    rig.stop_agent()

    def writes():
        return [
            w for plane in (rig.fleet.hub, rig.plane) for w in rig.writes(plane) if shop.namespace in w[1]
        ]

    before, pods = writes(), shop.pods()
    assert before
    doomed.assign(deleted=True)
    rig.fleet.start_agent(MEMBER)
    doomed.condition("Applied")
    assert not doomed.get("configmaps", "settings")
    rig.await_beats(4)
    assert (writes(), shop.pods()) == (before, pods)

    def is_at_rest():
        before = rig.writes(rig.fleet.hub)
        rig.await_beats(5)
        return rig.writes(rig.fleet.hub) == before

    eventually(is_at_rest)


def test_two_agents_share_a_member_and_one_carries_on_when_the_other_is_killed(rig, fleet):
    shops = [Shop(rig) for _ in range(6)]
    kubeconfig = rig.plane.service_account_kubeconfig(names.AGENT_NAMESPACE, names.AGENT_ACCOUNT)
    command = [sys.executable, "-m", "shoal", "fleet", "agent", "--no-checks", *FLAGS]
    log = fleet.directory / "second-agent.log"

    def deliver(replicas):
        for shop in shops:
            shop.assign(deployment(), replicas=replicas)
        for shop in shops:
            shop.condition("Ready")
            assert shop.replicas() == replicas
        rig.await_beats(3)

    with log.open("w") as output, spawn([*command, "--kubeconfig", kubeconfig], stderr=output):
        eventually(lambda: "holding 128 buckets" in log.read_text(), PATIENCE)
        deliver(1)
    deliver(2)
    assert "sending heartbeats" in log.read_text() and "Traceback" not in log.read_text()


def test_no_heartbeat_while_the_member_does_not_answer(rig, fleet):
    rig.await_beats(1)
    apiserver = next(pid for name, pid in rig.plane.pids.items() if "apiserver" in name)
    complaints = fleet.log(MEMBER).count("no heartbeat")
    os.kill(apiserver, signal.SIGSTOP)
    try:
        eventually(lambda: fleet.log(MEMBER).count("no heartbeat") > complaints, PATIENCE)
        assert time.time() - datetime.fromisoformat(rig.beat()).timestamp() > 2
    finally:
        os.kill(apiserver, signal.SIGCONT)
    rig.await_beats(1)


def test_a_restored_hub_rolls_nothing_back_and_is_heard_again(shop):
    hub = shop.rig.fleet.hub
    shop.assign(deployment(), replicas=1, secrets=shop.put_secret("old"))
    shop.condition("Ready")
    backup = hub.snapshot()
    secrets = shop.put_secret("new")
    shop.assign(deployment(image="web:2"), config_map(), replicas=2, secrets=secrets)
    shop.condition("Ready")
    eventually(lambda: len(shop.pods()) == 2)
    pods = shop.pods()

    hub.restore(backup)
    shop.condition("Ready")
    assert shop.rig.hub.get(names.ASSIGNMENTS, shop.name)["spec"]["sequence"] < shop.sequence
    assert shop.progress().assigned == 2
    assert shop.pods() == pods
    assert shop.get("secrets", "login")["data"] == {"password": encoded("new")}
    shop.rig.member.delete("configmaps", "settings", shop.namespace)
    eventually(lambda: shop.get("configmaps", "settings"))
    shop.assign(deployment(image="web:2"), replicas=3)
    shop.condition("Ready")


def test_a_restore_whose_versions_have_caught_up_is_noticed(shop):
    rig, fleet = shop.rig, shop.rig.fleet

    def advance(versions):
        for _ in range(versions):
            shop.put_secret(uuid.uuid4().hex)

    shop.assign(deployment(), replicas=1)
    shop.condition("Ready")
    # With a short Lease, the outage alone would make it list again. Work resumes one Lease after the restore.
    rig.stop_agent()
    fleet.start_agent(MEMBER, "--lease=30s")
    agent = fleet.processes[MEMBER].pid
    try:
        shop.assign(deployment(), replicas=1)
        shop.condition("Ready")
        backup = fleet.hub.snapshot()
        advance(50)
        shop.assign(deployment(), replicas=2)
        shop.condition("Ready")
        os.killpg(agent, signal.SIGSTOP)
        reached = int(rig.hub.get("leases", names.HEARTBEAT)["metadata"]["resourceVersion"])
        fleet.hub.restore(backup)
        # What another replica would tell the hub, at a version that this one's watch has passed.
        told = {"status": {"revision": shop.sequence, "sequence": shop.sequence, "conditions": None}}
        told = rig.hub.patch(names.ASSIGNMENTS, shop.name, told, subresource="status")
        behind = reached - int(told["metadata"]["resourceVersion"])
        assert behind > 0
        advance(behind + 20)
        os.killpg(agent, signal.SIGCONT)
        shop.condition("Ready")
        assert shop.progress().assigned == 2
    finally:
        os.killpg(agent, signal.SIGCONT)
        rig.stop_agent()
        fleet.start_agent(MEMBER)


def test_a_rebuilt_hub_hears_of_everything_before_the_first_heartbeat(shop):
    rig, fleet = shop.rig, shop.rig.fleet
    shop.assign(deployment(), replicas=2)
    shop.condition("Ready")
    pods = shop.pods()
    rig.stop_agent()
    fleet.hub.stop_apiserver()
    waits = fleet.log(MEMBER).count("not ready")
    fleet.start_agent(MEMBER, "--renew-after=2s")
    fleet.rebuild_hub()
    eventually(lambda: fleet.log(MEMBER).count("not ready") > waits, PATIENCE)
    rig.hub.close()
    rig.hub = SyncClient(fleet.hub.kubeconfig, HOME)
    fleet.join(MEMBER)
    issued = rig.credential()

    eventually(rig.beat, PATIENCE)
    assert shop.progress() == Progress(shop.part, 2, 2, 2)
    assert rig.hub.get(names.CLUSTERS, MEMBER)["status"]["room"]

    eventually(lambda: rig.credential() != issued, PATIENCE)
    rig.await_beats(1)
    assert base64.b64decode(rig.credential()).decode() not in fleet.log(MEMBER)
    shop.assign(deployment(), replicas=2)
    shop.condition("Ready")
    assert shop.pods() == pods


def says(shop, *causes, type="Ready"):
    def found():
        message = shop.condition(type, "False")["message"]
        assert all(cause in message for cause in causes), message
        return message

    return eventually(found, PATIENCE)


def test_a_cause_is_written_once_however_often_the_kubelet_retries(rig, shop):
    pull, oom = deployment(image="web:missing"), deployment("oom", annotations={BEHAVIOUR: "oom"})
    shares = [Share(f"Deployment/{shop.namespace}/{name}", 1) for name in ("web", "oom")]
    shop.assign(pull, oom, shares=shares)
    says(
        shop, "cannot pull the image web:missing: web:missing: not found", "137 (OOMKilled): CrashLoopBackOff"
    )

    def states():
        return [pod["status"]["containerStatuses"][0] for pod in rig.member.list("pods", shop.namespace)]

    def backed_off():
        return all("BackOff" in each["state"].get("waiting", {}).get("reason", "") for each in states())

    version = rig.hub.get(names.ASSIGNMENTS, shop.name)["metadata"]["resourceVersion"]
    for _ in range(3):
        eventually(backed_off, PATIENCE)
        for pod in rig.member.list("pods", shop.namespace):
            (container,) = pod["status"]["containerStatuses"]
            again = {"waiting": {"reason": "ErrImagePull", "message": "web:missing: not found"}}
            container["state"] = {"running": {}} if container["restartCount"] else again
            patch = {"status": {"containerStatuses": [container]}}
            rig.member.patch("pods", pod["metadata"]["name"], patch, shop.namespace, subresource="status")
    eventually(backed_off, PATIENCE)
    rig.await_beats(6)
    assert max(each["restartCount"] for each in states()) == 4
    assert rig.hub.get(names.ASSIGNMENTS, shop.name)["metadata"]["resourceVersion"] == version
    shop.assign(deleted=True)


def test_a_refusal_is_named_for_each_kind_even_if_only_an_event_has_it(rig, shop):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    rig.member.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shop.namespace, "labels": labels}}
    )
    daemons = deployment("daemons", kind="DaemonSet")
    del daemons["spec"]["replicas"]
    shares = [Share(shop.part, 1), Share(f"StatefulSet/{shop.namespace}/db", 1)]
    shop.assign(deployment(), deployment("db", kind="StatefulSet"), daemons, job(), shares=shares)
    refused = "a pod is refused: violates PodSecurity"
    says(
        shop,
        *(f"/{name} is not ready: {refused}" for name in ("web", "db", "daemons")),
        f"/task cannot run: {refused}",
    )
    shop.assign(deleted=True)


def test_an_unbound_claim_a_failing_probe_and_a_jobs_exit_are_named(rig, shop):
    mounting = deployment()
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    mounting["spec"]["template"]["spec"]["volumes"] = [volume]
    probed = deployment("db", kind="StatefulSet", annotations={BEHAVIOUR: "unready"})
    shares = [Share(shop.part, 1), Share(f"StatefulSet/{shop.namespace}/db", 1)]
    tasks = job(behaviour="oom"), job("late", "task:missing")
    shop.assign(mounting, claim(), probed, *tasks, shares=shares)
    says(shop, "container main runs, but is not ready")
    about = {"kind": "Pod", "namespace": shop.namespace, "name": "db-0"}
    complaint = {
        "type": "Warning",
        "reason": "Unhealthy",
        "message": "Readiness probe failed: + redis-cli -a hunter2 ping",
    }
    event = manifest(
        "v1", "Event", "probe", involvedObject=about, lastTimestamp="2100-01-01T00:00:00Z", **complaint
    )
    rig.member.create(event | {"metadata": {"name": "probe", "namespace": shop.namespace}})
    message = says(
        shop,
        "no node takes a pod: 0/2 nodes are available",
        "the claim data is not bound: no persistent volumes",
        "is not ready: Readiness probe failed",
        "container main exited with code 137 (OOMKilled)",
        "/late cannot run: container main cannot pull the image task:missing",
    )
    assert "hunter2" not in message
    shop.assign(deleted=True)


def test_a_custom_object_is_scaled_at_its_kinds_path_and_is_ready_when_it_says_so(rig, shop):
    group = f"{shop.namespace}.example.com"
    crd = definition(group)
    (version,) = crd["spec"]["versions"]
    version["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = True
    scale = {"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.size"}
    version["subresources"] = {"status": {}, "scale": scale}
    column = {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'}
    version["additionalPrinterColumns"] = [column]
    toy = manifest(f"{group}/v1", "Toy", "toy", spec={"pool": {"size": 9}})
    shares, toys = [Share(f"Toy/{shop.namespace}/toy", 2, 1, 5)], f"toys.{group}"

    def assign(path):
        shop.assign(crd, annotated(toy, {DIVIDE: path}), shares=shares, allow_cluster_wide=True)

    def report(ready, size):
        status = {"size": size, "conditions": [{"type": "Ready", "status": ready, "message": "no batteries"}]}
        rig.member.patch(toys, "toy", {"status": status}, shop.namespace, subresource="status")

    assign(".spec.replicas")
    says(shop, "its kind scales .spec.pool.size, not .spec.replicas", type="Applied")
    assign(".spec.pool.size")
    says(shop, "it has no status, so its controller may not be running")
    assert shop.get(toys, "toy")["spec"] == {"pool": {"size": 2}}
    report("False", 2)
    says(shop, "/toy is not ready: no batteries")
    rig.member.patch(toys, "toy", {"spec": {"replicas": 4}}, shop.namespace, subresource="scale")
    report("True", 4)
    shop.condition("Ready")
    assert (shop.progress().replicas, shop.progress().ready) == (4, 4)
    shop.assign(deleted=True)
