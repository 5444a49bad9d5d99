"""The command, under its own accounts, with real dig and CoreDNS. One control plane is both hub and member."""

import re
from pathlib import Path

import dns.flags
import dns.message
import dns.query
import pytest

from shoal.fleet import names
from shoal.fleet.admin import joining, roles
from shoal.fleet.admin.install import init
from shoal.kube.client import Query
from shoal.kube.informer.watch import current_version
from shoal.kube.resources import NAMESPACES
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.link import Link
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.dns.rig import (
    DOMAIN,
    Balancer,
    Server,
    coredns,
    dig,
    endpoint,
    endpoint_slice,
    fleet_service,
    service_import,
    source,
)
from tests.waiting import eventually

PAGE = Path(__file__).parents[3] / "docs/reference/dns.md"
SVC = "shop.svc.clusterset.local"
QUICK = (f"--domain={DOMAIN}", "--check-interval=200ms")


@pytest.fixture(scope="module")
def both():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def api(both):
    with SyncClient(both.kubeconfig) as api:
        api.run(init(api.client))
        api.run(joining.install_standard_kinds(api.client))
        for obj in [*roles.for_agent(), roles.namespace("shop")]:
            put(api, obj)
        yield api


@pytest.fixture
def link(both):
    with Link(both.host, both.port) as link:
        yield link


def put(api, *objects):
    for obj in objects:
        api.apply(obj, manager="test")


def version(api):
    return int(api.run(current_version(api.client, Query(NAMESPACES))))


def advance(api, beyond):
    while (now := version(api)) <= beyond:
        api.patch(NAMESPACES, "shop", {"metadata": {"labels": {"at": str(now)}}})


def account(plane, namespace, link):
    return plane.service_account_kubeconfig(namespace, names.DNS_ACCOUNT, server=link.url)


def test_pods_resolve_imports_through_the_documented_coredns_stanza(both, api, link, tmp_path):
    pods = [endpoint(f"10.1.0.{n}", f"db-{n}") for n in range(1, 201)]
    put(api, service_import("shop", "web", "10.96.0.1", "fd00::1"), service_import("shop", "db"))
    put(api, endpoint_slice("shop", "db", "east", *pods))
    zone, body = re.search(r"^(\S+):53 \{\n(.*?)^\}", PAGE.read_text(), re.DOTALL | re.MULTILINE).groups()
    link.cut()
    with Server(tmp_path / "log", account(both, names.AGENT_NAMESPACE, link)) as server:
        assert server.dig(f"web.{SVC}").status == "SERVFAIL"
        eventually(lambda: "cannot" in server.get("/readyz")[1])
        assert (server.get("/readyz")[0], server.get("/healthz")[0]) == (503, 200)
        link.heal()
        server.wait_until_ready()

        assert server.dig(f"WEB.{SVC}")[:3] == ("NOERROR", {"qr", "aa", "rd"}, ["10.96.0.1"])
        assert server.dig("example.com").status == "REFUSED"
        assert "tc" in server.dig(f"db.{SVC}", "+ignore").flags
        retried = server.dig(f"db.{SVC}")
        assert "retrying in TCP" in retried.text and len(retried.values) == 200
        assert server.metric("truncated_total") == 2
        assert server.metric("responses_total", transport="tcp", rcode="NOERROR") == 1

        assert "10.96.0.53" in body
        with coredns(tmp_path, zone, body.replace("10.96.0.53", f"127.0.0.1:{server.port}")) as (
            _,
            port,
        ):

            def resolved(*question):
                # CoreDNS gives up on an upstream that a busy machine holds back for a few seconds.
                return eventually(lambda: (dug := dig(port, *question)).status != "SERVFAIL" and dug)

            assert resolved(f"web.{SVC}", "AAAA").values == ["fd00::1"]
            assert resolved(f"_http._tcp.web.{SVC}", "SRV").values == [f"0 100 80 web.{SVC}."]
            assert resolved(f"db-7.east.db.{SVC}").values == ["10.1.0.7"]
            assert resolved("dns-version.clusterset.local", "TXT").values == ['"1.0.0"']
            assert len(resolved(f"db.{SVC}").values) == 200
            assert len(resolved(f"_http._tcp.db.{SVC}", "SRV").values) == 200
            assert [resolved(name).status for name in (SVC, f"nothing.{SVC}")] == ["NOERROR", "NXDOMAIN"]

        put(api, endpoint_slice("shop", "db", "east", pods[0]))
        api.delete("serviceimports", "web", "shop")
        eventually(lambda: server.addresses(f"db.{SVC}") == ["10.1.0.1"])
        eventually(lambda: server.dig(f"web.{SVC}").status == "NXDOMAIN")
        assert server.process.stop() == 0


