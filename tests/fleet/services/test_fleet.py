"""Exported services on a real hub and three real members, with real kube-proxy and real checks.

member-1 and member-2 share a zone. member-3 has an early release's definitions of the standard's kinds.
"""

import json
from ipaddress import ip_address
from unittest.mock import ANY

import pytest

from shoal.fleet import names as fleet_names
from shoal.fleet.admin.install import wait_until_served
from shoal.fleet.names import SHARED_NAMESPACE
from shoal.fleet.services import names, standard
from shoal.kube.errors import Invalid
from shoal.kube.resources import SERVICES, SLICES, Resource
from shoal.sandbox.fleet import Fleet
from tests.fleet.admin.test_members import as_agent, assignment, refused
from tests.fleet.commands import deployment, manifest, shoal_fleet
from tests.fleet.dns.rig import DOMAIN, Server
from tests.fleet.services.rig import HTTP, PORT, Site, Web, Writes, service_export
from tests.fleet.whole.user import MEMBERS, ONE, THREE, TWO, Administrator, Tenant, autoscaler, becomes, until
from tests.namespaces import Network

# Starting four control planes has time limits of its own, and is not the first test's doing.
pytestmark = pytest.mark.timeout(240, func_only=True)

CRDS = "customresourcedefinitions"


@pytest.fixture(scope="module")
def network():
    with Network() as network:
        yield network


@pytest.fixture(scope="module")
def fleet(network):
    with Fleet(
        3,
        zones=["zone-a", "zone-a", "zone-b"],
        nodes=1,
        controllers=False,
        hub_flags=["--lease=5s", "--shed-wait=1s"],
        agent_flags=["--heartbeat=500ms", "--check-interval=400ms", "--lease=5s"],
        hub_options={"audit": True},
        member_options={
            "audit": True,
            "node_timeout": 3600,
            "apiserver_flags": ["--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112"],
            # With no metrics to read, it would erase the readings that the tests write.
            "controller_flags": ["--controllers=*,-horizontal-pod-autoscaler-controller"],
        },
    ) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def admin(fleet):
    with Administrator(fleet.directory) as admin:
        yield admin


@pytest.fixture(scope="module")
def sites(network, fleet, admin):
    early = install_early_definitions(admin.members[THREE])
    fleet.join(THREE)
    assert [admin.members[THREE].get(CRDS, each["metadata"]["name"])["spec"] for each in early] == [
        each["spec"] for each in early
    ]
    sites = {name: Site(network, fleet, name) for name in MEMBERS}
    sites[ONE].start_kube_proxy()
    # No member seems silent, however late a loaded machine makes its heartbeat.
    fleet.start_hub("--failover-after=1h")
    for name in MEMBERS:
        fleet.start_agent(name, network=sites[name].host.path)
    admin.await_running()
    return sites


def install_early_definitions(member):
    """One version, and none of the fields that came later."""
    for crd in standard.definitions():
        member.delete(CRDS, crd["metadata"]["name"])
    until(lambda: not member.list(CRDS))
    stored = []
    for crd in standard.definitions():
        version = crd["spec"]["versions"][0] | {"storage": True}
        fields = version["schema"]["openAPIV3Schema"]["properties"]
        if crd["spec"]["names"]["kind"] == "ServiceImport":
            for later in ("conditions", "endpointSliceObjects"):
                del fields["status"]["properties"][later]
            for later in ("ipFamilies", "internalTrafficPolicy", "trafficDistribution"):
                del fields["spec"]["properties"][later]
        else:
            del (
                fields["spec"],
                fields["status"]["properties"]["conditions"]["items"]["properties"]["observedGeneration"],
            )
        spec = crd["spec"] | {"versions": [version]}
        stored.append(member.create(crd | {"metadata": {"name": crd["metadata"]["name"]}, "spec": spec}))
    return stored


@pytest.fixture
def web(fleet, admin, sites):
    web = Web(admin, sites)
    yield web
    for name, plane in fleet.members.items():
        if "kube-apiserver" in plane.pids:
            web.delete(name, names.SERVICE_EXPORTS)
    fleet.check()
    assert not any("Traceback" in fleet.log(name) for name in fleet.processes)


def rest(writes):
    """Long enough for several rounds of checks and readings of load."""
    beats = writes.heartbeats()
    until(lambda: writes.heartbeats() >= beats + 5)
    return writes.counts()


