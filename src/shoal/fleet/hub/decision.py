"""What Assignments follow from a Workload, the Clusters and the present Assignments."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from shoal.errors import InputError
from shoal.fleet.assignment import Assignment, Share
from shoal.fleet.hub import adoptions, autoscaled_replicas, departures, lastgood, orphans, placing, restores
from shoal.fleet.hub.content import Content, Template, content_of, template_of
from shoal.fleet.hub.departures import is_member
from shoal.fleet.hub.holding import Holding, holding_of
from shoal.fleet.hub.rollout import PATIENCE, RolloutStep, RolloutTarget, next_step
from shoal.fleet.hub.situation import Decision, Situation
from shoal.fleet.hub.specs import delivery, tombstone
from shoal.fleet.overrides import ignored_overrides
from shoal.fleet.parts import Part
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.scheduling.records import Allotment, Held, Reason, Schedule
from shoal.fleet.scheduling.schedule import schedule
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.scheduling.sites import State
from shoal.fleet.workload import Workload, WorkloadStatus


def decide(seen: Situation) -> Decision:
    deciding = _Deciding(seen)
    try:
        deciding.place()
    except InputError as error:
        deciding = _Deciding(seen)
        deciding.decision.reasons = [Reason("InvalidSpec", str(error))]
    return deciding.finish()


def deletion(seen: Situation, deleted_at: int) -> Decision:
    """The revision dates the deletion, so a member that has since been given the workload anew refuses it."""
    decision = Decision(seen.memory)
    known = _known(seen)
    for name, holding in seen.holdings.items():
        revision = max(seen.revision + 1, holding.spec.revision + 1, deleted_at)
        present = not holding.spec.deleted or holding.live
        if present and (holding.spec.revision or name in known):
            decision.writes[name] = tombstone(holding, revision, seen.now, workload_deleted=True)
    return decision


def _known(seen: Situation) -> dict[str, Holding]:
    """Any member can create an Assignment, so count only members that are selected or were placed on."""
    status, selector = seen.workload.status, seen.workload.spec.placement.cluster_selector
    placed = {each.name for each in status.clusters} if status else set()
    placed.update(each.cluster for each in seen.memory.left)
    return {
        name: holding
        for name, holding in seen.holdings.items()
        if is_member(seen, name) and (name in placed or matches(selector, seen.sites[name].labels))
    }


class _Deciding:
    def __init__(self, seen: Situation) -> None:
        self.seen = seen
        self.decision = Decision(seen.memory)
        self.known = _known(seen)
        self.live = {name: holding for name, holding in self.known.items() if holding.live}
        self.adopting = adoptions.pending(seen)
        self.members = adoptions.as_held(seen, self.live, self.adopting)
        self.newest = template_of(seen.workload.spec, seen.revision)
        self.decision.memory = replace(
            seen.memory,
            left=departures.left_behind(seen, self.members),
            full=[each for each in seen.memory.full if each.until > seen.now],
            adopted=adoptions.delivered(seen),
        )
        if restores.outdates_good(seen, self.known):
            self.decision.memory = replace(self.decision.memory, good=None)
        self.good = lastgood.recover(
            self.decision.memory.good, self.newest, seen.holdings.values(), seen.archived
        )
        self.contents = {name: self._content(name, holding) for name, holding in self.members.items()}
        self.decision.updated = {n for n, has in self.contents.items() if has == self._given(self.newest, n)}

    def place(self) -> None:
        seen, decision = self.seen, self.decision
        workload = self._schedulable()
        on_trial = {
            name
            for name in decision.updated
            if self.good and self.members[name].revision == seen.revision and not self.members[name].healthy
        }
        unknown = {name for name, content in self.contents.items() if content is None}
        held = placing.held_by(seen, self.members, on_trial)
        avoided = on_trial | unknown if on_trial else set()
        settled = self._schedule(workload, held, avoided)
        parts = settled.parts
        if self._is_behind(settled):
            self._only_fail_over(parts, unknown)
            return
        orphans.refuse_partial_takeover(seen, self.live.values())
        divided = [] if goes_everywhere(workload) else parts
        carried = autoscaled_replicas.carried_after(seen.memory.carried, divided, self.members, settled)
        if carried != seen.memory.carried:
            decision.memory = replace(decision.memory, carried=carried)
            settled = self._schedule(workload, held, avoided)
        decision.settled, decision.unplaced, decision.whole = settled, settled.unplaced, settled.whole
        decision.reasons += settled.reasons
        full = placing.still_full(seen, decision.memory.full, held, settled)
        decision.memory = replace(decision.memory, full=full)
        step = self._roll(settled)
        shares = placing.shares_now(settled, self.members, seen.silent, on_trial, divided=bool(divided))
        for name in shares.keys() - seen.unheard:
            if found := self._version_for(name, step, settled):
                self._deliver(name, *found, shares[name], settled.clusters.get(name))
        for name, holding in seen.holdings.items():
            self._remove_if_unwanted(name, holding, name in shares)
        self._account(parts)

    def finish(self) -> Decision:
        seen, decision = self.seen, self.decision
        decision.members = dict(self.live)
        for name, spec in decision.writes.items():
            status = seen.holdings[name].status if name in seen.holdings else None
            after = holding_of(Assignment(spec, status, metadata=seen.workload.metadata), seen.now)
            decision.members[name] = after
        decision.members = {name: each for name, each in sorted(decision.members.items()) if each.live}
        memory = decision.memory
        moments = [
            *(
                placing.stuck_at(seen, name, each, part)
                for name, each in self.members.items()
                for part in each.shares
            ),
            *(full.until for full in memory.full),
            memory.trial_lost_at and memory.trial_lost_at + PATIENCE,
        ]
        decision.look_again_at = min((at for at in moments if at and at > seen.now), default=None)
        return decision

    def _schedule(
        self, workload: Workload, held: Mapping[str, Mapping[str, Held]], avoided: Set[str]
    ) -> Schedule:
        memory = self.decision.memory
        # The scheduler reads carried totals and full clusters from the status.
        workload = replace(workload, status=replace(workload.status or WorkloadStatus(), memory=memory))
        sites, held = departures.with_departed(memory.left, self.seen.sites, held)
        return departures.without_departed(self.seen, placing.schedule_around(workload, sites, held, avoided))

    def _given(self, template: Template, name: str) -> Content:
        return template.content_for(name, self.seen.sites[name].labels)

    def _content(self, name: str, holding: Holding) -> Content | None:
        """What a member runs. None if the hub has lost those manifests, and so cannot write its shares."""
        if name in self.adopting or (holding.ahead and holding.revision == self.newest.revision):
            return self._given(self.newest, name)
        if holding.revision == holding.spec.revision and not holding.spec.deleted:
            return content_of(holding.spec)
        return self._given(self.good, name) if self.good and holding.revision == self.good.revision else None

    def _schedulable(self) -> Workload:
        workload = self.seen.workload
        try:
            if why := ignored_overrides(workload):
                self.decision.reasons.append(Reason("InvalidSpec", why))
            if self.good is None:
                return workload
            schedule(workload, ())
            return lastgood.blend(workload, self.good)
        except InputError as error:
            if self.good is None:
                raise
            # Unreadable manifests are not delivered, but the last good ones must still fail over.
            self.decision.reasons.append(Reason("InvalidSpec", str(error)))
            return lastgood.with_only(workload, self.good.manifests)

    def _is_behind(self, settled: Schedule) -> bool:
        seen, decision = self.seen, self.decision
        # Failing a member over by force is how an administrator silences one that reports nonsense.
        witnesses = {
            name: holding
            for name, holding in self.known.items()
            if name in seen.silent or seen.sites[name].state is not State.FAILED
        }
        lost = restores.lost_until(seen, witnesses)
        decision.behind = restores.lost_revision(seen, witnesses)
        if lost and not decision.behind:
            if not restores.agrees(seen, self.members, settled):
                decision.behind = "its members have been given other shares"
            elif self.newest.secrets:
                decision.behind = "its members may have been given newer Secrets"
        if decision.behind:
            decision.memory = replace(decision.memory, lost=lost)
        else:
            decision.memory = replace(decision.memory, lost=0, totals={})
        return bool(decision.behind)

    def _only_fail_over(self, parts: list[Part], unknown: set[str]) -> None:
        seen, members = self.seen, self.members
        totals = restores.totals_before_failover(seen, members, parts)
        self.decision.memory = replace(self.decision.memory, totals=totals)
        if not totals:
            return
        # A write to a member that is ahead of the hub would also give it the backup's older Secrets.
        writable = {
            name for name, each in members.items() if not (each.ahead and self.newest.secrets)
        } - unknown
        for name, shares in restores.replacements(seen, members, totals, writable).items():
            if content := self.contents[name]:
                self._deliver(name, 0, content, shares, None)
        self._account(parts)

    def _roll(self, settled: Schedule) -> RolloutStep:
        seen, decision, memory = self.seen, self.decision, self.decision.memory
        usable = all(reason.reason != "InvalidSpec" for reason in decision.reasons)
        targets = [
            RolloutTarget(
                name,
                ", ".join(seen.sites[name].zones),
                holding.revision,
                updated=name in decision.updated,
                healthy=holding.healthy,
                answered=holding.answered,
                reachable=name not in seen.silent,
                staying=usable and name in settled.clusters,
            )
            for name, holding in self.members.items()
        ]
        step = next_step(
            targets, seen.revision, memory.trial, memory.trial_lost_at, seen.now, paused=seen.paused
        )
        proved = any(
            each.updated and each.healthy and each.reachable and self._runs_some(each.cluster, settled)
            for each in targets
        )
        good = memory.good
        if proved and not step.update and not step.unfinished:
            good, self.good = (
                good if good and good.revision == seen.revision else lastgood.record(self.newest),
                None,
            )
        elif good and self.good:
            good = lastgood.with_manifests(good, self.good)
        # A revision that has proved itself is on trial nowhere.
        trial, lost_at = (
            ("", 0) if good and good.revision == seen.revision else (step.trial, step.trial_lost_at)
        )
        decision.memory = replace(memory, good=good, trial=trial, trial_lost_at=lost_at)
        return step

    def _runs_some(self, name: str, settled: Schedule) -> bool:
        """Being ready with no replicas proves nothing, unless there are to be none."""
        running = any(share.replicas for share in self.members[name].shares.values())
        return running or not any(settled.replicas.values())

    def _version_for(self, name: str, step: RolloutStep, settled: Schedule) -> tuple[int, Content] | None:
        if name in self.adopting:
            # The member rehearsed these manifests, so it must not take anything over with older ones.
            self.decision.updated.add(name)
            return self.newest.revision, self._given(self.newest, name)
        if name in self.members and name not in step.update:
            content = self.contents[name]
            return None if content is None else (0, content)
        # A change that moves the workload to other clusters can only be tried there, so they get it now.
        moved = not self.decision.reasons and not self.members.keys() & (
            settled.clusters.keys() | self.seen.silent | self.decision.updated
        )
        waits = name not in step.update and (self.seen.paused or not moved)
        template = self.good if self.good and waits else self.newest
        content = self._given(template, name)
        if content == self._given(self.newest, name):
            self.decision.updated.add(name)
        return template.revision, content

    def _deliver(
        self, name: str, revision: int, content: Content, shares: list[Share], allotment: Allotment | None
    ) -> None:
        if spec := delivery(self.seen, name, revision, content, shares, allotment):
            self.decision.writes[name] = spec

    def _remove_if_unwanted(self, name: str, holding: Holding, wanted: bool) -> None:
        """Leaves alone an Assignment that an unselected member made itself, and one with no Cluster."""
        seen = self.seen
        if wanted or name in seen.unheard or not is_member(seen, name):
            return
        stray = holding.spec.revision and not holding.ahead
        if holding.live and (name in self.known or stray):
            self.decision.writes[name] = tombstone(holding, holding.revision, seen.now)

    def _account(self, parts: list[Part]) -> None:
        requests = {part.key: part.requests for part in parts}
        for name, spec in self.decision.writes.items():
            holding = self.members.get(name)
            before: Mapping[str, Share] = holding.shares if holding else {}
            for share in spec.shares:
                gained = share.replicas - (holding.running(share.part) if holding else 0)
                if gained > 0 and share.part in requests and share != before.get(share.part):
                    self.decision.claims.append((name, requests[share.part], gained))
            if holding and self.seen.sites[name].state is State.FAILED:
                staying = sum(holding.running(part) - share.leaving for part, share in before.items())
                if (moved := staying - sum(share.replicas - share.leaving for share in spec.shares)) > 0:
                    self.decision.failovers[name] = moved
