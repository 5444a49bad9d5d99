"""Which fields of a running object pass to the fleet when it is adopted, and what then changes. Pure.

A deployer is a field manager that the manifest replaces: it set a field that the manifest sets, or it left a
deployment tool's mark. Its fields that the manifest lacks are removed. Other managers keep theirs.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import msgspec

from shoal.fleet.agent.manifests import Ref, dig
from shoal.fleet.agent.sharing import RESOURCE_POLICY, is_secret
from shoal.fleet.assignment import Difference
from shoal.kube.managed_fields import member_at
from shoal.kube.resources import Json

_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
_MARKS = {
    ("annotations", "kubectl.kubernetes.io/last-applied-configuration"): "kubectl",
    ("annotations", "meta.helm.sh/release-name"): "Helm",
    ("annotations", "meta.helm.sh/release-namespace"): "Helm",
    ("labels", "app.kubernetes.io/managed-by"): "",
    ("annotations", "argocd.argoproj.io/tracking-id"): "Argo CD",
    ("annotations", "argocd.argoproj.io/installation-id"): "Argo CD",
    ("labels", "kustomize.toolkit.fluxcd.io/name"): "Flux",
    ("labels", "kustomize.toolkit.fluxcd.io/namespace"): "Flux",
    ("labels", "helm.toolkit.fluxcd.io/name"): "Flux",
    ("labels", "helm.toolkit.fluxcd.io/namespace"): "Flux",
}
"""What a tool writes to claim an object, and that tool's name. Removing a mark counts as no change."""
_RESTARTED = "kubectl.kubernetes.io/restartedAt"
_OWN_PREFIX = "fleet.shoal.dev/"
_VALUE_LENGTH = 120


class Managers(msgspec.Struct):
    """An object's field managers, divided."""

    own: Json
    """The fleet's entry, with the manifest's fields."""
    others: list[Json]
    """The entries that stay."""
    surplus: Json
    """The deployers' fields that neither the manifest nor another manager has."""


def divide(ref: Ref, live: Json, applied: Json, manager: str) -> Managers:
    """`applied` is the server's answer to a dry run of the manifest, by `manager`."""
    after = applied["metadata"]["managedFields"]
    own = next(each for each in after if (each["manager"], each["operation"]) == (manager, "Apply"))
    # For an object with no managers, the server makes one up at the first apply.
    before = live["metadata"].get("managedFields") or [each for each in after if each is not own]
    deployers = [each for each in before if _is_deployer(each, own["fieldsV1"])]
    others = [each for each in before if each not in deployers]
    surplus = _union(each.get("fieldsV1") or {} for each in deployers)
    if is_secret(ref):
        # The fleet delivers only a Secret's type and data, so the files say nothing of the rest.
        surplus = {name: inner for name, inner in surplus.items() if name == "f:data"}
    marks: list[Json] = [{"f:metadata": {f"f:{field}": {f"f:{key}": {}}}} for field, key in _MARKS]
    staying = [each.get("fieldsV1") or {} for each in others]
    staying.append({"f:metadata": {"f:annotations": {f"f:{RESOURCE_POLICY}": {}}}})  # It protects data.
    if dig(live, "spec", "template", "metadata", "annotations", _RESTARTED):
        # Argo CD, or a `kubectl replace` of an export, makes a deployer its manager.
        staying.append({"f:spec": {"f:template": {"f:metadata": {"f:annotations": {f"f:{_RESTARTED}": {}}}}}})
    surplus = _without(_union([surplus, *marks]), _union([own["fieldsV1"], *staying]))
    surplus.pop("f:status", None)
    for name in ("f:finalizers", "f:ownerReferences"):
        surplus.get("f:metadata", {}).pop(name, None)
    return Managers(own, others, surplus)


def stripped(value: Any, fields: Json) -> Any:
    """`value` without the surplus `fields`. An empty set of fields stands for the whole member."""
    for name, inner in fields.items():
        if (found := member_at(name, value)) is None:
            continue
        rest = [stripped(found, inner)] if inner else []
        if isinstance(value, dict):
            value = value | {name[2:]: rest[0]} if rest else {k: v for k, v in value.items() if k != name[2:]}
        else:
            value = [kept for item in value for kept in (rest if item is found else [item])]
    return value


def entries_after(managers: Managers, applied: Json, result: Json) -> list[Json]:
    """The managedFields with which the next apply gives `result`.

    The fleet inherits only the surplus that `result` really lacks. The rest are the server's defaults, which
    then have no manager, as in an object that the fleet made.
    """
    fields = _union([managers.own["fieldsV1"], _differing(managers.surplus, applied, result)])
    return [*managers.others, managers.own | {"fieldsV1": fields}]


def differences(ref: Ref, live: Json, result: Json) -> list[Difference]:
    return list(_compare("", _content(live), _content(result), hidden=is_secret(ref)))


def restarts(ref: Ref, live: Json, result: Json) -> bool:
    path = ("spec",) if ref.is_task and not ref.is_job else ("spec", "template")
    return bool(dig(live, *path) != dig(result, *path))


