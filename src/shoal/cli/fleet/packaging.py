"""The flags that shoal fleet apply and diff share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shoal.cli import options
from shoal.errors import InputError

if TYPE_CHECKING:
    from shoal.fleet.packaging.package import Choices


class Spread(StrEnum):
    REGION = "region"
    ZONE = "zone"
    CLUSTER = "cluster"


Files = Annotated[
    list[str],
    typer.Option("--filename", "-f", metavar="PATH", help="A file, a directory, or -. May be repeated."),
]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", help="Read subdirectories too.")]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="The Workload's name. Default: the one that has these objects, else the first Deployment's.",
    ),
]
Replicas = Annotated[
    int | None,
    typer.Option(metavar="N", help="The first Deployment's replicas: in all, or per cluster if duplicated."),
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Use only clusters with these labels."),
]
Duplicate = Annotated[
    bool, typer.Option("--duplicate", help="Every selected cluster runs the manifests as written.")
]
Apart = Annotated[
    bool, typer.Option("--apart", help="Place each Deployment by itself, and divide StatefulSets.")
]
Whole = Annotated[
    bool, typer.Option("--whole", help="A cluster runs every part or none. The default for a new Workload.")
]
SpreadOver = Annotated[Spread | None, typer.Option(help="What to spread over. Default: zone.")]
Preferences = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME[,weight=N,min=N,max=N,tier=N]",
        help="A preference, which excludes no other cluster. May be repeated.",
    ),
]
Rebalance = Annotated[
    bool | None, typer.Option("--rebalance/--no-rebalance", help="Move running replicas to even out shares.")
]
Failover = Annotated[
    bool | None,
    typer.Option(
        "--failover/--no-failover",
        help="Move it when its cluster fails, even without its data. Default: only if it is stateless.",
    ),
]
Secrets = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Send along a Secret that is already on the hub. May be repeated."),
]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete the Workload's objects that the files lack, and list them.")
]
Adopt = Annotated[
    bool, typer.Option("--adopt", help="Take over these objects where members run them. No pod restarts.")
]
Namespace = Annotated[
    str | None,
    options.namespace_flag("On the hub and on members. Default: the manifests', or the context's."),
]


def placement_of(
    selector: str | None,
    duplicate: bool,
    apart: bool,
    whole: bool,
    spread: Spread | None,
    cluster: list[str] | None,
    rebalance: bool | None,
    failover: bool | None,
) -> dict[str, Any]:
    """The fields of spec.placement that the flags set."""
    from shoal.kube.selector_parsing import selector_object

    modes = [
        mode for mode, chosen in (("duplicated", duplicate), ("apart", apart), ("whole", whole)) if chosen
    ]
    if len(modes) > 1:
        raise InputError("--duplicate, --apart and --whole exclude each other. Give one")
    placement = {
        "mode": modes[0] if modes else None,
        "clusterSelector": None if selector is None else selector_object(selector),
        "spread": spread and spread.value,
        "rebalance": rebalance,
        "clusters": [_preference(text) for text in cluster] if cluster else None,
        "failover": failover,
    }
    return {key: value for key, value in placement.items() if value is not None}


def check_adoption(choices: "Choices", prune: bool) -> None:
    if choices.replicas is not None:
        raise InputError(
            "--adopt keeps the replicas that run, so it takes no --replicas. Scale it afterwards"
        )
    if prune:
        raise InputError("--adopt deletes nothing, so it takes no --prune. Prune it afterwards")


def note(line: str) -> None:
    from shoal.report.text import printable

    typer.echo(f"note: {printable(line)}", err=True)


def _preference(text: str) -> dict[str, Any]:
    from shoal.fleet.admin.joining import check_cluster_name

    name, *settings = (word.strip() for word in text.split(","))
    preference: dict[str, Any] = {"name": check_cluster_name(name)}
    for key, _, value in (setting.partition("=") for setting in settings):
        if key not in ("weight", "min", "max", "tier") or not (value.isdecimal() and len(value) < 8):
            raise InputError(f"--cluster takes the form eu-1,weight=2,min=1,max=8,tier=0, not {text[:80]!r}")
        preference[key] = int(value)
    return preference
