"""From an Assignment's spec to the objects that a member should have.

A pod template depends on the manifests, the patches and the record's spread decisions, and on nothing else.
So no share, restart or hub can change it, and none restarts a pod.
"""

from collections.abc import Iterator, Mapping

import msgspec

from shoal.fleet import names
from shoal.fleet.agent.manifests import Ref, copied, dig, merged, ref_of
from shoal.fleet.assignment import AssignmentSpec, SecretCopy, Share
from shoal.fleet.dividing import is_marked, with_replicas
from shoal.fleet.hooks import Hook, hook_of
from shoal.fleet.packed import unpack_each
from shoal.kube.drift import digest
from shoal.kube.json_values import without_nulls
from shoal.kube.resources import Json

# Kinds that others need come first, and those that can refuse the others' writes come last.
_ORDER = {
    "Namespace": 0,
    "CustomResourceDefinition": 1,
    **dict.fromkeys(("PriorityClass", "StorageClass", "RuntimeClass", "ResourceQuota", "LimitRange"), 2),
    **dict.fromkeys(("NetworkPolicy", "ServiceAccount", "ClusterRole", "Role"), 2),
    **dict.fromkeys(("ClusterRoleBinding", "RoleBinding", "Secret", "ConfigMap", "Service"), 3),
    **dict.fromkeys(("PersistentVolume", "PersistentVolumeClaim"), 3),
    # Before its target, or the old bounds would undo a new share.
    "HorizontalPodAutoscaler": 4,
    **dict.fromkeys(("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService"), 6),
}
_ORDINARY = 5


class Spread(msgspec.Struct, frozen=True):
    """Whether a pod template gets a spread constraint. It is decided once for each template."""

    template: str
    added: bool


class Rendered(msgspec.Struct):
    ref: Ref
    body: Json
    share: Share | None = None
    secret: SecretCopy | None = None
    """Set for a Secret, whose data has yet to be fetched from the hub."""
    problem: str = ""
    """Why it cannot be applied at all."""
    hook: Hook | None = None

    @property
    def never_runs(self) -> bool:
        return self.hook is not None and not self.hook.events


def rank(ref: Ref) -> int:
    return _ORDER.get(ref.kind, _ORDINARY)


def render(spec: AssignmentSpec, spreads: Mapping[str, Spread]) -> list[Rendered]:
    """In the order in which to apply them. Nothing is shared with `spec`."""
    if spec.deleted:
        return []
    objects = list(_patched(spec))
    for secret in spec.secrets:
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret.name}}
        ref = ref_of(body, spec.namespace)
        objects.append(Rendered(ref, body, secret=secret, problem=_problem(ref, body, spec.namespace)))
    shares = {share.part: share for share in spec.shares}
    bounds = {budget.budget: budget.bound for budget in spec.budgets}
    for each in objects:
        ref, inner = each.ref, each.body.get("spec")
        if ref.is_part and not each.hook:
            each.share = shares.get(ref.key, Share(ref.key, 0))
        elif ref.key in shares and not each.hook and is_marked(each.body):
            # With no share, the hub is one that divides no custom kind, and the object stays as written.
            each.share = shares[ref.key]
            each.body = with_replicas(each.body, each.share.replicas)
            continue
        if each.problem or not isinstance(inner, dict):
            continue
        if ref.is_stateful_set:
            _retain_when_scaled(inner)
        if each.share:
            inner["replicas"] = each.share.replicas
            if ref.key in spreads and spreads[ref.key].added:
                _spread(ref, inner)
        elif (ref.group, ref.kind) == ("autoscaling", "HorizontalPodAutoscaler"):
            _bound_autoscaler(inner, shares.get(target_of(ref.namespace, inner)))
        elif (ref.group, ref.kind) == ("policy", "PodDisruptionBudget") and ref.key in bounds:
            inner["maxUnavailable" if "maxUnavailable" in inner else "minAvailable"] = bounds[ref.key]
        elif ref.is_job:
            inner.pop("ttlSecondsAfterFinished", None)  # Once deleted it would be put back, and run again.
    return sorted(objects, key=lambda each: rank(each.ref))