def status(admin):
    return " ".join(shoal_fleet("status", kubeconfig=admin.kubeconfig).out.split())


def settle(fleet, web):
    until(lambda: not rest(Writes(fleet, web.namespace)))


def test_until_something_is_exported_no_service_or_endpoint_is_read(fleet, sites):
    def read(plane):
        lines = [line for line in plane.audit_log.read_text().splitlines(True) if "shoal/fleet" in line]
        return {json.loads(line).get("objectRef", {}).get("resource") for line in lines if line[-1] == "\n"}

    until(lambda: "serviceexports" in read(fleet.members[ONE]))
    rest(Writes(fleet, "none"))
    assert not read(fleet.members[ONE]) & {"services", "endpointslices", "serviceimports"}
    assert not read(fleet.hub) & {"endpointchunks", "observations"}


def test_a_connection_stays_at_home_then_in_the_zone_then_goes_anywhere(web, sites, admin):
    for name in MEMBERS:
        web.run(name, 2)
    pods = {name: web.own(name, 2) for name in MEMBERS}
    for name in MEMBERS:
        becomes(lambda name=name: web.whole(name), set().union(*pods.values()))
        becomes(lambda name=name: web.used(name), pods[name])
    sites[ONE].reaches(web, pods[ONE])
    web.await_condition(ONE, "Ready", "True", "Exported")
    until(lambda: f"{web.namespace}/web ClusterSetIP member-1=2 member-2=2 member-3=2 -" in status(admin))
    ips = web.imported(ONE)["spec"]["ips"]
    for emptied, nearest in ((ONE, TWO), (TWO, THREE)):
        web.apply(emptied, deployment(replicas=0))
        sites[ONE].reaches(web, pods[nearest])
    web.apply(ONE, deployment(replicas=1))
    sites[ONE].reaches(web, web.own(ONE, 1))
    assert web.imported(ONE)["spec"]["ips"] == ips


def test_an_import_follows_its_namespace_is_repaired_and_goes_with_the_last_export(admin, sites):
    web = Web(admin, sites, (ONE, TWO))
    for name in (ONE, TWO):
        web.export(name, type="LoadBalancer")
    first, second = web.slice(ONE, [1]), web.slice(TWO, [1])
    ingress = [{"ip": "192.0.2.7"}, {"ip": "169.254.0.7"}, {"hostname": "lb.example.com"}]
    web.patch(TWO, SERVICES, {"status": {"loadBalancer": {"ingress": ingress}}}, subresource="status")
    becomes(lambda: web.sources("ips"), {ONE: None, TWO: ["192.0.2.7"]})
    assert web.sources("hostname")[TWO] == "lb.example.com"
    admin.members[THREE].create(manifest("Namespace", web.namespace))
    becomes(lambda: web.used(THREE), first | second)

    for each in web.list(THREE, SLICES):
        web.delete(THREE, SLICES, each["metadata"]["name"])
    becomes(lambda: (web.whole(THREE), web.used(THREE)), (first | second,) * 2)

    web.delete(ONE, names.SERVICE_EXPORTS)
    becomes(lambda: [web.whole(name) | web.used(name) for name in MEMBERS], [second] * 3)
    becomes(lambda: web.exporters(ONE), [TWO])
    web.delete(TWO, SERVICES)
    web.await_condition(TWO, "Valid", "False", "NoService")
    becomes(lambda: [web.made(name) for name in MEMBERS], [[]] * 3)
    becomes(lambda: web.on_hub(names.EXPORTS) + web.on_hub(names.CHUNKS), [])
    assert web.own(ONE, 1) == first and admin.status("-n", web.namespace)["services"] == []

    web.apply(ONE, service_export())
    becomes(lambda: web.used(THREE), first)
    for name in (ONE, TWO):
        web.delete(name, names.SERVICE_EXPORTS)


def test_an_import_that_something_else_made_is_left_untouched(fleet, web):
    spec = {"type": "ClusterSetIP", "ips": ["192.0.2.9"], "ports": [{"port": 443}]}
    web.apply(TWO, manifest("ServiceImport", "web", names.SERVICE_IMPORTS.api_version, spec=spec))
    foreign = web.imported(TWO)

    exported = web.slice(ONE, [1])
    web.export(ONE)
    becomes(lambda: web.used(THREE), exported)
    until(lambda: f"the ServiceImport {web.namespace}/web exists, and is not the fleet" in fleet.log(TWO))
    assert (web.imported(TWO), web.made(TWO)) == (foreign, [])

    web.delete(ONE, names.SERVICE_EXPORTS)
    becomes(lambda: web.made(ONE) + web.made(THREE), [])
    rest(Writes(fleet, web.namespace))
    assert (web.imported(TWO), web.made(TWO)) == (foreign, [])


