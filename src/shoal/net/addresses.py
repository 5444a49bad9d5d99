"""Addresses as people write them."""

import re
import socket

from shoal.errors import InputError


def parse_listen(flag: str, text: str) -> tuple[str, int]:
    """`HOST:PORT` or `[IPV6]:PORT`. With no host, loopback. `[::]` is every address that this machine can have."""
    match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise InputError(
            f"{flag}: {text!r} is not an address: write it like 8080, 127.0.0.1:8080 or 0.0.0.0:8080"
        )
    if match[1] == "::" and not socket.has_dualstack_ipv6():  # A kernel booted with ipv6.disable=1.
        return "0.0.0.0", int(match[3])
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def host_port(host: str, port: int | str) -> str:
    """`HOST:PORT` or `[IPV6]:PORT`."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
