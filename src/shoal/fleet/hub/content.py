"""What a Workload delivers to one member, apart from its shares."""

import hashlib
from collections.abc import Mapping

import msgspec

from shoal.fleet.assignment import AssignmentSpec
from shoal.fleet.overrides import patches_for
from shoal.fleet.workload import Override, Patch, WorkloadSpec
from shoal.kube.resources import Json


class Content(msgspec.Struct, frozen=True):
    manifests: list[Json]
    patches: list[Patch]
    secrets: list[str]


class Template(msgspec.Struct, frozen=True):
    """One revision of a Workload."""

    revision: int
    manifests: list[Json]
    overrides: list[Override]
    secrets: list[str]

    def content_for(self, cluster: str, labels: Mapping[str, str]) -> Content:
        return Content(self.manifests, patches_for(self.overrides, cluster, labels), self.secrets)


def template_of(spec: WorkloadSpec, revision: int) -> Template:
    return Template(revision, spec.manifests, spec.overrides, sorted(set(spec.secrets)))


def content_of(spec: AssignmentSpec) -> Content:
    return Content(spec.manifests, spec.patches, [secret.name for secret in spec.secrets])


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]
