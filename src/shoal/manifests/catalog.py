"""Which resource each of an operator's kinds is. A server is asked only if one is named, or as a last resort.

For the installed CRDs and the admission policies' version, it asks the current cluster even if none is named.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from shoal.errors import InputError
from shoal.kube.builtin import built_in, plural_of
from shoal.kube.client import Client
from shoal.kube.config.kubeconfig import Config
from shoal.kube.errors import ConfigError, KubeError, NotFound, NotServed, UnknownResource
from shoal.kube.resources import CRDS, Json, Resource
from shoal.manifests.crds import has_status, kinds_of
from shoal.runtime.api.kinds import Kind, definition_of
from shoal.runtime.api.operator import Operator

_T = TypeVar("_T")


class Catalog:
    """Maps an operator's kinds to resources, as a RESTMapper does."""

    def __init__(
        self, operator: Operator, config: Callable[[], Config] | None = None, *, ask_first: bool = False
    ) -> None:
        """`config` names the server to ask. With `ask_first`, what it says comes before any assumption."""
        self.assumed: dict[str, str] = {}
        """Each guess that no server confirmed, by the name of the guessed resource."""
        self._config = config
        self._ask_first = ask_first
        self._known = built_in()
        self._found: dict[Kind, Resource] = {}
        for cls in (kind for kind in kinds_of(operator) if not isinstance(kind, str)):
            self._known.append((self[cls], definition_of(cls).short_names))

    def __getitem__(self, kind: Kind) -> Resource:
        if kind not in self._found:
            self._found[kind] = self._named(kind) if isinstance(kind, str) else self._typed(kind)
        return self._found[kind]

    def served(self, name: str) -> Resource | None:
        """The server's resource of that name. None if it has none, or if the user named no server."""
        try:
            return self._ask(lambda client: client.resolve(name)) if self._ask_first else None
        except UnknownResource:
            return None

    def policy_version(self) -> str:
        """The version in which the server has MutatingAdmissionPolicy. With no server to ask, the stable one."""
        name = "mutatingadmissionpolicies.admissionregistration.k8s.io"
        try:
            if self._config:
                return self._ask(lambda client: client.resolve(name)).version
        except UnknownResource:
            raise InputError(
                "this cluster does not serve MutatingAdmissionPolicy: turn that on, or leave --admission out"
            ) from None
        except (ConfigError, KubeError):
            if self._ask_first:
                raise
        self.assumed[name] = "took MutatingAdmissionPolicy to be v1, as from Kubernetes 1.36"
        return "v1"

    def installed(self, crds: list[Json]) -> list[Json | None]:
        """For each definition, the server's one of the same kind, or else of the same name."""

        async def fetch(client: Client) -> list[Json | None]:
            return [await _installed(client, crd) for crd in crds]

        return self._ask(fetch)

    def _typed(self, cls: type) -> Resource:
        it = definition_of(cls)
        for resource, _ in self._known:
            if (resource.group, resource.kind) == (it.group, it.kind):
                return Resource(
                    it.group, it.version, resource.plural, it.kind, resource.namespaced, resource.subresources
                )
        status = frozenset({"status"} if has_status(cls) else ())
        served = self.served(f"{it.kind}.{it.group}")
        if served and (served.group, served.kind) == (it.group, it.kind):
            # The class may be about to add its version, or a status.
            return msgspec.structs.replace(
                served, version=it.version, subresources=served.subresources | status
            )
        resource = Resource(it.group, it.version, it.plural, it.kind, it.namespaced, status)
        if it.plural == plural_of(it.kind):
            self.assumed[str(resource)] = f'took the plural of {it.kind} to be "{it.plural}"'
        return resource

    def _named(self, name: str) -> Resource:
        head, _, qualifier = name.lower().partition(".")
        for resource, short_names in self._known:
            group = resource.group
            if head in (resource.plural, resource.kind.lower(), *short_names) and (
                qualifier in ("", f"{resource.version}.{group}") or f"{group}.".startswith(f"{qualifier}.")
            ):
                return resource
        if served := self.served(name):
            return served
        version, _, rest = qualifier.partition(".")
        versioned = version[:1] == "v" and version[1:2].isdigit() and "." in rest
        if "." in qualifier and name.islower():
            group = rest if versioned else qualifier
            resource = Resource(group, version if versioned else "*", head, "", True, frozenset({"status"}))
            self.assumed[str(resource)] = f'took "{head}" to be the plural of a namespaced kind in {group}'
            return resource
        try:
            return self._ask(lambda client: client.resolve(name))
        except (ConfigError, KubeError) as error:
            raise InputError(
                f'cannot tell which resource "{name}" is: write it as plural.group, like sites.example.com, '
                f"or pass the --kubeconfig of a cluster that has it ({str(error).rstrip('.')})"
            ) from None

    def _ask(self, question: Callable[[Client], Awaitable[_T]]) -> _T:
        if self._config is None:
            raise UnknownResource("there is no server to ask")

        async def ask(config: Config) -> _T:
            async with Client(config, timeout=10) as client:
                return await question(client)

        return asyncio.run(ask(self._config()))


async def _installed(client: Client, crd: Json) -> Json | None:
    name, group, kind = crd["metadata"]["name"], crd["spec"]["group"], crd["spec"]["names"]["kind"]
    with suppress(UnknownResource):
        served = await client.resolve(f"{kind}.{group}")
        if (served.group, served.kind) == (group, kind):
            name = str(served)
    try:
        return await client.get(CRDS, name)
    except NotServed:
        raise  # This is no API server, so it says nothing about the definition.
    except NotFound:
        return None
