"""Where a matrix keeps its images, and the notes that let any machine reuse a build's parts."""

from functools import cache
from pathlib import Path

from imagekit.matrix.model import Matrix
from imagekit.oci.store import Repository, Store, open_store

NOTES = "imagekit-cache"


def store_of(matrix: Matrix) -> Store:
    return _open(matrix.registry, matrix.root, matrix.plain_http)


def notes_of(store: Store) -> Repository:
    return store.repository(NOTES)


@cache
def _open(registry: str, root: Path, plain_http: bool) -> Store:
    return open_store(registry, root, plain_http)
