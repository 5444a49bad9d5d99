"""Label selectors, matched as Kubernetes matches them."""

from collections.abc import Mapping

from shoal.fleet.workload import Selector
from shoal.kube.selector_matching import holds


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    for key, value in selector.match_labels.items():
        if labels.get(key) != value:
            return False
    terms = selector.match_expressions
    return not terms or all(holds(term.operator, term.values, labels.get(term.key)) for term in terms)
