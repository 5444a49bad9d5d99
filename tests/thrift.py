"""What makes the suite quicker, and changes nothing that it checks."""

import gc
import os
import ssl
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from shoal.sandbox import component
from shoal.server.supervisor import _prctl

_PR_SET_TIMERSLACK = 29

# The files that take longest. Started last, one would keep a single worker busy long after the rest.
# Files that mostly compute stand between those that mostly wait, so that the cores are never idle.
_SLOW = (
    "wrapper/test_check.py",
    "gateway/moving/test_moving.py",
    "mesh/test_blind_spots.py",
    "fleet/whole/test_losses.py",
    "manual/test_fleet.py",
    "manual/test_operator.py",
    "routing/controller/test_learning.py",
    "gateway/moving/test_mishaps.py",
    "fleet/whole/test_adopting.py",
    "manual/test_wrapper.py",
    "manual/test_gateway.py",
    "sharding/test_replicas.py",
    "fleet/whole/test_keeping.py",
    "cli/test_chaos.py",
    "runtime/test_stalls.py",
    "sharding/test_faults.py",
    "sharding/test_simulation.py",
    "mesh/test_simulation.py",
    "doctor/audit/test_reading.py",
    "sharding/test_installs.py",
    "sandbox/test_control_plane.py",
    "sharding/test_lost_evidence.py",
    "etcd/test_etcd.py",
    "doctor/test_versions.py",
    "kube/test_watch.py",
    "kube/test_restores.py",
    "manifests/test_running.py",
    "fleet/services/test_fleet.py",
    "sharding/test_fights.py",
    "runtime/test_reconciling.py",
    "sharding/test_selectors.py",
    "doctor/test_live.py",
    "deploy/test_chart.py",
    "mesh/test_network.py",
    "cli/test_sandbox.py",
    "etcd/test_kubernetes.py",
    "runtime/test_lifecycle.py",
    "cli/test_demo.py",
    "runtime/test_admission.py",
    "fleet/whole/test_everyday.py",
    "runtime/test_children.py",
    "runtime/test_orphaning.py",
    "gateway/test_running.py",
    "gateway/test_safety.py",
    "sharding/test_modes.py",
    "sandbox/test_pytest_plugin.py",
    "routing/controller/test_controller.py",
    "fleet/agent/test_agent.py",
    "routing/controller/test_safety.py",
    "sandbox/test_nodes.py",
)
_RANKS = {Path(__file__).parent / name: rank for rank, name in enumerate(_SLOW)}


def slowest_first(item):
    return _RANKS.get(item.path, len(_RANKS))


def economise():
    # Kubernetes and etcd then start on a third less CPU, for about 150 MiB more.
    os.environ.setdefault("GOGC", "400")
    # A dozen of them share the cores, and each would spin a thread per core in search of work.
    os.environ.setdefault("GOMAXPROCS", "1")
    _load_authorities_on_demand()
    _wake_less_often()


@contextmanager
def collecting():
    """Every worker imports every test, so it keeps their rewritten bytecode, and never scans them for garbage."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    gc.disable()
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def _wake_less_often():
    """Go polls in sleeps of 20 microseconds. With slack on timers, a server wakes far less often.

    A child inherits the policy and the slack of the thread that starts it. The sandbox's servers get the
    most slack, since a request still wakes them at once.
    """
    if sys.platform != "linux":
        return
    spawn = component.spawn

    def spawn_with_slack(*args, **options):
        _set_slack(20)
        try:
            return spawn(*args, **options)
        finally:
            _set_slack(3)

    component.spawn = spawn_with_slack
    _set_slack(3)
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _set_slack(milliseconds):
    _prctl(_PR_SET_TIMERSLACK, milliseconds * 1_000_000)


def _load_authorities_on_demand():
    """Importing aiohttp parses the system's whole bundle, which is a third of a Python process's start.

    Where the bundle only repeats the directory that it lies in, OpenSSL finds the same authorities by hash.
    """
    paths = ssl.get_default_verify_paths()
    if paths.cafile and paths.capath:
        directory = Path(paths.capath).resolve()
        if Path(paths.cafile).resolve().parent == directory and any(directory.glob("*.0")):
            os.environ |= {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": str(directory)}
