"""An object's `managedFields`: who set which field. Pure functions."""

from functools import lru_cache
from typing import Any

import msgspec

from shoal.kube.resources import Json, Resource

_MAPS = ("f:data", "f:binaryData", "f:labels", "f:annotations")


class ManagedFieldsEntry(msgspec.Struct, rename={"name": "manager", "fields": "fieldsV1"}, gc=False):
    name: str = ""
    operation: str = ""
    subresource: str = ""
    time: str = ""
    fields: msgspec.Raw = msgspec.Raw(b"{}")


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    managed_fields: list[ManagedFieldsEntry] | None = None


class _Head(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_head = msgspec.json.Decoder(_Head).decode
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_managers = msgspec.json.Decoder(list[ManagedFieldsEntry] | None).decode
_encode_into = msgspec.json.Encoder().encode_into
_buffer = bytearray()


def managers(raw: bytes | msgspec.Raw) -> list[ManagedFieldsEntry]:
    """The managedFields entries of the object itself, and not of its status or scale."""
    return [m for m in _decode_head(raw).metadata.managed_fields or () if not m.subresource]


@lru_cache(maxsize=256)
def _shared(value: bytes) -> bytes:
    """Children of one template have the same managed fields, so they can share one copy."""
    return value


def split_managed(resource: Resource, raw: bytes | msgspec.Raw, applied: bool) -> tuple[bytes, bytes]:
    """An object without its managedFields, and if `applied`, the fields of each server-side applier by name."""
    parts: dict[str, object] = _split(raw)  # type: ignore[assignment]
    metadata = parts["metadata"] = _split(parts["metadata"])  # type: ignore[arg-type]
    managed = metadata.pop("managedFields", None)
    if "kind" not in parts:  # The items of a built-in kind's list do not say.
        parts = {"kind": resource.kind, "apiVersion": resource.api_version} | parts
    _encode_into(parts, _buffer)
    fields = b""
    if applied and managed:
        appliers = (
            m for m in _decode_managers(managed) or () if m.operation == "Apply" and not m.subresource
        )
        fields = _shared(msgspec.json.encode({m.name: m.fields for m in appliers}))
    return bytes(_buffer), fields


def dropped_fields(fields: Json, intent: Any) -> Json:
    """The part of an applier's `fields` that its next `intent` no longer has."""
    dropped = {}
    for name, inner in fields.items():
        if name == ".":
            continue
        value = member_at(name, intent)
        if value is None:
            dropped[name] = inner | {".": {}}
        elif below := dropped_fields(inner, value):
            dropped[name] = below
    return dropped


def member_at(name: str, parent: Any) -> Any:
    """What one name in a set of fields stands for in `parent`, or None."""
    form, _, text = name.partition(":")
    if form == "f":
        return parent.get(text) if isinstance(parent, dict) else None
    identity = msgspec.json.decode(text)
    for item in parent if isinstance(parent, list) else ():
        # A key that the item leaves out has been defaulted, as a port's protocol is.
        keyed = form == "k" and isinstance(item, dict)
        if all(item.get(k, v) == v for k, v in identity.items()) if keyed else item == identity:
            return item
    return None


def without_fields(fields: Json, dropped: Json, whole: bool = False) -> Json:
    """Another manager's `fields`, less what `dropped_fields` gave. `whole` says that their parent is dropped."""
    kept = {}
    for name, inner in fields.items():
        if name not in dropped:
            if not (whole and name == "."):
                kept[name] = inner
            continue
        gone = whole or "." in dropped[name]
        rest = without_fields(inner, dropped[name], gone)
        # Drop a struct whole, with the defaults that the server added: half a probe is not valid.
        shared = rest != inner or not inner or name.startswith("k:")
        if gone and shared and not _is_collection(name, inner):
            continue
        if rest or not (gone or inner):
            kept[name] = rest
    return kept


def _is_collection(name: str, fields: Json) -> bool:
    """Whether its members stand alone. Without the schema, only these maps can be told from a struct."""
    return name in _MAPS or any(member.startswith(("k:", "v:")) for member in fields)
