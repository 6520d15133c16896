"""Running one cell. Libraries are imported late: Unsloth must come before transformers, and a server needs neither."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from validation.jobs import frameworks, sources
from validation.jobs.cell import Cell, fact, output_folder


def run(cell: Cell) -> None:
    if cell.kind is None:
        _run_custom_twin(cell)
    framework = frameworks.choose(cell)
    fact(framework=framework)
    if not cell.on_gpu and framework != "vllm":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory(prefix="imagekit-job-") as scratch:
        if cell.twin and framework == "vllm":
            os.environ["VLLM_TARGET_DEVICE"] = "cpu"  # Without a platform, a CUDA build cannot make its parser.
            from validation.jobs.vllm_twin import check

            check(cell, Path(scratch))
        else:
            _run_kind(cell, frameworks.prepare(cell, framework, Path(scratch)), Path(scratch))


def _run_kind(cell: Cell, stack: frameworks.Stack, scratch: Path) -> None:
    folder = _twin_folder(cell) if cell.twin else sources.real_model(cell)
    if cell.kind == "serve":
        from validation.jobs.serve import serve

        serve(cell, stack, folder)
    elif cell.kind == "inference":
        from validation.jobs.inference import infer

        infer(cell, stack, folder)
    else:
        from validation.jobs.training import train

        train(cell, stack, folder, scratch)


def _twin_folder(cell: Cell) -> Path:
    from validation.jobs.twin import find_or_make

    return find_or_make(cell, output_folder())


def _run_custom_twin(cell: Cell) -> None:
    if cell.model:
        os.environ["IMAGEKIT_MODEL"] = str(_twin_folder(cell))
    os.execvp(cell.command[0], cell.command)
