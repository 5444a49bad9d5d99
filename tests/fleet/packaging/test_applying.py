"""`shoal fleet apply` on a real hub, with no controller."""

import json

import msgspec
import pytest

from shoal.fleet import names, packed
from shoal.fleet.parts import parts_of
from shoal.fleet.workload import Workload
from shoal.kube.documents import parse_documents
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.commands import deployment, manifest, shoal_fleet, workload
from tests.fleet.packaging.large import dashboards, definition
from tests.fleet.whole.user import autoscaler
from tests.waiting import eventually


@pytest.fixture
def hub(hub_plane, namespace):
    with SyncClient(hub_plane.kubeconfig, namespace) as api:
        yield api


@pytest.fixture
def apply(hub_plane, namespace):
    def run(*documents, flags="", code=0, kubeconfig=hub_plane.kubeconfig):
        args = ("apply", "-f", "-", "-n", namespace, *flags.split())
        result = shoal_fleet(*args, kubeconfig=kubeconfig, documents=documents)
        assert code in (None, result.code), result.err
        return result

    return run


def spec(hub):
    return hub.get(names.WORKLOADS, "web")["spec"]


def test_hub_keeps_manifests_exactly_and_secrets_apart(apply, hub):
    odd = manifest("Widget", "w", "example.com/v1", spec={"a": None, "b": [{}, [], None, 1.5], "n": 2**62})
    secret = manifest("Secret", "db", stringData={"password": "hunter2"})
    assert apply(deployment(), odd, secret).out.count("created") == 2
    assert apply(deployment(), odd, secret).out.count("unchanged") == 2
    assert (spec(hub)["manifests"], spec(hub)["secrets"]) == ([deployment(), odd], ["db"])
    assert hub.get("secrets", "db")["data"] == {"password": "aHVudGVyMg=="}


def test_scaling_lasts_until_the_files_or_flags_change(apply, hub, hub_plane, namespace):
    apply(deployment(), flags="--replicas 12")
    hub_plane.kubectl("scale", "workload/web", "-n", namespace, "--current-replicas=12", "--replicas=20")
    assert "stays at 20" in apply(deployment(image="web:2"), flags="--replicas 12").err
    for documents, flags, expected in [
        ([deployment()], "", 20),
        ([deployment("api", 1), deployment()], "", 20),
        ([deployment()], "--replicas 13", 13),
        ([deployment(replicas=5)], "", 5),
    ]:
        apply(*documents, flags=flags)
        assert (spec(hub)["replicas"], spec(hub)["manifests"][0]["metadata"]["name"]) == (expected, "web")
    assert len(hub.list(names.WORKLOADS, namespace)) == 1


