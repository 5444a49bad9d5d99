"""Which cluster holds which namespace. Clusters are numbered, and the home cluster is 0."""

import copy
import fnmatch
import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from shoal.errors import InputError

HOME = 0
MAX_CLUSTERS = 64
SETTLING_SECONDS = 600.0
"""How long after a move callers are expected to hold the old cluster's versions. etcd keeps history for half that."""
_PATTERN = re.compile(r"[a-z0-9*]([a-z0-9*-]{0,61}[a-z0-9*])?")
# The API server cuts a generateName to this length, and adds five of these characters.
_PREFIX_LENGTH = 58
_GENERATED = "bcdfghjklmnpqrstvwxz2456789"
_IN_EVERY_DEFAULT = {
    "services": "kubernetes",
    "endpoints": "kubernetes",
    "endpointslices": "kubernetes",
    "configmaps": "kube-root-ca.crt",
    "serviceaccounts": "default",
}


def is_users_object(plural: str, name: str) -> bool:
    """Whether an object in `default` was put there by a user, and not by Kubernetes on every cluster."""
    return plural not in ("events", "namespaces") and name != _IN_EVERY_DEFAULT.get(plural)


class Rule(NamedTuple):
    pattern: str
    context: str


class Move(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"source": "from"}):
    """A namespace's last move, or the undoing of one."""

    to: Annotated[str, msgspec.Meta(min_length=1)]
    source: Annotated[str, msgspec.Meta(min_length=1)]
    at: Annotated[datetime, msgspec.Meta(tz=True)]


def parse_rule(text: str, origin: str = "--route") -> Rule:
    pattern, _, context = text.partition("=")
    if not context or not _PATTERN.fullmatch(pattern):
        raise InputError(
            f"{origin}: {text[:100]!r} is not NAMESPACE=CONTEXT: write it like 'team-a*=east'. "
            "A namespace has up to 63 lower-case letters, digits and hyphens, and * stands for any of them"
        )
    return Rule(pattern, context)


class NamespaceMap:
    """A namespace's move decides, or else the first rule that matches. With neither, it is at home."""

    def __init__(self, home: str, rules: Sequence[Rule], moves: Mapping[str, Move] | None = None) -> None:
        self.moves = moves = dict(sorted((moves or {}).items()))
        named = {rule.context for rule in rules} | {move.to for move in moves.values()}
        self.contexts = (home, *sorted(named - {home}))
        if len(self.contexts) > MAX_CLUSTERS:
            raise InputError(f"--route: {len(self.contexts)} clusters are over the limit of {MAX_CLUSTERS}")
        self._rules: list[tuple[str, re.Pattern[str], int]] = []
        for pattern, context in rules:
            for earlier, expression, _ in self._rules:
                if expression.match(pattern):
                    raise InputError(
                        f"--route: {pattern!r} can never apply, because {earlier!r} comes before it. "
                        "Put the narrower one first"
                    )
            self._rules.append(
                (pattern, re.compile(fnmatch.translate(pattern)), self.contexts.index(context))
            )
        self._moved = {namespace: self.contexts.index(move.to) for namespace, move in moves.items()}
        self._last_move = max((move.at.timestamp() for move in moves.values()), default=0.0)
        self.fingerprint = _fingerprint([home, rules, moves] if moves else [home, rules])
        """Identifies this map in versions and continue tokens, which are invalid under another map."""

    def __len__(self) -> int:
        return len(self.contexts)

    def home_alone(self) -> "NamespaceMap":
        """The same rules, for a merge that asks no other cluster. Its versions and tokens fit no other merge."""
        alone = copy.copy(self)
        alone.contexts, alone.fingerprint = self.contexts[:1], (self.fingerprint + 1) % 10**10
        return alone

    def only(self, namespace: str) -> "NamespaceMap":
        """For a merge of one namespace's cluster. Its versions and tokens hold until that namespace moves."""
        alone = copy.copy(self)
        alone.contexts = (self.context_of(namespace),)
        alone.fingerprint = _fingerprint([namespace, self.place_of(namespace)])
        return alone

    def place_of(self, namespace: str) -> object:
        """Differs between two maps if the namespace has moved between them, even there and back. "" is all."""
        return (self.context_of(namespace), self.moves.get(namespace)) if namespace else self.fingerprint

    def has_just_moved(self, namespace: str, now: float) -> bool:
        """With "", whether any has."""
        if not namespace:
            return now - self._last_move < SETTLING_SECONDS
        return namespace in self.moves and now - self.moves[namespace].at.timestamp() < SETTLING_SECONDS

    def context_of(self, namespace: str) -> str:
        return self.contexts[self.cluster_of(namespace)]

    def cluster_of(self, namespace: str) -> int:
        """The cluster's number. Cluster-scoped objects are on the home cluster."""
        if namespace in self._moved:
            return self._moved[namespace]
        if namespace:
            for _, expression, cluster in self._rules:
                if expression.match(namespace):
                    return cluster
        return HOME

    def cluster_of_generated(self, prefix: str) -> int | None:
        """The cluster for a `generateName`, or None if it depends on the random ending."""
        name = prefix[:_PREFIX_LENGTH].replace("?", "!") + "?????"
        possible = set()
        for pattern, expression, cluster in self._rules:
            if expression.match(name):  # Only a star matches a question mark, so every ending fits.
                possible.add(cluster)
                break
            if _could_match(pattern, name):
                possible.add(cluster)
        else:
            possible.add(HOME)
        return possible.pop() if len(possible) == 1 else None


def _fingerprint(content: object) -> int:
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(content)).digest()[:8]) % 10**10


def _could_match(pattern: str, name: str) -> bool:
    """Whether the pattern matches the name for some choice of its random characters, written as `?`."""
    ends = {0}
    for symbol in pattern:
        if symbol == "*":
            ends = set(range(min(ends), len(name) + 1))
        else:
            fitting = (symbol, "?") if symbol in _GENERATED else (symbol,)
            ends = {end + 1 for end in ends if name[end : end + 1] in fitting}
        if not ends:
            return False
    return len(name) in ends
