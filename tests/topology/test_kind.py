"""To write the definition again after a change to the class: python -m tests.topology.test_kind"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
import yaml

import shoal
from shoal.errors import ShoalError
from shoal.manifests.crds import crds
from shoal.topology.costs import costs_of
from shoal.topology.kind import TOPOLOGIES, Topology, TopologyStatus
from tests.chart import TOPOLOGY_CRD as CRD

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def definition():
    operator = shoal.Operator("topology")

    @operator.reconcile(Topology)
    async def topology(obj, ctx): ...

    (crd,) = msgspec.json.decode(msgspec.json.encode(crds(operator)))
    return "# Generated from shoal.topology.kind.Topology.\n" + yaml.safe_dump(crd, sort_keys=False)


def test_published_definition_is_current():
    assert CRD.read_text() == definition(), __doc__
    assert yaml.safe_load(definition())["metadata"]["name"] == str(TOPOLOGIES)


def test_status_is_given_only_until_it_expires():
    status = TopologyStatus(valid_until=NOW)
    topology = Topology(metadata=shoal.ObjectMeta(), status=status)
    assert topology.measured(NOW - timedelta(seconds=1)) is status
    assert topology.measured(NOW) is None
    assert Topology(metadata=shoal.ObjectMeta()).measured(NOW) is None
    assert Topology(metadata=shoal.ObjectMeta(), status=TopologyStatus()).measured(NOW) is None


def test_server_takes_the_documented_example_and_refuses_a_negative_cost(plane):
    plane.kubectl("apply", "-f", str(CRD))
    plane.kubectl("wait", "--for=condition=Established", "-f", str(CRD))
    example = (
        (Path(__file__).parents[2] / "docs/reference/topology.md")
        .read_text()
        .split("```yaml\n")[1]
        .split("```")[0]
    )
    example = example.replace("name: cluster", "name: example")
    dry_run = ("create", "--dry-run=server", "-o", "json", "-f", "-")
    topology = msgspec.json.decode(plane.kubectl(*dry_run, input=example), type=Topology)
    assert costs_of(topology, NOW).zones["eu-b", "eu-a"] == 1
    with pytest.raises(ShoalError, match="greater than or equal to 0"):
        plane.kubectl(*dry_run, input=example.replace("cost: 1}", "cost: -1}"))


if __name__ == "__main__":
    CRD.write_text(definition())
