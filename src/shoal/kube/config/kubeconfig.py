"""Choosing a cluster and an identity the way kubectl does."""

import base64
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from shoal.kube.config.credentials import Credentials, Grant, Sources, basic, bearer
from shoal.kube.config.kubeconfig_files import Cluster, Context, Entry, Merged, User, merge
from shoal.kube.config.proxy import Address, parse_address, proxy_variable
from shoal.kube.errors import ConfigError, CredentialError
from shoal.net.addresses import host_port
from shoal.report.words import some

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_REPLACEMENTS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin", "openstack": "client-keystone-auth"}


@dataclass(frozen=True)
class Config:
    """One cluster and one identity. Transports made from the same Config share its credentials."""

    address: Address
    namespace: str
    credentials: Credentials = field(repr=False)
    proxy: Address | None = None
    tls_server_name: str = ""
    impersonation: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def server(self) -> str:
        return str(self.address)


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    namespace: str | None = None,
    *,
    anonymous: bool = False,
) -> Config:
    """Loads a cluster's address and credentials, for a `Client` or a `Manager`.

    They come from the file `kubeconfig`, else `$KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
    `context` and `namespace` override the file's. With `anonymous`, no user's credentials are loaded.
    """
    wanted, found = _files(kubeconfig)
    merged = merge(found)
    name = context or merged.current_context
    if not (name or merged.clusters or anonymous) and (account := _service_account()):
        return _in_cluster(account, namespace)
    if not found:
        places = ", ".join(map(str, wanted))
        raise ConfigError(f"no kubeconfig at {places}, and not in a pod. Pass --kubeconfig or set KUBECONFIG")
    chosen = _choose(merged, name, ", ".join(map(str, found)))
    if anonymous:
        merged.users.clear()
        chosen = replace(chosen, value=Context(cluster=chosen.value.cluster))
    return _from_context(merged, chosen, namespace)


@dataclass(frozen=True)
class Contexts:
    current: str
    servers: dict[str, str]
    """By context, each written as `Config.server` is."""
    verified: list[str]
    """The contexts whose servers must prove who they are."""


def context_servers(kubeconfig: str | os.PathLike[str] | None) -> Contexts:
    """Where the contexts lead, without loading any credential."""
    merged, servers, verified = merge(_files(kubeconfig)[1]), {}, []
    for name, context in merged.contexts.items():
        if cluster := merged.clusters.get(context.value.cluster):
            with suppress(ConfigError):
                address = _address(cluster, User())
                servers[name] = str(address)
                if address.scheme == "https" and not cluster.value.insecure_skip_tls_verify:
                    verified.append(name)
    return Contexts(merged.current_context, servers, verified)


def _files(kubeconfig: str | os.PathLike[str] | None) -> tuple[list[Path], list[Path]]:
    """The files to look for, and those of them to read."""
    if kubeconfig:
        return [Path(kubeconfig)], [Path(kubeconfig)]
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    wanted = list(dict.fromkeys(listed)) or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    return wanted, [path for path in wanted if _exists(path)]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return True  # Reading it will say what is wrong.


def _choose(merged: Merged, name: str, files: str) -> Entry[Context]:
    if name in merged.contexts:
        return merged.contexts[name]
    if not merged.contexts:
        raise ConfigError(
            f"{files}: no context is defined. Pass another --kubeconfig, or add a cluster to it"
        )
    names = sorted(merged.contexts)
    choices = some([*map(repr, names)], 8)
    cause = f"no context is named {name!r}" if name else "current-context is not set"
    raise ConfigError(f"{files}: {cause}. Pass --context with one of {choices}")


def _from_context(merged: Merged, context: Entry[Context], namespace: str | None) -> Config:
    cluster = merged.clusters.get(context.value.cluster)
    if cluster is None:
        raise context.error(f"its cluster {context.value.cluster!r} is not defined. Add it under clusters")
    user = merged.users.get(context.value.user) or Entry(context.file, "user", "", User())
    address = _address(cluster, user.value)
    if address.scheme == "https":
        if context.value.user and context.value.user not in merged.users:
            raise context.error(f"its user {context.value.user!r} is not defined. Add it under users")
        sources = _sources(cluster, user)
    else:
        sources = Sources(tls=False)  # Like kubectl, never send a user's credentials in the clear.
    if address.username:
        login = basic(address.username, address.password)
        sources = replace(sources, authorization=login, token_file=None, issuer=None)
    try:
        credentials = Credentials(sources)
    except CredentialError as error:
        raise context.error(str(error)) from None
    return Config(
        address,
        namespace or context.value.namespace or _pod_namespace(),
        credentials,
        _proxy(cluster, address),
        cluster.value.tls_server_name,
        _impersonation(user),
    )


def _address(entry: Entry[Cluster], user: User) -> Address:
    cluster = entry.value
    if not cluster.server:
        raise entry.error("has no server. Add one, such as https://host:6443")
    secure = (
        cluster.certificate_authority
        or cluster.certificate_authority_data
        or cluster.insecure_skip_tls_verify
        or user.client_certificate
        or user.client_certificate_data
    )
    address = parse_address(cluster.server, "https" if secure else "http")
    if address is None or address.scheme not in ("http", "https"):
        raise entry.error("server is not a URL such as https://host:6443")
    return address


