"""What going back keeps of the present Workload."""

import pytest

from shoal.fleet.dividing import DIVIDE
from shoal.fleet.rollouts.history import Entry
from shoal.fleet.rollouts.undo import restored
from tests.fleet.commands import deployment, manifest, workload


def sizes(spec):
    """By part, as the hub reads them."""
    parts = [each for each in spec["manifests"] if each["kind"] == "Deployment"]
    counts = {each["metadata"]["name"]: each["spec"]["replicas"] for each in parts}
    return counts | ({parts[0]["metadata"]["name"]: spec["replicas"]} if "replicas" in spec else {})


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ([deployment("web", 1), deployment("api", 1)], {"web": 20, "api": 5}),
        ([deployment("api", 1), deployment("web", 1)], {"web": 20, "api": 5}),
        ([deployment("api", 1)], {"api": 5}),
        ([deployment("old", 2), deployment("web", 1)], {"old": 2, "web": 20}),
        ([deployment("renamed", 2), deployment("api", 1)], {"renamed": 20, "api": 5}),
        ([manifest("ConfigMap", "only")], {}),
    ],
)
def test_each_part_keeps_its_present_size(before, expected):
    live = workload(replicas=20, manifests=[deployment("web", 3), deployment("api", 5)])
    live["metadata"]["namespace"] = "shop"
    assert sizes(restored(live, Entry(1, None, "", False, False, before, [], []))["spec"]) == expected


def test_a_divided_custom_object_keeps_its_size_at_its_own_path():
    def pool(size, image):
        marked = {"annotations": {DIVIDE: ".spec.size"}}
        return manifest("Pool", "p", "example.com/v1", marked, spec={"size": size, "image": image})

    live = workload(manifests=[deployment(), pool(9, "new")])
    live["metadata"]["namespace"] = "shop"
    target = Entry(1, None, "", False, False, [deployment(), pool(2, "old")], [], [])
    assert restored(live, target)["spec"]["manifests"][1] == pool(9, "old")
