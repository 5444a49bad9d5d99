"""Changing some stored objects throughout an upgrade, and showing that it left the others alone."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from tests.waiting import eventually

_DIGESTS = ("applied.shoal.dev/", "fleet.shoal.dev/digest")


@contextmanager
def changing(change):
    """Calls `change` with 1, 2, 3 and so on, until the block ends."""
    done = threading.Event()

    def run():
        for number in count(1):
            change(number)
            if done.wait(0.3):
                return

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            yield
        finally:
            done.set()
        running.result()


class Stored:
    """Objects as they are now, and the place in the audit log from which writes to them count."""

    def __init__(self, plane, api, places):
        """Each place is a resource and a namespace."""
        self._plane, self._api, self._places = plane, api, places
        self.before = self.read()
        self._offset = plane.audit_log.read_bytes().rfind(b"\n") + 1

    def read(self):
        return {
            (resource.partition(".")[0], namespace or "", each["metadata"]["name"]): each
            for resource, namespace in self._places
            for each in self._api.list(resource, namespace)
        }

    def writes(self):
        """Each write that the server has accepted since, with its object."""
        lines = self._plane.audit_log.read_bytes()[self._offset :].split(b"\n")[:-1]
        return [
            (tuple(event["objectRef"].get(part, "") for part in ("resource", "namespace", "name")), event)
            for event in map(json.loads, lines)
            if event["verb"] in ("create", "update", "patch", "delete")
            and "objectRef" in event
            and event["responseStatus"]["code"] < 300
        ]

    def assert_kept(self, *, changed, deleted=lambda name: False, added=frozenset()):
        """Returns how many were left alone.

        `changed` and `deleted` tell by name what the test did itself, and `added` has the keys of what it made.
        """
        # The one planned rewrite: the released digest let a reader of metadata test guesses at a Secret.
        due = {
            key: _digests(old) for key, old in self.before.items() if key[0] == "secrets" and _digests(old)
        }
        eventually(lambda: all(_digests(new) != due.get(key) for key, new in self.read().items()))
        eventually(lambda: due.keys() <= {key for key, _ in self.writes()})
        after, writes = self.read(), Counter(key for key, _ in self.writes())
        expected = {key for key in self.before if not deleted(key[2])} | added
        assert after.keys() == expected, f"lost: {expected - after.keys()}, new: {after.keys() - expected}"
        after = {key: each for key, each in after.items() if key not in added}
        for key, new in after.items():
            old = self.before[key]
            assert new["metadata"]["uid"] == old["metadata"]["uid"], f"{key} was made again"
            if changed(key[2]):
                continue
            if key in due:
                assert _but_for_digests(new) == _but_for_digests(old) and writes[key] == 1, key
            else:
                assert new == old and not writes[key], f"{key} was rewritten from {old} to {new}"
        assert any(writes[key] for key in after), "the audit log misses the writes to what did change"
        return sum(not changed(name) for _, _, name in after)


def _digests(obj):
    annotations = obj["metadata"].get("annotations", {})
    return {key: value for key, value in annotations.items() if key.startswith(_DIGESTS)}


def _but_for_digests(obj):
    metadata = obj["metadata"]
    annotations = {key: value for key, value in metadata["annotations"].items() if key not in _digests(obj)}
    return obj | {
        "metadata": metadata | {"annotations": annotations, "resourceVersion": "", "managedFields": []}
    }
