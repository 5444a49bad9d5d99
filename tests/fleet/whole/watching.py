"""Every event of a namespace's pods and Deployments on all members, so that no moment goes unseen."""

import asyncio
import threading
from contextlib import ExitStack

from shoal.kube.client import Query
from shoal.kube.informer.informer import Informer
from shoal.kube.informer.store import Store, decoded
from tests.fleet.whole.user import is_ready, until


class Watcher(ExitStack):
    def __init__(self, tenant):
        super().__init__()
        self.tenant = tenant
        self.disturbances = []
        """Pods that came or went, and Deployments' changes of replicas, since the watch began."""
        self.fewest_ready = None
        self._ready, self._lock, self._started = set(), threading.Lock(), False
        self._stores = {}

    def __enter__(self):
        informers = []
        for member, api in self.tenant.admin.members.items():
            for kind, changed in (("pods", self._pod_changed), ("deployments", self._deployment_changed)):
                store = Store(decoded, lambda _, old, new, m=member, f=changed: f(m, old, new))
                informer = Informer(api.client, Query(api.resolve(kind), self.tenant.namespace), store)
                self.callback(asyncio.run_coroutine_threadsafe(informer.run(), api.loop).cancel)
                informers.append(informer)
                self._stores[member, kind] = store
        until(lambda: all(each.synced for each in informers))
        with self._lock:
            self._started, self.fewest_ready = True, len(self._ready)
        return self

    def catch_up(self):
        """Returns once the watches have brought all that the members have now."""

        def versions(objects):
            return {each["metadata"]["resourceVersion"] for each in objects}

        for (member, kind), store in self._stores.items():
            until(
                lambda m=member, k=kind, s=store: (
                    versions(self.tenant.list(m, k)) == versions([*s.items.values()])
                )
            )
        return self

    def _pod_changed(self, member, old, new):
        metadata = (new or old)["metadata"]
        gone = new is None or "deletionTimestamp" in metadata
        with self._lock:
            (self._ready.discard if gone or not is_ready(new) else self._ready.add)(metadata["uid"])
            if self._started:
                self.fewest_ready = min(self.fewest_ready, len(self._ready))
                if gone or old is None:
                    self.disturbances.append((member, metadata["name"], "went" if gone else "came"))

    def _deployment_changed(self, member, old, new):
        before, after = (each and each["spec"]["replicas"] for each in (old, new))
        if self._started and before != after:
            self.disturbances.append((member, (new or old)["metadata"]["name"], f"{before} to {after}"))
