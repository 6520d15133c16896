"""Which failures are worth another try, and how long to wait."""

import socket
import ssl
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import sleep

from imagekit.oci.registry.connection import Response

ATTEMPTS = 5
BUSY = (408, 429, 500, 502, 503, 504)
LONGEST_WAIT = 120


def is_lasting(error: BaseException, attempt: int) -> bool:
    """A refused certificate stays refused. Where nobody answers, one more try is enough to know."""
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return True
    unanswered = isinstance(error, ConnectionRefusedError | socket.gaierror | TimeoutError)
    return attempt >= (2 if unanswered else ATTEMPTS)


def pause(attempt: int, response: Response | None = None) -> bool:
    """Wait before the next attempt. False if there is to be none."""
    asked = _retry_after(response.headers.get("Retry-After", "")) if response else None
    if attempt >= ATTEMPTS or (asked or 0) > LONGEST_WAIT:
        return False
    first = 1.0 if response and response.status == 429 else 0.25
    sleep(first * 2 ** (attempt - 1) if asked is None else asked)
    return True


def _retry_after(value: str) -> float | None:
    try:
        if value.strip().isdecimal():
            return int(value)
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError, OverflowError):
        return None
