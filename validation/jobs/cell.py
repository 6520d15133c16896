"""What a job is asked to do, and how it reports."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

GIB = 2**30


class JobError(Exception):
    """A fault whose message says all; it needs no traceback."""


@dataclass
class Cell:
    id: str
    kind: str | None = None
    framework: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    gpus: int = 0
    """What the real cell asks for. Its twin gets none."""
    twin: bool = False
    data: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    client: list[str] | None = None
    command: list[str] = field(default_factory=list)

    @property
    def on_gpu(self) -> bool:
        return self.gpus > 0 and not self.twin


def read_cell() -> Cell:
    values = json.loads(Path(os.environ["IMAGEKIT_CELL"]).read_text(encoding="utf-8"))
    values["gpus"] = values.get("asked_gpus", values.get("gpus"))
    return Cell(**{item.name: values[item.name] for item in fields(Cell) if values.get(item.name) is not None})


def output_folder() -> Path:
    folder = Path(os.environ["IMAGEKIT_OUTPUT"])
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def metric(**values: float) -> None:
    _append("IMAGEKIT_METRICS", values)


def fact(**values: Any) -> None:
    _append("IMAGEKIT_FACTS", values)


def _append(variable: str, values: dict[str, Any]) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as stream:
        stream.write(json.dumps(values) + "\n")
