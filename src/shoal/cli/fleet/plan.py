"""shoal fleet plan"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from shoal.cli import options
from shoal.errors import InputError


def plan(
    files: Annotated[
        list[str],
        typer.Option(
            "--filename", "-f", metavar="FILE", help="A file, a directory, or - for standard input."
        ),
    ],
    more: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="More of the same.")] = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show where Workloads would run, from their manifests and the Clusters'. It needs no hub.

    A Cluster with no status is running, and has unlimited room. A Workload's status.clusters is what runs now.
    It exits 1 if a replica is unplaced, and 2 for bad input.
    """
    from datetime import UTC, datetime

    import msgspec

    from shoal.fleet.scheduling import plan as planning
    from shoal.fleet.scheduling.declared import declared_in
    from shoal.fleet.scheduling.plan_report import as_json, as_text
    from shoal.report.text import printable

    declared = declared_in(_documents([*files, *(more or ())]))
    skipped = printable(", ".join(sorted(declared.skipped)))
    if not declared.workloads:
        hint = f": put the {skipped} in a Workload's spec.manifests" if skipped else ""
        raise InputError(f"there is no Workload to plan{hint}")
    result = planning.plan(declared.clusters, declared.workloads, datetime.now(UTC))
    if skipped:
        print(f"shoal: skipped what is not a Shoal Cluster or Workload: {skipped}", file=sys.stderr)
    print(msgspec.json.encode(as_json(result)).decode() if output == options.Format.JSON else as_text(result))
    if any(planned.schedule.unplaced for planned in result.workloads.values()):
        raise typer.Exit(1)


def _documents(names: list[str]) -> Iterator[tuple[str, object]]:
    from shoal.kube.documents import MAX_BYTES, parse_documents, read_documents

    if "-" in names:
        for document in parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input"):
            yield "standard input", document
    paths = {path.absolute(): path for name in names if name != "-" for path in _files(name)}
    for path in paths.values():
        for document in read_documents(path):
            yield str(path), document


def _files(name: str) -> list[Path]:
    from shoal.kube.directories import manifest_files

    if not (found := manifest_files(name, recursive=True)):
        raise InputError(f"{name} has no .yaml, .yml or .json file")
    return [Path(file) for file in found]
