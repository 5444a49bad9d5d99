"""Typed objects, and the two ways to name a kind: as kubectl does, or by a class."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from shoal.errors import InputError
from shoal.kube.builtin import plural_of
from shoal.kube.json_values import to_manifest
from shoal.kube.models import official
from shoal.kube.models.codec import decode_part, decoder_of, encodable
from shoal.kube.models.pydantic_v2 import is_pydantic, wire_names
from shoal.kube.resources import Json, Owner
from shoal.names import LABEL_PREFIX

Kind = str | type
"""A name as kubectl takes it, whose objects arrive as dicts; or a class, whose objects arrive as that."""
STRUCT_KEY = "shoal_struct"
"""Where a struct's class is in the metadata of the schema that it gives pydantic."""


class Struct(msgspec.Struct, rename="camel"):
    """The base of specs and statuses: a msgspec struct that is `snake_case` in Python and `camelCase` on the server.

    `shoal manifests` turns the fields into the CRD's schema:

    - A field with no default is required. A default is kept, unless it is None, empty or different each time.
    - A class's docstring, or a string below a field, is its description in `kubectl explain`.
    - `Annotated[int, msgspec.Meta(ge=1)]` gives bounds, lengths and RE2 patterns. `Meta(extra_json_schema=...)` is
      merged in, as for `x-kubernetes-validations`.
    - `Enum` and `Literal` become enums, `int | str` is int-or-string, and `Any` keeps unknown fields.
    - `list`, `set`, `dict`, `bytes`, `datetime`, `time` and `Decimal` work too. A `timedelta` is written `PT1H30M`.
    - Recursive classes, other unions and fixed tuples are errors. A dict's keys must be strings.
    """

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        """Lets a pydantic class have fields such as `shoal.ObjectMeta`. Only pydantic calls this."""
        from pydantic_core import core_schema

        def read(value: object) -> object:
            try:
                return msgspec.convert(value, cls, dec_hook=decode_part)
            except msgspec.ValidationError as error:
                raise ValueError(str(error)) from None

        write = core_schema.plain_serializer_function_ser_schema(
            lambda value: msgspec.to_builtins(value, enc_hook=encodable)
        )
        return core_schema.no_info_plain_validator_function(
            read, serialization=write, metadata={STRUCT_KEY: cls}
        )


class ObjectMeta(Struct, kw_only=True, omit_defaults=True):
    """The `metadata` of a typed object. It has no `managedFields`.

    Each of the `owner_references` has `api_version`, `kind`, `name`, `uid` and `controller`.
    """

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[Owner] = []


