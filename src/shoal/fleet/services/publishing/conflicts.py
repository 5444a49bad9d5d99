"""What several exports of one service add up to, by the standard's rule that the oldest wins."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from shoal.fleet.services.kinds import MAX_PORTS, Disagreement, Port, Properties, Source

_COMPARED: Sequence[tuple[str, str, Callable[[Properties], object]]] = (
    ("PortConflict", "ports", lambda each: frozenset(each.ports)),
    ("TypeConflict", "type", lambda each: each.type),
    ("SessionAffinityConflict", "session affinity", lambda each: each.affinity_seconds > 0),
    ("SessionAffinityConfigConflict", "session affinity timeout", lambda each: each.affinity_seconds or None),
    ("LabelsConflict", "exported labels", lambda each: each.labels),
    ("AnnotationsConflict", "exported annotations", lambda each: each.annotations),
    ("InternalTrafficPolicyConflict", "internal traffic policy", lambda each: each.internal_traffic_policy),
    ("TrafficDistributionConflict", "traffic distribution", lambda each: each.traffic_distribution),
    ("IPFamilyConflict", "IP families", lambda each: frozenset(each.families)),
)


def resolve(sources: Iterable[Source]) -> tuple[Properties, tuple[Disagreement, ...]]:
    """The hub and every member compute this, so it must not depend on the order of `sources`."""
    ranked = sorted(sources, key=lambda source: (source.created, source.cluster))
    if not ranked:
        return Properties(), ()
    oldest, conflicts = ranked[0], []
    for reason, what, of in _COMPARED:
        wanted = of(oldest.properties)
        differing = [s.cluster for s in ranked if of(s.properties) not in (wanted, None)]
        if differing and wanted is not None:
            using = "Using their union, and where they clash" if reason == "PortConflict" else "Using"
            message = (
                f"Conflicting {what}. {using} the oldest export's, in {oldest.cluster}. "
                f"{len(differing)}/{len(ranked)} clusters disagree, such as {differing[0]}."
            )
            conflicts.append(Disagreement(reason, message))
    ports = _union(port for source in ranked for port in source.properties.ports)
    return replace(oldest.properties, ports=ports), tuple(conflicts)


def served_as(listening: Iterable[Port], own: Sequence[Port], merged: Sequence[Port]) -> tuple[Port, ...]:
    """A slice's ports under the import's names, less any that lost a conflict. `own` are its Service's.

    A cluster serves a port only if its Service has that number and protocol. A port that is not in `own` goes
    by its name, since a slice and its Service do not change at the same instant.
    """
    by_name = {(port.name, port.protocol): port for port in merged}
    by_number = {(port.port, port.protocol): port for port in merged}
    numbers = {(port.name, port.protocol): port.port for port in own}
    served: dict[str, Port] = {}
    for port in sorted(listening, key=lambda port: (port.name, port.protocol) not in by_name):
        name = port.name, port.protocol
        if match := by_number.get((numbers[name], port.protocol)) if name in numbers else by_name.get(name):
            served.setdefault(match.name, replace(port, name=match.name))
    return tuple(served[name] for name in sorted(served))


def _union(ports: Iterable[Port]) -> tuple[Port, ...]:
    """No two have the same name, nor the same protocol and number."""
    by_name: dict[str, Port] = {}
    numbers = set()
    for port in ports:
        if port.name not in by_name and (port.protocol, port.port) not in numbers:
            by_name[port.name] = port
            numbers.add((port.protocol, port.port))
    return tuple(by_name.values())[:MAX_PORTS]
