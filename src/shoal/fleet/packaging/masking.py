"""Keeps Secrets' values out of what a command prints.

`shoal fleet apply` puts none in a Workload, but the hub stores whatever kubectl or a sync from Git sends it.
"""

from shoal.kube.resources import Json

MASK = "***"


def masked_secret(secret: Json, other: Json, suffix: str) -> Json:
    """Its type and keys. A value that differs in `other` gets the suffix. Annotations may hold the data again."""
    data, others = (d if isinstance(d := each.get("data"), dict) else {} for each in (secret, other))
    masks = {key: MASK + (suffix if others.get(key, value) != value else "") for key, value in data.items()}
    return {"type": secret.get("type") or "Opaque", "data": masks}


def masked_manifest(manifest: Json) -> Json:
    if manifest.get("kind") != "Secret" or "/" in str(manifest.get("apiVersion")):
        return manifest
    metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    named = {key: metadata[key] for key in ("name", "namespace") if key in metadata}
    head = {"apiVersion": "v1", "kind": "Secret", "metadata": named}
    return head | masked_secret(manifest, manifest, "")


def masked_overrides(overrides: list[Json]) -> list[Json]:
    def masked(patch: Json) -> Json:
        return patch | {"patch": MASK} if patch["kind"] == "Secret" else patch

    return [each | {"patches": list(map(masked, each["patches"]))} for each in overrides]
