import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shoal.errors import InputError, ShoalError
from shoal.process.scratch import ScratchDirectory
from shoal.process.tether import spawn
from shoal.sandbox import apiserver
from shoal.sandbox.binaries import binary
from shoal.sandbox.component import answers, free_port
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.etcd import Etcd
from shoal.sandbox.link import Link
from tests.processes import descendants, running
from tests.waiting import eventually

CONFIGMAPS = "/api/v1/namespaces/default/configmaps"


def listeners(pid):
    """The (hex address, port) of each TCP socket that a process listens on."""
    sockets = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    bound = [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return {(address, int(port, 16)) for address, port in bound}


def create(plane, name):
    return int(plane.kubectl("create", "configmap", name, "-o", "jsonpath={.metadata.resourceVersion}"))


def names(plane):
    return plane.kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}").split()


def test_the_servers_listen_on_loopback_only(plane):
    for pid in plane.pids.values():
        assert {address for address, _ in listeners(pid)} == {"0100007F"}


def test_credentials_are_private(plane):
    assert plane.directory.stat().st_mode & 0o777 == 0o700
    for path in (plane.kubeconfig, plane.kubeconfig_for("ada"), *plane.directory.glob("*.key")):
        assert path.stat().st_mode & 0o777 == 0o600


def test_etcd_admits_only_its_own_client_certificate(plane, tmp_path):
    def tls(*files):
        context = ssl.create_default_context(cafile=plane.directory / "etcd-ca.crt")
        if files:
            context.load_cert_chain(*files)
        return context

    own = tls(plane.directory / "etcd-client.crt", plane.directory / "etcd-client.key")
    user = tls(*plane.ca.issue_client("ada").write(tmp_path, "ada"))
    ports = [port for _, port in listeners(plane.pids["etcd"])]
    assert len(ports) == 2
    for port in ports:
        assert [answers(port, context, "/version") for context in (own, user, tls())] == [True, False, False]


def etcd_servers(plane):
    argv = Path(f"/proc/{plane.pids['kube-apiserver']}/cmdline").read_text().split("\0")
    return [flag.partition("=")[2] for flag in argv if flag.startswith("--etcd-servers=")]


def test_the_api_server_reaches_etcd_by_a_socket_in_the_private_directory(plane):
    assert etcd_servers(plane) == [f"unix://{plane.directory}/etcd:0"]
    assert (plane.directory / "etcd:0").is_socket()


@pytest.mark.parametrize("name", ["long" * 30, "a,b", "50%"])
def test_a_directory_that_cannot_hold_a_socket_gets_none(name):
    with ScratchDirectory("shoal-") as parent:
        assert Etcd(parent, None, socket_file=True).socket_url
        (parent / name).mkdir()
        assert Etcd(parent / name, None, socket_file=True).socket_url is None


def test_a_user_may_do_only_what_rbac_grants(plane, namespace):
    as_ada = ("--kubeconfig", str(plane.kubeconfig_for("ada", ["readers"], namespace=namespace)))
    with pytest.raises(ShoalError, match=f'User "ada" cannot list.*{namespace}'):
        plane.kubectl("get", "configmaps", *as_ada)
    plane.kubectl("create", "configmap", "seen", "-n", namespace)
    plane.kubectl("create", "role", "read", "--verb=list", "--resource=configmaps", "-n", namespace)
    plane.kubectl("create", "rolebinding", "read", "--role=read", "--group=readers", "-n", namespace)

    def allowed():
        try:
            return plane.kubectl("get", "configmaps", "-o", "name", *as_ada)
        except ShoalError:
            return None

    assert eventually(allowed) == "configmap/seen\n"


def test_a_service_account_kubeconfig_authenticates_as_that_account(plane, namespace):
    for _ in ("created", "already there"):
        kubeconfig = plane.service_account_kubeconfig(namespace, "robot")
        whoami = plane.kubectl("auth", "whoami", "--kubeconfig", str(kubeconfig))
        assert f"system:serviceaccount:{namespace}:robot" in whoami


def test_a_kubeconfig_can_go_through_a_link(plane):
    with Link(plane.host, plane.port) as link:
        kubeconfig = plane.kubeconfig_for("linked", server=link.url)
        assert "linked" in plane.kubectl("auth", "whoami", "--kubeconfig", str(kubeconfig))
        assert link.bytes_to_client > 0


def test_the_audit_log_has_one_line_per_request(plane, namespace):
    plane.kubectl("create", "configmap", "audited", "-n", namespace)

    def events():
        lines = plane.audit_log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if namespace in line and '"audited"' in line]

    [event] = eventually(events, timeout=5)
    assert (event["verb"], event["level"], event["user"]["username"]) == ("create", "Metadata", "shoal-admin")


def test_mutating_admission_policies_are_served(plane):
    if plane.version < (1, 32):
        pytest.skip("this Kubernetes has no MutatingAdmissionPolicy")
    resources = plane.kubectl("api-resources", "--api-group=admissionregistration.k8s.io", "-o", "name")
    assert "mutatingadmissionpolicies." in resources