class Condition(Struct, omit_defaults=False):
    """An item of `status.conditions`, such as `Condition("Ready", "True", "Written")`.

    A `status` given as a bool becomes `"True"` or `"False"`. Shoal fills in the last two fields.
    """

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: datetime | None = None

    def __post_init__(self) -> None:
        given: object = self.status
        if isinstance(given, bool):
            self.status = "True" if given else "False"


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get` that shows the field at `path`, such as `".spec.title"`.

    With `wide`, only `kubectl get -o wide` shows it.
    """

    name: str
    path: str
    wide: bool = False


@dataclass(frozen=True)
class Definition:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    define: bool = True
    scalable: bool = False
    storage: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]


class Object(Struct, kw_only=True):
    """The base of a typed kind. Add `spec` and `status`, and decorate the class with `@shoal.resource`."""

    __definition__: ClassVar[Definition]
    metadata: ObjectMeta


_Class = TypeVar("_Class", bound=type)
_decorated: list[type] = []


def resource(
    api_version: str,
    *,
    kind: str | None = None,
    plural: str | None = None,
    namespaced: bool = True,
    short_names: Sequence[str] = (),
    columns: Sequence[Column] = (),
    define: bool = True,
    scalable: bool = False,
    storage: bool = False,
) -> Callable[[_Class], _Class]:
    """Ties an `Object` or a pydantic class to a kind, as in `@shoal.resource("example.com/v1")`.

    - `kind` is by default the class's name, and `plural` is guessed from it.
    - `namespaced=False` makes the kind cluster-scoped.
    - `short_names` and `columns` are for `kubectl get`.
    - `define=False` marks someone else's kind, so that `shoal manifests` prints no CRD for it.
    - With `scalable`, `kubectl scale` sets `spec.replicas` and reads `status.replicas`.
    - `storage` marks the version that the server stores. By default that is the first one reconciled.

    A class with a `status` field gets the status subresource. A pydantic class needs `metadata: shoal.ObjectMeta`,
    and aliases for `camelCase`. Its constraints, defaults and descriptions go into the CRD, as do the
    `x-kubernetes-*` keys of `json_schema_extra`. Its validators run at each decoding, so keep them free of I/O.
    """
    if not isinstance(api_version, str):
        raise InputError('shoal.resource needs an API version: write @shoal.resource("example.com/v1")')

    def decorate(cls: _Class) -> _Class:
        if is_pydantic(cls):
            _check_metadata(cls)
        elif not issubclass(cls, msgspec.Struct):
            raise InputError(f"{cls.__name__} must derive from shoal.Object, or from pydantic 2's BaseModel")
        name = kind or cls.__name__
        cls.__definition__ = Definition(  # type: ignore[attr-defined]
            api_version,
            name,
            plural or plural_of(name),
            namespaced,
            (short_names,) if isinstance(short_names, str) else tuple(short_names),
            tuple(columns),
            define,
            scalable,
            storage,
        )
        _decorated.append(cls)
        return cls

    return decorate


def _check_metadata(cls: Any) -> None:
    declared = getattr(cls.model_fields.get("metadata"), "annotation", None)
    is_meta = isinstance(declared, type) and issubclass(declared, ObjectMeta)
    if not is_meta or wire_names(cls)["metadata"] != "metadata":
        raise InputError(f"{cls.__name__} needs the field `metadata: shoal.ObjectMeta` to be a kind")


def resource_classes() -> list[type]:
    """Every class that this process has given to `resource`, whether or not an operator names it."""
    return list(_decorated)


def is_reserved(group: str) -> bool:
    """Whether an API group is Kubernetes' own."""
    return "." not in group or f".{group}".endswith((".k8s.io", ".kubernetes.io"))


def definition_of(cls: type) -> Definition:
    if isinstance(found := getattr(cls, "__definition__", None), Definition):
        return found
    if info := getattr(cls, "_api_info", None):  # One of lightkube's built-in kinds.
        group, version = info.resource.group, info.resource.version
        namespaced = any(base.__name__ == "NamespacedResource" for base in cls.__mro__)
        return Definition(
            f"{group}/{version}" if group else version, info.resource.kind, info.plural, namespaced
        )
    if official.is_official(cls) and (it := official.resource_of(cls)):
        return Definition(it.api_version, it.kind, it.plural, it.namespaced, define=False)
    raise InputError(
        f"{getattr(cls, '__name__', cls)!r} does not name a kind: give a name as kubectl takes it, "
        'or decorate the class with @shoal.resource("group/version")'
    )


def check_kind(kind: Kind) -> Kind:
    if not isinstance(kind, str):
        definition_of(kind)
        try:
            decoder(kind)
        except (TypeError, NameError) as error:
            raise InputError(f"{kind.__name__} cannot be decoded: {error}") from None
    return kind


@cache
def decoder(kind: Kind, with_labels: bool = False) -> Callable[[bytes], Any]:
    """The decoder returns a new object on each call, so the caller may change it freely.

    Bucket labels are left out. Authors copy an object's labels into selectors, where they could never change.
    `with_labels` gives an object with no labels an empty map, so that nothing shows whether it has been stamped.
    """
    decode = decoder_of(Any, False) if isinstance(kind, str) else decoder_of(kind, _is_secret(kind))

    def without_bucket_labels(raw: bytes) -> Any:
        obj = decode(raw)
        metadata = obj.get("metadata") if isinstance(obj, dict) else getattr(obj, "metadata", None)
        labels = metadata.get("labels") if isinstance(metadata, dict) else getattr(metadata, "labels", None)
        if isinstance(labels, dict):
            for key in [key for key in labels if key.startswith(LABEL_PREFIX)]:
                del labels[key]
        elif with_labels and isinstance(metadata, dict):
            metadata["labels"] = {}
        elif with_labels and hasattr(metadata, "labels"):
            with suppress(AttributeError, ValueError):  # The class is frozen.
                metadata.labels = {}  # type: ignore[union-attr]
        return obj

    return without_bucket_labels


def _is_secret(cls: type) -> bool:
    try:
        return definition_of(cls).kind == "Secret"
    except InputError:
        return False  # Its objects carry their own kind.


def to_json(value: object, *, keep_nulls: bool = False) -> Json:
    """As `to_plain`, and a typed object gets its `apiVersion` and `kind`."""
    return to_manifest(value, keep_nulls=keep_nulls)
