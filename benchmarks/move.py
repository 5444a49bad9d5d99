"""How long a namespace move refuses writes, and the memory that it needs.

    python -m benchmarks.move
    python -m benchmarks.move --objects 100000 --idle

Two real control planes, with their controller managers, stand behind a real gateway. A namespace of mixed kinds
moves while a writer, a reader and two replicas of an operator use it through the gateway. The run fails if an
acknowledged write is missing, a list shows an object twice or not at all, a finalizer runs, or the audit logs show
a deletion. With --idle there are only small objects, and no clients or controllers.
"""

import argparse
import tempfile
from pathlib import Path

from shoal.sandbox.sync_client import SyncClient
from tests.gateway.busy_move import BusyNamespace, Moved, fill, move
from tests.gateway.rig import Rig

SMALL = [(50, "v1", "ConfigMap", {}), (25, "v1", "Secret", {}), (25, "v1", "ServiceAccount", {})]


def describe(moved: Moved) -> None:
    print(f"moved {sum(moved.report['counts'].values()):,} objects of {len(moved.report['counts'])} kinds")
    print(f"took {moved.seconds:.0f} s, and at most {moved.peak_mib:.0f} MiB")
    print(
        f"writes were refused for {moved.report['refusedSeconds']:.1f} s, by the command's count", flush=True
    )


def idle(directory: Path, objects: int) -> None:
    with Rig(directory, ("home", "east"), follow=True) as rig:
        rig.gateway.ok("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
        with SyncClient(rig.planes["home"].kubeconfig, "shop") as api:
            fill(api, objects, SMALL)
        describe(move(rig, "shop", directory))


def busy(directory: Path, objects: int, leases_move: bool) -> None:
    with (
        Rig(directory, ("home", "east"), follow=True, audit=True, controllers=True) as rig,
        BusyNamespace(rig, directory, objects, patience=900) as namespace,
    ):
        for endpoint in (rig.gateway, *rig.direct.values()):
            endpoint.patience = 300
        namespace.start(leases_move)
        print("the operator has made its children; moving", flush=True)
        describe(namespace.move())
        writes = namespace.writes
        print(f"the writer had no write acknowledged for {writes.longest_refusal:.1f} s", flush=True)
        print(f"the operator had caught up {namespace.check():.0f} s after the move")
        print(f"all {len(writes.acknowledged):,} acknowledged writes are on the target")
        print(
            f"all {namespace.lists:,} lists showed their object once; nothing was deleted, and no finalizer ran"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--objects", type=int, default=10_000)
    parser.add_argument("--idle", action="store_true")
    parser.add_argument(
        "--leases-stay", action="store_true", help="install the operator in another namespace"
    )
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if flags.idle:
            idle(Path(directory), flags.objects)
        else:
            busy(Path(directory), flags.objects, not flags.leases_stay)


if __name__ == "__main__":
    main()
