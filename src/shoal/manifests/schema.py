"""The structural schema of a typed class.

Whatever the schema admits the class must be able to decode. So an optional field is not `nullable`: the
server drops a null there, and the class reads the absence as None.
"""

import re
from typing import Any

import msgspec
from msgspec import inspect as types

from shoal.kube.models.codec import encodable
from shoal.kube.models.pydantic_v2 import is_pydantic
from shoal.kube.resources import Json
from shoal.manifests.descriptions import class_description, field_descriptions
from shoal.manifests.schema_parts import ANYTHING, BY_TYPE, TEXT_FORMS, check_pattern, choice, unfit
from shoal.runtime.api.kinds import Condition, to_json

# Condition's docstring is for the authors of operators, and a CRD is read by their users.
_CONDITION = "One aspect of the object's current state, such as whether it is ready."
_PLAIN: dict[type, Json] = {
    types.AnyType: ANYTHING,
    types.RawType: ANYTHING,
    types.BoolType: {"type": "boolean"},
    types.BytesType: {"type": "string", "format": "byte"},
    types.ByteArrayType: {"type": "string", "format": "byte"},
    types.DateTimeType: {"type": "string", "format": "date-time"},
    types.DateType: {"type": "string", "format": "date"},
    types.UUIDType: {"type": "string", "format": "uuid"},
    types.TimeType: TEXT_FORMS["time"],
    types.TimeDeltaType: TEXT_FORMS["timedelta"],
    types.DecimalType: TEXT_FORMS["decimal"],
}
_Record = types.StructType | types.DataclassType | types.TypedDictType


def schema_of(cls: type) -> Json:
    # The server owns these three, and allows a definition to say nothing more about them.
    given = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    if is_pydantic(cls):
        schema = _model(cls, cls.__name__, (), skip=tuple(given))
    else:
        root = types.type_info(cls)
        assert isinstance(root, types.StructType)
        fields = tuple(field for field in root.fields if field.encode_name not in given)
        schema = _record(root, fields, cls.__name__, ())
    return schema | {"properties": given | schema.get("properties", {})}


def _model(cls: Any, path: str, within: tuple[type, ...], skip: tuple[str, ...] = ()) -> Json:
    from shoal.manifests.pydantic_schema import model_schema

    if cls in within:
        raise unfit(path, f"{cls.__name__} contains itself", "Type this field as dict[str, Any]")
    return model_schema(
        cls, path, lambda inner, at: _schema(types.type_info(inner), at, (*within, cls)), skip
    )


def _schema(kind: types.Type, path: str, within: tuple[type, ...]) -> Json:
    """Sets `nullable` wherever None is allowed. `_field` removes it where a missing field means None too."""
    if type(kind) in _PLAIN:
        return dict(_PLAIN[type(kind)])
    match kind:
        case types.Metadata():
            extra = dict(kind.extra_json_schema or {})
            if examples := extra.pop("examples", None):
                extra["example"] = examples[0]
            return _schema(kind.type, path, within) | extra
        case types.IntType() | types.FloatType():
            return _number(kind)
        case types.StrType():
            check_pattern(kind.pattern, path)
            return _set(
                type="string", minLength=kind.min_length, maxLength=kind.max_length, pattern=kind.pattern
            )
        case types.EnumType():
            return choice([member.value for member in kind.cls])
        case types.LiteralType():
            return choice(list(kind.values))
        case types.UnionType():
            return _union(kind, path, within)
        case types.CollectionType():
            return _list(kind, path, within)
        case types.DictType():
            return _map(kind, path, within)
        case types.StructType(array_like=False) | types.DataclassType() | types.TypedDictType():
            return _record(kind, kind.fields, path, within)
        case types.CustomType() if is_pydantic(kind.cls):
            return _model(kind.cls, path, within)
        case types.TupleType() | types.NamedTupleType() | types.StructType():
            raise unfit(path, "a list's items must all have one type", "Use a list or a shoal.Struct")
    name = getattr(getattr(kind, "cls", None), "__name__", type(kind).__name__)
    raise unfit(path, f"{name} has no form in JSON", "Use str, a number or a shoal.Struct")


def _number(kind: types.IntType | types.FloatType) -> Json:
    whole = isinstance(kind, types.IntType)
    return _set(
        type="integer" if whole else "number",
        minimum=kind.ge if kind.gt is None else kind.gt,
        exclusiveMinimum=kind.gt is not None or None,
        maximum=kind.le if kind.lt is None else kind.lt,
        exclusiveMaximum=kind.lt is not None or None,
        multipleOf=kind.multiple_of,
    )


