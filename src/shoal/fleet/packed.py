"""Packed manifests, which let a Workload hold more than etcd would store. This is a stored format.

What makes an install large is its CRDs' schemas, or its ConfigMaps' data. Only those are compressed, into one
more field. The rest of the manifest stays as it was, so the hub reads and copies it without unpacking anything.

Both kinds are built in, so a server refuses an apply that has the extra field. An agent that does not know
this format therefore reports the manifest as rejected, and neither changes that object nor prunes any.
"""

import base64
import lzma
from collections.abc import Iterable, Iterator

import msgspec

from shoal.errors import InputError
from shoal.kube.nesting import TOO_DEEP, limit_depth
from shoal.kube.resources import Json

FIELD = "fleet.shoal.dev/packed"
"""Base64 of xz of JSON: a CRD's schemas by version, or a ConfigMap's data and binaryData."""
MAX_UNPACKED_BYTES = 8 << 20
"""For all of a Workload's manifests together."""
_DEFINITION, _CONFIG_MAP = ("apiextensions.k8s.io/v1", "CustomResourceDefinition"), ("v1", "ConfigMap")
_DATA = ("data", "binaryData")
_WORTH_PACKING = 4 << 10
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 4 << 20}]
_DECODER_MEMORY = 80 << 20
"""Enough for any preset of xz."""


def pack(manifest: Json) -> Json:
    """The manifest itself, if packing would gain little or nothing."""
    rest, bulk = _split(manifest)
    if len(plain := msgspec.json.encode(bulk)) < _WORTH_PACKING:
        return manifest
    text = base64.b64encode(lzma.compress(plain, filters=_FILTERS)).decode()
    return rest | {FIELD: text} if len(text) < len(plain) else manifest


def unpack_each(manifests: Iterable[Json]) -> Iterator[tuple[Json, str]]:
    """Each manifest as it was written. One that cannot be unpacked comes as it is, with the cause."""
    room = MAX_UNPACKED_BYTES
    for manifest in manifests:
        whole, problem = manifest, ""
        if FIELD in manifest:
            try:
                plain = _decompress(manifest[FIELD], room)
                room -= len(plain)
                whole = _joined(manifest, plain)
            except InputError as error:
                # Whatever it was, the others get no more time or memory.
                room, problem = 0, f"it cannot be unpacked: {error}"
        yield whole, problem


def unpack(manifests: Iterable[Json]) -> list[Json]:
    """Raises InputError, naming the manifest, if one cannot be unpacked."""
    result = []
    for manifest, problem in unpack_each(manifests):
        if problem:
            raise InputError(f"{manifest.get('kind')} {manifest.get('metadata', {}).get('name')}: {problem}")
        result.append(manifest)
    return result


def _kind(manifest: Json) -> tuple[object, object]:
    return manifest.get("apiVersion"), manifest.get("kind")


def _versions(definition: Json) -> dict[str, Json]:
    """By name. Empty unless they are well formed."""
    spec = definition.get("spec")
    versions = spec.get("versions") if isinstance(spec, dict) else None
    if not isinstance(versions, list):
        return {}
    named = {v["name"]: v for v in versions if isinstance(v, dict) and isinstance(v.get("name"), str)}
    return named if len(named) == len(versions) else {}


def _split(manifest: Json) -> tuple[Json, Json]:
    if _kind(manifest) == _CONFIG_MAP:
        data = {key: manifest[key] for key in _DATA if isinstance(manifest.get(key), dict)}
        return {key: value for key, value in manifest.items() if key not in data}, data
    if _kind(manifest) == _DEFINITION and (versions := _versions(manifest)):
        bare = [{key: value for key, value in each.items() if key != "schema"} for each in versions.values()]
        schemas = {name: each["schema"] for name, each in versions.items() if "schema" in each}
        return manifest | {"spec": manifest["spec"] | {"versions": bare}}, schemas
    return manifest, {}


def _joined(manifest: Json, plain: bytes) -> Json:
    """What someone has since written beside the packed field wins."""
    if limit_depth(plain) is not plain:
        raise InputError(f"it is {TOO_DEEP}")
    try:
        bulk = msgspec.json.decode(plain, type=dict[str, Json | None])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{FIELD} is damaged ({error})") from None
    rest = {key: value for key, value in manifest.items() if key != FIELD}
    if _kind(manifest) == _CONFIG_MAP:
        own = _split(rest)[1]
        return rest | {key: (bulk[key] or {}) | own.get(key, {}) for key in _DATA if key in bulk}
    if _kind(manifest) == _DEFINITION and (versions := _versions(manifest)):
        whole = [({"schema": bulk[name]} if name in bulk else {}) | each for name, each in versions.items()]
        return rest | {"spec": rest["spec"] | {"versions": whole}}
    raise InputError(f"only a ConfigMap, or a CustomResourceDefinition with its versions, may have {FIELD}")


def _decompress(text: object, room: int) -> bytes:
    decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, _DECODER_MEMORY)
    try:
        plain = decoder.decompress(base64.b64decode(str(text), validate=True), room + 1)
    except (ValueError, lzma.LZMAError) as error:
        raise InputError(f"{FIELD} is damaged ({error})") from None
    if len(plain) > room:
        raise InputError(f"a Workload's manifests may unpack to {MAX_UNPACKED_BYTES >> 20} MiB in all")
    if not decoder.eof or decoder.unused_data:
        raise InputError(f"{FIELD} is damaged (it is cut short, or goes on after its end)")
    return plain
