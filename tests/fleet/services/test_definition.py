"""Which fields of an import's status a member's CRD stores."""

import copy

import pytest

from shoal.fleet.services import standard
from shoal.fleet.services.imports.definition import stores_status

FIELD = "endpointSliceObjects"


@pytest.mark.parametrize("version", [0, 1], ids=["written", "stored"])
def test_a_field_is_stored_unless_a_version_on_its_way_prunes_it(version):
    _, crd = standard.definitions()
    assert stores_status(crd, FIELD)

    versions = crd["spec"]["versions"]
    versions[version] = copy.deepcopy(versions[version])
    status = versions[version]["schema"]["openAPIV3Schema"]["properties"]["status"]
    del status["properties"][FIELD]
    assert not stores_status(crd, FIELD) and stores_status(crd, "clusters")

    status["x-kubernetes-preserve-unknown-fields"] = True
    assert stores_status(crd, FIELD)
