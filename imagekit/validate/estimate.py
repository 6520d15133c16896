"""What a cell will need, from the matrix alone. docs/jobs.md compares the memory figures with measured peaks."""

import math
import re
from dataclasses import dataclass

from imagekit.matrix.kinds import TRAINING
from imagekit.matrix.model import Cell, Matrix

GIB = 2**30
CARD_GIB = 80
"""The GPU that is assumed where a job asks for no size."""
_USABLE = 0.9
_VOCABULARY = {"gemma": 262_144, "qwen3_5": 248_320, "llama": 128_256, "olmo": 100_278, "mistral": 131_072}


@dataclass(frozen=True)
class Estimate:
    gpu_memory_gib: float | None
    """Over all of the cell's GPUs. None for a CPU cell, a custom command, or a model of unknown size."""
    gpus_needed: int
    seconds: float


@dataclass(frozen=True)
class _Shape:
    """A decoder's usual proportions, for its number of weights."""

    weights: float
    width: float
    layers: float
    vocabulary: int

    @property
    def embeddings(self) -> float:
        """Small models tie the two tables."""
        return min(self.vocabulary * self.width * (1 if self.weights < 6e9 else 2), self.weights / 2)


def estimate(matrix: Matrix, cell: Cell) -> Estimate:
    weights = model_weights(cell)
    if not cell.job.kind or not weights:
        return Estimate(None, cell.gpus, cell.timeout / 4)
    seconds = min(_seconds(cell, weights), cell.timeout)
    if not cell.gpus:
        return Estimate(None, 0, seconds)
    shape = _shape(cell, weights)
    memory = (
        _training_bytes(matrix, cell, shape) if cell.job.kind in TRAINING else _inference_bytes(cell, shape)
    ) / GIB
    card = cell.gpu.min_gib if cell.gpu and cell.gpu.min_gib else CARD_GIB
    usable = card * cell.params.get("gpu_memory_utilization", _USABLE)
    return Estimate(round(memory, 1), math.ceil(memory / usable), seconds)


def model_weights(cell: Cell) -> float | None:
    """The model's `params`, or else the size in its name: 8x7B, or the 35B of 35B-A3B."""
    if cell.model is None:
        return None
    if cell.model.params:
        return cell.model.params
    name = f"{cell.model.id.rstrip('/').rpartition('/')[2]} {cell.model_name}"
    if found := re.search(r"(?<![a-z\d.])(?:(\d{1,3})x)?(\d{1,4}(?:\.\d+)?)([mb])(?![a-z])", name.lower()):
        return int(found[1] or 1) * float(found[2]) * (1e9 if found[3] == "b" else 1e6)
    return None


def _shape(cell: Cell, weights: float) -> _Shape:
    arch = (cell.model.arch or cell.model.id.lower()) if cell.model else ""
    vocabulary = next((size for name, size in _VOCABULARY.items() if name in arch), 151_936)
    width = 4096 * (weights / 8e9) ** 0.4
    return _Shape(weights, width, max(weights / (13 * width**2), 16), vocabulary)


def _training_bytes(matrix: Matrix, cell: Cell, shape: _Shape) -> float:
    return shape.weights * 2.5


def _inference_bytes(cell: Cell, shape: _Shape) -> float:
    return shape.weights * 2.2


def _seconds(cell: Cell, weights: float) -> float:
    """A rough guess, for want of earlier evidence: start-up, reading the weights at 1 GB/s, and the steps."""
    start = 60 if cell.gpus else 15
    if cell.job.kind not in TRAINING:
        return 2 * start + 2 * weights / 1e9
    params = cell.params
    tokens = params["steps"] * params["grad_accum"] * params["batch_size"] * params["max_length"]
    operations = 6 * weights * tokens * (1 if cell.job.kind == "sft" else 2.5)
    return float(start + 4 * weights / 1e9 + operations / (1e14 if cell.gpus else 1e11))
