"""Joins a member to a hub. This command is the only thing that ever holds both clusters' credentials."""

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin import roles
from shoal.fleet.admin.definitions import definitions
from shoal.fleet.admin.install import MANAGER, find, require_hub, serves_kind, wait_until_served
from shoal.fleet.cluster import Room, TokenLife
from shoal.fleet.services import standard
from shoal.fleet.services.names import FLEET_SERVICES, SERVICE_EXPORTS, SERVICE_IMPORTS
from shoal.fleet.services.ranges import declared
from shoal.fleet.tokens import TOKEN_SECONDS, life_of
from shoal.kube.client import Client
from shoal.kube.config.proxy import parse_address
from shoal.kube.config.tls import TlsMaterial, certificates_in, tls_context
from shoal.kube.errors import Conflict, CredentialError, NotFound
from shoal.kube.resources import CRDS, LEASES, NAMESPACES, SECRETS, Json
from shoal.kube.selectors import labels_text
from shoal.manifests.differences import dropped_fields, dropped_versions
from shoal.manifests.takeover import is_unclaimed
from shoal.names import DNS_LABEL, LABEL_PREFIX

MEMBER = "fleet.shoal.dev/member"
"""On a Cluster: the UID of its member's kube-system namespace, which no other cluster shares."""
_JOINED = "fleet.shoal.dev/joined"
"""On the member's credential: a `_Joined`."""
PRINTED = "printed"
"""A key of the member's credential, until its agent has claimed the name."""
_ATTEMPTS = 5


class _Joined(msgspec.Struct, omit_defaults=True):
    """What the last join was told, kept on the member so that a rebuilt hub need not be told again."""

    format: int
    labels: dict[str, str] = {}
    elastic: list[Room] = []
    through: str = ""
    """The hub's address as the administrator reached it."""
    pod_ranges: list[str] = []


@dataclass(frozen=True)
class Outcome:
    server: str
    """The hub's address, as the member will dial it."""
    rejoined: bool
    token: TokenLife | None


def check_cluster_name(name: str) -> str:
    if not DNS_LABEL.fullmatch(name) or len(name) > names.MAX_CLUSTER_NAME:
        raise InputError(
            f"{name[:80]!r} cannot name a cluster: use up to {names.MAX_CLUSTER_NAME} lower-case letters, "
            "digits and dashes, starting and ending with a letter or digit"
        )
    return name


async def join(
    hub: Client,
    member: Client,
    name: str,
    labels: Mapping[str, str] | None = None,
    *,
    server: str | None = None,
    authority: bytes | None = None,
    elastic: Sequence[Room] | None = None,
    pod_ranges: Sequence[str] | None = None,
) -> Outcome:
    """Safe to repeat: each run issues a new token, and repairs whatever is missing on either side.

    `server` and `authority` are the hub's address and certificate authority as the member sees them.
    """
    pod_ranges = await _checked(hub, name, labels, pod_ranges)
    identity = await identity_of(member)
    held = await find(member, SECRETS, names.CREDENTIAL, names.AGENT_NAMESPACE)
    before = _remembered(held)
    if server is None and before.through == hub.config.server:
        server = secret_text(held, "server") or None
        if server != hub.config.server and authority is None:
            authority = secret_text(held, "ca.crt").encode()
    server, authority = _route(hub, server, authority)

    clusters = {each["metadata"]["name"]: each for each in await hub.list(names.CLUSTERS)}
    _check_one_name(name, identity, secret_text(held, "cluster"), clusters)
    _check_one_member(name, identity, clusters.get(name))
    if name not in clusters and secret_text(held, "cluster") == name:
        labels, elastic = before.labels | dict(labels or {}), before.elastic if elastic is None else elastic
        pod_ranges = before.pod_ranges if pod_ranges is None else pod_ranges
    # Write to the member first, so that lacking rights there does not leave its name taken on the hub.
    for obj in roles.for_agent():
        await member.apply(obj, manager=MANAGER)
    await install_standard_kinds(member)
    cluster = await enrol(hub, name, labels, identity=identity, elastic=elastic, pod_ranges=pod_ranges)

    data = {"cluster": name, "server": server, "ca.crt": authority.decode(), "token": await token(hub, name)}
    await member.apply(_credential(data, cluster, hub.config.server), manager=MANAGER)
    return Outcome(server, held is not None, life_of(data["token"]))


