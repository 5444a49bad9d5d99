"""shoal fleet apply and delete"""

import json
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

import typer

from shoal.cli import options
from shoal.errors import InputError


class Spread(StrEnum):
    REGION = "region"
    ZONE = "zone"
    CLUSTER = "cluster"


def apply(
    filename: Annotated[
        list[str],
        typer.Option("--filename", "-f", metavar="PATH", help="A file, a directory, or -. May be repeated."),
    ],
    recursive: Annotated[bool, typer.Option("--recursive", "-R", help="Read subdirectories too.")] = False,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="Default: the Workload that has these objects, else the first Deployment's.",
        ),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The first Deployment's replicas: in all, or per cluster if duplicated."
        ),
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="SELECTOR", help="Use only clusters with these labels."),
    ] = None,
    duplicate: Annotated[
        bool, typer.Option("--duplicate", help="Every selected cluster runs the manifests as written.")
    ] = False,
    apart: Annotated[
        bool, typer.Option("--apart", help="Place each Deployment by itself, and divide StatefulSets.")
    ] = False,
    whole: Annotated[
        bool,
        typer.Option("--whole", help="A cluster runs every part or none. The default for a new Workload."),
    ] = False,
    spread: Annotated[Spread | None, typer.Option(help="What to spread over. Default: zone.")] = None,
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[,weight=N,min=N,max=N,tier=N]", help="A preference. May be repeated."),
    ] = None,
    rebalance: Annotated[
        bool | None,
        typer.Option("--rebalance/--no-rebalance", help="Move running replicas to even out shares."),
    ] = None,
    failover: Annotated[
        bool | None, typer.Option("--failover/--no-failover", help="Default: only if it is stateless.")
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Send along a Secret that is already on the hub. May be repeated."),
    ] = None,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Delete the Workload's objects that the files lack, and list them."),
    ] = False,
    print_only: Annotated[
        bool, typer.Option("--print", "--dry-run", help="Print the Workload, and talk to no cluster.")
    ] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[
        str | None,
        options.namespace_flag("On the hub and on members. Default: the manifests', or the context's."),
    ] = None,
) -> None:
    """Run ordinary manifests on the fleet, as one Workload."""
    from shoal.fleet.packaging import applying, files
    from shoal.fleet.packaging.checks import check_workload
    from shoal.fleet.packaging.package import Choices, package
    from shoal.fleet.packaging.printing import for_git
    from shoal.fleet.packaging.warnings import remarks_on
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents
    from shoal.kube.selector_parsing import selector_object
    from shoal.report.text import printable

    modes = [
        mode for mode, chosen in (("duplicated", duplicate), ("apart", apart), ("whole", whole)) if chosen
    ]
    if len(modes) > 1:
        raise InputError("--duplicate, --apart and --whole exclude each other. Give one")
    if prune and print_only:
        raise InputError("--print talks to no cluster, so it cannot say what --prune would delete. Give one")
    placement = {
        "mode": modes[0] if modes else None,
        "clusterSelector": None if selector is None else selector_object(selector),
        "spread": spread and spread.value,
        "rebalance": rebalance,
        "clusters": [_preference(text) for text in cluster] if cluster else None,
        "failover": failover,
    }
    given = {key: value for key, value in placement.items() if value is not None}
    choices = Choices(name, namespace, replicas, given, secret or ())
    found = files.read(filename, recursive=recursive)
    if print_only:
        packages = package(found, choices, note=_note)
        for each in packages:
            check_workload(each.workload)
            for remark in remarks_on(each.workload, each.manifests):
                _note(remark)
        if left_out := [secret["metadata"]["name"] for each in packages for secret in each.secrets]:
            _note(
                f"Secrets are never printed. Create these on the hub, beside the Workload: {', '.join(left_out)}"
            )
        workloads: list[object] = [for_git(each.workload, _note) for each in packages]
        if output is options.Format.TEXT:
            typer.echo(dump_documents(workloads), nl=False)
        else:
            several = {"apiVersion": "v1", "kind": "List", "items": workloads}
            typer.echo(json.dumps(workloads[0] if len(workloads) == 1 else several, indent=2))
        return

    config = load_config(kubeconfig, context)
    packages = package(found, choices, config.namespace, _note)
    changes = []

    def report(change: applying.Change) -> None:
        changes.append(asdict(change))
        if output is options.Format.TEXT:
            where = f" in {change.namespace}" if change.namespace else ""
            typer.echo(printable(f"{change.kind.lower()}/{change.name} {change.action}{where}"))

    options.with_client(config, lambda hub: applying.apply(hub, packages, report, _note, prune=prune))
    if output is options.Format.JSON:
        typer.echo(json.dumps(changes))


def delete(
    name: Annotated[str, typer.Argument(metavar="WORKLOAD", help="The Workload's name.")],
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: Annotated[str | None, options.namespace_flag("Its namespace. Default: the context's.")] = None,
) -> None:
    """Remove a Workload from the hub, and its objects from every member."""
    from shoal.fleet.admin.install import find, require_hub
    from shoal.fleet.names import WORKLOADS
    from shoal.fleet.packaging.checks import check_object_name
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config

    check_object_name("Workload", name)

    async def remove(hub: Client) -> list[str]:
        await require_hub(hub)
        if (workload := await find(hub, WORKLOADS, name)) is None:
            raise InputError(f"there is no Workload {name} in the namespace {hub.namespace!r}")
        await hub.delete(WORKLOADS, name)
        return list(workload.get("spec", {}).get("secrets", ()))

    secrets = options.with_client(load_config(kubeconfig, context, namespace), remove)
    typer.echo(f"workload/{name} deleted. A member that is down removes its objects when it is back.")
    if secrets:
        _note(f"its Secrets stay on the hub: {', '.join(secrets)}")


def _note(line: str) -> None:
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
