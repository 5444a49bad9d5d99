"""Queries a second on one core, beside CoreDNS, and how long a dead cluster's address stays in the answers.

    python -m benchmarks.fleet.dns

Real server processes read a real control plane. CoreDNS serves the same names from a zone file, with one thread.
Each server is held to one core and the client to another. The client keeps 64 queries in flight over UDP and
checks every response. "Per CPU second" divides by the server's own time, which other load disturbs least.
"""

import argparse
import os
import random
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path

from benchmarks.cost.usage import usage
from shoal.fleet.admin import joining, roles
from shoal.fleet.admin.install import init
from shoal.fleet.dns.rate_limit import PUBLIC_RATE
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.link import Link
from shoal.sandbox.sync_client import SyncClient
from tests.fleet.dns.rig import DOMAIN, Balancer, Server, coredns, fleet_service, service_import, source
from tests.waiting import eventually

TARGET_RATE = 3000
TARGET_SECONDS = 15
TTL = 5
IN_FLIGHT = 64
ZONES = ("eu-a", "eu-b", "us-a")
NOERROR, NXDOMAIN = 0, 3


def query(name: str, subnet: bytes = b"") -> bytes:
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"
    option = struct.pack("!3H2B", 8, 4 + len(subnet), 1, 8 * len(subnet), 0) + subnet if subnet else b""
    opt = struct.pack("!BHHIH", 0, 41, 1232, 0, len(option)) + option
    return struct.pack("!6H", 1, 0, 1, 0, 0, 1) + labels + struct.pack("!HH", 1, 1) + opt


def in_new_case(name: str, number: int) -> str:
    """The number's bits as upper and lower case, as a resolver that randomises case would send it."""
    bits = (number >> at & 1 for at in count())
    return "".join(c.upper() if c.isalpha() and next(bits) else c for c in name)


