import gzip
import json
from pathlib import Path

import pytest
import yaml

from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from tests.etcd.rig import Members, dump
from tests.manual.reader import Reader
from tests.waiting import eventually


@pytest.mark.timeout(480)
def test_the_doctor_names_the_client_that_the_reader_plays(tmp_path):
    with Reader("start/doctor.md", tmp_path) as reader:
        reader.follow()


def test_a_client_is_named_from_overlapping_logs_and_contained(plane, tmp_path):
    user, start = "system:serviceaccount:ops:sync", plane.audit_log.stat().st_size
    plane.kubectl("create", "clusterrole", "ops-sync", "--verb=list", "--resource=pods")
    plane.kubectl("create", "clusterrolebinding", "ops-sync", "--clusterrole=ops-sync", f"--user={user}")
    with SyncClient(plane.kubeconfig_for(user)) as api:
        for _ in range(30):
            eventually(lambda: api.list("pods", labels="app=sync") == [])
    with plane.audit_log.open("rb") as log:
        log.seek(start)
        lines = log.readlines()
    (tmp_path / "audit-1.log.gz").write_bytes(gzip.compress(b"".join(lines[:-5])))
    (tmp_path / "audit.log").write_bytes(b"".join(lines[5:]))

    with Reader("guides/audit-logs.md", tmp_path, env={"KUBECONFIG": plane.kubeconfig}) as reader:
        reader.follow(until="kubectl delete")
        assert "name: sync" in plane.kubectl("get", "flowschemas", "-oyaml")
        reader.follow()
    assert "name: sync" not in plane.kubectl("get", "flowschemas", "-oyaml")
    assert user in (tmp_path / "report.html").read_text()
    # The page's policy is the one under which this log was written.
    policies = [
        yaml.safe_load(path.read_text())
        for path in (tmp_path / "audit-policy.yaml", plane.directory / "audit-policy.json")
    ]
    assert policies[0] == policies[1]


@pytest.mark.timeout(480)
def test_events_move_to_their_own_etcd_and_back(tmp_path, request):
    with ControlPlane() as plane:
        old, new = plane.etcd, Members(tmp_path / "new", plane.etcd)
        request.addfinalizer(new.stop)
        replace = {
            "https://10.0.0.1:2379": old.url,
            "https://10.0.0.7:2379": new.urls[0],
            "--to $NEW": f"--to $NEW {new.as_target[1]}",  # The next port, the default for peers, may be taken.
            "=ca.crt": f"={old.ca_file}",
            "=client.crt": f"={old.client_files[0]}",
            "=client.key": f"={old.client_files[1]}",
        }

        def add_event(name):
            event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}}
            plane.kubectl(
                "create", "-f-", input=json.dumps(event | {"involvedObject": {"namespace": "default"}})
            )

        def events():
            return set(plane.kubectl("get", "events", "-oname").split())

        with Reader("guides/etcd-split.md", tmp_path, replace=replace) as reader:

            def printed(command):
                """A finished step prints its result again."""
                return json.loads(reader.run(f"shoal etcd {command} --dir split -o json 2>/dev/null"))

            add_event("before")
            reader.follow(until="--execute")
            plane.stop_apiserver()
            reader.follow(until="etcd verify")
            new.restore(printed(f"split events {replace['--to $NEW']} --execute"))
            reader.follow(until="etcd cleanup")
            plane.start_apiserver(printed("verify")["flag"])
            add_event("after")
            reader.follow(until="etcd undo")
            assert not dump(plane, "/registry/events/")
            assert {"event/before", "event/after"} <= events()

            plane.stop_apiserver()
            reader.follow(until="etcd verify")
            old.restart_from(old.unpack(Path(printed("undo --execute")["snapshot"])))
            reader.follow()
            new.stop()
            plane.start_apiserver()
            assert {"event/before", "event/after"} <= events()
