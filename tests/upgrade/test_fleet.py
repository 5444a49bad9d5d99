"""A fleet's hub controller and a member's agent, upgraded from the last release one replica at a time."""

import json
from collections import defaultdict
from contextlib import ExitStack
from itertools import groupby

import pytest

from shoal.fleet import names
from shoal.fleet.agent.records import read_records
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.commands import deployment, manifest, workload
from tests.fleet.packaging.large import dashboards
from tests.upgrade.releases import WORKING_TREE, FleetProcess
from tests.upgrade.stored import Stored, changing
from tests.waiting import eventually

MEMBER, TENANT = "member-1", "default"
HOME = names.member_namespace(MEMBER)


class Rig(ExitStack):
    """Two bare API servers. The sandbox's `Fleet` would set them up with the working tree's code."""

    def __init__(self, hub_plane, member_plane, directory):
        super().__init__()
        self.hub_plane, self.member_plane, self.directory = hub_plane, member_plane, directory
        self.hub, self.member = (
            self.enter_context(SyncClient(plane.kubeconfig, TENANT)) for plane in (hub_plane, member_plane)
        )
        self.replicas = []

    def shoal(self, release, *args, documents=()):
        text = "\n".join(map(json.dumps, documents))
        return release.shoal(self.hub_plane.kubeconfig, "fleet", *args, input=text)

    def start(self, release, role):
        if role == "hub":
            command = ["hub"]
            kubeconfig = self.hub_plane.service_account_kubeconfig(names.HUB_NAMESPACE, names.HUB_ACCOUNT)
        else:
            command = ["agent", "--no-checks"]
            kubeconfig = self.member_plane.service_account_kubeconfig(
                names.AGENT_NAMESPACE, names.AGENT_ACCOUNT
            )
        identity = f"{role}-{len(self.replicas)}"
        replica = FleetProcess(release, command, kubeconfig, identity, self.directory / f"{identity}.log")
        self.replicas.append(self.enter_context(replica))
        return replica

    def text(self, name):
        found = self.member.list("configmaps", TENANT, fields=f"metadata.name={name}")
        return int(found[0]["data"]["text"]) if found else None

    def reported(self):
        """The agent has applied every Assignment, and every Workload's status says so."""
        for each in self.hub.list(names.ASSIGNMENTS):
            status = each.get("status", {})
            assert status.get("sequence") == each["spec"]["sequence"]
            assert applied(each)
        for each in self.hub.list(names.WORKLOADS):
            assert each.get("status", {}).get("observedGeneration") == each["metadata"]["generation"]
            assert applied(each)
        return True


def applied(obj):
    return ("Applied", "True") in [(it["type"], it["status"]) for it in obj["status"].get("conditions", ())]


@pytest.fixture
def rig(released, own_plane, tmp_path):
    with ControlPlane(audit=True) as member_plane, Rig(own_plane, member_plane, tmp_path) as rig:
        yield rig
        for replica in rig.replicas:
            print(f"--- {replica.identity}\n{replica.log[-4000:]}")


def page(name, text=0):
    return manifest("ConfigMap", name, data={"text": str(text)})


def await_share(replica, release, buckets):
    def idle():
        metrics = replica.metrics()
        return metrics.total("shoal_buckets_owned") == buckets and not metrics.total("workqueue_depth")

    eventually(lambda: replica.ready() and idle(), 60)
    assert release.runs_in(replica)


def assert_handed_over_once(stored):
    """Each process has a token of its own, so the audit log shows if two took turns at one object."""
    writers = defaultdict(list)
    for key, event in stored.writes():
        if key in stored.before and "shoal-fleet" in event["user"]["username"]:
            token = event["user"]["extra"]["authentication.kubernetes.io/credential-id"][0]
            writers[key, event["user"]["username"]].append(token)
    turns = {key: [token for token, _ in groupby(tokens)] for key, tokens in writers.items()}
    assert max(map(len, turns.values())) == 2, turns


