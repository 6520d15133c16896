"""Asking a model for log-probabilities and completions, without any trainer."""

from __future__ import annotations

from contextlib import nullcontext
from statistics import fmean
from typing import Any

import torch

from validation.jobs.examples import Tokens


def _precision(model: Any) -> Any:
    """Adapters hold 32-bit weights in a 16-bit model, and a trainer runs them under autocast."""
    weight = model.get_input_embeddings().weight
    if weight.is_cuda and weight.dtype != torch.float32:
        return torch.autocast("cuda", dtype=weight.dtype)
    return nullcontext()


def _device(model: Any) -> Any:
    return model.get_input_embeddings().weight.device


def logprobs(model: Any, tokens: Tokens) -> list[float]:
    """Of each token of the answer."""
    ids = torch.tensor([tokens.ids], device=_device(model))
    was_training = model.training
    model.eval()
    with torch.no_grad(), _precision(model):
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
    model.train(was_training)
    scores = logits[0, tokens.start - 1 : -1].float().log_softmax(-1)
    return list(scores.gather(1, ids[0, tokens.start :, None].to(scores.device))[:, 0].tolist())


def mean_logprob(scores: list[list[float]]) -> float:
    return fmean(value for sequence in scores for value in sequence)


def complete(model: Any, tokenizer: Any, prompts: list[list[int]], limit: int, temperature: float) -> list[list[int]]:
    """One batch of completions, each up to and with its end token."""
    width, pad = max(map(len, prompts)), tokenizer.pad_token_id
    ids = torch.tensor([[pad] * (width - len(prompt)) + prompt for prompt in prompts], device=_device(model))
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=ids.device)
    sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    with torch.no_grad(), _precision(model):
        output = model.generate(
            input_ids=ids, attention_mask=mask, max_new_tokens=limit, pad_token_id=pad, use_cache=True, **sampling
        )
    ends = model.generation_config.eos_token_id
    stops = set(ends) if isinstance(ends, list) else {ends}
    return [_until(row, stops) for row in output[:, width:].tolist()]


def _until(ids: list[int], stops: set[int]) -> list[int]:
    end = next((index for index, token in enumerate(ids) if token in stops), len(ids))
    return ids[: end + 1]
