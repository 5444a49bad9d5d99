"""Giving an object the uids of the copies, where it names the originals. Pure functions.

Only a whole value is replaced, and only where it can be a reference: in a label, a selector, or a field whose name
says uid. Elsewhere a uid names something outside the cluster, such as the volume `pvc-<uid>`, and has to stay.
"""

import re
from collections.abc import Callable
from typing import Any

from shoal.kube.resources import Json

Lookup = Callable[[str], str | None]
"""The uid that the copy has. None if that is not known, or not yet."""

_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAMES_A_UID = re.compile(r"(?:^|[^a-zA-Z])(?:uid|UID)s?$|[a-z]U(?:id|ID)s?$")
_HOLDS_REFERENCES = {"labels", "matchLabels", "matchExpressions", "selector", "uncountedTerminatedPods"}
_OPAQUE = ("data", "binaryData")
_ANCHOR, _SEALS = "shoal.dev/anchor", "shoal.dev/owner-uids"


def translated(obj: Json, lookup: Lookup) -> Json:
    """An owner whose copy is not known is left out, so that no garbage collector looks for it."""

    def new(uid: str) -> str:
        return (lookup(uid) or uid) if _UID.fullmatch(uid) else uid

    def walk(value: Any, refers: bool) -> Any:
        if isinstance(value, dict):
            return {
                key: walk(inner, refers or key in _HOLDS_REFERENCES or bool(_NAMES_A_UID.search(key)))
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [walk(item, refers) for item in value]
        return new(value) if refers and isinstance(value, str) else value

    def fields(tree: Json) -> Json:
        return {
            _UID.sub(lambda uid: new(uid[0]), k) if k[:2] == "k:" else k: fields(v) for k, v in tree.items()
        }

    old = dict(obj["metadata"])
    owners, entries = old.pop("ownerReferences", ()), old.pop("managedFields", ())
    result = {k: v if k in _OPAQUE else walk(v, False) for k, v in (obj | {"metadata": old}).items()}
    metadata = result["metadata"]
    if known := [owner | {"uid": uid} for owner in owners if (uid := lookup(owner["uid"]))]:
        metadata["ownerReferences"] = known
    if entries:
        metadata["managedFields"] = [e | {"fieldsV1": fields(e.get("fieldsV1") or {})} for e in entries]
    annotations = metadata.get("annotations", {})
    if _ANCHOR in annotations:
        annotations[_ANCHOR] = " ".join(map(new, annotations[_ANCHOR].split(" ")))
    if _SEALS in annotations:
        # Children in other namespaces are sealed with the old uids, so those stay.
        seals = old["annotations"][_SEALS].split()
        annotations[_SEALS] = " ".join(dict.fromkeys([*seals, *map(new, seals)]))
    return result
