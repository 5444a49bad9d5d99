"""A ValidatingAdmissionPolicy that keeps writers out of the namespace on one cluster.

Admission binds every writer, system:masters and the cluster's own controllers included, and covers subresources,
deletes and the Namespace itself. A controller that is refused tries again later, from what it sees then.
"""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from shoal.errors import ShoalError
from shoal.gateway.guards.hidden_namespaces import MOVE_LABEL
from shoal.gateway.moving.portable import ROOT_CERTIFICATE, TOKEN_TYPE
from shoal.gateway.moving.servers import on_every_server
from shoal.gateway.moving.side import IS_MARKED, MANAGER, Side
from shoal.kube.client import Client
from shoal.kube.errors import AlreadyExists, ApiError, NotFound
from shoal.kube.resources import NAMESPACES, Resource

_GROUP = "admissionregistration.k8s.io"
POLICIES = Resource(_GROUP, "v1", "validatingadmissionpolicies", "ValidatingAdmissionPolicy", False)
BINDINGS = Resource(
    _GROUP, "v1", "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding", False
)
_REVIEWS = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False)

_PROOF_SECONDS = 30
_RESOURCE = (
    "request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group)"
    " + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)"
)
# These store nothing that moves. Running pods need their tokens renewed.
_HARMLESS = [
    *("events", "events.events.k8s.io", "serviceaccounts/token"),
    "localsubjectaccessreviews.authorization.k8s.io",
]
# What a cluster makes for itself. Some of its controllers give up after a few refusals, and with a quota every
# create writes that quota's status.
_CLUSTERS_OWN = (
    "variables.resource == 'resourcequotas/status'",
    f"variables.resource == 'configmaps' && request.name == '{ROOT_CERTIFICATE}'",
    f"variables.resource == 'secrets' && request.operation == 'UPDATE' && object.?type.orValue('') == '{TOKEN_TYPE}'",
    "variables.resource in ['endpoints', 'endpointslices.discovery.k8s.io'] && request.userInfo.username"
    ".matches('^system:(kube-controller-manager$|serviceaccount:kube-system:endpoint)')",
)


def policy_name(namespace: str) -> str:
    return f"shoal-move-{namespace}"


async def holder(side: Side) -> str | None:
    """The id of the move whose fence stands there."""
    policy = await side.get(POLICIES, policy_name(side.namespace))
    return None if policy is None else str((policy["metadata"].get("labels") or {}).get(MOVE_LABEL, ""))


@dataclass(frozen=True)
class Fence:
    """Each change returns only when it has been seen in force on every API server."""

    side: Side
    other: str
    """The other cluster's name."""
    move_id: str
    servers: Sequence[str] = ()

    async def freeze(self) -> None:
        """Admits nobody. Only the move's label on the Namespace can still change."""
        message = (
            f'"shoal namespace move" has frozen the namespace {self.side.namespace} on {self.side.name}: it is '
            f"moving, or has moved, to {self.other}. Send the write again, through the gateway or to {self.other}"
        )
        await self._put_up(message, [f"variables.resource == 'namespaces' && {await self._is_the_move()}"])

    async def reserve(self) -> None:
        """Admits the move alone, to fill the namespace or to empty it."""
        message = (
            f'"shoal namespace move" is at work on the copy of the namespace {self.side.namespace} on '
            f"{self.side.name}, which takes no other writes until that is done. Send the write again later"
        )
        await self._put_up(message, [await self._is_the_move(), *_CLUSTERS_OWN])

    async def lift(self) -> None:
        if await self._is_up():
            with suppress(NotFound):
                await self.side.client.delete(BINDINGS, policy_name(self.side.namespace))
            await self._prove(None)
            with suppress(NotFound):
                await self.side.client.delete(POLICIES, policy_name(self.side.namespace))

    async def stands(self) -> bool:
        """False also if someone has deleted only its binding."""
        binding = await self.side.get(BINDINGS, policy_name(self.side.namespace))
        return binding is not None and await holder(self.side) == self.move_id

    async def _is_up(self) -> bool:
        found = await holder(self.side)
        if found not in (None, self.move_id):
            raise ShoalError(
                f"another move of {self.side.namespace} holds it on {self.side.name}: finish or undo that one first"
            )
        return found is not None

    async def _is_the_move(self) -> str:
        review = await self.side.client.create(
            {"apiVersion": _REVIEWS.api_version, "kind": _REVIEWS.kind, "metadata": {}}
        )
        user = json.dumps(review["status"]["userInfo"]["username"], ensure_ascii=False)
        return f"request.userInfo.username == {user} && ({IS_MARKED})"

    async def _put_up(self, message: str, admitted: list[str]) -> None:
        await self._is_up()
        namespace, name = self.side.namespace, policy_name(self.side.namespace)
        rule = {
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "resources": ["*/*"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
        }
        allowed = [f"variables.resource in {json.dumps(_HARMLESS)}", *admitted]
        policy = {
            "failurePolicy": "Fail",
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "resourceRules": [
                    rule | {"scope": "Namespaced"},
                    rule | {"apiGroups": [""], "resources": ["namespaces/*"], "scope": "Cluster"},
                ],
            },
            "variables": [{"name": "resource", "expression": _RESOURCE}],
            "validations": [
                {
                    "expression": " || ".join(f"({each})" for each in allowed),
                    "message": message,
                    "reason": "Forbidden",
                }
            ],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        for resource, spec in ((POLICIES, policy), (BINDINGS, binding)):
            metadata = {"name": name, "labels": {MOVE_LABEL: self.move_id}}
            manifest = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
            await self.side.client.apply(manifest | {"spec": spec}, manager=MANAGER)
        await self._prove(message)

    async def _prove(self, message: str | None) -> None:
        """Waits until every server refuses a write with `message`, or with None until none has the fence."""
        deadline = monotonic() + _PROOF_SECONDS
        name = policy_name(self.side.namespace)

        async def check(side: Side) -> None:
            while True:
                answer = await _try_write(side.client, side.namespace)
                if " ".join(message.split()) in answer if message else f"'{name}'" not in answer:
                    return
                if monotonic() > deadline:
                    raise ShoalError(
                        f"an API server of {side.name} has not followed the ValidatingAdmissionPolicy {name} "
                        f"within {_PROOF_SECONDS} s. Is that admission plugin on? {answer}".rstrip()
                    )
                await asyncio.sleep(0.05)

        await on_every_server(self.side, self.servers, check)


async def _try_write(client: Client, namespace: str) -> str:
    """The refusal of a dry run on the Namespace, which needs nothing to exist. Empty if it is admitted."""
    try:
        try:
            path = f"{NAMESPACES.path(name=namespace)}?dryRun=All"
            await client.call("patch", namespace, path, b"{}", content_type="application/merge-patch+json")
        except NotFound:
            body = json.dumps({"metadata": {"name": namespace}}).encode()
            await client.call("create", namespace, f"{NAMESPACES.path()}?dryRun=All", body)
    except AlreadyExists:
        pass
    except ApiError as error:
        return str(error)
    return ""
