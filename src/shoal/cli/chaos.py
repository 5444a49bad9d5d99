"""shoal chaos"""

import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError


def chaos(
    file: Annotated[str | None, options.OPERATOR_FILE] = None,
    manifests: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            help="A file or directory of manifests. Objects of a reconciled kind are samples, and the rest are "
            "applied once. May be repeated.",
        ),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option(
            "--duration", metavar="DURATION", help="How long to go on. Default: 60s, unless --faults."
        ),
    ] = None,
    faults: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N faults.")] = None,
    handovers: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Go on until objects have changed hands N times, and give up if 10 more faults add none. "
            "Default: a quarter of the objects, or 0 with --only.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The same seed gives the same faults in the same order. Default: a new one, printed.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KIND,...", help="Inject only these kinds of fault.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(min=1, max=32, metavar="N", help="How many replicas to start. Default: 4.")
    ] = None,
    objects: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Copy the samples up to N objects. Default: 100.")
    ] = None,
    lease: Annotated[
        str | None,
        typer.Option(
            "--lease", metavar="DURATION", help="The replicas' lease. Faults scale with it. Default: 3s."
        ),
    ] = None,
    membership: options.MembershipFlag = None,
    filter: options.FilterFlag = None,
    settle: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a recovery may go without progress.")
    ] = "90s",
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML timeline there.")] = None,
    logs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs and evidence in this new directory.")
    ] = None,
    output: options.Output = options.Format.TEXT,
    deployed: Annotated[
        str | None,
        typer.Option(
            metavar="OPERATOR",
            help="Instead, delete this operator's pods in a real cluster. Needs --context and -n, get and list on "
            "Leases, and get and delete on Pods.",
        ),
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
    namespace: options.Namespace = None,
) -> None:
    """Run an operator through faults on a local control plane, and check the sharding promise.

    Exits 1 if two replicas reconcile one object at once, a write is sent after its bucket was lost, a
    change is never reconciled, or reconciles keep failing. It touches no cluster of yours, except with --deployed.

    With -o json, the result has faults, violations (the first 200 of each kind), violationCounts, stall and
    checked. Times are seconds after startedAt.
    """
    import secrets

    from shoal.kube.config.kubeconfig import load_config
    from shoal.sandbox.chaos.deployed import DeletionPlan, delete_pods
    from shoal.sandbox.chaos.manifests import read_manifests
    from shoal.sandbox.chaos.page import as_page
    from shoal.sandbox.chaos.result import Result, Timeline
    from shoal.sandbox.chaos.run import NO_STATEFULSET, Plan, run_chaos
    from shoal.sandbox.chaos.schedule import chosen_kinds
    from shoal.sandbox.chaos.summary import as_text

    seconds = _positive("--duration", duration) if duration is not None else math.inf if faults else 60.0
    patience, limit = _positive("--settle", settle), faults or math.inf
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    if report and (os.path.isdir(report) or not os.access(report.parent, os.W_OK)):  # noqa: PTH112
        raise InputError(f"--report: cannot write {report}. Name a file in a directory that exists")

    def on_cluster(operator: str) -> tuple[Result, Timeline]:
        given: dict[str, object] = {"FILE": file, "-f": manifests, "--only": only, "--replicas": replicas}
        given |= {"--objects": objects, "--lease": lease, "--membership": membership, "--filter": filter}
        given |= {"--logs": logs, "--handovers": handovers}
        if unused := [flag for flag, value in given.items() if value]:
            raise InputError(f"{unused[0]} is for a sandbox run, and cannot go with --deployed")
        if not context or not namespace:
            raise InputError("--deployed deletes pods, so it takes no default: give both --context and -n")
        plan = DeletionPlan(
            operator=operator, context=context, seed=seed, duration=seconds, faults=limit, settle=patience
        )
        config = load_config(kubeconfig, context, namespace)
        return options.with_client(
            config, lambda c: delete_pods(c, plan, _say), user_agent="shoal-chaos", timeout=15
        )

    def on_sandbox() -> tuple[Result, Timeline]:
        if kubeconfig or context or namespace:
            raise InputError("--kubeconfig, --context and -n are for --deployed: a FILE runs on a sandbox")
        if not file or not manifests:
            raise InputError("name an operator and its samples: shoal chaos FILE -f MANIFESTS")
        if membership == options.Membership.STATEFULSET:
            raise InputError(NO_STATEFULSET)
        plan = Plan(
            file=file,
            manifests=read_manifests(manifests),
            seed=seed,
            kinds=chosen_kinds(only or ()),
            duration=seconds,
            faults=limit,
            # The chosen kinds may move no bucket.
            handovers=0 if only and handovers is None else handovers,
            replicas=replicas or 4,
            objects=objects or 100,
            lease=options.lease_seconds(lease or "3s"),
            settle=patience,
            membership=membership and membership.value,
            filter=filter and filter.value,
            logs=logs and options.logs_directory(logs),
        )
        return run_chaos(plan, _say)

    try:
        result, history = on_sandbox() if deployed is None else on_cluster(deployed)
    except KeyboardInterrupt:
        _say("Interrupted, with no verdict.")
        raise typer.Exit(130) from None
    print(output.render(result, as_text))
    if report:
        options.write_page(report, as_page(result, history))
        _say(f"The timeline is in {report}")
    if result.violations:
        raise typer.Exit(1)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _positive(flag: str, text: str) -> float:
    if not (seconds := options.duration(flag, text)):
        raise InputError(f"{flag} must be more than 0s")
    return seconds
