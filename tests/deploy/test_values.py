"""What the chart renders, with no cluster."""

import pytest
import yaml

from tests.chart import CHART, helm, rendered
from tests.deploy.parts import FOR_POLICIES, every_part

IMAGE = {"image": {"repository": "example.com/shoal"}}


def test_nothing_is_on_until_it_is_asked_for():
    assert rendered({"image": {}}) == []


def test_helm_finds_nothing_to_object_to():
    result = helm("lint", "--strict", CHART, values=every_part())
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"mesh": {"enabled": True}}, "set image.repository"),
        (IMAGE | {"mesh": {"enable": True}}, "enable"),
        (IMAGE | {"mesh": {"membership": "rumour"}}, "membership"),
        (IMAGE | {"routing": {"controller": {"replicas": "two"}}}, "replicas"),
        (
            IMAGE | {"routing": {"xds": {"enabled": True, "clientCertificates": True}}},
            "needs routing.xds.tlsSecret",
        ),
        (IMAGE | {"mesh": {"agent": {"strategy": {}}}}, "strategy"),
        (IMAGE | {"fleet": {"hub": {"podLabels": {"a": 1}}}}, "podLabels"),
        (IMAGE | {"gateway": {"enabled": True}}, "set gateway.clusters"),
        ({"monitoring": {"alerts": {"etcdQuotaRatio": "80%"}}}, "etcdQuotaRatio"),
    ],
)
def test_a_bad_value_is_named(values, cause):
    result = helm("template", CHART, values=values)
    assert result.returncode and cause in result.stderr


def test_every_workload_is_confined_probed_sized_and_protected():
    objects = rendered(every_part(), "--no-hooks")
    workloads = [obj for obj in objects if obj["kind"] in ("Deployment", "DaemonSet")]
    budgets = [obj["spec"]["selector"] for obj in objects if obj["kind"] == "PodDisruptionBudget"]
    assert len(workloads) == 9
    assert "\nUSER 65532:65532\n" in (CHART.parents[2] / "Dockerfile").read_text()
    for workload in workloads:
        (container,) = workload["spec"]["template"]["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert workload["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
        assert {"cpu", "memory"} == container["resources"]["requests"].keys()
        assert {"startupProbe", "readinessProbe", "livenessProbe"} <= container.keys()
        assert workload["kind"] == "DaemonSet" or workload["spec"]["selector"] in budgets


def test_no_deployment_depends_on_one_pod():
    assert min(obj["spec"]["replicas"] for obj in rendered(every_part()) if obj["kind"] == "Deployment") == 2


def test_replicas_keep_to_linux_and_apart_even_where_nodes_have_no_zone():
    def pod(**collector):
        objects = rendered({"mesh": {"enabled": True, "collector": collector}})
        return next(obj["spec"]["template"]["spec"] for obj in objects if obj["kind"] == "Deployment")

    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}}
    spec = pod(nodeSelector={"pool": "system"}, affinity=near)
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
    (apart,) = spec["affinity"].pop("podAntiAffinity")["preferredDuringSchedulingIgnoredDuringExecution"]
    assert apart["podAffinityTerm"]["topologyKey"] == "kubernetes.io/hostname"
    assert spec["affinity"] == near
    assert pod(affinity={"podAntiAffinity": {}})["affinity"] == {"podAntiAffinity": {}}


def test_a_load_balancer_can_be_closed_to_strangers():
    values = every_part()
    values["gateway"]["service"] = {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]}
    (service,) = (o for o in rendered(values, "--show-only=templates/gateway.yaml") if o["kind"] == "Service")
    assert values["gateway"]["service"].items() <= service["spec"].items()


def test_no_role_has_a_wildcard_and_routing_may_write_services_only_with_apply():
    def rules(values):
        return [rule for obj in rendered(values) for rule in obj.get("rules", ())]

    assert "*" not in str(rules(every_part()))
    reporting = rules({"routing": {"controller": {"enabled": True}}})
    written = {
        name for rule in reporting if {"patch", "update"} & {*rule["verbs"]} for name in rule["resources"]
    }
    assert written == {"events", "leases"}