def test_a_dead_balancer_goes_while_the_hub_is_down_and_after_a_restart(both, api, link, tmp_path):
    name = f"two.shop.{DOMAIN}"
    flags = (account(both, names.HUB_NAMESPACE, link), *QUICK, f"--state={tmp_path / 'state'}")
    with Balancer("127.0.0.2") as east, Balancer("127.0.0.3") as west:
        everything = [east.address, west.address]
        put(
            api, fleet_service("shop", "two", source("east", east, silent=True), source("west", west, "us-a"))
        )
        with Server(tmp_path / "log", *flags) as server:
            eventually(lambda: server.metric("balancers", state="up") == 2 and server.metric("following"))
            eventually(lambda: server.addresses(name) == everything)
            link.cut()
            eventually(lambda: not server.metric("following"))
            west.fall_silent()
            eventually(lambda: server.addresses(f"two.shop.us.{DOMAIN}") == [east.address])
            assert server.get("/readyz")[0] == 200
            assert server.process.stop() == 0
        with Server(tmp_path / "log", *flags) as server:
            assert server.addresses(name) and server.get("/readyz")[0] == 200
            eventually(lambda: server.addresses(name) == [east.address])
            east.refuse()
            eventually(lambda: server.metric("balancers", state="down") == 2)
            assert server.addresses(name) == everything
            east.revive()
            eventually(lambda: server.addresses(name) == [east.address])

            link.heal()
            gone = [{"cluster": each, "reason": "Withdrawn", "sequence": 2} for each in ("east", "west")]
            put(api, fleet_service("shop", "two", excluded=gone))
            eventually(lambda: server.dig(name).status == "NXDOMAIN")
            assert server.metric("balancers") == 0


def test_a_client_over_the_rate_limit_is_sent_to_tcp(both, api, link, tmp_path):
    kubeconfig, query = account(both, names.HUB_NAMESPACE, link), dns.message.make_query(DOMAIN, "NS")
    with Server(
        tmp_path / "log", kubeconfig, f"--domain={DOMAIN}", "--no-checks", "--rate-limit=1"
    ) as server:
        server.wait_until_ready()
        eventually(lambda: dns.query.udp(query, "127.0.0.1", 30, server.port).flags & dns.flags.TC)
        assert server.metric("rate_limited_total", action="truncated") == 1
        retried = eventually(lambda: "retrying in TCP" in (dug := server.dig(DOMAIN, "NS")).text and dug)
        assert retried.values == [f"ns.{DOMAIN}."]
        assert server.metric("rate_limited_total", action="dropped") == server.metric("truncated_total") == 0
        assert "limiting UDP responses to 127.0.0.0/24" in server.log


def test_answers_follow_the_subnet_map_and_outlast_a_restored_or_emptied_hub(both, api, link, tmp_path):
    near, late, subnets = f"near.shop.{DOMAIN}", f"late.shop.{DOMAIN}", tmp_path / "subnets"
    subnets.write_text(re.search(r"```\n(# subnet.*?)```", PAGE.read_text(), re.DOTALL)[1])
    west = source("west", zone="us-a", hostname="lb.example.com")
    put(api, fleet_service("shop", "near", source("east", ips=["192.0.2.9"]), west))
    kubeconfig = account(both, names.HUB_NAMESPACE, link)
    snapshot = both.snapshot()
    advance(api, version(api) + 50)  # By more than a server writes as it starts.
    put(api, fleet_service("shop", "near", source("east", ips=["192.0.2.1"], sequence=2), west))
    put(api, fleet_service("shop", "late", source("east", ips=["192.0.2.2"])))
    with Server(tmp_path / "log", kubeconfig, *QUICK, "--no-checks", f"--subnets={subnets}") as server:
        server.wait_until_ready()
        dug = server.dig(near, "+subnet=10.1.2.0/24")
        assert dug.values == ["192.0.2.1"] and "CLIENT-SUBNET: 10.1.2.0/24/17" in dug.text
        assert server.dig(near, "+subnet=10.1.200.0/24").values == ["lb.example.com."]
        assert server.dig(near, "+subnet=0").values == ["192.0.2.1"]
        assert server.dig(DOMAIN, "NS").values == [f"ns.{DOMAIN}."]
        assert 'rate_limited_total{action="truncated"} 0' in server.get("/metrics")[1]

        subnets.write_text("nonsense\n")
        eventually(lambda: "still using the previous subnet map" in server.log)
        link.cut()
        eventually(lambda: not server.metric("following"))
        reached = version(api)
        both.restore(snapshot)
        both.kubectl("get", "fleetservices", "--all-namespaces")  # That starts its cache of them.
        # Its versions catch up before the server can look, so they do not give the restore away.
        advance(api, reached)
        link.heal()
        eventually(lambda: server.metric("unconfirmed_exports") == 2, 60)
        assert (server.addresses(near), server.addresses(late)) == (["192.0.2.1"], ["192.0.2.2"])
        subnets.write_text("127.0.0.0/8 us\n")
        both.kubectl("delete", "fleetservices", "--all", "--all-namespaces")
        eventually(lambda: server.metric("unconfirmed_exports") == 3)
        eventually(lambda: server.addresses(near) == ["lb.example.com."])
        assert server.addresses(late) == ["192.0.2.2"]
