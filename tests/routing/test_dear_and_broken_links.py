from shoal.routing.controller.brief import brief_of, read_brief
from shoal.routing.decision import decide
from shoal.routing.explain import explain, report
from shoal.routing.explain_text import render_many
from shoal.routing.inputs.data_plane import DataPlane
from shoal.topology.costs import costs_of
from shoal.topology.places import Costs
from shoal.topology.weights import plan_weights
from tests.routing.test_decision import service, situation
from tests.topology.test_costs import NOW, topology


def test_a_cost_that_means_never_can_still_be_briefed_and_planned():
    costs = costs_of(topology({"costs": [{"from": "a", "to": "b", "cost": 1e30}]}), NOW)
    dear = situation(1, 6, 5, costs=costs)
    assert read_brief(brief_of(dear).text()).prices() == costs
    for plan in decide(service(), dear).plan, plan_weights(dear.problem("IPv4")):
        assert {to.zone for source, row in plan.weights.items() if source.zone == "a" for to in row} == {
            "a",
            "c",
        }


def test_the_table_of_services_puts_a_detour_in_words():
    cut_off = Costs(broken=frozenset({("a", "b"), ("b", "a"), ("a", "c"), ("c", "a")}))
    plane = DataPlane("always", "kube-proxy follows hints")
    explained = explain(service(), situation(1, 6, 5, costs=cut_off), plane)
    assert "hints: around a broken link" in render_many(report(plane, [explained]), "shop")
