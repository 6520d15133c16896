"""Inference with `generate`, on transformers or Unsloth."""

from __future__ import annotations

import time
from pathlib import Path

import transformers

from validation.jobs import models, scoring
from validation.jobs.cell import Cell, fact, metric
from validation.jobs.examples import Tokens
from validation.jobs.frameworks import Stack


class TorchEngine:
    def __init__(self, cell: Cell, stack: Stack, folder: Path, adapter: Path | None) -> None:
        self.cell, self.stack, self.folder = cell, stack, folder
        transformers.set_seed(cell.params["seed"])
        began = time.perf_counter()
        self._load(adapter)
        metric(load_seconds=time.perf_counter() - began)

    def _load(self, adapter: Path | None) -> None:
        self.adapter = adapter
        self.model, self.tokenizer = models.load(self.cell, self.stack, self.folder, adapter)
        self.model.eval()

    def use(self, adapter: Path | None) -> None:
        if adapter != self.adapter:
            models.release(self.model)
            self._load(adapter)

    def complete(self, prompts: list[list[int]]) -> list[list[int]]:
        params = self.cell.params
        return scoring.complete(self.model, self.tokenizer, prompts, params["max_tokens"], params["temperature"])

    def logprobs(self, tokens: Tokens) -> list[float]:
        return scoring.logprobs(self.model, tokens)

    def report(self) -> None:
        fact(attention=models.attention_of(self.model))
        models.report_memory()
