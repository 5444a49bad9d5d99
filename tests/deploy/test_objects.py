"""What the chart renders, as a real API server sees it."""

import yaml

from tests.chart import rendered
from tests.deploy.parts import FOR_POLICIES, every_part


def test_server_accepts_the_objects_of_every_part(plane, namespace):
    objects = rendered(every_part() | FOR_POLICIES)
    for obj in objects:
        obj["metadata"]["namespace"] = namespace
    # A dry run: a stored webhook that names a Service would send the server off this machine.
    flags = ("--dry-run=server", "--server-side", "--force-conflicts", "--warnings-as-errors")
    accepted = plane.kubectl("apply", *flags, "-f", "-", input=yaml.safe_dump_all(objects))
    assert len(accepted.splitlines()) == len(objects)
