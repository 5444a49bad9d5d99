"""The gateway never breaks or hides what people run: Nodes' pods, webhooks, and namespaces after a changed map."""

import json
import time
from contextlib import ExitStack, closing
from http.client import IncompleteRead

import pytest
import yaml

from shoal.sandbox.kubeconfigs import merge_kubeconfigs
from shoal.sandbox.link import Link
from tests.gateway.rig import (
    ALICE,
    CRDS,
    EVERYWHERE,
    PROTOBUF,
    RBAC,
    TABLE,
    Gateway,
    add,
    configmaps,
    field,
    key,
    unique,
    version,
)
from tests.waiting import eventually

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
VALIDATING = f"{ADMISSION}/validatingwebhookconfigurations"
APPLY = {"Content-Type": "application/apply-patch+yaml"}


def succeeds(gateway, *args, input=None):
    result = gateway.kubectl(*args, input=input and json.dumps(input))
    assert result.returncode == 0, result.stderr
    return result


def refusal(gateway, *args, input=None):
    result = gateway.kubectl(*args, input=input and json.dumps(input))
    assert result.returncode != 0, result.stdout
    return result.stderr


# Nodes and their pods.


def pods(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def run_pod(endpoint, namespace, name, node):
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "i"}]}
    endpoint.ok("POST", pods(namespace), {"metadata": {"name": name}, "spec": spec})


@pytest.fixture
def node(rig, spaces):
    """Home and east each have a Node of this name, with one pod on it."""
    name = unique("node")
    for cluster in ("home", "east"):
        rig.direct[cluster].ok("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        run_pod(rig.direct[cluster], spaces[cluster], f"on-{cluster}", name)
    return name


def test_a_drain_touches_only_the_pods_of_the_node_that_it_cordons(rig, gateway, spaces, node):
    run_pod(gateway, spaces["home"], "second", node)
    described = succeeds(gateway, "describe", "node", node).stdout
    assert "on-home" in described and "on-east" not in described
    succeeds(gateway, "drain", node, "--force", "--chunk-size=1")
    assert [len(gateway.get(pods(spaces[cluster]))["items"]) for cluster in ("home", "east")] == [0, 1]
    specs = [rig.direct[cluster].get(f"/api/v1/nodes/{node}")["spec"] for cluster in ("home", "east")]
    assert [spec.get("unschedulable") for spec in specs] == [True, None]


def test_a_drain_that_would_miss_a_hidden_pod_is_refused_and_evicts_nothing(rig, gateway, spaces, node):
    rig.direct["home"].ok("POST", "/api/v1/namespaces", {"metadata": {"name": spaces["east"]}})
    run_pod(rig.direct["home"], spaces["east"], "on-east", node)
    cause = f"{spaces['east']}/on-east. To drain it or list its pods, use cluster home directly"
    assert cause in refusal(gateway, "drain", node, "--force")
    assert rig.holders(f"{pods(spaces['east'])}/on-east") == ["home", "east"]
    assert rig.holders(f"{pods(spaces['home'])}/on-home") == ["home"]
    described = succeeds(gateway, "describe", "node", node)
    assert cause in described.stderr and node in described.stdout


def test_a_watch_of_a_nodes_pods_follows_that_node_and_ends_at_a_hidden_pod(rig, gateway, spaces, node):
    path = f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"
    listed = gateway.get(path)
    assert [key(pod) for pod in listed["items"]] == [(spaces["home"], "on-home")]
    run_pod(gateway, spaces["east"], "namesake", node)
    run_pod(gateway, spaces["home"], "later", node)
    with gateway.watch(f"{path}&watch=1&resourceVersion={version(listed)}") as events:
        assert key(next(events)["object"]) == (spaces["home"], "later")
        rig.direct["home"].ok("POST", "/api/v1/namespaces", {"metadata": {"name": spaces["west"]}})
        run_pod(rig.direct["home"], spaces["west"], "hidden", node)
        (last,) = events
    assert last["type"] == "ERROR" and f"{spaces['west']}/hidden" in last["object"]["message"]


def test_a_routed_namespace_does_not_answer_for_homes_node_with_its_own_of_that_name(
    rig, gateway, spaces, node
):
    selector = f"?fieldSelector=spec.nodeName%3D{node}"
    for method, more in (("GET", ""), ("GET", "&watch=1&timeoutSeconds=1"), ("DELETE", "")):
        answer = gateway.call(method, pods(spaces["east"]) + selector + more)
        assert answer.status == 403 and "use cluster east directly" in answer.json["message"]
    assert gateway.get(pods(spaces["west"]) + selector)["items"] == []
    gateway.ok("DELETE", pods(spaces["home"]) + selector)
    # Once home has no such Node, the name can only mean another cluster's.
    gateway.ok("DELETE", f"/api/v1/nodes/{node}")
    for path in ("/api/v1/pods", pods(spaces["east"])):
        assert [key(pod) for pod in gateway.get(path + selector)["items"]] == [(spaces["east"], "on-east")]


# Objects that name a Service.


def configuration(name, *namespaces, kind="Validating"):
    """It fails every write of a ConfigMap labelled with its name, since nothing serves it."""
    hook = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "objectSelector": {"matchLabels": {"test": name}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}
        ],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name, "labels": {"test": name}},
        "webhooks": [
            hook | {"name": f"h{n}.example.com", "clientConfig": {"service": {"namespace": ns, "name": "s"}}}
            for n, ns in enumerate(namespaces)
        ],
    }


