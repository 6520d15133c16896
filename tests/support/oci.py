"""Small images made to order, without an engine."""

import gzip
import io
import tarfile

from imagekit.oci.copy import copy_blobs
from imagekit.oci.image import put_image
from imagekit.oci.manifest import LAYER, Descriptor, digest_of


def make_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def gzip_members(data, size=700):
    """Many gzip members, cut without regard to the tar's own records."""
    return b"".join(gzip.compress(data[start : start + size], mtime=0) for start in range(0, len(data), size))


def make_image(repository, *layers, tag=None, below=None, architecture="amd64", **settings):
    """An image with one layer for each mapping of files, on top of the image `below`."""
    descriptors, diff_ids = (list(below.layers), list(below.diff_ids)) if below else ([], [])
    if below:
        copy_blobs(below.repository, below.layers, repository)
    for files in layers:
        tar = make_tar(files)
        packed = gzip_members(tar)
        descriptors.append(Descriptor(LAYER, repository.put_blob(packed), len(packed)))
        diff_ids.append(digest_of(tar))
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin"], **settings},
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    }
    return put_image(repository, config, descriptors, tag)