def decide_spreads(spec: AssignmentSpec, before: Mapping[str, Spread]) -> dict[str, Spread]:
    """A change of `spread_zones` waits for a change that restarts the pods anyway."""
    spreads = {}
    for each in _patched(spec):
        if each.ref.is_part and not each.problem:
            template = digest({"template": dig(each.body, "spec", "template")})
            old = before.get(each.ref.key)
            spreads[each.ref.key] = (
                old if old and old.template == template else Spread(template, spec.spread_zones)
            )
    return spreads


def content_of(spec: AssignmentSpec) -> str:
    """A digest that changes with an upgrade, and not with shares, Secrets' values or the manifests' order."""
    objects = (each for each in _patched(spec) if not each.never_runs)
    return digest({"objects": sorted(digest({"of": each.ref, "body": each.body}) for each in objects)})


def target_of(namespace: str, autoscaler_spec: object) -> str:
    target = dig(autoscaler_spec, "scaleTargetRef")
    return f"{dig(target, 'kind')}/{namespace}/{dig(target, 'name')}"


def _patched(spec: AssignmentSpec) -> Iterator[Rendered]:
    for manifest, damage in unpack_each(spec.manifests):
        ref, body = ref_of(manifest, spec.namespace), manifest
        for patch in spec.patches:
            if (patch.kind, patch.name) == (ref.kind, ref.name):
                body = merged(body, patch.patch)
        if problem := damage or _problem(ref, body, spec.namespace):
            yield Rendered(ref, {}, problem=problem, hook=hook_of(manifest))
            continue
        body = without_nulls(copied(body))
        body.pop("status", None)
        # The rest is another server's bookkeeping, in a manifest that was exported from it.
        kept = ("name", "labels", "annotations", "finalizers")
        body["metadata"] = {key: body["metadata"][key] for key in kept if key in body["metadata"]}
        # The hub tells parts from hooks by their manifests alone.
        yield Rendered(ref, body, hook=hook_of(manifest if ref.is_part else body))


def _problem(ref: Ref, body: Json, namespace: str) -> str:
    if not all(msgspec.structs.astuple(ref)):
        return "a manifest needs apiVersion, kind and metadata.name, as text"
    if ref_of(body, namespace) != ref:
        return "an override may not change apiVersion, kind, name or namespace"
    if any(text in (".", "..") or "/" in text for text in (ref.namespace, ref.name)):
        return "a name or namespace may not be '.' or '..', or contain '/'"
    for field in ("labels", "annotations"):
        if not isinstance(body["metadata"].get(field), dict | None):
            return f"metadata.{field} must be a map"
    return ""


def _bound_autoscaler(spec: Json, share: Share | None) -> None:
    if share and share.max is not None:
        least = 1 if share.min is None else share.min
        # minReplicas 0 needs a feature gate, so use it only if the manifest itself has it.
        spec["minReplicas"] = least if spec.get("minReplicas") == 0 else max(least, 1)
        spec["maxReplicas"] = max(share.max, spec["minReplicas"], 1)


def _retain_when_scaled(spec: Json) -> None:
    """Keeps the claims, since to the member replicas that move away look like a scale-down."""
    policy = spec.get("persistentVolumeClaimRetentionPolicy")
    if dig(policy, "whenScaled") == "Delete" and policy:
        policy["whenScaled"] = "Retain"


def _spread(ref: Ref, spec: Json) -> None:
    pod = dig(spec, "template", "spec")
    if not isinstance(pod, dict) or pod.get("topologySpreadConstraints") or not spec.get("selector"):
        return
    constraint = {
        "maxSkew": 1,
        "topologyKey": names.ZONE,
        # A lost zone must not keep pods out of the others.
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": spec["selector"],
    }
    if ref.kind == "Deployment":
        constraint["matchLabelKeys"] = ["pod-template-hash"]  # Pods that a rollout is replacing do not count.
    pod["topologySpreadConstraints"] = [constraint]
