import uuid
from collections.abc import Iterator

import pytest

from shoal.sandbox.control_plane import ControlPlane
from tests.thrift import collecting, economise, slowest_first
from tests.world import World

economise()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with collecting():
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=slowest_first)


@pytest.fixture(scope="session")
def plane() -> Iterator[ControlPlane]:
    """The control plane that all tests in this process share. Do not stop, compact or restore it."""
    with ControlPlane(audit=True) as shared:
        yield shared


@pytest.fixture
def own_plane() -> Iterator[ControlPlane]:
    """A control plane for one test alone."""
    with ControlPlane(audit=True) as own:
        yield own


@pytest.fixture
def namespace(plane: ControlPlane) -> str:
    """A new namespace on `plane`. It is never deleted: no controller runs that would empty it."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    plane.kubectl("create", "namespace", name)
    return name


def _world(plane, directory):
    with World(plane, directory) as world:
        yield world
        for replica in world.replicas:
            print(f"--- {replica.log_path.name}\n{replica.log[-6000:]}")


@pytest.fixture
def bare_world(plane, tmp_path):
    """A namespace on `plane`, with no kind installed yet."""
    yield from _world(plane, tmp_path)


@pytest.fixture
def world(bare_world):
    """A namespace on `plane`, with a kind of its own, Thing."""
    return bare_world.install()


@pytest.fixture
def own_world(own_plane, tmp_path):
    """The same, on a control plane that the test may stop or restore."""
    for world in _world(own_plane, tmp_path):
        yield world.install()