def _union(kind: types.UnionType, path: str, within: tuple[type, ...]) -> Json:
    options = [_schema(each, path, within) for each in kind.types if not isinstance(each, types.NoneType)]
    found = {option.get("type") for option in options}
    if len(options) == 1:
        schema = options[0]
    elif found == {"integer", "number"}:
        schema = next(option for option in options if option["type"] == "number")
    elif found == {"integer", "string"} and len(options) == 2:
        # A bound on numbers says nothing about strings, nor a pattern about numbers. An enum binds both.
        schema = {key: value for option in options for key, value in option.items()}
        schema = {key: value for key, value in schema.items() if key not in ("type", "enum", "format")}
        schema["x-kubernetes-int-or-string"] = True
        if all("enum" in option for option in options):
            schema["enum"] = [value for option in options for value in option["enum"]]
        elif words := next((o["enum"] for o in options if o["type"] == "string" and "enum" in o), None):
            schema["pattern"] = f"^({'|'.join(map(re.escape, words))})$"
    else:
        raise unfit(
            path, "the only union that Kubernetes has is int | str", "Use one optional field for each case"
        )
    if kind.includes_none:
        schema["nullable"] = True
    return schema


def _list(kind: types.CollectionType, path: str, within: tuple[type, ...]) -> Json:
    items = _schema(kind.item_type, f"{path}[]", within)
    schema = _set(type="array", items=items, minItems=kind.min_length, maxItems=kind.max_length)
    if isinstance(kind.item_type, types.StructType) and issubclass(kind.item_type.cls, Condition):
        schema |= BY_TYPE
    elif isinstance(kind, types.SetType | types.FrozenSetType) and items.get("type") in ("string", "integer"):
        schema["x-kubernetes-list-type"] = "set"
    return schema


def _map(kind: types.DictType, path: str, within: tuple[type, ...]) -> Json:
    values = _schema(kind.value_type, f"{path}[]", within)
    schema = _set(type="object", minProperties=kind.min_length, maxProperties=kind.max_length)
    keys = kind.key_type.type if isinstance(kind.key_type, types.Metadata) else kind.key_type
    if keys not in (types.StrType(), types.AnyType()):
        names = _schema(keys, path, within)
        if names.get("type") != "string" or "enum" not in names:
            raise unfit(path, "a schema cannot check its keys", "Use plain str keys, or an Enum of strings")
        return schema | {"properties": dict.fromkeys(names["enum"], values)}
    return schema | (ANYTHING if values == ANYTHING else {"additionalProperties": values})


def _record(kind: _Record, fields: tuple[types.Field, ...], path: str, within: tuple[type, ...]) -> Json:
    if kind.cls in within:
        raise unfit(path, f"{kind.cls.__name__} contains itself", "Type this field as dict[str, Any]")
    described = field_descriptions(kind.cls)
    properties = {
        field.encode_name: _set(description=described.get(field.name))
        | _field(field, f"{path}.{field.name}", (*within, kind.cls), field.name in described)
        for field in fields
    }
    if isinstance(kind, types.StructType) and kind.tag_field:
        properties[kind.tag_field] = choice([kind.tag])
    return _set(
        description=_CONDITION if kind.cls is Condition else class_description(kind.cls),
        type="object",
        required=[field.encode_name for field in fields if field.required] or None,
        properties=properties or None,
    )


def _field(field: types.Field, path: str, within: tuple[type, ...], described: bool) -> Json:
    schema = _schema(field.type, path, within)
    if described:
        schema.pop("description", None)
    default = _default(field)
    if default is None and not field.required:
        schema.pop("nullable", None)
    elif default is not None and (default not in ([], {}) or "properties" in schema):
        schema["default"] = default
    return schema


def _default(field: types.Field) -> Any:
    value = field.default
    if field.default_factory is not msgspec.NODEFAULT:
        value = field.default_factory()
        # The time or a new ID is not a constant to write into a definition.
        if not isinstance(value, list | dict | set | msgspec.Struct) or value != field.default_factory():
            return None
    # To the server the empty string is not base64.
    if value is msgspec.NODEFAULT or value is msgspec.UNSET or value == b"":
        return None
    plain = msgspec.to_builtins(value, str_keys=True, order="deterministic", enc_hook=encodable)
    return to_json({"value": plain}).get("value")


def _set(**keywords: object) -> Json:
    return {name: value for name, value in keywords.items() if value is not None}