@pytest.mark.parametrize(("kind", "side"), [("Validating", "false"), ("Mutating", "true")])
def test_a_webhook_lives_with_its_service_and_blocks_no_other_cluster(
    rig, gateway, spaces, label, kind, side
):
    plural, wanted = f"{kind.lower()}webhookconfigurations", configuration(label, spaces["east"], kind=kind)
    path, apply = f"{ADMISSION}/{plural}/{label}", ["apply", f"--server-side={side}", "-f", "-"]
    assert "admits only that cluster's requests" in succeeds(gateway, *apply, input=wanted).stderr
    assert rig.holders(path) == ["east"]
    guarded = {"metadata": {"generateName": "c", "labels": {"test": label}}}
    eventually(
        lambda: b"failed calling webhook" in gateway.call("POST", configmaps(spaces["east"]), guarded).body
    )
    gateway.ok("POST", configmaps(spaces["home"]), guarded)
    wanted["webhooks"][0]["timeoutSeconds"] = 3
    succeeds(gateway, *apply, input=wanted)
    gateway.ok("PUT", path, gateway.get(path))
    assert rig.direct["east"].get(path)["webhooks"][0]["timeoutSeconds"] == 3
    assert label in succeeds(gateway, "get", plural).stdout
    succeeds(gateway, "delete", "-f", "-", input=wanted)
    assert rig.holders(path) == []


def test_a_webhook_in_protobuf_goes_to_its_service(rig, gateway, label):
    service = field(2, field(1, field(1, b"west-a") + field(2, b"s")))
    hook = field(1, b"h.example.com") + service + field(6, b"None") + field(8, b"v1")
    kind = field(1, b"admissionregistration.k8s.io/v1") + field(2, b"ValidatingWebhookConfiguration")
    body = b"k8s\0" + field(1, kind) + field(2, field(1, field(1, label.encode())) + field(2, hook))
    headers = {"Content-Type": PROTOBUF, "Accept": PROTOBUF}
    assert gateway.call("POST", f"{VALIDATING}?dryRun=All", body, headers=headers).status == 201
    assert rig.holders(f"{VALIDATING}/{label}") == []
    made = gateway.call("POST", VALIDATING, body, headers=headers)
    assert (made.status, made.headers["Content-Type"]) == (201, PROTOBUF)
    assert gateway.call("PUT", f"{VALIDATING}/{label}", made.body, headers=headers).status == 200
    assert rig.holders(f"{VALIDATING}/{label}") == ["west"]
    gateway.ok("DELETE", f"{VALIDATING}/{label}")