def test_values_stay_text_and_an_ipv6_host_gets_brackets():
    odd = 'a: "b"\n- {{ c }}'
    collector = {"args": [odd], "podAnnotations": {"note": odd}}
    objects = rendered(
        {"listenHost": "::", "mesh": {"enabled": True, "rackLabel": odd, "collector": collector}}
    )
    (pod,) = (obj["spec"]["template"] for obj in objects if obj["kind"] == "Deployment")
    args = pod["spec"]["containers"][0]["args"]
    assert args[-3:] == ["--rack-label", odd, odd] and "[::]:8090" in args
    assert pod["metadata"]["annotations"] == {"note": odd}


def test_the_meshs_ingress_opens_one_route_and_the_agents_check_it():
    ingress, dns = (
        {"host": "mesh.example.com", "tlsSecret": "tls"},
        {"options": [{"name": "ndots", "value": "2"}]},
    )
    objects = {
        o["kind"]: o
        for o in rendered({"mesh": {"enabled": True, "ingress": ingress, "agent": {"dnsConfig": dns}}})
    }
    pod, spec = objects["DaemonSet"]["spec"]["template"]["spec"], objects["Ingress"]["spec"]
    assert pod["dnsConfig"] == dns
    assert {"name": "KUBENURSE_INGRESS_URL", "value": "https://mesh.example.com"} in pod["containers"][0][
        "env"
    ]
    assert spec["tls"] == [{"hosts": ["mesh.example.com"], "secretName": "tls"}]
    assert [(it["path"], it["pathType"]) for it in spec["rules"][0]["http"]["paths"]] == [
        ("/alwayshappy", "Exact")
    ]


def test_values_reused_from_a_chart_that_had_no_demand_get_the_default():
    parts = {"controller": {"enabled": True}, "xds": {"enabled": True}}
    objects = rendered({"routing": parts}, "--set=routing.demand=null")
    for each in (each for each in objects if each["kind"] == "Deployment"):
        args = each["spec"]["template"]["spec"]["containers"][0]["args"]
        assert args[args.index("--demand") + 1] == "measured"


def test_every_render_is_the_same():
    assert rendered(every_part()) == rendered(every_part())


def pods_of(objects):
    return {
        obj["metadata"]["name"]: obj["spec"]["template"]
        for obj in objects
        if "template" in obj.get("spec", ())
    }


def test_what_policies_demand_reaches_every_object_and_pod():
    objects, digest = rendered(every_part() | FOR_POLICIES), FOR_POLICIES["image"]["digest"]
    for obj in objects:
        assert obj["metadata"]["labels"]["team"] == "platform", obj["kind"]
        assert obj["kind"] != "ServiceAccount" or obj["metadata"]["annotations"]["owner"] == "us"
    pods = pods_of(objects)
    assert pods.keys() == {obj["metadata"]["name"] for obj in objects if obj["kind"] == "NetworkPolicy"}
    for name, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        assert pod["metadata"]["labels"].items() >= {("team", "platform"), ("app.kubernetes.io/name", name)}
        assert container["image"] == f"example.com/shoal@{digest}"
        assert pod["spec"]["securityContext"].items() >= {("fsGroup", 0), ("runAsNonRoot", True)}
        assert container["securityContext"].items() >= {
            ("privileged", False),
            ("readOnlyRootFilesystem", True),
        }


