"""The map as it is stored, and what each replica says of itself."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from shoal.errors import InputError
from shoal.gateway.routes.namespace_map import Move, NamespaceMap, parse_rule
from shoal.kube.documents import dump_documents, parse_documents
from shoal.names import check_name

FORMAT = 1
RENEW_SECONDS = 5.0
SILENT_SECONDS = 20.0
"""A replica whose record is older than this is not waited for."""


class Document(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: int = FORMAT
    routes: tuple[str, ...] = ()
    generation: int = 0
    """Counts the moves, so that a replica can say how far it has followed, and can refuse an older copy."""
    moves: dict[str, Move] = {}

    def over(self, home: str, routes: Sequence[str]) -> NamespaceMap:
        """The map of a gateway with these flags. Moves come first, then this document's routes, then the flags'."""
        rules = [parse_rule(text, "routes") for text in self.routes]
        return NamespaceMap(home, [*rules, *map(parse_rule, routes)], self.moves)

    def moved(self, namespace: str, move: Move) -> "Document":
        return Document(FORMAT, self.routes, self.generation + 1, self.moves | {namespace: move})

    def text(self) -> str:
        return dump_documents([msgspec.json.decode(msgspec.json.encode(self))])


def parse_document(data: bytes, name: str) -> Document:
    documents = parse_documents(data, name)
    # A file that is being written is empty for a moment, and must not send every namespace home.
    if len(documents) != 1 or not isinstance(fields := documents[0], dict) or not fields:
        raise InputError(f"{name}: not a map. The smallest one is 'routes: []'")
    if isinstance(stored := fields.get("format"), int) and stored != FORMAT:
        raise InputError(f"{name}: this Shoal reads only format {FORMAT}. Upgrade it")
    try:
        document = msgspec.convert({k: v for k, v in fields.items() if v is not None}, Document)
        for namespace in document.moves:
            check_name("the namespace", namespace)
        for text in document.routes:
            parse_rule(text, "routes")
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{name}: {error}") from None
    return document


class Replica(msgspec.Struct, frozen=True):
    """A replica's record. It holds all that a move needs to work out that replica's map."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]+\Z")]
    """It goes into paths, and into commands that a user is told to run."""
    home: str
    routes: tuple[str, ...]
    servers: dict[str, str] = {}
    """The address of each context that it could route to."""
    generation: int = 0
    problem: str = ""
    """Why it does not serve the stored map."""
    renewed: float = 0.0
    pod: str = ""
    machine: str = ""
    pid: int = 0

    def is_silent(self, now: float) -> bool:
        return now - self.renewed > SILENT_SECONDS

    @property
    def has_exited(self) -> bool:
        """Whether it ran on this machine, and no longer does."""
        if not self.pid or self.machine != this_machine():
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def this_machine() -> str:
    """Names the space in which this process's pid means something."""
    space = ""
    with suppress(OSError):
        space = str(Path("/proc/self/ns/pid").readlink())
    return f"{socket.gethostname()} {space}"
