"""shoal shards"""

from typing import Annotated

import typer

from shoal.cli import options


def shards(
    operator: Annotated[str, typer.Argument(help="The operator's name.")],
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: options.Namespace = None,
) -> None:
    """Show an operator's members and their buckets. Exits 1 if a bucket is not served, or work is stuck.

    An active member holds exactly its share. One that is handing over or leaving has buckets to claim or release.
    A silent member's Lease looks expired by this machine's clock, or its Pod runs nothing, and its buckets count
    as unowned. A dead member's Lease has been taken, or its Pod is gone.

    With -o json, the keys are operator, namespace, membership, filter, key, selections, onHold, unowned, unserved
    and members. Each member has name, state, buckets, controllers, missingControllers and stuck. For each
    controller, unserved lists the buckets whose holder lacks it, as during an upgrade that adds one.
    """
    import time

    import msgspec

    from shoal.kube.config.kubeconfig import load_config
    from shoal.report.text import printable, ranges, table
    from shoal.sharding.holds import hold_cause
    from shoal.sharding.status import read_status

    config = load_config(kubeconfig, context, namespace)
    status = options.with_client(config, lambda c: read_status(c, operator, time.time()), timeout=15)
    if output == options.Format.JSON:
        print(msgspec.json.encode(status).decode())
    else:
        rows = [(m.name, m.state, str(len(m.buckets)), ranges(m.buckets)) for m in status.members]
        print(table(("MEMBER", "STATE", "COUNT", "BUCKETS"), rows))
        print(f"\nUnowned: {ranges(status.unowned) or 'none'}")
        if status.key == "namespace":
            print("Key: namespace. All objects of a namespace are in one bucket.")
        if status.on_hold:
            print(f"Claims are on hold for one lease duration: {hold_cause(status.membership)}.")
        for controller, selection in sorted(status.selections.items()):
            if selection.labels or selection.fields:
                print(
                    printable(f"Selected: {controller} reconciles {selection}. A replica that differs waits.")
                )
        for member in status.members:
            if member.missing_controllers and member.buckets:
                missing = ", ".join(member.missing_controllers)
                print(f"Not served: {member.name!r} does not run {missing}. Is it an older version?")
            for line in member.stuck:
                print(printable(f"Stuck in {member.name}: {line}"))
    if not status.healthy:
        raise typer.Exit(1)
