"""Lists and watches of a namespace that has just moved.

A plain resourceVersion does not say which cluster gave it. The new cluster would take one of the old cluster's for
its own, and then skip events or stay silent. So these calls are merges of one cluster, whose versions and continue
tokens name the namespace's place. Every replica can tell them from any other, and answers 410 to the rest.
"""

import msgspec

from shoal.gateway.merging.continue_tokens import is_merged_token
from shoal.gateway.merging.fan_out import Merge
from shoal.gateway.merging.versions import is_merged
from shoal.gateway.routes.namespace_map import NamespaceMap
from shoal.proxy.clusters import Cluster
from shoal.proxy.messages import Request
from shoal.proxy.targets import Target


class OneCluster(Merge):
    def __init__(self, namespaces: NamespaceMap, cluster: Cluster, request: Request, namespace: str) -> None:
        super().__init__(namespaces.only(namespace), [cluster], request)

    def shows(self, cluster: int, namespace: str, name: str, raw: bytes | msgspec.Raw) -> bool:
        return True


def is_collection(method: str, target: Target) -> bool:
    """Whether this is a list or a watch of objects that have versions, which metrics do not."""
    if method != "GET" or not target.plural or (target.name and not target.watch_path):
        return False
    # A Namespace's subresources stand where a plural would.
    of_namespace = not target.group and target.plural in ("status", "finalize")
    return not of_namespace and not target.group.endswith("metrics.k8s.io")


def continues_a_merge(target: Target) -> bool:
    """Whether the call has a merged version or continue token, which no single cluster can read."""
    if not target.query:
        return False
    parameters = target.parameters
    return is_merged(parameters.get("resourceVersion", "")) or is_merged_token(parameters.get("continue", ""))


def with_parameters(request: Request, **changes: object) -> Request:
    url = request.target.url(**changes)
    head = msgspec.structs.replace(request.head, url=url)
    target = msgspec.structs.replace(request.target, query=url.decode().partition("?")[2])
    return Request(head, target, request.body, request.headers)
