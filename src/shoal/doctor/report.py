"""The diagnosis: every source's findings, merged and ranked, with the numbers behind them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import msgspec

from shoal.doctor import dominance, moves, service, signals, storage, zones
from shoal.doctor.audit.result import KINDS as CLIENT_KINDS
from shoal.doctor.audit.result import Audit, Client
from shoal.doctor.callers import Caller
from shoal.doctor.evidence import Evidence
from shoal.doctor.finding import Finding, Severity, Unchecked
from shoal.doctor.load import Load
from shoal.doctor.load_rules import check_load
from shoal.doctor.measuring import measure
from shoal.doctor.service import Service
from shoal.doctor.storage import Storage
from shoal.report.words import count

_OF_LOAD = tuple(dict.fromkeys((*CLIENT_KINDS, dominance.KIND)))
KINDS = (*_OF_LOAD, *service.KINDS, "etcd-quota", *storage.KINDS, *zones.KINDS)
# Metrics cannot tell each key from its value as well as a log can, so `merge` treats them as one fault.
_FAMILIES = {
    "unpaged-list": "periodic-relist",
    "node-agent-cluster-wide": "periodic-relist",
    "controllers-fighting": "hot-loop",
    "chatty-leader-election": "hot-loop",
}
_NO_METRICS = "it needs the API server's metrics: give --live, --metrics or --prometheus"


class Report(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    format: int = 1
    sources: list[str]
    findings: list[Finding]
    """Worst first."""
    unchecked: list[Unchecked]
    notes: list[str]
    role: str
    clients: Sequence[Client]
    callers: list[Caller]
    api_servers: int
    versions: list[str]
    load: Load | None
    service: Service | None
    etcd: Storage
    audit: Audit | None

    def json(self) -> str:
        plain = msgspec.to_builtins(self)
        for moved in ("clients", "findings", "unchecked", "notes") if self.audit else ():
            del plain["audit"][moved]
        for part in ("load", "service", "etcd"):
            plain[part] = _with_nulls(plain[part])
        if self.load and not self.load.seconds:
            plain["load"]["seconds"] = None
        # In ASCII, so that no locale can fail on a name and no name can steer a terminal.
        return json.dumps(plain, separators=(",", ":"))


def _with_nulls(plain: Any) -> Any:
    """Writes an unknown amount as null, and the rate of one that was not timed."""
    if isinstance(plain, list):
        return [_with_nulls(each) for each in plain]
    if not isinstance(plain, dict):
        return plain
    if "known" not in plain:
        return {name: _with_nulls(each) for name, each in plain.items()}
    rate = None if plain["count"] and not plain["rate"] else plain["rate"]
    return {"count": plain["count"], "rate": rate, "share": plain["share"]} if plain["known"] else None


def diagnose(evidence: Evidence, audit: Audit | None = None) -> Report:
    api, callers, placement = evidence.api, evidence.callers or [], evidence.placement
    load = measure(api, len(placement.zones) if placement else None) if api.measured else None
    served = service.measure_service(api) if load else None
    stored = storage.measure_storage(api, evidence.etcd, evidence.quota)

    results: list[Finding | Unchecked] = [*storage.check_storage(stored, evidence.etcd)]
    if load and served:
        results += [*check_load(load, api, callers), *service.check_service(served, api, callers)]
    else:
        kinds = (*_OF_LOAD, *service.KINDS, *(() if stored.databases else ("etcd-quota",)))
        results = [*(Unchecked(kind, _NO_METRICS) for kind in kinds), *results]
    if placement:
        results += zones.check_zones(placement)
    else:
        results += (
            Unchecked(kind, "it needs the cluster's nodes and pods: give --live") for kind in zones.KINDS
        )

    results += list(moves.suggest_moves([each for each in results if isinstance(each, Finding)], audit))

    gaps = [*evidence.unchecked, *(each for each in results if isinstance(each, Unchecked))]
    if audit:
        gaps = [*audit.unchecked, *(gap for gap in gaps if gap.kind not in _OF_LOAD)]
    first = {gap.kind: gap for gap in reversed(gaps)}
    findings = merge([each for each in results if isinstance(each, Finding)], audit.findings if audit else ())
    return Report(
        sources=[
            *evidence.sources,
            *([f"an audit log of {count(audit.requests, 'request')}"] if audit else []),
        ],
        findings=findings,
        unchecked=[first[kind] for kind in dict.fromkeys((*KINDS, *first)) if kind in first],
        notes=[*evidence.notes, *_notes(evidence, findings, audit)],
        role=evidence.role,
        clients=audit.clients if audit else (),
        callers=callers,
        api_servers=evidence.api_servers,
        versions=sorted({key.detail for key in api.gauge(signals.BUILD)}),
        load=load,
        service=served,
        etcd=stored,
        audit=audit,
    )


def merge(measured: Iterable[Finding], logged: Iterable[Finding]) -> list[Finding]:
    """Findings, worst first. If both sources show a fault, the log's finding is kept: it names the user."""
    merged, alone = list(logged), []
    for finding in measured:
        same = [i for i, other in enumerate(merged) if _same_fault(other, finding)]
        if finding.kind not in _OF_LOAD or not same:
            alone.append(finding)
            continue
        index = max(same, key=lambda i: (merged[i].user == finding.user, merged[i].load))
        known = merged[index]
        merged[index] = msgspec.structs.replace(
            known,
            severity=min(known.severity, finding.severity, key=get_args(Severity).index),
            load=max(known.load, finding.load) if len(same) == 1 else known.load,
            evidence=(*known.evidence, f"Metrics agree. {finding.summary}.", *finding.evidence),
        )
    # A symptom has no load, so it comes after the causes of its severity.
    return sorted([*merged, *alone], key=lambda each: (get_args(Severity).index(each.severity), -each.load))


def _same_fault(logged: Finding, measured: Finding) -> bool:
    both = (logged, measured)
    families = {_FAMILIES.get(each.kind, each.kind) for each in both}
    resources = {signals.resource_name((each.resource or "").partition("/")[0]) for each in both}
    # The general rule names no shape, and from metrics it does not always know the resource.
    if measured.kind == dominance.KIND:
        return len(resources) == 1 or (logged.kind == dominance.KIND and not measured.resource)
    return len(resources) == 1 and (len(families) == 1 or logged.kind == dominance.KIND)


def _notes(evidence: Evidence, findings: Sequence[Finding], audit: Audit | None) -> Iterator[str]:
    for window, what in ((evidence.api, "API server"), (evidence.etcd, "etcd member")):
        if window.servers and window.since_start:
            yield f"Each {what} was read once, so these are averages since it started. Two scrapes show the present."
        if restarts := sum(server.restarts for server in window.servers):
            yield f"An {what} restarted {count(restarts, 'time')}. Its counters were followed across that."
        if once := len(window.servers) - len(window.measured):
            yield f"Left out of the rates: {count(once, what)} that answered only once."
    if audit:
        yield from audit.notes
        if (skipped := audit.skipped).total:
            yield (
                f"Skipped {count(skipped.total, 'record')} of the audit log: {skipped.truncated:,} truncated, "
                f"{skipped.foreign:,} not audit events, {skipped.oversized:,} oversized."
            )
    elif any(each.kind in _OF_LOAD and not each.user for each in findings):
        yield "Metrics do not say who asked. --audit-log names the client."