def assert_the_old_agent_refuses_packed_manifests(rig):
    def apply(*documents):
        rig.shoal(WORKING_TREE, "apply", "-f", "-", "--name=large", "--prune", documents=documents)

    def reasons():
        status = rig.hub.get(names.WORKLOADS, "large")["status"]
        return [each["reason"] for each in status.get("conditions", ())]

    apply(page("first"), page("dropped"))
    eventually(lambda: rig.text("first") == rig.text("dropped") == 0)
    large = [page(name, 1) for name in ("first", "second")]
    apply(*(each | {"data": each["data"] | dashboards(kib=600)["data"]} for each in large))
    eventually(lambda: "Rejected" in reasons())
    assert [rig.text(name) for name in ("first", "second", "dropped")] == [0, None, 0]


def test_upgrade_loses_overlaps_and_rewrites_nothing(rig, released):
    hub, member = rig.hub, rig.member
    rig.shoal(released, "init")
    rig.shoal(released, "join", MEMBER, "--member-kubeconfig", rig.member_plane.kubeconfig, "--zone=a")
    old = {role: rig.start(released, role) for role in ("hub", "agent")}
    for replica in old.values():
        await_share(replica, released, 256)
    login = manifest("Secret", "login", stringData={"password": "hunter2"})
    rig.shoal(released, "apply", "-f", "-", documents=[deployment("still"), page("settings"), login])
    hub.create(workload("moving", manifests=[page("moving")]))
    eventually(lambda: rig.text("moving") == 0 and member.list("deployments", TENANT) and rig.reported())
    places = [("workloads", TENANT), ("secrets", TENANT), ("assignments", HOME), ("secrets", HOME)]
    on_hub = Stored(rig.hub_plane, hub, places)
    places = [(kind, TENANT) for kind in ("deployments", "configmaps", "secrets")]
    places += [(kind, names.AGENT_NAMESPACE) for kind in ("configmaps", "secrets")]
    on_member = Stored(rig.member_plane, member, places)
    issued = [0]

    def change(number):
        hub.patch(names.WORKLOADS, "moving", {"spec": {"manifests": [page("moving", number)]}}, TENANT)
        issued.append(number)

    def await_delivery():
        number = issued[-1] + 1
        eventually(lambda: rig.text("moving") >= number)

    with changing(change):
        await_delivery()
        rig.shoal(WORKING_TREE, "init")
        assert_the_old_agent_refuses_packed_manifests(rig)
        for role, replica in old.items():
            new = rig.start(WORKING_TREE, role)
            await_share(new, WORKING_TREE, 128)
            await_delivery()
            assert replica.process.stop() == 0
            await_share(new, WORKING_TREE, 256)
            await_delivery()

    eventually(lambda: [rig.text(name) for name in ("first", "second", "dropped")] == [1, 1, None])
    hub.delete(names.WORKLOADS, "large", TENANT)
    eventually(lambda: len(hub.list(names.ASSIGNMENTS)) == 2)
    eventually(lambda: rig.text("moving") == issued[-1] and rig.reported())
    assert on_hub.assert_kept(changed=lambda name: name.endswith("moving")) == 4
    # A deleted Workload's record stays, so that a restored hub cannot bring the Workload back.
    tombstone = ("configmaps", names.AGENT_NAMESPACE, names.assignment_name(TENANT, "large"))
    assert on_member.assert_kept(changed=lambda name: name.endswith("moving"), added={tombstone}) == 5
    records = member.run(read_records(member.client))
    assert [each.spec.workload for each in records if each.is_empty] == ["large"]
    assert_handed_over_once(on_hub)
    assert_handed_over_once(on_member)

    # Only the old agent's record says what the Workload had put on the member.
    hub.delete(names.WORKLOADS, "still", TENANT)
    eventually(lambda: [key[2] for key in on_member.read() if key[1] == TENANT] == ["moving"])
    assert not any("Traceback" in each.log or "dropped all buckets" in each.log for each in rig.replicas)
