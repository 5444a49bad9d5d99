"""The controller learns where callers are, from the sandbox's metrics.k8s.io.

Each pod's CPU follows from the hints on its slices. benchmarks/routing/over_time.py uses real connections.
"""

import asyncio
import json
import threading
import time
from contextlib import contextmanager

import pytest

from shoal.errors import ShoalError
from shoal.kube.client import Query
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Store, decoded
from shoal.kube.resources import SLICES
from shoal.routing.controller.brief import BRIEF
from shoal.routing.inputs.reading import TRIALS
from shoal.routing.policy import LEARNED, annotations_of
from shoal.sandbox.metrics_api import CPU, MetricsApi
from tests.routing.controller.rig import ZONES, outcome, reached
from tests.waiting import eventually

PLANE = {"nodes": 3, "controller_flags": ["--max-endpoints-per-slice=12"]}
EVEN, ONLY_A, ONLY_B = dict.fromkeys(ZONES, 1), {"zone-a": 1}, {"zone-b": 1}
WITHIN = 0.2 + 1e-6


@contextmanager
def calling(rig, metrics, callers, cores):
    """Yields the highest overload that each Service has had. Its requests take one core, or what `cores` gives."""
    slices, worst, stopped = {}, dict.fromkeys(callers, 0.0), threading.Event()
    store = Store(decoded, lambda key, _, new: slices.update({key: new}))
    watching = asyncio.run_coroutine_threadsafe(
        Informer(rig.api.client, Query(SLICES, "default"), store).run(), rig.api.loop
    )

    def call():
        last = time.monotonic()
        while not stopped.wait(0.02):
            seconds, last = time.monotonic() - last, time.monotonic()
            for service, demand in list(callers.items()):
                own = (each for key, each in list(slices.items()) if each and service.name in key)
                if endpoints := [e for each in own for e in each["endpoints"] or ()]:
                    worst[service] = max(worst[service], outcome(endpoints, demand)[1])
                    for zone, amount in demand.items():
                        for each in (pool := reached(endpoints, zone)):
                            share = cores.get(service, 1) * amount / sum(demand.values()) / len(pool)
                            metrics.spend("default", each["targetRef"]["name"], seconds * share)

    (thread := threading.Thread(target=call)).start()
    try:
        yield worst
    finally:
        stopped.set()
        thread.join()
        watching.cancel()


def source(router, service):
    samples = (s for s in router.metrics().samples if s.name == "shoal_route_demand_info")
    return next((s.labels["source"] for s in samples if s.labels["service"] == service.name), None)


def safe_anywhere(service):
    return all(outcome(service.endpoints(), {zone: 1})[1] <= WITHIN for zone in ZONES)


def local(service):
    return outcome(service.endpoints())[0] == pytest.approx(1)


def written(service):
    """Not the hints: Kubernetes rewrites a slice a second after each step, and drops them if no webhook runs then."""
    notes = (annotations_of(each) for each in service.slices())
    return service.get(), [(each.get(BRIEF), each.get(LEARNED)) for each in notes]


def test_routing_follows_the_load_and_never_overloads_on_a_guess(rig):
    even, lone, moving = (rig.service(rig.nodes_for(2, 2, 2)) for _ in range(3))
    big = rig.service(rig.nodes_for(6, 6, 6))
    quiet, small = (rig.service([], {TRIALS: "off-peak"}) for _ in range(2))
    for service in (quiet, small):
        service.add(*rig.nodes_for(1, 1, 1), cpu="1")
    for service in (even, lone, moving, big, quiet, small):
        for number, (pod, _) in enumerate(service.pods):
            rig.api.patch("pods", pod, {"metadata": {"annotations": {CPU: f"{20 + number % 3}m"}}})

    router = rig.start("--load-interval", "500ms", demand="measured")
    eventually(lambda: router.standing(even) == ("hints", "SafeAnywhere") and even.has_hints())
    eventually(lambda: router.standing(quiet) == ("none", "CallersUnknown"))
    eventually(lambda: router.standing(big) == ("none", "NoBuiltInFits"))
    eventually(lambda: router.metrics().total("shoal_route_load_readable") == 0)
    assert safe_anywhere(even) and outcome(even.endpoints())[0] == pytest.approx(0.4)

    callers = {even: EVEN, lone: ONLY_A, moving: EVEN, big: EVEN, quiet: ONLY_A, small: EVEN}
    usual, rush = {quiet: 0.06, small: 0.6}, {quiet: 0.9, small: 1.5}
    cores, tried, began = dict(usual), set(), time.monotonic()

    def are_tried_after_a_rush():
        tried.update(each for each in usual if '"borne"' in str(written(each)))
        for each in usual:
            cores[each] = (rush if each not in tried and (time.monotonic() - began) % 40 > 22 else usual)[
                each
            ]
        return tried == usual.keys()

    with MetricsApi(rig.plane, resolution=0.5) as metrics, calling(rig, metrics, callers, cores) as worst:
        eventually(are_tried_after_a_rush, 240)
        eventually(
            lambda: all(map(local, (even, moving, big, quiet, small))) and source(router, lone) == "load", 240
        )
        router.stop()
        assert "within the 50% limit" in small.events()["RoutingMeasuring"]
        assert max(worst[each] for each in (even, lone, moving, big, small)) <= WITHIN
        assert "kind: PodMetrics" in rig.plane.kubectl(
            "get", "--raw", "/apis/metrics.k8s.io/v1beta1/pods"
        ).replace('"', "")
        with pytest.raises(ShoalError, match="forbidden"):
            nobody = rig.plane.kubeconfig_for("nobody")
            rig.plane.kubectl("get", "--raw", "/apis/metrics.k8s.io/v1beta1/pods", kubeconfig=nobody)

        # Another replica carries on from what is stored. Its longer interval forgives a stalled machine.
        before = {service: written(service) for service in callers}
        router = rig.start("--load-interval", "1500ms", demand="measured")
        labels = {"namespace": "default", "service": even.name}.items()
        eventually(
            lambda: any(
                s.name == "shoal_route_measured_overload_ratio" and labels <= s.labels.items()
                for s in router.metrics().samples
            ),
            60,
        )
        assert {service: written(service) for service in before} == before
        eventually(lambda: all(map(local, (even, moving, big, quiet, small))) and lone.has_hints())
        assert router.standing(big) == ("PreferClose", "BuiltIn") and source(router, big) == "load"
        assert router.reading("worst_overload", even, "current") == pytest.approx(2)
        report = json.loads(rig.shoal("explain", "-n", "default", "-o", "json").stdout)
        found = {each["name"]: each for each in report["services"]}
        assert found[lone.name]["demandBasis"] == "measured" and found[lone.name]["demand"]["zone-a"] > 0.9
        assert found[quiet.name]["limit"] == 2
        assert (found[small.name]["limit"], found[small.name]["demandBasis"]) == (0.2, "measured")

        callers[moving] = ONLY_B
        eventually(lambda: "RoutingRetreat" in moving.events() and safe_anywhere(moving), 60)
        metrics.frozen = True
        eventually(lambda: all(map(safe_anywhere, (even, big, quiet, small))), 90)
        assert "have stopped" in eventually(lambda: even.events().get("RoutingRetreat"))
    assert "Traceback" not in router.log and "forbidden" not in router.log.lower()
    router.stop()
    assert rig.shoal("uninstall").returncode == 0
    assert LEARNED not in json.dumps([rig.api.list("services"), rig.api.list("endpointslices")])
