import signal

import pytest

from shoal.sandbox.component import free_port
from tests.manual.reader import Reader


def interrupt(process):
    process.send_signal(signal.SIGINT)
    process.wait(60)


@pytest.mark.timeout(480)
def test_traffic_stays_in_its_zone_as_written(tmp_path):
    with Reader("start/routing.md", tmp_path) as reader:
        reader.follow(until="shoal route uninstall")
        interrupt(reader.running[-1])
        reader.follow()


def test_the_xds_server_starts_as_written(plane, tmp_path):
    """tests/routing/xds calls through it with the page's bootstrap."""
    plane.ca.issue_server(["localhost"]).write(tmp_path, "tls")
    (tmp_path / "ca.crt").write_bytes(plane.ca.certificate)
    ports = {"18000": free_port(), "18001": free_port()}
    with Reader("guides/routing-xds.md", tmp_path, {"KUBECONFIG": plane.kubeconfig}, ports) as reader:
        reader.follow(until="--tls-cert")
        interrupt(reader.running[-1])
        reader.follow()
