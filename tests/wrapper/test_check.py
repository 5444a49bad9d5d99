"""`shoal shard check`, on real controllers. Those in checked/ are written for it.

tests/manual/test_wrapper.py checks Kubernetes' own Deployment controller.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from shoal.sandbox.binaries import binary
from shoal.sandbox.component import free_port

# A check takes as long as the machine needs, and most of these make several runs.
pytestmark = pytest.mark.timeout(900)

HERE = Path(__file__).parent / "checked"
SITES = ("-f", HERE / "sites.yaml")
BY_NAMESPACE = ("--by=namespace", "--resource=sites")


def check(*arguments, **environment):
    command = [sys.executable, "-m", "shoal", "shard", "check", "--settle=1s", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    print(done.stdout, done.stderr)
    return done


def result_of(status, *arguments):
    done = check("-o", "json", *arguments)
    assert done.returncode == status
    return json.loads(done.stdout)


def test_a_sound_kopf_operator_passes_by_name(tmp_path):
    kopf = [sys.executable, "-m", "kopf", "run", "-A", HERE / "sound.py"]
    done = check(*SITES, "--name=sites", "--by=name", "--resource=sites", "--logs", tmp_path, "--", *kopf)
    assert done.returncode == 0
    assert (
        "shoal shard exec --name=sites --by=name --resource=sites.example.com --owns=configmaps -- "
        in done.stdout
    )
    assert " kopf run --standalone -A " in done.stdout
    assert done.stdout.endswith(" by 3 replicas.\n")
    assert "Handler 'publish' succeeded" in (tmp_path / "sharded/shoal-check-replica-3.log").read_text()
    assert (tmp_path / "unsharded/audit.log").stat().st_size


def test_a_controller_that_cleans_up_what_it_cannot_see_fails():
    result = result_of(1, *SITES, *BY_NAMESPACE, "--", sys.executable, HERE / "sweeper.py")
    assert {(found["kind"], found["object"].split()[0]) for found in result["differences"]} == {
        ("refused", "configmaps")
    }
    assert all("tried to delete it" in found["message"] for found in result["differences"])
    assert result["suggestedFlags"]["allow"] == []


def test_a_controller_with_state_across_objects_fails_for_that_and_not_for_its_noise():
    result = result_of(1, *SITES, *BY_NAMESPACE, "--", sys.executable, HERE / "numberer.py", "{port}")
    blamed = {(found["kind"], found["message"].split()[0]) for found in result["differences"]}
    assert blamed == {("content", "status.number")}
    assert result["flags"] == {
        "by": "namespace",
        "resources": ["sites"],
        "owns": [],
        "allow": [],
        "leaderLeases": [],
    }
    assert result["checked"]["steps"] == ["start", "changes", "join", "kill", "after"]
    noise = {f"sites.example.com status.{field}" for field in ("token", "pid", "starts", "tick")}
    assert noise <= set(result["notCompared"])
    assert result["suggestedCommandLine"].startswith(
        "shoal shard exec --name=controller --by=namespace --resource=sites.example.com -- "
    )


def test_a_port_that_is_taken_is_explained():
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        done = check(*SITES, "--", sys.executable, HERE / "numberer.py", taken.getsockname()[1])
    assert done.returncode == 2
    assert "write {port} in the command" in done.stderr


def test_a_command_that_ignores_kubeconfig_finds_no_other_and_gets_no_verdict(tmp_path):
    (tmp_path / "home/.kube").mkdir(parents=True)
    (tmp_path / "home/.kube/config").write_text("the real one")
    (tmp_path / "home/settings").write_text("other files")
    real = str(tmp_path / "real")
    script = tmp_path / "ignore.sh"
    script.write_text(f"(cat ~/.kube/config ~/settings; env) > {tmp_path}/seen; exec sleep 600")
    done = check(
        *(*SITES, "--watch-within=1s", "--", "sh", script),
        HOME=str(tmp_path / "home"),
        XDG_CACHE_HOME=os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        KUBECONFIG=real,
        CLUSTER_FILE=real,
        KUBERNETES_SERVICE_HOST="127.0.0.1",
    )
    assert done.returncode == 2
    assert "so there is no verdict" in done.stderr
    seen = (tmp_path / "seen").read_text()
    assert seen.startswith("other files")
    assert [text for text in ("the real one", real, "KUBERNETES_SERVICE") if text in seen] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "true", "--kubeconfig=/tmp/mine"], "set it to {kubeconfig}"),
        (["--", "true", "--config", "/home/me/.kube/config"], "could lead it to a real cluster"),
        (["--", "true", "--master=https://127.0.0.1:1"], "could lead it to a real cluster"),
        (["--", "true", "{selector}"], "cannot be checked"),
        (["--", "no-such-controller"], "no such program"),
        (["-f", "no-such.yaml", "--", "true"], "no-such.yaml"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message):
    done = check(*SITES, *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_wrapper_that_exits_is_reported_with_its_message():
    flags = [*BY_NAMESPACE, "--resource=services", "--watch-within=5s"]
    done = check(*SITES, *flags, "--", sys.executable, HERE / "numberer.py", "{port}")
    assert done.returncode == 1
    assert done.stdout.startswith('stopped at "start": the command has not listed or watched services')


def test_a_command_that_writes_nothing_gets_no_verdict():
    kubectl = [binary("kubectl"), "get", "sites", "-A", "--watch"]
    done = check(*SITES, *BY_NAMESPACE, "--", *kubectl)
    assert done.returncode == 2
    assert "the command wrote nothing" in done.stderr
