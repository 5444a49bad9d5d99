"""What the scheduler reads from a Workload's manifests: the things that have replicas, and their bounds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from shoal import Struct
from shoal.errors import InputError
from shoal.fleet.dividing import check_mark, has_plain_pods, is_marked, path_of, replicas_of
from shoal.fleet.hooks import is_hook
from shoal.fleet.scheduling.requests import Amounts, PodSpec, requests_of
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.workload import Count, Selector, Workload
from shoal.kube.resources import Json
from shoal.report.text import printable

DIVIDED = ("Deployment", "StatefulSet", "ReplicaSet")
_View = TypeVar("_View")


class Bounds(msgspec.Struct, frozen=True):
    min: int
    max: int
    autoscaler: str = ""
    """The HorizontalPodAutoscaler's key."""


class Part(msgspec.Struct, frozen=True):
    """A Deployment, StatefulSet or ReplicaSet, or a custom object that is marked to be divided."""

    key: str
    replicas: int
    requests: Amounts
    """Of one pod."""
    stateful: bool = False
    """It is a StatefulSet, mounts a PersistentVolumeClaim, or is a custom object unlike a Deployment."""
    bounds: Bounds | None = None
    """The replica bounds of the part's HorizontalPodAutoscaler, if it has one."""
    namespace: str = ""
    labels: dict[str, str] = {}
    """The labels of the part's pods."""


class DisruptionBudget(msgspec.Struct, frozen=True):
    """A PodDisruptionBudget, and the parts that it covers."""

    key: str
    parts: list[Part]
    min_available: int | str | None
    max_unavailable: int | str | None


class _Meta(Struct):
    labels: dict[str, str] | None = None


class _Template(Struct):
    metadata: _Meta | None = None
    spec: PodSpec | None = None


class _Replicated(Struct):
    replicas: Count | None = None
    template: _Template | None = None


class _Target(Struct):
    kind: str
    name: str


class _Autoscaler(Struct):
    scale_target_ref: _Target
    max_replicas: Count
    min_replicas: Count | None = None


class _Budget(Struct):
    selector: Selector | None = None
    min_available: Count | str | None = None
    max_unavailable: Count | str | None = None


def key_of(manifest: Mapping[str, Any], default_namespace: str) -> str:
    """Such as Deployment/web/shop: kind, namespace and name."""
    metadata = manifest.get("metadata")
    if not isinstance(metadata, dict):
        metadata = {}
    namespace = metadata.get("namespace") or default_namespace
    return f"{manifest.get('kind', '')}/{namespace}/{metadata.get('name', '')}"


def is_part(manifest: Mapping[str, Any]) -> bool:
    replicated = manifest.get("kind") in DIVIDED and str(manifest.get("apiVersion")).startswith("apps/")
    return (replicated or is_marked(manifest)) and not is_hook(manifest)


def with_field(manifest: Json, name: str, value: object) -> Json:
    return manifest | {"spec": (manifest.get("spec") or {}) | {name: value}}


def parts_of(workload: Workload) -> list[Part]:
    """In the manifests' order. With spec.replicas and nothing to divide, there is one part, whose key is "".

    Raises InputError, naming the manifest, if one that matters here cannot be read.
    """
    bounds = _autoscalers(workload)
    parts: dict[str, Part] = {}
    for manifest in workload.spec.manifests:
        custom = is_marked(manifest)
        if not (custom or _is_of(manifest, "apps", DIVIDED)) or is_hook(manifest):
            continue
        key = key_of(manifest, workload.metadata.namespace or "default")
        with _reading(key):
            if key in parts:
                raise InputError("is in the manifests twice")
            spec = _custom(manifest) if custom else _spec(manifest, _Replicated)
            template = spec.template or _Template()
            pod = template.spec or PodSpec()
            requests = requests_of(pod)
        replicas = 1 if spec.replicas is None else spec.replicas
        if key in bounds and bounds[key].min == 0:
            replicas = max(replicas, 1)  # It is idle, not switched off, so it needs a cluster to wake in.
        if not parts and workload.spec.replicas is not None:
            replicas = workload.spec.replicas
        claims = any("persistentVolumeClaim" in volume for volume in pod.volumes or ())
        parts[key] = Part(
            key,
            replicas,
            requests,
            stateful=claims
            or (not has_plain_pods(manifest) if custom else manifest["kind"] == "StatefulSet"),
            bounds=bounds.get(key),
            namespace=key.split("/")[1],
            labels=(template.metadata and template.metadata.labels) or {},
        )
    if not parts and workload.spec.replicas is not None:
        return [Part("", workload.spec.replicas, requests_of(PodSpec()))]
    return list(parts.values())


