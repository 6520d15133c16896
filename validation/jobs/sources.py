"""Where a cell's model comes from: a folder, the hub, or an earlier cell."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validation.jobs.cell import Cell, JobError, fact

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]
REFERENCE = "reference.json"


def real_model(cell: Cell) -> Path:
    if cell.model.get("path"):
        folder = Path(cell.model["path"])
    else:
        folder = download(cell, [*SMALL_FILES, "*.safetensors"])
        if not any(folder.glob("*.safetensors")):
            folder = download(cell, [*SMALL_FILES, "pytorch_model*.bin"])
    note_revision(cell, folder)
    return folder


def download(cell: Cell, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    model = cell.model
    return Path(
        snapshot_download(model["id"], revision=model.get("revision"), allow_patterns=patterns, ignore_patterns="*/*")
    )


def note_revision(cell: Cell, folder: Path) -> None:
    """The hub's cache names each snapshot by its commit."""
    fact(revision=folder.name if folder.parent.name == "snapshots" else cell.model.get("revision"))


@dataclass(frozen=True)
class Trained:
    """What an earlier cell saved: an adapter or a whole model."""

    folder: Path
    rank: int | None
    """The adapter's largest rank; None for a whole model."""
    reference: dict[str, Any] | None
    """Sequences with their log-probabilities in the training stack, before and after training."""


def trained_inputs(cell: Cell) -> list[Trained]:
    found = [trained for output in cell.inputs.values() for trained in _saved_in(Path(output))]
    if len(found) > 1 and any(trained.rank is None for trained in found):
        raise JobError("`needs` gives a fully trained model and further weights. Name one training cell.")
    return found


def _saved_in(output: Path) -> list[Trained]:
    reference = _read(output / REFERENCE)
    for folder in (output / "adapter", output):
        if config := _read(folder / "adapter_config.json"):
            return [Trained(folder, max([config.get("r", 1), *(config.get("rank_pattern") or {}).values()]), reference)]
    if (output / "model" / "config.json").is_file():
        return [Trained(output / "model", None, reference)]
    return []


def weights_folder(base: Path, inputs: list[Trained]) -> Path:
    """The model to load: a fully trained one takes the base's place."""
    return next((trained.folder for trained in inputs if trained.rank is None), base)


def _read(path: Path) -> dict[str, Any] | None:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None
