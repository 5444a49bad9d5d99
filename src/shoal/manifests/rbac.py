"""The least that an operator must be allowed. docs/guides/deploying.md says what each rule is for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shoal.errors import InputError
from shoal.kube.resources import (
    CONFIGURATIONS,
    CRDS,
    EVENTS,
    LEASES,
    NAMESPACES,
    PODS,
    SECRETS,
    STATEFUL_SETS,
    Json,
    Resource,
)
from shoal.manifests.catalog import Catalog
from shoal.manifests.install import Install
from shoal.runtime.admission.configurations import configuration_name, secret_name
from shoal.runtime.api.declarations import Declaration, Uses
from shoal.runtime.api.operator import Operator, declared_by
from shoal.runtime.api.versions import by_crd
from shoal.runtime.cache.owners import ANCHORS
from shoal.sharding.records import table_name
from shoal.sharding.restores import FIRST_NAMESPACE

_RBAC = "rbac.authorization.k8s.io"
_ACCESS_REVIEWS = Resource("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", False)
_READ = ("get", "list", "watch")
_VERBS = (*_READ, "create", "update", "patch", "delete", "deletecollection")
_SPECIAL_VERBS = ("bind", "escalate", "impersonate", "approve", "sign", "attest", "use", "*")


@dataclass(frozen=True)
class _Need:
    """Verbs that the operator needs on one resource. Needs are merged into RBAC rules."""

    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    """Empty means every namespace that the operator watches."""
    name: str = ""
    everywhere: bool = False


# The Leases of an install in another namespace have no names that a rule could list.
_TO_NOTICE_OTHER_INSTALLS = _Need(LEASES, ("list", "watch"), everywhere=True)


def rbac(operator: Operator, install: Install, catalog: Catalog) -> list[Json]:
    account = install.object("v1", "ServiceAccount", install.operator, install.namespace)
    return [account, *_roles(_needs(operator, install, catalog), install, install.operator)]


def lease_roles(install: Install, account: str) -> list[Json]:
    """What a controller's own service account lacks for `shoal shard exec`. It writes only in its namespace."""
    elsewhere = [] if install.sharding.scope else [_TO_NOTICE_OTHER_INSTALLS]
    return _roles([*_to_be_a_member(install), *elsewhere], install, account)


def _roles(needs: Iterable[_Need], install: Install, account: str) -> list[Json]:
    # By namespace ("" for the whole cluster), then by group, resource and name.
    grants: dict[str, dict[tuple[str, str, str], set[str]]] = {}
    for need in needs:
        resource = need.resource
        watched = install.sharding.scope if resource.namespaced and not need.everywhere else ()
        key = (resource.group, "/".join(filter(None, (resource.plural, need.subresource))), need.name)
        for namespace in (need.namespace,) if need.namespace else watched or ("",):
            grants.setdefault(namespace, {}).setdefault(key, set()).update(need.verbs)
    objects: list[Json] = []
    name = f"shoal:{install.namespace}:{install.operator}"
    subject = {"kind": "ServiceAccount", "name": account, "namespace": install.namespace}
    for namespace, granted in sorted(grants.items()):
        kind = "Role" if namespace else "ClusterRole"
        rules = [_rule(*key, verbs) for key, verbs in granted.items()]
        role = {"apiGroup": _RBAC, "kind": kind, "name": name}
        objects += [
            install.object(f"{_RBAC}/v1", kind, name, namespace, rules=rules),
            install.object(
                f"{_RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=role, subjects=[subject]
            ),
        ]
    return objects


def _rule(group: str, resource: str, name: str, verbs: set[str]) -> Json:
    rule = {"apiGroups": [group], "resources": [resource]} | ({"resourceNames": [name]} if name else {})
    return rule | {"verbs": [verb for verb in (*_VERBS, *_SPECIAL_VERBS) if verb in verbs]}


def _is_cluster_wide(operator: Operator, install: Install, catalog: Catalog) -> bool:
    """Whether the operator reconciles in all namespaces. If not, sharding needs no cluster-wide right."""
    primaries = (catalog[controller.kind] for controller in declared_by(operator).controllers)
    return any(not (primary.namespaced and install.sharding.scope) for primary in primaries)