def rate(pid: int, port: int, packets: list[bytes], code: int) -> tuple[float, float]:
    """Queries a second of wall time, and of the server's CPU time. A lost query ends the benchmark."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.connect(("127.0.0.1", port))
        udp.settimeout(10)
        cpu, began = usage([pid]).cpu, time.perf_counter()
        for sent in range(len(packets) + IN_FLIGHT):
            if sent >= IN_FLIGHT:
                response = udp.recv(2000)
                assert response[3] & 15 == code and bool(response[7]) == (code == NOERROR), response
            if sent < len(packets):
                udp.send(packets[sent])
        return len(packets) / (time.perf_counter() - began), len(packets) / (usage([pid]).cpu - cpu)


def loads(names: list[str], size: int, subnets: bool) -> Iterator[tuple[str, list[bytes], int]]:
    rng = random.Random(1)
    yield "one name, repeated", [query(names[0])] * size, NOERROR
    asked = zip(range(size), cycle(names))
    yield (
        "all names, no packet twice",
        [
            query(in_new_case(name, n // len(names)), bytes([10, *rng.randbytes(2)]) if subnets else b"")
            for n, name in asked
        ],
        NOERROR,
    )
    yield "never-repeated names", [query(f"x{n}{names[0]}") for n in range(size)], NXDOMAIN


def flood(server: Server, name: str, size: int) -> float:
    """One client repeats one query to a server with the default rate limit. Returns the queries a second."""
    packet, whole, excess = query(name), 0, 0
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.connect(("127.0.0.1", server.port))
        udp.settimeout(10)
        cpu, began = usage([server.process.pid]).cpu, time.perf_counter()
        for sent in range(size + IN_FLIGHT):
            if sent >= IN_FLIGHT:
                response = udp.recv(2000)
                whole += bool(response[7])
                excess += len(response) - len(packet)
            if sent < size:
                udp.send(packet)
        seconds, cpu = time.perf_counter() - began, usage([server.process.pid]).cpu - cpu
    assert whole <= PUBLIC_RATE * (seconds + 1) + 1
    assert server.metric("rate_limited_total", action="truncated") == size - whole
    print(
        f"{DOMAIN:<17}{'over the rate limit':<27} {size / seconds:7,.0f}/s, {size / cpu:7,.0f} per CPU second; "
        f"{whole:,} whole in {seconds:.1f} s; {1 + excess / size / len(packet):.2f} bytes out for each in"
    )
    return size / seconds


def compare(directory: Path, server: Server, zone: str, records: dict[str, list[str]], size: int) -> float:
    """The lowest of this server's rates."""
    lines = [f"{zone}. {TTL} IN SOA ns.{zone}. hostmaster.{zone}. 1 7200 1800 86400 {TTL}"]
    lines += [f"{name}. {TTL} IN A {address}" for name, addresses in records.items() for address in addresses]
    (directory / "zone").write_text("\n".join(lines) + "\n")
    cores, rates = sorted(os.sched_getaffinity(0)), []
    with coredns(directory, zone, f"file {directory / 'zone'}", env=os.environ | {"GOMAXPROCS": "1"}) as peer:
        contenders = [(server.process.pid, server.port), (peer[0].pid, peer[1])]
        for pid, _ in contenders:
            for thread in Path(f"/proc/{pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), cores[:1])
        os.sched_setaffinity(0, cores[-1:])
        for title, packets, code in loads(list(records), size, zone == DOMAIN):
            ours, theirs = (rate(pid, port, packets, code) for pid, port in contenders)
            rates += ours
            print(
                f"{zone:<17}{title:<27} {ours[0]:7,.0f}/s, {ours[1]:7,.0f} per CPU second; "
                f"CoreDNS {theirs[0]:7,.0f}/s, {theirs[1]:7,.0f}; ratio {ours[1] / theirs[1]:.2f}"
            )
        os.sched_setaffinity(0, cores)
    print(f"{zone:<17}peak memory {usage([server.process.pid]).peak / 2**20:.0f} MiB")
    return min(rates)


def throughput(directory: Path, plane: ControlPlane, api: SyncClient, services: int, size: int) -> float:
    def create(objects: list[dict]) -> None:
        api.each(lambda client, obj: client.create(obj), objects)

    inside = {f"s{n}.shop.svc.clusterset.local": [f"10.96.{n // 250}.{n % 250}"] for n in range(services)}
    create([service_import("shop", name.partition(".")[0], *ips) for name, ips in inside.items()])
    with Server(directory / "log", plane.kubeconfig) as server:
        server.wait_until_ready()
        lowest = compare(directory, server, "clusterset.local", inside, size)
    addresses = [f"192.0.2.{n + 1}" for n in range(len(ZONES))]
    sources = [source(zone, zone=zone, ips=[ip]) for zone, ip in zip(ZONES, addresses, strict=True)]
    create([fleet_service("shop", f"s{n}", *sources) for n in range(services)])
    places = zip(range(4096), cycle(ZONES))
    (directory / "subnets").write_text(
        "".join(f"10.{n // 16}.{n % 16 * 16}.0/20 {z[:2]} {z}\n" for n, z in places)
    )
    flags = (f"--domain={DOMAIN}", "--no-checks", f"--subnets={directory / 'subnets'}")
    # The limiter counts every response, but one client may have them all.
    with Server(directory / "log", plane.kubeconfig, *flags, "--rate-limit=1000000") as server:
        server.wait_until_ready()
        outside = {f"s{n}.shop.{DOMAIN}": addresses for n in range(services)}
        lowest = min(lowest, compare(directory, server, DOMAIN, outside, size))
    with Server(directory / "log", plane.kubeconfig, *flags) as server:
        server.wait_until_ready()
        return min(lowest, flood(server, next(iter(outside)), size))


def dropping(directory: Path, plane: ControlPlane, api: SyncClient, trials: int) -> float:
    """Two members, default settings and no hub. Each trial is a service of its own, with its own phase of checks."""
    longest = 0.0
    with ExitStack() as stack:
        link = stack.enter_context(Link(plane.host, plane.port))
        alive, numbers, groups = stack.enter_context(Balancer("127.0.0.2")), count(), {}
        for death in (Balancer.refuse, Balancer.fall_silent):
            groups[death] = {
                f"d{next(numbers)}": stack.enter_context(Balancer("127.0.0.3")) for _ in range(trials)
            }
            for name, doomed in groups[death].items():
                api.create(fleet_service("shop", name, source("east", alive), source("west", doomed)))
        kubeconfig = plane.kubeconfig_for("dns", ["system:masters"], server=link.url)
        server = stack.enter_context(Server(directory / "log", kubeconfig, f"--domain={DOMAIN}"))
        eventually(lambda: server.metric("balancers", state="up") == 1 + 2 * trials, 60)
        link.cut()
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.connect(("127.0.0.1", server.port))
        udp.settimeout(10)
        for death, group in groups.items():
            died, took = {}, []
            for name, doomed in group.items():
                died[name] = time.monotonic()
                death(doomed)
            while died:
                time.sleep(0.02)
                for name, since in list(died.items()):
                    udp.send(query(f"{name}.shop.{DOMAIN}"))
                    response = udp.recv(2000)
                    assert socket.inet_aton(alive.address) in response and time.monotonic() - since < 60
                    if socket.inet_aton(group[name].address) not in response:
                        took.append(time.monotonic() - died.pop(name))
            how = "refuses" if death is Balancer.refuse else "is silent"
            print(
                f"a balancer that {how}: gone after {min(took):.1f} to {max(took):.1f} s, plus a TTL of {TTL} s"
            )
            longest = max(longest, *took)
    return longest + TTL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--services", type=int, default=1000, help="in each zone")
    parser.add_argument("--queries", type=int, default=100_000, help="of each kind, to each server")
    parser.add_argument("--trials", type=int, default=20, help="of each kind of death")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        ControlPlane(etcd_tls=True) as plane,
        SyncClient(plane.kubeconfig) as api,
    ):
        api.run(init(api.client))
        api.run(joining.install_standard_kinds(api.client))
        api.create(roles.namespace("shop"))
        lowest = throughput(Path(directory), plane, api, arguments.services, arguments.queries)
        longest = dropping(Path(directory), plane, api, arguments.trials)
    verdicts = {
        f"{TARGET_RATE:,} queries a second": lowest >= TARGET_RATE,
        f"{TARGET_SECONDS} s, caches included": longest <= TARGET_SECONDS,
    }
    for target, met in verdicts.items():
        print(f"target of {target}: {'met' if met else 'MISSED'}")
    print(f"load average {os.getloadavg()[0]:.1f}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