async def join_by_manifests(
    hub: Client,
    name: str,
    labels: Mapping[str, str] | None = None,
    *,
    server: str | None = None,
    authority: bytes | None = None,
    elastic: Sequence[Room] | None = None,
    pod_ranges: Sequence[str] | None = None,
) -> tuple[Outcome, list[Json]]:
    """Does the hub's half, and returns the objects for the member, with its credential.

    The agent does what needs a look at the member: it claims the name, and installs the standard kinds.
    """
    pod_ranges = await _checked(hub, name, labels, pod_ranges)
    server, authority = _route(hub, server, authority)
    stored = await hub.get(CRDS, str(names.CLUSTERS))
    if dropped_fields(
        stored, next(each for each in definitions() if each["spec"]["names"]["kind"] == "Cluster")
    ):
        raise InputError(f'an older Shoal set up {hub.config.server}. Run "shoal fleet init" on it again')
    known = await find(hub, names.CLUSTERS, name)
    identity = member_of(known) if known and not has_left(known) else ""
    cluster = await enrol(hub, name, labels, identity=identity, elastic=elastic, pod_ranges=pod_ranges)
    data = {"cluster": name, "server": server, "ca.crt": authority.decode(), "token": await token(hub, name)}
    credential = _credential(data | {PRINTED: "true"}, cluster, hub.config.server)
    return Outcome(server, bool(identity), life_of(data["token"])), [*roles.for_agent(), credential]


async def _checked(
    hub: Client, name: str, labels: Mapping[str, str] | None, pod_ranges: Sequence[str] | None
) -> Sequence[str] | None:
    check_cluster_name(name)
    labels_text(labels)
    pod_ranges = None if pod_ranges is None else declared(pod_ranges)
    await require_hub(hub)
    if not await serves_kind(hub, FLEET_SERVICES.api_version, FLEET_SERVICES.kind):
        raise InputError(f'an older Shoal set up {hub.config.server}. Run "shoal fleet init" on it again')
    return pod_ranges


