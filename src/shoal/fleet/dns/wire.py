"""Queries from bytes, and responses to bytes.

dnspython's general codec would use up a query's whole CPU budget, and works through any number of records.
A query has one shape, so this reads that shape and refuses the rest without looking further.
"""

import struct
from collections.abc import Sequence

import msgspec
from dns.rcode import Rcode
from dns.rdatatype import RdataType

Name = tuple[bytes, ...]
"""Lower-case labels, without the root."""

PLAIN_UDP_BYTES = 512
MAX_UDP_BYTES = 1232
"""What crosses any IPv6 path unfragmented."""
MAX_TCP_BYTES = 65535
MAX_QUERY_BYTES = 4096
MAX_NAME_BYTES = 255

_HEADER = struct.Struct("!6H")
_PAIR = struct.Struct("!HH")
_OPT = struct.Struct("!BHHBBHH")
"""The root, type, UDP size, extended code, version, flags, length of the options."""
_SUBNET = struct.Struct("!HBB")
_QR, _OPCODE, _AA, _TC, _RD, _CD = 0x8000, 0x7800, 0x0400, 0x0200, 0x0100, 0x0010
_DNSSEC_OK = 0x8000
_SUBNET_OPTION = 8
_ADDRESS_BYTES = {1: 4, 2: 16}
_MAX_OPTIONS = 16
_POINTER = 0xC000
_QUESTION_NAME = (_POINTER | _HEADER.size).to_bytes(2)


class Subnet(msgspec.Struct, frozen=True, gc=False):
    """The client's network, as a resolver passes it on (RFC 7871)."""

    family: int
    length: int
    address: bytes
    """Of full size, with zeros after `length` bits."""


class Query(msgspec.Struct, gc=False):
    """A query, as far as it could be read. A response echoes no more than that."""

    id: int
    flags: int
    error: Rcode = Rcode.NOERROR
    question: bytes = b""
    """As it came, since resolvers check the case of its letters."""
    name: Name = ()
    type: int = 0
    klass: int = 0
    edns: bool = False
    udp_bytes: int = PLAIN_UDP_BYTES
    dnssec_ok: bool = False
    subnet: Subnet | None = None


class Answer(msgspec.Struct, frozen=True, gc=False):
    """Each record is in wire form from its type on: the owner is implied."""

    code: Rcode
    records: Sequence[bytes] = ()
    """Owned by the name that was asked for."""
    soa: bytes = b""
    apex_bytes: int = 0
    """The size of the SOA's owner, which is the end of the name that was asked for."""
    additional: Sequence[bytes] = ()
    """Whole records, with their owners."""
    scope: int = 0
    """How many bits of the client's subnet chose the records."""


class _Malformed(Exception):
    pass


def read_query(packet: bytes) -> Query | None:
    """None for what must get no response: answering a response could start an endless exchange."""
    if len(packet) < _HEADER.size:
        return None
    identifier, flags, questions, answers, authorities, additional = _HEADER.unpack_from(packet)
    if flags & _QR:
        return None
    query = Query(identifier, flags)
    try:
        if questions != 1 or len(packet) > MAX_QUERY_BYTES:
            raise _Malformed
        end = _read_question(packet, query)
        if query.type == RdataType.IXFR and not flags & _OPCODE:
            return query  # It carries an SOA, and will be refused whatever that says.
        if answers or authorities or additional > 1:
            raise _Malformed
        if additional:
            end = _read_opt(packet, end, query)
        if end != len(packet):
            raise _Malformed
    except (_Malformed, IndexError, struct.error):
        query.error = Rcode.FORMERR
    if flags & _OPCODE:
        query.error = Rcode.NOTIMP
    return query


def _read_question(packet: bytes, query: Query) -> int:
    labels, at = [], _HEADER.size
    while size := packet[at]:
        # That rules out compression too: the first name has nothing to point back to.
        if size > 63 or at + size + 2 > _HEADER.size + MAX_NAME_BYTES:
            raise _Malformed
        labels.append(packet[at + 1 : at + 1 + size].lower())
        at += 1 + size
    query.type, query.klass = _PAIR.unpack_from(packet, at + 1)
    end = at + 1 + _PAIR.size
    query.name, query.question = tuple(labels), packet[_HEADER.size : end]
    return end


