"""Moves that are killed, or whose surroundings get in their way."""

import asyncio
import base64
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shoal.gateway.moving import draining
from shoal.gateway.moving.fence import BINDINGS, policy_name
from shoal.gateway.moving.side import Side
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import load_config
from shoal.sandbox.kubeconfigs import write_kubeconfig
from tests.gateway.moving.admission import unchangeable_namespace, webhook
from tests.gateway.moving.moves import HELD, Team, View, add_widgets, contents, define, uid
from tests.gateway.rig import ADMIN, ALICE, RBAC, unique
from tests.waiting import eventually


def killed_and_resumed(team, *steps):
    before = contents(team.home)
    for at in steps:
        team.kill("move", at)
        assert contents(team.gateway) == before
    assert team.run("move")["phase"] == "moved"
    assert contents(team.east) == contents(team.home) == before
    assert uid(team.gateway.get("Widget", "first")) == uid(team.east.get("Widget", "first"))
    assert team.gateway.takes_writes() and not team.home.takes_writes() and not team.east.is_fenced()


def killed_and_undone(team, at, *undo_steps):
    before = team.home.items("Widget") | team.home.items("ConfigMap")
    team.kill("move", at)
    for step in undo_steps:
        team.kill("undo", step)
    assert team.run("undo")["phase"] == "undone"
    assert team.gateway.items("Widget") | team.gateway.items("ConfigMap") == before
    assert team.gateway.takes_writes() and not (
        team.home.is_fenced() or team.east.is_fenced() or team.east.exists()
    )
    assert "shoal.dev/move" not in json.dumps(team.home.endpoint.get(f"/api/v1/namespaces/{team.name}"))


@pytest.mark.timeout(600)
def test_killed_at_each_step_it_resumes_to_the_same_result_and_undoes_to_the_start(rig):
    # Each of these is mostly a wait for an API server to notice a policy, so they run side by side.
    cases = [
        (
            killed_and_resumed,
            "reserving",
            "copying to",
            "write 1",
            "freezing",
            "copying the last",
            "verifying",
        ),
        (killed_and_resumed, "switching", "switched", "opening", "waking"),
        (killed_and_undone, "opening", "verifying", "switched", "opening the namespace on home"),
        (killed_and_undone, "waking"),
        (killed_and_undone, "switched", "lifting the freeze"),
        (killed_and_undone, "switching"),
        (killed_and_undone, "verifying", "lifting the fence"),
        (killed_and_undone, "copying the last"),
        (killed_and_undone, "freezing"),
        (killed_and_undone, "write 3", "write 1"),
        (killed_and_undone, "copying to"),
        (killed_and_undone, "reserving"),
    ]

    def run(case):
        team = Team(rig)
        add_widgets(team.home)
        case[0](team, *case[1:])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, cases))


def test_a_record_from_before_the_field_switched_is_undone_with_its_switch(team):
    team.home.add("Secret", "kept")
    team.kill("move", "switched")
    state = team.directory / "state.json"
    record = json.loads(state.read_text())
    del record["switched"]
    state.write_text(json.dumps(record))
    team.run("undo")
    assert "kept" in team.gateway.items("Secret") and team.gateway.takes_writes()


