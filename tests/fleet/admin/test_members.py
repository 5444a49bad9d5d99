"""Joining, leaving and maintenance, on a real hub and two real members. Each test leaves both joined."""

import json
from datetime import UTC, datetime

import pytest
import yaml

from shoal.fleet import names
from shoal.fleet.admin.joining import secret_text
from shoal.kube.errors import Forbidden, Unauthorized
from shoal.sandbox.kubeconfigs import check_destination, write_kubeconfig
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.commands import deployment, manifest, shoal_fleet
from tests.waiting import eventually

OWN, OTHER = names.member_namespace("member-1"), names.member_namespace("member-2")


@pytest.fixture
def run(bare_fleet):
    return lambda *args: shoal_fleet(*args, kubeconfig=bare_fleet.kubeconfig)


@pytest.fixture
def hub(bare_fleet):
    with SyncClient(bare_fleet.hub.kubeconfig) as api:
        yield api


def credential(fleet, name):
    with SyncClient(fleet.members[name].kubeconfig) as member:
        secret = member.get("secrets", names.CREDENTIAL, names.AGENT_NAMESPACE)
    return {key: secret_text(secret, key) for key in secret["data"]}


def as_agent(fleet, name):
    held, path = credential(fleet, name), fleet.directory / "as-agent"
    write_kubeconfig(path, held["server"], held["ca.crt"].encode(), held["token"], "default")
    return SyncClient(path)


