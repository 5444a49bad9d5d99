"""shoal route xds"""

from functools import partial
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.route.flags import InputFlags
from shoal.errors import InputError
from shoal.extras import require
from shoal.routing.xds.settings import DEFAULT_MAX_STREAMS, DEFAULT_REPORT_SECONDS, Settings


@with_flag_groups
def xds(
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="Serve xDS.")] = "127.0.0.1:18000",
    metrics_listen: options.MetricsListen = "127.0.0.1:18001",
    tls_cert: Annotated[
        str | None, typer.Option(metavar="FILE", help="Serve xDS over TLS. Read again when it changes.")
    ] = None,
    tls_key: Annotated[str | None, typer.Option(metavar="FILE", help="The key of --tls-cert.")] = None,
    client_ca: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Admit only clients with a certificate from this authority."),
    ] = None,
    watch_namespace: options.WatchNamespaces = None,
    cluster_domain: Annotated[
        str, typer.Option(metavar="DOMAIN", help="What follows .svc in a Service's full name.")
    ] = "cluster.local",
    max_streams: Annotated[
        int, typer.Option(metavar="N", help="The most streams that this replica serves at once.")
    ] = DEFAULT_MAX_STREAMS,
    report_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="How often clients report their calls.")
    ] = f"{DEFAULT_REPORT_SECONDS:g}s",
    *,
    input_flags: InputFlags,
    log_format: options.LogFormatFlag = options.Format.TEXT,
    log_level: options.LogLevelFlag = options.LogLevel.INFO,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Give gRPC clients exact weights for each zone, over xDS. It writes nothing to the cluster."""
    require("xds")
    from shoal.names import DNS_LABEL, check_name
    from shoal.net.addresses import parse_listen
    from shoal.sharding.identity import member_name

    domain = cluster_domain.lower().strip(".")
    if not all(DNS_LABEL.fullmatch(label) for label in domain.split(".")):
        raise InputError(
            f"--cluster-domain: {cluster_domain[:80]!r} is not a domain: write it like cluster.local"
        )
    if max_streams < 1:
        raise InputError(f"--max-streams must be at least 1, not {max_streams}")
    # An empty name, as from an unset variable, must not turn TLS off.
    if (tls_cert is None) != (tls_key is None):
        raise InputError("--tls-cert and --tls-key go together: give both")
    if client_ca is not None and tls_cert is None:
        raise InputError("--client-ca needs --tls-cert and --tls-key")
    settings = Settings(
        listen=parse_listen("--listen", listen),
        metrics_listen=options.address("--metrics-listen", metrics_listen),
        namespaces=tuple(check_name("--watch-namespace", name) for name in watch_namespace or ()),
        domain=domain,
        max_streams=max_streams,
        report_seconds=options.duration_between("--report-interval", report_interval, "1s", "5m"),
    )
    inputs = input_flags.settings()

    from shoal.kube.config.kubeconfig import load_config
    from shoal.routing.xds.service import serve
    from shoal.routing.xds.tls import Tls
    from shoal.server.standalone import run_server

    tls = None if tls_cert is None or tls_key is None else Tls(tls_cert, tls_key, client_ca)
    run_server(
        partial(serve, load_config(kubeconfig, context), settings, inputs, tls),
        member_name(None),
        log_format.value,
        log_level,
    )
