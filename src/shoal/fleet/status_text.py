"""A fleet's report, for a terminal."""

from shoal.fleet.services.report import ServiceReport, SourceReport
from shoal.fleet.status import ClusterReport, Report, WorkloadReport
from shoal.fleet.tokens import moment
from shoal.report.text import printable, table
from shoal.report.words import some, span

_MOST_CLUSTERS = 4
_MOST_LINES = 20


def render(report: Report) -> str:
    blocks = []
    if report.clusters is None:
        blocks.append("You may not list the fleet's clusters.")
    elif report.clusters:
        headers = ("CLUSTER", "STATE", "ZONES", "VERSION", "WORKLOADS", "REPLICAS", "TOKEN LASTS")
        blocks.append(table(headers, map(_cluster, report.clusters)))
    else:
        blocks.append('No clusters. "shoal fleet join" adds one.')
    if report.workloads:
        columns = ("WORKLOAD", "READY", "PLACEMENT", "SURVIVES A ZONE'S LOSS")
        blocks.append(table(columns, map(_workload, report.workloads)))
    else:
        blocks.append('No workloads. "shoal fleet apply -f FILE" adds one.')
    if report.services:
        blocks.append(table(("SERVICE", "TYPE", "ENDPOINTS", "CONFLICTS"), map(_service, report.services)))
    notes = [f"{w.namespace}/{w.name}: {note}" for w in report.workloads for note in w.notes]
    if notes := [*_cluster_notes(report.clusters or []), *notes]:
        blocks.append(_listed("Notes:", notes))
    if risks := [f"{w.namespace}/{w.name}: {w.risk}" for w in report.workloads if w.risk]:
        blocks.append(_listed("At risk:", risks))
    blocks.append(_listed("Faults:", report.faults) if report.faults else "No faults.")
    if any(not each.ready for each in report.workloads):
        blocks.append('"shoal fleet describe NAME -n NAMESPACE" gives each member\'s cause.')
    return "\n\n".join(blocks)


def _cluster_notes(clusters: list[ClusterReport]) -> list[str]:
    """A hub limits every member's token alike, so that is said once."""
    by_note: dict[str, list[str]] = {}
    for cluster in clusters:
        for note in cluster.notes:
            by_note.setdefault(note, []).append(cluster.name)
    return [f"{some(names, _MOST_CLUSTERS)}: {note}" for note, names in by_note.items()]


def _cluster(cluster: ClusterReport) -> list[str]:
    state = [cluster.phase]
    if cluster.phase != "terminated":
        if cluster.failed_over:
            state.append("failed over by hand" if cluster.forced else "failed over")
        if cluster.draining:
            state.append("drained" if cluster.drained else "draining")
        elif cluster.cordoned:
            state.append("cordoned")
        if cluster.hold_until:
            state.append(f"held until {moment(cluster.hold_until)}")
    zones = ",".join(cluster.zones) or "-"
    token = span(cluster.token_seconds) if cluster.token_seconds else "-"
    counts = (str(cluster.workloads), str(cluster.replicas))
    return [cluster.name, ", ".join(state), zones, cluster.version or "-", *counts, token]


def _workload(workload: WorkloadReport) -> list[str]:
    shares = [f"{name}={count}" if workload.replicas else name for name, count in workload.placement.items()]
    if len(shares) > _MOST_CLUSTERS:
        shares[_MOST_CLUSTERS - 1 :] = [f"and {len(shares) - _MOST_CLUSTERS + 1} more"]
    if workload.unplaced:
        shares.append(f"({workload.unplaced} unplaced)")
    survival = {None: "-", False: "no", True: "yes" if workload.recovers else "yes, with fewer replicas"}
    return [
        f"{workload.namespace}/{workload.name}",
        f"{workload.ready_replicas}/{workload.replicas}",
        " ".join(shares) or "-",
        survival[workload.survives_zone_loss],
    ]


def _service(service: ServiceReport) -> list[str]:
    sources = [_source(each) for each in service.sources] + [f"{name} (refused)" for name in service.refused]
    if len(sources) > _MOST_CLUSTERS:
        sources.sort(key=lambda text: "(" not in text)
        sources[_MOST_CLUSTERS - 1 :] = [f"and {len(sources) - _MOST_CLUSTERS + 1} more"]
    name = f"{service.namespace}/{service.name}"
    return [name, service.type, " ".join(sources), ",".join(service.conflicts) or "-"]


def _source(source: SourceReport) -> str:
    notes = {"dead": source.health == "Dead", "silent": source.silent, f"sheds {source.shed}%": source.shed}
    said = ", ".join(note for note, holds in notes.items() if holds)
    return f"{source.cluster}={source.ready}" + (f" ({said})" if said else "")


def _listed(title: str, lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_LINES} more, which -o json lists"] if len(lines) > _MOST_LINES else []
    return "\n  ".join([title, *map(printable, lines[:_MOST_LINES]), *more])
