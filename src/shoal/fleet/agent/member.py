"""The agent's own cluster, and all that it watches there. This outlives any one connection to a hub."""

from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from shoal.fleet.agent.custom_kinds import CustomKinds
from shoal.fleet.agent.inquiries import Inquiries
from shoal.fleet.agent.nodes import NodeCache
from shoal.fleet.agent.objects import ManagedObjects
from shoal.fleet.agent.records import Records
from shoal.fleet.agent.rendering import target_of
from shoal.kube.client import Client, Query
from shoal.kube.informer.informer import Informer, Informers
from shoal.kube.informer.store import Raw, Store
from shoal.kube.resources import NAMESPACES, Meta
from shoal.topology.hpa import HPAS


def _target(meta: Meta, raw: Raw, old: str | None) -> str:
    return target_of(meta.namespace, msgspec.json.decode(raw).get("spec"))


class Member:
    def __init__(
        self, client: Client, start: Callable[[Coroutine[Any, Any, None]], object], grace: float
    ) -> None:
        """`start` runs a watch for as long as this is needed. `grace` is how long a healthy pod may take to start."""
        self.client = client
        self.wake: Callable[[str], None] = lambda name: None
        """Called with an Assignment's name when its record or one of its objects changes on the member."""
        self.namespace_came: Callable[[str], None] = lambda name: None
        self.records = Records(client, self._wake)
        self.objects = ManagedObjects(client, self._wake, start)
        self.nodes = NodeCache(client, self._wake_part)
        self.kinds = CustomKinds(client)
        self.inquiries = Inquiries(client, self._wake, grace)
        self.autoscaled: Counter[str] = Counter()
        """The parts that any autoscaler scales, the fleet's or not."""
        self.namespaces: Store[str] = Store(lambda meta, *_: meta.uid, self._namespace_changed)
        autoscalers = Informer(client, Query(HPAS), Store(_target, self._autoscaler_changed))
        namespaces = Informer(client, Query(NAMESPACES, metadata_only=True), self.namespaces)
        self.informers = Informers([self.records.informer, *self.nodes.informers, autoscalers, namespaces])
        start(self.informers.run())

    def _wake(self, name: str) -> None:
        self.wake(name)

    def _namespace_changed(self, key: str, old: str | None, new: str | None) -> None:
        if new:
            self.namespace_came(key.lstrip("/"))

    def _wake_part(self, part: str) -> None:
        if owner := self.objects.owner_of(part):
            self.wake(owner)

    def _autoscaler_changed(self, key: str, old: str | None, new: str | None) -> None:
        if old:
            self.autoscaled[old] -= 1
            if not self.autoscaled[old]:
                del self.autoscaled[old]
                self._wake_part(old)
        if new:
            self.autoscaled[new] += 1
