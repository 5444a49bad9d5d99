"""The report as plain text."""

from collections.abc import Iterator, Sequence

from shoal.doctor.finding import Finding
from shoal.doctor.report import Report
from shoal.doctor.tables import Table, gaps, headlines, origin, tables, verdict
from shoal.report.text import printable, table, wrap

_ROWS, _FINDINGS, _CELL = 8, 20, 80


def render(report: Report) -> str:
    blocks = [[wrap(verdict(report)), wrap(origin(report))]]
    shown = report.findings[:_FINDINGS]
    blocks += [list(_finding(rank, each)) for rank, each in enumerate(shown, 1)]
    if more := report.findings[_FINDINGS:]:
        blocks.append([f"And {len(more)} more, which -o json lists."])
    blocks += _manifests(shown)
    blocks.append([f"{figure} {what}" for figure, what in headlines(report)])
    blocks += [list(_table(each)) for each in tables(report)]
    if report.unchecked:
        blocks.append(["Not checked", *(wrap(f"{kinds}: {why}.", "- ") for kinds, why in gaps(report))])
    if report.notes:
        blocks.append(["Notes", *(wrap(note, "- ") for note in report.notes)])
    if report.role:
        blocks.append(["This role would let it say more:", "", _yaml(report.role)])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _finding(rank: int, finding: Finding) -> Iterator[str]:
    yield wrap(f"{finding.severity.upper()} {finding.kind}: {finding.summary}", f"{rank}. ")
    if finding.user and finding.user not in finding.summary:
        yield wrap(f"Client: {finding.user}", "   ")
    yield from (wrap(line, "   - ") for line in finding.evidence)
    if finding.fix:
        yield wrap(f"Fix: {finding.fix}", "   ")


def _manifests(findings: Sequence[Finding]) -> Iterator[list[str]]:
    """Each manifest once, since the findings about one client share it."""
    for manifest in dict.fromkeys(each.manifest for each in findings if each.manifest):
        ranks = [str(rank) for rank, each in enumerate(findings, 1) if each.manifest == manifest]
        which = f"finding{'s' if len(ranks) > 1 else ''} {', '.join(ranks)}"
        yield [f"The FlowSchema of {which}, for kubectl apply:", "", _yaml(manifest)]


def _table(shown: Table) -> Iterator[str]:
    rows = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in shown.rows[:_ROWS]]
    rows = [[cell if len(cell) <= _CELL else f"{cell[: _CELL - 3]}..." for cell in row] for row in rows]
    part = f" ({_ROWS} of {len(shown.rows):,})" if len(shown.rows) > _ROWS else ""
    yield f"{shown.title}{part}" + (f". {shown.caption}" if shown.caption else "")
    yield table([header.upper() for header in shown.headers], rows, right=shown.numeric)


def _yaml(text: str) -> str:
    """YAML is printed without indentation, so that it can be pasted."""
    return "\n".join(map(printable, text.rstrip("\n").split("\n")))