def test_a_headless_service_has_every_named_endpoint_and_no_address(web):
    everyone = web.slice(ONE, [1, 2]) | web.slice(THREE, [1])
    for name in (ONE, THREE):
        web.export(name, clusterIP="None")
    for name in MEMBERS:
        becomes(lambda name=name: web.whole(name), everyone)
    found, slices = web.imported(TWO), web.list(TWO, SLICES)
    assert found["spec"]["type"] == "Headless" and "ips" not in found["spec"]
    assert not web.list(TWO, SERVICES)
    named = {
        (s["metadata"]["labels"][names.SOURCE_CLUSTER], e["hostname"]) for s in slices for e in s["endpoints"]
    }
    assert named == {(ONE, "web-0"), (ONE, "web-1"), (THREE, "web-0")}
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in slices} == {found["metadata"]["uid"]}


def test_the_clusterset_ips_follow_the_families_of_the_export(web):
    def families():
        return ["IPv6" if ":" in ip else "IPv4" for ip in web.imported(TWO)["spec"].get("ips", ())]

    web.export(ONE)
    becomes(families, ["IPv4"])
    ips = web.imported(TWO)["spec"]["ips"]
    for policy, expected in (("RequireDualStack", ["IPv4", "IPv6"]), ("SingleStack", ["IPv4"])):
        web.patch(ONE, SERVICES, {"spec": {"ipFamilyPolicy": policy}})
        becomes(families, expected)
    assert web.imported(TWO)["spec"]["ips"] == ips


def test_the_oldest_export_wins_a_conflict_and_every_export_says_so(web):
    first = web.slice(ONE, [1])
    web.export(ONE, exported={"exportedLabels": {"tier": "gold"}}, sessionAffinity="ClientIP")
    web.await_condition(ONE, "Ready", "True", "Exported")
    assert web.conditions(ONE)["Conflict"]["reason"] == "NoConflicts"
    second = web.slice(TWO, [1], ports=[("www", PORT), ("admin", 9090)])
    web.export(
        TWO,
        clusterIP="None",
        ipFamilyPolicy="SingleStack",
        ports=[HTTP | {"name": "www"}, {"name": "admin", "port": 90}],
    )
    reasons = "PortConflict,TypeConflict,SessionAffinityConflict,LabelsConflict"
    for name in (ONE, TWO):
        assert f"oldest export's, in {ONE}" in web.await_condition(name, "Conflict", "True", reasons)
    # Only member-2 serves admin, and its www is the import's http.
    becomes(lambda: (web.used(ONE, "http"), web.used(ONE, "admin")), (first, second))
    becomes(lambda: web.used(TWO, "http"), second)
    found = web.imported(TWO)
    assert [(port["name"], port["port"]) for port in found["spec"]["ports"]] == [("http", 80), ("admin", 90)]
    assert (found["spec"]["type"], found["spec"]["sessionAffinity"]) == ("ClusterSetIP", "ClientIP")
    assert found["metadata"]["labels"]["tier"] == "gold"

    web.delete(ONE, names.SERVICE_EXPORTS)
    web.await_condition(TWO, "Conflict", "False", "NoConflicts")
    becomes(lambda: (web.imported(THREE)["spec"]["type"], web.list(THREE, SERVICES)), ("Headless", []))


def test_an_export_says_why_it_cannot_work(web, sites):
    web.apply(ONE, service_export())
    web.await_condition(ONE, "Valid", "False", "NoService")
    web.export(TWO, type="ExternalName", externalName="example.com")
    web.await_condition(TWO, "Valid", "False", "InvalidServiceType")
    assert not web.on_hub(names.EXPORTS)

    theirs = sites[ONE].address(9)
    web.slice(THREE, [theirs])
    web.export(THREE)
    web.await_condition(THREE, "Ready", "False", "OutsidePodRanges")
    own = web.slice(THREE, [theirs, 1]) - {theirs}
    assert "1 of its endpoints are left out" in web.await_condition(THREE, "Ready", "True", "Exported")
    becomes(lambda: web.whole(TWO), own)


