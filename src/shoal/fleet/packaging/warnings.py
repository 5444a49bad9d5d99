"""What is valid in a Workload, and probably not what its author meant."""

from collections.abc import Iterator, Sequence

from shoal.fleet.agent.manifests import ref_of
from shoal.fleet.dividing import DIVIDE, mark_of, marked
from shoal.fleet.parts import is_part, key_of
from shoal.kube.resources import Json

_COUNTS = ("replicas", "instances")
_ANNOTATE = f"The annotation {DIVIDE}:"


def remarks_on(workload: Json, given: Sequence[Json]) -> Iterator[str]:
    """The Workload has passed `check_workload`. Of its manifests, only those `given` now are remarked on."""
    manifests = workload["spec"].get("manifests", ())
    duplicated = workload["spec"].get("placement", {}).get("mode") == "duplicated"
    parts = {key_of(each, "") for each in manifests if is_part(each)}
    for manifest in () if duplicated else given:
        what, spec = f"{manifest['kind']} {manifest['metadata']['name']}", manifest.get("spec")
        if manifest["apiVersion"].startswith("batch/"):
            yield f"{what} runs in every cluster that has the Workload, and in each that it moves to"
        elif manifest["kind"] == "DaemonSet" and any(map(is_part, manifests)):
            yield f"{what} runs only in the clusters that get replicas. --duplicate runs it in all"
        elif key_of(manifest, "") in parts or mark_of(manifest) is not None:
            continue
        elif path := mark_of(marked(manifest, manifests)):
            yield f"{what} is not divided: each cluster gets all of its replicas. {_ANNOTATE} {path} divides it"
        elif isinstance(spec, dict) and (field := next(filter(spec.get, _COUNTS), None)):
            yield f"{what} is not divided: each cluster gets all of its {field}"
    known = {(ref.kind, ref.name) for ref in (ref_of(manifest, "") for manifest in manifests)}
    for override in workload["spec"].get("overrides", ()):
        for patch in override["patches"]:
            if (patch["kind"], patch["name"]) not in known:
                what = f"{patch['kind']} {patch['name']}"
                yield f"the override of {what} does nothing, since no manifest has that kind and name"
