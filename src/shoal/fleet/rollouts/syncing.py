"""Leaves what an undo writes with the tool that applies the Workload, such as Argo CD or Flux. Pure.

An apply removes only the fields that its tool is on record for. An override that an undo brought back would
otherwise outlast every sync, in a Workload that the tool shows as equal to Git.
"""

from contextlib import suppress

import msgspec

from shoal.fleet.agent.manifests import dig
from shoal.fleet.packaging.authorship import LAST_APPLIED
from shoal.kube.resources import Json

_UNDONE = ("manifests", "overrides", "secrets")


def note_as_applied(workload: Json) -> None:
    """For a client-side apply, which removes a list that its annotation has, whatever is in the list."""
    annotations = workload["metadata"]["annotations"]
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        last = msgspec.json.decode(annotations[LAST_APPLIED], type=dict)
        last["spec"] = {field: [] for field in _UNDONE if field in workload["spec"]} | last["spec"]
        annotations[LAST_APPLIED] = msgspec.json.encode(last).decode()


def appliers_of(workload: Json) -> list[Json]:
    """The managedFields of those that apply its manifests on the server."""
    return [
        each
        for each in workload["metadata"].get("managedFields", ())
        if each["operation"] == "Apply" and dig(each, "fieldsV1", "f:spec", "f:manifests") is not None
    ]


def handed_back(written: Json, appliers: list[Json]) -> list[Json]:
    """Its managedFields, in which the appliers alone have the lists that an undo writes."""
    lists: Json = {f"f:{field}": {} for field in _UNDONE if field in written["spec"]}
    applying = {_identity(each): each for each in appliers}
    # The server has dropped an applier that was left with no field.
    entries = applying | {_identity(each): each for each in written["metadata"]["managedFields"]}
    result = []
    for identity, entry in entries.items():
        fields = dict(entry.get("fieldsV1") or {})
        spec = {name: inner for name, inner in fields.pop("f:spec", {}).items() if name not in lists}
        spec |= lists if identity in applying else {}
        result.append(entry | {"fieldsV1": fields | ({"f:spec": spec} if spec else {})})
    return result


def _identity(entry: Json) -> tuple[object, ...]:
    return tuple(map(entry.get, ("manager", "operation", "apiVersion", "subresource")))
