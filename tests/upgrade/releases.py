"""The last release, installed from this repository's history, and the working tree."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from shoal.process.tether import spawn
from shoal.sandbox.replica_process import ReplicaProcess
from tests import needs

RELEASED = "71a009d"
_ROOT = Path(__file__).parents[2]
_BANNER = "released code in process"


@dataclass(frozen=True)
class Release:
    env: dict[str, str]

    def shoal(self, kubeconfig, *args, input=""):
        command = [sys.executable, "-P", "-m", "shoal", *map(str, args)]
        env = os.environ | self.env | {"KUBECONFIG": str(kubeconfig)}
        done = subprocess.run(command, input=input, capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stderr
        assert (_BANNER in done.stderr) == (self is not WORKING_TREE), "the wrong release ran"
        return done.stdout

    def runs_in(self, replica):
        """It asks the worker, which the supervisor starts as a Python of its own."""
        [worker] = replica.worker_pids()
        return (f"{_BANNER} {worker}\n" in replica.log) == (self is not WORKING_TREE)


WORKING_TREE = Release({})


def unpack_released(folder, directory):
    git = [needs.program("git", "git"), "-C", _ROOT, "archive", f"{RELEASED}:{folder}"]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        needs.lacking(f"commit {RELEASED} is not in this checkout's history: git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)


def install_released(directory):
    """The package is pure Python, so unpacking it ahead of the working tree installs it, with no network."""
    unpack_released("src", directory)
    with (directory / "shoal" / "__init__.py").open("a") as package:
        package.write(f"\nimport os as _os\n_os.write(2, b'{_BANNER} %d\\n' % _os.getpid())\n")
    # With bytecode kept, only the first process compiles it.
    return Release({"PYTHONPATH": str(directory), "PYTHONDONTWRITEBYTECODE": ""})


class FleetProcess(ReplicaProcess):
    """A replica of `shoal fleet hub` or `shoal fleet agent`."""

    def __init__(self, release, command, kubeconfig, identity, log):
        self.identity, self.log_path = identity, log
        flags = [f"--kubeconfig={kubeconfig}", f"--identity={identity}", "--listen=127.0.0.1:0"]
        with log.open("wb") as output:
            self.process = spawn(
                [sys.executable, "-P", "-m", "shoal", "fleet", *command, *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | release.env,
            )
