"""The agent's credential for the hub: a Secret on the member, which a join writes and the agent renews."""

import asyncio
import base64
import logging
import time
from dataclasses import dataclass, field

import msgspec

from shoal.errors import InputError
from shoal.fleet import names
from shoal.fleet.admin.joining import PRINTED
from shoal.fleet.admin.joining import token as request_token
from shoal.fleet.agent.manifests import dig
from shoal.fleet.tokens import RENEWED_AFTER, claims_of, life_of
from shoal.kube.client import Client, Query
from shoal.kube.config.credentials import Credentials, Grant, Sources, bearer
from shoal.kube.config.kubeconfig import Config, environment_proxy
from shoal.kube.config.proxy import parse_address
from shoal.kube.errors import KubeError
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Raw, Store
from shoal.kube.resources import SECRETS, Meta
from shoal.names import DNS_LABEL

log = logging.getLogger(__name__)

WHERE = f"the Secret {names.AGENT_NAMESPACE}/{names.CREDENTIAL}"
_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 30.0


@dataclass(frozen=True)
class Credential:
    cluster: str
    server: str
    authority: str = field(repr=False)
    token: str = field(repr=False)
    version: str
    printed: bool = False
    """It comes from a printed join, which this member has yet to finish."""

    @property
    def hub(self) -> tuple[object, ...]:
        """Identifies the hub across token renewals. A rebuilt hub differs, since its account is new."""
        account = dig(claims_of(self.token), "kubernetes.io", "serviceaccount", "uid")
        return self.cluster, self.server, self.authority, account or self.token


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


def _read(meta: Meta, raw: Raw, old: Credential | None) -> Credential:
    data = msgspec.json.decode(raw, type=_Secret).data
    cluster, server, authority, token = (
        data.get(key, b"").decode("utf-8-sig", errors="replace").strip()
        for key in ("cluster", "server", "ca.crt", "token")
    )
    return Credential(cluster, server, authority, token, meta.resource_version, PRINTED in data)


def renewal_time(token: str, longest: float) -> float | None:
    """None if it never expires."""
    if (life := life_of(token)) is None:
        return None
    return life.expires_at.timestamp() - life.seconds + min(life.seconds * RENEWED_AFTER, longest)


class CredentialManager:
    def __init__(self, member: Client) -> None:
        self._member = member
        self._changed = asyncio.Event()
        query = Query(SECRETS, names.AGENT_NAMESPACE, fields=f"metadata.name={names.CREDENTIAL}")
        self.store = Store(_read, lambda *_: self._changed.set())
        self.informer = Informer(member, query, self.store)

    @property
    def current(self) -> Credential | None:
        return self.store.items.get(f"{names.AGENT_NAMESPACE}/{names.CREDENTIAL}")

    async def replaced(self, credential: Credential | None) -> None:
        """Returns once the Secret is for another hub, or has come or gone."""
        while (self.current and self.current.hub) == (credential and credential.hub):
            self._changed.clear()
            await self._changed.wait()

    def config(self, credential: Credential) -> Config:
        """The hub's client config. It follows renewals, and never sends a token that is for another hub."""
        address = parse_address(credential.server, "https")
        if address is None or address.scheme != "https":
            raise InputError("its server is not an https:// URL")
        if not DNS_LABEL.fullmatch(credential.cluster):
            raise InputError("its cluster is not a cluster's name")
        bearer(credential.token, "its token")
        latest = credential

        def issue() -> Grant:
            nonlocal latest
            if (now := self.current) and now.hub == credential.hub:
                latest = now
            return Grant(latest.token, expires=time.time() + _REREAD_SECONDS)

        sources = Sources(authority=credential.authority.encode() or None, issuer=issue)
        namespace = names.member_namespace(credential.cluster)
        return Config(address, namespace, Credentials(sources), environment_proxy(address))

    async def keep_renewing(self, hub: Client, credential: Credential, longest: float) -> None:
        while True:
            # Poll instead of sleeping until it is due: a rejoin may bring a token with a shorter life.
            await asyncio.sleep(min(longest, _RETRY_SECONDS))
            current = self.current
            due = renewal_time(current.token, longest) if current and current.hub == credential.hub else None
            if current and due is not None and time.time() >= due:
                try:
                    await self._renew(hub, current)
                except KubeError as error:
                    log.warning("cannot renew the token for the hub yet: %s", error)

    async def _renew(self, hub: Client, old: Credential) -> None:
        token = await request_token(hub, old.cluster)
        # The patch names the version, so that it cannot overwrite a join that came meanwhile.
        patch = {
            "metadata": {"resourceVersion": old.version},
            "data": {"token": base64.b64encode(token.encode()).decode()},
        }
        await self._member.patch(SECRETS, names.CREDENTIAL, patch, names.AGENT_NAMESPACE)
        log.info("renewed the token for the hub")