def test_a_restart_keeps_the_port_the_objects_and_the_credentials(own_plane):
    url = own_plane.url
    create(own_plane, "kept")
    own_plane.stop_apiserver()
    own_plane.check()
    with pytest.raises(ShoalError, match="refused"):
        names(own_plane)
    own_plane.start_apiserver()
    assert (own_plane.url, names(own_plane)) == (url, ["kept"])


def test_an_etcd_that_was_killed_starts_again_on_its_socket():
    with ScratchDirectory("shoal-") as directory:
        etcd = Etcd(directory, None, socket_file=True)
        try:
            etcd.start()
            os.kill(etcd.component.pid, signal.SIGKILL)
            eventually(lambda: not etcd.component.running)
            etcd.start()
            with socket.socket(socket.AF_UNIX) as client:
                assert client.connect_ex(etcd.socket_url.removeprefix("unix://")) == 0
        finally:
            etcd.component.stop()


def test_compaction_expires_old_resource_versions():
    with ControlPlane(apiserver_flags=["--watch-cache=false"]) as plane:
        old, new = create(plane, "old"), create(plane, "new")
        watch = ("get", "--raw", f"{CONFIGMAPS}?watch=1&timeoutSeconds=1&resourceVersion={old}")
        assert json.loads(plane.kubectl(*watch))["type"] == "ADDED"
        assert new < plane.compact() < plane.compact()
        assert json.loads(plane.kubectl(*watch))["object"]["code"] == 410


def test_restore_takes_objects_and_versions_back(own_plane, tmp_path):
    create(own_plane, "before")
    snapshot = own_plane.snapshot()
    items = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"n{i}"}} for i in range(50)]
    own_plane.kubectl("create", "-f", "-", input="\n".join(map(json.dumps, items)))
    lost = create(own_plane, "after")

    (tmp_path / "damaged").write_text("not a snapshot")
    with pytest.raises(ShoalError, match="restoring"):
        own_plane.restore(tmp_path / "damaged")
    assert "after" in names(own_plane)

    own_plane.restore(snapshot)
    assert names(own_plane) == ["before"]
    assert create(own_plane, "again") < lost


def test_stop_is_quick_with_an_open_watch_and_leaves_nothing(own_plane):
    create(own_plane, "watched")
    pids = own_plane.pids.values()
    watch = [binary("kubectl"), "--kubeconfig", own_plane.kubeconfig, "get", "--raw", f"{CONFIGMAPS}?watch=1"]
    with spawn(watch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watcher:
        assert b"ADDED" in watcher.stdout.readline()
        start = time.monotonic()
        own_plane.stop()
        assert time.monotonic() - start < 10
    assert not any(map(running, pids))
    assert not own_plane.directory.exists()


def test_a_chosen_directory_keeps_objects_and_serves_one_sandbox_at_a_time(tmp_path):
    with ControlPlane(tmp_path) as first:
        create(first, "kept")
        with pytest.raises(InputError, match="a sandbox is running"):
            ControlPlane(tmp_path).start()
    with ControlPlane(tmp_path, etcd_tls=True) as second:
        assert etcd_servers(second) == [second.etcd.url]
        assert names(second) == ["kept"]


def test_a_taken_port_is_replaced(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = squatter.getsockname()[1]
        offers = [taken]
        monkeypatch.setattr(apiserver, "free_port", lambda: offers.pop() if offers else free_port())
        with ControlPlane() as plane:
            assert not offers and plane.port != taken
            assert names(plane) == []


def test_a_failed_start_gives_the_cause_in_one_line_and_leaves_nothing():
    before = descendants(os.getpid())
    plane = ControlPlane(apiserver_flags=["--no-such-flag"])
    with pytest.raises(ShoalError) as failure:
        plane.start()
    assert str(failure.value) == "kube-apiserver exited with status 1: unknown flag: --no-such-flag"
    assert descendants(os.getpid()) <= before
    assert not plane.directory.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test shows it")
def test_it_needs_no_root():
    # Privileges are dropped after the imports, because the checkout may be readable by root alone.
    code = """
import encodings.idna, os
from shoal.sandbox.control_plane import ControlPlane
plane = ControlPlane()
os.setgroups([]); os.setgid(65534); os.setuid(65534)
with plane:
    print(plane.kubectl("get", "namespace", "default", "-o", "name"), end="")
"""
    with ScratchDirectory("shoal-assets-") as assets:
        assets.chmod(0o755)
        for name in ("etcd", "kube-apiserver", "kubectl"):
            shutil.copy(binary(name), assets)
        environment = {"KUBEBUILDER_ASSETS": str(assets), "PATH": os.defpath, "HOME": str(assets)}
        with spawn([sys.executable, "-c", code], env=environment, cwd="/", stdout=subprocess.PIPE) as user:
            assert user.stdout.read() == b"namespace/default\n"
