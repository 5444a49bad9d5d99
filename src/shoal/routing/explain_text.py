"""An explanation for a terminal: a table of many Services, or the detail of one."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping

from shoal.report.text import printable, table
from shoal.report.words import count
from shoal.routing.explain import Explanation, Plane, Report, Routing, Total, gain_once_known, is_over
from shoal.topology.problem import NOWHERE

_WIDTH = 100
_MOST_TARGETS = 4
_CAUSES = {
    "Planned": "",
    "SafeAnywhere": "safe for any callers",
    "Measuring": "measuring",
    "CallersUnknown": "callers unknown",
    "Detour": "around a broken link",
    "BuiltIn": "built-in modes only",
    "NoBuiltInFits": "no built-in mode fits",
    "NoGain": "hints would not help",
    "HintsIgnored": "hints are ignored",
    "NoEndpoints": "no ready endpoint",
    "NoZones": "no zone labels",
    "OneZone": "one zone",
    "OptedOut": "opted out",
    "OwnPolicy": "its own policy",
    "NotProxied": "not proxied",
    "ForeignSlices": "not Kubernetes' slices",
    "System": "system",
}
_SOURCES = {
    "traffic": "measured traffic",
    "clients": "client pods",
    "cores": "cores",
    "load": "the endpoints' load",
    "unknown": "no evidence",
}


def render_many(report: Report, namespace: str | None) -> str:
    """With no namespace, all were read."""
    if not report.services:
        return printable(f"No Services in namespace {namespace}." if namespace else "No Services.")
    headers = [
        "NAMESPACE",
        "SERVICE",
        "ENDPOINTS",
        "DEMAND",
        "IN ZONE",
        "OVERLOAD",
        "WORST CASE",
        "LIMIT",
        "SAVED",
        "PLAN",
    ]
    first = 1 if namespace else 0
    ordered = sorted(report.services, key=lambda each: -(each.saved or 0.0))
    sources = Counter(each.demand_source for each in report.services if each.today)
    demand = ", ".join(f"{_SOURCES[source]} ({count})" for source, count in sources.most_common())
    # A source that has failed would otherwise show only in the detail.
    unused = Counter(
        note for each in report.services if each.today for note in each.notes if " not used: " in note
    )
    lines = [
        *(_totals(report.total) if report.total else ()),
        *([f"Demand comes from {demand}."] if demand else ()),
        *(f"{note.rstrip('.')} ({count(n, 'Service')})." for note, n in unused.most_common(3)),
        _plane(report.data_plane),
        *(f"Warning: {s.namespace}/{s.name}: {warning}." for s in report.services for warning in s.warnings),
    ]
    return "\n".join(
        [table(headers[first:], (_row(each)[first:] for each in ordered)), "", *map(_wrapped, lines)]
    )


def _row(service: Explanation) -> list[str]:
    today, plan = service.today, service.plan or service.today
    cause = _CAUSES.get(service.cause, service.cause)
    return [
        service.namespace,
        service.name,
        str(sum(service.endpoints.values())),
        service.demand_basis if today else "-",
        _change(today.in_zone, plan.in_zone) if today and plan else "-",
        _change(today.overload, plan.overload) if today and plan else "-",
        _change(today.worst_overload, plan.worst_overload) if today and plan else "-",
        _percent(service.limit) if today else "-",
        _percent(service.saved) if service.saved else "-",
        f"{service.mode}: {cause}" if cause else service.mode,
    ]


def _totals(total: Total) -> list[str]:
    weighting = "weighted by traffic" if total.weighted else "each counting the same"
    crossing = f"{_percent(total.cross_zone_today)} crosses zones today"
    planned = f"; with Shoal, {_percent(total.cross_zone_planned)}" if total.saved else ""
    lines = [f"Over {count(total.services, 'Service')}, {weighting}, {crossing}{planned}."]
    if total.saved_once_known > total.saved:
        crossing = _percent(total.cross_zone_today - total.saved_once_known)
        lines.append(f"Once the callers are known, and if they are spread like the cores: {crossing}.")
    if total.overloaded_today or total.overloaded_planned:
        lines.append(
            f"Over their limit: {total.overloaded_today} today, {total.overloaded_planned} with Shoal."
        )
    return lines


def render_one(report: Report) -> str:
    (service,) = report.services
    today, plan = service.today, service.plan
    parts = [_wrapped(f"{service.namespace}/{service.name}: {service.mode}. {service.reason}")]
    if today:
        named = (
            ("Today", today),
            ("Shoal", plan),
            ("Shoal, once the callers are known", service.once_known if gain_once_known(service) else None),
            ("Shoal, without its policy", service.without_policy),
        )
        routings = {name: routing for name, routing in named if routing}
        parts += [
            _outcomes(routings, service.limit),
            _wrapped(f"{_basis(service)} {_saving(service, today, report.data_plane)}"),
        ]
        parts.append(_zones(service, today, plan))
        if plan and plan.hints:
            parts.append(_hints(plan))
    notes = [
        *(service.notes if today else ()),
        _plane(report.data_plane),
        *(f"Warning: {warning}." for warning in service.warnings),
    ]
    return "\n\n".join([*parts, "\n".join(_wrapped(note, "- ") for note in notes)])


def _outcomes(routings: Mapping[str, Routing], limit: float) -> str:
    columns = 5 if any(routing.broken for routing in routings.values()) else 4
    rows = (
        [
            name,
            _percent(routing.in_zone),
            _percent(routing.overload) + f", over the {_percent(limit)} limit" * is_over(routing, limit),
            _percent(routing.worst_overload),
            _percent(routing.broken),
        ][:columns]
        for name, routing in routings.items()
    )
    return table(["ROUTING", "IN ZONE", "OVERLOAD", "WORST CASE", "OVER A BROKEN LINK"][:columns], rows)


def _basis(service: Explanation) -> str:
    rests = {
        "measured": "follow from measured demand",
        "assumed": "follow from assumed demand",
        "unknown": "follow from a guess at the demand, on which Shoal's plan does not rely",
    }[service.demand_basis]
    seen = service.measured_overload
    measured = "" if seen is None else f" Today's overload is measured at {_percent(seen)}."
    return f"The first two figures {rests}. The worst case has all callers in one place.{measured}"


def _saving(service: Explanation, today: Routing, plane: Plane) -> str:
    saved = service.saved or 0.0
    if not saved:
        return "Shoal would save no cross-zone traffic."
    if saved < 0:
        return f"Shoal would send {_percent(-saved)} more of its traffic across zones."
    measured = f", or {saved * service.traffic:.3g} in the query's unit" if service.traffic else ""
    doubt = ", if the data plane follows hints" if plane.follows_hints == "unknown" else ""
    return (
        f"Shoal would save {_percent(saved / (1 - today.in_zone))} of its cross-zone traffic "
        f"({_percent(saved)} of all its traffic{measured}){doubt}."
    )


def _zones(service: Explanation, today: Routing, plan: Routing | None) -> str:
    routings, ceilings = [today, plan] if plan else [today], service.ceilings or {}
    rows = (
        [
            _zone(zone),
            _percent(service.demand.get(zone, 0.0))
            + (f", at most {_percent(ceilings[zone])}" if zone in ceilings else ""),
            str(service.endpoints.get(zone, 0)),
            *(_targets(routing.weights.get(zone, {})) for routing in routings),
        ]
        for zone in sorted(service.demand.keys() | service.endpoints.keys())
    )
    return table(["ZONE", "DEMAND", "ENDPOINTS", "SENDS TODAY", "WOULD SEND"][: 3 + len(routings)], rows)


def _targets(shares: Mapping[str, float]) -> str:
    ordered = sorted(shares.items(), key=lambda pair: (-pair[1], pair[0]))
    return _listed(f"{_zone(zone)} {_percent(share)}" for zone, share in ordered) or "-"


def _hints(plan: Routing) -> str:
    counts: Counter[tuple[str, str]] = Counter()
    for hint in plan.hints:
        zones = ", ".join(zone for zone in hint.for_zones if zone != NOWHERE) or "no zone"
        nodes = ", and chosen nodes" if set(hint.for_nodes) - {NOWHERE} else ""
        counts[_zone(hint.zone), zones + nodes] += hint.count
    return table(["ENDPOINTS", "IN", "WOULD SERVE"], ([str(n), *where] for where, n in counts.items()))


def _plane(plane: Plane) -> str:
    if plane.follows_hints == "unknown":
        return f"Data plane: unknown ({plane.reason}). It is assumed to follow hints."
    ignored = plane.follows_hints != "always" and not plane.modes
    return f"Data plane: {plane.reason}." + " No savings are claimed." * ignored


def _listed(items: Iterable[str]) -> str:
    items = list(items)
    more = len(items) - _MOST_TARGETS
    return ", ".join(items if more <= 1 else [*items[:_MOST_TARGETS], f"{more} more"])


def _change(today: float, planned: float) -> str:
    same = _percent(planned) == _percent(today)
    return _percent(today) if same else f"{_percent(today)} -> {_percent(planned)}"


def _percent(share: float) -> str:
    return f"{share:z.0%}"


def _zone(name: str) -> str:
    return name or "(no zone)"


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )
