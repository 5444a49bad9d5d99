"""What a collector is told at its start."""

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    identity: str
    host: str
    port: int
    metrics_listen: tuple[str, int] | None
    key_file: str
    key_secret: tuple[str, str] | None = None
    """The namespace and name of the Secret that is mounted there, if it has no key yet."""
    zone_label: str
    rack_label: str | None
    read_only: bool
    expiry: float
    daemonset: tuple[str, str] | None
    """The namespace and name of the agents' DaemonSet."""
    grace: float
