"""How to add an optional part of Shoal to the environment that it runs in."""

import importlib.util
import shlex
import shutil
import sys

from shoal.errors import ShoalError

# As in pyproject.toml. An install's own metadata can be older than its code, or absent.
REQUIREMENTS = {
    "sandbox": ("py-rattler>=0.20",),
    "otel": ("opentelemetry-sdk>=1.27", "opentelemetry-exporter-otlp-proto-http>=1.27"),
    "doctor": ("numpy>=1.26",),
    "mesh": ("numpy>=1.26",),
    "routing": ("highspy>=1.8", "numpy>=1.26"),
    "fleet": ("dnspython>=2.6", "highspy>=1.8", "numpy>=1.26"),
    "xds": ("grpcio>=1.66", "highspy>=1.8", "numpy>=1.26", "xds-protos>=1.66"),
}
_MODULES = {"dnspython": "dns", "grpcio": "grpc", "xds-protos": "envoy"}


def require(extra: str) -> None:
    """Fails at a command's start, and not when it first needs a package. It imports nothing."""
    packages = [each.partition(">")[0] for each in REQUIREMENTS[extra]]
    if missing := [name for name in packages if not importlib.util.find_spec(_MODULES.get(name, name))]:
        raise ShoalError(
            f"this needs the {extra} extra, and lacks {', '.join(missing)}. Run: {install_command(extra)}"
        )


def install_command(extra: str) -> str:
    """A shell command that works from any directory, wherever Shoal came from.

    It names the extra's packages, since `shoal[extra]` could fetch another project of that name.
    """
    return pip_install(*REQUIREMENTS[extra])


def pip_install(*arguments: str) -> str:
    python, packages = shlex.quote(sys.executable), shlex.join(arguments)
    if importlib.util.find_spec("pip"):
        return f"{python} -m pip install {packages}"
    if shutil.which("uv"):
        return f"uv pip install --python {python} {packages}"
    return f"{python} -m ensurepip && {python} -m pip install {packages}"
