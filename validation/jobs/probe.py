"""A fixed batch that is scored before and after training, and again wherever the weights are loaded."""

from __future__ import annotations

import math
from statistics import fmean
from typing import Any, List

from validation.jobs.cell import Cell
from validation.jobs.examples import Example, distinct, token_weights

Scores = List[List[float]]
_SIZE = 4


def gap(one: Scores, other: Scores) -> float:
    """How far a token's log-probability differs, on average."""
    if list(map(len, one)) != list(map(len, other)):
        return math.nan
    return fmean(abs(a - b) for left, right in zip(one, other) for a, b in zip(left, right))


def weighted_loss(weights: Scores, scores: Scores) -> float:
    pairs = [pair for row, values in zip(weights, scores) for pair in zip(row, values)]
    return -sum(weight * score for weight, score in pairs) / (sum(abs(weight) for weight, _ in pairs) or 1)


class Probe:
    def __init__(self, cell: Cell, tokenizer: Any, examples: list[Example]) -> None:
        self.cell = cell
        chosen = distinct(examples)[:_SIZE]
        self.prompt = chosen[0].chosen.ids[: chosen[0].chosen.start]
        self.sequences = [example.chosen for example in chosen]
        self.sequences += [example.rejected for example in chosen if example.rejected]
        if cell.params.get("token_weights"):
            self.weights = [token_weights(tokenizer, example)[example.chosen.start :] for example in chosen]
        else:
            self.weights = [[1.0] * (len(example.chosen.ids) - example.chosen.start) for example in chosen]

    def loss(self, scores: Scores, before: Scores) -> float:
        """The kind's own objective. A healthy DPO run may well lower the chosen answer's probability."""
        size = len(self.weights)
        likelihood = weighted_loss(self.weights, scores[:size])
        if self.cell.kind == "sft":
            return likelihood
        beta: float = self.cell.params["beta"]
        if self.cell.kind == "dpo":
            gains = [sum(now) - sum(then) for now, then in zip(scores, before)]
            return fmean(_softplus(beta * (bad - good)) for good, bad in zip(gains, gains[size:]))
        odds = [_log_odds(fmean(sequence)) for sequence in scores]
        return likelihood + beta * fmean(_softplus(bad - good) for good, bad in zip(odds, odds[size:]))


def _softplus(value: float) -> float:
    return max(value, 0) + math.log1p(math.exp(-abs(value)))


def _log_odds(logprob: float) -> float:
    return logprob - math.log(max(-math.expm1(logprob), 1e-12))
