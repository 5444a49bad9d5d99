"""How fast `shoal doctor` reads an audit log, against jq counting requests by user, and in how much memory.

    python -m benchmarks.doctor.audit [--megabytes 1000]

The lines are a real API server's. A sandbox does some work, and its log is then played again and again, each
time with new audit IDs, times, object names and pods, between the Lease renewals of 1,000 nodes. So the work of
one round shares no object with another's, which is the hard case for the doctor and makes no difference to jq.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from shoal.sandbox.control_plane import ControlPlane
from tests.doctor.faults.healthy import NODES, Healthy
from tests.doctor.faults.plants import plant_all
from tests.processes import descendants

TARGET_RATIO = 5
TARGET_MIB = 200
CLUSTER_NODES = 1000
REQUESTS_A_SECOND = 200
"""Half of them are the nodes' renewals, one every 10 s."""
JQ = 'jq -r .user.username "$0" | sort | uniq -c'
"""The fastest way that we know. jq 1.6 takes several times as long with `reduce`, which `--reduce` adds."""
JQ_REDUCE = """jq -n 'reduce inputs as $event ({}; .[$event.user.username // ""] += 1)' "$0\""""


def record(directory: Path) -> bytes:
    with (
        ControlPlane(audit=True, nodes=NODES, heartbeat="lease", etcd_tls=True) as plane,
        Healthy(plane, directory) as cluster,
    ):
        cluster.start()
        plant_all(cluster)
        return plane.audit_log.read_bytes()


def template(event: dict, suffix: str) -> bytes:
    """The line, with places for its ID, its time, and a suffix to the names of its object and its pod."""
    event = json.loads(json.dumps(event).replace("%", "%%"))
    event |= {"auditID": "%(id)b", "requestReceivedTimestamp": "%(at)b", "stageTimestamp": "%(at)b"}
    target = event.get("objectRef", {})
    if name := target.get("name"):
        target["name"] = name + suffix
        event["requestURI"] = re.sub(f"/{re.escape(name)}(?=[/?]|$)", f"/{name}{suffix}", event["requestURI"])
    for key, value in event["user"].get("extra", {}).items():
        if key.endswith("pod-name"):
            value[0] = suffix[1:] + value[0]
    return msgspec.json.encode(event) + b"\n"


def write_log(real: bytes, path: Path, size: int) -> int:
    """Returns how many requests it holds."""
    events = [json.loads(line) for line in real.split(b"\n")[:-1]]
    by_node = [it for it in events if it["user"].get("username", "").startswith("system:node:")]
    renewal = next(it for it in by_node if it["verb"] == "update")
    node, text = renewal["objectRef"]["name"], json.dumps(renewal)
    renewals = [
        template(
            json.loads(text.replace(node, f"node-{n}")) | {"sourceIPs": [f"10.0.{n // 250}.{n % 250}"]}, ""
        )
        for n in range(CLUSTER_NODES)
    ]
    work = [(template(it, "-%(round)d"), it["auditID"]) for it in events if it not in by_node]
    chance, written, number, requests = random.Random(1), 0, 0, 0
    with path.open("wb") as log:
        while True:
            ids: dict[object, bytes] = {}
            values: dict[bytes, object] = {b"round": number}
            for each in work:
                at = datetime.fromtimestamp(1.78e9 + number / REQUESTS_A_SECOND, UTC)
                values[b"at"] = at.isoformat(timespec="microseconds")[:-6].encode() + b"Z"
                for line, key in (each, (renewals[number // 2 % CLUSTER_NODES], number)):
                    requests += key not in ids
                    values[b"id"] = ids.setdefault(key, chance.randbytes(16).hex("-", -4).encode())
                    written += log.write(line % values)
                    if written >= size:
                        return requests
                number += 2


def measure(command: list[str], output: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB, its children's included."""
    started, peak, done = time.perf_counter(), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.1):
            with suppress(OSError, TypeError):  # One has just ended.
                texts = [
                    Path(f"/proc/{pid}/smaps_rollup").read_text()
                    for pid in {process.pid, *descendants(process.pid)}
                ]
                # Pages that they share count once.
                peak = max(peak, sum(int(re.search(r"^Pss: +(\d+)", text, re.M)[1]) for text in texts))

    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file)
        threading.Thread(target=watch, daemon=True).start()
        _, status, used = os.wait4(process.pid, 0)
    done.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), command
    return time.perf_counter() - started, used.ru_utime + used.ru_stime, max(peak, used.ru_maxrss) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--real", type=Path, help="a sandbox's audit log to take the lines from")
    parser.add_argument("--keep", type=Path, help="where to write the large log, and leave it")
    parser.add_argument("--reduce", action="store_true", help="also time jq's own reduce")
    options = parser.parse_args()
    if not shutil.which("jq"):
        parser.error("jq is not installed")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        log, output = options.keep or directory / "audit.log", directory / "output.json"
        real = options.real.read_bytes() if options.real else record(directory)
        requests = write_log(real, log, options.megabytes * 10**6)
        ours = measure(
            [sys.executable, "-m", "shoal", "doctor", "-o", "json", "--audit-log", str(log)], output
        )
        report = json.loads(output.read_bytes())
        theirs = measure(["sh", "-c", JQ, str(log)], output)
        lines = sum(int(line.split()[0]) for line in output.read_text().splitlines())
        reduced = measure(["sh", "-c", JQ_REDUCE, str(log)], output) if options.reduce else None
    counted = sum(client["requests"] for client in report["clients"])
    assert counted == requests, f"{counted} requests were counted, of {requests}"

    version = subprocess.run(["jq", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(
        f"{options.megabytes:,} MB, {lines:,} lines, {requests:,} requests, {len(report['findings'])} findings"
    )
    print(f"shoal doctor {ours[0]:6.1f} s wall {ours[1]:6.1f} s CPU {ours[2]:5.0f} MiB (target {TARGET_MIB})")
    print(f"{version:12} {theirs[0]:6.1f} s wall {theirs[1]:6.1f} s CPU")
    if reduced:
        print(f"with reduce  {reduced[0]:6.1f} s wall {reduced[1]:6.1f} s CPU")
    wall, cpu = theirs[0] / ours[0], theirs[1] / ours[1]
    print(f"{wall:.1f}x as fast (target {TARGET_RATIO}x), on 1/{cpu:.1f} of the CPU")
    return int(wall < TARGET_RATIO or ours[2] > TARGET_MIB)


if __name__ == "__main__":
    sys.exit(main())