def lost_keys(ref: Ref, live: Json, result: Json) -> list[str]:
    """A Secret's values that would be gone. A chart makes up a new password each time that it is rendered."""
    before, after = ((each.get("data") or {}) if is_secret(ref) else {} for each in (live, result))
    return [key for key, value in before.items() if value and after.get(key) != value]


def tools_of(live: Json) -> list[str]:
    tools = {tool for (field, key), tool in _MARKS.items() if dig(live, "metadata", field, key)}
    if any(each["manager"].startswith("argocd") for each in live["metadata"].get("managedFields", ())):
        tools.add("Argo CD")  # Before version 3 it tracks objects by a label that charts set too.
    return sorted(tools - {""})


def foreign_fields(managers: Managers) -> list[str]:
    """What others set outside the metadata. It stays here, and no other member gets it."""
    theirs = _union(
        each.get("fieldsV1") or {}
        for each in managers.others
        if not each.get("subresource") and each["manager"] not in _CONTROL_PLANE
    )
    content = {name: inner for name, inner in theirs.items() if name not in ("f:metadata", "f:status")}
    return list(_paths("", content, managers.own["fieldsV1"]))


def _is_deployer(entry: Json, wanted: Json) -> bool:
    if entry.get("subresource") or entry["manager"] in _CONTROL_PLANE:
        return False
    fields = entry.get("fieldsV1") or {}
    marked = any(dig(fields, "f:metadata", f"f:{field}", f"f:{key}") is not None for field, key in _MARKS)
    return marked or _overlap(fields, wanted)


def _overlap(one: Json, other: Json) -> bool:
    if not one and not other:
        return True
    return any(_overlap(inner, other[name]) for name, inner in one.items() if name != "." and name in other)


def _union(sets: Iterable[Json]) -> Json:
    def both(one: Json, other: Json) -> Json:
        return one | {name: both(one.get(name, {}), inner) for name, inner in other.items()}

    return reduce(both, sets, {})


def _without(fields: Json, kept: Json) -> Json:
    """As in the server, a member goes whole unless someone keeps a field inside it."""
    rest: Json = {}
    for name, inner in fields.items():
        if name not in kept and name != ".":
            rest[name] = {}
        elif name != "." and (below := _without(inner, kept[name])):
            rest[name] = below
    return rest


def _differing(fields: Json, one: Any, other: Any) -> Json:
    return {
        name: _differing(inner, member_at(name, one), member_at(name, other))
        for name, inner in fields.items()
        if member_at(name, one) != member_at(name, other)
    }


def _paths(path: str, fields: Json, own: Json) -> Iterator[str]:
    """Of the `fields` that `own` lacks. A list's item stands for all that is in it."""
    for name, inner in fields.items():
        if name == ".":
            continue
        step = f".{name[2:]}"
        if not name.startswith("f:"):
            key = msgspec.json.decode(name[2:])
            step = f"[{next(iter(key.values())) if isinstance(key, dict) else key}]"
        if name in own or (name.startswith("f:") and inner.keys() - {"."}):
            yield from _paths(path + step, inner, own.get(name, {}))
        else:
            yield (path + step).lstrip(".")


def _content(obj: Json) -> Json:
    metadata: Json = {
        field: {
            key: value
            for key, value in (obj["metadata"].get(field) or {}).items()
            if (field, key) not in _MARKS and not key.startswith(_OWN_PREFIX)
        }
        for field in ("labels", "annotations")
    }
    metadata["finalizers"] = obj["metadata"].get("finalizers")
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def _compare(path: str, old: Any, new: Any, hidden: bool) -> Iterator[Difference]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        for key in {**(old or {}), **(new or {})}:
            yield from _compare(f"{path}.{key}" if path else key, dig(old, key), dig(new, key), hidden)
    elif (before := _named(old)) is not None and (after := _named(new)) is not None and (old or new):
        for name in before | after:
            if name in before and name in after:
                yield from _compare(f"{path}[{name}]", before[name], after[name], hidden)
            else:
                yield Difference(f"{path}[{name}]", _text(before.get(name)), _text(after.get(name)))
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield Difference(f"the order of {path}", _text(list(before)), _text(list(after)))
    elif hidden:
        yield Difference(path, "" if old is None else "***", "" if new is None else "*** (new)")
    else:
        yield Difference(path, *_excerpts(old, new))


def _named(items: Any) -> Json | None:
    if not isinstance(items, list | None) or not all(isinstance(dig(i, "name"), str) for i in items or ()):
        return None
    named = {item["name"]: item for item in items or ()}
    return named if len(named) == len(items or ()) else None


def _excerpts(old: Any, new: Any) -> tuple[str, str]:
    """Long values are shown from shortly before where they part."""
    one, other = ("" if value is None else msgspec.json.encode(value).decode() for value in (old, new))
    same = next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    same = min(len(one), len(other)) if same is None else same
    if same > _VALUE_LENGTH // 2:
        one, other = (f"...{text[same - 20 :]}" for text in (one, other))
    return _cut(one), _cut(other)


def _text(value: Any) -> str:
    return "" if value is None else _cut(msgspec.json.encode(value).decode())


def _cut(text: str) -> str:
    return text if len(text) <= _VALUE_LENGTH else f"{text[:_VALUE_LENGTH]}..."
