"""shoal mesh collector"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError
from shoal.extras import require
from shoal.names import DNS_LABEL, LABEL_KEY, ZONE


def collector(
    key_file: Annotated[
        str, typer.Option(metavar="FILE", help="The keys shared with the agents. Read again when it changes.")
    ],
    key_secret: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="The Secret behind --key-file. If empty, it gets a random key."
        ),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Take reports, and serve the heat map and metrics.")
    ] = "127.0.0.1:8090",
    zone_label: Annotated[
        str, typer.Option(metavar="LABEL", help="The Node label that names its zone.")
    ] = ZONE,
    rack_label: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The Node label that names its rack.")
    ] = None,
    daemonset: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME",
            help="The agents' DaemonSet, which says what Nodes need one. Without it, those that once had one do.",
        ),
    ] = None,
    agent_grace: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a Node may be without a reporting agent.")
    ] = "2m",
    identity: options.Identity = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Write nothing to the API server.")] = False,
    expiry: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the Topology's status outlives its collector.")
    ] = "2m",
    metrics_listen: options.MetricsListen = None,
    log_format: options.LogFormatFlag = options.Format.TEXT,
    log_level: options.LogLevelFlag = options.LogLevel.INFO,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Take the agents' reports, and name the nodes, racks or zones that are broken."""
    require("mesh")
    from shoal.mesh.collector.settings import Settings
    from shoal.mesh.keys import load_keys
    from shoal.net.addresses import parse_listen
    from shoal.sharding.identity import member_name

    host, port = parse_listen("--listen", listen)
    seconds = options.duration_between("--expiry", expiry, "2s", "24h")
    for flag, label in (("--zone-label", zone_label), ("--rack-label", rack_label or None)):
        if label is not None and not LABEL_KEY.fullmatch(label):
            raise InputError(f"{flag}: {label[:80]!r} is not a label's key: write it like example.com/rack")
    secret = _object("--key-secret", key_secret, "shoal-mesh")
    settings = Settings(
        identity=member_name(identity),
        host=host,
        port=port,
        metrics_listen=options.address("--metrics-listen", metrics_listen),
        key_file=key_file,
        # With the file there, a collector starts even while the API server is away.
        key_secret=None if Path(key_file).exists() else secret,
        zone_label=zone_label,
        rack_label=rack_label,
        read_only=read_only,
        expiry=seconds,
        daemonset=_object("--daemonset", daemonset, "shoal-mesh-agent"),
        grace=options.duration_between("--agent-grace", agent_grace, "1s", "24h"),
    )
    if not settings.key_secret:
        load_keys(key_file)

    from shoal.kube.config.kubeconfig import load_config
    from shoal.mesh.collector.service import serve
    from shoal.server.standalone import run_server

    run_server(
        partial(serve, load_config(kubeconfig, context), settings),
        settings.identity,
        log_format.value,
        log_level,
    )


def _object(flag: str, text: str | None, example: str) -> tuple[str, str] | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    if not all(map(DNS_LABEL.fullmatch, (namespace, *name.split(".")))):
        raise InputError(f"{flag}: {text[:80]!r} is not like shoal-system/{example}")
    return namespace, name