def budgets_of(workload: Workload, parts: list[Part]) -> list[DisruptionBudget]:
    """The disruption budgets that cover any of `parts`."""
    budgets = []
    for key, manifest in _manifests(workload, "policy", ("PodDisruptionBudget",)):
        with _reading(key):
            spec = _spec(manifest, _Budget)
        if spec.selector is None:
            continue
        namespace = key.split("/")[1]
        covered = [p for p in parts if p.namespace == namespace and matches(spec.selector, p.labels)]
        if covered:
            budgets.append(DisruptionBudget(key, covered, spec.min_available, spec.max_unavailable))
    return budgets


def has_claims(workload: Workload) -> bool:
    return any(_manifests(workload, "v1", ("PersistentVolumeClaim",)))


def refuse_secret_data(workload: Workload) -> None:
    """A manifest is copied into Assignments and members' records, which are not guarded as Secrets are."""
    for key, manifest in _manifests(workload, "v1", ("Secret",)):
        if manifest.get("data") or manifest.get("stringData"):
            raise InputError(printable(f"{key}: create it beside the Workload, and name it in spec.secrets"))


def _autoscalers(workload: Workload) -> dict[str, Bounds]:
    bounds = {}
    for key, manifest in _manifests(workload, "autoscaling", ("HorizontalPodAutoscaler",)):
        with _reading(key):
            spec = _spec(manifest, _Autoscaler)
            least = 1 if spec.min_replicas is None else spec.min_replicas
            if spec.max_replicas < max(least, 1):
                raise InputError(f"maxReplicas must be at least {max(least, 1)}, not {spec.max_replicas}")
            target = f"{spec.scale_target_ref.kind}/{key.split('/')[1]}/{spec.scale_target_ref.name}"
            if target in bounds:
                raise InputError(f"another autoscaler already scales {printable(target)}")
        bounds[target] = Bounds(least, spec.max_replicas, key)
    return bounds


def _manifests(
    workload: Workload, group: str, kinds: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for manifest in workload.spec.manifests:
        if _is_of(manifest, group, kinds):
            yield key_of(manifest, workload.metadata.namespace or "default"), manifest


def _is_of(manifest: Mapping[str, Any], group: str, kinds: tuple[str, ...]) -> bool:
    # Other projects have kinds of the same names, in groups of their own.
    return manifest.get("kind") in kinds and str(manifest.get("apiVersion", group)).split("/")[0] == group


def _custom(manifest: Mapping[str, Any]) -> _Replicated:
    check_mark(manifest)
    try:
        replicas = msgspec.convert(replicas_of(manifest), Count | None)
    except msgspec.ValidationError as error:
        raise InputError(f"{error} - at `{path_of(manifest)[1:]}`") from None
    template = (manifest.get("spec") or {}).get("template") if has_plain_pods(manifest) else None
    return _Replicated(replicas, _spec({"spec": {"template": template}}, _Replicated).template)


def _spec(manifest: Mapping[str, Any], view: type[_View]) -> _View:
    return msgspec.convert(manifest.get("spec") or {}, view)


@contextmanager
def _reading(key: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(printable(f"{key}: {str(error).replace('`$', '`spec')}")) from None