def test_of_two_members_with_the_same_pod_range_the_later_is_refused(web, sites, admin):
    first, third = web.slice(ONE, [1]), web.slice(THREE, [1])
    for name in (ONE, THREE):
        web.export(name)
    becomes(lambda: web.whole(TWO), first | third)
    join = ("join", THREE, "--member-context", THREE, "--pod-range", sites[THREE].pods)
    assert "reserved" in shoal_fleet(*join, "--pod-range=169.254.0.0/16", kubeconfig=admin.kubeconfig).err
    admin.shoal(*join, "--pod-range", sites[ONE].pods)
    try:
        assert f"overlap those of {ONE}" in web.await_condition(THREE, "Ready", "False", "PodRangeOverlap")
        # On member-3, member-1's addresses would lead to its own pods.
        becomes(lambda: [web.whole(name) for name in MEMBERS], [first, first, set()])
        assert any(f"refused from {THREE}" in fault for fault in admin.status()["faults"])

        admin.hub.patch(fleet_names.CLUSTERS, THREE, {"spec": {"podRanges": None}})
        assert "--pod-range" in web.await_condition(THREE, "Ready", "False", "NoPodRanges")
        admin.members[THREE].patch("nodes", "node-0", {"spec": {"podCIDRs": [sites[THREE].pods]}})
        becomes(lambda: [web.whole(name) for name in MEMBERS], [first | third] * 3)
    finally:
        admin.shoal(*join)


def test_rest_costs_no_write_and_one_pod_rewrites_one_chunk(fleet, web):
    everyone = web.slice(THREE, range(10))
    for n in range(5):
        everyone |= web.slice(ONE, range(100 * n, 100 * n + 100), f"web-{n}")
    for name in (ONE, THREE):
        web.export(name)
    becomes(lambda: [web.whole(name) for name in MEMBERS], [everyone] * 3)
    becomes(lambda: web.sources("health"), {ONE: "Healthy", THREE: "Healthy"})
    becomes(
        lambda: (web.sources("ready"), [len(web.used(name)) for name in MEMBERS]),
        ({ONE: 500, THREE: 10}, [500, 500, 10]),
    )
    becomes(lambda: list(map(web.exporters, MEMBERS)), [[ONE, THREE]] * 3)
    for name in (ONE, THREE):
        web.await_condition(name, "Ready", "True", "Exported")
    becomes(
        lambda: {f["service"] for o in web.admin.hub.list(names.OBSERVATIONS) for f in o["spec"]["findings"]},
        {web.key},
    )
    settle(fleet, web)

    writes = Writes(fleet, web.namespace)
    left = everyone - {web.sites[ONE].address(399)}
    web.slice(ONE, range(300, 399), "web-3")
    becomes(lambda: [web.whole(name) for name in MEMBERS], [left] * 3)
    becomes(lambda: (web.sources("ready")[ONE], len(web.used(ONE)), len(web.used(TWO))), (499,) * 3)
    # The member's chunk, the shared one and the count; then one slice each, and another where it is in use.
    assert rest(writes) == {
        ("hub", "update", "endpointchunks"): 2,
        ("hub", "update", "fleetservices"): 1,
        (ONE, "update", "endpointslices"): 2,
        (TWO, "update", "endpointslices"): 2,
        (THREE, "update", "endpointslices"): 1,
    }

    writes = Writes(fleet, web.namespace)
    fleet.stop_agent(THREE)
    logged = len(fleet.log(THREE))
    fleet.start_agent(THREE, network=web.sites[THREE].host.path)
    until(lambda: "holding 256 buckets" in fleet.log(THREE)[logged:])
    # It learns anew that its early definition drops some fields of the import.
    assert rest(writes).keys() <= {(THREE, "update", "serviceimports")}


def test_a_cluster_whose_autoscaler_is_spent_sheds_to_the_nearest_until_it_cools(web, sites):
    def reading(percent):
        cpu = {"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": percent}}}
        status = {"currentReplicas": 4, "desiredReplicas": 4, "currentMetrics": [cpu]}
        web.patch(ONE, "horizontalpodautoscalers", {"status": status}, subresource="status")

    web.run(ONE, 4)
    near, _ = web.slice(TWO, range(40)), web.slice(THREE, range(40))
    for name in (TWO, THREE):
        web.export(name)
    scaler, target = autoscaler(1, 8), {"type": "Utilization", "averageUtilization": 50}
    scaler["spec"]["metrics"] = [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]
    web.apply(ONE, scaler)
    own = web.own(ONE, 4)
    reading(90)
    becomes(lambda: web.sources("load").get(ONE), {"percent": 90, "capacity": 8})
    assert web.sources("shed")[ONE] == 0

    # The reading never falls, so it comes to shed all that it may: nine tenths.
    web.patch(ONE, "horizontalpodautoscalers", {"spec": {"maxReplicas": 4}})
    until(lambda: len(used := web.used(ONE)) == 40 and own < used < own | near)
    becomes(lambda: web.used(TWO), near)
    reading(10)
    sites[ONE].reaches(web, own)