def test_kubectl_waits_for_ready(apply, hub, hub_plane, namespace):
    apply(deployment())
    status = {"replicas": 3, "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}
    hub.patch(names.WORKLOADS, "web", {"status": status}, subresource="status")
    assert "condition met" in hub_plane.kubectl(
        "wait", "--for=condition=Ready", "workload/web", "-n", namespace
    )
    assert hub.get(names.WORKLOADS, "web", subresource="scale")["status"]["replicas"] == 3


def test_placement_set_elsewhere_is_kept_and_a_manifests_own_is_taken_back(apply, hub):
    override = {"patches": [{"kind": "Deployment", "name": "web", "patch": {"spec": {"paused": None}}}]}
    apply(workload(manifests=[deployment()], placement={"spread": "region"}, overrides=[override]))
    hub.patch(names.WORKLOADS, "web", {"spec": {"placement": {"rebalance": True}}})
    apply(deployment(), flags="-l tier=gold")
    assert (spec(hub)["placement"]["spread"], spec(hub)["overrides"][0]["patches"]) == (
        "region",
        override["patches"],
    )
    apply(workload(manifests=[deployment()]))
    placement = spec(hub)["placement"]
    assert (placement.get("spread"), placement["rebalance"]) == (None, True) and "overrides" not in spec(hub)
    assert placement["clusterSelector"]["matchExpressions"][0]["values"] == ["gold"]


def held(hub, name="web"):
    found = hub.get(names.WORKLOADS, name)["spec"]
    manifests = [f"{each['kind']} {each['metadata']['name']}" for each in found.get("manifests", ())]
    return manifests + [f"Secret {secret}" for secret in found.get("secrets", ())]


def workloads(hub, namespace):
    return [each["metadata"]["name"] for each in hub.list(names.WORKLOADS, namespace)]


SHOP = [
    deployment(),
    deployment("redis", 1),
    manifest("Service", "web"),
    manifest("ConfigMap", "settings"),
    manifest("Role", "system:Reader", "rbac.authorization.k8s.io/v1"),
    manifest("Secret", "db"),
]


def test_any_one_file_finds_its_workload_and_changes_nothing(apply, hub, namespace):
    apply(*SHOP, flags="--name shop")
    hub.patch(names.WORKLOADS, "shop", {"spec": {"replicas": 20}})
    before = hub.get(names.WORKLOADS, "shop")
    for one in SHOP:
        result = apply(one)
        assert "workload/shop unchanged" in result.out and "and 2 more. --prune" in result.err
        assert ("stays at 20" in result.err) == (one is SHOP[0])
    assert hub.list(names.WORKLOADS, namespace) == [before]


def test_one_file_updates_and_adds_and_the_scale_stays_with_its_deployment(apply, hub):
    apply(*SHOP, flags="--replicas 12")
    before = held(hub)
    apply(deployment("redis", 2, "redis:2"), manifest("Service", "redis"))
    assert held(hub) == [*before[:-1], "Service redis", "Secret db"]
    assert (spec(hub)["replicas"], spec(hub)["manifests"][1]) == (12, deployment("redis", 2, "redis:2"))
    assert "--replicas is for Deployment web" in apply(SHOP[1], flags="--replicas 5", code=2).err

    apply(workload(manifests=[SHOP[1]], replicas=5))
    assert (spec(hub)["replicas"], spec(hub)["manifests"][:2]) == (5, [SHOP[1], deployment(replicas=12)])


@pytest.mark.parametrize("files", [[deployment()], [workload(manifests=[deployment()])]])
def test_every_deletion_needs_prune_and_is_listed(apply, hub, namespace, files):
    apply(*SHOP)
    before = held(hub)
    assert "pruned" not in apply(*files).out and held(hub) == before
    changes = json.loads(apply(*files, flags="--prune -o json").out)
    assert [f"{c['kind']} {c['name']}" for c in changes if c["action"] == "pruned"] == before[1:]
    assert held(hub) == before[:1]
    assert f"deployment/web pruned in {namespace}" in apply(manifest("Service", "web"), flags="--prune").out
    assert "replicas" not in spec(hub)


def test_a_manifest_is_updated_if_and_only_if_it_is_the_same_object(apply, hub, namespace):
    gateways = [manifest("Gateway", "in", f"{group}/v1") for group in ("a.example.com", "b.example.com")]
    role = manifest("ClusterRole", namespace, "rbac.authorization.k8s.io/v1")
    bare = manifest("Namespace", namespace)
    apply(
        deployment() | {"apiVersion": "extensions/v1beta1"},
        gateways[0],
        role | {"metadata": {"name": namespace, "namespace": "ignored"}},
        manifest("Namespace", namespace, metadata={"labels": {"a": "b"}}),
    )
    apply(deployment(namespace=namespace), gateways[1], role, bare)
    assert spec(hub)["manifests"] == [deployment(namespace=namespace), gateways[0], role, bare, gateways[1]]


def test_an_object_is_in_only_one_workload(apply, hub, namespace):
    settings, secret = SHOP[3], SHOP[5]
    apply(deployment(), settings, secret)
    error = apply(deployment("api"), settings, code=2).err
    assert f"ConfigMap settings would be in both Workload api and Workload {namespace}/web" in error
    assert "Pass --name web" in apply(deployment(), flags="--name other", code=2).err
    assert workloads(hub, namespace) == ["web"]

    apply(deployment("api"), deployment("worker"), secret)
    assert "Workloads api, web" in apply(deployment("worker"), deployment(), code=2).err
    assert "unchanged" in apply(secret).out and workloads(hub, namespace) == ["api", "web"]
    moved = workload("api", manifests=[deployment("api"), settings]), workload(manifests=[deployment()])
    apply(*moved, code=2)
    apply(*moved, flags="--prune")
    assert (held(hub), held(hub, "api")) == (["Deployment web"], ["Deployment api", "ConfigMap settings"])


def test_a_cluster_scoped_object_is_not_shared_with_another_tenant(apply, hub_plane, namespace):
    role = manifest("ClusterRole", namespace, "rbac.authorization.k8s.io/v1")
    hub_plane.kubectl("annotate", "namespace", namespace, f"{names.ALLOW_CLUSTER_WIDE}=true")
    apply(deployment(), role)
    assert f"-n {namespace} --name web" in apply(role, flags="-n default", code=2).err


def test_workloads_may_share_an_object_if_they_never_meet_or_already_did(apply, hub, namespace):
    apply(deployment(), flags="--name eu -l region=eu")
    apply(deployment(), flags="--name rest -l region!=eu")
    assert "in both" in apply(deployment(), flags="--name rest -l tier=gold", code=2).err
    hub.patch(names.WORKLOADS, "rest", {"spec": {"placement": None}})
    assert f"also in Workload {namespace}/eu" in apply(deployment(image="web:2"), flags="--name rest").err


def hook(document, events):
    return document | {"metadata": document["metadata"] | {"annotations": {"helm.sh/hook": events}}}


def test_hooks_that_never_run_are_left_out_and_no_hook_leads(apply, hub, namespace):
    first = hook(deployment("warm-up", 1), "pre-install")
    idle = hook(manifest("Pod", "probe"), "test"), hook(manifest("Secret", "bye"), "pre-delete,post-rollback")
    assert "left out Pod probe, Secret bye" in apply(*idle, first, deployment()).err
    assert sorted(held(hub)) == ["Deployment warm-up", "Deployment web"] and not hub.list(
        "secrets", namespace
    )
    leader = parts_of(msgspec.convert(hub.get(names.WORKLOADS, "web"), Workload))[0]
    assert (leader.key, leader.replicas) == (f"Deployment/{namespace}/web", 3)

    notes = apply(hook(manifest("Job", "migrate-2", "batch/v1"), "pre-upgrade"), deployment()).err
    assert "will run again, until they are pruned: Deployment warm-up" in notes
    apply(hook(deployment("first"), "pre-install"), manifest("ConfigMap", "settings"))
    assert "replicas" not in hub.get(names.WORKLOADS, "settings")["spec"]


def test_an_object_may_be_a_hook_and_an_ordinary_manifest_too(apply, hub):
    """So charts give a pre-install Job the account and the Secret that the application has later."""
    account, secret = manifest("ServiceAccount", "web"), manifest("Secret", "db", stringData={"a": "late"})
    early = hook(account, "pre-install"), hook(secret | {"stringData": {"a": "early"}}, "pre-install")
    apply(account, deployment(), secret, *early)
    assert apply(account, deployment(), secret, *early).out.count("unchanged") == 2
    assert "unchanged" in apply(deployment()).out
    assert spec(hub)["manifests"] == [account, deployment(), early[0]]
    assert hub.get("secrets", "db")["data"] == {"a": "bGF0ZQ=="}
    apply(account)
    assert spec(hub)["manifests"] == [account, deployment()]
    assert (
        "given twice" in apply(early[0], hook(account, "pre-install,pre-upgrade"), deployment(), code=2).err
    )


def test_workloads_may_share_a_namespace_that_they_agree_on(apply, hub, namespace):
    def labelled(**labels):
        return manifest("Namespace", namespace, metadata={"labels": labels})

    apply(labelled(team="a"), deployment())
    apply(labelled(team="a", tier="gold"), deployment("api"))
    apply(manifest("ConfigMap", "other"), labelled(team="a"))
    assert workloads(hub, namespace) == ["api", "other", "web"]
    assert "in both" in apply(labelled(team="b"), deployment("api"), code=2).err


def test_the_mode_lasts_until_a_flag_changes_it(apply, hub):
    for flags, mode in [("", None), ("--apart", "apart"), ("", "apart"), ("--whole", "whole")]:
        apply(deployment(), flags=f"--spread region {flags}")
        assert spec(hub)["placement"].get("mode") == mode
    assert "now has 3 replicas in each cluster" in apply(deployment(), flags="--duplicate").err
    assert spec(hub)["placement"]["mode"] == "duplicated"


def test_an_override_that_would_be_ignored_is_refused_as_the_hub_would_hold_it(apply, hub):
    bounds = {"kind": "HorizontalPodAutoscaler", "name": "web", "patch": {"spec": {"maxReplicas": 20}}}
    patching = workload(overrides=[{"patches": [bounds]}])
    apply(deployment(), autoscaler(2, 9))
    assert "cannot set maxReplicas" in apply(patching, code=2).err
    apply(deployment(), flags="--duplicate")
    assert "does nothing" not in apply(patching).err
    apply(workload(manifests=[deployment(), autoscaler(2, 9)], overrides=[{"patches": [bounds]}]))
    assert "cannot set maxReplicas" in apply(deployment(), flags="--whole", code=2).err


def test_applying_the_same_again_confirms_it_to_a_restored_hub(apply, hub):
    apply(deployment())
    hub.patch(names.WORKLOADS, "web", {"status": {"memory": {"lost": 5}}}, subresource="status")
    apply(deployment())
    assert names.CONFIRM in hub.get(names.WORKLOADS, "web")["metadata"]["annotations"]


def test_one_file_does_not_confirm_the_rest_of_a_restored_hubs_old_copy(apply, hub):
    apply(*SHOP)
    hub.patch(names.WORKLOADS, "web", {"status": {"memory": {"lost": 5}}}, subresource="status")
    assert "restored" in apply(SHOP[1], code=2).err
    assert names.CONFIRM not in hub.get(names.WORKLOADS, "web")["metadata"]["annotations"]
    apply(*SHOP[:2], flags="--prune")


def test_a_missing_namespace_is_created_and_trespass_is_foretold(apply, namespace):
    result = apply(deployment(namespace="other"), flags=f"-n {namespace}-new -o json")
    assert [change["kind"] for change in json.loads(result.out)] == ["Namespace", "Workload"]
    assert f"{names.ALLOW_NAMESPACES} to include other" in result.err


def test_a_tenant_needs_only_the_tenant_role(apply, hub, hub_plane, namespace):
    hub_plane.kubectl(
        "create", "rolebinding", "ada", "-n", namespace, "--clusterrole=shoal-fleet-tenant", "--user=ada"
    )
    ada = hub_plane.kubeconfig_for("ada", namespace=namespace)
    eventually(lambda: apply(deployment(), manifest("Secret", "db"), kubeconfig=ada, code=None).code == 0)
    assert f"{namespace}/web" in shoal_fleet("status", kubeconfig=ada).out
    assert "Secrets stay" in shoal_fleet("delete", "web", kubeconfig=ada).err
    assert not hub.list(names.WORKLOADS, namespace)


def test_a_printed_workload_stays_as_it_is_in_git_however_it_is_applied(hub, hub_plane, namespace, tmp_path):
    def synced(name, image, patch, *more):
        web = deployment(name, image=image)
        web["spec"]["template"]["metadata"]["creationTimestamp"] = None
        overrides = [{"patches": [{"kind": "Deployment", "name": name, "patch": patch}]}]
        given = workload(name, manifests=[web, *more], overrides=overrides)
        printed = shoal_fleet("apply", "--print", "-f", "-", "--cluster", "a,max=3", documents=[given]).out
        (file := tmp_path / "git.yaml").write_text(printed)
        server_side = "ServerSideApply=true" in printed
        hub_plane.kubectl("apply", "-n", namespace, "-f", str(file), f"--server-side={server_side}")
        live = hub.get(names.WORKLOADS, name)
        assert live["spec"] == parse_documents(printed.encode(), "git")[0]["spec"]
        # Without this field, kstatus takes a Workload that the hub has yet to see for a healthy one.
        assert live["status"]["observedGeneration"] != live["metadata"]["generation"]
        return server_side

    plain, deleting = {"spec": {"paused": True}}, {"spec": {"paused": None}}
    assert [synced("web", image, plain) for image in "12"] == [False, False]
    assert [synced("api", image, deleting) for image in "12"] == [True, True]
    assert synced("escaped", "1", plain, dashboards(kib=50, text="<&>"))
    assert not synced("nearly", "1", plain, dashboards(kib=245))


def test_a_large_install_is_unchanged_by_any_one_of_its_files(apply, hub):
    files = [deployment(), definition("gadgets"), definition("widgets"), dashboards()]
    apply(*files)
    assert all("unchanged" in apply(*some).out for some in (files, files[1:2]))
    apply(changed := definition("gadgets", note="new"))
    assert packed.unpack(spec(hub)["manifests"]) == [files[0], changed, *files[2:]]
