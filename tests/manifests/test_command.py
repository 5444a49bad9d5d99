"""What `shoal manifests` prints when there is no cluster."""

import os

import pytest

from tests.manifests.rendering import grants, manifests, objects, of_kind

SITES = "examples/sites.py"


@pytest.fixture
def write(tmp_path):
    def write(*decorators):
        lines = ["import shoal", "print('noise')", "operator = shoal.Operator('x')"]
        lines += [f"@operator.{each}\ndef f{i}(a, b): ..." for i, each in enumerate(decorators)]
        (tmp_path / "op.py").write_text("\n".join(lines))
        return tmp_path / "op.py"

    return write


def test_scoped_operator_gets_no_cluster_role():
    found = objects(SITES, "-n", "ops", "--watch-namespace", "a", "--watch-namespace", "b")
    assert not of_kind(found, "ClusterRole", "ClusterRoleBinding")
    assert {resource for namespace, resource, _ in grants(found) if namespace == "ops"} == {"leases"}
    assert {namespace for namespace, resource, _ in grants(found) if resource == "sites"} == {"a", "b"}


def test_only_tracked_children_need_anchors_and_under_the_client_filter_a_patch_of_primaries(write):
    def patches(file, *flags):
        granted = grants(objects(file, "--filter", "client", "--only", "rbac", *flags))
        patch = any(grant[1:] == ("sites", "patch") for grant in granted)
        on_anchors = {verb for _, resource, verb in granted if resource == "podtemplates"}
        assert on_anchors == ({"get", "create", "delete"} if patch else set())
        return patch

    assert patches(SITES) and not patches(SITES, "--watch-namespace", "a")
    assert not patches(write("reconcile('sites.example.com')"))
    assert patches(write("reconcile('sites.example.com', owns=['clusterroles'])"), "--watch-namespace", "a")


def test_uses_adds_exactly_its_verbs_and_only_cluster_kinds_reach_beyond_the_scope(write):
    uses = "['secret', shoal.Uses('deploy/scale', ('patch',)), shoal.Uses('nodes', ('get',))]"
    granted = grants(objects(write(f"reconcile('sites.example.com', uses={uses})"), "--watch-namespace", "a"))
    assert {grant for grant in granted if grant[1] in ("secrets", "deployments/scale") or not grant[0]} == {
        ("a", "secrets", "get"),
        ("a", "secrets", "list"),
        ("a", "deployments/scale", "patch"),
        ("", "nodes", "get"),
    }


def test_a_lone_verb_grants_what_a_tuple_of_it_does(write):
    lone, several = (
        grants(objects(write(f"reconcile('sites.example.com', uses=[shoal.Uses('secrets', {verbs})])")))
        for verbs in ("'patch'", "('patch',)")
    )
    assert lone == several and ("", "sites/finalizers", "update") in lone


