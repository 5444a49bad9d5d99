"""shoal fleet dns"""

from functools import partial
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError
from shoal.extras import require


def dns(
    domain: Annotated[
        str | None,
        typer.Option(
            "--domain",
            metavar="DOMAIN",
            help="Serve load balancers under this domain, from the hub. Default: clusterset.local, from a member.",
        ),
    ] = None,
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="Serve UDP and TCP.")] = "127.0.0.1:1053",
    ttl: Annotated[
        str, typer.Option(metavar="DURATION", help="How long resolvers may keep an answer, or its absence.")
    ] = "5s",
    nameserver: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=ADDRESS,...]",
            help="An NS record of the zone. A name inside the zone needs its addresses. "
            "May be repeated. Default: ns.ZONE, with an address only if --listen names one.",
        ),
    ] = None,
    subnet: Annotated[
        list[str] | None,
        typer.Option(metavar="CIDR=REGION[/ZONE]", help="Where clients are. May be repeated."),
    ] = None,
    subnets: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Lines of SUBNET REGION [ZONE], up to 8 MiB. Read again when it changes, unless it is then wrong.",
        ),
    ] = None,
    min_addresses: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Add farther addresses to the nearest, up to this many in all. "
            "Some resolvers shuffle them, so only 1 keeps all traffic near.",
        ),
    ] = 2,
    checks: Annotated[
        bool, typer.Option(help="Connect to each load balancer, to see that it is alive.")
    ] = True,
    check_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="How often, and how long a connection may take.")
    ] = "2s",
    state: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Keep the zone here, to restart without the API server. One file for each replica.",
        ),
    ] = None,
    rate_limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Equal UDP responses a second to one network, and ten times that in all. 0 is no limit. "
            "Default: 200 with --domain, else 0.",
        ),
    ] = None,
    rate_limit_slip: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Over the limit, truncate one response in N and drop the rest. 0 drops all. "
            "Drops make real resolvers in that network time out.",
        ),
    ] = 1,
    rate_limit_exempt: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="Clients with no limit. May be repeated.")
    ] = None,
    metrics_listen: options.MetricsListen = None,
    log_format: options.LogFormatFlag = options.Format.TEXT,
    log_level: options.LogLevelFlag = options.LogLevel.INFO,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Serve names for exported Services: inside a member, or with --domain to the outside. It only reads."""
    require("fleet")
    from shoal.fleet.dns.inside import APEX
    from shoal.fleet.dns.outside import MAX_ADDRESSES
    from shoal.fleet.dns.settings import Settings, parse_domain, parse_nameservers, parse_rate_limit
    from shoal.net.addresses import parse_listen

    if domain is None and (subnet or subnets is not None):
        raise InputError(
            "--subnet and --subnets need --domain: clusterset.local is the same for every client"
        )
    seconds = options.duration("--ttl", ttl)
    if not 0 <= seconds <= 3600 or seconds != int(seconds):
        raise InputError(f"--ttl must be whole seconds from 0s to 1h, not {ttl!r}")
    interval = options.duration_between("--check-interval", check_interval, "100ms", "1m")
    if not 1 <= min_addresses <= MAX_ADDRESSES:
        raise InputError(f"--min-addresses must be from 1 to {MAX_ADDRESSES}, not {min_addresses}")
    if state == "":
        raise InputError("--state is empty: name a file")
    apex = APEX if domain is None else parse_domain(domain)
    address = parse_listen("--listen", listen)
    settings = Settings(
        apex=apex,
        listen=address,
        metrics_listen=options.address("--metrics-listen", metrics_listen),
        nameservers=parse_nameservers(nameserver or (), apex, address[0]),
        ttl=int(seconds),
        min_addresses=min_addresses,
        check_interval=interval if checks else None,
        subnet_file=subnets,
        subnet_flags=subnet or (),
        state=state,
        rate_limit=parse_rate_limit(rate_limit, rate_limit_slip, rate_limit_exempt or (), apex),
    )

    from shoal.fleet.dns.service import serve
    from shoal.kube.config.kubeconfig import load_config
    from shoal.server.standalone import run_server

    run_server(partial(serve, load_config(kubeconfig, context), settings), "dns", log_format.value, log_level)
