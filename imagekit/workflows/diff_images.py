"""An image as one side of a comparison. No engine is needed, and no layer is read whose index is known."""

import re
from contextlib import suppress
from pathlib import Path

from imagekit.build import index
from imagekit.build.candidate import find_candidate
from imagekit.build.contents import Contents, read_contents
from imagekit.build.stores import notes_of, store_of
from imagekit.errors import ImagekitError, Refused
from imagekit.matrix.model import Matrix
from imagekit.oci.image import Image, open_image
from imagekit.oci.reference import check_digest, check_tag
from imagekit.oci.store import Repository, open_store
from imagekit.packages.sets.addresses import entry_at
from imagekit.packages.sets.images import ImageFacts
from imagekit.packages.sets.model import Entry, PackageSet


def read_image(text: str, matrix: Matrix | None) -> tuple[PackageSet, ImageFacts]:
    """`NAME` (its candidate), `NAME:TAG` or `NAME@DIGEST` for an image of the matrix, or any reference."""
    notes: Repository | None
    if matrix and re.split("[:@]", text)[0] in matrix.images and "/" not in text:
        image, notes = _own_image(text, matrix), notes_of(store_of(matrix))
    else:
        image = open_image(text, Path.cwd(), plain_http=bool(matrix and matrix.plain_http))
        notes = _notes_beside(image, bool(matrix and matrix.plain_http))
    contents = read_contents(image, notes)
    layers = {layer.digest: layer.size for layer in image.layers}
    return _packages(contents, text), ImageFacts(image.digest, layers, contents.debian, image.env)


def _own_image(text: str, matrix: Matrix) -> Image:
    name, at, digest = text.partition("@")
    name, _, tag = name.partition(":")
    if at or tag not in ("", "candidate"):
        wanted = check_digest(digest) if at else check_tag(tag)
        return Image.load(store_of(matrix).repository(name), wanted, matrix.images[name].platform)
    if candidate := find_candidate(matrix, name):
        return candidate.image
    raise Refused(f"{name} has no candidate for its lock.", f"Run `imagekit build {name}`, or compare its lock.")


def _notes_beside(image: Image, plain_http: bool) -> Repository | None:
    """If imagekit wrote the image's layers, their indexes lie in the same store, where the reader may have access."""
    keys = [key for layer in image.layers if (key := layer.annotations.get(index.KEY, "")).isalnum()]
    location = image.repository.location
    with suppress(ImagekitError):
        store = location.rpartition(":" if location.startswith("oci:") else "/")[0]
        notes = notes_of(open_store(store, Path.cwd(), plain_http))
        if keys and notes.get_manifest(f"layer-{keys[0]}"):
            return notes
    return None


def _packages(contents: Contents, label: str) -> PackageSet:
    python = contents.python.version if contents.python else None
    found = PackageSet(label, "image", python=python, has_sources=False)
    for name, package in contents.packages.items():
        located = entry_at(package.source, name, package.version) if package.source else None
        found.add(located or Entry(name, package.version))
    return found