def test_a_workloads_own_values_replace_the_charts():
    spread = {"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
    collector = {"strategy": {"type": "Recreate"}, "topologySpreadConstraints": [spread]}
    agent = {
        "updateStrategy": {"type": "OnDelete"},
        "podLabels": {"a": "b", "app.kubernetes.io/name": "other"},
        "securityContext": {"readOnlyRootFilesystem": False},
    }
    found = rendered({"mesh": {"enabled": True, "agent": agent, "collector": collector}})
    agents, collectors = (
        next(o["spec"] for o in found if o["kind"] == k) for k in ("DaemonSet", "Deployment")
    )
    assert (agents["updateStrategy"], collectors["strategy"]) == ({"type": "OnDelete"}, {"type": "Recreate"})
    assert collectors["template"]["spec"]["topologySpreadConstraints"] == [
        spread | {"labelSelector": collectors["selector"]}
    ]
    assert agents["template"]["metadata"]["labels"].items() >= {
        ("a", "b"),
        *agents["selector"]["matchLabels"].items(),
    }
    assert agents["template"]["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is False


def test_the_webhook_can_take_a_port_of_the_node():
    controller = {
        "enabled": True,
        "apply": True,
        "hostNetwork": True,
        "webhookPort": 10260,
        "metricsPort": 10261,
    }
    objects = rendered({"routing": {"controller": controller}})
    pods = pods_of(objects)
    spec = pods["shoal-routing"]["spec"]
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert {"[::]:10260", "[::]:10261"} <= {*spec["containers"][0]["args"]}
    ports = {port["name"]: port["containerPort"] for port in spec["containers"][0]["ports"]}
    assert [ports[o["spec"]["ports"][0]["targetPort"]] for o in objects if o["kind"] == "Service"] == [10260]
    assert "hostNetwork" not in pods["shoal-routing-uninstall"]["spec"]


def test_network_policies_open_what_is_served_and_keep_metrics_for_those_named():
    def ingress(scrapers):
        objects = rendered(every_part() | {"networkPolicy": {"enabled": True, "metricsFrom": scrapers}})
        return {o["metadata"]["name"]: o["spec"]["ingress"] for o in objects if o["kind"] == "NetworkPolicy"}

    def tcp(port):
        return {"protocol": "TCP", "port": port}

    closed, prometheus = ingress([]), [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]
    agents = [{"podSelector": {"matchLabels": {"app.kubernetes.io/name": "shoal-mesh-agent"}}}]
    assert closed["shoal-fleet-hub"] == [] and closed["shoal-mesh-agent"] == [{}]
    assert closed["shoal-mesh-collector"] == [{"from": agents, "ports": [tcp(8090)]}]
    assert closed["shoal-fleet-dns"] == [{"ports": [tcp(1053), {"protocol": "UDP", "port": 1053}]}]
    assert ingress(prometheus)["shoal-routing"] == [
        {"ports": [tcp(9443)]},
        {"from": prometheus, "ports": [tcp(8080)]},
    ]


def test_a_fraction_can_be_set_on_the_command_line():
    (rule,) = rendered({}, "--set=monitoring.alerts.enabled=true,monitoring.alerts.etcdQuotaRatio=0.65")
    assert "> 0.65" in str(rule["spec"])


def test_a_workload_keeps_its_own_volumes_beside_those_it_is_given():
    volume, mount = {"name": "ca", "secret": {"secretName": "ca"}}, {"name": "ca", "mountPath": "/ca"}
    objects = rendered({"mesh": {"enabled": True, "agent": {"volumes": [volume], "volumeMounts": [mount]}}})
    (pod,) = (obj["spec"]["template"]["spec"] for obj in objects if obj["kind"] == "DaemonSet")
    mounts = pod["containers"][0]["volumeMounts"]
    assert (pod["volumes"][-1], mounts[-1]) == (volume, mount)
    assert [each["name"] for each in mounts] == ["tmp", "mesh", "ca"]


@pytest.mark.parametrize(
    ("service", "policy"),
    [
        ({}, None),
        ({"type": "LoadBalancer"}, "Local"),
        ({"type": "LoadBalancer", "externalTrafficPolicy": "Cluster"}, "Cluster"),
    ],
)
def test_public_dns_sees_the_address_of_whoever_asks_from_outside(service, policy):
    objects = rendered({"fleet": {"publicDns": {"enabled": True, "domain": "a.example", "service": service}}})
    assert [o["spec"].get("externalTrafficPolicy") for o in objects if o["kind"] == "Service"] == [policy]


def test_the_prometheus_operator_gets_the_same_rules_and_a_port_that_every_pod_has():
    def monitoring(kind):
        values = every_part()
        values["monitoring"] = {"podMonitor": True, "alerts": {"enabled": True, "kind": kind}}
        return rendered(values, "--no-hooks")

    objects = monitoring("PrometheusRule")
    (rule,), (monitor,) = (
        [o for o in objects if o["kind"] == kind] for kind in ("PrometheusRule", "PodMonitor")
    )
    (plain,) = (obj for obj in monitoring("ConfigMap") if obj["metadata"]["name"] == "shoal-alerts")
    assert rule["spec"] == yaml.safe_load(plain["data"]["shoal.rules.yaml"])
    for workload in (obj for obj in objects if obj["kind"] in ("Deployment", "DaemonSet")):
        pod = workload["spec"]["template"]
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert workload["metadata"]["namespace"] in monitor["spec"]["namespaceSelector"]["matchNames"]
        ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
        assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in ports
