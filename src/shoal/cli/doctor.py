"""shoal doctor"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from shoal.cli import options
from shoal.errors import InputError
from shoal.extras import require

if TYPE_CHECKING:
    from shoal.doctor.live import EtcdAccess

_LISTS = ("--audit-log", "--metrics")


class Command(TyperCommand):
    """Lets one flag take several files, as a shell's glob gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        flag = ""
        for arg in args:
            if arg.startswith("-") and arg != "-":
                flag = name if (name := arg.partition("=")[0]) in _LISTS else ""
            elif flag and spread[-1] != flag:
                spread.append(flag)
            spread.append(arg)
        return super().parse_args(ctx, spread)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def doctor(
    window: Annotated[
        str | None,
        _option(
            "DURATION", "How long to sample (30s; up to 1h), or how much history to read (1h; up to 90d)."
        ),
    ] = None,
    audit_log: Annotated[
        list[str] | None, _option("FILE...", "Audit logs, which name clients, in any order. - is stdin.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        _option(
            "FILE...",
            "Saved scrapes of API servers and etcd, up to 256 MiB each, instead of sampling. - is stdin.",
        ),
    ] = None,
    prometheus: Annotated[str | None, _option("URL", "Read history from here, instead of sampling.")] = None,
    prometheus_token_file: Annotated[str | None, _option("FILE", "A bearer token for Prometheus.")] = None,
    selector: Annotated[
        str,
        _option(
            "MATCHERS",
            'Which of its series to read, like cluster="prod". Required if it has several clusters.',
        ),
    ] = "",
    until: Annotated[str | None, _option("TIME", "When that history ends, like 2025-03-01T14:00Z.")] = None,
    live: Annotated[
        bool,
        typer.Option(
            "--live",
            help="Read the cluster too: its load beside audit logs, only its zones beside metrics or history. "
            "--context and --kubeconfig imply it.",
        ),
    ] = False,
    etcd: Annotated[
        list[str] | None,
        _option("URL", "An etcd member to sample, such as kubeadm's http://127.0.0.1:2381. May be repeated."),
    ] = None,
    etcd_cacert: Annotated[str | None, _option("FILE", "The authority of etcd's certificate.")] = None,
    etcd_cert: Annotated[str | None, _option("FILE", "A client certificate for etcd.")] = None,
    etcd_key: Annotated[str | None, _option("FILE", "Its key.")] = None,
    etcd_quota: Annotated[
        str | None, _option("SIZE", "etcd's quota, like 8Gi, if etcd cannot be read.")
    ] = None,
    html: Annotated[str | None, _option("FILE", "Also write the report as a page, with charts.")] = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.KubeContext = None,
) -> None:
    """Say what loads etcd and the API server. It only reads. Exits 1 on a finding."""
    from shoal.doctor.evidence import Evidence
    from shoal.doctor.report import diagnose

    recorded = bool(metrics) or prometheus is not None
    live = live or bool(kubeconfig or context) or not (recorded or audit_log)
    if metrics and prometheus is not None:
        raise InputError("give --metrics or --prometheus, not both")
    if recorded and etcd:
        raise InputError("--etcd samples the present, so it cannot go with --metrics or --prometheus")
    if prometheus is None and (selector or until or prometheus_token_file):
        raise InputError("--selector, --until and --prometheus-token-file need --prometheus")
    if window and prometheus is None and (metrics or not (live or etcd)):
        raise InputError("--window is for sampling and for --prometheus: files are read whole")
    if not etcd and (etcd_cacert or etcd_cert or etcd_key):
        raise InputError("--etcd-cacert, --etcd-cert and --etcd-key need --etcd")
    if "-" in (metrics or ()) and "-" in (audit_log or ()):
        raise InputError("only one of --metrics and --audit-log can read standard input")
    seconds = _window(window, history=prometheus is not None)
    evidence = Evidence(quota=None if etcd_quota is None else _quota(etcd_quota))
    if html is not None:
        _check_destination(html, [*(audit_log or ()), *(metrics or ())])

    audit = None
    if audit_log:
        require("doctor")
        from shoal.doctor.audit.analysis import analyse

        audit = analyse(audit_log)
    if metrics:
        from shoal.doctor.saved import read_saved

        read_saved(metrics, evidence)
    if prometheus is not None:
        import asyncio

        from shoal.doctor.history import Prometheus, read_history
        from shoal.kube.config.token_file import read_token

        token = read_token(prometheus_token_file) if prometheus_token_file else ""
        source = Prometheus(prometheus, token, selector.strip().removeprefix("{").removesuffix("}"))
        asyncio.run(read_history(source, seconds, _until(until), evidence))
    if live or etcd:
        import asyncio

        from shoal.doctor.live import inspect, sample
        from shoal.kube.config.kubeconfig import load_config

        access = _etcd_access(etcd or [], etcd_cacert, etcd_cert, etcd_key)
        config = load_config(kubeconfig, context) if live else None
        if recorded and config:
            asyncio.run(inspect(config, evidence))
            evidence.sources.append(f"the objects of {config.server}")
        else:
            if sys.stderr.isatty():
                print(f"Sampling for {seconds:g} s...", file=sys.stderr)
            asyncio.run(sample(config, access, seconds, evidence))

    report = diagnose(evidence, audit)
    try:
        if output == options.Format.JSON:
            print(report.json())
        else:
            from shoal.doctor import terminal

            encoding = sys.stdout.encoding or "utf-8"
            print(terminal.render(report).encode(encoding, "backslashreplace").decode(encoding))
    finally:  # Even if the output went to `head`.
        if html is not None:
            from shoal.doctor import page

            options.write_page(html, page.render(report))
    if report.findings:
        raise typer.Exit(1)


