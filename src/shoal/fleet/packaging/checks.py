"""What is refused before anything is written. No error here quotes a Secret's data."""

import base64
import re

import msgspec

from shoal.errors import InputError
from shoal.fleet.overrides import ignored_overrides
from shoal.fleet.packaging.files import Found
from shoal.fleet.packaging.fitting import check_size
from shoal.fleet.scheduling.schedule import schedule
from shoal.fleet.workload import Workload
from shoal.kube.resources import Json
from shoal.manifests.schema import schema_of
from shoal.report.text import printable

MAX_SECRET_BYTES = 1 << 20
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_SECRET_KEY = re.compile(r"[-._a-zA-Z0-9]{1,253}")


def check_object_name(what: str, name: str, hint: str = "") -> str:
    if len(name) > 253 or not _SUBDOMAIN.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} cannot name a {what}: use lower-case letters, digits, dashes and dots{hint}"
        )
    return name


def check_workload(workload: Json, *, complete: bool = True) -> None:
    """A Workload that is not `complete` has yet to be merged with the hub's copy, which may set its mode."""
    name, spec = workload["metadata"]["name"], workload["spec"]
    check_size(workload)
    try:
        _check_fields(workload, schema_of(Workload), "")
        typed = msgspec.convert(
            {"metadata": {"name": name, "namespace": _namespace(workload)}, "spec": spec}, Workload
        )
        if any(patch.kind == "Secret" for override in typed.spec.overrides for patch in override.patches):
            raise InputError("an override may not patch a Secret, since its data would be in the spec")
        for secret in typed.spec.secrets:
            check_object_name("Secret", secret)
        if complete and (ignored := ignored_overrides(typed)):
            raise InputError(ignored)
        schedule(typed, ())
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(printable(f"Workload {name}: {str(error).replace('`$.', '`')}")) from None


def checked_secret(found: Found, namespace: str) -> Json:
    """The Secret as the hub will hold it. The server's own complaints about data would quote it."""
    check_object_name("Secret", found.name)
    if found.namespace not in ("", namespace):
        raise found.error(
            f"is for the namespace {found.namespace}, but a Workload's Secrets go only to its own"
        )
    if found.obj.get("type") == "kubernetes.io/service-account-token":
        raise found.error("is a service account's token, which each cluster issues for itself. Leave it out")
    data: dict[str, bytes] = {}
    for field in ("data", "stringData"):
        values = found.obj.get(field) or {}
        if not isinstance(values, dict) or not all(map(_SECRET_KEY.fullmatch, values)):
            raise found.error(f"needs {field} to be a mapping whose keys have only letters, digits and -._")
        for key, value in values.items():
            if not isinstance(text := "" if value is None else value, str):
                raise found.error(f"has a value at {field}.{key} that is not text. Put it in quotes")
            try:
                plain = field == "stringData"
                data[key] = text.encode() if plain else base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise found.error(f"has a value at data.{key} that is not base64. Use stringData") from None
    if sum(map(len, data.values())) > MAX_SECRET_BYTES:
        raise found.error(f"is larger than the limit of {MAX_SECRET_BYTES >> 20} MiB")
    kept = {key: found.obj[key] for key in ("apiVersion", "kind", "type", "immutable") if key in found.obj}
    if unknown := found.obj.keys() - kept.keys() - {"metadata", "data", "stringData"}:
        raise found.error(f"has the unknown field {min(unknown)[:40]}")
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    return kept | {"metadata": found.obj["metadata"] | {"namespace": namespace}, "data": encoded}


def _namespace(workload: Json) -> str:
    return str(workload["metadata"].get("namespace") or "default")


def _check_fields(value: object, schema: Json, path: str) -> None:
    """The server would drop a misspelt field without a word, and a selector with it."""
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            _check_fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and (known := schema.get("properties")):
        for key, item in value.items():
            at = f"{path}.{key[:80]}".lstrip(".")
            if key not in known:
                raise InputError(f"{at} is not a field. Those here are {', '.join(known)}")
            _check_fields(item, known[key], at)
