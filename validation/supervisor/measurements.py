"""Reading what a job reported. The job wrote these files, so nothing about them is taken on trust."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

from validation.supervisor.hashes import MIB, hash_content
from validation.supervisor.log import Scrubber

LARGEST = 16 * MIB
_LARGEST_FACTS = MIB
_MOST_SERIES = 10_000
_LONGEST_TEXT = 200


def size_of(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


def read_metrics(path: Path, scrubber: Scrubber) -> tuple[dict[str, list[Any]], str | None]:
    """The series, and the first reason why they may be incomplete."""
    rows, fault = _read_rows(path, LARGEST)
    series: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            series.setdefault(_text(name, scrubber), []).extend(_point(item, scrubber) for item in values)
        if len(series) > _MOST_SERIES:
            return {}, f"$IMAGEKIT_METRICS holds more than {_MOST_SERIES:,} series"
    return series, fault and f"$IMAGEKIT_METRICS {fault}"


def read_facts(path: Path, scrubber: Scrubber) -> dict[str, Any]:
    rows, _ = _read_rows(path, _LARGEST_FACTS)
    return {_text(name, scrubber): _fact(value, scrubber, 0) for row in rows for name, value in row.items()}


def _read_rows(path: Path, limit: int) -> tuple[list[dict[str, Any]], str | None]:
    if not os.path.lexists(path):
        return [], None
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return [], "is no longer a plain file"
    if size_of(path) > limit:
        return [], f"is over the limit of {limit // MIB} MiB"
    rows, fault = [], None
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            row = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            rows.append(row)
        else:
            fault = fault or f"has no JSON object in line {number}"
    return rows, fault


def _point(value: Any, scrubber: Scrubber) -> Any:
    """A number. What is none stays in its place as text or null, so that a check on it fails."""
    if isinstance(value, int):
        return int(value) if abs(value) < 10**300 else float("inf") * (1 if value > 0 else -1)
    if isinstance(value, str):
        return _text(value, scrubber)
    return value if isinstance(value, float) else None


def _fact(value: Any, scrubber: Scrubber, depth: int) -> Any:
    if depth > 8:
        return None
    if isinstance(value, dict):
        return {_text(name, scrubber): _fact(item, scrubber, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_fact(item, scrubber, depth + 1) for item in value]
    if isinstance(value, str):
        return scrubber.clean_text(value)
    return value if isinstance(value, bool) else _point(value, scrubber)


def _text(text: str, scrubber: Scrubber) -> str:
    return scrubber.clean_text(text)[:_LONGEST_TEXT]


def settle_output(folder: Path) -> str:
    """Leave plain files alone in the job's output, which later cells read elsewhere, and return its hash."""
    if folder.is_symlink() or not folder.is_dir():
        if os.path.lexists(folder):
            folder.unlink()
        folder.mkdir()
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in [*folders, *files]):
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                source = Path(os.path.realpath(path))
                path.unlink()
                if source.is_file():
                    shutil.copyfile(source, path)
    return hash_content(folder)
