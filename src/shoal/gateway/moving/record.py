"""How far a move has come. The record holds no object's content: the two clusters are the rest of the state."""

from enum import StrEnum

import msgspec

from shoal.gateway.following.switching import Location
from shoal.process.journal import Journal

FORMAT = 1


class Phase(StrEnum):
    """A move goes from COPYING to MOVED. An undo of a finished move goes through the same phases, backwards."""

    COPYING = "copying"
    FROZEN = "frozen"
    SWITCHING = "switching"
    """The copy is verified, and neither cluster takes writes."""
    OPENING = "opening"
    """The gateway has switched. From here on, the copy is the one that counts."""
    MOVED = "moved"
    CLEANING = "cleaning"
    CLEANED = "cleaned"
    DISCARDING = "discarding"
    """The source counts again, and the target's copy is being removed."""
    UNDONE = "undone"


class Options(msgspec.Struct, rename="camel", kw_only=True):
    allow_two_copies: bool = False
    new_addresses: bool = False
    accept_changes: bool = False
    skip: list[str] = []
    settle: float = 1.0
    api_servers: dict[str, list[str]] = {}

    def joined(self, later: "Options") -> "Options":
        """A run that resumes a move adds to its options."""
        return Options(
            allow_two_copies=self.allow_two_copies or later.allow_two_copies,
            new_addresses=self.new_addresses or later.new_addresses,
            accept_changes=self.accept_changes or later.accept_changes,
            skip=sorted({*self.skip, *later.skip}),
            settle=max(self.settle, later.settle),
            api_servers=self.api_servers | later.api_servers,
        )


class Tally(msgspec.Struct):
    """Of one kind on a frozen cluster. Any later write raises the version or lowers the count."""

    objects: int = 0
    version: int = 0


class Record(msgspec.Struct, rename="camel", kw_only=True):
    """The content of `state.json`."""

    format: int = FORMAT
    id: str
    namespace: str
    source: str
    target: str
    kubeconfig: str | None = None
    clusters: dict[str, str] = {}
    """By context, the uid of its kube-system."""
    gateways: list[Location] = []
    options: Options = msgspec.field(default_factory=Options)
    phase: Phase = Phase.COPYING
    back: bool = False
    """Whether the copying, freezing and switching are an undo's."""
    keeps_old: bool = False
    """Whether that undo gives up what the target has taken."""
    claimed: bool = False
    """Whether the target was seen to hold nothing of its own, behind the fence."""
    switched: bool = False
    """Whether a gateway may ever have been switched to the target."""
    discarding: bool = False
    """Whether an undo has begun to remove the target's copy."""
    found: dict[str, dict[str, str]] | None = None
    """The labels and annotations of an empty Namespace that the target already had."""
    frozen_at: float | None = None
    refused_seconds: float = 0.0
    tallies: dict[str, Tally] = {}
    notes: list[str] = []

    @property
    def is_over(self) -> bool:
        return self.phase in (Phase.CLEANED, Phase.UNDONE)

    @property
    def is_undoing(self) -> bool:
        return self.back or self.phase is Phase.DISCARDING

    @property
    def counts(self) -> dict[str, int]:
        return {kind: tally.objects for kind, tally in sorted(self.tallies.items())}


class Folder(Journal[Record]):
    job, command, format, record_type = "move", "shoal namespace", FORMAT, Record
