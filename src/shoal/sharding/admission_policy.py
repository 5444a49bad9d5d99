"""`bucket_by` in CEL, so that the API server stamps objects as it admits them and the sharder need not.

The policy only saves a write. Whatever it misses or fails on is left to the sharder.
"""

import json
import re

from shoal.kube.client import Query
from shoal.kube.resources import Json, Resource
from shoal.kube.selector_parsing import namespace_selector, selector_object
from shoal.sharding.buckets import ALPHABET, BUCKETS, MIX, PRIME, WEIGHTS, Key

_NAMESPACE = "(has(request.namespace) ? request.namespace : '')"
_FIELD_TERM = re.compile(r"metadata\.(name|namespace)(==|!=|=)([^\\]*)")


def stamping_policy(
    name: str,
    label: str,
    primaries: Query,
    namespaces: tuple[str, ...],
    version: str,
    by: Key = "name",
) -> list[Json]:
    """A MutatingAdmissionPolicy that sets `label` on `primaries` in those namespaces, and its binding."""
    resource = primaries.resource
    rule = {
        "apiGroups": [resource.group],
        "apiVersions": ["*"],
        "resources": [resource.plural],
        "operations": ["CREATE", "UPDATE"],
    }
    constraints: Json = {"resourceRules": [rule]}
    if namespaces and resource.namespaced:
        constraints["namespaceSelector"] = namespace_selector("In", namespaces)
    if primaries.labels:
        constraints["objectSelector"] = selector_object(primaries.labels, widen=True)
    conditions = {}
    if by == "name" or not resource.namespaced:
        # With generateName there is no name yet.
        conditions["named"] = "has(object.metadata.name) && object.metadata.name != ''"
    if fields := _field_condition(resource, primaries.fields):
        conditions["fields"] = fields
    spec = {
        "failurePolicy": "Ignore",
        # A later webhook may replace the labels, or add the one that the selector asks for.
        "reinvocationPolicy": "IfNeeded",
        "matchConstraints": constraints,
        "matchConditions": _named(conditions),
        "variables": _named(_hash(_key(resource, by))),
        # An apply configuration would fail on objects with duplicate list keys, which are legal.
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _patch(label)}}],
    }
    return [
        {
            "apiVersion": f"admissionregistration.k8s.io/{version}",
            "kind": kind,
            "metadata": {"name": name},
            "spec": body,
        }
        for kind, body in (
            ("MutatingAdmissionPolicy", spec),
            ("MutatingAdmissionPolicyBinding", {"policyName": name}),
        )
    ]


def _key(resource: Resource, by: Key) -> str:
    if by == "name":
        return f"{_namespace(resource)} + '/' + object.metadata.name"
    return f"{_NAMESPACE if resource.namespaced else 'object.metadata.name'} + '/'"


def _hash(key: str) -> dict[str, str]:
    # indexOf gives -1 for a character outside the alphabet, whose code is 1. No product exceeds 2**62.
    term = f"({json.dumps(ALPHABET)}.indexOf(c) + 2) * variables.weights[i % {len(WEIGHTS)}]"
    return {
        "key": f"string({key})",
        "weights": json.dumps(WEIGHTS),
        "total": f"variables.key.split('').transformList(i, c, {term}).sum() % {PRIME}",
        "mixed": f"(variables.total * variables.total + {MIX[0]}) % {PRIME}",
        "bucket": f"string((variables.mixed * variables.mixed + {MIX[1]}) % {PRIME} % {BUCKETS})",
    }


def _namespace(resource: Resource) -> str:
    # A request for a Namespace is in that namespace. For other cluster-scoped kinds the field is absent.
    return _NAMESPACE if resource.namespaced else "''"


def _patch(label: str) -> str:
    pointer = "/metadata/labels/" + label.replace("/", "~1")
    return (
        "(has(object.metadata.labels) ? [] : [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}])"
        f" + [JSONPatch{{op: 'add', path: '{pointer}', value: variables.bucket}}]"
    )


def _field_condition(resource: Resource, fields: str) -> str:
    """Only the two fields that every kind has. What the others mean is private to each kind."""
    subjects = {"name": "request.name", "namespace": _namespace(resource)}
    matches = (_FIELD_TERM.fullmatch(term) for term in re.split(r"(?<!\\),", fields))
    return " && ".join(
        f"{subjects[m[1]]} {'!=' if m[2] == '!=' else '=='} {json.dumps(m[3], ensure_ascii=False)}"
        for m in matches
        if m
    )


def _named(expressions: dict[str, str]) -> list[Json]:
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]
