"""The general rule: a client that dominates the load is a finding, whatever it does."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shoal.doctor.audit.callers import API_SERVER
from shoal.doctor.audit.faults import STOCK_SECONDS, Fault, gather
from shoal.doctor.audit.shares import REPEAT_SECONDS, Minute
from shoal.doctor.audit.tally import LARGE_SHARE, OPENAPI, REVIEWS, Doing, Tally
from shoal.report.words import count, number, percent, size, span

KIND = "dominant-client"
# Weights a minute, and in all.
_REPEATED, _REPEATED_IN_ALL, _REPEATS_FOR_PROGRESS = 300, 2_000, 5
_ROUTINE = 3_000
# An operator that starts on 10,000 objects makes some 30,000 requests, and a backup lists each kind in each namespace.
_STORM, _STORM_IN_ALL = 6_000, 100_000
_STEADY, _STEADY_IN_ALL, _STEADY_MINUTES = 600, 50_000, 30
_FOR_AN_INSTANCE, _FOR_A_START = 6, 1_000
# A client that makes an object, such as a CI job's pod, may poll it until it is done.
_POLLS_FOR_OWN = 25
_LASTING_MINUTES = STOCK_SECONDS / 60

_DISCOVERY = re.compile(r"/api(/[^/]+)?/?|/apis(/[^/]+){0,2}/?")
_CACHE = "Watch them and read from that cache, as an informer does."
_WRITE = "Write only what differs from the cached object, and lengthen its resync period."
# By verb, or by what is asked for: the words for it, and the fix.
_ADVICE = {
    "discovery": (
        "asks for API discovery",
        "Keep one client and its REST mapper for the life of the process.",
    ),
    "schema": ("downloads the OpenAPI schema", "Download the schema once and keep it: it is megabytes."),
    "review": ("creates {}", "Keep each answer for some minutes, as the API server's own webhooks do."),
    "path": ("asks for {}", "Ask less often."),
    "get": ("reads {}", _CACHE),
    "proxy": ("calls through {}", "Connect to the nodes or pods directly, not through the API server."),
    "list": (
        "lists {}",
        "List once and then watch. One informer across the cluster can answer for every namespace and selector.",
    ),
    "watch": (
        "opens watches of {}",
        "Its watches end early. Resume from the last version seen, list again after a 410, and back off between tries.",
    ),
    "update": ("updates {}", _WRITE),
    "patch": ("patches {}", _WRITE),
    "create": (
        "creates {}",
        "Look in a cache before creating, and keep objects instead of making them again.",
    ),
    "delete": (
        "deletes {}",
        "Look in a cache before deleting, and keep objects instead of making them again.",
    ),
}
_ADVICE["deletecollection"] = _ADVICE["delete"]

_Activity = tuple[tuple[str, str], Doing]
"""A key of `_ADVICE` and the resource, with the requests."""


def with_dominant_clients(tally: Tally, faults: Sequence[Fault]) -> list[Fault]:
    """Adds a fault for each client that dominates. If `faults` explain most of its load, the worst gets its share."""
    found = list(faults)
    by_client = gather(tally.shares.clients.items(), lambda entry: entry[0][0])
    activities = gather(tally.activities.items(), lambda entry: entry[0][0])
    for client, entries in by_client.items():
        if client == API_SERVER or client not in tally.clients or client not in activities:
            continue
        totals = tally.shares.everybody
        minutes = [(own, totals[minute]) for (_, minute), own in entries if minute in totals]
        doings = [doing for _, doing in activities[client]]
        stock = max(doings, key=lambda doing: doing.weight).caller.stock
        minutes, repeating = _dominated(minutes, len(tally.clients[client].instances), stock)
        if not minutes:
            continue
        own = [each for each, _ in minutes]
        share = percent(sum(each.weight for each in own) / sum(total.weight for _, total in minutes))
        cost = sum(each.cost * (each.repeated / each.weight if repeating else 1) for each in own)
        its = [i for i, fault in enumerate(found) if client in (fault.caller.client, *fault.rivals)]
        if 2 * sum(found[i].cost for i in its) >= cost:
            worst = max(its, key=lambda i: found[i].cost)
            line = f"{client} makes {share} of the load in {count(len(own), 'minute')}."
            found[worst] = replace(found[worst], evidence=(*found[worst].evidence, line))
        else:
            ranked = sorted(
                _folded(activities[client]),
                key=lambda it: (-(it[1].repeated if repeating else it[1].weight), it[0]),
            )
            found.append(_fault(ranked, own, share, len(tally.clients[client].instances)))
    return found


def _dominated(
    minutes: list[tuple[Minute, Minute]], instances: int, stock: bool
) -> tuple[list[tuple[Minute, Minute]], bool]:
    """Of a client's minutes and everybody's, those that make a finding, and whether repeats are the reason."""
    # A thousand pods that each ask a little are a large cluster, not a fault.
    least = _FOR_AN_INSTANCE * instances
    large = [(own, total) for own, total in minutes if own.weight >= LARGE_SHARE * total.weight]
    stuck = [(own, total) for own, total in large if _is_stuck(own, total, least)]
    if sum(own.repeated for own, _ in stuck) >= _REPEATED_IN_ALL and (
        not stock or len(stuck) > _LASTING_MINUTES
    ):
        return stuck, True
    # Kubernetes' own components make progress only when somebody asks them to.
    if stock:
        return [], False
    storm = [it for it in large if _beyond_turnover(it[0].weight, *it) >= max(_STORM, least)]
    steady = [it for it in large if _beyond_turnover(it[0].cost - it[0].routine, *it) >= max(_STEADY, least)]
    for busy, lasting, in_all in (
        (steady, _STEADY_MINUTES, _STEADY_IN_ALL),
        (storm, _LASTING_MINUTES, _STORM_IN_ALL),
    ):
        # When nodes are added, each new agent lists all that it watches.
        if len(busy) > lasting and sum(own.weight for own, _ in busy) >= max(
            in_all, _FOR_A_START * instances
        ):
            return busy, False
    return [], False


def _is_stuck(own: Minute, total: Minute, least: float) -> bool:
    # An object that is new, to the cluster or to this client, takes several requests to settle.
    allowed = _REPEATS_FOR_PROGRESS * (own.fresh + total.turnover) + _POLLS_FOR_OWN * own.turnover
    hurried = own.repeated - own.routine
    return own.repeated >= max(_ROUTINE, least, allowed) or hurried >= max(
        _REPEATED, least, allowed + _REPEATS_FOR_PROGRESS * own.routine
    )


def _beyond_turnover(load: float, own: Minute, total: Minute) -> float:
    """What is left once new objects have settled. The client's own creations and deletions always count."""
    return max(own.turnover, load - _REPEATS_FOR_PROGRESS * total.turnover)


