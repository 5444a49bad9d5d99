"""Moves between two real clusters, each with its controllers and a simulated node, behind a real gateway."""

import json

import yaml

from tests.gateway.moving.admission import unchangeable_namespace
from tests.gateway.moving.moves import CONTAINERS, HELD, add_widgets, contents, define, owned_by, uid
from tests.gateway.rig import CRDS, RBAC, unique
from tests.waiting import eventually

VOLUMES = "/api/v1/persistentvolumes"


def workload(name, replicas=1, **pod):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": CONTAINERS} | pod}
    return {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}


def job(**metadata):
    return {"template": {"metadata": metadata, "spec": {"containers": CONTAINERS, "restartPolicy": "Never"}}}


def claim(view, name, **source):
    """A bound claim. Returns its volume's path."""
    volume = unique(name)
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    spec = common | {"capacity": {"storage": "1Gi"}, "persistentVolumeReclaimPolicy": "Delete"} | source
    spec["claimRef"] = {"namespace": view.namespace, "name": name}
    view.endpoint.ok("POST", VOLUMES, {"metadata": {"name": volume}, "spec": spec})
    # A claim that the binder sees before its volume waits for the next resync.
    eventually(lambda: view.endpoint.get(f"{VOLUMES}/{volume}")["status"]["phase"] == "Available")
    request = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume}
    view.add("PersistentVolumeClaim", name, spec=common | request)
    eventually(lambda: view.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")
    return f"{VOLUMES}/{volume}"


def left_over(view, path):
    """The volume as an earlier stay of its claim has left it on the other cluster."""
    volume = view.endpoint.get(path)
    spec = volume["spec"] | {"persistentVolumeReclaimPolicy": "Retain"}
    return {"metadata": {"name": volume["metadata"]["name"]}, "spec": spec}


def write_chart(chart):
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (chart / "values.yaml").write_text("colour: red")
    service = {"selector": {"app": "shop"}, "type": "NodePort", "ports": [{"port": 80}]}
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"colour": "{{ .Values.colour }}"}},
        {"apiVersion": "v1", "kind": "Service", "spec": service},
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "spec": workload("shop", 2, hostname="{{ .Values.colour }}"),
        },
    ]
    (chart / "templates/all.yaml").write_text(
        yaml.safe_dump_all(o | {"metadata": {"name": "shop"}} for o in objects)
    )
    return chart


def running(view):
    return {name for name, pod in view.items("Pod").items() if pod["status"]["phase"] == "Running"}


