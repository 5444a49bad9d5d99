"""Everyday use of the fleet that `shoal sandbox --clusters 3` starts: three zones, and default settings."""

import base64
import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from shoal.fleet import names
from shoal.kube.errors import NotFound
from shoal.process.tether import spawn
from tests.fleet.commands import shoal_fleet, workload
from tests.fleet.whole.user import (
    MEMBERS,
    ONE,
    THREE,
    TWO,
    Administrator,
    Tenant,
    autoscaler,
    becomes,
    is_ready,
    login,
    service,
    settings,
    uids,
    until,
    web,
)

# Starting four control planes has time limits of its own, and is not the first test's doing.
pytestmark = pytest.mark.timeout(240, func_only=True)


def each(count):
    return dict.fromkeys(MEMBERS, count)


@pytest.fixture(scope="module")
def printed():
    """The line that the sandbox prints."""
    command = [sys.executable, "-m", "shoal", "sandbox", "--clusters", "3"]
    with spawn(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as sandbox:
        line = sandbox.stdout.readline().strip()
        assert line.startswith("export KUBECONFIG=")
        yield line
        assert sandbox.stop(60) == 0


@pytest.fixture(scope="module")
def admin(printed):
    with Administrator(Path(printed.removeprefix("export KUBECONFIG=")).parent) as admin:
        yield admin


@pytest.fixture
def shop(admin):
    admin.reset()
    admin.await_running()
    tenant = Tenant(admin)
    yield tenant
    logs = {path.name: path.read_text() for path in admin.directory.glob("*.log")}
    for name, log in logs.items():
        print(f"--- {name}\n{log[-3000:]}")
    tenant.remove()
    assert len(logs) == 4 and not any("Traceback" in log for log in logs.values())


def test_kubectl_scales_a_workload_and_waits_until_the_pods_are_ready(shop):
    shop.deploy(web(3), on=each(1))
    first = {uid for name in MEMBERS for uid in uids(shop.pods(name))}
    shop.scale(9)
    shop.wait()
    assert sum(shop.ready().values()) == shop.status()["readyReplicas"] == 9
    assert first < {uid for name in MEMBERS for uid in uids(shop.pods(name))}
    shop.scale(0)
    shop.wait()
    shop.await_ready({})


def test_a_drain_removes_an_old_replica_only_for_each_new_one_that_is_ready(admin, shop):
    def waiting():
        return [(name, pod) for name in MEMBERS for pod in shop.pods(name) if not is_ready(pod)]

    def start(count):
        until(lambda: len(waiting()) >= count)
        for name, pod in waiting()[:count]:
            shop.make_ready(name, pod)

    shop.apply(web(6, ready=False), flags=["--rebalance"])
    becomes(lambda: {name: len(shop.pods(name)) for name in MEMBERS}, each(2))
    start(6)
    shop.wait()
    old = uids(shop.pods(ONE))

    admin.shoal("drain", ONE)
    becomes(lambda: len(waiting()), 2)
    shop.await_reason("NotReady")
    admin.shoal("drain", ONE, "--wait", "2s", code=1)
    assert uids(filter(is_ready, shop.pods(ONE))) == old

    start(1)
    until(lambda: len(shop.pods(ONE)) < 2)
    admin.shoal("drain", ONE, "--wait", "2s", code=1)
    assert shop.ready()[ONE] == 1

    start(1)
    admin.shoal("drain", ONE, "--wait", "2m")
    assert shop.objects(ONE) == {}
    shop.await_ready({TWO: 3, THREE: 3})


def test_a_change_goes_zone_by_zone_and_halts_where_it_is_not_ready(shop):
    def running(image):
        templates = {name: shop.list(name, "deployments")[0]["spec"]["template"] for name in MEMBERS}
        return {name for name, pod in templates.items() if pod["spec"]["containers"][0]["image"] == image}

    def await_halt_in(zone):
        until(lambda: f"the change is in {zone}, " in shop.await_reason("RolloutWaiting"))

    def ready_with(image):
        return sum(is_ready(pod) and pod["spec"]["containers"][0]["image"] == image for pod in shop.pods(ONE))

    def first_zone_passes():
        for pod in shop.pods(ONE):
            with suppress(NotFound):
                shop.make_ready(ONE, pod)
        # Once it has passed it also gets its share of the new replicas, and those must be let in too.
        return running("web:2") != {ONE} and shop.placement()[ONE] == 2 and ready_with("web:2") == 2

    shop.deploy(web(3), on=each(1))
    untouched = uids(shop.pods(THREE))
    shop.apply(web(3, "web:2", ready=False), flags=["--rebalance"])
    await_halt_in("zone-a")
    shop.scale(6)
    until(lambda: sum(shop.placement().values()) == 6)
    await_halt_in("zone-a")
    assert running("web:2") == {ONE}

    until(first_zone_passes)
    await_halt_in("zone-b")
    assert running("web:2") == {ONE, TWO}
    assert untouched <= uids(shop.pods(THREE))

    shop.apply(web(3, "web:3"))
    shop.wait()
    assert running("web:3") == set(MEMBERS)


def test_what_an_autoscaler_ran_is_not_undone_and_is_what_moves(admin, shop):
    shop.deploy(web(3), autoscaler(3, 30), on=each(1))
    assert sum(shop.list(name, "hpa")[0]["spec"]["maxReplicas"] for name in MEMBERS) == 30
    specs = {name: assignment["spec"] for name, assignment in shop.assignments().items()}
    shop.autoscale(ONE, 7)
    becomes(lambda: shop.status()["readyReplicas"], 9)
    assert {name: assignment["spec"] for name, assignment in shop.assignments().items()} == specs

    shop.apply(web(3, "web:2"), autoscaler(3, 30))
    shop.wait()
    shop.await_ready({ONE: 7, TWO: 1, THREE: 1})

    admin.shoal("failover", ONE)
    becomes(lambda: shop.objects(ONE), {})
    becomes(lambda: sum(shop.ready([TWO, THREE]).values()), 9)
    becomes(lambda: sum(shop.list(name, "hpa")[0]["spec"]["maxReplicas"] for name in (TWO, THREE)), 30)


def test_a_members_own_autoscaler_is_not_undone(admin, shop):
    shop.deploy(web(3), on=each(1))
    own = autoscaler(4, 8)
    own["metadata"]["namespace"] = shop.namespace
    admin.members[TWO].create(own)
    shop.autoscale(TWO, 4)  # Sooner than the real autoscaler would.
    shop.await_ready({ONE: 1, TWO: 4, THREE: 1})
    before = shop.list(TWO, "deployments")[0]["metadata"]["generation"]
    shop.apply(web(3), settings())
    shop.wait()
    assert shop.list(TWO, "deployments")[0]["metadata"]["generation"] == before


def test_a_rejected_manifest_is_named_and_the_rest_runs(shop):
    broken = service(target=70000)
    shop.apply(web(3), broken, settings())
    message = shop.await_reason("Rejected", "Applied")
    assert re.match(r"member-\d: Service web: .*between 1 and 65535", message)
    becomes(lambda: sum(shop.ready().values()), 3)
    assert any("65535" in fault for fault in shop.admin.status("-n", shop.namespace)["faults"])
    shop.apply(web(3), service(), settings())
    shop.wait()


def test_an_impossible_placement_is_named_and_what_fits_runs(shop):
    shop.apply(web(2, name="lost"), flags=["--selector", "planet=mars"])
    assert "clusterSelector" in shop.await_reason("NoCluster", "Placed", "lost")

    # 48 CPUs would hold nine, but each of the six nodes holds only one.
    shop.apply(web(8, cpu="5"))
    shop.await_ready(each(2))
    assert "room" in shop.await_reason("NoRoom", "Placed")
    becomes(lambda: (shop.status()["readyReplicas"], shop.status()["unplaced"]), (6, 2))


def test_an_object_that_a_member_already_has_is_a_conflict_and_outlives_the_workload(admin, shop):
    shop.deploy(web(3), on=each(1))
    theirs = settings(colour="red")
    theirs["metadata"]["namespace"] = shop.namespace
    theirs = admin.members[THREE].create(theirs)
    shop.apply(web(3), settings())
    assert shop.await_reason("Conflict").startswith(f"{THREE}: ConfigMap settings")

    admin.shoal("delete", "web", "-n", shop.namespace)
    becomes(shop.assignments, {})
    shop.await_ready({})
    assert [shop.objects(name) for name in MEMBERS] == [{}] * 3
    assert admin.members[THREE].get("configmaps", "settings", shop.namespace) == theirs


def test_an_override_changes_one_members_service_and_keeps_its_addresses(shop):
    def ports():
        specs = {name: shop.list(name, "services")[0]["spec"] for name in MEMBERS}
        addresses = {name: (spec["clusterIP"], spec["ports"][0]["nodePort"]) for name, spec in specs.items()}
        return addresses, [spec["ports"][0]["targetPort"] for spec in specs.values()]

    shop.deploy(web(3), service(), on=each(1))
    addresses, _ = ports()
    patch = {"kind": "Service", "name": "web", "patch": {"spec": service(7070)["spec"]}}
    shop.apply(
        workload(manifests=[web(3), service(9090)], overrides=[{"clusters": [TWO], "patches": [patch]}])
    )
    shop.wait()
    assert ports() == (addresses, [9090, 7070, 9090])


def test_a_secret_reaches_only_the_members_that_run_the_workload_and_follows_changes(admin, shop):
    def passwords():
        found = {name: shop.list(name, "secrets") for name in MEMBERS}
        return {name: base64.b64decode(s["data"]["password"]).decode() for name in found for s in found[name]}

    def copies():
        found = [each["metadata"] for each in admin.hub.list("secrets", labels=names.COPY_LABEL)]
        return {names.cluster_of(meta["namespace"]) for meta in found if shop.namespace in meta["name"]}

    shop.apply(web(2), login("first-password"), flags=["--rebalance", "-l", f"{names.ZONE}!=zone-c"])
    becomes(passwords, dict.fromkeys((ONE, TWO), "first-password"))
    assert copies() == {ONE, TWO}
    specs = repr([shop.workload(), shop.assignments()])
    assert "first-password" not in specs and base64.b64encode(b"first-password").decode() not in specs

    shop.kubectl("patch", "secret/login", "-p", '{"stringData": {"password": "second-password"}}')
    becomes(passwords, dict.fromkeys((ONE, TWO), "second-password"))
    admin.shoal("drain", ONE, "--wait", "2m")
    assert passwords() == {TWO: "second-password"}
    becomes(copies, {TWO})
    admin.shoal("delete", "web", "-n", shop.namespace)
    becomes(passwords, {})
    becomes(copies, set())


def test_describe_gives_the_cause_to_an_administrator_and_to_a_tenant(admin, shop, tmp_path):
    shop.deploy(web(3), on=each(1))
    describe = ("describe", "web", "-n", shop.namespace)
    assert "is Ready: 3 of 3 replicas are ready" in admin.shoal(*describe)
    shop.apply(web(3, "web:missing"))
    cause = "container main cannot pull the image web:missing"
    until(lambda: cause in admin.shoal(*describe))
    shop.await_reason("RolloutWaiting")

    shop.kubectl("create", "rolebinding", "tenant", "--clusterrole=shoal-fleet-tenant", "--user=tenant")
    config = yaml.safe_load(admin.kubeconfig.read_text())
    for user in config["users"]:
        user["user"]["as"] = "tenant"
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    until(lambda: cause in shoal_fleet(*describe, kubeconfig=kubeconfig).out)
    members = json.loads(shoal_fleet(*describe, "-o", "json", kubeconfig=kubeconfig).out)["members"]
    assert sorted((m["state"], m["updated"], m["replicas"], m["parts"]) for m in members) == [
        ("NotReady", True, 1, None),
        *[("Ready", False, 1, None)] * 2,
    ]
    admin.shoal("describe", "nothing", code=2)
