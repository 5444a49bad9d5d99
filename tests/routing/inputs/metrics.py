"""A real Prometheus on loopback, which scrapes the traffic that a test sets."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from shoal.sandbox.component import LOOPBACK
from tests import prometheus
from tests.waiting import eventually

# Over time, so that a scrape which a busy machine makes late leaves no gap.
QUERY = "sum by (namespace, service, zone, node) (last_over_time(traffic[1h]))"
MANUAL = Path(__file__).parents[3] / "docs/reference/routing.md"


class Prometheus(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._traffic, self._marks = {}, 0
        registry = CollectorRegistry()
        registry.register(self)
        exporter, _ = start_http_server(0, LOOPBACK, registry)
        self.callback(exporter.server_close)
        self.callback(exporter.shutdown)
        job = {"job_name": "test", "static_configs": [{"targets": [f"{LOOPBACK}:{exporter.server_port}"]}]}
        rules = re.search(r"```yaml\n(groups:.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        server = self.enter_context(prometheus.Prometheus(directory, [job], rules))
        self.url, self._query = server.url, server.query

    def set(self, namespace, service, amounts, by="zone"):
        """All at once. Returns when Prometheus has them."""
        self._marks += 1
        senders = {((name, "") if by == "zone" else ("", name)): amount for name, amount in amounts.items()}
        changed = {(namespace, service, *sender): amount for sender, amount in senders.items()}
        self._traffic = self._traffic | changed | {("", "", "", ""): self._marks}
        eventually(lambda: self._query(f'last_over_time(traffic{{service=""}}[1h]) == {self._marks}'), 120)

    def collect(self):
        family = GaugeMetricFamily("traffic", "", labels=["namespace", "service", "zone", "node"])
        for labels, amount in self._traffic.items():
            family.add_metric(labels, amount)
        yield family
        # What the manual's recording rule reads. `namespace` and `service` are the caller's own.
        labels = ["namespace", "service", "target_namespace", "target_service", "node"]
        calls, seconds = CounterMetricFamily("client_requests", "", labels=labels), time.monotonic()
        for caller, node in (("cart", "n1"), ("search", "n1"), ("cart", "n2")):
            calls.add_metric(["front", caller, "shop", "web", node], seconds)
        yield calls
