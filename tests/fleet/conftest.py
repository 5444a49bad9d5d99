"""Fixtures that a module's tests share. For other settings, make a `Fleet` of your own."""

import pytest

from shoal.fleet.admin.install import init
from shoal.sandbox.fleet import Fleet
from shoal.sandbox.sync_client import SyncClient


@pytest.fixture(scope="session")
def hub_plane(plane):
    """The shared control plane, as a hub with no controller. `joining.enrol` adds a Cluster with no member."""
    with SyncClient(plane.kubeconfig) as api:
        api.run(init(api.client))
    return plane


@pytest.fixture(scope="module")
def bare_fleet():
    """A hub and two joined members: API servers alone, with no hub controller and no agent started."""
    as_on_eks = {"apiserver_flags": ["--service-account-max-token-expiration=24h"]}
    with Fleet(2, nodes=0, controllers=False, hub_options=as_on_eks) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def fleet():
    """A hub and three members, each in its own zone and with simulated nodes, with everything running."""
    with Fleet(3) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure shows what the hub controller and the agents logged."""
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            for name, process in value.processes.items() if isinstance(value, Fleet) else ():
                if process.log.exists():
                    report.sections.append((f"log of {name}", value.log(name)[-6000:]))
    return report
