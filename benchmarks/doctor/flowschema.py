"""A well-behaved client's latency under a flood, before and after the FlowSchema that `shoal doctor` prints.

    python -m benchmarks.doctor.flowschema

The API server has its default limits. One service account lists every ConfigMap, unpaged, on many connections.
Another reads one ConfigMap twenty times a second. The doctor reads the audit log of the first flood, and what it
prints is applied as it is.
"""

import argparse
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager

from shoal.doctor.flowschema import level_name
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from tests.doctor.faults.caller import Caller, level_uids
from tests.doctor.faults.healthy import NAMESPACE, Accounts, account
from tests.doctor.faults.plants import config_map
from tests.doctor.rig import report
from tests.waiting import eventually

ALL = "/api/v1/configmaps"
ONE = f"/api/v1/namespaces/{NAMESPACE}/configmaps/c0"


@contextmanager
def flooding(noisy: Caller, connections: int) -> Iterator[Counter[int]]:
    answers, done = Counter[int](), threading.Event()

    def flood() -> None:
        with closing(noisy.connect()) as connection:
            while not done.is_set():
                status, _ = noisy.get(ALL, connection)
                answers[status] += 1
                if status == 429:
                    done.wait(1)  # As Retry-After asks, and as client-go does.

    threads = [threading.Thread(target=flood) for _ in range(connections)]
    for thread in threads:
        thread.start()
    try:
        eventually(lambda: not connections or answers[200] >= 10, 120)
        answers.clear()
        yield answers
    finally:
        done.set()
        for thread in threads:
            thread.join()


def measure(name: str, good: Caller, noisy: Caller, connections: int, seconds: float) -> float:
    latencies, failed = [], 0
    with flooding(noisy, connections) as answers, closing(good.connect()) as connection:
        end = time.perf_counter() + seconds
        while (started := time.perf_counter()) < end or len(latencies) < 2:
            failed += good.get(ONE, connection)[0] != 200
            latencies.append((time.perf_counter() - started) * 1000)
            time.sleep(0.05)
        flood = f"flood: {answers[200]} served, {answers[429]} rejected"
    median, slow = statistics.median(latencies), statistics.quantiles(latencies, n=20, method="inclusive")[-1]
    print(
        f"{name:10} median {median:7.1f} ms  p95 {slow:7.1f} ms  {len(latencies)} reads, {failed} failed; {flood}"
    )
    return median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--objects", type=int, default=2000)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    with ControlPlane(audit=True, etcd_tls=True) as plane, SyncClient(plane.kubeconfig, NAMESPACE) as api:
        accounts = Accounts(plane, api)
        data = {"data": {f"key-{n}": "x" * 40 for n in range(20)}}
        api.each(lambda client, n: client.create(config_map(name=f"c{n}") | data), range(options.objects))
        good, noisy = Caller(accounts, "good"), Caller(accounts, "noisy")
        # Flow control charges a list by the number of objects, which the server counts about once a minute.
        counted = f'apiserver_storage_objects{{resource="configmaps"}} {options.objects // 1000}'
        eventually(
            lambda: options.objects < 1000 or counted in plane.kubectl("get", "--raw", "/metrics"),
            180,
            interval=3,
        )

        measure("no flood", good, noisy, 0, options.seconds / 4)
        set_up = plane.audit_log.stat().st_size
        before = measure("flood", good, noisy, options.connections, options.seconds)
        flood_log = plane.directory / "flood.log"
        flood_log.write_bytes(plane.audit_log.read_bytes()[set_up:])
        findings = report("--audit-log", flood_log)["findings"]
        assert findings[0]["user"] == account("noisy"), findings[0]["summary"]
        plane.kubectl("apply", "-f", "-", input=findings[0]["manifest"])
        level = level_uids(plane)[level_name(account("noisy"))]
        eventually(lambda: noisy.get(ONE)[1] == level)
        after = measure("contained", good, noisy, options.connections, options.seconds)
    print(f"the FlowSchema made the median {before / after:.1f}x shorter")
    return int(after >= before)


if __name__ == "__main__":
    sys.exit(main())