def test_no_field_and_no_write_is_lost_in_silence(team, tmp_path):
    home, east = team.home, team.east
    define(home.endpoint, "Gizmo")
    define(east.endpoint, "Gizmo", {"type": "object", "properties": {"spec": {"type": "object"}}})
    home.add("Gizmo", "one", spec={"size": 1})
    assert "east has changed or dropped .spec.size of gizmos.move.test one" in team.refused("move")
    assert team.gateway.takes_writes() and not east.takes_writes()

    acknowledged, stop = [], threading.Event()

    def write():
        name = unique("written")
        if home.endpoint.call("POST", home.path("ConfigMap"), home.body("ConfigMap", name)).status == 201:
            acknowledged.append(name)

    def keep_writing(pool):
        while not stop.wait(0.3):
            pool.submit(write)

    def slowly():
        time.sleep(3)  # Longer than --settle.
        return {"allowed": True}

    rule = {"resources": ["configmaps"], "operations": ["CREATE"]}
    with webhook(team, tmp_path, "validating", rule, slowly), ThreadPoolExecutor(16) as pool:
        pool.submit(keep_writing, pool)
        try:
            eventually(lambda: acknowledged)
            assert ".spec.size" in team.run("move", "--accept-changes")["notes"][0]
        finally:
            stop.set()
    assert set(acknowledged) <= east.items("ConfigMap").keys()

    home.endpoint.ok("DELETE", BINDINGS.path(name=policy_name(team.name)))
    eventually(lambda: home.add("Secret", "stray"))
    assert "has taken writes since it was frozen, which the other copy lacks: secrets stray" in team.refused(
        "cleanup"
    )
    team.run("undo", "--keep-old")
    assert team.gateway.get("Secret", "stray") and team.gateway.get("Gizmo", "one")["spec"] == {"size": 1}
    assert not (east.exists() or east.is_fenced() or home.is_fenced())


def test_a_move_waits_for_writes_that_were_admitted_before_the_freeze(team, tmp_path):
    home, held, holding, release = team.home, [], threading.Event(), threading.Event()
    role = {"kind": "ClusterRole", "name": "cluster-admin"}
    home.add("RoleBinding", "alice", roleRef=role, subjects=[{"kind": "User", "name": "alice"}])

    def hold():
        if not holding.is_set():
            return {"allowed": False, "status": {"code": 418}}
        held.append(None)
        release.wait()
        return {"allowed": True}

    def write(token, query=""):
        body = home.body("Secret", token)
        return home.endpoint.call("POST", home.path("Secret") + query, body, token=token).status

    rule = {"resources": ["secrets"], "operations": ["CREATE"]}
    with (
        webhook(team, tmp_path, "validating", rule, hold, timeout=30),
        team.paused("move", "freezing") as move,
        ThreadPoolExecutor() as pool,
    ):
        eventually(lambda: write(ALICE, "?dryRun=All") == 418)
        holding.set()
        try:
            # Priority and fairness queues alice's requests, and exempts the administrator's.
            writes = [pool.submit(write, token) for token in (ALICE, ADMIN)]
            eventually(lambda: len(held) == 2)
            move.stdin.close()
            assert "waiting for 2 writes in flight on home\n" in move.stderr
            with pytest.raises(subprocess.TimeoutExpired):
                move.wait(5)  # Longer than --settle.
            assert json.loads((team.directory / "state.json").read_text())["phase"] == "frozen"
        finally:
            release.set()
        assert [each.result() for each in writes] == [201, 201]
        assert move.wait() == 0, move.stderr.read()
    assert team.east.items("Secret").keys() == {ALICE, ADMIN}


def test_a_server_that_hides_its_requests_is_given_as_long_as_a_request_may_take(rig, tmp_path, monkeypatch):
    home, kubeconfig, said = rig.planes["home"], tmp_path / "kubeconfig", []
    grant = {"metadata": {"name": "alice"}, "subjects": [{"kind": "User", "name": "alice"}]}
    grant["roleRef"] = {"kind": "ClusterRole", "name": "cluster-admin"}
    rig.direct["home"].ok("POST", f"{RBAC}/namespaces/kube-system/rolebindings", grant)
    eventually(lambda: rig.direct["home"].get("/api/v1/namespaces/kube-system", token=ALICE))
    write_kubeconfig(kubeconfig, f"https://127.0.0.1:{home.port}", home.ca.certificate, ALICE, "default")
    monkeypatch.setattr(draining, "REQUEST_SECONDS", 1.0)

    async def drain():
        async with Client(load_config(str(kubeconfig))) as client:
            await draining.drain(Side("home", client, "shop"), (), said.append)

    started = time.monotonic()
    asyncio.run(drain())
    assert time.monotonic() - started >= 1 and "home does not show /debug/" in said[0]


