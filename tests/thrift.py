"""What makes the suite quicker, and changes nothing that it checks."""

import os
import ssl
from pathlib import Path

# The files that take minutes. Started last, one of them would keep a single worker busy long after the rest.
_SLOW = (
    "fleet/whole/test_losses.py",
    "sharding/test_replicas.py",
    "cli/test_chaos.py",
    "manifests/test_running.py",
    "fleet/services/test_fleet.py",
    "sharding/test_faults.py",
    "doctor/test_live.py",
    "runtime/test_reconciling.py",
    "mesh/test_network.py",
    "doctor/split/test_etcd.py",
    "doctor/test_versions.py",
    "cli/test_demo.py",
    "sharding/test_simulation.py",
    "sandbox/test_control_plane.py",
    "sandbox/test_pytest_plugin.py",
    "runtime/test_admission.py",
    "sharding/test_modes.py",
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


def _load_authorities_on_demand():
    """Importing aiohttp parses the system's whole bundle, which is a third of a Python process's start.

    Where the bundle only repeats the directory that it lies in, OpenSSL finds the same authorities by hash.
    """
    paths = ssl.get_default_verify_paths()
    if paths.cafile and paths.capath:
        directory = Path(paths.capath).resolve()
        if Path(paths.cafile).resolve().parent == directory and any(directory.glob("*.0")):
            os.environ |= {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": str(directory)}
