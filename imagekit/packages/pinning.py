"""From a pylock.toml entry, which lists every file of a version, to a pin of the one file that the image gets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagekit import events
from imagekit.errors import BadInput, Refused
from imagekit.matrix.model import Matrix
from imagekit.packages.addresses import as_url, file_name, is_remote, local_path, portable
from imagekit.packages.entries import name_and_version
from imagekit.packages.fetch import Fetcher
from imagekit.packages.inherit import comparable
from imagekit.packages.listing import Link, links_of
from imagekit.packages.lock import Pin, Source, Target
from imagekit.packages.project import check_project, pyproject, table
from imagekit.packages.stamps import sha256_of
from imagekit.packages.tags import fitting_wheels
from imagekit.packages.trees import tree_hash


@dataclass(frozen=True)
class Pinner:
    matrix: Matrix
    name: str
    target: Target
    fetcher: Fetcher
    folder: Path
    """What the entries' paths are relative to."""
    version_of_tree: Callable[[Path], str]

    def pin(self, package: dict[str, Any], before: Pin | None = None, allowed: Collection[str] = ()) -> Pin:
        """`before` keeps its file if that is still offered. With `allowed`, the file must have one of those hashes."""
        name, version = package["name"], package.get("version")
        if vcs := package.get("vcs"):
            location = portable(as_url(vcs.get("url") or vcs["path"], self.folder), self.matrix.root)
            source = Source("git", location, vcs["commit-id"], vcs.get("subdirectory"), vcs.get("requested-revision"))
            return Pin(name, version or self._declared_version(name), source=source)
        if directory := package.get("directory"):
            return self._tree(
                name, version, local_path(directory["path"], self.folder) / directory.get("subdirectory", "")
            )
        link = self._choose(package, before, allowed)
        pin = Pin(name, version or self._version_in(name, link), link.sha256, link.filename, link.size)
        if archive := package.get("archive"):
            location = portable(link.url, self.matrix.root)
            source = Source("url" if is_remote(link.url) else "file", location, None, archive.get("subdirectory"))
            pin = replace(pin, source=source)
        return self._unless_swapped(pin, before) if is_remote(link.url) else _noting_change(pin, before)

    def _choose(self, package: dict[str, Any], before: Pin | None, allowed: Collection[str]) -> Link:
        links = links_of(package, self.folder)
        offered = fitting_wheels(links, self.target) + [link for link in links if not link.filename.endswith(".whl")]
        if before and before.is_wheel:
            offered.sort(key=lambda link: (link.sha256 != before.sha256, link.filename != before.filename))
        label = f"{package['name']} {package.get('version', '')}".strip()
        if not offered:
            raise Refused(
                f"{label} has no file for Python {self.target.python} on {self.target.platform}.",
                "Choose another version of it, or of Python.",
            )
        for link in offered:
            if not (allowed and link.sha256 and link.sha256 not in allowed):
                link = self._measured(link, before)
                if not allowed or link.sha256 in allowed:
                    return link
        raise Refused(
            f"Wrong hash: no file of {label} that fits the image has one of the hashes that are stated for it.",
            "Make the file that states them again, for the image's Python and platform.",
        )

    def _measured(self, link: Link, before: Pin | None) -> Link:
        """The link with its hash and size, which not every index tells."""
        if not is_remote(link.url):
            path = local_path(link.url, self.folder)
            return Link(link.url, link.sha256 or sha256_of(path), path.stat().st_size if path.is_file() else link.size)
        if before and link.sha256 and link.sha256 == before.sha256:
            return replace(link, size=link.size or before.size)
        if link.sha256:
            return link if link.size else replace(link, size=self.fetcher.client.size(link.url))
        path, digest = self.fetcher.download(Link(self.fetcher.as_typed(link.url)))
        return Link(link.url, digest, path.stat().st_size)

    def _tree(self, name: str, version: str | None, path: Path) -> Pin:
        check_project(path)
        source = Source("tree", portable(str(path), self.matrix.root), tree_hash(self.matrix, path))
        build = self.matrix.images[self.name].source_builds.get(name)
        version = (build and build.version) or table(pyproject(path), "project").get("version") or version
        return Pin(name, comparable(str(version or self.version_of_tree(path))), source=source)

    def _version_in(self, name: str, link: Link) -> str:
        parsed = name_and_version(file_name(link.url))
        return str(parsed[1]) if parsed else self._declared_version(name)

    def _declared_version(self, name: str) -> str:
        build = self.matrix.images[self.name].source_builds.get(name)
        if not (build and build.version):
            raise BadInput(f"The version of {name} is not known.", f"State it as `source_builds.{name}.version`.")
        return build.version

    @staticmethod
    def _unless_swapped(pin: Pin, before: Pin | None) -> Pin:
        """A server that gives other bytes under a locked name does not get them into the lock."""
        if not (before and _differs(pin, before)):
            return pin
        events.warn(f"{pin.filename} is now served with another hash. `--upgrade-package {pin.name}` would take it.")
        return replace(pin, sha256=before.sha256, size=before.size)


def _noting_change(pin: Pin, before: Pin | None) -> Pin:
    if before and _differs(pin, before):
        events.warn(f"{pin.filename} changed on disk, so the lock has its new hash.")
    return pin


def _differs(pin: Pin, before: Pin) -> bool:
    same_file = (before.filename, before.version, before.source) == (pin.filename, pin.version, pin.source)
    return same_file and before.sha256 != pin.sha256
