"""Noticing that a job changed the environment that it was to test."""

from __future__ import annotations

import base64
import csv
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from validation.environment import metadata_files
from validation.supervisor.hashes import hash_file

DPKG_STATUS = "/var/lib/dpkg/status"
_CODE = (".py", ".pyc", ".pth", ".so", ".egg-link", ".egg", ".egg-info")


class State(NamedTuple):
    size: int
    modified: int
    touched: int


def roots() -> list[Path]:
    paths = sysconfig.get_paths()
    folders = [*site.getsitepackages(), site.getusersitepackages(), paths["purelib"], paths["stdlib"], paths["scripts"]]
    return sorted({Path(os.path.realpath(folder)) for folder in folders})


def marker() -> Path:
    """Left behind by a job that changed the environment, so that no later job on the same pod counts."""
    return Path(sys.prefix) / ".imagekit-changed"


def snapshot() -> dict[str, State]:
    found: dict[str, State] = {}
    folders = roots()
    pending = [str(folder) for folder in folders if not any(other in folder.parents for other in folders)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    found[entry.path] = _state(entry.path)
                elif entry.name != "__pycache__":
                    pending.append(entry.path)
    for path in (DPKG_STATUS, os.path.join(sys.prefix, "pyvenv.cfg")):
        with suppress(OSError):
            found[path] = _state(path)
    return found


def _state(path: str) -> State:
    status = os.lstat(path)
    return State(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def changes(before: dict[str, State], after: dict[str, State]) -> list[str]:
    """What was removed, written or added. A new file that is no code or metadata is some library's cache."""
    found = [f"removed {path}" for path in before if path not in after]
    found += [f"added {path}" for path in after if path not in before and _is_package_part(path)]
    touched = [path for path in before if after.get(path, before[path]) != before[path]]
    # The hashes tell a chmod or a new hard link, which change no byte, from an edit that put the old date back.
    recorded = _recorded_hashes(path for path in before if touched and path.endswith(".dist-info/RECORD"))
    for path in touched:
        if after[path][:2] != before[path][:2] or _record_hash(path) not in recorded.get(path, ()):
            found.append(f"changed {path}")
    return sorted(found, key=lambda line: (not line.endswith("/METADATA"), line))


def _is_package_part(path: str) -> bool:
    return path.endswith(_CODE) or ".dist-info/" in path or ".egg-info/" in path


def patched_file(packages: list[str]) -> str | None:
    """A file of the named packages that was written later, with other bytes. Some wheels record wrong hashes."""
    infos = [info for info, _ in metadata_files()]
    allowed = _recorded_hashes(str(info / "RECORD") for info in infos)
    for info in infos:
        if re.sub(r"[-_.]+", "-", info.name.partition("-")[0]).lower() in packages:
            for path in filter(os.path.isfile, _recorded_hashes([str(info / "RECORD")])):
                is_later = os.path.getmtime(path) > os.path.getmtime(info / "RECORD")
                if is_later and not path.endswith(".pyc") and _record_hash(path) not in allowed[path]:
                    return path
    return None


def _recorded_hashes(records: Iterable[str]) -> dict[str, set[str]]:
    """Two wheels may ship one path."""
    hashes: dict[str, set[str]] = {}
    for record in records:
        top = os.path.dirname(os.path.dirname(record))
        with suppress(OSError, csv.Error), open(record, newline="", encoding="utf-8", errors="replace") as stream:
            for row in csv.reader(stream):
                if row[1:] and row[1].startswith("sha256="):
                    hashes.setdefault(os.path.normpath(os.path.join(top, row[0])), set()).add(row[1])
    return hashes


def _record_hash(path: str) -> str:
    if not os.path.isfile(path):
        return "not a file"
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(hash_file(Path(path)))).rstrip(b"=").decode()
