"""Answering one request."""

import re
from collections.abc import Awaitable, Callable
from http.client import responses

from shoal.proxy.errors import Refusal
from shoal.proxy.messages import JSON, Head, Headers, encode_head
from shoal.proxy.peer import Peer

JSON_HEADERS: Headers = [(b"Content-Type", JSON), (b"Cache-Control", b"no-cache, private")]


class Reply:
    """The response to one request. Call `whole`, or else `start`, any number of `part`s, and `end`."""

    def __init__(self, peer: Peer, request: Head) -> None:
        self.peer = peer
        self.status = 0
        """0 until the head is sent. After that, a failure can be shown only by breaking the connection."""
        self.keep_alive = request.keep_alive and not request.upgrade
        self.before_head: Callable[[int], Awaitable[None]] | None = None
        """Called with the status just before the head is sent, so it may still call `warn`."""
        self._warnings: Headers = []
        self._bodiless = request.method == "HEAD"
        self._chunked = False

    def warn(self, text: str) -> None:
        """Adds a Warning header, which kubectl, Helm and client-go show to their user."""
        quoted = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[^ -~]", "?", text))
        self._warnings.append((b"Warning", f'299 - "{quoted}"'.encode()))

    def pass_on(self, head: Head, message: bytes) -> None:
        """Sends a cluster's whole response as it came, unless something in it may have to change."""
        # After a 401 the request may be sent again, with a new credential.
        final = head.status >= 200 and head.status != 401
        framed = b"content-length" in head.first or b"transfer-encoding" in head.first
        plain = final and framed and head.keep_alive and len(head.hop_headers) == 1
        if plain and self.keep_alive and not (self.before_head or self._warnings) and self.peer.ready:
            self.peer.write(message)
            self.status = head.status

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, headers, b"%d" % len(body), body)

    async def refuse(self, refusal: Refusal) -> None:
        retry = [(b"Retry-After", b"1")] if refusal.code == 429 else []
        await self.whole(refusal.code, JSON_HEADERS + retry, refusal.status)

    async def start(self, status: int, headers: Headers, length: bytes = b"", first: bytes = b"") -> None:
        if self.before_head:
            await self.before_head(status)
        self.status = status
        self._bodiless |= status in (101, 204, 304)
        self._chunked = not length and not self._bodiless
        framing = [(b"Content-Length", length)] if length else []
        if self._chunked:
            framing.append((b"Transfer-Encoding", b"chunked"))
        if not self.keep_alive and status != 101:
            framing.append((b"Connection", b"close"))
        line = f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}".encode()
        await self.peer.send(encode_head(line, headers + self._warnings + framing) + self._framed(first))

    async def part(self, data: bytes) -> None:
        if framed := self._framed(data):
            await self.peer.send(framed)

    def part_now(self, data: bytes) -> None:
        """As `part`, for when `peer.ready` holds."""
        if framed := self._framed(data):
            self.peer.write(framed)

    async def end(self) -> None:
        if self._chunked:
            self._chunked, self._bodiless = False, True  # Whoever interrupts the wait must add nothing.
            await self.peer.send(b"0\r\n\r\n")

    def _framed(self, data: bytes) -> bytes:
        if self._bodiless or not data:
            return b""
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data
