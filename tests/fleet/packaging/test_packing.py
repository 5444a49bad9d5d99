"""Manifests that are packed to fit, and packed fields that are not what they should be."""

import base64
import json
import lzma

import pytest

from shoal.fleet import packed
from shoal.fleet.agent.rendering import content_of, render
from shoal.fleet.assignment import AssignmentSpec
from shoal.fleet.packaging.fitting import fitted
from tests.fleet.commands import deployment, manifest, shoal_fleet, workload
from tests.fleet.packaging.large import dashboards, definition, noise

LARGE = [definition("gadgets"), definition("widgets"), dashboards(), manifest("ConfigMap", "s"), deployment()]


def assigned(manifests):
    return AssignmentSpec("shop", "web", 1, 1, manifests=manifests)


def xz(plain, **options):
    return base64.b64encode(lzma.compress(plain, **options)).decode()


def test_a_member_gets_from_packed_manifests_what_it_would_from_plain_ones():
    manifests = fitted(workload(manifests=LARGE))["spec"]["manifests"]
    assert [packed.FIELD in each for each in manifests] == [True, True, True, False, False]
    assert packed.unpack(manifests) == LARGE
    assert render(assigned(manifests), {}) == render(assigned(LARGE), {})
    assert content_of(assigned(manifests)) == content_of(assigned(LARGE))
    assert fitted(workload(manifests=manifests[1:]))["spec"]["manifests"] == LARGE[1:]


def test_another_compressors_bytes_are_no_change():
    theirs = manifest("ConfigMap", "dashboards") | {
        packed.FIELD: xz(json.dumps({"data": dashboards()["data"]}).encode(), preset=0)
    }
    assert fitted(workload(manifests=LARGE), workload(manifests=[theirs]))["spec"]["manifests"][2] == theirs


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("ConfigMap", "not base64", "damaged"),
        ("ConfigMap", 7, "damaged"),
        ("ConfigMap", xz(b"{}")[:-8], "cut short"),
        ("ConfigMap", xz(b"[]"), "damaged"),
        ("ConfigMap", xz(b'{"data": {"a": "\xff"}}'), "damaged"),
        ("ConfigMap", xz(b'{"data":' * 5000), "levels deep"),
        ("ConfigMap", xz(b" " * (packed.MAX_UNPACKED_BYTES + 1), preset=0), "8 MiB in all"),
        ("Secret", xz(b'{"data": {}}'), "only a ConfigMap"),
    ],
    ids=range(8),
)
def test_what_cannot_be_unpacked_is_refused_by_the_command_and_by_the_agent(kind, text, cause):
    bad = manifest(kind, "bad") | {packed.FIELD: text}
    (rendered,) = render(assigned([bad]), {})
    assert cause in rendered.problem and not rendered.body
    assert shoal_fleet("apply", "--print", "-f", "-", documents=[bad]).code == 2


@pytest.mark.parametrize(
    ("documents", "cause"),
    [
        ([dashboards(f"d{n}", 1000) for n in range(9)], "the limit is 8,192 KiB"),
        ([noise("a", 500), noise("b", 600)], "the limit is 512 KiB. Its largest object is ConfigMap b"),
        ([manifest("Widget", "w", "example.com/v1", spec="x" * 2**20)], "the limit is 1,024 KiB"),
    ],
    ids=range(3),
)
def test_each_limit_is_named(documents, cause):
    result = shoal_fleet("apply", "--print", "-f", "-", documents=documents)
    assert result.code == 2 and cause in result.err