@pytest.mark.parametrize("first", ["home", "east"])
def test_no_write_splits_a_webhook_from_its_service_or_doubles_its_name(rig, gateway, label, first):
    path = f"{VALIDATING}/{label}"
    split = gateway.call("POST", VALIDATING, configuration(label, f"{first}-a", "west-a"))
    assert split.status == 400 and "Service west-a/s on cluster west" in split.json["message"]
    made = gateway.ok("POST", VALIDATING, configuration(label, f"{first}-a"))
    moved = configuration(label, "west-a")
    step = {"op": "replace", "path": "/webhooks/0/clientConfig/service/namespace", "value": "west-a"}
    for method, query, body, headers in (
        ("PUT", "", moved | {"metadata": made["metadata"]}, {}),
        ("PATCH", "", moved, {}),
        ("PATCH", "", moved, {"Content-Type": "application/strategic-merge-patch+json"}),
        ("PATCH", "", [step], {"Content-Type": "application/json-patch+json"}),
        ("PATCH", "?fieldManager=t&force=true", yaml.safe_dump(moved).encode(), APPLY),
    ):
        answer = gateway.call(method, path + query, body, headers=headers)
        assert answer.status == 400 and "delete it, then create it again" in answer.json["message"]
    assert gateway.call("POST", VALIDATING, moved).json["reason"] == "AlreadyExists"
    assert (
        rig.holders(path) == [first]
        and gateway.ok("DELETE", path)["details"]["uid"] == made["metadata"]["uid"]
    )


def test_a_clusters_own_webhooks_are_not_listed_watched_overwritten_or_deleted(rig, gateway, label):
    def labelled(name, namespace):
        return configuration(name, namespace) | {"metadata": {"name": name, "labels": {"test": label}}}

    selected, own = f"{VALIDATING}?labelSelector=test%3D{label}", f"{label}-own"
    start = version(gateway.get(selected))
    rig.direct["east"].ok("POST", VALIDATING, labelled(own, "kube-system"))
    names = [f"{label}-{cluster}" for cluster in EVERYWHERE]
    for cluster, name in zip(EVERYWHERE, names, strict=True):
        gateway.ok("POST", VALIDATING, labelled(name, f"{cluster}-a"))
    assert [row["cells"][0] for row in gateway.get(selected, headers=TABLE)["rows"]] == names
    accept = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
    listed = gateway.get(selected, headers={"Accept": accept.format("List")})
    assert listed["kind"] == "PartialObjectMetadataList"
    with gateway.watch(
        f"{selected}&watch=1&resourceVersion={start}", headers={"Accept": accept.format("")}
    ) as events:
        watched = [next(events)["object"] for _ in names]
    for items in (listed["items"], watched):
        assert sorted(item["metadata"]["name"] for item in items) == sorted(names)
        assert {(item["kind"], "webhooks" in item) for item in items} == {("PartialObjectMetadata", False)}
    path = f"{VALIDATING}/{own}"
    assert (
        gateway.call(
            "PATCH", f"{path}?fieldManager=t&force=true", labelled(own, "east-a"), headers=APPLY
        ).status
        == 409
    )
    assert gateway.call("DELETE", path).status == 404
    gateway.ok("DELETE", f"{selected}&dryRun=All")
    assert len(gateway.get(selected)["items"]) == 3
    gateway.ok("DELETE", selected)
    assert [rig.holders(f"{VALIDATING}/{name}") for name in (*names, own)] == [[], [], [], ["east"]]


def test_a_webhook_that_an_earlier_gateway_left_at_home_is_reported_and_can_be_mended(rig, gateway, label):
    path = f"{VALIDATING}/{label}"
    rig.direct["home"].ok("POST", VALIDATING, configuration(label, "east-a"))
    assert "Delete it, then create it again" in gateway.call("GET", path).warnings
    step = {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}
    gateway.ok("PATCH", path, [step], headers={"Content-Type": "application/json-patch+json"})
    succeeds(gateway, "replace", "--force", "-f", "-", input=configuration(label, "east-a"))
    assert rig.holders(path) == ["east"]


def test_helm_installs_upgrades_and_uninstalls_a_webhook_and_an_api_service(rig, gateway, label, tmp_path):
    namespace, group = unique("west"), f"{label}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec |= {"service": {"namespace": namespace, "name": "{{ .Values.service }}"}}
    api = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": f"v1.{group}"},
    }
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: hooks, version: 1.0.0}")
    objects = [configuration(label, namespace), api | {"spec": spec}]
    (tmp_path / "templates/all.yaml").write_text(yaml.safe_dump_all(objects))
    paths = [f"{VALIDATING}/{label}", f"/apis/apiregistration.k8s.io/v1/apiservices/v1.{group}"]
    gateway.helm("install", label, tmp_path, "-n", namespace, "--create-namespace", "--set=service=one")
    gateway.helm("upgrade", label, tmp_path, "-n", namespace, "--set=service=two")
    assert [rig.holders(path) for path in paths] == [["west"], ["west"]]
    assert gateway.get(paths[1])["spec"]["service"]["name"] == "two"
    listed = succeeds(gateway, "get", "apiservices", "-o=name").stdout.split()
    assert len(listed) == len(set(listed)) and any(group in name for name in listed)
    gateway.helm("uninstall", label, "-n", namespace)
    assert [rig.holders(path) for path in paths] == [[], []]


