"""The flags that several commands share, and the code that checks and uses them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from shoal.errors import InputError, ShoalError

if TYPE_CHECKING:
    from shoal.kube.client import Client
    from shoal.kube.config.kubeconfig import Config

_T = TypeVar("_T")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"

    def render(self, result: _T, as_text: Callable[[_T], str]) -> str:
        import msgspec

        return msgspec.json.encode(result).decode() if self is Format.JSON else as_text(result)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Membership(StrEnum):
    LEASE = "lease"
    STATEFULSET = "statefulset"
    LEADER = "leader"


class Filter(StrEnum):
    AUTO = "auto"
    LABEL = "label"
    CLIENT = "client"


def namespace_flag(meaning: str) -> Any:
    return typer.Option("--namespace", "-n", metavar="NAME", help=meaning)


Kubeconfig = Annotated[
    str | None, typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig file, as for kubectl.")
]
KubeContext = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context, as for kubectl.")
]
Namespace = Annotated[
    str | None, namespace_flag("The operator's own namespace, where its Leases live. Default: the context's.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
LogFormatFlag = Annotated[Format, typer.Option("--log-format", help="How to write log lines.")]
LogLevelFlag = Annotated[LogLevel, typer.Option("--log-level", help="The least severe lines to write.")]
_PROBES = "Serve /metrics, /healthz and /readyz here. With no host, on loopback."
MetricsListen = Annotated[str | None, typer.Option("--metrics-listen", metavar="[HOST:]PORT", help=_PROBES)]
OperatorListen = Annotated[
    str | None, typer.Option("--metrics-listen", "--listen", metavar="[HOST:]PORT", help=_PROBES)
]
"""An operator serves no clients, so for it `--listen` is another name for `--metrics-listen`."""
WebhookListen = Annotated[
    str | None,
    typer.Option(
        metavar="[HOST:]PORT",
        help="Serve admission handlers here. Default: 127.0.0.1:9443, or a free port with --webhook-url self.",
    ),
]
WebhookUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help='Outside the cluster: register the handlers at this https://HOST:PORT, or with "self" where they '
        "listen. The replica that started last gets the requests.",
    ),
]
OPERATOR_FILE = typer.Argument(
    metavar="FILE", help="The operator's Python file, or its module, like pkg.main."
)
OperatorFile = Annotated[str, OPERATOR_FILE]
Identity = Annotated[
    str | None,
    typer.Option(
        "--identity",
        metavar="NAME",
        help="This replica's name. Default: $POD_NAME, else the host name in a pod, else a unique one.",
    ),
]
MembershipFlag = Annotated[
    Membership | None,
    typer.Option(
        "--membership",
        help="Who the members are: replicas with a Lease (the default), a StatefulSet's pods, or one leader.",
    ),
]
FilterFlag = Annotated[
    Filter | None,
    typer.Option(
        "--filter",
        help="Which objects get the bucket label, by which the API server filters watches. label: all. "
        "client: none. auto (the default): those where it saves more than it costs.",
    ),
]
WatchNamespaces = Annotated[
    list[str] | None,
    typer.Option(
        "--watch-namespace", metavar="NAME", help="Watch only this namespace. May be repeated. Default: all."
    ),
]
Lease = Annotated[
    str,
    typer.Option(
        "--lease",
        metavar="DURATION",
        help="How long a silent replica keeps its buckets, in whole seconds from 2s to 1h.",
    ),
]
Grace = Annotated[
    str, typer.Option("--grace", metavar="DURATION", help="How long running work may go on after SIGTERM.")
]


def address(flag: str, text: str | None) -> tuple[str, int] | None:
    """The host and port in a flag's value, if it was given."""
    from shoal.net.addresses import parse_listen

    return None if text is None else parse_listen(flag, text)


def webhook_address(listen: str | None, url: str | None) -> tuple[str, int]:
    return address("--webhook-listen", listen) or ("127.0.0.1", 0 if url == "self" else 9443)


def duration(flag: str, text: str) -> float:
    """Seconds in a flag's value."""
    from shoal.units import parse_duration

    try:
        return parse_duration(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def duration_between(flag: str, text: str, least: str, most: str) -> float:
    seconds = duration(flag, text)
    if not duration(flag, least) <= seconds <= duration(flag, most):
        raise InputError(f"{flag} must be from {least} to {most}, not {text!r}")
    return seconds


def lease_seconds(text: str) -> int:
    seconds = duration("--lease", text)
    if seconds != int(seconds) or not 2 <= seconds <= 3600:
        raise InputError(f"--lease must be whole seconds from 2s to 1h, not {text!r}")
    return int(seconds)


@dataclass
class MemberFlags:
    """The flags of every server that holds buckets."""

    identity: Identity = None
    lease: Lease = "15s"
    listen: OperatorListen = None
    log_format: LogFormatFlag = Format.TEXT
    log_level: LogLevelFlag = LogLevel.INFO
    kubeconfig: Kubeconfig = None
    context: KubeContext = None

    def settings(self, grace_seconds: float = 10.0) -> dict[str, Any]:
        """Checks the flags, and returns the worker's settings. The default grace suits a few short requests.

        They are plain JSON because this process soon becomes the supervisor, and should not import the runtime.
        """
        from shoal.sharding.identity import member_name

        return {
            "identity": member_name(self.identity),
            "lease_seconds": lease_seconds(self.lease),
            "listen": address("--metrics-listen (an operator's --listen)", self.listen),
            "log_format": self.log_format,
            "log_level": self.log_level,
            "kubeconfig": self.kubeconfig,
            "context": self.context,
            "grace_seconds": grace_seconds,
        }


def write_page(file: str | Path, html: str) -> None:
    try:
        Path(file).write_text(html, encoding="utf-8")
    except OSError as error:
        raise ShoalError(f"cannot write {file}: {error.strerror}") from None


def logs_directory(path: Path) -> Path:
    """Makes the directory of `--logs`, which must be empty."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise InputError(f"--logs: {path} is not empty. Choose a new directory")
    except OSError as error:
        raise InputError(f"--logs: cannot use {path}: {error.strerror}") from None
    return path


def with_client(config: "Config", work: Callable[["Client"], Awaitable[_T]], **client_options: Any) -> _T:
    """Runs `work` to its end, with a client that is closed afterwards."""
    import asyncio

    from shoal.kube.client import Client

    async def run() -> _T:
        async with Client(config, **client_options) as client:
            return await work(client)

    return asyncio.run(run())
