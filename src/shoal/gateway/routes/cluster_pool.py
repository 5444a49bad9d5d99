"""The clusters that any map has named. They outlive a map, so a switch costs the others no connection."""

from collections.abc import Sequence
from contextlib import suppress

from shoal.errors import InputError
from shoal.gateway.routes.namespace_map import NamespaceMap
from shoal.kube.config.kubeconfig import context_servers
from shoal.proxy.clusters import Cluster, load_cluster


class ClusterPool:
    def __init__(self, kubeconfig: str | None) -> None:
        self.loaded: dict[str, Cluster] = {}
        self._kubeconfig = kubeconfig

    def load(self, namespaces: NamespaceMap) -> None:
        """Reads the kubeconfig for clusters that are new. One that a namespace has only left may be gone."""
        for context in namespaces.contexts:
            self._load(context)
        for move in namespaces.moves.values():
            with suppress(InputError):
                self._load(move.source)

    def _load(self, context: str) -> None:
        if context not in self.loaded:
            # A new dict, because this may run in a thread while the event loop reads the old one.
            self.loaded = self.loaded | {context: load_cluster(self._kubeconfig, context)}

    def of(self, namespaces: NamespaceMap) -> Sequence[Cluster]:
        return [self.loaded[context] for context in namespaces.contexts]

    def servers(self) -> dict[str, str]:
        """The address of each context that a map could name."""
        servers = {}
        with suppress(InputError):
            contexts = context_servers(self._kubeconfig)
            servers = {name: contexts.servers[name] for name in contexts.verified}
        return servers | {name: cluster.server for name, cluster in self.loaded.items()}

    def close(self) -> None:
        for cluster in self.loaded.values():
            cluster.close()
