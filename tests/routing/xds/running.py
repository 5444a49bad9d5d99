"""A real `shoal route xds` on a real API server, with the role that its page publishes."""

import json
import os
import queue
import re
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from shoal.process.tether import spawn
from shoal.routing.xds import protos
from shoal.routing.xds.protos import grpc
from shoal.routing.xds.stream_state import Kind
from tests.chart import install_roles
from tests.waiting import eventually

METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources"
REPORTS = "/envoy.service.load_stats.v3.LoadReportingService/StreamLoadStats"
PAGE = Path(__file__).parents[3] / "docs/guides/routing-xds.md"
# gRPC would send its calls to a proxy that the environment names.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


def published(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


class Cluster:
    def __init__(self, plane, directory):
        self.plane, self.directory = plane, directory
        self._serial = count()
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "web"}}, *map(_node, "abc"))
        install_roles(plane, "xds")

    def apply(self, *objects):
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.plane.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=items)

    def resize(self, zone, cores):
        status = json.dumps({"status": {"allocatable": {"cpu": str(cores)}}})
        self.plane.kubectl("patch", "node", f"node-{zone}", "--subresource=status", "-p", status)

    @contextmanager
    def server(self, *flags, link=None, ready=True, cores=True):
        """With `cores`, the demand is given, so that weights do not depend on what earlier tests have called."""
        flags = ("--report-interval", "1s", *(["--demand", "cores"] if cores else []), *flags)
        kubeconfig = self.plane.kubeconfig_for(
            "system:serviceaccount:shoal-system:shoal-xds", server=link and link.url
        )
        log = self.directory / f"xds-{next(self._serial)}.log"
        command = [sys.executable, "-m", "shoal", "route", "xds", "--kubeconfig", kubeconfig, *flags]
        with (
            log.open("wb") as output,
            spawn(
                [*command, "--listen", "0", "--metrics-listen", "0"], stderr=output, env=ENVIRONMENT
            ) as process,
        ):
            try:
                server = Server(process, log)
                if ready:
                    eventually(lambda: server.get("/readyz")[0] == 200, 60)
                yield server
            finally:
                print(log.read_text())
            assert "Traceback" not in server.log


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        found = eventually(
            lambda: re.search(r"/readyz on 127.0.0.1:(\d+)\n.*xDS on 127.0.0.1:(\d+)\n", self.log), 60
        )
        self._http_port, self.port = map(int, found.groups())

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self._http_port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name):
        found = re.search(rf"^shoal_xds_{re.escape(name)} (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0


class Stream:
    """An ADS stream that the test speaks by hand. It never dials what it is told about."""

    def __init__(self, server, zone="", credentials=None, **metadata):
        self.node = {"id": "test", "locality": {"zone": zone}, "metadata": metadata}
        target, options = (
            f"127.0.0.1:{server.port}",
            [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)],
        )
        self._channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self._requests, self._responses = queue.Queue(), queue.Queue()
        self._names, self._nonces = {}, {}
        method = self._channel.stream_stream(
            METHOD, response_deserializer=protos.DiscoveryResponse.FromString
        )
        self._call = method(iter(self._requests.get, None))
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self._channel.close()

    def send(self, data):
        self._requests.put(data)

    def ask(self, kind, *names, **fields):
        self._names[kind.value] = names
        self._request(kind.value, **fields)
        return self

    def receive(self, answer=True, **fields):
        response = self._responses.get(timeout=60)
        if isinstance(response, Exception):
            raise response
        self._nonces[response.type_url] = response.nonce
        if answer:
            self._request(response.type_url, version_info=response.version_info, **fields)
        return response

    def report_stream(self, requests):
        """A stream of load reports on the same connection."""
        return self._channel.stream_stream(REPORTS)(iter(requests))

    def ending(self):
        """The status with which the server ends it."""
        return self._call.code().name, self._call.details()

    def _request(self, url, **fields):
        request = protos.DiscoveryRequest(
            type_url=url,
            resource_names=self._names[url],
            response_nonce=self._nonces.get(url),
            node=self.node,
            **fields,
        )
        self.node = None
        self.send(request.SerializeToString())

    def _read(self):
        try:
            for response in self._call:
                self._responses.put(response)
        except grpc.RpcError as error:
            self._responses.put(error)


class Reporter(Stream):
    """It also reports `rate` calls a second, unless that is None, and keeps the last weights that it was sent."""

    def __init__(self, server, zone, name, rate):
        super().__init__(server, zone)
        self.rate, self.seconds, self._name, self._weights = rate, 1, name, None
        self._closed = threading.Event()
        self.reports = self.report_stream(self._reports(self.node))
        self.ask(Kind.ENDPOINTS, name)

    def __exit__(self, *_):
        self._closed.set()
        super().__exit__()

    def kept(self, zone):
        """The share of its calls that it is told to send there."""
        while self._weights is None or not self._responses.empty():
            self._weights = localities(self.receive())
        first = {each: weight for each, (priority, weight, _) in self._weights.items() if not priority}
        return round(first.get(zone, 0) / (sum(first.values()) or 1), 2)

    def _reports(self, node):
        yield protos.LoadStatsRequest(node=node).SerializeToString()
        while not self._closed.wait(0.6):
            if (rate := self.rate) is not None:
                stats = {
                    "cluster_name": self._name,
                    "upstream_locality_stats": [{"total_issued_requests": rate}],
                    "load_report_interval": {"seconds": self.seconds},
                }
                yield protos.LoadStatsRequest(cluster_stats=[stats]).SerializeToString()


def localities(response):
    """Of a response's only assignment: each zone's priority, weight and number of backends."""
    (resource,) = response.resources
    return {
        each.locality.zone: (each.priority, each.load_balancing_weight.value, len(each.lb_endpoints))
        for each in protos.ClusterLoadAssignment.FromString(resource.value).endpoints
    }


def _node(zone):
    labels = {"topology.kubernetes.io/region": "eu", "topology.kubernetes.io/zone": zone}
    status = {"allocatable": {"cpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": f"node-{zone}", "labels": labels},
        "status": status,
    }