def test_a_named_metric_gives_the_load(web, admin):
    # A definition in the metrics API's group has the real server answer as an adapter would.
    group, anything = (
        "external.metrics.k8s.io",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "calls", "kind": "Call"},
        "versions": [version],
    }
    approval = {"annotations": {"api-approved.kubernetes.io": "unapproved, a test"}}
    web.slice(TWO, range(4))
    web.export(TWO, {names.LOAD_METRIC: "calls", names.LOAD_SELECTOR: "app=web", names.LOAD_TARGET: "50"})
    until(lambda: "its load is unknown" in web.await_condition(TWO, "Ready", "True", "Exported"))
    admin.members[TWO].create(
        manifest("CustomResourceDefinition", f"calls.{group}", "apiextensions.k8s.io/v1", approval, spec=spec)
    )
    calls = Resource(group, "v1beta1", "calls", "Call", namespaced=True)
    admin.members[TWO].run(wait_until_served(admin.members[TWO].client, [calls]))
    for name, app, value in (("a", "web", "100"), ("b", "web", "60000m"), ("c", "other", "900")):
        series = manifest("Call", name, f"{group}/v1beta1", {"labels": {"app": app}}, value=value)
        admin.members[TWO].call("create", "a series", calls.path(web.namespace), json.dumps(series).encode())
    becomes(lambda: web.sources("load"), {TWO: {"percent": 80, "capacity": 4}})


# The next three tests cover the cases of the standard's conformance suite that those above do not.

BETA_IMPORTS = Resource(names.MCS_GROUP, "v1beta1", "serviceimports", "ServiceImport", namespaced=True)
BOTH = [HTTP, HTTP | {"name": "quic", "protocol": "UDP"}]


def ports_of(web, member):
    return [(port["name"], port["port"], port["protocol"]) for port in web.imported(member)["spec"]["ports"]]


def test_an_import_has_the_services_properties_and_only_the_metadata_that_is_exported(fleet, web):
    behaviour = {
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 25}},
        "internalTrafficPolicy": "Local",
        "trafficDistribution": "PreferClose",
    }
    private = {"labels": {"private": "yes"}, "annotations": {"private": "yes"}}
    spec = behaviour | {"ports": BOTH, "ipFamilyPolicy": "PreferDualStack"}
    for name in (ONE, TWO):
        web.apply(name, manifest("Service", "web", "v1", dict(private), spec=spec))
        exported = {"exportedLabels": {name: "label"}, "exportedAnnotations": {name: "note"}}
        export = service_export(version="v1beta1") | {"spec": exported}
        export["metadata"] |= private
        web.apply(name, export)
    first = web.slice(ONE, [1])
    for name in (ONE, TWO):
        web.await_condition(name, "Valid", "True", "Valid")
        web.await_condition(name, "Conflict", "True", "LabelsConflict,AnnotationsConflict")
    for name in (ONE, TWO):
        becomes(lambda name=name: (web.exporters(name), web.whole(name)), ([ONE, TWO], first))
        (found,) = web.list(name, BETA_IMPORTS)
        spec, metadata = found["spec"], found["metadata"]
        assert spec.items() >= behaviour.items() and spec["type"] == "ClusterSetIP"
        assert ports_of(web, name) == [("http", 80, "TCP"), ("quic", 80, "UDP")]
        assert (
            [f"IPv{ip_address(ip).version}" for ip in spec["ips"]] == spec["ipFamilies"] == ["IPv4", "IPv6"]
        )
        assert metadata["labels"] == {ONE: "label", names.IMPORT: "web"}
        assert metadata["annotations"] == {ONE: "note", names.MEMORY: ANY}
        assert found["status"]["endpointSliceObjects"] == "Present"
        (labels,) = (s["metadata"]["labels"] for s in web.list(name, SLICES, labels=names.SERVICE_NAME))
        assert (labels[names.SOURCE_CLUSTER], labels[names.MANAGED_BY]) == (ONE, names.MANAGER)

    # As an earlier version left it.
    web.patch(TWO, BETA_IMPORTS, {"status": {"endpointSliceObjects": None}}, subresource="status")
    web.slice(ONE, [2])
    becomes(lambda: web.imported(TWO)["status"].get("endpointSliceObjects"), "Present")


