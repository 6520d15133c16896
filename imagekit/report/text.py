"""Wording that all formats share, and the treatment of text that came from a user or a log."""

import re
from urllib.parse import quote

# Terminal codes, characters that XML forbids, lone surrogates, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]"
)
_WEB_ADDRESS = re.compile(r"https?://[^\s/?#]\S*", re.IGNORECASE)
_LONGEST_ADDRESS = 2000


def printable(text: str) -> str:
    return text if text.replace("\n", "").isprintable() else _UNPRINTABLE.sub("", text)


def one_line(text: str, limit: int | None = None) -> str:
    """Printable text on one line, cut to `limit` characters."""
    line = text if text.isprintable() else " ".join(printable(text.replace("\r", " ")).split())
    return line if limit is None or len(line) <= limit else line[: limit - 1].rstrip() + "…"


def web_address(link: str | None) -> str | None:
    """The link in a form that is safe as an address, or None unless it is http or https."""
    if not link or len(link) > _LONGEST_ADDRESS or not link.isprintable() or not _WEB_ADDRESS.fullmatch(link):
        return None
    return quote(link, safe="/:?#@!$&+,;=%~")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    """Bytes in decimal units, as registries show them."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale * 0.9995:
            return f"{number / scale:.3g} {unit}" if number < scale * 999.5 else f"{number / scale:,.0f} {unit}"
    return f"{number:.0f} B"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60:02} s"
    return f"{whole // 3600} h {whole % 3600 // 60:02} min"


def hours(gpu_hours: float) -> str:
    if not gpu_hours:
        return "0"
    return "<0.01" if gpu_hours < 0.005 else f"{gpu_hours:,.2f}"


def short_digest(digest: str) -> str:
    return digest.rpartition(":")[2][:12]
