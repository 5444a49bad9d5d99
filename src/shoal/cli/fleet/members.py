"""shoal fleet init, join and leave"""

from typing import TYPE_CHECKING, Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError
from shoal.report.words import some, span

if TYPE_CHECKING:
    from shoal.fleet.cluster import Room, TokenLife

ClusterName = Annotated[
    str, typer.Argument(metavar="CLUSTER", help="The member's name in the fleet, of up to 49 characters.")
]
MemberKubeconfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="The member's kubeconfig. Default: the same as the hub's.")
]
MemberContext = Annotated[str | None, typer.Option(metavar="NAME", help="The member's kubeconfig context.")]
_MOST_NAMED = 10


def init(
    print_only: Annotated[
        bool, typer.Option("--print", "--dry-run", help="Print the objects, and talk to no cluster.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Make a cluster the hub, or upgrade one.

    It installs the fleet's kinds, the hub controller's account, and the admission policy shoal-fleet-orphan,
    which makes --cascade=orphan safe. It starts no pod.
    """
    from shoal.fleet import names
    from shoal.fleet.admin import install
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents

    if print_only:
        typer.echo(dump_documents([*install.hub_objects()]), nl=False)
        return
    config = load_config(kubeconfig, context)
    options.with_client(config, install.init)
    typer.echo(f"{config.server} is a hub.")
    typer.echo(
        f'Run "shoal fleet hub" there as the service account {names.HUB_NAMESPACE}/{names.HUB_ACCOUNT}, '
        'and add members with "shoal fleet join".'
    )


def join(
    name: ClusterName,
    member_context: MemberContext = None,
    member_kubeconfig: MemberKubeconfig = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label the Cluster. May be repeated.")
    ] = None,
    zone: Annotated[str | None, typer.Option(metavar="NAME", help="Its zone. Default: its nodes'.")] = None,
    region: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its region. Default: its nodes'.")
    ] = None,
    elastic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="nodes=N,cpu=Q,memory=Q", help="Nodes that its autoscaler can add. May be repeated."
        ),
    ] = None,
    pod_range: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CIDR", help="Its pods' addresses. May be repeated. Default: its nodes' podCIDRs."
        ),
    ] = None,
    hub_server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The hub's address as the member reaches it. Default: as you do."),
    ] = None,
    hub_ca: Annotated[
        str | None, typer.Option(metavar="FILE", help="The certificate authority for that address.")
    ] = None,
    print_only: Annotated[
        bool,
        typer.Option(
            "--print", help="Join on the hub, and print what to apply on the member. That includes its token."
        ),
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Add a member to the hub that --context names, or renew its credential.

    A member is known by the UID of its kube-system namespace, and has one name at a time. It starts no pod.
    """
    from pathlib import Path

    from shoal.fleet import names
    from shoal.fleet.admin import joining
    from shoal.kube.client import Client
    from shoal.kube.config.credentials import read_source
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents
    from shoal.kube.errors import CredentialError

    joining.check_cluster_name(name)
    if print_only and (member_context or member_kubeconfig):
        raise InputError("--print does not talk to the member. Leave out either it or the --member flags")
    if not (print_only or member_context or member_kubeconfig):
        raise InputError(
            "say which cluster is the member: pass --member-context or --member-kubeconfig, "
            "or --print if you cannot reach it from here"
        )
    labels = _pairs("--label", [pair for each in label or () for pair in each.split(",")])
    labels |= {key: value for key, value in ((names.ZONE, zone), (names.REGION, region)) if value}
    rooms = [_room(text) for text in elastic] if elastic else None
    try:
        authority = read_source(Path(hub_ca)) if hub_ca else None
    except CredentialError as error:
        raise InputError(f"--hub-ca: {error}") from None
    if authority == b"":
        raise InputError(f"--hub-ca: {hub_ca} is empty")
    hub_config = load_config(kubeconfig, context)
    if print_only:
        printed, objects = options.with_client(
            hub_config,
            lambda hub: joining.join_by_manifests(
                hub,
                name,
                labels,
                server=hub_server,
                authority=authority,
                elastic=rooms,
                pod_ranges=pod_range or None,
            ),
        )
        typer.echo(dump_documents([*objects]), nl=False)
        which = f"the cluster that is already {name}, since no other can use it" if printed.rejoined else name
        typer.echo(
            f'Apply this to {which}, and run "shoal fleet agent" there. It will dial {printed.server}.\n'
            f"It holds a credential, so keep it out of Git. {_token_line(printed.token)}".rstrip(),
            err=True,
        )
        return
    member_config = load_config(member_kubeconfig or kubeconfig, member_context)

    async def run(hub: Client) -> joining.Outcome:
        async with Client(member_config) as member:
            return await joining.join(
                hub,
                member,
                name,
                labels,
                server=hub_server,
                authority=authority,
                elastic=rooms,
                pod_ranges=pod_range or None,
            )

    outcome = options.with_client(hub_config, run)
    typer.echo(
        f"{name} has joined{' again' if outcome.rejoined else ''}, and reaches the hub at {outcome.server}."
    )
    if not outcome.rejoined:
        account = f"{names.AGENT_NAMESPACE}/{names.AGENT_ACCOUNT}"
        typer.echo(f'It is pending until "shoal fleet agent" runs there, as the service account {account}.')
    if outcome.token:
        typer.echo(_token_line(outcome.token))


def _token_line(life: "TokenLife | None") -> str:
    from shoal.fleet.tokens import caution, moment

    if life is None:
        return ""
    line = f"Its token lasts {span(life.seconds)}, until {moment(life.expires_at)}, and a running agent renews it."
    return f"{line}\nNote: {caution(life)}." if caution(life) else line


def leave(
    name: ClusterName,
    member_context: MemberContext = None,
    member_kubeconfig: MemberKubeconfig = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Revoke a member's credential. What it runs keeps running there; to move that, drain it first.

    With a --member flag, the agent's credential and rights are removed from the member too.
    """
    from shoal.fleet.admin import maintenance
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config
    from shoal.report.text import printable

    reached = bool(member_context or member_kubeconfig)

    async def run(hub: Client) -> maintenance.Departure:
        if not reached:
            return await maintenance.leave(hub, name)
        async with Client(load_config(member_kubeconfig or kubeconfig, member_context)) as member:
            return await maintenance.leave(hub, name, member)

    departure = options.with_client(load_config(kubeconfig, context), run)
    if not departure.known:
        typer.echo(f"This hub did not know {name}. Its credential is removed, and what it runs is untouched.")
        return
    typer.echo(f"{name} has left the fleet, and its credential is revoked. Nothing that it runs was deleted.")
    if left := departure.workloads:
        typer.echo(printable(f"These keep running there, unmanaged: {some(left, _MOST_NAMED)}."))
        typer.echo("The hub starts their replicas elsewhere, except stateful ones that have not opted in.")
    if not reached:
        typer.echo("Stop its agent. To remove the agent's rights too, run this again with --member-context.")


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"{flag} takes KEY=VALUE, not {text[:80]!r}")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}


def _room(text: str) -> "Room":
    from shoal.fleet.cluster import Room
    from shoal.units import parse_quantity

    free = _pairs("--elastic", text.split(","))
    nodes = free.pop("nodes", "")
    if not (nodes.isascii() and nodes.isdigit() and len(nodes) < 7 and {"cpu", "memory"} <= free.keys()):
        raise InputError(f"--elastic takes the form nodes=10,cpu=8,memory=32Gi, not {text[:80]!r}")
    if any(parse_quantity(quantity) < 0 for quantity in free.values()):
        raise InputError("--elastic takes no negative quantity")
    return Room(int(nodes), {"pods": "110"} | free)
