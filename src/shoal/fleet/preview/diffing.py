"""`shoal fleet diff`: what an apply would change on the hub, and where the replicas would then be."""

import difflib
from collections.abc import Callable, Iterator, Sequence

import msgspec

from shoal.fleet import names
from shoal.fleet.admin.install import find
from shoal.fleet.hooks import hook_of
from shoal.fleet.packaging.applying import Prepared, secret_after, surprises
from shoal.fleet.packaging.authorship import LAST_APPLIED
from shoal.fleet.packaging.fitting import unpacked
from shoal.fleet.packaging.identity import Scopes, manifests_of
from shoal.fleet.packaging.masking import masked_manifest, masked_overrides, masked_secret
from shoal.fleet.packaging.package import APPLIED
from shoal.fleet.preview.forecast import Forecaster, as_stored, spec_of
from shoal.fleet.preview.placement import moves, placement_text
from shoal.kube.client import Client
from shoal.kube.documents import dump_documents
from shoal.kube.errors import Forbidden
from shoal.kube.resources import SECRETS, Json
from shoal.report.text import printable

_BOOKKEEPING = (APPLIED, names.CONFIRM, LAST_APPLIED)


async def diff(
    hub: Client, prepared: Sequence[Prepared], say: Callable[[str], None], note: Callable[[str], None]
) -> bool:
    """Whether anything would change."""
    changed = []
    for each in prepared:
        lines = list(_workload_lines(each.live and unpacked(each.live), unpacked(each.wanted)))
        for secret in each.package.secrets:
            stored = await find(hub, SECRETS, secret["metadata"]["name"], each.package.namespace)
            lines += _secret_lines(stored, secret)
        if lines:
            changed.append(each)
            say("\n".join(map(printable, lines)))
        for line in surprises(each.package, each.live, each.wanted):
            note(line)
    if changed:
        try:
            await _placements(hub, changed, say, note)
        except Forbidden:
            note("placement is not shown, since you may not list the hub's Clusters and Assignments")
    return bool(changed)


async def _placements(
    hub: Client, changed: Sequence[Prepared], say: Callable[[str], None], note: Callable[[str], None]
) -> None:
    forecaster = await Forecaster.of(hub)
    for each in changed:
        surroundings = await forecaster.surroundings(each.package.namespace, each.package.name)
        forecast = forecaster.forecast(as_stored(each.wanted, each.live), *surroundings)
        forecaster.keep(forecast)
        if moves(forecast) or forecast.remarks:
            say(placement_text(forecast))
        else:
            note(f"no replica of {each.package.name} would move")


def _workload_lines(live: Json | None, wanted: Json) -> Iterator[str]:
    metadata = wanted["metadata"]
    title = f"Workload/{metadata['namespace']}/{metadata['name']}"
    yield from _unified(title, live and _settings(live), _settings(wanted))
    scopes = Scopes([*manifests_of(live), *manifests_of(wanted)])
    before, after = (_by_title(scopes, each, metadata["namespace"]) for each in (live, wanted))
    for title in after | before:
        yield from _unified(title, before.get(title), after.get(title))


def _settings(workload: Json) -> Json:
    metadata = workload["metadata"]
    annotations = {k: v for k, v in (metadata.get("annotations") or {}).items() if k not in _BOOKKEEPING}
    given = {"labels": metadata.get("labels"), "annotations": annotations}
    spec = {k: v for k, v in spec_of(workload).items() if k not in ("manifests", "adoptions")}
    if "overrides" in spec:
        spec["overrides"] = masked_overrides(spec["overrides"])
    return {"metadata": {field: values for field, values in given.items() if values}, "spec": spec}


def _by_title(scopes: Scopes, workload: Json | None, namespace: str) -> dict[str, Json]:
    titled = {}
    for manifest in manifests_of(workload):
        kind, home, name, group = scopes.identity(manifest, namespace)
        title = "/".join(filter(None, (f"{kind}.{group}" if group else kind, home, name)))
        if hook := hook_of(manifest):
            title += f" ({','.join(sorted(hook.events))})"
        titled[title] = masked_manifest(manifest)
    return titled


def _secret_lines(stored: Json | None, given: Json) -> Iterator[str]:
    """Only its type and data reach the members."""
    metadata, after = given["metadata"], secret_after(stored, given)
    yield from _unified(
        f"Secret/{metadata['namespace']}/{metadata['name']}",
        stored and masked_secret(stored, after, " (before)"),
        masked_secret(after, stored or after, " (after)"),
    )


def _unified(title: str, before: Json | None, after: Json | None) -> Iterator[str]:
    if before != after:
        old, new = ([] if each is None else _yaml(each).splitlines() for each in (before, after))
        yield from difflib.unified_diff(old, new, f"hub/{title}", f"files/{title}", lineterm="")


def _yaml(obj: Json) -> str:
    """In the order of the keys, since the hub stores none."""
    return dump_documents([msgspec.to_builtins(obj, order="sorted")], blocks=True)
