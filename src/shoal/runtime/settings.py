"""How one replica is to run: the flags of `shoal run`, as data."""

import msgspec

from shoal.runtime.api.operator import FilterChoice, Operator
from shoal.server.logs import LogFormat
from shoal.sharding.table import Filter, Membership, ShardingConfig

DEFAULT_CONCURRENCY = 16


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """How a `shoal.Manager` runs its replica. Each field is the flag of `shoal run` with a like name."""

    identity: str
    """The replica's name, which no other running replica may have."""
    file: str = "FILE"
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    watch_namespaces: tuple[str, ...] = ()
    """Watch only these namespaces. By default, those that the operator names, or else all."""
    membership: Membership | None = None
    filter: FilterChoice | None = None
    lease_seconds: int = 15
    """How long a silent replica keeps its buckets."""
    grace_seconds: float = 25.0
    """How long running work may go on after a stop."""
    concurrency: int | None = None
    """Reconciles at once, for each controller that declares no limit. The default is 16."""
    listen: tuple[str, int] | None = None
    """The host and port that serve `/metrics`, `/healthz` and `/readyz`. By default nothing does."""
    webhook_listen: tuple[str, int] = ("127.0.0.1", 0)
    webhook_url: str | None = None
    certificate_seconds: float = 90 * 86400.0
    log_format: LogFormat = "text"
    log_level: str = "info"
    role_advice: str = ""
    """How to grant a missing RBAC permission, for an operator that `shoal manifests` does not print."""

    def sharding(self, operator: Operator) -> ShardingConfig:
        scope = tuple(sorted(set(self.watch_namespaces or operator.namespaces)))
        # `auto` and `label` read the same labels, so replicas need not agree on which of the two they run.
        filter: Filter = "client" if chosen_filter(self, operator) == "client" else "label"
        return ShardingConfig(self.membership or operator.membership, filter, scope, operator.by)


def chosen_filter(settings: Settings, operator: Operator) -> FilterChoice:
    # A leader sees everything anyway, so labels would buy it nothing.
    is_leader = (settings.membership or operator.membership) == "leader"
    return settings.filter or operator.filter or ("client" if is_leader else "auto")
