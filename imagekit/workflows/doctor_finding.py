"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal

from imagekit.errors import ImagekitError


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    """`warn` means that some work cannot be done here, or only slowly; `fail` that a release cannot."""
    detail: str
    fix: str | None = None


def failed(check: str, error: ImagekitError | OSError) -> Finding:
    if isinstance(error, OSError):
        return Finding(check, "fail", str(error), "Check the path and its permissions; IMAGEKIT_CACHE moves the cache.")
    return Finding(check, "fail", error.message, error.hint or "Mend what the message names.")
