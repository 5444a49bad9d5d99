import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shoal.process.tether import spawn
from shoal.sandbox.binaries import binary
from tests.processes import descendants, running
from tests.waiting import eventually


def sandbox(*args, **options):
    binary("etcd")  # installed beforehand, so that stderr holds nothing about it
    command = [sys.executable, "-m", "shoal", "sandbox", *args]
    return spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def is_ready(kubeconfig):
    command = [binary("kubectl"), "--kubeconfig", kubeconfig, "get", "--raw", "/readyz"]
    return subprocess.check_output(command) == b"ok"


def pid_of(name, process):
    for pid in descendants(process.pid):
        try:
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                return pid
        except OSError:
            continue
    return None


def test_it_prints_a_line_for_the_shell_and_sigterm_cleans_up(tmp_path):
    kubeconfig = tmp_path / "my config"
    with sandbox("--kubeconfig", kubeconfig) as process:
        assert shlex.split(process.stdout.readline()) == ["export", f"KUBECONFIG={kubeconfig}"]
        assert is_ready(kubeconfig)
        assert kubeconfig.stat().st_mode & 0o777 == 0o600
        family = descendants(process.pid)
        assert process.stop() == 0
        assert process.stdout.read() == ""
    assert not any(map(running, family))
    assert not kubeconfig.exists()


def test_sigkill_leaves_nothing_and_the_stale_kubeconfig_is_replaced_next_time(tmp_path):
    for _ in ("first run", "next run"):
        with sandbox("-o", "json", "--audit", "--kubeconfig", tmp_path / "config") as process:
            report = json.loads(process.stdout.readline())
            assert report["server"].startswith("https://127.0.0.1:")
            assert is_ready(report["kubeconfig"])
            directory = Path(report["directory"])
            assert (directory / "audit.log").stat().st_size > 0
            family = descendants(process.pid)
            process.kill()
        eventually(lambda family=family: not any(map(running, family)))
        assert not directory.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_during_start_up_stops_it_cleanly(number, tmp_path):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("running under nohup")
    with sandbox(env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        eventually(lambda: pid_of("kube-apiserver", process))
        family = descendants(process.pid)
        process.send_signal(number)
        assert process.wait(30) == 0
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: not any(map(running, family)))
    assert not list(tmp_path.iterdir())


def test_it_prints_a_path_with_kubernetes_programs_and_starts_nothing():
    with sandbox("--print-path") as process:
        assert process.wait(60) == 0
        [directory] = process.stdout.read().splitlines()
    assert os.access(Path(directory, "kube-controller-manager"), os.X_OK)


def test_it_exits_1_when_a_server_dies():
    with sandbox() as process:
        process.stdout.readline()
        family = descendants(process.pid)
        os.kill(pid_of("etcd", process), signal.SIGKILL)
        assert process.wait(30) == 1
        assert process.stderr.read().splitlines()[-1] == "shoal: etcd was killed by signal 9"
    assert not any(map(running, family))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--kubeconfig", "precious"], "is not a sandbox's kubeconfig"),
        (["--kubeconfig", "."], "is not a sandbox's kubeconfig"),
        (["--kubeconfig", "missing/config"], "there is no directory"),
        (["--dir", "."], "holds files that are not a sandbox's"),
        (["--dir", "precious"], "cannot use precious"),
        (["--kubernetes", "newest"], "is not a Kubernetes version"),
        (["--metrics"], "give --nodes N"),
        (["--contexts", "main,../east"], "the context '../east' is not valid"),
        (["--contexts", "main,main"], "different names"),
        (["--contexts", "main", "--clusters", "2"], "goes with none of"),
    ],
)
def test_bad_input_gets_one_line_and_harms_no_file(args, message, tmp_path):
    merged = [{"name": "shoal-sandbox"}, {"name": "production"}]
    content = json.dumps({"clusters": merged, "users": merged, "contexts": merged})
    (tmp_path / "precious").write_text(content)
    with sandbox(*args, cwd=tmp_path) as process:
        assert process.wait(30) == 2
        [line] = process.stderr.read().splitlines()
    assert message in line
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]