def converted(group, namespace, versions=("v1", "v2"), scope="Namespaced"):
    served = {"served": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    hook = {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": namespace, "name": "s"}},
    }
    spec = {"group": group, "scope": scope, "names": {"kind": "Coin", "plural": "coins"}}
    spec["versions"] = [served | {"name": name, "storage": name == "v1"} for name in versions]
    spec["conversion"] = {"strategy": "Webhook", "webhook": hook}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return kind | {"metadata": {"name": f"coins.{group}"}, "spec": spec}


def test_a_crd_is_refused_if_a_cluster_that_would_store_its_objects_cannot_convert_them(rig, gateway, spaces):
    group = unique("g") + ".test"
    path = f"{CRDS}/coins.{group}"
    for crd, lacking in (
        (converted(group, spaces["east"]), "home, west"),
        (converted(group, spaces["home"]), "east, west"),
        (converted(group, spaces["east"], scope="Cluster"), "home"),
    ):
        answer = gateway.call("POST", CRDS, crd)
        assert answer.status == 400 and f"which {lacking} cannot call" in answer.json["message"]
    assert rig.holders(path) == []
    gateway.ok("POST", f"{CRDS}?dryRun=All", converted(group, spaces["home"], scope="Cluster"))
    gateway.ok("POST", CRDS, converted(group, spaces["east"], versions=["v1"]))
    wanted = converted(group, spaces["east"])
    assert "cannot call" in refusal(gateway, "apply", "-f", "-", input=wanted)
    for direct in rig.direct.values():
        assert len(direct.get(path)["spec"]["versions"]) == 1
        direct.ok("PATCH", path, wanted)
    assert "Keep its objects on cluster east" in succeeds(gateway, "apply", "-f", "-", input=wanted).stderr


def test_a_crd_is_taken_if_every_cluster_has_its_conversion_service(rig, gateway):
    for direct in rig.direct.values():
        service = {"metadata": {"name": "s"}, "spec": {"ports": [{"port": 443}]}}
        direct.ok("POST", "/api/v1/namespaces/kube-system/services", service)
    answer = gateway.call("POST", f"{CRDS}?dryRun=All", converted("local.test", "kube-system"))
    assert (answer.status, answer.warnings) == (201, "")


# A changed map.


@pytest.fixture(scope="module")
def remapped(rig):
    with rig.another_gateway(["a-moved-*=west", "default=east", *rig.routes]) as gateway:
        yield gateway
        assert "Traceback" not in gateway.log


@pytest.fixture
def moved(gateway, label):
    """A namespace with an object, at home, which `remapped` sends to west. Its name sorts first."""
    name = unique("a-moved")
    gateway.ok("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    add(gateway, name, "c", label)
    return name


def test_a_caller_is_told_where_a_changed_map_left_its_namespace(rig, gateway, remapped, moved):
    told = f"namespace {moved} also exists on cluster home"
    assert told in succeeds(remapped, "get", "configmaps", "-n", moved).stderr
    assert told in refusal(remapped, "get", "configmap", "c", "-n", moved)
    assert told in refusal(remapped, "get", "namespace", moved)
    assert told in succeeds(remapped, "create", "namespace", moved).stderr
    assert told in remapped.call("POST", configmaps(moved), {"metadata": {"name": "new"}}).warnings
    for everything in (["namespaces"], ["configmaps", "-A"]):
        warnings = succeeds(remapped, "get", *everything).stderr
        assert "cluster home also has" in warnings and moved in warnings and "kube-system" not in warnings
    assert "also exists on cluster west" in gateway.call("GET", f"/api/v1/namespaces/{moved}").warnings
    local = {"metadata": {"labels": {"shoal.dev/cluster-local": "true"}}}
    rig.direct["home"].ok("PATCH", f"/api/v1/namespaces/{moved}", local)
    for path in (f"/api/v1/namespaces/{moved}", "/api/v1/namespaces", configmaps(moved)):
        assert moved not in remapped.call("GET", path).warnings


def test_what_every_cluster_has_is_no_cause_for_a_warning_but_what_people_put_in_default_is(
    gateway, remapped, spaces, label
):
    for path in (
        configmaps("kube-system"),
        configmaps(spaces["east"]),
        "/api/v1/namespaces/default/services",
    ):
        assert remapped.call("GET", path).warnings == ""
    assert "default" not in remapped.call("GET", "/api/v1/services").warnings
    add(gateway, "default", label, label)
    assert "default also exists on cluster home" in remapped.call("GET", configmaps("default")).warnings
    assert "default" in remapped.call("GET", "/api/v1/configmaps").warnings


def test_a_caller_is_told_only_what_the_other_cluster_would_tell_it(rig, remapped, moved):
    assert moved in remapped.call("GET", configmaps(moved)).warnings
    for token in (ALICE, None):
        assert remapped.call("GET", configmaps(moved), token=token).warnings == ""
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]
    binding = {"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": "alice"}]}
    for plural, content in (("roles", {"rules": rules}), ("rolebindings", binding)):
        rig.direct["home"].ok(
            "POST", f"{RBAC}/namespaces/{moved}/{plural}", content | {"metadata": {"name": "r"}}
        )
    eventually(lambda: moved in remapped.call("GET", f"/api/v1/namespaces/{moved}", token=ALICE).warnings)


