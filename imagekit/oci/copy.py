"""Copying between repositories. Manifests go as bytes, after all that they name."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from imagekit.oci.errors import MissingBlob
from imagekit.oci.image import Image
from imagekit.oci.manifest import Descriptor, Manifest
from imagekit.oci.repository import Repository

PARALLEL_BLOBS = 4


def copy_image(image: Image, to_repository: Repository, tag: str | None = None) -> Image:
    copy_manifest(image.repository, image.manifest, to_repository, tag)
    return Image(to_repository, image.manifest, image.config, tag)


def copy_manifest(source: Repository, manifest: Manifest, target: Repository, tag: str | None = None) -> None:
    """Copy an image, an artifact, or an index with all its platforms."""
    for child in manifest.children:
        found = source.get_manifest(child.digest)
        if found is None:
            raise MissingBlob(f"{source.ref(manifest.digest)} lists {child.digest}, which is gone.", "Push it again.")
        copy_manifest(source, found, target)
    copy_blobs(source, manifest.blobs, target)
    target.put_manifest(manifest, tag)


def copy_referrers(source: Repository, digest: str, target: Repository) -> None:
    """Copy what is attached to a manifest."""
    for referrer in source.referrers(digest):
        if artifact := source.get_manifest(referrer.digest):
            copy_manifest(source, artifact, target)


def copy_blobs(source: Repository, blobs: Iterable[Descriptor], target: Repository) -> None:
    """Several at once, the largest first, so that no long upload starts last."""
    distinct = sorted({blob.digest: blob for blob in blobs}.values(), key=lambda blob: -blob.size)
    with ThreadPoolExecutor(PARALLEL_BLOBS) as pool:
        list(pool.map(lambda blob: target.copy_blob(source, blob), distinct))
