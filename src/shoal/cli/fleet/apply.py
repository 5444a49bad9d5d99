"""shoal fleet apply and delete"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.fleet import packaging as flags
from shoal.cli.fleet.packaging import note as _note
from shoal.errors import InputError


def apply(
    filename: flags.Files,
    recursive: flags.Recursive = False,
    name: flags.Name = None,
    replicas: flags.Replicas = None,
    selector: flags.Selector = None,
    duplicate: flags.Duplicate = False,
    apart: flags.Apart = False,
    whole: flags.Whole = False,
    spread: flags.SpreadOver = None,
    cluster: flags.Preferences = None,
    rebalance: flags.Rebalance = None,
    failover: flags.Failover = None,
    secret: flags.Secrets = None,
    prune: flags.Prune = False,
    adopt: flags.Adopt = False,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="With --adopt: also make the changes that it lists.")
    ] = False,
    print_only: Annotated[
        bool, typer.Option("--print", "--dry-run", help="Print the Workload, and talk to no cluster.")
    ] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: flags.Namespace = None,
) -> None:
    """Run ordinary manifests on the fleet, as one Workload."""
    from shoal.fleet.packaging import applying, files
    from shoal.fleet.packaging.checks import check_workload
    from shoal.fleet.packaging.package import Choices, package
    from shoal.fleet.packaging.printing import for_git
    from shoal.fleet.packaging.warnings import remarks_on
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config
    from shoal.kube.documents import dump_documents
    from shoal.report.text import printable

    placement = flags.placement_of(selector, duplicate, apart, whole, spread, cluster, rebalance, failover)
    choices = Choices(name, namespace, replicas, placement, secret or ())
    if adopt:
        flags.check_adoption(choices, prune)
    elif allow_changes:
        raise InputError("--allow-changes is for --adopt")
    if (prune or adopt) and print_only:
        flag, does = ("--prune", "delete") if prune else ("--adopt", "take over")
        raise InputError(
            f'--print talks to no cluster, so it cannot say what {flag} would {does}. "shoal fleet diff {flag}" does'
        )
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

    def say(text: str) -> None:
        typer.echo(text, err=output is options.Format.JSON)

    async def run(hub: Client) -> None:
        prepared = await applying.prepare(hub, packages, _note, prune=prune)
        if not adopt:
            await applying.apply(hub, prepared, report, _note, prune=prune)
            return
        from shoal.fleet.adoption import running

        plans = await running.rehearse(hub, prepared, say, _note)
        if not allow_changes:
            running.refuse_changes(plans)
        await applying.apply(hub, [plan.prepared for plan in plans], report, _note)
        for each in (plan.prepared.package for plan in plans if plan.prepared.package.adoptions):
            await running.finish(hub, each)
            report(applying.Change("Workload", each.namespace, each.name, "adopted"))

    options.with_client(config, run)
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