def test_a_port_leads_only_to_the_clusters_that_export_it(web, sites):
    first, second = web.slice(ONE, [1]), web.slice(TWO, [1], ports=[("http", PORT), ("extra", PORT)])
    # member-3 has the Service, and does not export it.
    web.slice(THREE, [1])
    web.apply(THREE, manifest("Service", "web", spec={"ports": [HTTP]}))
    web.export(ONE)
    others = [
        {"name": "extra", "port": 90, "targetPort": PORT},
        {"name": "signal", "port": 91, "protocol": "SCTP"},
    ]
    web.export(TWO, ports=[HTTP | {"port": 81}, *others])
    for name in (ONE, TWO):
        web.await_condition(name, "Conflict", "True", "PortConflict")
    for name in MEMBERS:
        becomes(lambda name=name: (web.used(name, "http"), web.used(name, "extra")), (first, second))
        assert ports_of(web, name) == [("http", 80, "TCP"), ("extra", 90, "TCP"), ("signal", 91, "SCTP")]
        becomes(lambda name=name: web.ready(name, f"{names.SERVICE_NAME}=web", "http"), first)
    sites[ONE].reaches(web, first, 80, "http")
    sites[ONE].reaches(web, second, 90, "extra")

    web.delete(ONE, names.SERVICE_EXPORTS)
    becomes(lambda: (ports_of(web, ONE)[0], web.used(ONE, "http")), (("http", 81, "TCP"), second))


def test_a_services_own_name_has_srv_records_once_it_is_exported(fleet, web, admin, sites, tmp_path):
    db = Web(admin, sites)
    db.apply(ONE, deployment(replicas=2))
    db.apply(
        ONE, manifest("Service", "web", spec={"selector": {"app": "web"}, "clusterIP": "None", "ports": BOTH})
    )
    web.apply(ONE, manifest("Service", "web", spec={"ports": BOTH, "ipFamilyPolicy": "PreferDualStack"}))
    pods = db.own(ONE, 2)
    headless, inner = (f"web.{each.namespace}.svc.clusterset.local" for each in (db, web))
    account = fleet.members[ONE].service_account_kubeconfig(
        fleet_names.AGENT_NAMESPACE, fleet_names.DNS_ACCOUNT
    )
    with Server(tmp_path / "log", account) as server:
        server.wait_until_ready()
        assert server.dig(inner).status == server.dig(headless).status == "NXDOMAIN"
        assert web.made(ONE) + db.made(ONE) == []
        for each in (web, db):
            each.apply(ONE, service_export())
        # TCP and UDP have one number, so they share a record.
        becomes(lambda: server.addresses(inner, "SRV"), [f"0 100 80 {inner}."])
        assert server.addresses(inner) + server.addresses(inner, "AAAA") == web.imported(ONE)["spec"]["ips"]
        assert server.dig(f"web.{web.namespace}.svc.cluster.local").status == "REFUSED"
        hosts = {f"{pod.replace('.', '-')}.{ONE}.{headless}.": pod for pod in pods}
        becomes(lambda: server.addresses(headless, "SRV"), sorted(f"0 100 {PORT} {host}" for host in hosts))
        assert all(server.addresses(host) == [pod] for host, pod in hosts.items())
        becomes(lambda: [db.imported(name)["spec"]["type"] for name in MEMBERS], ["Headless"] * 3)
        db.delete(ONE, names.SERVICE_EXPORTS)
        becomes(lambda: [db.made(name) for name in MEMBERS], [[]] * 3)


