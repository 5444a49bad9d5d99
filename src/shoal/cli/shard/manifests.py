"""shoal shard manifests"""

import json
import sys
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.flag_groups import with_flag_groups
from shoal.cli.manifests import Format
from shoal.cli.shard.flags import CHOOSE_A_KEY, DivisionFlags, Name
from shoal.errors import InputError


@with_flag_groups
def manifests(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]",
            help="In place of the container's command, or of its image's ENTRYPOINT. Its args still follow.",
        ),
    ] = None,
    *,
    files: Annotated[
        list[str],
        typer.Option(
            "--filename", "-f", metavar="FILE", help="The install, or - for stdin. May be repeated."
        ),
    ],
    image: Annotated[
        str, typer.Option(metavar="NAME", help="Shoal's image, of this version, for the init container.")
    ],
    name: Name,
    division: DivisionFlags,
    deployment: Annotated[
        str | None, typer.Option(metavar="[NAMESPACE/]NAME", help="Which Deployment, if there are several.")
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of its containers, if there are several.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(min=0, max=256, metavar="N", help="How many pods. Default: as before.")
    ] = None,
    watch_namespace: options.WatchNamespaces = None,
    grace: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long the command has to stop. Default: as before."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1024,
            max=65535,
            metavar="N",
            help="For the wrapper's probes and metrics. Default: the first free one from 9750.",
        ),
    ] = None,
    keep_webhooks: Annotated[
        bool,
        typer.Option(
            "--keep-webhooks", help="Shard it although its pods serve a webhook, as another container may."
        ),
    ] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print the objects.")] = Format.YAML,
    namespace: Annotated[
        str | None, options.namespace_flag("Where the Deployment runs, if the file does not say.")
    ] = None,
) -> None:
    """Print a controller's install again, with its Deployment sharded. It needs no cluster.

    Comments are lost. To shard a second Deployment, pipe the result in again.
    """
    from shoal.kube.documents import dump_documents
    from shoal.manifests.wrapping.render import Wrapping, render
    from shoal.names import check_name

    division.require_resource()
    division.settings()
    if division.by is None:
        raise InputError(CHOOSE_A_KEY)
    if not image.strip():
        raise InputError("--image is empty: name the image that was built from Shoal's Dockerfile")
    watched = {check_name("--watch-namespace", each) for each in watch_namespace or ()}
    wrapping = Wrapping(
        name=check_name("--name", name),
        image=image,
        flags=division.arguments(),
        check_command=_check_command,
        command=command,
        deployment=deployment,
        container=container,
        namespace=None if namespace is None else check_name("--namespace", namespace),
        watch_namespaces=tuple(sorted(watched)),
        replicas=replicas,
        grace_seconds=None if grace is None else options.duration_between("--grace", grace, "0s", "1d"),
        port=port,
        keep_webhooks=keep_webhooks,
    )
    notes: list[str] = []
    source = " + ".join("standard input" if file == "-" else file for file in files)
    objects = render([document for file in files for document in _read(file)], source, wrapping, notes.append)
    if output == Format.JSON:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2))
    else:
        sys.stdout.buffer.write(dump_documents(list(objects)).encode())
    for note in notes:
        print(f"shoal: {note}", file=sys.stderr)


def _read(file: str) -> list[object]:
    from shoal.kube.documents import MAX_BYTES, parse_documents, read_documents

    if file == "-":
        return parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    return read_documents(file)


def _check_command(command: list[str]) -> None:
    """What `shoal shard exec` would refuse should fail here, and not in a crashing pod."""
    from shoal.wrapper.confinement import check_command, takes_selector

    if takes_selector(command):
        raise InputError("a command with {selector} talks to the API server itself, so --by does not suit it")
    check_command(command)
