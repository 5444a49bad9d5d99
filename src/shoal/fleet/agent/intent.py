"""What to send for one object, given what the member has now, and whether to send anything."""

import msgspec

from shoal.fleet.agent.manifests import dig
from shoal.fleet.agent.objects import DIGEST, MANAGED, OWNER, SHARE
from shoal.fleet.agent.rendering import Rendered
from shoal.fleet.assignment import Share
from shoal.fleet.dividing import replicas_of, with_replicas
from shoal.kube.drift import digest, still_managed
from shoal.kube.resources import Json

# An apply creates a missing object whatever version it names, and no stored object has this one. So in one
# request it creates the object or fails, and can never take over someone else's.
_CREATE_ONLY = "1"


def intent_of(rendered: Rendered, owner: str, namespaced: bool) -> Json:
    """The rendered object, marked as `owner`'s."""
    metadata = dict(rendered.body["metadata"])
    if namespaced:
        metadata["namespace"] = rendered.ref.namespace
    given = {k: v for k, v in metadata.get("annotations", {}).items() if k not in (DIGEST, SHARE)}
    metadata["labels"] = metadata.get("labels", {}) | {MANAGED: "true"}
    marks = metadata["annotations"] = given | {OWNER: owner}
    intent = rendered.body | {"metadata": metadata}
    if rendered.share:
        marks[SHARE] = str(rendered.share.replicas)
    marks[DIGEST] = digest(intent)
    return intent


def scaled_elsewhere(share: Share | None, live: Json, has_autoscaler: bool) -> bool:
    """Whether to keep the live replica count: an autoscaler set it, and the share has not changed since."""
    if share is None or dig(live, "metadata", "annotations", SHARE) != str(share.replicas):
        return False
    if share.max is None:
        return has_autoscaler and share.replicas > 0
    # Scaling to 0 by hand switches an autoscaler off, and is drift like any other edit.
    return share.min == 0 or (share.replicas > 0 and replicas_of(live) != 0)


def with_surplus(share: Share, live: Json) -> int | None:
    """A new share, plus what the member's own autoscaler had added to the old one."""
    before, running = dig(live, "metadata", "annotations", SHARE), replicas_of(live) or 0
    if share.max is not None or not share.replicas or not (isinstance(before, str) and before.isdecimal()):
        return None
    return share.replicas + running - int(before) if running > int(before) > 0 else None


def is_current(intent: Json, live: Json) -> bool:
    return bool(dig(live, "metadata", "annotations", DIGEST) == intent["metadata"]["annotations"][DIGEST])


def is_intact(intent: Json, live: Json, fields: Json | None, keep_replicas: bool) -> bool:
    if keep_replicas and isinstance(intent.get("spec"), dict):
        intent = with_replicas(intent, None)
    return fields is not None and is_current(intent, live) and still_managed(intent, fields, live)


def request_for(intent: Json, live: Json | None, replicas: int | None) -> bytes:
    """The body of the apply. `replicas`, if given, comes from the live object and replaces the share."""
    if live is None:
        guard = {"resourceVersion": _CREATE_ONLY}
    else:
        guard = {"uid": live["metadata"]["uid"]}
        if replicas is not None and isinstance(intent.get("spec"), dict):
            # If omitted, replicas would fall back to 1. The version makes sure that the count is not stale.
            intent = with_replicas(intent, replicas)
            guard["resourceVersion"] = live["metadata"]["resourceVersion"]
    return msgspec.json.encode(intent | {"metadata": intent["metadata"] | guard})
