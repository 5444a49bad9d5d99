"""Settings that make the suite's thousand processes cheaper, and change nothing that they do."""

import os
import ssl
from pathlib import Path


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