def _folded(entries: list[tuple[tuple[str, str, str], Doing]]) -> Iterator[_Activity]:
    """Discovery is one activity, however many paths it has."""
    for key, same in gather(entries, lambda entry: _nature(*entry[0][1:])).items():
        doings = [doing for _, doing in same]
        total = replace(max(doings, key=lambda doing: doing.most))
        for field in ("count", "weight", "repeated", "failed", "size"):
            setattr(total, field, sum(getattr(doing, field) for doing in doings))
        total.code = max(doings, key=lambda doing: doing.most_failed).code
        yield key, total


def _nature(verb: str, what: str) -> tuple[str, str]:
    if what.startswith(OPENAPI):
        return "schema", ""
    if what.startswith("/"):
        return ("discovery", "") if _DISCOVERY.fullmatch(what) else ("path", what)
    if what.endswith("/proxy"):
        return "proxy", what
    return "review" if what.endswith(REVIEWS) else verb if verb in _ADVICE else "path", what


def _fault(ranked: list[_Activity], minutes: list[Minute], share: str, instances: int) -> Fault:
    (nature, what), top = ranked[0]
    does, fix = _ADVICE[nature]
    requests, weight = sum(each.count for each in minutes), sum(each.weight for each in minutes)
    repeated = sum(each.repeated for each in minutes) / weight
    peak = max(each.count for each in minutes) / 60
    summary = f"{top.caller.client} makes {share} of the load: it {does.format(what)}"
    summary += " again and again" if 2 * repeated > 1 else ""
    evidence = [
        f"{count(requests, 'request')} in {count(len(minutes), 'minute')}, at up to {number(peak)} a second. "
        f"{percent(repeated)} of that load repeats what the same instance had asked within {span(REPEAT_SECONDS)}.",
        "In the whole log it "
        + ", and ".join(
            f"{_ADVICE[key][0].format(name)} {count(doing.count, 'time')}"
            for (key, name), doing in ranked[:3]
        )
        + ".",
    ]
    if top.failed:
        evidence.append(
            f"{percent(top.failed / top.count)} of the first kind failed, such as with {top.code}."
        )
    if 2 * top.failed > top.count:
        summary += f", although it gets {top.code}"
        if top.code == 429 or top.code >= 500:
            fix = f"The server already refuses or fails these: make it back off, and obey Retry-After. {fix}"
        elif top.code in (401, 403):
            fix = "Repair its credential or its role, or stop it asking. Make it back off after a failure."
    if top.size:
        evidence.append(f"The bodies of the first kind take at least {size(top.size)} in the log.")
    where = top.caller.instance or "which the log does not name"
    evidence.append(
        f"From {instances:,} instances, such as {where}." if instances > 1 else f"From one instance, {where}."
    )
    return Fault(
        kind=KIND,
        caller=top.caller,
        resource="" if what.startswith("/") else what.partition("/")[0],
        cost=sum(each.cost for each in minutes),
        summary=summary,
        evidence=tuple(evidence),
        fix=fix,
    )