def test_a_cluster_that_is_down_fails_only_what_might_be_on_it(rig, gateway, spaces, node, label, tmp_path):
    west = rig.planes["west"]
    gateway.ok("POST", VALIDATING, configuration(label, "east-a"))
    with Link(west.host, west.port) as link:
        contexts = {name: plane.kubeconfig for name, plane in rig.planes.items()}
        merge_kubeconfigs(
            tmp_path / "clusters", contexts | {"west": west.kubeconfig_for("x", server=link.url)}
        )
        link.cut()
        cut_off = Gateway(tmp_path / "gateway", tmp_path / "clusters", rig.routes)
        with cut_off.process:
            cut_off.get(configmaps(spaces["east"]))
            succeeds(cut_off, "drain", node, "--force")
            cut_off.ok("DELETE", f"{VALIDATING}/{label}")
            answer = cut_off.call("GET", f"{VALIDATING}/{label}")
            assert answer.status == 503 and "cluster west" in answer.json["message"]
            cut_off.process.kill()


# Callers that stop reading.


def test_a_caller_that_stops_reading_is_cut_but_not_one_that_is_slow_or_has_nothing_to_read(
    rig, spaces, label
):
    for number in range(12):
        add(rig.direct["east"], spaces["east"], f"c{number}", label, text="x" * 900_000)
    merged, own = f"/api/v1/configmaps?labelSelector=test%3D{label}", configmaps(spaces["east"])
    with rig.another_gateway(stall_seconds=2) as gateway, ExitStack() as stack:

        def opened(path):
            return gateway.ask(stack.enter_context(closing(gateway.connect())), "GET", path)

        # The first call of each sort starts lookups in the background, which would open sockets later.
        for path in (f"{merged}&limit=1", f"{own}?limit=1"):
            gateway.get(path)
        quiet = stack.enter_context(gateway.watch(f"{configmaps(spaces['west'])}?watch=1"))
        stalled = [opened(path) for path in (f"{merged}&watch=1", f"{own}?watch=1", merged, own)]
        slow, during, start = opened(f"{own}?watch=1"), gateway.sockets, b""
        # On a busy machine the first may have been cut before the last is open.
        during += 2 * (cut := gateway.log.count("read nothing for 2 s")) + 2 * bool(cut)
        deadline = time.monotonic() + 20
        while gateway.log.count("read nothing for 2 s") < len(stalled):
            assert time.monotonic() < deadline, gateway.log
            start += slow.read(32 << 10)
            time.sleep(0.05)
        # Each held its own connection and one to east. The merged watch held two more.
        eventually(lambda: gateway.sockets <= during - 2 * len(stalled) - 2)
        for response in stalled:
            with pytest.raises((OSError, IncompleteRead)):
                response.read()
        for _ in range(12 - start.count(b"\n")):
            assert slow.readline().endswith(b"}\n")
        add(gateway, spaces["west"], "late", label)
        assert key(next(quiet)["object"]) == (spaces["west"], "late")
