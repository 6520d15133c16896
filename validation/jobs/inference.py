"""The kind inference: complete a batch of prompts, and score the tokens that an earlier cell trained on."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, Protocol

from validation.jobs.cell import Cell, JobError, fact, metric, output_folder
from validation.jobs.data import read_rows
from validation.jobs.examples import Tokens, encode, prompt_text
from validation.jobs.frameworks import Stack
from validation.jobs.probe import gap
from validation.jobs.sources import Trained, trained_inputs, weights_folder

MAX_PROMPTS = 1024


class Engine(Protocol):
    tokenizer: Any

    def use(self, adapter: Path | None) -> None: ...

    def complete(self, prompts: list[list[int]]) -> list[list[int]]: ...

    def logprobs(self, tokens: Tokens) -> list[float]: ...

    def report(self) -> None: ...


def infer(cell: Cell, stack: Stack, folder: Path) -> None:
    inputs = trained_inputs(cell)
    rows = read_rows(cell, MAX_PROMPTS)
    references = [trained.reference for trained in inputs if trained.reference]
    fact(reference_logprobs=bool(references), reference_quantized=any(item["quantized"] for item in references))
    engine = _start(cell, stack, weights_folder(folder, inputs), inputs)
    prompts = [encode(engine.tokenizer, prompt_text(engine.tokenizer, row)) for row in rows]
    if (longest := max(map(len, prompts))) + cell.params["max_tokens"] > cell.params["max_length"]:
        raise JobError(f"A prompt of {longest} tokens and `max_tokens` do not fit `max_length`. Raise it.")
    metric(prompts=len(prompts) * (len(inputs) or 1))
    if not inputs:
        _complete(cell, engine, prompts)
    for trained in inputs:
        engine.use(trained.folder if trained.rank else None)
        _complete(cell, engine, prompts)
        if trained.reference:
            scores = [engine.logprobs(Tokens(**tokens)) for tokens in trained.reference["sequences"]]
            before, after = trained.reference["before"], trained.reference["after"]
            metric(logprob_gap=gap(scores, after), untrained_gap=gap(scores, before))
    engine.report()


def _start(cell: Cell, stack: Stack, folder: Path, inputs: list[Trained]) -> Engine:
    if stack.name == "vllm":
        from validation.jobs.vllm_engine import VllmEngine

        return VllmEngine(cell, folder, inputs)
    from validation.jobs.torch_engine import TorchEngine

    return TorchEngine(cell, stack, folder, inputs[0].folder if inputs and inputs[0].rank else None)


def _complete(cell: Cell, engine: Engine, prompts: list[list[int]]) -> None:
    size, began = cell.params["batch_size"], time.perf_counter()
    completions = [ids for start in range(0, len(prompts), size) for ids in engine.complete(prompts[start:][:size])]
    metric(tokens_per_second=sum(map(len, completions)) / (time.perf_counter() - began))
    with (output_folder() / "completions.jsonl").open("a", encoding="utf-8") as stream:
        for ids in completions:
            text = engine.tokenizer.decode(ids, skip_special_tokens=True)
            stream.write(json.dumps({"completion": text}) + "\n")
            metric(completion_chars=len(text.strip()), completion_tokens=len(ids))
    print(f"First completion: {engine.tokenizer.decode(completions[0])!a}")
    for value in engine.logprobs(Tokens(prompts[0] + completions[0], len(prompts[0]))):
        metric(logprob=value)
