"""The checks of the sharding promise, as pure functions over the evidence."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from operator import attrgetter, itemgetter

from shoal.sandbox.chaos.evidence import (
    CANCELLED,
    Change,
    Child,
    Claim,
    Process,
    Span,
    Violation,
    WorkItem,
    Write,
)
from shoal.sharding.buckets import Key, bucket_by

_start = attrgetter("start")


def overlaps(
    spans: Iterable[Span], processes: Mapping[int, Process], resources: Mapping[str, str], by: Key = "name"
) -> tuple[list[Violation], int]:
    """Reconciles of one object that ran at once, and how many pairs are too close to call.

    Under the namespace key, so are any two in one bucket that different processes ran.

    `resources` maps each controller to its resource. A span left open ended when its process died, between
    two polls by the harness. A span that starts between those polls proves nothing either way.
    """

    def ended(span: Span) -> tuple[float, float]:
        process = processes[span.process]
        return (process.alive, process.dead) if span.end is None else (span.end, span.end)

    violations, undecided = [], 0
    running: dict[object, list[Span]] = {}
    for span in sorted(spans, key=_start):
        subject = (resources[span.controller], span.key) if by == "name" else bucket_by(by, span.key)
        earlier = [other for other in running.get(subject, ()) if ended(other)[1] > span.start]
        running[subject] = [*earlier, span]
        for other in earlier:
            if other.process == span.process and (other.controller, other.key) != (span.controller, span.key):
                continue
            if (shared := ended(other)[0] - span.start) <= 0:
                undecided += 1
                continue
            where = "" if other.key == span.key else f" on {other.key.lstrip('/')}"
            message = (
                f"{processes[span.process]} began {span.controller} while {processes[other.process]} "
                f"was in {other.controller}{where}, which went on for {shared:.3f}s more"
            )
            violations.append(Violation("overlap", span.start, span.key.lstrip("/"), message))
    return violations, undecided


def late_writes(
    writes: Iterable[Write],
    spans: Iterable[Span],
    claims: Iterable[Claim],
    processes: Mapping[int, Process],
    by: Key = "name",
) -> list[Violation]:
    """Writes sent after another process had begun work in the same bucket.

    Only a claim made since then excuses the writer, and not for a reconcile that it had begun before.
    """
    events: list[tuple[float, Write | Span | Claim]] = [(span.start, span) for span in spans]
    events += [(write.sent, write) for write in writes]
    events += [(claim.sent, claim) for claim in claims]
    claimed: dict[int, float] = {}
    # For each bucket, the last two processes to work in it, and when each last did. The latest is last.
    workers: dict[int, dict[int, float]] = defaultdict(dict)
    violations = []
    for at, event in sorted(events, key=itemgetter(0)):
        if isinstance(event, Claim):
            claimed[event.process] = at
            continue
        bucket = bucket_by(by, event.key)
        recent = workers[bucket]
        rival = next((process for process in reversed(recent) if process != event.process), None)
        if (
            isinstance(event, Write)
            and rival is not None
            and recent[rival] > min(event.began, claimed.get(event.process, -math.inf))
        ):
            message = (
                f"{processes[event.process]} sent {event.what} {at - recent[rival]:.3f}s after "
                f"{processes[rival]} was seen at work in its bucket, {bucket}"
            )
            violations.append(Violation("late-write", at, event.key.lstrip("/"), message))
            continue  # A late write must not count against the rightful owner's next write.
        workers[bucket] = ({} if rival is None else {rival: recent[rival]}) | {event.process: at}
    return violations


class ReconcileIndex:
    """Finds the reconciles that showed a change to a controller."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans: dict[tuple[str, str], list[Span]] = {}
        for span in sorted(spans, key=_start):
            self._spans.setdefault((span.controller, span.uid), []).append(span)

    def showing(self, change: Change | None, controller: str, uid: str) -> Iterator[Span]:
        """The reconciles that saw `change`, earliest first. With no `change`, all reconciles of the object."""
        spans = self._spans.get((controller, uid), [])
        if change is None:
            return iter(spans)
        later = range(bisect_left(spans, change.at, key=_start), len(spans))
        return (spans[i] for i in later if _shows(spans[i], change))

    def first(self, change: Change, controller: str) -> float | None:
        return next((span.start for span in self.showing(change, controller, change.uid)), None)


def _shows(span: Span, change: Change) -> bool:
    # A copy from before a restore has a higher version than the truth, but its mark gives it away.
    current = span.mark is None or span.mark == change.mark or span.mark > change.issued
    return current and span.version >= change.version