def _needs(operator: Operator, install: Install, catalog: Catalog) -> Iterator[_Need]:
    for controller in declared_by(operator).controllers:
        yield from _to_reconcile(controller, install, catalog)
    if declared_by(operator).controllers:
        yield from _to_be_a_member(install)
    if _is_cluster_wide(operator, install, catalog):
        yield _TO_NOTICE_OTHER_INSTALLS
        # To replace an install that has stopped. Having this right tells a real successor from a forger.
        yield _Need(LEASES, ("update",), name=table_name(install.operator), everywhere=True)
        # To check in which namespaces another install, which cannot see this one, is allowed to work.
        yield _Need(_ACCESS_REVIEWS, ("create",))
        # This namespace's age tells a new cluster from one that was restored to before this install.
        yield _Need(NAMESPACES, ("get",), name=FIRST_NAMESPACE)
    for handler in declared_by(operator).handlers:
        yield from _declared(handler.uses, catalog)
        name = configuration_name(install.operator, install.namespace)
        for kind in CONFIGURATIONS.values():
            yield _Need(kind, (*_READ, "patch"), name=name)
    for name in by_crd(declared_by(operator).conversions):
        yield _Need(CRDS, (*_READ, "patch"), name=name)
    if declared_by(operator).has_webhook:
        # `create` can be limited to a name only because the Secret is made by an apply.
        name = secret_name(install.operator)
        yield _Need(SECRETS, (*_READ, "create", "patch"), namespace=install.namespace, name=name)


def _to_reconcile(controller: Declaration, install: Install, catalog: Catalog) -> Iterator[_Need]:
    primary = catalog[controller.kind]
    yield _Need(primary, _READ)
    labelled = install.sharding.filter == "label" and not controller.only
    tracks = controller.may_track(primary, (catalog[o.kind] for o in controller.owns), install.sharding.scope)
    if labelled or tracks or controller.finalize or controller.remember:
        yield _Need(primary, ("patch",))
    if tracks:
        yield _Need(ANCHORS, ("get", "create", "delete"))
    if "status" in primary.subresources:
        yield _Need(primary, ("patch",), "status")
    # OwnerReferencesPermissionEnforcement asks for this before it lets a child block its owner's deletion.
    if controller.owns or any({"patch", "*"} & set(_verbs(uses)) for uses in controller.uses):
        yield _Need(primary, ("update",), "finalizers")
    for owns in controller.owns:
        yield _Need(catalog[owns.kind], (*_READ, "create", "patch", "delete"))
    for watch in controller.watches:
        yield _Need(catalog[watch.kind], _READ)
    yield from _declared(controller.uses, catalog)
    yield _Need(EVENTS, ("create", "patch"), namespace="" if primary.namespaced else "default")


def _to_be_a_member(install: Install) -> Iterator[_Need]:
    own = install.namespace
    yield _Need(LEASES, (*_READ, "create", "update"), namespace=own)
    if install.sharding.membership == "statefulset":
        yield _Need(PODS, _READ, namespace=own)
        yield _Need(STATEFUL_SETS, _READ, namespace=own, name=install.workload)
    else:
        yield _Need(LEASES, ("delete",), namespace=own)


def _verbs(uses: Uses) -> tuple[str, ...]:
    # A lone string would be taken letter by letter.
    return (uses.verbs,) if isinstance(uses.verbs, str) else tuple(uses.verbs)


def _declared(declared: Iterable[Uses], catalog: Catalog) -> Iterator[_Need]:
    for uses in declared:
        kind, _, subresource = uses.kind.partition("/") if isinstance(uses.kind, str) else (uses.kind, "", "")
        verbs = _verbs(uses)
        if unknown := [verb for verb in verbs if verb not in (*_VERBS, *_SPECIAL_VERBS)]:
            raise InputError(f'"{unknown[0]}" is not a verb for {catalog[kind]}: use {", ".join(_VERBS)}')
        if verbs:
            yield _Need(catalog[kind], verbs, subresource)