def _proxy(cluster: Entry[Cluster], server: Address) -> Address | None:
    url = cluster.value.proxy_url
    if not url:
        return environment_proxy(server)
    if "://" not in url or (proxy := parse_address(url)) is None:
        raise cluster.error("proxy-url is not an http://, https:// or socks5:// URL")
    return proxy


def environment_proxy(server: Address) -> Address | None:
    variable = proxy_variable(server, os.environ)
    if variable is None:
        return None
    if (proxy := parse_address(os.environ[variable])) is None:
        raise ConfigError(f"${variable} is not an http://, https:// or socks5:// URL. Correct or unset it")
    return proxy


def _pem(entry: Entry[Cluster] | Entry[User], key: str, path: str, data: str) -> bytes | Path | None:
    if path and data:
        raise entry.error(f"has both {key} and {key}-data. Remove one")
    if not data:
        return entry.path(path) if path else None
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise entry.error(f"{key}-data is not base64. Encode the whole PEM file") from None


def _sources(cluster_entry: Entry[Cluster], entry: Entry[User]) -> Sources:
    cluster, user = cluster_entry.value, entry.value
    authority = _pem(
        cluster_entry,
        "certificate-authority",
        cluster.certificate_authority,
        cluster.certificate_authority_data,
    )
    if authority and cluster.insecure_skip_tls_verify:
        raise cluster_entry.error("has both a certificate authority and insecure-skip-tls-verify. Remove one")
    certificate = _pem(entry, "client-certificate", user.client_certificate, user.client_certificate_data)
    key = _pem(entry, "client-key", user.client_key, user.client_key_data) if certificate else None
    if certificate and not key:
        raise entry.error("has a client certificate without a key. Add client-key or client-key-data")
    authorization = _authorization(entry)
    token_file = entry.path(user.token_file) if user.token_file else None
    issuer = _issuer(entry, cluster, authority)
    if authorization or token_file or (certificate and user.exec):
        issuer = None  # A fixed credential wins.
    insecure = cluster.insecure_skip_tls_verify
    return Sources(True, insecure, authority, certificate, key, authorization, token_file, issuer)


def _authorization(entry: Entry[User]) -> str:
    user = entry.value
    if user.username or user.password:
        if user.token or user.token_file:
            raise entry.error("has both a token and a username or password. Remove one")
        return basic(user.username, user.password) if user.username else ""
    try:
        return bearer(user.token, "token") if user.token else ""
    except CredentialError as error:
        raise entry.error(f"{error}. Put it on one line") from None


def _issuer(
    entry: Entry[User], cluster: Cluster, authority: bytes | Path | None
) -> Callable[[], Grant] | None:
    spec, provider = entry.value.exec, entry.value.auth_provider
    if spec and provider:
        raise entry.error("has both exec and auth-provider. Remove auth-provider")
    if spec:
        from shoal.kube.config.exec_plugin import exec_plugin

        return exec_plugin(entry, spec, cluster, authority)
    if provider is None:
        return None
    if provider.name != "oidc":
        plugin = (
            f"the exec plugin {_REPLACEMENTS[provider.name]}" if provider.name in _REPLACEMENTS else "exec"
        )
        raise entry.error(f"Kubernetes no longer has an auth-provider {provider.name!r}. Use {plugin}")
    from shoal.kube.config.oidc import OidcProvider

    key = "idp-certificate-authority"
    data = provider.config.get(f"{key}-data", "")
    path = "" if data else provider.config.get(key, "")
    # This is the one path that kubectl takes from the working directory.
    trusted = _pem(entry, key, path and str(Path(path).absolute()), data)
    return OidcProvider(replace(entry, file=entry.file.absolute()), provider.config, trusted)


def _impersonation(entry: Entry[User]) -> tuple[tuple[str, str], ...]:
    user = entry.value
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_user:
        headers.insert(0, ("Impersonate-User", user.as_user))
    elif headers:
        raise entry.error("has as-uid, as-groups or as-user-extra without a user. Add `as`")
    if not all(value.isprintable() for _, value in headers):
        raise entry.error("an impersonated name holds a line break or a control character. Remove it")
    return tuple(headers)


def _service_account() -> Path | None:
    """The folder of the pod's credentials, if this is a pod."""
    if os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT"):
        return Path(os.environ.get("SHOAL_SERVICE_ACCOUNT_DIR") or _SERVICE_ACCOUNT).absolute()
    return None


def _pod_namespace() -> str:
    account = _service_account()
    if account is None or not _exists(account / "token"):
        return "default"
    try:
        return os.environ.get("POD_NAMESPACE") or (account / "namespace").read_text().strip() or "default"
    except (OSError, ValueError):
        return "default"


def _in_cluster(account: Path, namespace: str | None) -> Config:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    address = parse_address(f"https://{host_port(host, port)}")
    if address is None:
        raise ConfigError("$KUBERNETES_SERVICE_HOST and $KUBERNETES_SERVICE_PORT are not a host and a port")
    authority = account / "ca.crt" if _exists(account / "ca.crt") else None
    try:
        credentials = Credentials(Sources(authority=authority, token_file=account / "token"))
    except CredentialError as error:
        raise ConfigError(
            f"no kubeconfig, and the pod's service account is not usable: {error}. "
            "Set automountServiceAccountToken, or pass --kubeconfig"
        ) from None
    return Config(address, namespace or _pod_namespace(), credentials, environment_proxy(address))
