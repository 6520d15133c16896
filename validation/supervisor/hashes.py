"""The hashes that the host computes too. `validation` cannot import imagekit, so a test holds the two equal."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
_WHOLE_UP_TO = 256 * MIB
_SAMPLES = 64


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for chunk in iter(lambda: stream.read(MIB), b""):
            digest.update(chunk)
    return digest.hexdigest()


def hash_content(path: Path) -> str:
    """The names and bytes of a file or folder. A very large file is sampled."""
    return hash_json([[str(file.relative_to(path)), _sampled(file)] for file in files_below(path)])


def files_below(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            if child.name not in ("__pycache__", ".git"):
                yield from files_below(child, above | {path.resolve()})


def _sampled(file: Path) -> str:
    size = file.stat().st_size
    if size <= _WHOLE_UP_TO:
        return hash_file(file)
    digest = hashlib.sha256(str(size).encode())
    with file.open("rb") as stream:
        for sample in range(_SAMPLES):
            digest.update(os.pread(stream.fileno(), MIB, (size - MIB) * sample // (_SAMPLES - 1)))
    return digest.hexdigest()
