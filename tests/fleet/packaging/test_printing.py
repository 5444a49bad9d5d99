"""`shoal fleet apply --print`, which needs no cluster."""

import json

import pytest

from shoal.fleet.agent.hook_runner import RUN
from shoal.fleet.agent.objects import DIGEST, OWNER, SHARE
from shoal.kube.documents import parse_documents
from tests.fleet.commands import deployment, manifest, shoal_fleet, workload

SECRET = manifest("Secret", "db", stringData={"password": "hunter2"})


def printed(*documents, flags=("-f", "-")):
    result = shoal_fleet("apply", "--print", *flags, documents=documents)
    assert result.code == 0, result.err
    assert "hunter2" not in result.out + result.err
    (only,) = parse_documents(result.out.encode(), "output")
    return only


def test_manifests_are_embedded_unmodified_and_secrets_only_named():
    config = manifest("ConfigMap", "settings", data={"on": "yes", "zip": "010", "text": "é\n\u2028"})
    web = deployment(namespace="shop")
    result = printed(
        manifest("Namespace", "shop"), config, SECRET, web, flags=["-f", "-", "--spread", "region"]
    )
    assert result["metadata"] == {"name": "web", "namespace": "shop"}
    assert result["spec"] == {
        "replicas": 3,
        "placement": {"spread": "region"},
        "secrets": ["db"],
        "manifests": [config, web],
    }
    assert printed(result) == result


def test_a_secret_inside_a_workload_manifest_is_taken_out():
    assert printed(workload(manifests=[deployment(), SECRET]))["spec"]["secrets"] == ["db"]


def patching(name, **spec):
    patch = {"kind": "Deployment", "name": name, "patch": {"spec": spec}}
    return workload(manifests=[deployment()], overrides=[{"patches": [patch]}])


@pytest.mark.parametrize(
    ("document", "remark"),
    [
        (manifest("Job", "migrate", "batch/v1"), "Job migrate runs in every cluster"),
        (manifest("Rollout", "web", "argoproj.io/v1", spec={"replicas": 9}), "Rollout web is not divided"),
        (workload(manifests=[deployment(), manifest("DaemonSet", "logs", "apps/v1")]), "--duplicate runs it"),
        (patching("wbe", paused=True), "override of Deployment wbe does nothing"),
        (patching("web", paused=True), ""),
    ],
)
def test_what_would_surprise_later_gets_a_note(document, remark):
    result = shoal_fleet("apply", "--print", "-f", "-", documents=[document])
    assert result.code == 0 and remark in result.err and bool(result.err) == bool(remark)


def test_directories_and_lists_are_read_in_order(tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "b.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [deployment("b")]})
    )
    (tmp_path / "a.yaml").write_text(json.dumps(deployment("a")), encoding="utf-16")
    (tmp_path / "below/c.yml").write_text(json.dumps(deployment("c")))
    (tmp_path / "README.md").write_text("# not a manifest")
    assert printed(flags=["-f", tmp_path])["spec"]["manifests"] == [deployment("a"), deployment("b")]
    assert len(printed(flags=["-Rf", tmp_path])["spec"]["manifests"]) == 3


def test_what_a_cluster_added_to_an_export_is_left_behind():
    noted = {
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
        "deployment.kubernetes.io/revision": "4",
        **dict.fromkeys((OWNER, DIGEST, SHARE, RUN), "1"),
    }
    server = {"uid": "1", "resourceVersion": "7", "managedFields": [], "annotations": noted}
    items = [
        deployment(**server) | {"status": {"replicas": 3}},
        manifest("ReplicaSet", "web-1", "apps/v1", server | {"ownerReferences": [{"controller": True}]}),
        manifest(
            "Service", "web", metadata=server, spec={"clusterIP": "10.96.0.9", "clusterIPs": ["10.96.0.9"]}
        ),
        manifest("Service", "peers", metadata=server, spec={"clusterIP": "None"}),
        manifest("Service", "fixed", spec={"clusterIP": "10.96.0.10"}),
    ]
    assert printed({"apiVersion": "v1", "kind": "List", "items": items})["spec"]["manifests"] == [
        deployment(),
        manifest("Service", "web", spec={}),
        manifest("Service", "peers", spec={"clusterIP": "None"}),
        items[-1],
    ]


def exported(kind, name, api_version="v1", metadata=None, **fields):
    return manifest(kind, name, api_version, {"uid": "1", **(metadata or {})}, **fields)


