"""What the coordinator does about records that it cannot see or cannot write, on the real server."""

import os
import signal
import time
from contextlib import suppress

import pytest

from shoal.names import OPERATOR_LABEL
from shoal.sharding.records import lease_name, table_name
from tests.waiting import eventually


@pytest.mark.parametrize("member", [None, "a"], ids=["table", "lease"])
def test_record_that_loses_its_label_gets_it_back_and_work_resumes_after_a_hold(world, member):
    a = world.run(lease="6s")
    epochs = world.table().epochs
    name = lease_name(world.operator, member) if member else table_name(world.operator)
    uid = world.api.get("leases", name)["metadata"]["uid"]
    lost_at = time.monotonic()
    world.api.patch("leases", name, {"metadata": {"labels": {OPERATOR_LABEL: None}}})
    eventually(lambda: min(world.table().epochs) > max(epochs))
    assert time.monotonic() - lost_at > 6
    metadata = world.api.get("leases", name)["metadata"]
    assert (metadata["uid"], metadata["labels"]) == (uid, {OPERATOR_LABEL: world.operator})
    eventually(a.ready)


def test_damaged_table_is_reported_and_left_alone_until_it_is_deleted(world):
    a = world.run(lease="6s")
    name = table_name(world.operator)
    damaged = world.api.patch("leases", name, {"metadata": {"annotations": {"shoal.dev/table": "{"}}})
    eventually(lambda: "cannot be read: it is damaged" in a.get("/readyz")[1])
    assert a.metrics().total("shoal_buckets_owned") == 0
    assert world.api.get("leases", name) == damaged
    world.api.delete("leases", name)
    world.balanced("a")


def test_the_successor_of_a_killed_replica_says_once_what_it_waits_for(world):
    a = world.run()
    for pid in [a.process.pid, *a.worker_pids()]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    b = world.start("b")
    eventually(lambda: "holding 256 buckets" in b.log)
    assert b.log.count("waiting for a handover from a, or for a Lease to expire") == 1
    assert "waiting for a handover" not in a.log
