"""Addresses and paths as a lock may hold them: without credentials, and relative to the matrix."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

USERINFO = re.compile(r"(?<=://)(?!git@)[^/\s]*@")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&])(?:x-amz-[\w-]*|x-goog-[\w-]*|[\w-]*(?:token|key|secret|password|signature|sig|auth|credential))"
    r"=[^&#\s`]*&?",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """The text without the users, passwords and signed parameters of the addresses in it."""
    text, removed = _SECRET_PARAMETER.subn("", USERINFO.sub("", text))
    return re.sub(r"[?&](?=$|[#\s`])", "", text) if removed else text


def login_of(url: str) -> tuple[str, str] | None:
    found = USERINFO.search(url)
    if not found:
        return None
    user, _, password = found[0][:-1].partition(":")
    return unquote(user), unquote(password)


def is_remote(location: str) -> bool:
    return bool(re.match(r"(?!file:)[a-z][a-z0-9+]*://", location, re.IGNORECASE))


def local_path(location: str, root: Path) -> Path:
    """The file that a path or a file: address names."""
    path = unquote(urlsplit(location).path) if location.startswith("file:") else os.path.expanduser(location)
    return Path(os.path.normpath(root / path))


def as_url(location: str, root: Path) -> str:
    return location if is_remote(location) else local_path(location, root).as_uri()


def portable(location: str, root: Path) -> str:
    """An address without credentials, or a path relative to the matrix."""
    return redact(location) if is_remote(location) else os.path.relpath(local_path(location, root), root)


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def same_place(one: str, other: str) -> bool:
    return unquote(redact(one)).rstrip("/") == unquote(redact(other)).rstrip("/")
