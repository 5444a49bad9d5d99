"""The WorkloadRevision kind: one entry of a Workload's history, for `shoal fleet rollout undo`."""

import hashlib
from datetime import datetime
from typing import Any

import msgspec

from shoal import Column, Object, Struct, resource
from shoal.fleet import names
from shoal.fleet.dividing import with_replicas
from shoal.fleet.parts import is_part
from shoal.fleet.workload import Override
from shoal.kube.resources import Json

KEPT = 10
"""How many revisions are kept before the present one, as for a Deployment."""
CAUSE = "kubernetes.io/change-cause"
WORKLOAD_LABEL = "fleet.shoal.dev/workload"
NUMBER_LABEL = "fleet.shoal.dev/revision"
MANIFESTS_LABEL = "fleet.shoal.dev/manifests"
"""The manifests' digest. These three are labels so that the hub can work from a list of metadata."""


class WorkloadRevisionSpec(Struct, omit_defaults=True):
    changed_at: datetime
    """When the Workload was last changed to this."""
    cause: str = ""
    """The Workload's annotation kubernetes.io/change-cause."""
    manifests: list[dict[str, Any]] = msgspec.field(default_factory=list)
    overrides: list[Override] = msgspec.field(default_factory=list)
    secrets: list[str] = msgspec.field(default_factory=list)
    """Only their names."""


@resource(names.API_VERSION, columns=[Column("Changed", ".spec.changedAt"), Column("Cause", ".spec.cause")])
class WorkloadRevision(Object):
    """What a Workload delivered at one time. The hub writes it."""

    spec: WorkloadRevisionSpec


def label_of(workload: str) -> str:
    """A label's value has at most 63 characters, and a Workload's name may have more."""
    return workload if len(workload) <= 63 else f"{workload[:46].rstrip('.-')}-{_hash(workload)}"


def selector_of(workload: str) -> str:
    return f"{WORKLOAD_LABEL}={label_of(workload)}"


def number_of(labels: dict[str, str] | None) -> int:
    text = (labels or {}).get(NUMBER_LABEL, "")
    return int(text) if text.isdecimal() else 0


def name_of(workload: str, manifests: list[Json], overrides: list[Override], secrets: list[str]) -> str:
    """Equal content has one name. As for a Deployment, another replica count is not another revision."""
    uncounted = [with_replicas(each, None) if is_part(each) else each for each in manifests]
    return f"{label_of(workload)}-{_hash([uncounted, overrides, sorted(set(secrets))])}"


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
