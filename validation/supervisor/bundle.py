"""A bundle as the supervisor sees it, and the result that each run of it leaves in `out/`."""

from __future__ import annotations

import base64
import json
import os
from pathlib import Path
from typing import Any

from validation.supervisor.hashes import hash_json

VERSION = 1


class CannotStart(Exception):
    """The job did not begin, for a reason of the named failure class."""

    def __init__(self, failure: str, line: str) -> None:
        super().__init__(line)
        self.failure, self.line = failure, line


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spec: dict[str, Any] = json.loads((folder / "bundle.json").read_bytes())
        if self.spec.get("version") != VERSION:
            raise SystemExit(f"{folder} has format {self.spec.get('version')!r}; this supervisor reads {VERSION}.")
        self.job: dict[str, Any] = self.spec["job"]
        self.cell: dict[str, Any] = self.job["cell"]
        self.seal = hash_json(self.job)

    def finished_runs(self) -> list[tuple[Path, dict[str, Any]]]:
        """The runs in which the job came to its own end, oldest first."""
        runs = []
        for path in self.folder.glob("out/*/result.json"):
            try:
                result = json.loads(path.read_bytes())
                if result["ran"] and not result["interrupted"] and result["seal"] == self.seal:
                    runs.append((path.parent, result))
            except (OSError, ValueError, KeyError, TypeError):
                continue
        return sorted(runs, key=lambda run: run[1]["finished"])

    def inputs(self) -> dict[str, Path]:
        """The output of each needed cell: a copy in this bundle, or what a bundle beside it has made."""
        found = {}
        for number, cell_id in enumerate(self.job["needs"]):
            neighbour = self.spec["place"]["neighbours"].get(cell_id)
            found[cell_id] = self._output_of(neighbour, cell_id) if neighbour else self.folder / "inputs" / str(number)
        return found

    def _output_of(self, neighbour: str, cell_id: str) -> Path:
        folder = self.folder.parent / neighbour
        runs = Bundle(folder).finished_runs() if (folder / "bundle.json").exists() else []
        if not runs or runs[-1][1]["exit_code"] != 0 or runs[-1][1]["failure"]:
            raise CannotStart("unknown", f"It needs {cell_id}, whose bundle {neighbour} has not run to success.")
        return runs[-1][0] / "output"

    def take_passed(self) -> dict[str, dict[str, str]]:
        """The host's variables, as `env` and `secret`. They come in a variable or a file, and are removed from it."""
        packed = os.environ.pop("IMAGEKIT_PASSED", "")
        file = self.folder / "passed"
        if file.exists():
            packed = file.read_text()
            file.unlink()
        passed: dict[str, dict[str, str]] = json.loads(base64.b64decode(packed) or "{}")
        return {"env": {}, "secret": {}, **passed}


def write_result(run: Path, result: dict[str, Any]) -> None:
    partial = run / f".{os.urandom(8).hex()}"
    partial.write_text(json.dumps({**result, "checksum": hash_json(result)}))
    os.replace(partial, run / "result.json")
