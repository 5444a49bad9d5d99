"""How well the API servers answered: queueing, rejections, and latency against upstream's SLOs."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from shoal.doctor import signals
from shoal.doctor.callers import Caller, suspect
from shoal.doctor.finding import Finding, Unchecked
from shoal.doctor.flowschema import containment, level_name
from shoal.doctor.load import Amount, amounts, total
from shoal.doctor.percentiles import Verdict, judge, too_short
from shoal.doctor.signals import Key
from shoal.doctor.window import Histogram, Window, histograms
from shoal.report.words import count, number, percent, span

KINDS = ("rejected-requests", "queueing", "slow-requests", "slow-storage")
_LONG_WAIT, _SLOW_WRITE = 0.5, 0.2
# Fewer slow or rejected requests than this say nothing about a percentile.
_FEW = 3
_STREAMS = ("log", "exec", "attach", "portforward", "proxy")


class Level(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The requests of one API Priority and Fairness level."""

    name: str
    requests: Amount
    rejected: Amount
    waits: float | None
    long_waits: float | None
    wait_p99: float | None
    """The upper bound of its bucket, as every percentile here is."""


class Latency(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    verb: str
    resource: str
    scope: str
    requests: float
    p99: float
    objective: float
    slow: float
    """How many exceeded the objective."""


class Service(msgspec.Struct, frozen=True, rename="camel"):
    """How well the API servers answered."""

    levels: list[Level]
    latencies: list[Latency]
    """Worst first, by p99 relative to the objective."""
    storage_write_p99: float | None


def measure_service(window: Window) -> Service:
    sent, rejected = amounts(window, signals.DISPATCHED), amounts(window, signals.REJECTED)
    waits = histograms(window.count(signals.WAITS), lambda key: key.level)
    levels, timed_waits = [], window.has(signals.WAITS)
    for name in {key.level for key in (*sent, *rejected)}:
        waited = waits.get(name, Histogram(()))
        levels.append(
            Level(
                name=name,
                requests=total(a for key, a in sent.items() if key.level == name).given(
                    window.has(signals.DISPATCHED)
                ),
                rejected=total(a for key, a in rejected.items() if key.level == name).given(
                    _counts_rejections(window)
                ),
                waits=waited.count if timed_waits else None,
                long_waits=waited.above(_LONG_WAIT) if timed_waits else None,
                wait_p99=waited.p99(),
            )
        )
    latencies = []
    for key, taken in histograms(window.count(signals.LATENCY), lambda key: key._replace(le=0)).items():
        if (objective := _objective(key)) and (p99 := taken.p99()):
            latencies.append(
                Latency(
                    verb=key.verb,
                    resource=key.target,
                    scope=key.scope,
                    requests=taken.count,
                    p99=p99,
                    objective=objective,
                    slow=taken.above(objective),
                )
            )
    return Service(
        sorted(levels, key=lambda each: (-each.rejected.count, -each.requests.count, each.name)),
        sorted(latencies, key=lambda e: (-e.p99 / e.objective, -e.requests, e.resource, e.verb, e.scope)),
        _storage_writes(window).p99(),
    )


def check_service(
    service: Service, window: Window, callers: Sequence[Caller]
) -> Iterator[Finding | Unchecked]:
    needs = (signals.DISPATCHED, signals.DISPATCHED, signals.LATENCY, signals.STORAGE_LATENCY)
    for kind, metric in zip(KINDS, needs, strict=True):
        if not window.has(metric):
            yield Unchecked(kind, f"the metrics lack {metric}")
    if not _counts_rejections(window):
        yield Unchecked("rejected-requests", f"the metrics lack {signals.REJECTED}")
    # Only requests that are not exempt can wait.
    limited = any(level.name != "exempt" for level in service.levels)
    if limited and not window.has(signals.WAITS):
        yield Unchecked("queueing", f"the metrics lack {signals.WAITS}")
    for level in service.levels:
        yield from _crowding(level, window, callers)
    yield from _slow_requests(service.latencies, window)
    yield from _slow_storage(window)


def _slow_requests(latencies: Sequence[Latency], window: Window) -> Iterator[Finding | Unchecked]:
    def verdict(each: Latency) -> Verdict:
        def chosen(key: Key) -> bool:
            return (key.verb, key.target, key.scope) == (each.verb, each.resource, each.scope)

        return judge(window, signals.LATENCY, chosen, each.objective, _FEW)

    verdicts = {each: verdict(each) for each in latencies if each.slow >= _FEW}
    if late := [each for each, found in verdicts.items() if found is Verdict.SLOW]:
        yield Finding(
            kind="slow-requests",
            summary=f"{late[0].verb} {late[0].resource} misses its latency objective of {span(late[0].objective)}"
            + (f", as do {len(late) - 1} more" if late[1:] else ""),
            resource=late[0].resource,
            evidence=tuple(
                f"{each.verb} {each.resource}: {each.slow:,.0f} of {each.requests:,.0f} took over "
                f"{span(each.objective)}, where 1% may."
                for each in late[:5]
            ),
            fix="This time leaves out webhooks and queues, so it is spent in the API server or in etcd. "
            "Relieve the heaviest load first, and check etcd's disk.",
        )
    elif worst := next((each for each, found in verdicts.items() if found is Verdict.UNSURE), None):
        what = f"{worst.verb} {worst.resource} took over {span(worst.objective)}"
        yield too_short("slow-requests", window, worst.slow / worst.requests, what)


def _slow_storage(window: Window) -> Iterator[Finding | Unchecked]:
    writes = _storage_writes(window)
    slow = writes.above(_SLOW_WRITE)
    verdict = judge(window, signals.STORAGE_LATENCY, lambda key: key.verb in signals.WRITES, _SLOW_WRITE, 10)
    if verdict is Verdict.UNSURE:
        yield too_short("slow-storage", window, slow / writes.count, f"writes took over {span(_SLOW_WRITE)}")
    elif verdict is Verdict.SLOW:
        yield Finding(
            kind="slow-storage",
            summary=f"etcd takes over {span(_SLOW_WRITE)} for {percent(slow / writes.count)} of writes",
            evidence=(f"{slow:,.0f} of {count(writes.count, 'write')}, as the API servers timed them.",),
            fix="The cause is etcd's disk, its load, the network to it, or an API server that is short of CPU. "
            "etcd's own metrics tell which.",
        )


def _counts_rejections(window: Window) -> bool:
    """A server exports no such metric until its first rejection, so only a whole scrape shows that there was none."""
    return window.has(signals.REJECTED) or not window.partial


def _objective(key: Key) -> float | None:
    if not key.resource or key.verb in ("watch", "connect") or key.subresource in _STREAMS:
        return None
    many = key.verb in ("list", "deletecollection") or (key.verb == "delete" and key.scope != "resource")
    return 30.0 if many else 1.0


def _storage_writes(window: Window) -> Histogram:
    calls = window.count(signals.STORAGE_LATENCY).items()
    return Histogram((key, n) for key, n in calls if key.verb in signals.WRITES)


def _crowding(level: Level, window: Window, callers: Sequence[Caller]) -> Iterator[Finding | Unchecked]:
    rejected, asked = level.rejected, level.requests.count + level.rejected.count
    waits, long_waits = level.waits or 0, level.long_waits or 0
    if not level.requests.known:
        return
    waiting = judge(window, signals.WAITS, lambda key: key.level == level.name, _LONG_WAIT, _FEW)
    if rejected.count >= max(_FEW, 0.001 * asked):
        kind, summary = "rejected-requests", f"{percent(rejected.count / asked)} of requests are rejected"
    elif waiting is Verdict.SLOW:
        kind = "queueing"
        summary = f"{percent(long_waits / waits)} of requests wait over {span(_LONG_WAIT)}"
    else:
        if waiting is Verdict.UNSURE:
            what = f"requests at {level.name} waited over {span(_LONG_WAIT)}"
            yield too_short("queueing", window, long_waits / waits, what)
        return
    schemas = Counter(
        {k.detail: n for k, n in window.count(signals.REJECTED).items() if k.level == level.name}
    )
    seen = Counter({caller.user: caller.levels.get(level.name, 0) for caller in callers})
    user = suspect(seen)
    fates = [f"{rejected.count:,.0f} got 429"] * rejected.known
    fates += [f"{long_waits:,.0f} waited long"] * (level.waits is not None)
    evidence = [f"Of {count(asked, 'request')}, {' and '.join(fates)}."]
    if rejected.count:
        pace = f", {number(rejected.rate)} a second in all" if rejected.rate else ""
        evidence.append(f"Most rejections are of the flow schema {schemas.most_common(1)[0][0]}{pace}.")
    if user:
        evidence.append(f"{user} made {seen[user]} of the {seen.total()} requests caught in flight there.")
    # A level that was made to hold back one client is doing its job.
    contained = level.name == level_name(user) if user else level.name.startswith("contain-")
    yield Finding(
        kind=kind,
        severity="notice" if contained else "warning",
        summary=f"{summary} at the priority level {level.name}",
        user=user,
        evidence=tuple(evidence),
        fix="This level contains a noisy client, which is still noisy. Fix the client."
        if contained
        else "Give the client that fills this level one of its own. If the load is legitimate, raise the "
        "level's nominalConcurrencyShares, or add API servers.",
        manifest=containment(user) if user and not contained else "",
    )
