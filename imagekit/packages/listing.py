"""The files that a folder, a page of links or an index's page offers."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urldefrag, urljoin

from imagekit.errors import Trouble
from imagekit.files import read_text
from imagekit.packages.addresses import as_url, file_name, is_remote, local_path, redact


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None = None
    size: int | None = None

    @property
    def filename(self) -> str:
        return file_name(self.url)


def list_links(url: str, get_page: Callable[[str], tuple[str, str]]) -> list[Link]:
    if is_remote(url):
        return _parse(*get_page(url))
    path = local_path(url, Path("/"))
    if path.is_file():
        return _parse(read_text(path), path.as_uri()) if path.suffix in (".html", ".htm") else [Link(path.as_uri())]
    files = [Link((path / name).as_uri()) for name in sorted(os.listdir(path))] if path.is_dir() else []
    return files + (list_links((path / "index.html").as_uri(), get_page) if (path / "index.html").is_file() else [])


def links_of(package: Mapping[str, Any], folder: Path) -> list[Link]:
    """The files of a pylock.toml entry."""
    files = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
    return [
        Link(as_url(file.get("url") or file["path"], folder), file.get("hashes", {}).get("sha256"), file.get("size"))
        for file in files
    ]


def _parse(text: str, url: str) -> list[Link]:
    if not text.lstrip().startswith("{"):
        anchors = _Anchors(url)
        anchors.feed(text)
        return anchors.links
    try:
        files = json.loads(text)["files"]
        return [Link(urljoin(url, file["url"]), file["hashes"].get("sha256"), file.get("size")) for file in files]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Trouble(f"{redact(url)} is not a package index's page.", "Check the index's address.") from error


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.links: list[Link] = []
        self._base = url

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        target = dict(attrs).get("href")
        if target and tag == "base":
            self._base = urljoin(self._base, target)
        elif target and tag == "a":
            url, fragment = urldefrag(urljoin(self._base, target))
            self.links.append(Link(url, next(iter(parse_qs(fragment).get("sha256", ())), None)))
