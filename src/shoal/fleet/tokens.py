"""How long a member's token for the hub really lasts. A hub may give far less than it is asked for."""

import base64
from datetime import UTC, datetime

import msgspec

from shoal.fleet.cluster import TokenLife
from shoal.report.words import span

TOKEN_SECONDS = 30 * 86400
"""What is asked for. The agent renews its token, so this is how long it may be off."""
RENEWED_AFTER = 1 / 3
"""The agent renews by this share of a token's life, to outlast a long outage."""
_SHORT_SECONDS = 7 * 86400


def claims_of(token: str) -> object:
    """The token's claims, unverified, since they only say when to renew. None if it is not a JWT."""
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError, msgspec.DecodeError, RecursionError):
        return None


def life_of(token: str) -> TokenLife | None:
    """None if it never expires, or does not say."""
    match claims_of(token):
        case {"iat": int(issued) | float(issued), "exp": int(end) | float(end)} if 0 <= issued < end < 1e11:
            return TokenLife(int(end - issued), datetime.fromtimestamp(int(end), UTC))
    return None


def caution(life: TokenLife) -> str:
    """For a token that would not outlast a holiday. Otherwise empty."""
    if life.seconds >= _SHORT_SECONDS:
        return ""
    return (
        f"the hub limits tokens to {span(life.seconds)}, so an agent that is off for over "
        f"{span(life.seconds * (1 - RENEWED_AFTER))} may be locked out until it joins again"
    )


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%b %d %H:%M} UTC"
