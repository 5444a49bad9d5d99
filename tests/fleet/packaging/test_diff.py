"""`shoal fleet diff` on a real hub, with no controller."""

import base64

import pytest

from shoal.fleet import names
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.commands import deployment, manifest, shoal_fleet
from tests.fleet.packaging.large import dashboards
from tests.waiting import eventually


@pytest.fixture
def run(hub_plane, namespace):
    def run(command, *documents, flags="", kubeconfig=hub_plane.kubeconfig):
        args = (command, "-f", "-", "-n", namespace, *flags.split())
        return shoal_fleet(*args, kubeconfig=kubeconfig, documents=documents)

    return run


def edits(result):
    assert result.code == 1, result
    return [line for line in result.out.splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]


def test_it_shows_what_an_apply_would_change_and_no_secrets_data(run, hub_plane, namespace):
    def secret(**data):
        return manifest("Secret", "db", stringData=data)

    def script(last):
        return manifest("ConfigMap", "script", data={"run.sh": f"one\ntwo\n{last}\n"})

    files, flags = (
        (deployment(), script("three"), secret(user="ada", password="hunter2")),
        "--cluster eu-1,max=8",
    )
    first = run("diff", *files, flags=flags)
    assert f"+++ files/Deployment/{namespace}/web" in first.out and "+  password: '***'" in edits(first)
    with SyncClient(hub_plane.kubeconfig, namespace) as hub:
        assert not hub.list(names.WORKLOADS, namespace) and not hub.list("secrets", namespace)
        assert run("apply", *files, flags=flags).code == 0
        hub.patch("secrets", "db", {"stringData": {"theirs": "stays"}})
    same = run("diff", *files, flags=flags)
    assert (same.code, same.out) == (0, "")

    assert edits(run("diff", script("four"))) == ["-    three", "+    four"]
    assert edits(run("diff", deployment(), flags="--replicas 5")) == ["-  replicas: 3", "+  replicas: 5"]
    assert "-kind: ConfigMap" in edits(run("diff", deployment(), flags="--prune"))
    rotated = run("diff", secret(password="swordfish"))
    assert edits(rotated) == ["-  password: '*** (before)'", "+  password: '*** (after)'", "-  user: '***'"]
    for value in ("hunter2", "swordfish"):
        shown = f"{first}{rotated}"
        assert value not in shown and base64.b64encode(value.encode()).decode() not in shown


def test_a_packed_manifest_is_compared_as_it_was_written(run):
    large = [dashboards(name) for name in "abc"]
    assert run("apply", *large).code == 0 and run("diff", *large).code == 0
    large[1]["data"]["title"] = "new"
    assert edits(run("diff", *large)) == ["+  title: new"]


def test_a_tenant_sees_the_manifests_and_every_error_exits_2(run, hub_plane, namespace):
    binding = ("rolebinding", "ada", "-n", namespace, "--clusterrole=shoal-fleet-tenant", "--user=ada")
    hub_plane.kubectl("create", *binding)
    ada = hub_plane.kubeconfig_for("ada")
    result = eventually(lambda: (tried := run("diff", deployment(), kubeconfig=ada)).code == 1 and tried)
    assert "+kind: Deployment" in result.out and "placement is not shown" in result.err
    assert (
        "rights of the hub's administrator" in run("apply", deployment(), flags="--adopt", kubeconfig=ada).err
    )

    assert run("diff", deployment(), kubeconfig=hub_plane.kubeconfig_for("nobody")).code == 2
    assert run("diff", {"kind": "Deployment"}).code == 2
    for flags in ("--adopt --replicas 2", "--adopt --prune", "--adopt --print", "--allow-changes"):
        refusal = run("apply", deployment(), flags=flags)
        assert refusal.code == 2 and "--adopt" in refusal.err