def _read_opt(packet: bytes, at: int, query: Query) -> int:
    owner, kind, udp_bytes, _, version, flags, size = _OPT.unpack_from(packet, at)
    if owner or kind != RdataType.OPT:
        raise _Malformed
    query.edns, query.dnssec_ok = True, bool(flags & _DNSSEC_OK)
    query.udp_bytes = min(max(udp_bytes, PLAIN_UDP_BYTES), MAX_UDP_BYTES)
    at += _OPT.size
    end: int = at + size
    if version:
        query.error = Rcode.BADVERS
        return end
    options = 0
    while at < end:
        code, size = _PAIR.unpack_from(packet, at)
        at += _PAIR.size + size
        options += 1
        if at > end or options > _MAX_OPTIONS:
            raise _Malformed
        if code == _SUBNET_OPTION:
            if query.subnet:
                raise _Malformed
            query.subnet = _read_subnet(packet[at - size : at])
    return end


def _read_subnet(option: bytes) -> Subnet:
    family, length, _ = _SUBNET.unpack_from(option)
    address = option[_SUBNET.size :]
    # Family 0 with no bits is how older clients say "do not use my subnet".
    size = _ADDRESS_BYTES.get(family, 0 if family == 0 else -1)
    if length > size * 8 or len(address) != (length + 7) // 8:
        raise _Malformed
    if length % 8 and address[-1] & (0xFF >> length % 8):
        raise _Malformed
    return Subnet(family, length, address.ljust(size, b"\0"))


def write_response(query: Query, answer: Answer, *, tcp: bool) -> bytes:
    """What is too large for UDP is sent empty, with TC. What is too large for TCP loses its last records."""
    flags = _QR | query.flags & (_OPCODE | _RD | _CD) | answer.code & 0xF
    if answer.code in (Rcode.NOERROR, Rcode.NXDOMAIN):
        flags |= _AA
    opt = _write_opt(query, answer) if query.edns else b""
    room = (MAX_TCP_BYTES if tcp else query.udp_bytes) - _HEADER.size - len(query.question) - len(opt)
    authority = b""
    if answer.soa:
        apex = _HEADER.size + len(query.question) - _PAIR.size - answer.apex_bytes
        authority = (_POINTER | apex).to_bytes(2) + answer.soa
    room -= len(authority)
    records = answer.records
    for count, record in enumerate(records):
        room -= len(_QUESTION_NAME) + len(record)
        if room < 0:
            records = records[:count]
            break
    if room < 0 and not tcp:
        flags, records, authority = flags | _TC, (), b""
    additional = answer.additional if sum(map(len, answer.additional)) <= room else ()
    counts = bool(query.question), len(records), bool(authority), len(additional) + query.edns
    head = _HEADER.pack(query.id, flags, *counts) + query.question
    return b"".join((_QUESTION_NAME.join((head, *records)), authority, *additional, opt))


def write_slip(query: Query, answer: Answer) -> bytes:
    """The response with TC and no records. It is never larger than the query."""
    response = bytearray(write_response(query, Answer(answer.code, scope=answer.scope), tcp=False))
    response[2] |= _TC >> 8
    return bytes(response)


def is_truncated(response: bytes) -> bool:
    return bool(response[2] << 8 & _TC)


def _write_opt(query: Query, answer: Answer) -> bytes:
    options = b""
    if subnet := query.subnet:
        echo = _SUBNET.pack(subnet.family, subnet.length, answer.scope)
        echo += subnet.address[: (subnet.length + 7) // 8]
        options = _PAIR.pack(_SUBNET_OPTION, len(echo)) + echo
    flags = _DNSSEC_OK if query.dnssec_ok else 0
    return _OPT.pack(0, RdataType.OPT, MAX_UDP_BYTES, answer.code >> 4, 0, flags, len(options)) + options
