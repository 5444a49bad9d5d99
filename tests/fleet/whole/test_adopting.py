"""Applications that kubectl, Helm and Argo CD made on three real members, brought into the fleet."""

import base64
import copy
import json
import subprocess

import pytest

from shoal.fleet import names
from shoal.sandbox.binaries import binary
from shoal.sandbox.fleet import Fleet
from tests.fleet.commands import manifest, shoal_fleet
from tests.fleet.whole.user import (
    MEMBERS,
    ONE,
    THREE,
    TWO,
    Administrator,
    Tenant,
    autoscaler,
    becomes,
    login,
    service,
    settings,
    uids,
    until,
    web,
)
from tests.fleet.whole.watching import Watcher

# Starting four control planes has time limits of its own, and is not the first test's doing.
pytestmark = pytest.mark.timeout(300, func_only=True)

HELM_MARKS = {
    "labels": {"app.kubernetes.io/managed-by": "Helm"},
    "annotations": {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "shop"},
}
ARGO_MARKS = {"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}}


@pytest.fixture(scope="module")
def fleet():
    # The first member spans zones, where the fleet's own pods get a spread constraint.
    with Fleet(3, zones=[("a", "b"), "c", "d"], member_options={"node_timeout": 3600}) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def admin(fleet):
    with Administrator(fleet.directory) as admin:
        yield admin


@pytest.fixture
def shop(fleet, admin):
    admin.reset()
    admin.await_running()
    tenant = Tenant(admin)
    for api in admin.members.values():
        api.create(manifest("Namespace", tenant.namespace))
    yield tenant
    tenant.remove()
    for kind in (names.ASSIGNMENTS, "secrets"):
        assert not admin.hub.list(kind, labels=names.INSPECTION_LABEL)
    assert not [name for name in fleet.processes if "Traceback" in fleet.log(name)]


def kubectl(shop, member, *args, documents=()):
    home = shop.admin.directory / member
    access = [f"--kubeconfig={home / 'kubeconfig'}", f"--cache-dir={home / 'cache'}", "-n", shop.namespace]
    text = "\n".join(map(json.dumps, documents))
    result = subprocess.run([binary("kubectl"), *access, *args], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def install(shop, member, manifests, manager, marks):
    """As Helm 3 creates objects, or as Argo CD applies them on the server."""
    api = shop.admin.members[member]
    for each in copy.deepcopy(manifests):
        metadata = each["metadata"]
        metadata |= {field: values | metadata.get(field, {}) for field, values in marks.items()}
        metadata["namespace"] = shop.namespace
        if manager == "helm":
            url = f"{api.resource_of(each).path(shop.namespace)}?fieldManager=helm"
            api.call("create", each["kind"], url, json.dumps(each).encode())
        else:
            api.apply(each, manager=manager)


def run(shop, command, *flags, documents, code=0):
    args = (command, "-f", "-", "-n", shop.namespace, *flags)
    result = shoal_fleet(*args, kubeconfig=shop.admin.kubeconfig, documents=documents)
    assert result.code == code, result
    return result.out + result.err


def probed(replicas, image="web:1"):
    made = web(replicas, image)
    probe = {"httpGet": {"path": "/", "port": 8080}}
    container_of(made).update(env=[{"name": "MODE", "value": "old"}], livenessProbe=probe)
    return made


def container_of(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def got(shop, member, kind, name):
    return shop.admin.members[member].get(kind, name, shop.namespace)


def words(text):
    return " ".join(text.split())


def test_an_application_is_adopted_broken_diagnosed_rolled_back_and_drained(admin, shop):
    files = [probed(3), service(), settings(), login("s3cret")]
    kubectl(shop, ONE, "apply", "-f", "-", documents=files)
    kubectl(shop, ONE, "rollout", "restart", "deployment/web")
    install(shop, TWO, files, "helm", HELM_MARKS)
    kubectl(shop, TWO, "scale", "deployment/web", "--replicas=4")
    install(shop, THREE, [probed(2), *files[1:]], "argocd-controller", ARGO_MARKS)
    running = {ONE: 3, TWO: 4, THREE: 2}
    for member in MEMBERS:
        kubectl(shop, member, "rollout", "status", "deployment/web")
    shop.await_ready(running)
    addresses = {member: got(shop, member, "services", "web")["spec"] for member in MEMBERS}

    with Watcher(shop) as watcher:
        preview = run(shop, "diff", "--adopt", documents=files, code=1)
        assert f"{TWO}: adopts 4 objects, Deployment web at 4 replicas" in preview
        assert "restartedAt is not in the files, and stays" in preview and "helm uninstall" in preview
        assert "~" not in preview and not admin.hub.list(names.WORKLOADS, shop.namespace)
        assert "workload/web adopted" in run(shop, "apply", "--adopt", documents=files)
        shop.await_reason("Ready")
        assert shop.placement() == running and "adoptions" not in shop.workload()["spec"]
        # The same files, which say 3, change nothing.
        run(shop, "diff", documents=files)
        assert "workload/web unchanged" in run(shop, "apply", "--adopt", documents=files)
        assert {member: got(shop, member, "services", "web")["spec"] for member in MEMBERS} == addresses
        assert watcher.catch_up().disturbances == [] and watcher.fewest_ready == 9

        broken = [probed(3, "web:missing"), service(), settings(), login("n3w")]
        changes = run(shop, "diff", documents=broken, code=1)
        assert (
            "- image: web:1 + image: web:missing" in words(changes)
            and "+  password: '*** (after)'" in changes
        )
        for secret in ("s3cret", "n3w"):
            assert secret not in changes and base64.b64encode(secret.encode()).decode() not in changes
        shop.apply(*broken)
        describe = ("describe", "web", "-n", shop.namespace)
        cause = "cannot pull the image web:missing"
        until(lambda: cause in words(shoal_fleet(*describe, kubeconfig=admin.kubeconfig).out))
        admin.shoal("rollout", "undo", "web", "-n", shop.namespace)
        shop.await_reason("Ready")
        shop.await_ready(running)

        forecast = admin.shoal("drain", TWO, "--dry-run")
        assert f"{TWO} Deployment web 4 -" in words(forecast)
        assert admin.shoal("failover", TWO, "--dry-run") == forecast
        assert not any(map(admin.hub.get(names.CLUSTERS, TWO)["spec"].get, ("drain", "forceFailover")))
        admin.shoal("drain", TWO, "--wait", "2m")
        shop.await_reason("Ready")
        moved = shop.placement()
        assert all(f"{m} Deployment web {running[m]} {moved[m]}" in words(forecast) for m in (ONE, THREE))
        shop.await_ready(moved)
        assert sum(moved.values()) == 9 and not shop.objects(TWO)
        # The bad image reached one member, and the drain took at most another's replicas.
        assert watcher.catch_up().fewest_ready >= 5


def test_adoption_changes_only_what_it_said_and_the_old_managers_fields_become_the_fleets(admin, shop):
    hook = {"annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "migrate:1"}]}
    migrate = manifest("Job", "migrate", "batch/v1", hook, spec={"template": {"spec": pod}})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    rest = [
        web(1, name="cart"),
        autoscaler(2, 6),
        manifest("PersistentVolumeClaim", "data", spec=claim),
        migrate,
    ]
    keep = {"annotations": {"helm.sh/resource-policy": "keep"}}
    old_settings = manifest("ConfigMap", "settings", metadata=keep, data={"colour": "red", "retired": "yes"})
    kubectl(shop, ONE, "apply", "-f", "-", documents=[probed(3), old_settings, login("ours"), *rest])
    install(shop, TWO, [probed(3), settings(), login("ours"), *rest], "helm", HELM_MARKS)
    install(shop, THREE, [settings()], "helm", HELM_MARKS)
    shop.autoscale(TWO, 6)
    shop.await_ready({ONE: 3, TWO: 6})
    shop.await_ready({ONE: 1, TWO: 1}, "cart")
    until(lambda: all(got(shop, m, "jobs", "migrate")["status"].get("succeeded") for m in (ONE, TWO)))
    jobs, claims = ({m: uids(shop.list(m, kind)) for m in (ONE, TWO)} for kind in ("jobs", "pvc"))
    others = [settings(), login("ours"), *rest]
    files = [probed(3), *others]

    with Watcher(shop) as watcher:
        # Removing a field restarts pods as surely as changing one does.
        refusal = run(
            shop, "apply", "--adopt", "--allow-changes", documents=[web(3, "web:2"), *others], code=1
        )
        assert '.containers[main].image: "web:1" -> "web:2"' in refusal and "env[MODE]" in refusal
        assert f"the pods of Deployment web on {ONE} would restart" in refusal
        assert "would go from" in run(
            shop, "diff", "--adopt", "--cluster", f"{TWO},max=4", documents=files, code=2
        )
        refusal = run(shop, "diff", "--adopt", documents=[probed(3), settings(), login("n3w"), *rest], code=2)
        assert "its value of password would be lost" in refusal and "n3w" not in refusal
        refusal = run(shop, "apply", "--adopt", documents=files, code=1)
        assert f"in ConfigMap settings on {ONE}. Make them agree" in refusal
        assert 'data.retired: "yes" -> (absent)' in refusal
        assert f"{THREE}: runs no replica, and keeps ConfigMap settings outside the fleet" in refusal
        assert not admin.hub.list(names.WORKLOADS, shop.namespace) and not shop.objects(ONE)

        run(shop, "apply", "--adopt", "--allow-changes", documents=files)
        shop.await_reason("Ready")
        assert got(shop, ONE, "configmaps", "settings")["data"] == {"colour": "blue"}
        bounds = [got(shop, member, "hpa", "web")["spec"] for member in (ONE, TWO)]
        assert [sum(each[field] for each in bounds) for field in ("minReplicas", "maxReplicas")] == [4, 12]
        assert "totals that it was adopted with" in run(shop, "diff", documents=files)
        assert watcher.catch_up().disturbances == [] and not shop.objects(THREE)
        assert {member: uids(shop.list(member, "jobs")) for member in jobs} == jobs

    assert "Apply them with 9 first" in run(shop, "apply", documents=[web(4), *others], code=2)
    shop.apply(web(3), *others)
    shop.await_reason("Ready")
    for member in (ONE, TWO):
        deployment = got(shop, member, "deployments", "web")
        assert not container_of(deployment).keys() & {"env", "livenessProbe"}
        assert not [key for key in deployment["metadata"]["annotations"] if "helm" in key or "kubectl" in key]
        assert uids(shop.list(member, "jobs")) != jobs[member]
    assert shop.placement() == {ONE: 4, TWO: 7}

    shop.remove()
    becomes(lambda: [*shop.objects(ONE), *shop.objects(TWO)], [("configmaps", "settings")])
    assert {member: uids(shop.list(member, "pvc")) for member in claims} == claims
    assert got(shop, THREE, "configmaps", "settings")


def test_a_conflict_ends_by_adoption_and_the_next_one_stays(fleet, admin, shop):
    files = [web(3), settings()]
    assert "there is nothing to adopt" in run(shop, "apply", "--adopt", documents=files, code=2)
    kubectl(shop, TWO, "create", "-f", "-", documents=[web(5), settings()])
    shop.apply(*files, flags=["--spread=cluster"])
    shop.await_reason("Conflict")
    shop.await_ready({ONE: 1, TWO: 5, THREE: 1})

    with Watcher(shop) as watcher:
        run(shop, "apply", "--adopt", documents=files)
        shop.await_reason("Ready")
        assert shop.placement() == {ONE: 1, TWO: 5, THREE: 1}
        assert watcher.catch_up().disturbances == []
    becomes(lambda: [each["spec"].get("adoption") for each in shop.assignments().values()], [None] * 3)

    kubectl(shop, TWO, "create", "-f", "-", documents=[settings("later", "green")])
    shop.apply(*files, settings("later"))
    assert TWO in shop.await_reason("Conflict")
    assert got(shop, TWO, "configmaps", "later")["data"] == {"colour": "green"}

    run(shop, "apply", "--prune", documents=files)
    shop.await_reason("Ready")
    kubectl(shop, TWO, "create", "-f", "-", documents=[settings("older")])
    run(shop, "apply", "--adopt", "--allow-changes", documents=[*files, settings("older")])
    refusal = shoal_fleet("rollout", "undo", "web", "-n", shop.namespace, kubeconfig=admin.kubeconfig)
    assert "ConfigMap older, which ran on the members before it was adopted" in refusal.err

    changes = run(shop, "diff", "--prune", "--cluster", f"{TWO},max=2", documents=files, code=1)
    assert f"--- hub/ConfigMap/{shop.namespace}/older" in changes and f"{TWO} Deployment web 5 2" in words(
        changes
    )
    admin.shoal("failover", THREE)
    assert f"{THREE} is failed" in run(shop, "apply", "--adopt", documents=files, code=2)
