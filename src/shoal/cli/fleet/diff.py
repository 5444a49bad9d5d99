"""shoal fleet diff"""

import typer

from shoal.cli import options
from shoal.cli.fleet import packaging as flags
from shoal.errors import InputError, ShoalError


def diff(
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
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: flags.Namespace = None,
) -> None:
    """Show what apply would change, and which replicas would move.

    It exits 1 if anything would, and 2 on an error. A Secret's data is never shown. The placement is a forecast:
    room may change, and ties may break the other way. A tenant does not see it.
    """
    from shoal.fleet.adoption.running import rehearse
    from shoal.fleet.packaging import applying, files
    from shoal.fleet.packaging.package import Choices, package
    from shoal.fleet.preview import diffing
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import load_config

    placement = flags.placement_of(selector, duplicate, apart, whole, spread, cluster, rebalance, failover)
    choices = Choices(name, namespace, replicas, placement, secret or ())
    if adopt:
        flags.check_adoption(choices, prune)

    async def differs(hub: Client) -> bool:
        packages = package(found, choices, hub.namespace, flags.note)
        prepared = await applying.prepare(hub, packages, flags.note, prune=prune)
        if adopt:
            plans = await rehearse(hub, prepared, typer.echo, flags.note)
            if any(plan.changes() for plan in plans if plan.prepared.package.adoptions):
                flags.note("the files differ from what runs, so apply needs --allow-changes")
            return any(plan.prepared.package.adoptions for plan in plans)
        return await diffing.diff(hub, prepared, typer.echo, flags.note)

    try:
        found = files.read(filename, recursive=recursive)
        different = options.with_client(load_config(kubeconfig, context), differs)
    except ShoalError as error:
        raise InputError(str(error)) from None  # As in kubectl diff, 1 means only that something differs.
    raise typer.Exit(int(different))
