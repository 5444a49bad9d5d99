"""The shared key, which authenticates gossip, reports and replies. It does not hide them."""

import hmac
import logging
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from shoal.decoding import decode_text
from shoal.errors import InputError

log = logging.getLogger(__name__)

FORMAT = b"\x01"
_TAG = 16
OVERHEAD = len(FORMAT) + _TAG
_SHORTEST_KEY = 16
_LARGEST_FILE = 4096


class Drop(StrEnum):
    """Why a packet or report was dropped: the values of the metrics' `reason` label."""

    MALFORMED = "malformed"
    FORGED = "forged"
    REPLAYED = "replayed"
    OVERSIZED = "oversized"


class Dropped(Exception):
    def __init__(self, reason: Drop, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else str(reason))
        self.reason = reason


class Keys:
    """The first key signs and any verifies, so that a key can be replaced without a flag day."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets = tuple(secrets)

    def seal(self, purpose: bytes, body: bytes) -> bytes:
        """What is sealed for one purpose does not open for another."""
        return FORMAT + _tag(self._secrets[0], purpose, body) + body

    def open(self, purpose: bytes, sealed: bytes) -> bytes:
        if len(sealed) < OVERHEAD or sealed[:1] != FORMAT:
            raise Dropped(Drop.MALFORMED, "not a sealed message of a known format")
        tag, body = sealed[1:OVERHEAD], sealed[OVERHEAD:]
        for secret in self._secrets:
            if hmac.compare_digest(tag, _tag(secret, purpose, body)):
                return body
        raise Dropped(Drop.FORGED, "no key matches")


def _tag(secret: bytes, purpose: bytes, body: bytes) -> bytes:
    return hmac.digest(secret, FORMAT + bytes([len(purpose)]) + purpose + body, "sha256")[:_TAG]


def load_keys(path: str | Path) -> Keys:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"--key-file: cannot read {path}: {error.strerror}") from None
    return parse_keys(data, f"--key-file: {path}")


def parse_keys(data: bytes, source: str) -> Keys:
    """Text with one key on each line. A comment is no key: it could be guessed."""
    if len(data) > _LARGEST_FILE:
        raise InputError(f"{source} is larger than {_LARGEST_FILE} bytes")
    lines = map(str.strip, decode_text(data, source).splitlines())
    secrets = [line.encode() for line in lines if line and not line.startswith("#")]
    if not secrets or min(map(len, secrets)) < _SHORTEST_KEY:
        raise InputError(
            f"{source} needs keys of at least {_SHORTEST_KEY} characters, one on each line: "
            "make one with `openssl rand -hex 32`"
        )
    return Keys(secrets)


class KeyFile(Keys):
    """Keys that follow their file, as when a mounted Secret is changed."""

    def __init__(self, path: str, meanwhile: Keys | None = None) -> None:
        """With `meanwhile`, the file need not exist yet."""
        self._path = path
        super().__init__((meanwhile or load_keys(path))._secrets)
        self._awaited = meanwhile is not None
        self._regular = self._awaited or Path(path).is_file()
        self._problem = ""

    def refresh(self) -> None:
        self._awaited = self._awaited and not Path(self._path).exists()
        if self._awaited:
            return
        if not self._regular:
            return  # A pipe can be read only once.
        try:
            self._secrets, self._problem = load_keys(self._path)._secrets, ""
        except InputError as error:
            if str(error) != self._problem:
                log.warning("%s; keeping the keys read before", error)
            self._problem = str(error)
