"""The report as one HTML file."""

from collections.abc import Iterator

from shoal.doctor.finding import Finding
from shoal.doctor.report import Report
from shoal.doctor.tables import Table, gaps, headlines, origin, tables, verdict
from shoal.report.charts import COLOURS, Line, bar, lines
from shoal.report.html import Html, figures, page, table, tag
from shoal.report.words import number

_ROWS, _MOST_ROWS = 12, 300
_STYLE = """
.finding { border-left: 5px solid var(--grey); background: var(--panel); padding: 10px 16px; margin: 12px 0 }
.finding.critical { border-color: var(--red) } .finding.warning { border-color: var(--orange) }
h3 { font-size: 17px; margin: 2px 0 } h3, li { overflow-wrap: anywhere } ul { margin: 6px 0; padding-left: 22px }
.finding summary { margin: 4px 0 } pre { overflow-x: auto; font-size: 13px }
"""


def render(report: Report) -> str:
    tone = "bad" if report.findings else "good"
    body = [
        tag("p", origin(report), class_="quiet"),
        tag("p", verdict(report), class_=f"verdict {tone}"),
        figures(headlines(report)),
        *(_finding(rank, each) for rank, each in enumerate(report.findings, 1)),
    ]
    if charts := list(_charts(report)):
        body += [tag("h2", "Over time"), *charts]
    body += (part for each in tables(report) for part in _table(each))
    if report.unchecked:
        items = (tag("li", tag("b", kinds), f": {why}.") for kinds, why in gaps(report))
        body += [tag("h2", "Not checked"), tag("ul", *items)]
    if report.notes:
        body += [tag("h2", "Notes"), tag("ul", *(tag("li", note) for note in report.notes))]
    if report.role:
        body += [tag("h2", "A role that would let it say more"), _yaml(report.role)]
    return page("Shoal doctor", *body, style=_STYLE)


def _finding(rank: int, finding: Finding) -> Html:
    parts = [
        tag("div", f"{rank} · {finding.severity} · {finding.kind}", class_="quiet"),
        tag("h3", finding.summary),
        *([tag("p", tag("b", "Client: "), finding.user)] if finding.user else []),
        tag("ul", *(tag("li", line) for line in finding.evidence)),
        tag("p", tag("b", "Fix: "), finding.fix),
    ]
    if finding.manifest:
        parts.append(
            tag("details", tag("summary", "The FlowSchema, for kubectl apply"), _yaml(finding.manifest))
        )
    return tag("section", *parts, class_=f"finding {finding.severity}")


def _yaml(text: str) -> Html:
    return tag("pre", *(part for line in text.rstrip("\n").split("\n") for part in (line, Html("\n"))))


def _table(shown: Table) -> Iterator[Html]:
    rows = [
        [c if isinstance(c, str) else bar(c.share, c.text) for c in row] for row in shown.rows[:_MOST_ROWS]
    ]
    yield tag("h2", shown.title)
    if shown.caption:
        yield tag("p", shown.caption, class_="quiet")
    yield table(shown.headers, rows[:_ROWS], shown.numeric)
    if rest := rows[_ROWS:]:
        summary = f"{len(rest)} more" + (
            f", of {len(shown.rows):,} in all" if shown.rows[_MOST_ROWS:] else ""
        )
        yield tag("details", tag("summary", summary), table(shown.headers, rest, shown.numeric))


def _charts(report: Report) -> Iterator[Html]:
    if (load := report.load) and load.request_rates:
        drawn = [
            Line("Requests", "blue", load.request_rates),
            Line("etcd writes", "orange", load.write_rates),
        ]
        title = "Requests and etcd writes a second" if load.write_rates else "Requests a second"
        yield lines(title, drawn if load.write_rates else drawn[:1], number)
    if report.audit and len((series := report.audit.series).total) > 1:
        named = [("All", "grey", series.total)]
        named += [
            (user, colour, rates)
            for (user, rates), colour in zip(series.clients.items(), COLOURS, strict=False)
        ]
        drawn = [
            Line(name, colour, [(series.start + i * series.step, rate) for i, rate in enumerate(rates)])
            for name, colour, rates in named
        ]
        yield lines("Requests a second, by client", drawn, number)
    if growing := [each for each in report.etcd.databases if len(each.sizes) > 1]:
        drawn = [
            Line(each.name, colour, [(at, value / 2**20) for at, value in each.sizes])
            for each, colour in zip(growing, COLOURS, strict=False)
        ]
        yield lines("etcd's size in MiB", drawn, number)