def refused(action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except (Forbidden, Unauthorized):
        return True
    return False


def assignment(namespace):
    spec = {"namespace": "shop", "workload": "web", "revision": 1}
    return manifest("Assignment", "shop.web", names.API_VERSION, {"namespace": namespace}, spec=spec)


def test_credential_reaches_only_its_own_namespace_and_its_own_status(bare_fleet, hub):
    for namespace in (OWN, OTHER):
        hub.apply(assignment(namespace), manager="test")
        hub.apply(manifest("Secret", "db", metadata={"namespace": namespace}), manager="test")
    with as_agent(bare_fleet, "member-1") as agent:
        eventually(lambda: not refused(agent.get, names.CLUSTERS, "member-1"))
        assert len(agent.list(names.ASSIGNMENTS, OWN)) == 1 and agent.get("secrets", "db", OWN)
        change = {
            "spec": {"cordoned": True},
            "metadata": {"labels": {"pci": "yes"}},
            "status": {"version": "v9"},
        }
        agent.patch(names.CLUSTERS, "member-1", change, subresource="status")
        cluster = hub.get(names.CLUSTERS, "member-1")
        assert cluster["status"]["version"] == "v9"
        assert not cluster["spec"]["cordoned"] and "pci" not in cluster["metadata"]["labels"]

        assert refused(agent.patch, names.CLUSTERS, "member-1", change)
        assert refused(agent.patch, names.CLUSTERS, "member-2", change, subresource="status")
        assert refused(agent.get, names.CLUSTERS, "member-2")
        assert refused(agent.get, names.ASSIGNMENTS, "shop.web", OTHER)
        assert refused(agent.get, "secrets", "db", OTHER)
        assert refused(agent.patch, "leases", names.HEARTBEAT, {}, OTHER)
        assert refused(agent.patch, names.ASSIGNMENTS, "shop.web", {"spec": {"allowClusterWide": True}}, OWN)
        for resource in (names.ASSIGNMENTS, names.WORKLOADS, "secrets"):
            assert refused(agent.list, resource) and refused(agent.list, resource, OTHER)
        token = "/api/v1/namespaces/{}/serviceaccounts/shoal-fleet-agent/token"
        assert agent.call("create", "a token", token.format(OWN), b"{}")
        assert refused(agent.call, "create", "a token", token.format(OTHER), b"{}")


def test_init_and_join_again_change_nothing(run, hub):
    before = hub.get(names.CLUSTERS, "member-2")
    assert run("init").code == 0
    assert "joined again" in run("join", "member-2", "--member-context", "member-2").out
    assert hub.get(names.CLUSTERS, "member-2") == before


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("join other --member-context member-1", "already joined as 'member-1'"),
        ("join member-1 --member-context hub", "another member has already joined as member-1"),
        ("join Other --member-context member-1", "cannot name a cluster"),
        ("join member-1", "--member-context"),
        ("join member-1 --print --member-context member-1", "does not talk to the member"),
        ("join member-1 --member-context member-1 --hub-server http://127.0.0.1:1", "https://"),
        ("join member-1 --member-context member-1 --elastic nodes=2", "--elastic takes"),
        ("join member-1 --member-context member-1 --pod-range 10.0.0.1/8", "not a pod range"),
        ("join x --member-context hub --context member-1", "is not a hub"),
        ("leave member-1 --member-context member-2", "joined as 'member-2'"),
        ("cordon nobody", "It has member-1, member-2"),
        ("hold member-1 --for 31d", "from 1s to 30d"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(run, hub, args, cause):
    before = hub.list(names.CLUSTERS)
    result = run(*args.split())
    assert result.code == 2 and cause in result.err
    assert hub.list(names.CLUSTERS) == before


def test_maintenance_is_declared_and_taken_back(bare_fleet, run, hub):
    def declared(*args):
        assert run(*args, "member-2").code == 0
        spec = hub.get(names.CLUSTERS, "member-2")["spec"]
        assert spec.pop("podRanges") == [bare_fleet.pod_range("member-2")]
        return {key: value for key, value in spec.items() if value}

    assert declared("cordon") == declared("cordon") == {"cordoned": True}
    assert declared("drain") == {"cordoned": True, "drain": True}
    hub.apply(assignment(OTHER), manager="test")
    assert "still runs shop/web" in run("drain", "member-2", "--wait", "0").err
    hub.delete(names.ASSIGNMENTS, "shop.web", OTHER)
    assert "is empty" in run("drain", "member-2", "--wait", "1m").out
    assert declared("uncordon") == {}
    until = datetime.fromisoformat(declared("hold", "--for", "2h")["holdUntil"])
    assert 7000 < (until - datetime.now(UTC)).total_seconds() <= 7200
    assert declared("hold", "--release") == {}
    assert declared("failover") == {"forceFailover": True}
    assert declared("failover", "--undo") == {}


def test_leaving_revokes_the_credential_and_deletes_no_workload(bare_fleet, run, hub):
    hub.apply(assignment(OWN), manager="test")
    with (
        SyncClient(bare_fleet.members["member-1"].kubeconfig) as member,
        as_agent(bare_fleet, "member-1") as agent,
    ):
        running = member.create(deployment())
        said = run("leave", "member-1").out
        assert "keep running there, unmanaged: shop/web" in said and "except stateful ones" in said
        eventually(lambda: refused(agent.list, names.ASSIGNMENTS, OWN))
        eventually(lambda: refused(agent.get, names.CLUSTERS, "member-1"))
        assert hub.get(names.CLUSTERS, "member-1")["spec"]["terminated"]
        assert run("leave", "member-1", "--member-context", "member-1").code == 0
        assert not member.list("secrets", names.AGENT_NAMESPACE)
        assert member.get("deployments", "web") == running
    assert run("join", "member-1", "--member-context", "member-1").code == 0
    assert not hub.get(names.CLUSTERS, "member-1")["spec"]["terminated"]
    with as_agent(bare_fleet, "member-1") as agent:
        eventually(lambda: not refused(agent.list, names.ASSIGNMENTS, OWN))


def test_the_given_address_is_kept_by_later_joins(bare_fleet, run):
    join, address = (
        ("join", "member-2", "--member-context", "member-2"),
        f"https://localhost:{bare_fleet.hub.port}",
    )
    assert run(*join, "--hub-server", address).code == run(*join).code == 0
    assert credential(bare_fleet, "member-2")["server"] == address


def test_status_says_that_nothing_runs(run):
    result = run("status", "-o", "json")
    report = json.loads(result.out)
    assert result.code == 1 and "no hub controller is running" in report["faults"][0]
    assert [(each["phase"], each["zones"]) for each in report["clusters"]] == [
        ("pending", ["zone-a"]),
        ("pending", ["zone-b"]),
    ]


def test_a_fleets_kubeconfig_may_be_replaced_by_the_next_sandbox(bare_fleet):
    check_destination(bare_fleet.kubeconfig)


def test_rejoining_a_rebuilt_hub_brings_back_labels_and_elastic_room(bare_fleet, run):
    join = ("join", "member-1", "--member-context", "member-1")
    assert run(*join, "--label", "tier=gold", "--elastic", "nodes=5,cpu=8,memory=32Gi").code == 0
    bare_fleet.rebuild_hub()
    assert run(*join).code == 0
    bare_fleet.join("member-2")
    with as_agent(bare_fleet, "member-1") as agent:
        eventually(lambda: not refused(agent.get, names.CLUSTERS, "member-1"))
        cluster = agent.get(names.CLUSTERS, "member-1")
    assert cluster["metadata"]["labels"].items() >= {"tier": "gold", names.ZONE: "zone-a"}.items()
    assert cluster["spec"]["elastic"][0]["nodes"] == 5
    assert cluster["spec"]["podRanges"] == [bare_fleet.pod_range("member-1")]


def test_a_printed_join_works_on_the_first_cluster_that_applies_it_and_on_no_other(bare_fleet, run, hub):
    for name in bare_fleet.members:
        assert run("leave", name, "--member-context", name).code == 0
    result = run("join", "member-1", "--print", "--zone", "far")
    objects = list(yaml.safe_load_all(result.out))
    assert secret_text(objects[-1], "token") not in result.err and "Its token lasts 24 h" in result.err

    def apply_and_start(name):
        with SyncClient(bare_fleet.members[name].kubeconfig) as member:
            for obj in objects:
                member.apply(obj, manager="kubectl")
        bare_fleet.start_agent(name)

    try:
        apply_and_start("member-1")
        eventually(lambda: hub.get(names.CLUSTERS, "member-1").get("status", {}).get("token"), 90)
        assert "the hub limits tokens to 24 h" in run("status").out
        assert "printed" not in credential(bare_fleet, "member-1")
        apply_and_start("member-2")
        eventually(lambda: "another cluster has already joined as member-1" in bare_fleet.log("member-2"), 90)
    finally:
        for name in bare_fleet.members:
            bare_fleet.stop_agent(name)
    with SyncClient(bare_fleet.members["member-2"].kubeconfig) as member:
        member.delete("secrets", names.CREDENTIAL, names.AGENT_NAMESPACE)
    assert "another member has already joined" in run("join", "member-1", "--member-context", "member-2").err
    for name in bare_fleet.members:
        joined = run("join", name, "--member-context", name)
        assert "off for over 16 h" in joined.out
        assert credential(bare_fleet, name)["token"] not in joined.out + joined.err
