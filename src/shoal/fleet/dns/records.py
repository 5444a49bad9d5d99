"""Records in wire form, from their type on. They are encoded when the data changes, not for each query."""

import re
import socket
import struct
from collections.abc import Iterable, Mapping, Sequence

import dns.rdata
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from shoal.fleet.dns.wire import MAX_NAME_BYTES, Name
from shoal.net.resolver import family_of

Node = Mapping[int, Sequence[bytes]]
"""The records of one name, by type. It is empty for a name that only has names below it."""

_FIXED = struct.Struct("!HHIH")
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,63}")
_SRV_PRIORITY, _SRV_WEIGHT = 0, 100


def name_of(text: str) -> Name | None:
    """None if it cannot be a host's or a service's name."""
    labels = text.removesuffix(".").split(".")
    if not all(map(_LABEL.fullmatch, labels)):
        return None
    name = tuple(label.lower().encode() for label in labels)
    return name if fits(name) else None


def fits(name: Name) -> bool:
    return sum(map(len, name)) + len(name) < MAX_NAME_BYTES


def text_of(name: Name) -> str:
    return b".".join(name).decode()


def encode_name(name: Name) -> bytes:
    return b"".join(bytes([len(label)]) + label for label in name) + b"\0"


def pack_address(text: str) -> bytes | None:
    """4 or 16 bytes, or None if it is not an IP address."""
    try:
        return socket.inet_pton(family_of(text), text)
    except (OSError, ValueError):
        return None


def pack_peer(text: str) -> bytes:
    """A client's address, or nothing. A socket that serves both families reports IPv4 peers as ::ffff:A.B.C.D."""
    return pack_address(text.removeprefix("::ffff:") if "." in text else text) or b""


def address(packed: bytes, ttl: int) -> bytes:
    return _record(RdataType.A if len(packed) == 4 else RdataType.AAAA, ttl, packed)


def cname(target: Name, ttl: int) -> bytes:
    return _record(RdataType.CNAME, ttl, encode_name(target))


def srv(port: int, target: Name, ttl: int) -> bytes:
    data = struct.pack("!3H", _SRV_PRIORITY, _SRV_WEIGHT, port) + encode_name(target)
    return _record(RdataType.SRV, ttl, data)


def from_text(kind: RdataType, text: str, ttl: int) -> bytes:
    """Any type, as a zone file would give its data. Too slow for records that come in thousands."""
    return _record(kind, ttl, dns.rdata.from_text(RdataClass.IN, kind, text).to_wire() or b"")


def type_of(record: bytes) -> int:
    return int.from_bytes(record[:2])


def tree(owned: Iterable[tuple[Name, bytes]]) -> dict[Name, Node]:
    """The nodes of these records, and of every name above them: NXDOMAIN would deny all below it (RFC 8020)."""
    nodes: dict[Name, dict[int, list[bytes]]] = {}
    for name, record in dict.fromkeys(owned):
        nodes.setdefault(name, {}).setdefault(type_of(record), []).append(record)
        while name and (name := name[1:]) not in nodes:
            nodes[name] = {}
    return dict(nodes)


def rotated(records: Sequence[bytes], turn: int) -> list[bytes]:
    """Most clients use the first address, so each gets its turn there."""
    start = turn % len(records) if records else 0
    return [*records[start:], *records[:start]]


def _record(kind: RdataType, ttl: int, data: bytes) -> bytes:
    return _FIXED.pack(kind, RdataClass.IN, ttl, len(data)) + data
