import random
from itertools import product

import msgspec
import pytest
from hypothesis import given

from shoal.kube.resources import read_meta
from shoal.routing.inputs.demand import by_zone, hold, placed, rounded
from shoal.routing.inputs.nodes import Node, NodePools, read_node
from shoal.routing.inputs.reading import (
    CLIENTS,
    ENABLED,
    MAX_OVERLOAD,
    PREFER,
    TRIALS,
    clients_of,
    preferences_of,
    slice_of,
)
from shoal.routing.situation import Preferences
from shoal.topology.places import Place
from tests.properties import examples, sequences
from tests.routing.inputs.objects import node

TAINTED = [{"key": "dedicated", "effect": "NoSchedule"}]
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
A, B, C = (Place(zone=name) for name in "abc")


def roll_of(nodes):
    pools = NodePools()
    for each in nodes:
        pools.change(None, each)
    return pools


def census(*nodes, regions=None):
    raws = map(msgspec.json.encode, nodes)
    return roll_of(read_node("rack", read_meta(raw), raw) for raw in raws).census(regions or {})


def test_only_cores_that_can_run_workloads_are_demand_though_auto_counts_more():
    found = census(
        node("a", "a", "7500m"),
        node("b", "b", taints=[{"key": "spot", "effect": "PreferNoSchedule"}]),
        node("c", "c"),
        node("gpu", "c", 960, taints=TAINTED),
        node("cordoned", "c", unschedulable=True),
        node("unready", "c", ready=False),
        node("master", "c", labels=CONTROL_PLANE),
    )
    assert by_zone(found.cores) == {"a": 7.5, "b": 8, "c": 8}
    assert found.auto_cores == {"a": 7.5, "b": 8, "c": 976}


@pytest.mark.parametrize("how", [{"taints": TAINTED}, {"labels": CONTROL_PLANE}])
@pytest.mark.parametrize("strays", [0, 1])
def test_where_nearly_every_node_is_set_aside_they_all_count(how, strays):
    master = node("master", "a", labels=CONTROL_PLANE, taints=TAINTED)
    found = census(master, *(node(zone, zone, **how) for zone in "abc"), *[node("stray", "a", 2)] * strays)
    assert by_zone(found.cores) == {"a": 8 + 2 * strays, "b": 8, "c": 8}


def test_there_is_demand_even_if_no_node_is_ready_or_has_cores():
    assert by_zone(census(node("a", "a", 0, ready=False), node("b", "b", 0, ready=False)).cores) == {
        "a": 1,
        "b": 1,
    }


@examples(6)
@given(
    sequences(product(["", "eu"], "abc", "12"), 60),
    sequences(product(range(20), (None, 0, 4, 8), (False, False, True)), 60),
)
def test_a_roll_that_follows_changes_counts_as_a_new_one_does(places, changes):
    pools, nodes = NodePools(), {}
    for place, (number, cores, tainted) in zip(places, changes, strict=True):
        name = f"n{number}"
        new = None if cores is None else Node(Place(*place, name), cores, tainted=tainted)
        pools.change(nodes.pop(name, None), new)
        nodes |= {name: new} if new else {}
        found = pools.census({})
        assert found == roll_of(nodes.values()).census({}) and found.places.keys() == nodes.keys()
        assert by_zone(found.zone_cores) == by_zone(found.cores)


def test_a_node_without_a_zone_is_still_demand_but_stops_auto():
    found = census(node("a", "a"), node("b", "b"), node("x", ""))
    assert by_zone(found.cores) == {"a": 8, "b": 8, "": 8}
    assert found.auto_cores == {}


def test_a_zone_lies_in_one_region_and_a_declared_one_wins():
    nodes = node("a1", "a", labels={"topology.kubernetes.io/region": "eu"}), node("a2", "a"), node("b", "b")
    assert {place[:2] for place in census(*nodes).cores} == {("eu", "a"), ("", "b")}
    assert census(*nodes, regions={"a": "us", "z": "us"}).regions == {"a": "us", "b": ""}


