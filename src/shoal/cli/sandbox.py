"""`shoal sandbox`: a real control plane in the foreground."""

import json
import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli.options import Format, Output
from shoal.errors import InputError
from shoal.extras import require

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TO_TRY = """Paste the last line into another shell, and try:
  kubectl create deployment web --image nginx --dry-run=client -o yaml | shoal fleet apply -f - --replicas 12
  shoal fleet status
  kubectl --context member-1 get pods
  shoal fleet failover member-1"""


class Heartbeat(StrEnum):
    STATUS = "status"
    LEASE = "lease"


def sandbox(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            "--kubeconfig", metavar="FILE", help="Write the administrator's kubeconfig here, until it stops."
        ),
    ] = None,
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help="Keep objects and logs here from run to run. Ports and credentials are new each time.",
        ),
    ] = None,
    kubernetes: Annotated[
        str | None,
        typer.Option(
            "--kubernetes",
            metavar="VERSION",
            help="The version to run. Default: one that is installed, else 1.34.",
        ),
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Record every request in audit.log, at Metadata level.")
    ] = False,
    clusters: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Run a fleet: a hub and up to 26 members, each with 2 nodes or --nodes."
        ),
    ] = None,
    contexts: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Run a control plane for each name, such as main,east. All accept one token, as a gateway needs.",
        ),
    ] = None,
    nodes: Annotated[
        int,
        typer.Option(
            metavar="N", help="Simulate up to 5,000 nodes, and run the real controller manager and scheduler."
        ),
    ] = 0,
    zones: Annotated[
        int | None,
        typer.Option(
            metavar="Z",
            help="Spread the nodes over Z zones, by default 3. With --clusters: the members, by default one to each.",
        ),
    ] = None,
    heartbeat: Annotated[
        Heartbeat | None,
        typer.Option(
            help="Give the nodes a real one's size and their own identities, and have each send its whole "
            "status or a Lease every 10 s."
        ),
    ] = None,
    metrics: Annotated[
        bool,
        typer.Option("--metrics", help="Serve metrics.k8s.io, with the CPU that pods are annotated with."),
    ] = False,
    print_path: Annotated[
        bool,
        typer.Option(
            "--print-path",
            help="Start nothing. Print the directory of Kubernetes' programs, for PATH, after any download.",
        ),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Run a real etcd and kube-apiserver on loopback until interrupted.

    The only line on stdout exports KUBECONFIG. With -o json it has kubeconfig, server, directory
    and a fleet's members. Exits 1 if a server dies.
    """
    from shoal.sandbox.binaries import binary
    from shoal.sandbox.control_plane import ControlPlane
    from shoal.sandbox.kubeconfigs import check_destination, published
    from shoal.sandbox.nodes.layout import DEFAULT_ZONES

    if print_path:
        # Not kubectl's: envtest's directory has that, but no controller manager.
        print(binary("kube-controller-manager", kubernetes).parent)
        return
    if kubeconfig is not None:
        check_destination(kubeconfig, directory)
    if contexts is not None and (clusters is not None or heartbeat or metrics):
        raise InputError("--contexts goes with none of --clusters, --heartbeat and --metrics")
    if heartbeat and (clusters is not None or not nodes):
        raise InputError("--heartbeat is for the nodes of one cluster: give --nodes N, and no --clusters")
    if metrics and (clusters is not None or not nodes):
        raise InputError("--metrics is for the pods of one cluster: give --nodes N, and no --clusters")
    if clusters is not None:
        planes = {"audit": audit, "kubernetes": kubernetes}
        _run_fleet(clusters, zones, nodes or 2, directory, planes, kubeconfig, output)
        return
    if zones is not None and not nodes:
        raise InputError("--zones has no nodes to spread: add --nodes N")
    zones = DEFAULT_ZONES if zones is None else zones
    if contexts is not None:
        each = {"audit": audit, "kubernetes": kubernetes, "nodes": nodes, "zones": zones}
        _run_contexts(contexts.split(","), directory, each, kubeconfig, output)
        return
    plane = ControlPlane(
        directory, audit=audit, kubernetes=kubernetes, nodes=nodes, zones=zones, heartbeat=heartbeat
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _catch_signals()
        stack.enter_context(plane)
        if metrics:
            from shoal.sandbox.metrics_api import MetricsApi

            stack.enter_context(MetricsApi(plane))
        path = stack.enter_context(published(plane.kubeconfig, kubeconfig))
        version = ".".join(map(str, plane.version))
        print(f"Kubernetes {version} is ready at {plane.url}. Ctrl-C stops it.", file=sys.stderr)
        if nodes:
            names = ", ".join(sorted(set(plane.nodes.values())))
            print(f"Simulated nodes: {nodes}, in {names}", file=sys.stderr)
        print(f"Logs{' and audit.log' if audit else ''} are in {plane.directory}", file=sys.stderr)
        _serve(plane.check, path, output, server=plane.url, directory=str(plane.directory))


def _run_fleet(
    clusters: int,
    zones: int | None,
    nodes: int,
    directory: Path | None,
    planes: Mapping[str, object],
    kubeconfig: Path | None,
    output: Format,
) -> None:
    from shoal.sandbox.fleet import Fleet
    from shoal.sandbox.kubeconfigs import published
    from shoal.sandbox.nodes.layout import MAX_SITES

    if not 1 <= clusters <= MAX_SITES:
        raise InputError(f"--clusters must be from 1 to {MAX_SITES}, not {clusters}")
    require("fleet")
    fleet = Fleet(
        clusters, zones=zones, nodes=nodes, directory=directory, hub_options=planes, member_options=planes
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _catch_signals()
        print(f"Starting {clusters + 1} control planes...", file=sys.stderr)
        stack.enter_context(fleet).wait_until_running()
        path = stack.enter_context(published(fleet.kubeconfig, kubeconfig))
        members = ", ".join(f"{name} ({zones[0]})" for name, zones in fleet.zones.items())
        print(f"The fleet is ready. Ctrl-C stops it. Logs are in {fleet.directory}", file=sys.stderr)
        print(f"Contexts: hub (the current one), {members}\n{_TO_TRY}", file=sys.stderr)
        facts = {"server": fleet.hub.url, "directory": str(fleet.directory), "members": list(fleet.members)}
        _serve(fleet.check, path, output, **facts)


def _run_contexts(
    names: list[str],
    directory: Path | None,
    planes: Mapping[str, object],
    kubeconfig: Path | None,
    output: Format,
) -> None:
    from shoal.sandbox.contexts import run_contexts
    from shoal.sandbox.kubeconfigs import published

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _catch_signals()
        running = stack.enter_context(run_contexts(names, directory, **planes))
        path = stack.enter_context(published(running.kubeconfig, kubeconfig))
        print(f"The control planes are ready: {', '.join(names)}. Ctrl-C stops them.", file=sys.stderr)
        print(f"Logs are in {running.directory}", file=sys.stderr)
        server = running.planes[names[0]].url
        _serve(running.check, path, output, server=server, directory=str(running.directory))


def _serve(check: Callable[[], None], kubeconfig: Path, output: Format, **facts: object) -> None:
    """Prints how to reach the sandbox, and then waits for a signal or for a server to die."""
    if output is Format.JSON:
        print(json.dumps({"kubeconfig": str(kubeconfig), **facts}), flush=True)
    else:
        print(f"export KUBECONFIG={shlex.quote(str(kubeconfig))}", flush=True)
    while True:
        check()
        time.sleep(0.2)


def _catch_signals() -> None:
    for number in _STOP_SIGNALS:
        # Under nohup, a hang-up is meant to be survived.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
