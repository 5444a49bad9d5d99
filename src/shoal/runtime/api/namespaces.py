"""Choosing objects by patterns of their namespace."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from shoal.errors import InputError


def in_namespaces(*patterns: str) -> Callable[[Any], bool]:
    """A predicate for `only=` that chooses namespaces by globs, as in `in_namespaces("team-*", "!team-secret")`.

    A pattern that starts with `!` excludes, and the last pattern that matches decides. If the first one excludes,
    every other namespace is chosen. Unlike `Operator(namespaces=...)`, it needs a cluster-wide role.
    """
    if not patterns or not all(isinstance(each, str) and each.removeprefix("!") for each in patterns):
        raise InputError('in_namespaces takes one or more patterns, such as "team-*" and "!team-secret"')

    def in_namespaces(obj: Any) -> bool:
        namespace = obj["metadata"].get("namespace") if isinstance(obj, dict) else obj.metadata.namespace
        matching = [each for each in patterns if fnmatchcase(namespace or "", each.removeprefix("!"))]
        return not matching[-1].startswith("!") if matching else patterns[0].startswith("!")

    return in_namespaces
