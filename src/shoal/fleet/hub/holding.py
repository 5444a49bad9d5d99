"""What one member has of one workload, as far as its Assignment can be believed."""

import msgspec

from shoal import Condition
from shoal.fleet.assignment import Assignment, AssignmentSpec, AssignmentStatus, Progress, Share

SKEW = 60_000
"""Revisions and sequences are times in milliseconds. A reported one further ahead than this is ignored."""


class Holding(msgspec.Struct, frozen=True):
    spec: AssignmentSpec
    status: AssignmentStatus
    ahead: bool
    """The member has been told something that this hub has no record of."""
    live: bool
    shares: dict[str, Share]
    progress: dict[str, Progress]

    @property
    def revision(self) -> int:
        return max(self.spec.revision, self.status.revision)

    @property
    def sequence(self) -> int:
        return max(self.spec.sequence, self.status.sequence)

    @property
    def answered(self) -> bool:
        """Whether the status is about this very spec."""
        return not self.ahead and self.status.sequence == self.spec.sequence

    @property
    def healthy(self) -> bool:
        conditions = (self.condition("Applied"), self.condition("Ready"))
        return self.status.sequence >= self.spec.sequence and all(
            c and c.status == "True" for c in conditions
        )

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.status.conditions if condition.type == type), None)

    def running(self, part: str) -> int:
        """The share, or what an autoscaler has made of it within the bounds that it was given."""
        share, progress = self.shares.get(part), self.progress.get(part)
        if share is None:
            return 0
        if not share.replicas or share.max is None or progress is None or progress.assigned != share.replicas:
            return share.replicas
        return max(share.min or 0, min(progress.replicas, share.max))

    def staying(self, part: str) -> int:
        """What runs, less the replicas that only wait for their replacements."""
        share = self.shares.get(part)
        return max(0, self.running(part) - share.leaving) if share else 0

    def ready(self, part: str) -> int:
        progress = self.progress.get(part)
        return max(0, min(progress.ready, self.running(part))) if progress else 0


def holding_of(assignment: Assignment, now: int) -> Holding:
    spec, status = assignment.spec, assignment.status or AssignmentStatus()
    if max(status.revision, status.sequence) > max(now + SKEW, spec.revision, spec.sequence):
        status = AssignmentStatus()
    ahead = status.revision > spec.revision or status.sequence > spec.sequence
    live = not status.deleted if ahead else spec.revision > 0 and not spec.deleted
    progress = {each.part: each for each in status.parts} if live else {}
    shares = {share.part: share for share in spec.shares} if live else {}
    if ahead:
        shares = {part: _reported(each, shares.get(part)) for part, each in progress.items()}
    return Holding(spec, status, ahead, live, shares, progress)


def _reported(progress: Progress, stale: Share | None) -> Share:
    assigned = max(0, progress.assigned)
    if stale is None or stale.max is None:
        return Share(progress.part, assigned)
    running = max(0, progress.replicas)
    return Share(progress.part, assigned, min(stale.min or 1, max(running, 1)), max(stale.max, running))