def test_a_write_after_a_fence_was_lifted_by_hand_survives_the_resumed_move(team):
    for view, at, name in ((team.home, "switching", "at-home"), (team.east, "switched", "in-the-east")):
        team.kill("move", at)
        view.endpoint.ok("DELETE", BINDINGS.path(name=policy_name(team.name)))
        eventually(lambda name=name: team.gateway.add("Secret", name))
    team.run("move")
    assert (
        team.gateway.items("Secret").keys() == team.east.items("Secret").keys() == {"at-home", "in-the-east"}
    )
    assert not team.home.takes_writes()


def test_a_gateway_replica_that_is_down_leaves_nothing_frozen_and_is_shown_nothing_empty(rig, team, tmp_path):
    file = tmp_path / "map.yaml"
    file.write_text("routes: []")
    team.home.add("Secret", "kept")
    flags = [f"--map={file}"]
    with rig.another_gateway(flags=flags) as only, team.paused("move", "switching", *flags) as move:
        assert only.process.stop() == 0
        errors = move.communicate()[1]
    assert move.returncode == 1 and "Start one" in errors and "takes writes on home" in errors, errors
    assert team.home.takes_writes() and not team.east.takes_writes()

    with rig.another_gateway(flags=flags) as gateway:
        team.kill("move", "switched")
        # The record of a replica on another machine, which has followed the switch and then been cut off.
        [record] = (tmp_path / "map.yaml.replicas").glob("*.json")
        lost = record.with_name("lost.json")
        lost.write_text(json.dumps(json.loads(record.read_text()) | {"name": "lost", "renewed": 1, "pid": 0}))
        assert "replica lost has been silent" in team.refused("undo")
        assert View(gateway, team.name).takes_writes() and "kept" in team.east.items("Secret")
        lost.unlink()
        assert team.run("undo")["phase"] == "undone" and not team.east.exists()


def test_admission_that_refuses_the_moves_label_leaves_nothing_frozen(team, tmp_path):
    with team.paused("move", "freezing") as move, unchangeable_namespace(team, tmp_path):
        errors = move.communicate()[1]
        assert move.returncode == 1 and "needs a cost centre" in errors, errors
        assert team.gateway.takes_writes()


def test_a_namespace_that_is_deleted_during_its_undo_does_not_empty_the_old_copy(team):
    team.home.add("Secret", "kept")
    team.home.add("Widget", "held", HELD)
    team.run("move")
    with team.paused("undo", "copying to") as undo:
        team.gateway.endpoint.ok("DELETE", f"/api/v1/namespaces/{team.name}")
        team.gateway.endpoint.call("DELETE", team.gateway.path("Secret", "kept"))
        errors = undo.communicate()[1]
    assert undo.returncode == 1 and "has been deleted on east" in errors, errors
    team.run("undo", "--keep-old")
    assert "kept" in team.gateway.items("Secret") and team.gateway.takes_writes()


def test_a_cleanup_deletes_nothing_whose_finalizer_admission_puts_back_and_the_namespace_can_return(
    team, tmp_path
):
    home, gateway = team.home, team.gateway
    home.add("Widget", "held", HELD)
    patch = json.dumps([{"op": "add", "path": "/metadata/finalizers", "value": HELD["finalizers"]}])
    response = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
    rule = {"resources": ["widgets"], "operations": ["UPDATE"]}
    with webhook(team, tmp_path, "mutating", rule, lambda: response):
        team.run("move")
        result = team.command("cleanup", "--yes")
    assert "deletionTimestamp" not in home.get("Widget", "held")["metadata"]
    assert result.returncode == 1 and "move.test/tear-down back on widgets.move.test held" in result.stderr
    team.kill("cleanup", "write 1")
    assert team.run("cleanup")["phase"] == "cleaned" and not home.exists()

    gateway.add("Secret", "new")
    team.run("move", "--from=east", "--to=home")
    assert uid(gateway.get("Secret", "new")) == uid(home.get("Secret", "new"))
    assert gateway.get("Widget", "held")["metadata"]["finalizers"] == HELD["finalizers"]
    assert gateway.takes_writes() and not team.east.takes_writes()
