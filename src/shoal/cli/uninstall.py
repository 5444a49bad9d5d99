"""shoal uninstall"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError, ShoalError

if TYPE_CHECKING:
    from shoal.runtime.uninstall.removal import Outcome


def uninstall(
    operator: Annotated[str, typer.Argument(help="The operator's name.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    skip_cleanup: Annotated[
        bool,
        typer.Option("--skip-cleanup", help="Let objects that are being deleted go without being finalized."),
    ] = False,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="NAME",
            help="Look only at this kind. Repeat it for the children's kinds. Default: all.",
        ),
    ] = None,
    watch_namespace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Look only in this namespace, and at no cluster-scoped kind that --kind does not name. "
            "May be repeated. Needs -n.",
        ),
    ] = None,
    namespace: Annotated[
        str | None, options.namespace_flag("Where its Leases are. Default: anywhere.")
    ] = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Take a stopped operator's finalizers, labels, annotations, anchors and Leases away. Your objects stay.

    It changes nothing while a replica runs, while the operator's webhook configurations or admission policies
    exist, or while a deletion waits for its finalizer. It is safe to run again after an interruption.

    It needs list on every kind that it looks at, patch on the marked objects, and list and delete on Leases and
    PodTemplates. If it lacks one, it does the rest, keeps the anchors and Leases, and exits with 1. With rights
    in only some namespaces, it cannot see an install elsewhere.

    With -o json, the keys are cleaned, cleanupSkipped, anchors, leases, problems and dryRun.
    """
    import logging

    from shoal.kube.config.kubeconfig import load_config
    from shoal.names import check_name
    from shoal.report.text import printable
    from shoal.runtime.uninstall import removal

    if watch_namespace and not namespace:
        raise InputError("--watch-namespace removes one install: name the namespace of its Leases with -n")
    request = removal.Request(
        operator=check_name("the operator name", operator),
        home=None if namespace is None else check_name("--namespace", namespace),
        namespaces=[check_name("--watch-namespace", name) for name in watch_namespace or ()],
        kinds=kind or (),
        dry_run=dry_run,
        skip_cleanup=skip_cleanup,
    )

    def say(line: str) -> None:
        typer.echo(printable(line), err=True)

    # Every kind is listed, so the API server would warn of each one that is deprecated.
    logging.getLogger("shoal.kube.http.warnings").setLevel(logging.ERROR)
    work = partial(removal.uninstall, request=request, note=say)
    outcome = options.with_client(load_config(kubeconfig, context), work)
    if text := output.render(outcome, partial(_as_text, operator)):
        typer.echo(text)
    for problem in outcome.problems:
        say(problem)
    if outcome.problems:
        raise ShoalError(
            f"{'this would not finish' if dry_run else 'not finished, so the Leases stay'}. Correct what is listed "
            "above and run this again, or name the operator's kinds and children with --kind"
        )


def _as_text(operator: str, outcome: "Outcome") -> str:
    will = "would be " if outcome.dry_run else ""
    lines = [f"{resource}: {len(keys)} {will}cleaned" for resource, keys in outcome.cleaned.items()]
    if outcome.dry_run:
        lines += [f"{subject} would be deleted without its clean-up" for subject in outcome.cleanup_skipped]
    if outcome.anchors:
        lines.append(f"anchors: {len(outcome.anchors)} {will}deleted")
    if outcome.leases:
        lines.append(f"leases: {len(outcome.leases)} {will}deleted")
    return "\n".join(lines) or (
        "" if outcome.problems else f'Found nothing of an operator named "{operator}".'
    )
