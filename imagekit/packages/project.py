"""What a Python project's folder declares, read without running any of its code."""

import configparser
import tomllib
from pathlib import Path
from typing import Any

from imagekit.errors import BadInput
from imagekit.files import read_text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}.", "Mend that line.") from error


def pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The table below those keys, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def check_project(folder: Path) -> None:
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise BadInput(f"{folder} has no pyproject.toml or setup.py.", "Paths are relative to the matrix file.")


def declared_dependencies(folder: Path) -> list[str] | None:
    """The project's requirement lines, or None where only its build can tell."""
    document = pyproject(folder)
    project = table(document, "project")
    if project and "dependencies" not in project.get("dynamic", ()):
        lines = project.get("dependencies", [])
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise BadInput(f"{folder / 'pyproject.toml'}: `dependencies` is not a list of strings.", "Write one.")
        return lines
    if files := table(document, "tool", "setuptools", "dynamic", "dependencies").get("file"):
        names = [files] if isinstance(files, str) else files
        return [line for name in names for line in read_text(folder / name).splitlines()]
    return None if (folder / "setup.py").exists() else _from_setup_cfg(folder / "setup.cfg")


def declaring_texts(folder: Path) -> list[str]:
    """The files from which a build usually takes the dependencies."""
    patterns = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")
    return [read_text(path) for pattern in patterns for path in sorted(folder.glob(pattern))]


def _from_setup_cfg(path: Path) -> list[str] | None:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path) if path.is_file() else "")
        value = parser.get("options", "install_requires")
    except configparser.Error:
        return None
    return None if value.strip().startswith("file:") else value.splitlines()
