import pytest

from tests.gateway.moving.moves import Team, define
from tests.gateway.rig import Rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("moving"), ("home", "east"), follow=True, nodes=1) as rig:
        for direct in rig.direct.values():
            define(direct, "Widget")
        yield rig
        assert "Traceback" not in rig.gateway.log


@pytest.fixture
def team(rig):
    return Team(rig)
