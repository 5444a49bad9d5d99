"""From where replicas should be to where they may be now: old ones stay until the new ones are ready."""

from collections.abc import Mapping

import msgspec


class Position(msgspec.Struct, frozen=True):
    """One part on one member."""

    running: int
    leaving: int
    """How many of the running replicas already have replacements on the way."""
    ready: int
    """For a silent member, all that it was running, since it may well be serving still."""
    target: int
    awaited: bool
    """Whether its replicas can be expected to become ready."""


def kept_back(positions: Mapping[str, Position], *, nowhere: bool = False) -> dict[str, int]:
    """How many replicas each member keeps for now, above its target. `nowhere`: no cluster takes the part."""
    each = positions.values()
    moving = sum(p.leaving + max(0, p.target - (p.running - p.leaving)) for p in each)
    awaited = moving if nowhere else min(moving, sum(max(0, p.target - p.ready) for p in each if p.awaited))
    kept = {}
    # Members that are being emptied come first, so that a scale-down elsewhere is not taken for a move.
    for name, p in sorted(positions.items(), key=lambda item: (-item[1].leaving, item[1].target, item[0])):
        leaving = min(max(0, p.ready - p.target), awaited)
        awaited -= leaving
        kept[name] = leaving
    return kept