def _window(text: str | None, history: bool) -> float:
    usual, most = ("1h", "90d") if history else ("30s", "1h")
    return options.duration_between("--window", usual if text is None else text, "1s", most)


def _quota(text: str) -> float:
    from shoal.units import parse_quantity

    try:
        # Providers' documents write 8GB or 8 GiB.
        quota = float(parse_quantity(text.replace(" ", "").removesuffix("B")))
    except InputError:
        quota = 0
    if not 1 << 10 <= quota <= 1 << 50:
        raise InputError(f"--etcd-quota must be a size like 8Gi, not {text!r}")
    return quota


def _until(text: str | None) -> float:
    import time
    from datetime import datetime

    if text is None:
        return time.time()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InputError(f"--until must be a time with its zone, like 2025-03-01T14:00Z, not {text!r}")
    return moment.timestamp()


def _etcd_access(
    urls: list[str], authority: str | None, certificate: str | None, key: str | None
) -> "EtcdAccess":
    from shoal.doctor.live import EtcdAccess
    from shoal.kube.config.credentials import read_source
    from shoal.kube.config.tls import TlsMaterial, tls_context
    from shoal.kube.errors import CredentialError
    from shoal.net.fetch import http_url

    if bool(certificate) != bool(key):
        raise InputError("--etcd-cert and --etcd-key go together")
    urls = [url for text in urls for url in text.split(",")]  # The form of the API server's --etcd-servers.
    try:
        for url in urls:
            http_url(url, "/metrics")
        files = [read_source(Path(name)) if name else None for name in (authority, certificate, key)]
        return EtcdAccess(
            urls, tls_context(TlsMaterial(files[0], files[1], files[2])) if any(files) else None
        )
    except (InputError, CredentialError) as error:
        raise InputError(f"--etcd: {error}") from None


def _check_destination(name: str, inputs: list[str]) -> None:
    """Refuses a bad --html now, so that it does not waste the time spent sampling."""
    path = Path(name).resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--html must name a file in a directory that exists, not {name!r}")
    if any(path == Path(each).resolve() for each in inputs):
        raise InputError(f"--html would overwrite the input {name}")
