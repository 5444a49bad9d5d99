"""Several control planes that accept one token, as clusters behind a gateway must."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from shoal.errors import InputError
from shoal.names import check_name
from shoal.net.certificates import write_private
from shoal.sandbox.control_plane import ADMIN, ControlPlane
from shoal.sandbox.kubeconfigs import merge_kubeconfigs, write_kubeconfig
from shoal.sandbox.nodes.layout import MAX_SITES
from shoal.sandbox.state import state_directory


class Contexts(NamedTuple):
    directory: Path
    kubeconfig: Path
    """Has a context for each control plane. The first is the current one."""
    planes: dict[str, ControlPlane]

    def check(self) -> None:
        for plane in self.planes.values():
            plane.check()


@contextmanager
def run_contexts(names: Sequence[str], chosen: Path | None, **options: Any) -> Iterator[Contexts]:
    """`options` go to each `ControlPlane`."""
    for name in names:
        check_name("the context", name)
    if len(set(names)) < len(names) or len(names) > MAX_SITES:
        raise InputError(f"--contexts takes up to {MAX_SITES} different names, such as main,east")
    with ExitStack() as stack:
        directory = stack.enter_context(state_directory(chosen))
        token, tokens = secrets.token_hex(16), directory / "tokens.csv"
        write_private(tokens, f"{token},{ADMIN},{ADMIN},system:masters\n".encode())
        flags = [f"--token-auth-file={tokens}"]
        # The suffix keeps a context's directory from taking the name of a file beside it.
        planes = {
            name: ControlPlane(directory / f"{name}.cluster", apiserver_flags=flags, site=site, **options)
            for site, name in enumerate(names)
        }
        for plane in planes.values():
            stack.enter_context(plane)
            write_kubeconfig(plane.kubeconfig, plane.url, plane.ca.certificate, token, "default")
        kubeconfig = directory / "kubeconfig"
        merge_kubeconfigs(kubeconfig, {name: plane.kubeconfig for name, plane in planes.items()})
        yield Contexts(directory, kubeconfig, planes)