def test_a_zones_traffic_is_spread_over_its_parts_by_their_cores():
    found = census(node("a1", "a", 6, labels={"rack": "1"}), node("a2", "a", 2, labels={"rack": "2"}))
    assert placed({A: 8, B: 1}, found, by_node=False) == {Place("", "a", "1"): 6, Place("", "a", "2"): 2}
    assert placed({Place(node="a2"): 5}, found, by_node=True) == {Place("", "a", "2", "a2"): 5}
    assert placed({A: 1, B: 8}, found, by_node=False) == {}


def test_rounding_keeps_simple_ratios_and_every_sender():
    assert rounded({A: 1000.2, B: 999.7, C: 1000}) == dict.fromkeys((A, B, C), 1 / 3)
    assert rounded({A: 3, B: 1, C: 0}) == {A: 0.75, B: 0.25}
    assert rounded({A: 1e9, B: 1})[B] == pytest.approx(1e-9, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_noise_changes_nothing_and_a_drift_is_never_far_behind(seed):
    rng = random.Random(seed)
    truth = {Place(zone=str(n)): rng.uniform(1, 10) for n in range(rng.randint(2, 9))}
    held = first = hold(None, truth, same_places=False)
    for _ in range(100):
        noisy = {place: each * rng.uniform(0.97, 1.03) for place, each in truth.items()}
        assert hold(held, noisy | {C: rng.choice([0, 0.01])}, same_places=False) is first
    for _ in range(100):
        truth[Place(zone="0")] *= 1.02
        held = hold(held, truth, same_places=False)
        assert sum(held.values()) == pytest.approx(1)
        for place, each in truth.items():
            assert abs(held[place] - each / sum(truth.values())) <= 0.015 + 0.05 * held[place]


def preferences(annotations):
    return preferences_of({"metadata": {"annotations": annotations}})


def test_annotations_are_read_as_people_write_them():
    written = {ENABLED: "False ", PREFER: "Node", MAX_OVERLOAD: " 30 %", CLIENTS: "app=web\n"}
    assert preferences(written) == Preferences(opted_out=True, prefer_node=True, limit=0.3, clients="app=web")
    assert preferences({ENABLED: "off"}).opted_out


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *((MAX_OVERLOAD, text) for text in ("", "-1", "nan", "1e9", "10001", "9" * 5000)),
        *((CLIENTS, text) for text in ("", "/", "a=b&watch=1", "../x/app=web", "a in (", "a=b," * 1000)),
        (PREFER, "rack"),
        (TRIALS, "always"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_annotation_is_ignored_with_one_short_line(key, text):
    found = preferences({key: text})
    assert found == Preferences(errors=found.errors)
    assert [key in line and len(line) < 200 for line in found.errors] == [True]


@pytest.mark.parametrize(
    ("text", "namespace", "selector"),
    [
        ("tier!=db, app=web", "own", "app in (web),tier notin (db)"),
        ("shop/app=web", "shop", "app in (web)"),
        ("shop/", "shop", ""),
        ("app.kubernetes.io/name=web", "own", "app.kubernetes.io/name in (web)"),
        ("shop/app.kubernetes.io/name=web", "shop", "app.kubernetes.io/name in (web)"),
        ("/acme/role=web", "own", "acme/role in (web)"),
    ],
)
def test_a_namespace_is_told_from_a_labels_prefix(text, namespace, selector):
    assert clients_of(text, "own") == (namespace, selector)


def test_a_slice_is_read_as_kube_proxy_reads_it():
    endpoints = [
        {"addresses": ["10.0.0.1", "10.0.0.9"], "nodeName": "n", "conditions": {}},
        {
            "addresses": ["10.0.0.2"],
            "zone": "b",
            "conditions": {"ready": False},
            "hints": {"forZones": [{"name": "a"}]},
        },
    ]
    known = Place("eu", "a", "r1", "n")
    first, second = slice_of({"endpoints": endpoints, "ports": None}, {"n": known}).endpoints
    assert (first.address, first.place, first.ready) == ("10.0.0.1", known, True)
    assert (second.place, second.ready, second.zones) == (B, False, ("a",))
