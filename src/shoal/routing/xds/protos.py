"""Everything that comes from the `xds` extra. It ships no type information.

xds-protos installs top-level packages called `xds`, `envoy` and `validate`, so a file of such a name on the
path can break these imports too. The error therefore quotes the cause.
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import os

from shoal.errors import ShoalError
from shoal.extras import install_command

# A kubeconfig's exec plugin forks only to exec. gRPC would stop its threads for that, and can hang doing so.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

try:
    import grpc
    from envoy.config.cluster.v3.cluster_pb2 import Cluster
    from envoy.config.endpoint.v3.endpoint_components_pb2 import LocalityLbEndpoints
    from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
    from envoy.config.listener.v3.listener_pb2 import Listener
    from envoy.extensions.filters.http.router.v3.router_pb2 import Router
    from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
        HttpConnectionManager,
    )
    from envoy.extensions.upstreams.http.v3.http_protocol_options_pb2 import HttpProtocolOptions
    from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest, DiscoveryResponse
    from envoy.service.load_stats.v3.lrs_pb2 import LoadStatsRequest, LoadStatsResponse
    from google.protobuf.message import DecodeError
except ImportError as error:
    raise ShoalError(f"cannot load the xds extra ({error}). Run: {install_command('xds')}") from None

__all__ = [
    "Cluster",
    "ClusterLoadAssignment",
    "DecodeError",
    "DiscoveryRequest",
    "DiscoveryResponse",
    "HttpConnectionManager",
    "HttpProtocolOptions",
    "Listener",
    "LoadStatsRequest",
    "LoadStatsResponse",
    "LocalityLbEndpoints",
    "Router",
    "grpc",
]
