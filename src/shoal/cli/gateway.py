"""shoal gateway"""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError

if TYPE_CHECKING:
    from shoal.gateway.following.stores import MapStore


def gateway(
    home: Annotated[
        str,
        typer.Option(
            metavar="CONTEXT", help="The cluster for cluster-scoped objects and unrouted namespaces."
        ),
    ],
    tls_cert: Annotated[
        str, typer.Option(metavar="FILE", help="The serving certificate. Read again when it changes.")
    ],
    tls_key: Annotated[str, typer.Option(metavar="FILE", help="The key of --tls-cert.")],
    route: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMESPACE=CONTEXT",
            help="Where namespaces live, such as 'team-a*=east'. May be repeated, for up to 64 clusters: "
            "the first match decides.",
        ),
    ] = None,
    map_file: Annotated[
        str | None,
        typer.Option(
            "--map",
            metavar="FILE",
            help="More routes, and moved namespaces. Followed as it changes. The smallest map is 'routes: []'.",
        ),
    ] = None,
    map_object: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME",
            help="The same, in a ConfigMap, which is created if missing. Needs get, list, watch, create and "
            "patch on it, and list, create, patch and delete on the Leases beside it.",
        ),
    ] = None,
    map_context: Annotated[
        str | None,
        typer.Option(
            metavar="CONTEXT",
            help="The cluster and user for --map-object. Default: the pod's service account, or else --home.",
        ),
    ] = None,
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="Serve the API.")] = "127.0.0.1:8443",
    metrics_listen: options.MetricsListen = None,
    log_format: options.LogFormatFlag = options.Format.TEXT,
    log_level: options.LogLevelFlag = options.LogLevel.INFO,
    kubeconfig: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The clusters' addresses and CAs. No caller gets its users' rights."
        ),
    ] = None,
) -> None:
    """Serve several control planes as one, each holding a set of namespaces. Callers bring their own tokens."""
    from shoal.gateway.routes.namespace_map import NamespaceMap, parse_rule
    from shoal.net.addresses import parse_listen

    if not home:  # An unset shell variable must not select the current context.
        raise InputError("--home is empty: name a context")
    namespaces = NamespaceMap(home, [parse_rule(text) for text in route or ()])
    address = parse_listen("--listen", listen)
    metrics_address = options.address("--metrics-listen", metrics_listen)

    from shoal.gateway.following.follower import Follower
    from shoal.gateway.routes.cluster_pool import ClusterPool
    from shoal.gateway.service import serve
    from shoal.kube.certificate import Certificate
    from shoal.server.standalone import run_server

    pool = ClusterPool(kubeconfig)
    pool.load(namespaces)
    store, pod = _store(map_file, map_object, map_context, kubeconfig, home)
    follower = Follower(store, pool, home, route or (), pod) if store else None
    certificate = Certificate(tls_cert, tls_key)
    run_server(
        partial(serve, namespaces, pool, follower, certificate, address, metrics_address),
        "gateway",
        log_format.value,
        log_level,
    )


def _store(
    file: str | None, obj: str | None, context: str | None, kubeconfig: str | None, home: str
) -> "tuple[MapStore | None, str]":
    """Where the map is kept, and this replica's pod if that is beside it."""
    from shoal.gateway.following.stores import FileStore, ObjectStore, parse_object_name
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config

    if file is not None and obj is not None:
        raise InputError("pass --map or --map-object, not both")
    if "" in (file, context):
        raise InputError(f"{'--map' if file == '' else '--map-context'} is empty")
    if obj is None:
        if context:
            raise InputError("--map-context needs --map-object")
        return FileStore(file) if file else None, ""
    namespace, name = parse_object_name(obj)
    pod = os.environ.get("POD_NAME", "")
    own_account = not context and bool(pod or os.environ.get("KUBERNETES_SERVICE_HOST"))
    config = load_config() if own_account else load_config(kubeconfig, context or home)
    store = ObjectStore(Client(config, user_agent="shoal-gateway"), namespace, name)
    return store, pod if own_account and config.namespace == namespace else ""