async def enrol(
    hub: Client,
    name: str,
    labels: Mapping[str, str] | None = None,
    *,
    identity: str = "",
    elastic: Sequence[Room] | None = None,
    pod_ranges: Sequence[str] | None = None,
) -> Json:
    """The hub's half of a join. Returns the Cluster."""
    known = await find(hub, names.CLUSTERS, name)
    if known is None or has_left(known):
        # Clear any old heartbeat, or the member would count as offline and not as pending.
        with suppress(NotFound):
            await hub.patch(LEASES, names.HEARTBEAT, {"spec": None}, names.member_namespace(name))
    if known and has_left(known) and known.get("status", {}).get("member"):
        await hub.patch(names.CLUSTERS, name, {"status": {"member": None}}, subresource="status")
    # The Cluster comes after its namespace, so that the hub controller finds somewhere to write.
    for obj in roles.for_member_namespace(name):
        await hub.apply(obj, manager=MANAGER)
    heartbeat = {
        "name": names.HEARTBEAT,
        "namespace": names.member_namespace(name),
        "labels": {names.CLUSTER_LABEL: name},
    }
    await hub.apply(
        {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": heartbeat}, manager=MANAGER
    )
    given = {"elastic": elastic, "podRanges": pod_ranges}
    spec = {field: msgspec.to_builtins(value) for field, value in given.items() if value is not None}
    cluster = await _claim(hub, name, identity, dict(labels or {}), spec)
    for obj in roles.for_credential(name):
        await hub.apply(obj, manager=MANAGER)
    return cluster


async def install_standard_kinds(member: Client) -> None:
    """ServiceExport and ServiceImport. A definition that came from anywhere else is left as it is."""
    for crd in standard.definitions():
        found = await find(member, CRDS, crd["metadata"]["name"])
        if found is None or _is_ours(found, crd):
            await member.apply(crd, manager=MANAGER)
        elif SERVICE_EXPORTS.version not in _served(found):
            return
    await wait_until_served(member, (SERVICE_EXPORTS, SERVICE_IMPORTS))


def _is_ours(found: Json, crd: Json) -> bool:
    # Our annotation can outlive someone's apply of the standard's own definition.
    upstream = any(label.startswith(crd["spec"]["group"]) for label in found["metadata"].get("labels", ()))
    return is_unclaimed(found) and not (
        upstream or dropped_versions(crd, found) or dropped_fields(crd, found)
    )


def _served(crd: Json) -> list[str]:
    return [version["name"] for version in crd["spec"]["versions"] if version["served"]]


async def token(hub: Client, name: str) -> str:
    """A new token for a member's account on the hub."""
    request = {"spec": {"expirationSeconds": TOKEN_SECONDS}}
    path = roles.ACCOUNTS.path(names.member_namespace(name), names.AGENT_ACCOUNT, "token")
    answer = await hub.call("create", f"a token for {name}", path, json.dumps(request).encode())
    return str(json.loads(answer)["status"]["token"])


async def identity_of(member: Client) -> str:
    return str((await member.get(NAMESPACES, "kube-system"))["metadata"]["uid"])


def member_of(cluster: Json) -> str:
    """Empty if no member has taken the name. A member can write the status, so the annotation wins."""
    declared = (cluster["metadata"].get("annotations") or {}).get(MEMBER)
    return str(declared or (cluster.get("status") or {}).get("member") or "")


def has_left(cluster: Json | None) -> bool:
    return bool(cluster and cluster.get("spec", {}).get("terminated"))


def secret_text(secret: Json | None, key: str) -> str:
    return base64.b64decode(((secret or {}).get("data") or {}).get(key, "")).decode(errors="replace")


def _check_one_name(name: str, identity: str, held_name: str, clusters: Mapping[str, Json]) -> None:
    known_as = {other for other, cluster in clusters.items() if member_of(cluster) == identity} | {held_name}
    for other in sorted(known_as - {name, ""}):
        if not has_left(clusters.get(other)):
            raise InputError(
                f"this member has already joined as {other!r}. Join it under that name, "
                f'or first run "shoal fleet leave" on that name with the same --member flags'
            )


def _check_one_member(name: str, identity: str, cluster: Json | None) -> None:
    if cluster and not has_left(cluster) and member_of(cluster) not in ("", identity):
        raise InputError(
            f"another member has already joined as {name}. Choose another name, "
            f'or, if that member is gone for good, first run "shoal fleet leave {name}"'
        )


async def _claim(hub: Client, name: str, identity: str, labels: dict[str, str], spec: Json) -> Json:
    """By compare-and-swap, so that of two members racing for a name only one gets a credential."""
    metadata: Json = {"name": name, "labels": labels, "annotations": {MEMBER: identity}}
    attempts = 0
    while True:
        cluster = await find(hub, names.CLUSTERS, name)
        _check_one_member(name, identity, cluster)
        try:
            if cluster is None:
                kind = {"apiVersion": names.API_VERSION, "kind": "Cluster"}
                return await hub.create(kind | {"metadata": metadata, "spec": spec})
            fresh = dict.fromkeys(("terminated", "drain", "cordoned", "forceFailover"), False)
            patch = {
                "metadata": metadata | {"resourceVersion": cluster["metadata"]["resourceVersion"]},
                "spec": spec | (fresh if has_left(cluster) else {}),
            }
            return await hub.patch(names.CLUSTERS, name, patch)
        except Conflict:
            if (attempts := attempts + 1) == _ATTEMPTS:
                raise


def _route(hub: Client, server: str | None, authority: bytes | None) -> tuple[str, bytes]:
    address = parse_address(hub.config.server if server is None else server, "https")
    if address is None or address.scheme != "https" or address.username:
        raise InputError(
            "a member reaches its hub only by an https:// URL with no login in it: pass --hub-server"
        )
    if authority is None and hub.config.credentials.insecure:
        raise InputError(
            "the hub's kubeconfig skips TLS verification, which a member never does: pass --hub-ca"
        )
    authority = hub.config.credentials.authority if authority is None else authority
    if not authority:
        return str(address), b""
    try:
        tls_context(TlsMaterial(authority))
    except CredentialError as error:
        raise InputError(f"--hub-ca: {error}") from None
    return str(address), certificates_in(authority)


def _remembered(held: Json | None) -> _Joined:
    annotations = (held["metadata"].get("annotations") or {}) if held else {}
    try:
        return msgspec.json.decode(annotations.get(_JOINED, ""), type=_Joined)
    except (msgspec.DecodeError, RecursionError):
        return _Joined(1)


def _credential(data: Mapping[str, str], cluster: Json, through: str) -> Json:
    labels = cluster["metadata"].get("labels") or {}
    labels = {key: value for key, value in labels.items() if not key.startswith(LABEL_PREFIX)}
    spec = cluster["spec"]
    joined = _Joined(1, labels, spec.get("elastic", []), through, spec.get("podRanges", []))
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": names.CREDENTIAL,
            "namespace": names.AGENT_NAMESPACE,
            "annotations": {_JOINED: msgspec.json.encode(joined).decode()},
        },
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in data.items()},
    }
