"""From a label selector's text to the object that admission configurations take."""

import re

from shoal.errors import InputError
from shoal.kube.resources import Json
from shoal.kube.selectors import selector_text

_KEY = r"(?P<key>[^\s!=<>(),]+)"
_TERMS = (
    re.compile(rf"(?P<op>!?)\s*{_KEY}"),
    re.compile(rf"{_KEY}\s*(?P<op>==|!=|=)\s*(?P<values>[^\s!=(),]*)"),
    re.compile(rf"{_KEY}\s*(?P<op>[<>])\s*(?P<values>\d+)"),
    re.compile(rf"{_KEY}\s+(?P<op>in|notin)\s*\((?P<values>[^()]*)\)"),
)
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


def requirements(text: str) -> list[Json]:
    expressions = []
    for term in re.split(r",(?![^()]*\))", text) if text.strip() else ():
        match = next(filter(None, (form.fullmatch(term.strip()) for form in _TERMS)), None)
        if match is None:
            raise _unusable(term.strip())
        expression: Json = {"key": match["key"], "operator": _OPERATORS[match["op"]]}
        if (values := match.groupdict().get("values")) is not None:
            expression["values"] = [value.strip() for value in values.split(",")]
        expressions.append(expression)
    return expressions


def _unusable(term: str) -> InputError:
    return InputError(f"cannot use {term!r} in a label selector: use =, !=, in, notin or !")


def selector_object(text: str, *, widen: bool = False) -> Json:
    """A LabelSelector. It cannot compare numbers: with `widen`, `size>3` only asks that the label exist."""
    expressions = requirements(text)
    for each in expressions:
        if sign := {"Gt": ">", "Lt": "<"}.get(each["operator"]):
            bound = each.pop("values")[0]
            if not widen:
                raise _unusable(f"{each['key']}{sign}{bound}")
            each["operator"] = "Exists"
    selector = {"matchExpressions": expressions} if expressions else {}
    selector_text(selector)  # Refuses keys and values that are not legal.
    return selector


def namespace_selector(operator: str, names: tuple[str, ...]) -> Json:
    """Selects namespaces that are `In` or `NotIn` these, by the label that the server gives each."""
    term = {"key": "kubernetes.io/metadata.name", "operator": operator, "values": list(names)}
    return {"matchExpressions": [term]}
