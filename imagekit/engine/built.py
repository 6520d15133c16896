"""Taking what an engine has built into a repository."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isal import isal_zlib

from imagekit.oci.blobs import BLOCK
from imagekit.oci.copy import copy_blobs
from imagekit.oci.image import Image, put_image
from imagekit.oci.layer import media_type_of
from imagekit.oci.manifest import LAYER, PLAIN_LAYER, Descriptor
from imagekit.oci.repository import Repository

_GZIP = 31


def with_history(base: Image, repository: Repository) -> Image:
    """The specification makes an image's history optional, but Podman builds only on one that lists every layer."""
    if sum(not step.get("empty_layer") for step in base.config.get("history") or []) == len(base.layers):
        return base
    copy_blobs(base.repository, base.layers, repository)
    return put_image(repository, {**base.config, "history": [{} for _ in base.layers]}, base.layers)


def store_built(into: Repository, config: dict[str, Any], files: Sequence[Path], base: Image | None) -> Image:
    """`files` has one path for each layer. Those of the base are not read: they keep its compressed blobs."""
    inherited = dict(zip(base.diff_ids, base.layers, strict=True)) if base else {}
    diff_ids = config["rootfs"].get("diff_ids") or []
    if base:
        copy_blobs(base.repository, [inherited[diff_id] for diff_id in diff_ids if diff_id in inherited], into)
    layers = [inherited.get(diff_id) or _store_layer(into, file) for diff_id, file in zip(diff_ids, files, strict=True)]
    return put_image(into, config, layers)


def _store_layer(into: Repository, file: Path) -> Descriptor:
    with file.open("rb") as stream:
        media_type = media_type_of(stream.read(4))
    if media_type == PLAIN_LAYER:
        file, media_type = _compress(file), LAYER
    return Descriptor(media_type, into.put_blob(file), file.stat().st_size)


def _compress(file: Path) -> Path:
    packed = file.with_suffix(".gz")
    if packed.exists():  # An image may hold the same layer twice.
        return packed
    compressor = isal_zlib.compressobj(2, wbits=_GZIP)
    with file.open("rb") as source, packed.open("wb") as output:
        while block := source.read(BLOCK):
            output.write(compressor.compress(block))
        output.write(compressor.flush())
    return packed
