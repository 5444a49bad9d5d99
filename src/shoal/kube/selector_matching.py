"""Whether selectors choose an object, decided here as the API server would."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from shoal.kube.resources import Json, Resource
from shoal.kube.selector_parsing import requirements

_FIELD_TERM = re.compile(r"([^,=!]+)(!=|==|=)((?:\\.|[^,\\])*)")
# Selectable fields that are named otherwise than their path.
_PATHS = {("Job", "status.successful"): "status.succeeded", ("Event", "source"): "source.component"}


def holds(operator: str, values: Sequence[str], value: str | None) -> bool:
    """One requirement on a label, whose `value` is None if the label is absent."""
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        number, bound = int(value or ""), int("".join(values))
    except ValueError:
        return False
    return number > bound if operator == "Gt" else number < bound


def matcher(resource: Resource, labels: str, fields: str) -> Callable[[Json], bool]:
    """The selectors are text that the server has accepted."""
    on_labels = requirements(labels)
    on_fields = [
        (_PATHS.get((resource.kind, path), path), operator != "!=", re.sub(r"\\(.)", r"\1", value))
        for path, operator, value in _FIELD_TERM.findall(fields)
    ]
    # A built-in kind leaves out a field that is false or zero. Custom kinds' groups have a dot, and these have none.
    absent = ("",) if "." in resource.group else ("", "false", "0")

    def matches(obj: Json) -> bool:
        has = obj["metadata"].get("labels") or {}
        return all(
            holds(each["operator"], each.get("values", ()), has.get(each["key"])) for each in on_labels
        ) and all((value in (_texts(obj, path) or absent)) == equal for path, equal, value in on_fields)

    return matches


def _texts(found: Any, path: str) -> tuple[str, ...]:
    for key in path.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return () if found is None else (str(found).lower() if isinstance(found, bool) else str(found),)
