"""A fleet whose members each have a network namespace, where their agent runs and their pods answer."""

import json
import re
import socket
import threading
import uuid
from collections import Counter
from contextlib import suppress

from shoal.fleet import names as fleet_names
from shoal.fleet.services import names
from shoal.kube.errors import NotFound
from shoal.kube.resources import SERVICES, SLICES
from shoal.sandbox.nodes.layout import node_address
from tests.fleet.commands import deployment, manifest
from tests.fleet.whole.user import MEMBERS, becomes
from tests.proxies import kube_proxy

PORT = 8080
HTTP = {"name": "http", "port": 80, "targetPort": PORT}
WRITES = {"create", "update", "patch", "delete"}


class Site:
    """One server answers for every address of the member's pod range, with the address that was dialled."""

    def __init__(self, network, fleet, name):
        self.plane, self.pods = fleet.members[name], fleet.pod_range(name)
        self.host = network.host(node_address(256 * MEMBERS.index(name)))
        self.host.relay(self.plane.port)
        self.host.relay(fleet.hub.port)
        self.host.ip(f"route add local {self.pods} dev lo")
        network.router.ip(f"route add {self.pods} via {self.host.address} dev h{self.host.pid} onlink")
        listener = network.enter_context(
            self.host.call(lambda: socket.create_server(("", PORT), backlog=4096))
        )
        network.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    @staticmethod
    def _serve(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    connection.sendall(connection.getsockname()[0].encode())

    def address(self, number):
        """High in the range, where the simulated nodes put no pod."""
        a, b, c, _ = self.pods.split(".")
        return f"{a}.{b}.{int(c) + 8 + number // 250}.{number % 250 + 1}"

    def start_kube_proxy(self):
        kube_proxy(self.host, self.plane, "node-0")

    def reaches(self, web, addresses, port=80, name=r"\w*"):
        """Once kube-proxy has its rules, connections to the clusterset IP land on all of these and no others."""
        rule = rf"goto endpoint-\w+-{web.namespace}/{names.derived_name(web.name)}/tcp/{name}__([\d.]+)/"
        becomes(lambda: set(re.findall(rule, self.host.run("nft", "list", "ruleset"))), addresses)
        (ip,) = web.imported(MEMBERS[0])["spec"]["ips"]

        def once():
            with socket.create_connection((ip, port), timeout=30) as connection:
                return connection.recv(64).decode()

        assert self.host.call(lambda: {once() for _ in range(200)}) == addresses


class Web:
    """One service, in a namespace of its own."""

    name = "web"

    def __init__(self, admin, sites, members=MEMBERS):
        self.admin, self.sites, self.namespace = admin, sites, f"shop-{uuid.uuid4().hex[:8]}"
        self.key = names.service_key(self.namespace, self.name)
        for member in members:
            admin.members[member].create(manifest("Namespace", self.namespace))

    def apply(self, member, *manifests):
        for each in manifests:
            each["metadata"]["namespace"] = self.namespace
            self.admin.members[member].apply(each, manager="test")

    def patch(self, member, kind, patch, name="web", **options):
        return self.admin.members[member].patch(kind, name, patch, self.namespace, **options)

    def delete(self, member, kind, name="web"):
        with suppress(NotFound):
            self.admin.members[member].delete(kind, name, self.namespace)

    def list(self, member, kind, **query):
        return self.admin.members[member].list(kind, self.namespace, **query)

    def run(self, member, replicas, **spec):
        """Real pods, behind an exported Service."""
        self.apply(member, deployment(replicas=replicas))
        self.export(member, selector={"app": "web"}, **spec)

    def export(self, member, annotations=None, exported=None, **spec):
        self.apply(member, manifest("Service", "web", spec={"ports": [HTTP]} | spec))
        self.apply(member, service_export(annotations) | ({"spec": exported} if exported else {}))

    def slice(self, member, numbers, name="web-1", ports=(("http", PORT),)):
        """Endpoints without pods. A number stands for an address of the member's. Returns the addresses."""
        addresses = [self.sites[member].address(n) if isinstance(n, int) else n for n in numbers]
        endpoints = [{"addresses": [a], "hostname": f"web-{n}"} for n, a in enumerate(addresses)]
        fields = {"ports": [{"name": name, "port": port} for name, port in ports], "endpoints": endpoints}
        labels = {"labels": {names.LOCAL_SERVICE_NAME: "web"}}
        self.apply(
            member,
            manifest("EndpointSlice", name, "discovery.k8s.io/v1", labels, addressType="IPv4", **fields),
        )
        return set(addresses)

    def own(self, member, count):
        """The addresses of the member's own Service, once it has that many."""
        becomes(lambda: len(self.ready(member, f"{names.LOCAL_SERVICE_NAME}=web")), count)
        return self.ready(member, f"{names.LOCAL_SERVICE_NAME}=web")

    def ready(self, member, labels, port=None):
        return {
            endpoint["addresses"][0]
            for each in self.list(member, SLICES, labels=labels)
            if port is None or port in [p["name"] for p in each["ports"]]
            for endpoint in each["endpoints"] or ()
            if endpoint["conditions"].get("ready", True)
        }

    def whole(self, member):
        return self.ready(member, f"{names.SERVICE_NAME}=web")

    def used(self, member, port=None):
        return self.ready(member, f"{names.LOCAL_SERVICE_NAME}={names.derived_name('web')}", port)

    def made(self, member):
        kinds = (names.SERVICE_IMPORTS, SERVICES, SLICES)
        return [each for kind in kinds for each in self.list(member, kind, labels=names.IMPORT)]

    def imported(self, member):
        found = self.list(member, names.SERVICE_IMPORTS)
        assert found, f"{member} has no ServiceImport"
        return found[0]

    def exporters(self, member):
        return [each["cluster"] for each in self.imported(member).get("status", {}).get("clusters", ())]

    def conditions(self, member, kind=names.SERVICE_EXPORTS):
        found = [c for each in self.list(member, kind) for c in each.get("status", {}).get("conditions", ())]
        return {each["type"]: each for each in found}

    def await_condition(self, member, type, status, reason, kind=names.SERVICE_EXPORTS):
        def said():
            condition = self.conditions(member, kind).get(type, {})
            return condition.get("status"), condition.get("reason")

        becomes(said, (status, reason))
        return self.conditions(member, kind)[type]["message"]

    def on_hub(self, kind):
        return [each for each in self.admin.hub.list(kind) if each["metadata"]["name"].startswith(self.key)]

    def sources(self, field):
        found = [s for each in self.on_hub(names.FLEET_SERVICES) for s in each["spec"].get("sources", ())]
        return {source["cluster"]: source.get(field) for source in found}


def service_export(annotations=None, version=names.SERVICE_EXPORTS.version):
    return manifest(
        "ServiceExport", "web", f"{names.MCS_GROUP}/{version}", {"annotations": annotations or {}}
    )


class Writes:
    """What the fleet's own processes have asked each API server to write about one namespace, from now on."""

    def __init__(self, fleet, namespace):
        planes = {"hub": fleet.hub, **fleet.members}
        self._namespace = namespace
        self._logs = {
            name: (plane.audit_log, plane.audit_log.stat().st_size) for name, plane in planes.items()
        }

    def _events(self):
        for name, (log, start) in self._logs.items():
            with log.open("rb") as file:
                file.seek(start)
                lines = [line for line in file if b"shoal/fleet" in line and line.endswith(b"\n")]
            for event in map(json.loads, lines):
                if event["verb"] in WRITES:
                    yield name, event["verb"], event["objectRef"]

    def counts(self):
        return Counter(
            (name, verb, target["resource"])
            for name, verb, target in self._events()
            if self._namespace in f"{target.get('namespace')}/{target.get('name')}"
            or target["resource"] == "observations"
        )

    def heartbeats(self, members=MEMBERS):
        """The fewest of any member."""
        beats = Counter(
            t["namespace"] for _, _, t in self._events() if t.get("name") == fleet_names.HEARTBEAT
        )
        return min(beats[fleet_names.member_namespace(name)] for name in members)
