"""Services of many slices get a built-in mode, or none."""

import json

from shoal.routing.policy import MARK
from tests.routing.controller.rig import RESYNC_SECONDS, hinted, outcome
from tests.routing.inputs.test_data_plane import config_map, daemon_set
from tests.waiting import eventually

PLANE = {"nodes": 3, "controller_flags": ["--max-endpoints-per-slice=3"]}


def mode_of(service):
    return service.get()["spec"].get("trafficDistribution")


def test_a_pod_change_among_60_slices_costs_at_most_three_times_the_writes(rig, router, record_property):
    def cost():
        """Of a pod that goes, and another that comes."""
        rig.settle(rig.audit_mark(), quiet=RESYNC_SECONDS)
        mark = rig.audit_mark()
        service.remove("node-0")
        service.add("node-0")
        return len(rig.settle(mark))

    service = rig.service(rig.nodes_for(68, 68, 42), {"routing.shoal.dev/enabled": "false"})
    assert len(service.slices()) >= 60
    costs = {"none": cost()}
    for mode, limit in (("PreferClose", "50"), ("Auto", "20")):
        service.patch({"routing.shoal.dev/enabled": None, "routing.shoal.dev/max-overload": limit})
        eventually(lambda mode=mode: router.standing(service) == (mode, "BuiltIn"))
        eventually(
            lambda limit=limit: service.has_hints() and outcome(service.endpoints())[1] <= int(limit) / 100
        )
        eventually(lambda mode=mode: any(f"built-in {mode}" in e["message"] for e in service.all_events()))
        costs[mode] = cost()
        assert 0 < costs[mode] <= 3 * costs["none"]
    record_property("writes", costs)
    assert rig.settle(rig.audit_mark()) == []
    assert "labels" not in service.get()["metadata"]


def test_a_service_moves_between_hints_a_built_in_mode_and_none_without_flapping(rig, router):
    service = rig.service(rig.nodes_for(1, 1, 1))
    eventually(lambda: service.has_hints() and router.standing(service) == ("hints", "Planned"))
    service.add(*rig.nodes_for(3, 3, 3))
    # On the way it may have been uneven, and then it would rightly wait for a reserve.
    service.patch({"routing.shoal.dev/enabled": "false"})
    eventually(lambda: router.standing(service) == ("untouched", "OptedOut"))
    service.patch({"routing.shoal.dev/enabled": None})
    eventually(lambda: mode_of(service) == "PreferClose" and service.has_hints())
    assert "routing.shoal.dev" not in json.dumps(service.slices())

    service.remove("node-2")
    eventually(lambda: mode_of(service) is None and not any(map(hinted, service.endpoints())))
    eventually(lambda: router.standing(service) == ("none", "NoBuiltInFits"))
    assert "over the 20% limit" in eventually(lambda: service.events().get("RoutingNoBuiltInFits"))
    version, mark = service.get()["metadata"]["resourceVersion"], rig.audit_mark()
    service.add("node-2")
    rig.settle(mark)
    assert service.get()["metadata"]["resourceVersion"] == version

    service.patch({"routing.shoal.dev/max-overload": "100"})
    eventually(lambda: router.standing(service) == ("PreferClose", "BuiltIn"))
    service.remove("node-2")
    service.patch({"routing.shoal.dev/max-overload": None})
    eventually(lambda: router.standing(service) == ("none", "NoBuiltInFits"))
    service.patch({"routing.shoal.dev/max-overload": "100"})
    eventually(lambda: "RoutingHeldBack" in service.events())

    service.remove(*(node for _, node in service.pods))
    service.add(*rig.nodes_for(1, 1, 1))
    eventually(lambda: service.has_hints() and MARK not in service.get()["metadata"].get("annotations", {}))


def test_a_mode_that_the_owner_asks_for_too_is_never_taken_back(rig, router):
    rig.stop_all()
    changed, claimed, ours = (rig.service(rig.nodes_for(2, 2, 2)) for _ in range(3))
    router = rig.start()
    eventually(lambda: all(mode_of(each) == "PreferClose" for each in (changed, claimed, ours)))
    changed.patch(trafficDistribution="PreferSameNode")
    manifest = {"metadata": {"name": claimed.name}, "spec": {"trafficDistribution": "PreferClose"}}
    rig.api.apply({"apiVersion": "v1", "kind": "Service", **manifest}, manager="owner")
    claimed.add("node-0", "node-0", "node-0")  # PreferClose would now overload.
    eventually(lambda: router.standing(changed) == router.standing(claimed) == ("untouched", "OwnPolicy"))
    router.stop()
    assert rig.shoal("uninstall").returncode == 0
    assert [mode_of(each) for each in (changed, claimed, ours)] == ["PreferSameNode", "PreferClose", None]
    assert "shoal" not in json.dumps([each.get() for each in (changed, claimed, ours)])
    eventually(lambda: not any(map(hinted, ours.endpoints())))


def test_cilium_gets_a_built_in_mode_for_as_long_as_that_is_safe(rig):
    """No Cilium runs: Shoal knows it by its DaemonSet and ConfigMap."""
    rig.stop_all()
    agent = daemon_set("cilium-agent", "cilium:v1.18.1")
    rig.api.create(agent)
    rig.api.create(config_map("cilium-config", {"enable-service-topology": "true"}))
    try:
        told = {"routing.shoal.dev/demand": "cores"}
        ours = rig.service(rig.nodes_for(1, 1, 1), told)
        own = rig.service(rig.nodes_for(1, 1, 1), told, trafficDistribution="PreferSameNode")
        unknown = rig.service(rig.nodes_for(1, 1, 1), {"routing.shoal.dev/demand": "measured"})
        explained = " ".join(rig.shoal("explain", ours.name).stdout.split())
        assert "Shoal would save 100%" in explained and "No savings" not in explained
        listed = rig.shoal("explain").stdout
        assert "PreferClose: built-in modes only" in listed and "none: no built-in mode fits" in listed
        router = rig.start()
        eventually(lambda: mode_of(ours) == "PreferClose" and ours.has_hints())
        eventually(lambda: router.reading("in_zone", ours, "current") == 1)
        eventually(lambda: router.standing(unknown) == ("none", "NoBuiltInFits"))
        assert "routing.shoal.dev" not in json.dumps(ours.slices() + unknown.slices())

        ours.remove("node-2")
        eventually(lambda: mode_of(ours) == "PreferClose" and len(ours.endpoints()) == 2)
        ours.add("node-0")  # Now the only endpoint in zone b would get 33% too much.
        eventually(lambda: mode_of(ours) is None)
        ours.remove("node-0")
        eventually(lambda: mode_of(ours) == "PreferClose")

        router.stop()
        off = {"data": {"enable-service-topology": "false"}}
        rig.api.patch("configmaps", "cilium-config", off, "kube-system")
        rig.start()
        eventually(lambda: mode_of(ours) is None and MARK not in ours.get()["metadata"]["annotations"])
        assert (mode_of(own), mode_of(unknown)) == ("PreferSameNode", None)
    finally:
        rig.stop_all()
        rig.api.delete("daemonsets", agent["metadata"]["name"], "kube-system")
