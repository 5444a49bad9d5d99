import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shoal.process.tether import spawn
from tests.processes import descendants, running, state
from tests.waiting import eventually

PIPE = {"stdout": subprocess.PIPE, "text": True}
WITH_GRANDCHILD = ["sh", "-c", "sleep 600 & echo $$ $!; wait"]


def parent(body):
    prelude = "import os, time\nfrom shoal.process.tether import spawn\n"
    return spawn([sys.executable, "-u", "-c", f"{prelude}{body}\ntime.sleep(600)"], **PIPE)


def pids(process):
    return [int(word) for word in process.stdout.readline().split()]


def test_exit_status_and_pipes_are_those_of_popen():
    with spawn(["sh", "-c", "echo out; echo err >&2; exit 3"], stderr=subprocess.PIPE, **PIPE) as child:
        assert (child.stdout.read(), child.stderr.read()) == ("out\n", "err\n")
        assert child.wait(10) == child.poll() == child.stop() == child.kill() == 3


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_child_and_grandchild_die_when_the_parent_or_its_group_is_killed(kill):
    with parent(f"spawn({WITH_GRANDCHILD})") as process:
        child, grandchild = pids(process)
        family = descendants(process.pid)
        assert {child, grandchild} < family
        kill(process.pid, signal.SIGKILL)
        eventually(lambda: not any(map(running, family)))


def test_child_dies_when_the_parent_is_killed_before_spawn_returns():
    body = """
import subprocess
class Interrupted(subprocess.Popen):
    def __init__(self, argv, **options):
        super().__init__(argv, **options)
        if argv[0] == "sleep":
            print(self.pid)
            os.kill(os.getpid(), 9)
subprocess.Popen = Interrupted
spawn(["sleep", "600"])
"""
    with parent(body) as process:
        [child] = pids(process)
        eventually(lambda: not running(child))


def test_a_fork_of_the_parent_does_not_keep_the_child_alive():
    with parent("child = spawn(['sleep', '600'])\nif fork := os.fork(): print(child.pid, fork)") as process:
        child, fork = pids(process)
        os.kill(process.pid, signal.SIGKILL)
        eventually(lambda: not running(child))
        assert running(fork)


def test_child_outlives_the_thread_that_spawned_it():
    with ThreadPoolExecutor() as pool:
        child = pool.submit(spawn, ["cat"], stdin=subprocess.PIPE, **PIPE).result()
    with child:
        print("alive", file=child.stdin, flush=True)
        assert child.stdout.readline() == "alive\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_of_the_group_runs_once_ending_it_returns(end):
    before = descendants(os.getpid())
    with spawn(WITH_GRANDCHILD, **PIPE) as child:
        group = pids(child)
        getattr(child, end)()
        assert not any(map(running, group))
        assert descendants(os.getpid()) <= before


def test_what_an_exiting_child_leaves_behind_is_gone_when_wait_returns():
    with spawn(["sh", "-c", "sleep 600 & echo $!"], **PIPE) as child:
        [grandchild] = pids(child)
        assert child.wait(10) == 0
        assert not running(grandchild)


def test_stop_kills_a_child_that_ignores_sigterm():
    with spawn(["sh", "-c", "trap '' TERM; echo; sleep 600"], **PIPE) as child:
        child.stdout.readline()
        assert child.stop(0.1) == -signal.SIGKILL


def test_a_program_behind_a_wrapper_gets_its_grace():
    program = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print(flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(0.3)
print("finished")
"""
    with spawn(["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", program], **PIPE) as child:
        child.stdout.readline()
        child.stop(30)
        assert child.stdout.read() == "finished\n"


def test_a_suspended_child_is_woken_to_take_sigterm():
    with spawn(["sh", "-c", "trap 'exit 7' TERM; echo; read -r _"], stdin=subprocess.PIPE, **PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        eventually(lambda: state(child.pid) == "T")
        assert child.stop(30) == 7


def test_a_wait_that_times_out_leaves_the_child_running():
    with spawn(["sleep", "600"]) as child:
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.01)
        assert child.poll() is None


def test_a_missing_program_raises_and_leaves_no_guardian(tmp_path):
    before = descendants(os.getpid())
    with pytest.raises(FileNotFoundError):
        spawn([tmp_path / "missing"])
    assert descendants(os.getpid()) <= before


def test_a_scratch_directory_is_removed_after_sigkill():
    body = """
from shoal.process.scratch import ScratchDirectory
path = ScratchDirectory("odd $name ").path
(path / "file").touch()
print(path)
"""
    with parent(body) as process:
        path = Path(process.stdout.readline().strip())
        assert (path / "file").exists()
    eventually(lambda: not path.exists())


SIGNALLED_AFTER_FORK = """
import os, signal, sys
from shoal.process.tether import spawn

number = int(sys.argv[1])
signal.signal(number, signal.default_int_handler)
os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), number))
print(spawn(["grep", "SigBlk", "/proc/self/status"]).wait(), signal.pthread_sigmask(signal.SIG_BLOCK, ()))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_parent_s_group_does_not_run_its_handler_in_a_new_child(number):
    command = [sys.executable, "-c", SIGNALLED_AFTER_FORK, str(int(number))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stderr, result.stdout.split()) == ("", ["SigBlk:", "0" * 16, "0", "set()"])
