"""A report's figures as tables, which the terminal and the page both show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shoal.doctor.load import Amount, Load
from shoal.doctor.report import KINDS, Report
from shoal.doctor.service import Service
from shoal.doctor.storage import Database, Storage
from shoal.report.words import count, number, percent, size, span


class Share(NamedTuple):
    share: float
    text: str


Cell = str | Share
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    """The most telling first."""
    caption: str = ""

    @property
    def numeric(self) -> list[int]:
        return [i for i, header in enumerate(self.headers) if i and header not in ("Mostly", "Scope")]


def verdict(report: Report) -> str:
    gaps = sum(gap.kind in KINDS for gap in report.unchecked)
    found = count(len(report.findings), "finding") if report.findings else "No findings"
    return f"{found}. " + (
        f"{gaps} of {len(KINDS)} checks could not be made." if gaps else "Every check was made."
    )


def origin(report: Report) -> str:
    servers = f" {count(report.api_servers, 'API server')}" if report.api_servers else ""
    versions = f" ({', '.join(report.versions)})" if servers and report.versions else ""
    return f"Read {', '.join(report.sources)}.{servers}{versions}{'.' if servers else ''}"


def headlines(report: Report) -> Iterator[tuple[str, str]]:
    """Each figure, and what it is."""
    if (load := report.load) and load.seconds:
        rates = {"requests": load.requests, "etcd writes": load.etcd_writes}
        yield from ((number(a.rate), f"{what} a second") for what, a in rates.items() if a.known)
        if refused := load.unauthenticated.rate + load.forbidden.rate:
            yield number(refused), "more requests a second get 401 or 403"
    if load and (beats := load.heartbeats).requests.known:
        rest = f" ({beats.in_etcd})" if beats.in_etcd else ""
        yield percent(beats.requests.share), f"of requests are estimated to be heartbeats{rest}"
    if report.service and report.service.storage_write_p99:
        yield _within(report.service.storage_write_p99), "for 99% of writes to etcd"
    if (audit := report.audit) and audit.seconds:
        yield number(audit.requests / audit.seconds), f"logged requests a second, over {span(audit.seconds)}"


def gaps(report: Report) -> list[tuple[str, str]]:
    """The checks that were not made, gathered by their reason."""
    kinds = defaultdict(list)
    for gap in report.unchecked:
        kinds[gap.why.removesuffix(".")].append(gap.kind)
    return [(", ".join(names), why) for why, names in kinds.items()]


def tables(report: Report) -> list[Table]:
    found = [
        *_of_clients(report),
        *(_of_load(report.load) if report.load else ()),
        *(_of_service(report.service, bool(report.load and report.load.seconds)) if report.service else ()),
        *_of_storage(report.etcd),
    ]
    return [table for table in found if table.rows]


def _part(share: float) -> str:
    return f"({percent(share)})".rjust(6)


def _within(seconds: float | None) -> str:
    return "-" if seconds is None else f"<= {span(seconds)}"


def _pace(amount: Amount, timed: bool, in_bytes: bool = False) -> str:
    if not amount.count:
        return "-" if amount.known else _UNKNOWN
    value = amount.rate if timed else amount.count
    return (size(value) if in_bytes else number(value)) + ("/s" if timed else "")


def _share(amount: Amount, timed: bool, in_bytes: bool = False) -> Cell:
    text = f"{_pace(amount, timed, in_bytes)} {_part(amount.share)}"
    return Share(amount.share, text) if amount.count else _pace(amount, timed)


def _of_clients(report: Report) -> Iterator[Table]:
    yield Table(
        "Clients",
        ("User", "Requests", "Writes", "Lists", "Errors", "Instances", "Mostly"),
        [
            (
                each.user,
                Share(each.share, f"{each.requests:,} {_part(each.share)}"),
                *(f"{n:,}" for n in (each.writes, each.lists, each.errors + each.throttled, each.instances)),
                ", ".join(f"{top.verb} {top.resource}" for top in each.top[:1]),
            )
            for each in report.clients
        ],
    )
    seen = sum(each.seen for each in report.callers)
    yield Table(
        "Current callers",
        ("User", "Caught", "Queued", "Mostly"),
        [
            (
                each.user,
                Share(each.seen / seen, f"{each.seen:,} {_part(each.seen / seen)}"),
                f"{each.queued:,}",
                f"{each.doing[0].verb} {each.doing[0].resource}",
            )
            for each in report.callers
        ],
        "Requests caught in flight, so slow ones count for more.",
    )


def _of_load(load: Load) -> Iterator[Table]:
    timed = bool(load.seconds)
    busy = [each for each in load.resources if each.requests.count or each.etcd_writes.count]
    busy.sort(
        key=lambda e: -max(e.requests.share, e.etcd_writes.share, e.etcd_bytes.share, e.response_bytes.share)
    )
    yield Table(
        "Resources",
        ("Resource", "Requests", "etcd writes", "etcd bytes", "Bytes answered"),
        [
            (
                each.resource,
                _share(each.requests, timed),
                _share(each.etcd_writes, timed),
                _share(each.etcd_bytes, timed, in_bytes=True),
                _share(each.response_bytes, timed, in_bytes=True),
            )
            for each in busy
        ],
        "etcd bytes are an estimate: writes times the size of an object.",
    )
    yield Table(
        "Verbs",
        ("Request", "Requests", "etcd writes", "Bytes on the wire"),
        [
            (
                f"{each.verb} {each.resource}",
                _share(each.requests, timed),
                _share(each.etcd_writes, timed),
                _share(each.bytes, timed, in_bytes=True),
            )
            for each in load.activities
        ],
    )
    listed = [
        each
        for each in load.resources
        if (each.etcd_lists.count or each.etcd_objects_read.count) and load.doing(each.resource, "list")
    ]
    yield Table(
        "Lists that bypass the cache",
        ("Resource", "Objects from etcd", "Lists from etcd", "Lists from the cache"),
        [
            (
                e.resource,
                _share(e.etcd_objects_read, timed),
                _pace(e.etcd_lists, timed),
                _pace(e.cache_lists, timed),
            )
            for e in sorted(listed, key=lambda each: -each.etcd_objects_read.count)
        ],
    )
    cached = [e for e in load.resources if e.cache_objects_scanned.count or e.watch_events.count]
    cached.sort(
        key=lambda e: -max(e.cache_objects_scanned.share, e.initial_events.share, e.watch_bytes.share)
    )
    yield Table(
        "The watch cache",
        ("Resource", "Scanned for lists", "Returned", "Scanned for watches", "Events sent", "Their bytes"),
        [
            (
                e.resource,
                _share(e.cache_objects_scanned, timed),
                *(
                    _pace(amount, timed)
                    for amount in (e.cache_objects_read, e.initial_events, e.watch_events)
                ),
                _share(e.watch_bytes, timed, in_bytes=True),
            )
            for e in cached
        ],
    )
    stored = [each for each in load.resources if each.objects or each.growth]
    stored.sort(key=lambda each: -((each.objects or 0) + abs(each.growth or 0) * load.seconds))
    objects = sum(each.objects or 0 for each in stored) or 1
    yield Table(
        "Objects",
        ("Resource", "Objects", "Growth", "Size"),
        [
            (
                each.resource,
                _UNKNOWN if each.objects is None else Share(each.objects / objects, f"{each.objects:,.0f}"),
                f"{each.growth * 60:+,.0f}/min" if each.growth else _UNKNOWN if each.growth is None else "-",
                size(each.objects * each.object_size) if each.objects and each.object_size else _UNKNOWN,
            )
            for each in stored
        ],
        "The API server recounts every minute or two.",
    )


def _of_service(service: Service, timed: bool) -> Iterator[Table]:
    yield Table(
        "Queues",
        ("Priority level", "Requests", "Rejected", "Wait p99"),
        [
            (e.name, _share(e.requests, timed), _pace(e.rejected, timed), _within(e.wait_p99))
            for e in service.levels
        ],
        "Unlike the totals above, these include the doctor's own sampling and API discovery.",
    )
    yield Table(
        "Latency",
        ("Request", "Scope", "Count", "p99", "Objective", "Over it"),
        [
            (
                f"{e.verb} {e.resource}",
                e.scope,
                f"{e.requests:,.0f}",
                _within(e.p99),
                span(e.objective),
                f"{e.slow:,.0f}",
            )
            for e in service.latencies
        ],
    )


def _of_storage(storage: Storage) -> Iterator[Table]:
    def room(each: Database) -> Sequence[Cell]:
        full = each.quota and Share(
            each.size / each.quota, f"{size(each.quota)} {_part(each.size / each.quota)}"
        )
        return (
            each.name,
            size(each.size),
            "-" if each.in_use is None else size(each.in_use),
            full or _UNKNOWN,
            "-" if each.growth is None else f"{size(each.growth)}/s over {span(each.growth_seconds)}",
            "-" if each.seconds_to_quota is None else span(each.seconds_to_quota),
        )

    yield Table(
        "etcd's size",
        ("Database", "Size", "In use", "Quota", "Growth", "Full in"),
        [room(each) for each in storage.databases],
        "Growth over less than 15 min overstates the trend, since compaction frees room.",
    )
    yield Table(
        "etcd's disks",
        ("Member", "Sync p99", "Commit p99", "Slow applies", "Snapshots", "Compactions", "Defragmentations"),
        [
            (
                each.name,
                _within(each.fsync_p99),
                _within(each.commit_p99),
                *(
                    _UNKNOWN if n is None else f"{n:,.0f}"
                    for n in (each.slow_applies, each.snapshots, each.compactions, each.defragmentations)
                ),
            )
            for each in storage.members
        ],
    )
