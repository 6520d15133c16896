"""Inference with vLLM's offline engine."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

from validation.jobs.cell import Cell, metric
from validation.jobs.examples import Tokens
from validation.jobs.sources import Trained
from validation.jobs.vllm_arguments import engine_arguments, kv_cache_tokens, parse_engine_arguments


class VllmEngine:
    def __init__(self, cell: Cell, folder: Path, inputs: list[Trained]) -> None:
        self.cell = cell
        self.adapter: Any = None
        self.adapters_used = 0
        arguments = parse_engine_arguments(engine_arguments(cell, folder, [item.rank for item in inputs if item.rank]))
        began = time.perf_counter()
        self.llm = LLM(**vars(arguments))
        metric(load_seconds=time.perf_counter() - began)
        self.tokenizer = self.llm.get_tokenizer()

    def use(self, adapter: Path | None) -> None:
        self.adapters_used += 1
        self.adapter = adapter and LoRARequest(f"adapter-{self.adapters_used}", self.adapters_used, str(adapter))

    def complete(self, prompts: list[list[int]]) -> list[list[int]]:
        params = self.cell.params
        results = self._generate(prompts, max_tokens=params["max_tokens"], temperature=params["temperature"])
        return [list(result.outputs[0].token_ids) for result in results]

    def logprobs(self, tokens: Tokens) -> list[float]:
        (result,) = self._generate([tokens.ids], max_tokens=1, temperature=0, prompt_logprobs=0)
        scored = zip(tokens.ids[tokens.start :], result.prompt_logprobs[tokens.start :])
        return [choices[token].logprob for token, choices in scored]

    def _generate(self, prompts: list[list[int]], **sampling: Any) -> Any:
        requests = [{"prompt_token_ids": ids} for ids in prompts]
        return self.llm.generate(requests, SamplingParams(**sampling), lora_request=self.adapter, use_tqdm=False)

    def report(self) -> None:
        if tokens := kv_cache_tokens(vars(self.llm.llm_engine.vllm_config.cache_config)):
            metric(kv_cache_tokens=tokens)
