"""The fleet's pages. As a reader's do, the guides run on the sandbox that the start page leaves running."""

import base64
import os
from pathlib import Path

import pytest
import yaml

from shoal.fleet import names
from shoal.sandbox.binaries import tool
from shoal.sandbox.component import free_port
from tests import needs
from tests.fleet.whole.user import MEMBERS, ONE, THREE, TWO, Administrator, Tenant, becomes, uids, web
from tests.manual.reader import Reader

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The reader of the start page, at its end."""
    with Reader("start/fleet.md", tmp_path_factory.mktemp("fleet")) as reader:
        reader.follow()
        yield reader


@pytest.fixture
def admin(start):
    log = (start.directory / "terminal-0.log").read_text()
    with Administrator(Path(log.partition("Logs are in ")[2].splitlines()[0])) as admin:
        admin.await_running()
        yield admin
        for workload in admin.hub.list(names.WORKLOADS):
            admin.hub.delete(names.WORKLOADS, workload["metadata"]["name"], workload["metadata"]["namespace"])
        becomes(lambda: admin.hub.list(names.ASSIGNMENTS), [])


@pytest.fixture
def env(start, admin):
    return {"KUBECONFIG": start.env["KUBECONFIG"]}


def test_the_start_page_leaves_a_healthy_and_empty_fleet(admin):
    Tenant(admin, "default").await_ready({})
    assert admin.status()["faults"] == []


def test_applying(admin, env, tmp_path):
    shop, addons = Tenant(admin, "shop"), Tenant(admin, "addons")
    with Reader("guides/fleet-applying.md", tmp_path, env=env | {"HOME": tmp_path}) as reader:
        reader.env["PATH"] += os.pathsep + str(tool("helm").parent)
        reader.run("helm create chart")
        reader.follow(until="shoal fleet diff")
        shop.await_ready(dict.fromkeys(MEMBERS, 2), "shop")
        (login,) = shop.list(ONE, "secrets")
        assert base64.b64decode(login["data"]["password"]) == b"example"

        reader.follow(until="shoal fleet delete")
        addons.await_reason("Ready", name="addon")
        assert addons.placement("addon") == dict.fromkeys(MEMBERS, 1)
        reader.run("kubectl auth can-i create workloads -n shop --as ada --as-group shop-team")
        reader.follow()
        shop.await_ready({}, "shop")


def test_rollouts(admin, env, tmp_path):
    default = Tenant(admin, "default")
    with Reader("guides/fleet-rollouts.md", tmp_path, env=env) as reader:
        reader.follow(until="rollout undo")
        assert default.ready(app="api") == dict.fromkeys(MEMBERS, 2)
        untouched = uids(default.pods(TWO, "api"))
        reader.follow()
        assert uids(default.pods(TWO, "api")) == untouched


def test_adopting(admin, env, tmp_path):
    default = Tenant(admin, "default")
    with Reader("guides/fleet-adopting.md", tmp_path, env=env) as reader:
        reader.follow(until="--adopt")
        default.await_ready({ONE: 3, TWO: 3}, "blog")
        running = uids(default.pods(ONE, "blog"))
        reader.follow()
        default.await_reason("Ready", name="blog")
        assert default.placement("blog") == {ONE: 3, TWO: 3}
        assert uids(default.pods(ONE, "blog")) == running


def test_git(admin, env, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/web.yaml").write_text(yaml.safe_dump(web()))
    shop = Tenant(admin)
    admin.kubectl("create", "namespace", shop.namespace)
    with Reader(
        "guides/fleet-git.md", tmp_path, env=env, replace={"-n shop": f"-n {shop.namespace}"}
    ) as reader:
        reader.follow()
    shop.await_ready(dict.fromkeys(MEMBERS, 4))
    assert shop.workload("shop")["spec"] == yaml.safe_load((tmp_path / "shop.yaml").read_text())["spec"]


def test_services(admin, env, tmp_path):
    needs.program("dig", "bind9-dnsutils")
    port = free_port()
    with Reader("guides/fleet-services.md", tmp_path, env=env, replace={"1053": port}) as reader:
        reader.follow()
        answer = reader.run(f"dig +short @127.0.0.1 -p {port} cart.default.svc.clusterset.local")
    assert answer.split() == admin.members[TWO].get("serviceimports", "cart", "default")["spec"]["ips"]


def test_members(admin, env, tmp_path):
    shop = Tenant(admin)
    shop.deploy(web(6), on=dict.fromkeys(MEMBERS, 2))
    with Reader("guides/fleet-members.md", tmp_path, env=env) as reader:
        reader.follow(until="leftovers")
        shop.await_ready({ONE: 3, TWO: 3})
        reader.follow(until="join member-3")
        becomes(lambda: admin.reasons()[THREE], "Terminated")
        reader.follow()
    admin.await_running()
    shop.scale(9)
    shop.await_ready(dict.fromkeys(MEMBERS, 3))


def test_the_plan_prints_what_the_page_on_placement_shows(tmp_path):
    with Reader("concepts/fleet-placement.md", tmp_path) as reader:
        reader.follow()
