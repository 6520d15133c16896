"""The releases that a repository holds. A tag is a release if its image has a record that names the tag."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from imagekit.oci.image import Image
from imagekit.oci.manifest import Descriptor
from imagekit.oci.store import Repository
from imagekit.release.record import CREATED, LINEAGE, RECORD, Record, attached, load_record
from imagekit.release.tags import is_reserved


@dataclass(frozen=True)
class Release:
    repository: Repository
    tag: str
    digest: str
    artifact: Descriptor

    @property
    def order(self) -> tuple[str, str, str]:
        """A patch sorts with the release that it patches, so mending an old line does not make it the baseline."""
        return self.artifact.annotations.get(LINEAGE, ""), self.artifact.annotations.get(CREATED, ""), self.tag

    def image(self) -> Image:
        return Image.load(self.repository, self.digest)

    def record(self) -> Record:
        return load_record(self.repository, self.artifact)


def release_at(repository: Repository, tag: str) -> Release | None:
    """None for a free tag, an alias, and a tag that another tool wrote."""
    manifest = repository.get_manifest(tag)
    records = attached(repository, manifest.digest, RECORD, tag) if manifest else []
    return Release(repository, tag, manifest.digest, records[-1]) if manifest and records else None


def releases_in(repository: Repository) -> list[Release]:
    """Oldest first."""
    tags = [tag for tag in repository.tags() if not is_reserved(tag)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(partial(release_at, repository), tags))
    return sorted(filter(None, found), key=lambda release: release.order)


def last_release(repository: Repository, before: str | None = None) -> Release | None:
    """The newest release, or where `before` is one, the newest before it."""
    releases = releases_in(repository)
    tags = [release.tag for release in releases]
    earlier = releases[: tags.index(before)] if before in tags else releases
    return earlier[-1] if earlier else None
