"""shoal mesh agent"""

import os
from functools import partial
from typing import Annotated, Any

import typer

from shoal.cli import options

Text = str | None


def _flag(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about, show_default=False)


def agent(
    ctx: typer.Context,
    node: Annotated[Text, _flag("--node", "NAME", "This node. Default: $NODE_NAME, else this pod's.")] = None,
    listen: Annotated[
        Text,
        _flag(
            "--listen",
            "HOST:PORT",
            "All agents use one port. In a pod, give [::]:8080. Default: 127.0.0.1:8080.",
        ),
    ] = None,
    advertise: Annotated[
        Text, _flag("--advertise", "HOST", "The address to gossip. Default: the listen host, else $POD_IP.")
    ] = None,
    membership: Annotated[
        Text, _flag("--membership", "watch|gossip", "How peers are found. Default: watch.")
    ] = None,
    selector: Annotated[
        Text, _flag("--selector", "LABELS", "Selects the agents' pods. Default: $KUBENURSE_NEIGHBOUR_FILTER.")
    ] = None,
    interval: Annotated[
        Text,
        _flag(
            "--interval", "DURATION", "The length of a round. Default: $KUBENURSE_CHECK_INTERVAL, else 5s."
        ),
    ] = None,
    timeout: Annotated[Text, _flag("--timeout", "DURATION", "For a probe to a peer. Default: 2s.")] = None,
    neighbours: Annotated[
        Text,
        _flag(
            "--neighbours",
            "N|P%",
            "Peers probed in every round; 0 is all. Default: $KUBENURSE_NEIGHBOUR_LIMIT, else 10.",
        ),
    ] = None,
    rotating: Annotated[Text, _flag("--rotating", "N", "Other peers probed in turn. Default: 5.")] = None,
    collector: Annotated[
        list[str] | None,
        _flag(
            "--collector",
            "URL",
            "Where to report, at each address of the name. Up to 16. Default: $SHOAL_MESH_COLLECTORS, with spaces.",
        ),
    ] = None,
    key_file: Annotated[
        Text,
        _flag("--key-file", "FILE", "The shared key, for gossip and reports. Default: $SHOAL_MESH_KEY_FILE."),
    ] = None,
    shutdown: Annotated[
        Text,
        _flag(
            "--shutdown",
            "DURATION",
            "How long to keep answering after SIGTERM. Default: $KUBENURSE_SHUTDOWN_DURATION, else 5s.",
        ),
    ] = None,
    tls_port: Annotated[Text, _flag("--tls-port", "PORT", "With KUBENURSE_USE_TLS. Default: 8443.")] = None,
    channels: Annotated[
        Text, _flag("--channels", "LIST", "Probed besides HTTP, or none. Default: ipv4,ipv6,udp,icmp,host.")
    ] = None,
    addresses: Annotated[
        Text, _flag("--addresses", "IP,IP", "This pod's, of both families. Default: $POD_IPS.")
    ] = None,
    host_address: Annotated[Text, _flag("--host-address", "IP", "This node's. Default: $HOST_IP.")] = None,
    host_port: Annotated[
        Text, _flag("--host-port", "PORT", "Where hosts are probed. It may be closed. Default: 10256.")
    ] = None,
    metrics_listen: options.MetricsListen = None,
    log_format: options.LogFormatFlag = options.Format.TEXT,
    log_level: options.LogLevelFlag = options.LogLevel.INFO,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[
        Text,
        options.namespace_flag("Of the agents' pods. Default: $KUBENURSE_NAMESPACE, else the context's."),
    ] = None,
) -> None:
    """Probe the network from this node. Takes kubenurse's variables, and serves its routes and metrics."""
    from shoal.kube.config.kubeconfig import load_config
    from shoal.mesh.agent.main import run_agent
    from shoal.mesh.agent.settings import read_settings
    from shoal.server.standalone import run_server

    flags = {f"--{name}".replace("_", "-"): value for name, value in ctx.params.items()}
    settings = read_settings(flags, collector or (), os.environ)
    config = load_config(kubeconfig, context, settings.namespace)
    run_server(partial(run_agent, settings, config), settings.node or "agent", log_format.value, log_level)
