"""Real Prometheus evaluates the rules on series that one install cannot produce."""

import pytest
import yaml

from shoal.mesh.collector.metrics import verdict_metrics
from tests.chart import rendered
from tests.mesh.test_judge import Mesh
from tests.mesh.test_kinds import Checking, leave
from tests.prometheus import Prometheus
from tests.waiting import eventually


def alerts(directory, series, least=1, **values):
    """`series` are names, labels and values. They are recorded in the alerts' group, and so before those run."""
    (rule,) = rendered({"monitoring": {"alerts": {"enabled": True, **values}}})
    group = rule["spec"]["groups"][0]
    group["rules"][:0] = [{"record": name, "labels": labels, "expr": str(n)} for name, labels, n in series]
    with Prometheus(directory, [], yaml.safe_dump({"groups": [group]})) as prometheus:
        return eventually(lambda: len(found := prometheus.api("alerts")["alerts"]) >= least and found, 120)


@pytest.mark.parametrize(("writer", "speaker"), [("few", "few"), (None, "most")])
def test_the_writer_names_the_fault_and_else_the_collector_that_hears_most(tmp_path, writer, speaker):
    series = []
    for name, agents in ("few", 3), ("most", 9):
        own = {"instance": name}
        series += [
            ("shoal_mesh_writer", own, int(name == writer)),
            ("shoal_mesh_agents_reporting", own, agents),
            ("shoal_mesh_fault_age_seconds", own | {"symptom": "loss", "where": name}, 60),
        ]
    assert [each["labels"]["where"] for each in alerts(tmp_path, series)] == [speaker]


def test_an_operator_does_not_hide_its_namesake_in_another_namespace(tmp_path):
    held = {"test": 256, "live": 100}
    series = [("shoal_buckets_owned", {"operator": "sites", "namespace": name}, held[name]) for name in held]
    (alert,) = alerts(tmp_path, series)
    assert alert["annotations"]["description"].endswith("shoal shards sites -n live")


def test_a_missing_agent_and_a_failing_check_fire(tmp_path):
    mesh = Mesh(6, racks=0)
    mesh.amend = Checking(lambda node: node == "n2", "me_service")
    leave(mesh, "n1")
    mesh.run(30)
    samples = [sample for family in verdict_metrics(mesh.verdict) for sample in family.samples]
    series = [(it.name, it.labels | {"instance": "only"}, float(it.value)) for it in samples]
    found = alerts(tmp_path, series, **{"for": "0s"})
    assert {(each["state"], each["annotations"]["summary"]) for each in found} == {
        ("firing", "The mesh finds no_agent at node n1."),
        ("firing", "The mesh finds check:me_service at node n2."),
    }


def test_a_workload_gets_one_alert_whatever_its_reasons_and_a_halted_rollout_only_its_own(tmp_path):
    def about(workload, **labels):
        return {"namespace": "shop", "workload": workload, **labels}

    series = [
        ("shoal_fleet_workload_not_ready", about("web", reason="NotReady"), 1),
        ("shoal_fleet_workload_not_ready", about("web", reason="Rejected"), 1),
        ("shoal_fleet_workload_not_ready", about("api", reason="RolloutWaiting"), 1),
        ("shoal_fleet_rollout_waiting", about("api", zone="eu-a"), 1),
    ]
    (rule,) = rendered({"monitoring": {"alerts": {"enabled": True}}})
    assert [each["for"] for each in rule["spec"]["groups"][0]["rules"][-2:]] == ["15m", "15m"]
    found = alerts(tmp_path, series, least=2, workloadFor="0s")
    assert sorted(each["annotations"]["summary"] for each in found) == [
        "The Workload shop/web is not Ready.",
        "The rollout of shop/api has halted in eu-a.",
    ]