def test_everything_arrives_helm_upgrades_it_and_the_old_copy_goes_without_its_finalizers(
    rig, team, tmp_path
):
    home, east, chart = team.home, team.east, write_chart(tmp_path / "chart")
    rig.gateway.helm("install", "shop", chart, "-n", team.name)
    add_widgets(home)
    home.add("Secret", "password", stringData={"password": "hunter2"})
    home.patch("ServiceAccount", "default", imagePullSecrets=[{"name": "password"}])
    account = {"annotations": {"kubernetes.io/service-account.name": "default"}}
    home.add("Secret", "token", account, type="kubernetes.io/service-account-token")
    home.add("Widget", "leaving", HELD, spec={})
    home.delete("Widget", "leaving")
    home.add("Job", "done", spec=job())
    shell = [CONTAINERS[0] | {"args": ["a < b && c > d"]}]
    home.add("StatefulSet", "db", spec=workload("db", 0, containers=shell))
    revisions = eventually(lambda: home.items("ControllerRevision")).keys()
    home.add("Pod", "bare", spec={"containers": CONTAINERS})
    volume = claim(home, "data", nfs={"server": "nfs.invalid", "path": "/data"})
    home.add("ResourceQuota", "full", spec={"hard": {"count/secrets": "1"}})
    eventually(lambda: "completionTime" in home.get("Job", "done")["status"] and len(running(home)) == 3)
    eventually(lambda: home.get("Deployment", "shop")["status"].get("availableReplicas") == 2)
    old_token = eventually(lambda: home.get("Secret", "token")["data"]["token"])
    [finished] = home.items("Pod", "?labelSelector=job-name=done")
    before, old_pods = contents(home), running(home)

    plan = team.command("move")
    assert plan.returncode == 0 and "Nothing is in the way" in plan.stdout, plan.stdout + plan.stderr
    assert not (east.exists() or east.is_fenced() or home.is_fenced() or team.directory.exists())

    outcome = team.run("move")
    assert outcome["phase"] == "moved" and outcome["counts"]["widgets.move.test"] == 3
    assert outcome["refusedSeconds"] > 0
    assert "hunter2" not in "".join(path.read_text() for path in team.directory.iterdir())
    assert (
        uid(team.gateway.get("Widget", "first"))
        == uid(east.get("Widget", "first"))
        != uid(home.get("Widget", "first"))
    )
    leaving = east.get("Widget", "leaving")["metadata"]
    assert leaving["deletionTimestamp"] and leaving["finalizers"] == HELD["finalizers"]
    assert [o for o in contents(east) if o["metadata"]["name"] != "leaving"] == [
        o for o in before if o["metadata"]["name"] != "leaving"
    ]
    assert east.get("Secret", "password")["data"] == home.get("Secret", "password")["data"]
    assert east.get("ServiceAccount", "default")["imagePullSecrets"] == [{"name": "password"}]
    assert east.get("Service", "shop")["spec"] == home.get("Service", "shop")["spec"]
    assert east.get("ResourceQuota", "full")["spec"] == {"hard": {"count/secrets": "1"}}
    assert east.endpoint.get(f"/api/v1/namespaces/{team.name}")["metadata"]["labels"].keys() == {
        "team",
        "kubernetes.io/metadata.name",
    }
    eventually(lambda: east.get("Secret", "token")["data"]["token"] != old_token)
    eventually(
        lambda: (
            east.get("ConfigMap", "kube-root-ca.crt")["data"]
            != home.get("ConfigMap", "kube-root-ca.crt")["data"]
        )
    )
    moved_volume = east.endpoint.get(volume)["spec"]
    assert moved_volume["claimRef"]["uid"] == uid(east.get("PersistentVolumeClaim", "data"))
    assert moved_volume["persistentVolumeReclaimPolicy"] == "Retain"

    # The target's controllers start the pods that are missing, and nothing else.
    eventually(lambda: len(running(east)) == 3)
    assert east.items("ReplicaSet").keys() == home.items("ReplicaSet").keys()
    assert east.items("Pod").keys() == running(east) | {finished}
    assert east.get("Job", "done")["status"] == home.get("Job", "done")["status"]
    selector = f"?labelSelector=batch.kubernetes.io/controller-uid={uid(east.get('Job', 'done'))}"
    assert east.items("Pod", selector).keys() == {finished}

    east.patch("StatefulSet", "db", spec={"replicas": 1})
    eventually(lambda: "db-0" in running(east))
    assert east.items("ControllerRevision").keys() == revisions
    assert east.get("StatefulSet", "db")["status"].get("collisionCount", 0) == 0

    assert running(home) == old_pods
    for method, path, body in (
        ("POST", home.path("ConfigMap"), home.body("ConfigMap", "new")),
        ("PATCH", home.path("Widget", "first/status"), {"status": {"a": 1}}),
        ("PATCH", home.path("Widget", "first?fieldValidation=Ignore"), {"spec": {"a": 1}}),
        ("PATCH", home.path("Deployment", "shop/scale"), {"spec": {"replicas": 3}}),
        (
            "POST",
            home.path("Pod", "bare/eviction"),
            home.body("Eviction", "bare") | {"apiVersion": "policy/v1"},
        ),
        ("DELETE", home.path("Secret", "password"), None),
        ("DELETE", home.path("Secret"), None),
        ("DELETE", f"/api/v1/namespaces/{team.name}", None),
    ):
        answer = home.endpoint.call(method, path, body)
        assert answer.status == 403 and b"has moved, to east" in answer.body, (method, path, answer.body)
    home.endpoint.ok("POST", home.path("ServiceAccount", "default/token"), {"spec": {}})

    east.delete("ResourceQuota", "full")
    rig.gateway.helm("upgrade", "shop", chart, "-n", team.name, "--set", "colour=blue")
    assert [view.get("ConfigMap", "shop")["data"]["colour"] for view in (home, east)] == ["red", "blue"]
    assert len(json.loads(rig.gateway.helm("history", "shop", "-n", team.name, "-o", "json"))) == 2

    with home.endpoint.watch(home.path("Widget") + "?watch=1") as events:
        assert team.run("cleanup")["phase"] == "cleaned"
        deleted = set()
        while len(deleted) < 3:
            event = next(events)
            metadata = event["object"]["metadata"]
            assert metadata["name"] == "leaving" or not metadata.get("deletionTimestamp")
            deleted |= {metadata["name"]} if event["type"] == "DELETED" else set()
    assert not home.is_fenced()
    eventually(lambda: not home.items("Pod") and home.endpoint.call("GET", volume).status == 404)
    assert east.endpoint.get(volume)["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    assert east.get("PersistentVolumeClaim", "data")["status"]["phase"] == "Bound"
    assert len(team.gateway.items("Widget")) == 3
    assert "has been removed" in team.command("undo", "--yes").stderr


def test_all_that_is_in_the_way_is_named_at_once_and_nothing_is_changed(rig, team, tmp_path):
    home, east, name = team.home, team.east, unique("only-home")
    define(home.endpoint, "Gadget")
    home.add("Gadget", "lonely")
    classes = "/apis/storage.k8s.io/v1/storageclasses"
    home.endpoint.ok("POST", classes, {"metadata": {"name": name}, "provisioner": "none.test/none"})
    request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    home.add("PersistentVolumeClaim", "classy", spec=request | {"storageClassName": name})
    claim(home, "pinned", hostPath={"path": "/nonexistent"})
    outdated = east.endpoint.ok(
        "POST", VOLUMES, left_over(home, claim(home, "old", hostPath={"path": "/old"}))
    )
    eventually(
        lambda: (
            east.endpoint.get(f"{VOLUMES}/{outdated['metadata']['name']}")["status"]["phase"] == "Released"
        )
    )
    home.add("ServiceAccount", "hook")
    eventually(lambda: home.add("Pod", "hook", spec={"containers": CONTAINERS, "serviceAccountName": "hook"}))
    home.delete("ServiceAccount", "hook")
    role = home.endpoint.ok("POST", f"{RBAC}/clusterroles", {"metadata": {"name": name}})
    home.add("ConfigMap", "owned", {"ownerReferences": owned_by(role)})
    home.add("RoleBinding", "bound", roleRef={"kind": "ClusterRole", "name": name})
    home.add("StatefulSet", "db", spec=workload("db"))
    home.add("Job", "busy", spec=job(annotations={"sandbox.shoal.dev/behaviour": "unready"}))
    taken = {"type": "NodePort", "clusterIP": "10.96.0.77", "ports": [{"port": 80, "nodePort": 30007}]}
    home.add("Service", "web", spec=taken)
    east.endpoint.ok(
        "POST", "/api/v1/namespaces/default/services", {"metadata": {"name": name}, "spec": taken}
    )
    east.endpoint.ok("POST", "/api/v1/namespaces", {"metadata": {"name": team.name}})
    east.add("Secret", "theirs")
    api = {"group": "down.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    api |= {"service": {"namespace": team.name, "name": "absent"}, "insecureSkipTLSVerify": True}
    apis = "/apis/apiregistration.k8s.io/v1/apiservices"
    home.endpoint.ok("POST", apis, {"metadata": {"name": "v1.down.test"}, "spec": api})
    try:
        eventually(lambda: b"down.test" in home.endpoint.call("GET", "/apis").body)
        with unchangeable_namespace(team, tmp_path):
            obstacles = team.refused("move", "--skip=secrets")
    finally:
        home.endpoint.ok("DELETE", f"{apis}/v1.down.test")
        home.endpoint.ok("DELETE", f"{CRDS}/gadgets.move.test")
        eventually(lambda: b"down.test" not in home.endpoint.call("GET", "/apis").body)
        eventually(lambda: b"gadgets" not in home.endpoint.call("GET", "/apis/move.test/v1").body)
    for expected in (
        "east does not serve gadgets.move.test in version v1",
        f"lacks the StorageClass {name}",
        "of the claim pinned is on a node of home",
        f"configmaps owned is owned by clusterroles.rbac.authorization.k8s.io {name}",
        f"lacks the ClusterRole {name}",
        "jobs.batch busy (has not finished), statefulsets.apps db (is stateful). Scale",
        "node port 30007 of services web is in use",
        "cluster IP 10.96.0.77 of services web is in use",
        "secrets theirs already exists",
        "of the claim old is on east with the data of an earlier time",
        "would refuse pods hook, whose service account hook",
        "needs a cost centre",
        "the API down.test on home does not answer",
        "the APIService v1.down.test calls a Service in the namespace",
    ):
        assert expected in obstacles, obstacles
    assert not (east.is_fenced() or home.is_fenced()) and east.items("Secret").keys() == {"theirs"}


def test_an_undo_carries_back_what_the_target_has_taken(rig, team):
    home, east, gateway = team.home, team.east, team.gateway
    add_widgets(home)
    home.add("ConfigMap", "doomed")
    home.add("ResourceQuota", "tight", spec={"hard": {"count/secrets": "0"}})
    home.add("ConfigMap", "replaced", data={"a": "old"}, immutable=True)
    home.add("Pod", "bare", spec={"containers": CONTAINERS})
    balanced = {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30008}]}
    old = home.add("Service", "web", spec=balanced)
    home.patch("Service", "web/status", status={"loadBalancer": {"ingress": [{"hostname": "old.invalid"}]}})
    east.endpoint.ok(
        "POST", "/api/v1/namespaces/default/services", {"metadata": {"name": team.name}, "spec": balanced}
    )
    east.endpoint.ok(
        "POST", "/api/v1/namespaces", {"metadata": {"name": team.name, "labels": {"was": "here"}}}
    )
    home.add("Job", "done", spec=job())
    eventually(lambda: "bare" in running(home) and "completionTime" in home.get("Job", "done")["status"])
    uids = {name: uid(obj) for name, obj in (home.items("Widget") | home.items("Pod")).items()}

    assert "new addresses on east: web" in team.run("move", "--new-addresses")["notes"][0]
    assert "still has the old copy's load balancer" in team.refused("cleanup")
    east.patch("Service", "web/status", status={"loadBalancer": {"ingress": [{"hostname": "new.invalid"}]}})
    gateway.add("StatefulSet", "db", spec=workload("db"))
    assert "two copies would run" in team.refused("undo")
    gateway.delete("StatefulSet", "db")
    eventually(lambda: "db-0" not in east.items("Pod") and not east.items("ControllerRevision"))
    gateway.patch("Widget", "first", spec={"size": 5})
    gateway.patch("ResourceQuota", "tight", spec={"hard": {"count/secrets": "1"}})
    eventually(
        lambda: gateway.add("Secret", "new", {"ownerReferences": owned_by(gateway.get("Widget", "second"))})
    )
    gateway.delete("ConfigMap", "doomed")
    gateway.delete("ConfigMap", "replaced")
    gateway.add("ConfigMap", "replaced", data={"a": "new"}, immutable=True)
    written = contents(east)

    assert "may still have load balancers for web" in team.run("undo")["notes"][0]
    assert home.get("Service", "web")["status"]["loadBalancer"]["ingress"] == [{"hostname": "old.invalid"}]
    assert contents(home) == contents(gateway) == written
    assert {name: uid(obj) for name, obj in (gateway.items("Widget") | gateway.items("Pod")).items()} == uids
    assert home.get("Secret", "new")["metadata"]["ownerReferences"][0]["uid"] == uids["second"]
    assert home.get("ConfigMap", "replaced")["data"] == {"a": "new"} and "doomed" not in home.items(
        "ConfigMap"
    )
    assert home.get("Service", "web")["spec"] == old["spec"]
    assert gateway.takes_writes() and not (home.is_fenced() or east.is_fenced() or east.items("Widget"))
    labels = east.endpoint.get(f"/api/v1/namespaces/{team.name}")["metadata"]["labels"]
    assert labels.keys() == {"was", "kubernetes.io/metadata.name"}
    assert home.get("ResourceQuota", "tight")["spec"] == {"hard": {"count/secrets": "1"}}

    assert "has been undone" in team.command("cleanup", "--yes", "--force").stderr
    team.run("move", "--new-addresses")
    assert contents(east) == contents(gateway) == written and not home.takes_writes()
