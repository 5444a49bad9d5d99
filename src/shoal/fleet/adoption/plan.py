"""What an adoption would do: in words, and whether it may go ahead. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shoal.fleet.assignment import Difference, Finding
from shoal.fleet.packaging.applying import Prepared
from shoal.fleet.parts import parts_of
from shoal.fleet.preview.forecast import Forecast
from shoal.fleet.preview.placement import short
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.workload import Adoption
from shoal.report.words import count, some

Findings = Mapping[str, list[Finding]]
"""By cluster."""
_PRUNES = (
    "stop it from syncing these objects first, without pruning them. Otherwise it undoes the fleet's changes"
)
_HANDOVER = {
    "Helm": '"helm uninstall" would delete these objects. Delete the release\'s Secrets instead',
    "Argo CD": _PRUNES,
    "Flux": _PRUNES,
}


def foreign(findings: list[Finding]) -> list[Finding]:
    return [each for each in findings if each.state == "foreign"]


@dataclass(frozen=True)
class Plan:
    prepared: Prepared
    forecast: Forecast
    adoptions: Mapping[str, Adoption]
    """By cluster, for each that has something which is not the fleet's."""
    found: Findings
    compared: Findings
    """For the clusters that would have the workload."""

    def lines(self) -> Iterator[str]:
        for cluster, findings in self.found.items():
            if cluster in self.compared:
                yield f"{cluster}: {self._summary(cluster)}"
                yield from (
                    f"  {line}" for each in self.compared[cluster] for line in self._about(cluster, each)
                )
            elif theirs := [short(each.key) for each in foreign(findings)]:
                yield f"{cluster}: runs no replica, and keeps {some(theirs, 3)} outside the fleet"
            else:
                yield f"{cluster}: does not run it"

    def obstacles(self) -> list[str]:
        """Why it cannot be adopted, whatever the flags say."""
        found = []
        for cluster, findings in self.found.items():
            for each in self.compared.get(cluster, findings):
                # What a member cannot have matters only where it would go, unless it may be running there.
                if each.problem and (
                    cluster in self.compared or each.state == "foreign" or not self.adoptions
                ):
                    found.append(f"{short(each.key)} on {cluster}: {each.problem}")
                elif each.restarts:
                    found.append(
                        f"the pods of {short(each.key)} on {cluster} would restart. Make the files say what "
                        "runs, with an override where members differ, and apply the change after the adoption"
                    )
        return [*found, *self._copies(), *self._rescaled(), *self._replaced()]

    def changes(self) -> list[str]:
        """The objects that would be changed or made, other than by dividing a bound."""
        return [
            f"{short(each.key)} on {cluster}"
            for cluster, findings in self.compared.items()
            for each in findings
            if self._is_made(cluster, each)
            or each.unlisted
            or any(not self._is_divided(each, change) for change in each.changes)
        ]

    def notes(self) -> Iterator[str]:
        tools = {tool for findings in self.compared.values() for each in findings for tool in each.tools}
        for tool in sorted(tools & _HANDOVER.keys()):
            yield f"{tool} deployed this: {_HANDOVER[tool]}"

    def _summary(self, cluster: str) -> str:
        if (adoption := self.adoptions.get(cluster)) is None:
            return "has nothing to adopt"
        shares = [f"{short(part)} at {count(n, 'replica')}" for part, n in adoption.replicas.items()]
        return ", ".join(filter(None, (f"adopts {count(len(adoption.uids), 'object')}", some(shares, 4))))

    def _about(self, cluster: str, finding: Finding) -> Iterator[str]:
        what = short(finding.key)
        if finding.problem:
            yield f"! {what}: {finding.problem}"
        elif self._is_made(cluster, finding):
            yield f"+ {what} is {'run, as a hook' if finding.hook else 'created'}"
        for change in finding.changes:
            before, after = change.before or "(absent)", change.after or "(absent)"
            divided = " (its part of the total)" if self._is_divided(finding, change) else ""
            yield f"~ {what}: {change.path}: {before} -> {after}{divided}"
        if finding.unlisted:
            yield f"~ {what}: and {count(finding.unlisted, 'more field')}"
        if finding.restarts:
            yield f"! {what}: its pods would restart"
        for path in finding.staying:
            yield f"= {what}: {path} is not in the files, and stays"

    def _is_made(self, cluster: str, finding: Finding) -> bool:
        if finding.state != "missing" or finding.problem:
            return False
        adoption = self.adoptions.get(cluster)
        return not (finding.hook and (adoption.installed if adoption else cluster in self.forecast.now))

    def _is_divided(self, finding: Finding, change: Difference) -> bool:
        field = change.path.removeprefix("spec.")
        total = field != "replicas" and field in self.prepared.package.totals.get(finding.key, ())
        return total and not goes_everywhere(self.forecast.seen.workload)

    def _copies(self) -> Iterator[str]:
        """Several members' databases are not replicas of one, which a lower total could take away."""
        workload = self.forecast.seen.workload
        for part in () if workload.spec.placement.mode in ("duplicated", "apart") else parts_of(workload):
            holders = [name for name, each in self.adoptions.items() if part.key in each.replicas]
            if part.stateful and len(holders) > 1:
                yield (
                    f"{short(part.key)} has data in {some(holders, 3)}. Add --duplicate if each is a copy of "
                    "its own, or --apart if their replicas are to be divided"
                )

    def _rescaled(self) -> Iterator[str]:
        then, workload = self.forecast.then, self.forecast.seen.workload
        if self.adoptions and self.forecast.decision.settled is None:
            yield from self.forecast.remarks
            return
        advice = (
            "Adopt it with no drain, --rebalance, min or max in the way, or with --apart to keep its parts so"
        )
        if goes_everywhere(workload):
            advice = "Give each member its own number in an override, or adopt it without --duplicate"
        for cluster, adoption in self.adoptions.items():
            for part, running in adoption.replicas.items():
                if (planned := then.get(cluster, {}).get(part, 0)) != running:
                    yield f"{short(part)} on {cluster} would go from {running} to {count(planned, 'replica')}. {advice}"

    def _replaced(self) -> Iterator[str]:
        for cluster, findings in self.compared.items():
            known = self.adoptions[cluster].uids if cluster in self.adoptions else []
            for each in foreign(findings):
                if each.uid not in known:
                    yield f"{short(each.key)} on {cluster} was made a moment ago. Try again once nothing deploys it"