def test_what_the_sandbox_cannot_fill_in_is_left_out_of_an_export_too():
    """It has no provisioner, no ServiceAccount admission and no CA injector."""
    provisioned = {"annotations": {"pv.kubernetes.io/provisioned-by": "disks.example.com"}}
    injected = {"annotations": {"cert-manager.io/inject-ca-from": "shop/web"}}
    webhook = ("ValidatingWebhookConfiguration", "w", "admissionregistration.k8s.io/v1")
    token, own = {"name": "kube-api-access-x7k2p"}, {"name": "registry"}
    pod = {"volumes": [token, own], "containers": [{"name": "main", "volumeMounts": [token]}]}
    assert printed(
        exported("PersistentVolume", "pvc-1", metadata=provisioned),
        exported("PersistentVolume", "pvc-2", metadata=provisioned),
        exported("PersistentVolumeClaim", "restored", spec={"volumeName": "pvc-2"}),
        exported("Pod", "p", spec=pod),
        exported(
            "ServiceAccount", "default", secrets=[{"name": "default-token-x7k2p"}], imagePullSecrets=[own]
        ),
        exported(*webhook, injected, webhooks=[{"clientConfig": {"caBundle": "b2xk"}}]),
    )["spec"]["manifests"] == [
        manifest("PersistentVolume", "pvc-2"),
        manifest("PersistentVolumeClaim", "restored", spec={"volumeName": "pvc-2"}),
        manifest("Pod", "p", spec={"volumes": [own], "containers": [{"name": "main"}]}),
        manifest("ServiceAccount", "default", imagePullSecrets=[own]),
        manifest(*webhook, injected, webhooks=[{"clientConfig": {}}]),
    ]


def test_an_export_with_no_record_of_its_author_keeps_what_a_person_may_have_written():
    claim = {"namespace": "shop", "name": "files"}
    addresses = [{"addresses": [{"ip": "192.0.2.15"}]}]
    ports = [{"port": 80, "nodePort": 31000}]
    assert printed(
        exported(
            "PersistentVolume", "files", spec={"claimRef": claim | {"uid": "2", "resourceVersion": "7"}}
        ),
        exported("Service", "web", spec={"type": "LoadBalancer", "selector": {"a": "b"}, "ports": ports}),
        exported("Endpoints", "web", subsets=addresses),
        exported("Service", "db", spec={"type": "NodePort", "ports": ports}),
        exported("Endpoints", "db", subsets=addresses),
    )["spec"]["manifests"] == [
        manifest("PersistentVolume", "files", spec={"claimRef": claim}),
        manifest(
            "Service", "web", spec={"type": "LoadBalancer", "selector": {"a": "b"}, "ports": [{"port": 80}]}
        ),
        manifest("Service", "db", spec={"type": "NodePort", "ports": ports}),
        manifest("Endpoints", "db", subsets=addresses),
    ]


@pytest.mark.parametrize(
    ("documents", "flags", "cause"),
    [
        ([], "", "no Kubernetes objects"),
        ([{"replicaCount": 3}], "", "needs apiVersion and kind"),
        ([{"kind": "Workload"}], "", "needs apiVersion: shoal.dev/v1alpha1"),
        ([deployment() | {"kind": "deployment"}], "", "write kind: Deployment"),
        ([manifest("CLUSTERROLE", "a", "rbac.authorization.k8s.io/v1")], "", "write kind: ClusterRole"),
        ([deployment(), manifest("Service", "Web ")], "", "cannot name a Service"),
        ([workload(secrets=0)], "", "spec.secrets to be a list"),
        ([manifest("Job", "")], "", "needs a metadata.name"),
        ([deployment(), deployment()], "", "given twice"),
        ([deployment(replicas="3")], "", "Deployment/default/web"),
        ([patching("web", replicas=5)], "", "cannot set replicas of Deployment web"),
        ([deployment()], "--duplicate --apart", "exclude each other"),
        ([deployment()], "--whole --apart", "exclude each other"),
        ([deployment()], "--prune", "what --prune would delete"),
        ([deployment(annotations={"helm.sh/hook": "pre-install"})], "", "only hooks"),
        ([deployment()], "--replicas -1", "spec.replicas"),
        ([deployment()], "--cluster a,min=3,max=2", "min"),
        ([deployment()], "--cluster a,size=3", "--cluster takes"),
        ([deployment()], "-n shoal-cluster-a", "the fleet's own"),
        ([deployment()], "-n shoal-fleet-agent", "the fleet's own"),
        ([deployment()], "-n shoal-fleet-services", "the fleet's own"),
        ([deployment(namespace="a"), deployment(namespace="b")], "", "choose with -n"),
        ([manifest("Widget", "big", spec={"a": "x" * 2**20})], "", "largest object is Widget big"),
        ([manifest("ConfigMap", "c")], "--replicas 2", "nothing to scale"),
        ([manifest("Secret", "db", data={"a": "hunter2!"})], "", "not base64"),
        ([manifest("Secret", "db", stringData={"a": ["hunter2"]})], "", "not text"),
        ([manifest("Secret", "db", metadata={"namespace": "a"})], "-n b", "only to its own"),
        ([workload(placement={"selector": {}})], "", "spec.placement.selector is not a field"),
        ([SECRET | {"kind": "secret"}], "", "kind: Secret"),
        ([SECRET | {"apiVersion": "core/v1"}], "", "apiVersion: v1"),
        ([SECRET | {"kind": "Secret."}], "", "ASCII letters"),
        ([workload(), deployment()], "", "beside a Workload"),
        (
            [workload(overrides=[{"patches": [{"kind": "Secret", "name": "db", "patch": SECRET}]}])],
            "",
            "a Secret",
        ),
    ],
)
def test_bad_input_gets_one_line(documents, flags, cause):
    result = shoal_fleet("apply", "--print", "-f", "-", *flags.split(), documents=documents)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err and "\n" not in result.err and "hunter2" not in result.err
