"""SFT on transformers' own Trainer: for images without TRL, and for token weights, which TRL does not have."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import torch
import transformers

from validation.jobs.cell import Cell, metric
from validation.jobs.examples import Example, distinct, token_weights
from validation.jobs.labels import IGNORED, Line, sequences_of
from validation.jobs.probe import weighted_loss
from validation.jobs.scoring import logprobs


class WeightedTrainer(transformers.Trainer):  # type: ignore[misc]
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.model_accepts_loss_kwargs = False  # The loss is a mean over its own batch.
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0  # The first loss is compared with one that is computed without the trainer.

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        logits = model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"], use_cache=False).logits
        labels, weights = (inputs[name][:, 1:].flatten().to(logits.device) for name in ("labels", "weights"))
        losses = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels, reduction="none")
        return (losses * weights).sum() / weights.abs().sum().clamp(min=1e-9)


def make(cell: Cell, model: Any, tokenizer: Any, examples: list[Example], arguments: dict[str, Any]) -> Any:
    weighted = cell.params["token_weights"]
    records = []
    for example in examples:
        ids, start = example.chosen.ids, example.chosen.start
        record = {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": [IGNORED] * start + ids[start:]}
        records.append({**record, "weights": token_weights(tokenizer, example)} if weighted else record)
    fill = {"input_ids": tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED, "weights": 0.0}

    def collate(batch: list[dict[str, Any]]) -> dict[str, Any]:
        width = max(len(record["input_ids"]) for record in batch)
        return {
            name: torch.tensor([record[name] + [fill[name]] * (width - len(record[name])) for record in batch])
            for name in batch[0]
        }

    model.config.use_cache = False
    getattr(model.config, "text_config", model.config).use_cache = False
    return (WeightedTrainer if weighted else transformers.Trainer)(
        model=model,
        args=transformers.TrainingArguments(**{"remove_unused_columns": False, **arguments}),
        train_dataset=records,
        data_collator=collate,
    )


class ExpectedLoss:
    """What the first step's loss must be under the data's weights, from the untrained model's log-probabilities."""

    def __init__(self, model: Any, tokenizer: Any, examples: list[Example]) -> None:
        self.known = {
            tuple(example.chosen.ids): (
                token_weights(tokenizer, example)[example.chosen.start :],
                logprobs(model, example.chosen),
            )
            for example in distinct(examples)
        }

    def report(self, batches: list[list[Line]]) -> None:
        losses = []
        for lines in batches:
            pairs = [self.known[tuple(ids)] for line in lines for ids, _ in sequences_of(line)]
            losses.append(weighted_loss([weights for weights, _ in pairs], [scores for _, scores in pairs]))
        metric(weighted_loss=fmean(losses))