def test_exports_get_their_names_inside_and_outside(fleet, web, admin, sites, tmp_path):
    db, balancers, pods = Web(admin, sites), {ONE: "192.0.2.1", THREE: "192.0.2.3"}, {}
    for name, ip in balancers.items():
        (pods[name],) = db.slice(name, [1])
        db.export(name, clusterIP="None")
        web.slice(name, [1])
        web.export(name, type="LoadBalancer")
        ingress = {"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}
        web.patch(name, SERVICES, ingress, subresource="status")
    on_hub = fleet.hub.service_account_kubeconfig(fleet_names.HUB_NAMESPACE, fleet_names.DNS_ACCOUNT)
    on_two = fleet.members[TWO].service_account_kubeconfig(
        fleet_names.AGENT_NAMESPACE, fleet_names.DNS_ACCOUNT
    )
    headless, inner = (f"web.{each.namespace}.svc.clusterset.local" for each in (db, web))
    outer, near = f"web.{web.namespace}.{DOMAIN}", f"web.{web.namespace}.zone-b.{DOMAIN}"
    # The balancers' addresses are made up, so nothing may dial them.
    with (
        Server(tmp_path / "outside", on_hub, f"--domain={DOMAIN}", "--no-checks") as outside,
        Server(tmp_path / "inside", on_two) as inside,
    ):
        becomes(lambda: inside.addresses(headless), sorted(pods.values()))
        assert inside.addresses(f"web-0.{THREE}.{headless}") == [pods[THREE]]
        assert until(lambda: inside.addresses(inner)) == web.list(TWO, SERVICES)[0]["spec"]["clusterIPs"]
        becomes(lambda: outside.addresses(outer), sorted(balancers.values()))
        becomes(lambda: outside.addresses(near), [balancers[THREE]])
        assert outside.dig(f"web.{db.namespace}.{DOMAIN}").status == "NXDOMAIN"

        web.slice(THREE, [])
        db.delete(THREE, names.SERVICE_EXPORTS)
        becomes(lambda: outside.addresses(near), [balancers[ONE]])
        becomes(lambda: inside.addresses(headless), [pods[ONE]])
        for each, name in ((db, ONE), (web, ONE), (web, THREE)):
            each.delete(name, names.SERVICE_EXPORTS)
        becomes(lambda: (outside.dig(outer).status, inside.dig(inner).status), ("NXDOMAIN",) * 2)


def test_a_member_reads_the_shared_data_and_speaks_only_for_itself(fleet, web, admin, sites):
    own, other, shared = *map(fleet_names.member_namespace, (ONE, TWO)), SHARED_NAMESPACE
    second = web.slice(TWO, [1])
    web.export(TWO)
    becomes(lambda: web.whole(THREE), second)
    (real,) = (each for each in web.on_hub(names.CHUNKS) if each["metadata"]["namespace"] == other)
    admin.hub.apply(manifest("Secret", "db", metadata={"namespace": other}), manager="test")

    def made(kind, namespace, name, **spec):
        return manifest(kind.kind, name, kind.api_version, {"namespace": namespace}, spec=spec)

    with as_agent(fleet, ONE) as agent:
        assert agent.get(names.FLEET_SERVICES, web.key, shared) and agent.list(names.CHUNKS, shared)
        assert refused(agent.get, "secrets", "db", other) and refused(agent.create, assignment(other))
        for kind in (fleet_names.ASSIGNMENTS, "secrets", names.EXPORTS, names.CHUNKS, names.OBSERVATIONS):
            assert refused(agent.list, kind) and refused(agent.list, kind, other)
        for kind in (names.FLEET_SERVICES, names.CHUNKS, names.EXPORTS, names.OBSERVATIONS):
            for namespace in (shared, other):
                assert refused(agent.create, made(kind, namespace, "a.b"))
                assert refused(agent.patch, kind, web.key, {}, namespace)
                assert refused(agent.delete, kind, web.key, namespace)
        assert refused(agent.patch, fleet_names.CLUSTERS, ONE, {"spec": {"podRanges": [sites[TWO].pods]}})
        with pytest.raises(Invalid):
            agent.create(
                made(
                    names.EXPORTS, own, "a.b", sequence=1, properties={"ports": [{"port": 1, "name": "A B"}]}
                )
            )
        forged = real["spec"] | {"sequence": 1 << 52, "endpoints": [{"address": sites[TWO].address(66)}]}
        agent.create(made(names.CHUNKS, own, real["metadata"]["name"], **forged))
    second = web.slice(TWO, [1, 2])
    becomes(lambda: web.whole(THREE), second)


def test_a_hub_that_is_empty_away_or_restored_takes_nothing_away(fleet, web, admin, sites, network):
    web.slice(ONE, [1]), web.slice(THREE, [1])
    for name in (ONE, THREE):
        web.export(name)
    becomes(lambda: len(web.whole(TWO)), 2)
    web.delete(THREE, names.SERVICE_EXPORTS)
    becomes(lambda: len(web.whole(TWO)), 1)
    backup = fleet.hub.snapshot()
    first, third = web.slice(ONE, [2, 3]), web.slice(THREE, [2])
    web.export(THREE)
    brief = Web(admin, sites)
    brief.export(ONE)
    becomes(lambda: [web.whole(name) for name in MEMBERS], [first | third] * 3)
    becomes(lambda: list(map(web.exporters, MEMBERS)), [[ONE, THREE]] * 3)
    becomes(lambda: list(map(brief.exporters, MEMBERS)), [[ONE]] * 3)
    settle(fleet, web)
    before = web.made(TWO)

    fleet.stop_hub()
    brief.delete(ONE, names.SERVICE_EXPORTS)
    for kind in (names.FLEET_SERVICES, names.CHUNKS, names.EXPORTS):
        for each in web.on_hub(kind) + brief.on_hub(kind):
            admin.hub.delete(kind, each["metadata"]["name"], each["metadata"]["namespace"])
    web.await_condition(ONE, "Ready", "False", "Pending")
    settle(fleet, web)
    assert web.made(TWO) == before
    # Nobody else will say that a source of which the hub knows nothing has died.
    network.drop(f"ip daddr {sites[ONE].pods}")
    becomes(lambda: web.used(TWO), third)
    network.drop()
    becomes(lambda: web.used(TWO), first)
    settle(fleet, web)
    before = web.made(TWO)

    fleet.hub.stop_apiserver()
    sites[ONE].reaches(web, web.slice(ONE, [4]))
    web.slice(ONE, [])
    sites[ONE].reaches(web, third)
    sites[ONE].reaches(web, web.slice(ONE, [2, 3]))

    # The backup has member-1's old pod, and member-3's export as withdrawn.
    fleet.hub.restore(backup)
    fleet.start_hub("--failover-after=1h")
    becomes(lambda: web.sources("ready"), {ONE: 2, THREE: 1})
    web.await_condition(ONE, "Ready", "True", "Exported")
    settle(fleet, web)
    was = {each["metadata"]["uid"]: each["metadata"].get("generation") for each in before}
    assert {each["metadata"]["uid"]: each["metadata"].get("generation") for each in web.made(TWO)} == was
    # The hub has lost both this export and its withdrawal.
    becomes(lambda: list(map(brief.made, MEMBERS)), [[]] * 3)
    becomes(lambda: brief.on_hub(names.EXPORTS), [])


def test_traffic_and_failover_follow_the_pods_and_not_the_api_server(fleet, web, admin, sites, network):
    """It comes last, since member-2 does not return."""
    admin.reset()
    fleet.stop_hub()
    fleet.start_hub("--failover-after=8s")
    shop = Tenant(admin, web.namespace)
    service = manifest("Service", "web", spec={"selector": {"app": "web"}, "ports": [HTTP]})
    preferences = [f"--cluster={ONE},max=0", f"--cluster={TWO},min=2", f"--cluster={THREE},min=1"]
    shop.apply(deployment(), service, service_export(), flags=[*preferences, "--rebalance"])
    second, third = web.own(TWO, 2), web.own(THREE, 1)
    becomes(lambda: web.sources("health"), {TWO: "Healthy", THREE: "Healthy"})
    sites[ONE].reaches(web, second)

    fleet.members[TWO].stop_apiserver()
    becomes(lambda: web.sources("silent")[TWO], True)
    admin.shoal("hold", TWO, "--release")
    becomes(lambda: admin.reasons()[TWO], "PodsAnswer")
    writes = Writes(fleet, web.namespace)
    until(lambda: writes.heartbeats([ONE]) >= 12)
    assert admin.reasons()[TWO] != "FailedOver" and shop.placement() == {TWO: 2, THREE: 1}
    sites[ONE].reaches(web, second)

    lost, last = sorted(second)
    network.drop(f"ip daddr {lost}")
    sites[ONE].reaches(web, {last})
    assert admin.reasons()[TWO] != "FailedOver"

    network.drop(f"ip daddr {sites[TWO].pods}")
    becomes(lambda: admin.reasons()[TWO], "FailedOver")
    assert third < web.own(THREE, 3)
    sites[ONE].reaches(web, web.own(THREE, 3))
    until(lambda: f"{TWO}=2 (dead, silent)" in status(admin))
