"""Which Nodes the agents' DaemonSet is meant for, decided as Kubernetes' DaemonSet controller does."""

from collections.abc import Iterable, Mapping

import msgspec

from shoal.kube.resources import Json, Resource
from shoal.kube.selector_matching import holds

DAEMONSETS = Resource("apps", "v1", "daemonsets", "DaemonSet", namespaced=True)
# These say that a Node is unwell, and not that it is meant for other pods.
_CONDITION_TAINTS = "node.kubernetes.io/"
# Such a Node is no machine. A DaemonSet that tolerates every taint gets a pod for it, which never runs.
_VIRTUAL = {"eks.amazonaws.com/compute-type": "fargate", "type": "virtual-kubelet"}

Taint = tuple[str, str, str]
"""A key, a value and an effect."""


class Placement(msgspec.Struct, frozen=True):
    selector: Mapping[str, str]
    terms: list[Json] | None
    tolerations: list[Json]

    @classmethod
    def of(cls, daemonset: Json) -> "Placement":
        pod = daemonset["spec"]["template"]["spec"]
        affinity = pod.get("affinity", {}).get("nodeAffinity", {})
        terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms")
        return cls(pod.get("nodeSelector", {}), terms, pod.get("tolerations", []))

    def wants(self, name: str, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        return (
            self.selector.items() <= labels.items()
            and not any(labels.get(key) == value for key, value in _VIRTUAL.items())
            and (self.terms is None or any(_matches(term, name, labels) for term in self.terms))
            and all(
                any(_tolerates(toleration, key, value, effect) for toleration in self.tolerations)
                for key, value, effect in taints
                if effect != "PreferNoSchedule" and not key.startswith(_CONDITION_TAINTS)
            )
        )


def _matches(term: Json, name: str, labels: Mapping[str, str]) -> bool:
    results = [_holds(it, labels.get(it["key"])) for it in term.get("matchExpressions", ())]
    results += [_holds(it, name) for it in term.get("matchFields", ())]
    return bool(results) and all(results)


def _holds(requirement: Json, value: str | None) -> bool:
    return holds(requirement["operator"], requirement.get("values", ()), value)


def _tolerates(toleration: Json, key: str, value: str, effect: str) -> bool:
    if toleration.get("effect", effect) != effect or toleration.get("key", key) != key:
        return False
    operator, wanted = toleration.get("operator", "Equal"), toleration.get("value", "")
    return operator == "Exists" or (
        value == wanted if operator == "Equal" else holds(operator, [wanted], value)
    )
