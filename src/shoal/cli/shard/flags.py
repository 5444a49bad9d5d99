"""The flags that say how a command's work divides. `exec`, `check` and `manifests` all take them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

import typer

from shoal.cli import options
from shoal.errors import InputError

CHOOSE_A_KEY = (
    "say how the command's work divides. With --by namespace, each replica sees whole namespaces: that suits "
    "a controller that never looks from one namespace into another. With --by name, objects are divided one "
    "by one: that suits a controller whose objects each stand alone, with their own children. "
    '"shoal shard check" tests the choice'
)
_KEY = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?/[^/\s]+")


class By(StrEnum):
    NAMESPACE = "namespace"
    NAME = "name"


def _repeated(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeat it, or use commas.")


Name = Annotated[str, typer.Option("--name", metavar="NAME", help="The name that all replicas share.")]


@dataclass
class DivisionFlags:
    by: Annotated[
        By | None, typer.Option("--by", help="Divide the work by namespace, or object by object.")
    ] = None
    resource: Annotated[
        list[str] | None,
        _repeated("--resource", "RESOURCE", "What the command reconciles, named as for kubectl."),
    ] = None
    owns: Annotated[
        list[str] | None,
        _repeated(
            "--owns",
            "RESOURCE",
            "Children, which go with their controlling owner. All replicas see those of other owners.",
        ),
    ] = None
    allow: Annotated[
        list[str] | None,
        _repeated(
            "--allow",
            "[NAMESPACE/]RESOURCE",
            "What every replica may write, except the children that --owns hides.",
        ),
    ] = None
    leader_lease: Annotated[
        list[str] | None,
        _repeated("--leader-lease", "NAMESPACE/NAME", "The command's election, which every replica wins."),
    ] = None
    watch_within: Annotated[
        str,
        typer.Option(
            "--watch-within",
            metavar="DURATION",
            help="How soon after each start the command must list or watch each --resource.",
        ),
    ] = "30s"

    def settings(self) -> dict[str, Any]:
        """Checks the flags' form, and returns them as the wrapper's settings."""
        from shoal.wrapper.hazards import refuse_unshardable

        lists = (self.resource, self.owns, self.allow, self.leader_lease)
        resources, owns, allow, leases = ([*dict.fromkeys(_split(values))] for values in lists)
        for lease in leases:
            if not _KEY.fullmatch(lease):
                raise InputError(f"--leader-lease must be NAMESPACE/NAME, not {lease!r}")
            refuse_unshardable(lease.partition("/")[2])
        for entry in allow:
            if "/" in entry and not _KEY.fullmatch(entry):
                raise InputError(f"--allow must be RESOURCE or NAMESPACE/RESOURCE, not {entry!r}")
        return {
            "by": self.by,
            "resources": resources,
            "owns": owns,
            "allow": allow,
            "leader_leases": leases,
            "watch_within_seconds": options.duration_between("--watch-within", self.watch_within, "1s", "1h"),
        }

    def require_resource(self) -> None:
        if not _split(self.resource):
            raise InputError("name what the command reconciles with --resource, such as sites.example.com")

    def arguments(self) -> list[str]:
        """The same flags, to give to `shoal shard exec`."""
        given = {
            "--by": [self.by.value] if self.by else [],
            "--resource": self.resource,
            "--owns": self.owns,
            "--allow": self.allow,
            "--leader-lease": self.leader_lease,
            "--watch-within": [self.watch_within] if self.watch_within != DivisionFlags.watch_within else [],
        }
        return [f"{flag}={value}" for flag, values in given.items() for value in _split(values)]


def _split(values: list[str] | None) -> list[str]:
    """Like kubectl, it takes several names with commas between them."""
    return [name for value in values or () for part in value.split(",") if (name := part.strip())]
