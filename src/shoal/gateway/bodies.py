"""The little that the gateway reads in a request's body, and changes in the copies that it broadcasts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
import yaml

from shoal.kube.resources import Json
from shoal.proxy import protobuf
from shoal.proxy.errors import Refusal

MAX_YAML_BYTES = 16 << 10
"""For a body that is read before any cluster has checked its caller. YAML is slow to parse."""
_MAX_YAML_DEPTH = 20
_PRECONDITIONS = ("uid", "resourceVersion")
_PER_CLUSTER = {*_PRECONDITIONS, "creationTimestamp", "generation", "managedFields"}
_DELETE_PRECONDITIONS_FIELD = 2


def text_at(content_type: str, body: bytes, path: Sequence[tuple[str, int]]) -> str:
    """The string at a path of keys and field numbers, or "" if there is none."""
    with _reading(content_type):
        if content_type == protobuf.MEDIA_TYPE:
            return protobuf.read(body, [number for _, number in path]).decode()
        if content_type.endswith("yaml") and len(body) > MAX_YAML_BYTES:
            raise Refusal(413, f"this body may have {MAX_YAML_BYTES >> 10} KiB as YAML: send it as JSON")
        value = _decode(content_type, body)
    for key, _ in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str


class Basis(NamedTuple):
    """What a write names of the state that it builds on."""

    uid: str = ""
    version: str = ""
    owners: Sequence[Owner] = ()


def basis_of(method: str, content_type: str, body: bytes) -> Basis:
    """Empty for a body that cannot be read, which is the cluster's to refuse."""
    with suppress(Refusal, AttributeError), _reading(content_type):
        if content_type == protobuf.MEDIA_TYPE:
            return _protobuf_basis(method, body)
        if content_type.endswith("yaml") and _is_json(body):
            content_type = ""
        if content_type.endswith("yaml") and len(body) > MAX_YAML_BYTES:
            return Basis()
        value = _decode(content_type, body)
        if isinstance(value, list):
            metadata = _patched_metadata(value)
        else:
            metadata = value.get("preconditions" if method == "DELETE" else "metadata") or {}
        owners = [
            Owner(*(str(each.get(key) or "") for key in ("apiVersion", "kind", "name", "uid")))
            for each in metadata.get("ownerReferences") or ()
        ]
        uid, version = (str(metadata.get(key) or "") for key in _PRECONDITIONS)
        return Basis(uid, version, [owner for owner in owners if all(owner)])
    return Basis()


def _protobuf_basis(method: str, body: bytes) -> Basis:
    if method == "DELETE":
        uid, version = (protobuf.read(body, [_DELETE_PRECONDITIONS_FIELD, n]).decode() for n in (1, 2))
        return Basis(uid, version)
    # In ObjectMeta, 5 is the uid, 6 the version and 13 the owners. An owner's numbers are in the order of `Owner`.
    references = map(protobuf.by_number, protobuf.read_all(body, [1, 13]))
    owners = [Owner(*(fields.get(n, b"").decode() for n in (5, 1, 3, 4))) for fields in references]
    uid, version = (protobuf.read(body, [1, n]).decode() for n in (5, 6))
    return Basis(uid, version, [owner for owner in owners if all(owner)])


def _patched_metadata(steps: list[Json]) -> Json:
    """The metadata that a JSON patch sets or tests."""
    metadata: Json = {}
    for step in steps:
        match step.get("path", "").split("/")[1:], step.get("value"):
            case ["metadata"], dict(whole):
                metadata |= whole
            case ["metadata", key], value if value:
                metadata[key] = value
            case ["metadata", "ownerReferences", _], dict(owner):
                metadata.setdefault("ownerReferences", []).append(owner)
    return metadata


def portable_object(obj: Json, version: str = "") -> bytes:
    """The object without its per-cluster metadata, and with the receiving cluster's resourceVersion."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _PER_CLUSTER}
    return msgspec.json.encode(
        obj | {"metadata": metadata | ({"resourceVersion": version} if version else {})}
    )


def portable_patch(content_type: str, body: bytes) -> bytes:
    """The patch without its uid and resourceVersion, which are valid only on the home cluster."""
    if not any(key.encode() in body for key in _PRECONDITIONS):
        return body
    with _reading(content_type):
        if content_type.endswith("yaml") and not _is_json(body):
            return _portable_yaml(body)
        patch = _decode("" if content_type.endswith("yaml") else content_type, body)
    if isinstance(patch, list):
        paths = [f"/metadata/{key}" for key in _PRECONDITIONS]
        patch = [step for step in patch if step.get("path") not in paths]
        for step in patch:
            if step.get("path") == "/metadata":
                _strip(step.get("value"))
    elif isinstance(patch, dict):
        _strip(patch.get("metadata"))
    return msgspec.json.encode(patch)


def portable_deletion(content_type: str, body: bytes) -> bytes:
    """DeleteOptions without their preconditions."""
    if not body:
        return body
    with _reading(content_type):
        if content_type == protobuf.MEDIA_TYPE:
            return protobuf.without(body, _DELETE_PRECONDITIONS_FIELD)
        options = _decode(content_type, body)
        if isinstance(options, dict):
            options.pop("preconditions", None)
        return msgspec.json.encode(options)  # JSON is also YAML.


def same_content(one: Json, other: Json) -> bool:
    """Whether two clusters' objects say the same, apart from what each cluster fills in."""

    def content(obj: Json) -> object:
        filled = {"metadata", "status", *(["rules"] if obj.get("aggregationRule") else [])}
        marks = [obj["metadata"].get(key) for key in ("labels", "annotations", "deletionTimestamp")]
        return {key: value for key, value in obj.items() if key not in filled}, marks

    return content(one) == content(other)


def _strip(metadata: object) -> None:
    if isinstance(metadata, dict):
        for key in _PRECONDITIONS:
            metadata.pop(key, None)


def _portable_yaml(body: bytes) -> bytes:
    # Edit YAML nodes, so that scalars keep their spelling: Go and Python disagree on what some mean.
    root = yaml.compose(body, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        return body
    for key, node in root.value:
        if key.value == "metadata" and isinstance(node, yaml.MappingNode):
            node.value = [pair for pair in node.value if pair[0].value not in _PRECONDITIONS]
    return str(yaml.serialize(root)).encode()


def _is_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


class _Loader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, token: Any) -> None:
        # The scanner takes quadratic time over open brackets.
        if self.flow_level >= _MAX_YAML_DEPTH:
            raise ValueError("it is nested too deeply")
        super().fetch_flow_collection_start(token)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Merges of merges grow exponentially.
        if any(key.tag == "tag:yaml.org,2002:merge" for key, _ in node.value):
            raise ValueError("it holds a merge key")


def _decode(content_type: str, body: bytes) -> Any:
    if content_type.endswith("yaml"):
        return yaml.load(body, _Loader)
    if not content_type or content_type.endswith("json"):
        return msgspec.json.decode(body)
    raise Refusal(415, "the gateway must read this body, and takes JSON, YAML or protobuf")


@contextmanager
def _reading(content_type: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())[:200]
        raise Refusal(400, f"the body is not valid {content_type[:80] or 'JSON'}: {cause}") from None
