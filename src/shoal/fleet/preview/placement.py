"""Where replicas are and where they would be, as text, and the dry run of a change to a Cluster."""

from collections.abc import Iterator

import msgspec

from shoal.fleet import names
from shoal.fleet.hub.situation import Tenancy
from shoal.fleet.preview.forecast import Counts, Forecast, Forecaster, by_workload
from shoal.fleet.workload import Workload
from shoal.kube.client import Client
from shoal.kube.json_values import merge_patch
from shoal.kube.resources import Json
from shoal.report.text import printable, table, wrap


def moves(forecast: Forecast) -> bool:
    return _without_zeros(forecast.now) != _without_zeros(forecast.then)


def placement_text(forecast: Forecast) -> str:
    """A dash is a cluster that has none of the workload's objects."""
    meta = forecast.seen.workload.metadata
    rows = table(("CLUSTER", "PART", "NOW", "THEN"), _rows(forecast.now, forecast.then), right=(2, 3))
    lines = [printable(f"placement of {meta.namespace}/{meta.name}:")]
    if forecast.now or forecast.then:
        lines += [f"  {line}" for line in rows.splitlines()]
    return "\n".join([*lines, *(wrap(remark, "  note: ") for remark in forecast.remarks)])


def short(key: str) -> str:
    """`Deployment web`, for `Deployment/shop/web`."""
    return " ".join(key.split("/", 2)[::2])


async def after_change(hub: Client, cluster: Json, spec: Json) -> list[Forecast]:
    """For each workload that the cluster has, or that would move, if the Cluster had these fields in its spec."""
    name, changed = cluster["metadata"]["name"], merge_patch(cluster, {"spec": spec})
    if spec.get("forceFailover") is False and changed.get("status", {}).get("phase") == "running":
        changed = merge_patch(changed, {"status": {"failedOver": False}})
    others = [each for each in await hub.list(names.CLUSTERS) if each["metadata"]["name"] != name]
    forecaster = Forecaster(hub, [*others, changed])
    assignments = by_workload(await hub.list(names.ASSIGNMENTS))
    forecasts = []
    for each in await hub.list(names.WORKLOADS):
        workload = msgspec.convert(each, Workload)
        meta = workload.metadata
        if meta.deletion_timestamp:
            continue
        forecast = forecaster.forecast(workload, assignments.get((meta.namespace, meta.name), {}), Tenancy())
        forecaster.keep(forecast)
        if name in forecast.now or moves(forecast):
            forecasts.append(forecast)
    return forecasts


def _rows(now: Counts, then: Counts) -> Iterator[tuple[str, str, str, str]]:
    for name in sorted(now.keys() | then.keys()):
        sides = now.get(name), then.get(name)
        for part in {**(sides[0] or {}), **(sides[1] or {})}:
            before, after = ("-" if side is None else str(side.get(part, 0)) for side in sides)
            yield name, short(part), before, after
        if not any(sides):
            before, after = ("-" if side is None else "all" for side in sides)
            yield name, "its objects", before, after


def _without_zeros(counts: Counts) -> Counts:
    return {name: {part: n for part, n in parts.items() if n} for name, parts in counts.items()}