def unreconciled(
    work_items: Iterable[WorkItem], changes: Iterable[Change], reconciles: ReconcileIndex, now: float
) -> list[Violation]:
    """Objects whose last change never reached the controller. `changes` are in the order they were made."""
    last, violations = _last_changes(changes), []
    for item in work_items:
        change, name = last.get((item.controller, item.uid)), item.key.lstrip("/")
        if change is None and not any(reconciles.showing(None, item.controller, item.uid)):
            violations.append(Violation("unreconciled", now, name, f"{item.controller} was never handed it"))
        elif change and reconciles.first(change, item.controller) is None:
            message = (
                f"{item.controller} was not handed it in the {now - change.at:.0f}s after {change.action}"
            )
            violations.append(Violation("unreconciled", change.at, name, message))
    return violations


def failing(
    work_items: Iterable[WorkItem], changes: Iterable[Change], reconciles: ReconcileIndex, calm: float
) -> list[Violation]:
    """Objects whose last change reached the controller, but whose last reconcile did not succeed.

    Any success after `calm`, the end of the faults, will do. Otherwise an operator that requeues often and
    fails now and then would never have all of its objects in order at one moment.
    """
    last, violations = _last_changes(changes), []
    for item in work_items:
        spans = list(reconciles.showing(last.get((item.controller, item.uid)), item.controller, item.uid))
        ended = [span for span in spans if span.end is not None]
        if not spans or any(not s.error and (s is ended[-1] or s.start >= calm) for s in ended):
            continue
        span = (ended or spans)[-1]
        message = f"{item.controller} did not succeed: {span.error or 'it has not returned'}"
        violations.append(Violation("failing", span.start, item.key.lstrip("/"), message))
    return violations


def interrupted(
    item: WorkItem, reconciles: ReconcileIndex, processes: Mapping[int, Process], calm: float
) -> bool:
    """Whether a fault before `calm` cut the object's last reconcile short, and none had failed by itself."""
    spans = list(reconciles.showing(None, item.controller, item.uid))
    if not spans or spans[-1].start >= calm or any(span.error not in ("", CANCELLED) for span in spans):
        return False
    last = spans[-1]
    return last.error == CANCELLED or (last.end is None and processes[last.process].dead < math.inf)


def missing_daemons(
    work_items: Iterable[WorkItem], reconciles: ReconcileIndex, processes: Mapping[int, Process], now: float
) -> list[Violation]:
    """Objects whose daemon is not running, and did not last end by returning."""
    violations = []
    for item in work_items:
        spans = list(reconciles.showing(None, item.controller, item.uid))
        if not spans:
            why = "it was never started"
        elif spans[-1].end is not None:
            why = spans[-1].error and f"it last ended with: {spans[-1].error}"
        else:
            process = processes[spans[-1].process]
            why = "" if process.dead == math.inf else f"it died with {process}"
        if why:
            message = f"the daemon {item.controller} is not running: {why}"
            violations.append(Violation("missing-daemon", now, item.key.lstrip("/"), message))
    return violations


def missing_timers(
    work_items: Iterable[WorkItem], reconciles: ReconcileIndex, calm: float, now: float
) -> list[Violation]:
    """Objects whose timer has had no turn since `calm`."""
    return [
        Violation(
            "missing-timer",
            now,
            item.key.lstrip("/"),
            f"the timer {item.controller} did not run in {now - calm:.0f}s after the faults",
        )
        for item in work_items
        if not any(span.start >= calm for span in reconciles.showing(None, item.controller, item.uid))
    ]


def missing_children(
    work_items: Iterable[WorkItem],
    applied: Mapping[tuple[str, str], Iterable[Child]],
    absent: Set[Child],
    now: float,
) -> list[Violation]:
    """Children that are `absent` although their owner's last reconcile applied them."""
    return [
        Violation(
            "missing-child",
            now,
            item.key.lstrip("/"),
            f"{item.controller} applies {resource} {key.lstrip('/')}, which was deleted and not made again",
        )
        for item in work_items
        for resource, key in applied.get((item.controller, item.uid), ())
        if (resource, key) in absent
    ]


def never_succeeded(spans: Sequence[Span]) -> list[Violation]:
    """A violation if no reconcile of the run succeeded, even if no object is left for `failing` to report."""
    if not spans or any(span.end is not None and not span.error for span in spans):
        return []
    last = next((span for span in reversed(spans) if span.error), spans[-1])
    message = f"no reconcile of the whole run succeeded: {last.error or 'none has returned'}"
    return [Violation("failing", last.start, last.key.lstrip("/"), message)]


def _last_changes(changes: Iterable[Change]) -> dict[tuple[str, str], Change]:
    return {(controller, change.uid): change for change in changes for controller in change.controllers}


def stalls(
    changes: Iterable[Change], reconciles: ReconcileIndex, restores: Sequence[float]
) -> Iterator[tuple[float, float]]:
    """When each change was made, and how long it waited for each controller."""
    for change in changes:
        # Versions start again at a restore, which is a change of its own.
        undone = next((at for at in restores if at > change.at), math.inf)
        for controller in change.controllers:
            answered = reconciles.first(change, controller)
            if answered is not None and answered < undone:
                yield change.at, answered - change.at
