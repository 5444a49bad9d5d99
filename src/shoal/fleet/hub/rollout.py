"""Which zone gets a change next."""

from collections.abc import Sequence

import msgspec

PATIENCE = 600_000
"""How long a rollout waits after losing the zone in which its change was not ready."""


class RolloutTarget(msgspec.Struct, frozen=True):
    """A member that runs the workload."""

    cluster: str
    zone: str
    revision: int
    updated: bool
    healthy: bool
    answered: bool
    reachable: bool
    staying: bool


class RolloutStep(msgspec.Struct, frozen=True):
    update: frozenset[str]
    """The members that get the change now."""
    unfinished: bool
    """Whether some reachable members still lack the change after this step."""
    trial: str
    trial_lost_at: int


def next_step(
    targets: Sequence[RolloutTarget],
    revision: int,
    trial: str,
    trial_lost_at: int,
    now: int,
    *,
    paused: bool = False,
) -> RolloutStep:
    reachable = [each for each in targets if each.reachable]
    stale = [each for each in reachable if each.staying and not each.updated]
    tried = [each for each in reachable if each.updated and each.revision == revision]
    unready = [each for each in tried if not each.healthy]
    zones: set[str] = set()
    if unready:
        zones = {each.zone for each in unready}
        trial, trial_lost_at = min((each.zone for each in unready if each.answered), default=trial), 0
    elif trial and all(each.zone != trial for each in tried) and now < (trial_lost_at or now) + PATIENCE:
        # The change may be what took that zone down.
        trial_lost_at = trial_lost_at or now
    elif not stale:
        trial, trial_lost_at = "", 0
    else:
        # Unhealthy zones go first, having least to lose. The newest of them is where a rollout stuck.
        first = min(stale, key=lambda each: (each.healthy, 0 if each.healthy else -each.revision, each.zone))
        begun = {each.zone for each in tried} & {each.zone for each in stale}
        zones = {min(begun) if begun and first.healthy else first.zone}
        trial, trial_lost_at = "", 0
    update = frozenset(each.cluster for each in stale if each.zone in zones and not paused)
    return RolloutStep(update, len(update) < len(stale), trial, trial_lost_at)
