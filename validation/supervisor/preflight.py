"""What must hold before a job begins or a model is downloaded."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any

from validation.environment import fingerprint
from validation.supervisor import installed
from validation.supervisor.bundle import Bundle, CannotStart
from validation.supervisor.hashes import files_below, hash_content, hash_file

GIB = 1 << 30


def foreign_environment(expected: dict[str, Any] | None) -> str | None:
    """How this environment differs from the bundle's image. `expected` is None where imagekit started the image."""
    if expected is None:
        return None
    if fingerprint() != expected["fingerprint"]:
        return "its installed packages are not the candidate's"
    if installed.marker().exists():
        return "an earlier job changed its installed packages"
    if patched := installed.patched_file(expected["locked"]):
        return f"its {patched} was patched"
    if missing := sorted(set(expected["debian"]) - _debian_packages()):
        return f"it lacks the Debian package {missing[0]}"
    for path, digest in expected["files"].items():
        if not os.path.isfile(path) or hash_file(Path(path)) != digest:
            return f"its {path} is not the overlay's"
    return None


def _debian_packages() -> set[str]:
    status = Path(installed.DPKG_STATUS)
    text = status.read_text(errors="replace") if status.exists() else ""
    names = set(re.findall(r"^Package: (\S+)", text, re.MULTILINE))
    return names | {path.name for path in Path(f"{status}.d").glob("*")}


def check_bundle(bundle: Bundle) -> None:
    """The files that the job reads are those that the host listed."""
    listed = bundle.job["files"]
    for name, (digest, _) in listed.items():
        path = bundle.folder / name
        if not path.is_file() or hash_file(path) != digest:
            raise CannotStart("unknown", f"{name} was changed or removed after the bundle was written.")
    for path in files_below(bundle.folder / "code"):
        if path.relative_to(bundle.folder).as_posix() not in listed:
            raise CannotStart("unknown", f"{path} was added after the bundle was written.")


def check_mounts(bundle: Bundle) -> None:
    for target in bundle.spec["place"]["mounts"]:
        real = Path(os.path.realpath(target))
        if any(real == root or root in real.parents or real in root.parents for root in installed.roots()):
            raise CannotStart("unknown", f"The mount at {target} would hide installed packages. Mount it elsewhere.")


def measure_fixtures(bundle: Bundle) -> dict[str, str]:
    """The hashes of the fixtures that the host did not mount itself."""
    measured = {}
    for name, place in bundle.spec["place"]["fixtures"].items():
        path = bundle.folder / place
        if not path.exists():
            raise CannotStart("unknown", f"The job reads {path}, which is not there. Mount or copy it.")
        measured[name] = hash_content(path)
        if bundle.spec["wanted"]["fixtures"].get(name) not in (None, measured[name]):
            raise CannotStart("unknown", f"{path} does not hold what the matrix names.")
    return measured


def check_secrets(names: list[str], env: dict[str, str]) -> None:
    if missing := [name for name in names if name not in env]:
        raise CannotStart("unknown", f"The job needs the secret {', '.join(missing)}. Set it in the environment.")


def check_room(wanted: dict[str, Any], folder: Path, downloads: Path) -> None:
    for path, need in ((folder, wanted["disk_gib"]), (downloads, wanted["download_gib"])):
        free = _usage(path).free / GIB
        if free < need:
            raise CannotStart("disk-full", f"{path} has {free:.1f} GiB free, and the job needs {need:.1f}.")
    size = shutil.disk_usage("/dev/shm").total / GIB if os.path.isdir("/dev/shm") else 0
    if size < wanted["shm_gib"]:
        raise CannotStart("shared-memory", f"/dev/shm holds {size:.2f} GiB, and the job needs {wanted['shm_gib']:g}.")


def _usage(path: Path) -> Any:
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists()))