def test_pods_outlast_the_grace_period_and_know_their_name():
    found = objects(SITES, "--only", "workload", "--grace", "2m", "--image", "i:1", "--replicas", "5")
    assert [obj["kind"] for obj in found] == ["Deployment", "PodDisruptionBudget"]
    pod = found[0]["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 120 + 15 and found[0]["spec"]["replicas"] == 5
    assert [variable["name"] for variable in pod["containers"][0]["env"]] == ["POD_NAME", "POD_UID"]
    assert found[0]["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": "25%", "maxUnavailable": 0}


def test_replicas_prefer_different_nodes_even_where_there_are_no_zones():
    template = objects(SITES, "--only", "workload", "--image", "i:1")[0]["spec"]["template"]
    (apart,) = template["spec"]["affinity"]["podAntiAffinity"][
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    term = apart["podAffinityTerm"]
    assert term["topologyKey"] == "kubernetes.io/hostname"
    assert term["labelSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()


def test_handlers_get_a_service_that_reaches_their_port(write):
    # Only printed: a configuration that names a Service would send a test server off this machine.
    found = objects(write("validate('pods')", "mutate('pods')"), "-n", "ops")
    [service], [deployment] = of_kind(found, "Service"), of_kind(found, "Deployment")
    [port], template = service["spec"]["ports"], deployment["spec"]["template"]
    [container] = template["spec"]["containers"]
    number = next(p["containerPort"] for p in container["ports"] if p["name"] == port["targetPort"])
    assert container["command"][-2:] == ["--webhook-listen", f"[::]:{number}"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    for configuration in found[-2:]:
        [hook] = configuration["webhooks"]
        target = hook["clientConfig"]["service"]
        assert (target["name"], target["port"]) == (service["metadata"]["name"], port["port"])
        assert "kube-system" in hook["namespaceSelector"]["matchExpressions"][0]["values"]
    assert all(
        rule["resourceNames"] for role in of_kind(found, "Role", "ClusterRole") for rule in role["rules"]
    )


def test_named_cluster_resolves_what_only_it_knows(write, bare_world):
    world = bare_world.install("Global", scope="Cluster", status=False)
    file = write(f"reconcile('Global.{world.group}')")
    found = objects(file, "--kubeconfig", world.kubeconfig("ada"), "--watch-namespace", "a", "--admission")
    as_a_member = {"leases", "namespaces", "subjectaccessreviews"}
    assert {resource for namespace, resource, _ in grants(found) if not namespace} == {
        "globals",
        *as_a_member,
    }
    assert of_kind(found, "ServiceAccount")[0]["metadata"]["namespace"] == world.namespace


def test_with_no_cluster_the_policies_are_of_the_stable_version_and_a_note_says_so(write):
    arguments = write("reconcile('pods')"), "--only", "policies"
    assert manifests(*arguments, current=os.devnull).count("admissionregistration.k8s.io/v1\n") == 2
    assert "MutatingAdmissionPolicy to be v1" in manifests(*arguments, notes=True)


@pytest.mark.parametrize(
    ("decorator", "flags", "expected"),
    [
        ("reconcile('sites')", [], "write it as plural.group"),
        ("reconcile('pods', uses=[shoal.Uses('nodes', ('read',))])", [], '"read" is not a verb'),
        ("reconcile('pods')", ["--only", "crd"], 'no part "crd"'),
        ("reconcile('pods')", ["--admission", "--filter", "client"], "never reads"),
        ("reconcile('pods')", ["-n", "Ops"], "--namespace 'Ops' is not valid"),
    ],
)
def test_bad_input_gets_one_line(write, decorator, flags, expected):
    noise, line = manifests(write(decorator), *flags, code=2, current=os.devnull).splitlines()
    assert noise == "noise" and expected in line


def test_pods_with_handlers_are_ready_when_their_webhook_is(write):
    for decorator, path in (("validate('pods')", "/readyz/webhook"), ("reconcile('pods')", "/readyz")):
        [deployment] = of_kind(objects(write(decorator)), "Deployment")
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        assert container["readinessProbe"]["httpGet"]["path"] == path


def view(kind, group):
    return f"shoal.resource('{group}/v1')(type(shoal.Object)('{kind}', (shoal.Object,), {{}}))"


def test_definitions_and_guesses_are_named(write):
    kinds = (view("Site", "a.test"), view("Net", "b.test"))
    file = write(f"reconcile({kinds[0]})", f"validate({kinds[1]})", "validate('thing.c.test')")
    notes = manifests(file, notes=True)
    assert "printed 1 CRD: sites.a.test\n" in notes and "plural of Site" not in notes
    assert 'plural of Net to be "nets"' in notes and 'took "thing" to be the plural' in notes


def test_named_cluster_keeps_its_own_definitions_and_corrects_plurals(write, bare_world):
    world = bare_world.install().install("Proxy")
    named = ("--kubeconfig", world.kubeconfig("ada"))
    file = write(f"reconcile({view('Thing', world.group)})")
    assert "define=False" in manifests(file, *named, code=2)
    assert not objects(file, *named, "--all-crds", "--only", "crds")
    found = objects(write(f"validate({view('Proxy', world.group)})"), *named)
    assert found[-1]["webhooks"][0]["rules"][0]["resources"] == ["proxys"]
