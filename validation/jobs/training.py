"""The kinds sft, dpo and orpo: train for a few steps, save, and load what was saved."""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from validation.jobs import adapters, models
from validation.jobs.cell import Cell, metric, output_folder
from validation.jobs.examples import training_examples
from validation.jobs.frameworks import Stack
from validation.jobs.labels import LabelAudit
from validation.jobs.plain_trainer import ExpectedLoss
from validation.jobs.probe import Probe, Scores, gap
from validation.jobs.scoring import complete, logprobs, mean_logprob
from validation.jobs.sources import REFERENCE, trained_inputs, weights_folder
from validation.jobs.trainers import make_trainer
from validation.jobs.watch import Watch

_SAMPLE_TOKENS = 16


def train(cell: Cell, stack: Stack, folder: Path, scratch: Path) -> None:
    folder = weights_folder(folder, trained_inputs(cell))
    full = cell.params["method"] == "full"
    model, tokenizer = _load(cell, stack, folder)
    experts = adapters.fused_experts(model)
    if not full:
        model = adapters.add_adapter(cell, stack, model)
    probe, before, after = _fit(cell, stack, model, tokenizer, scratch)
    saved = output_folder() / ("model" if full else "adapter")
    model.save_pretrained(str(saved), **({} if full else {"selected_adapters": ["default"]}))
    tokenizer.save_pretrained(str(saved))
    if not full:
        adapters.report_experts(model, experts)
        adapters.report_saved(saved)
    _save_reference(cell, probe, before, after)
    models.release(model)
    model, _ = models.load(cell, stack, saved) if full else models.load(cell, stack, folder, saved)
    metric(reload_gap=gap(_score(model, probe), after), training_effect=gap(before, after))


def _load(cell: Cell, stack: Stack, folder: Path) -> tuple[Any, Any]:
    transformers.set_seed(cell.params["seed"])
    began = time.perf_counter()
    model, tokenizer = models.load(cell, stack, folder)
    metric(load_seconds=time.perf_counter() - began)
    metric(quantized_weights=sum(type(weight).__name__ == "Params4bit" for weight in model.parameters()))
    models.report_memory()
    return model, tokenizer


def _fit(cell: Cell, stack: Stack, model: Any, tokenizer: Any, scratch: Path) -> tuple[Probe, Scores, Scores]:
    """Train. Returns the fixed batch, with its scores before and after."""
    examples = training_examples(cell, tokenizer)
    probe = Probe(cell, tokenizer, examples)
    trainer = make_trainer(cell, stack, model, tokenizer, examples, scratch)
    expected = ExpectedLoss(model, tokenizer, examples) if cell.params.get("token_weights") else None
    before, weights = _score(model, probe), _weight_samples(model)
    metric(probe_loss=probe.loss(before, before))
    if cell.params.get("track_logprobs"):
        metric(tracked_logprob=mean_logprob(before))
    watch = Watch(LabelAudit(tokenizer, examples), partial(_after_step, cell, stack, model, tokenizer, probe))
    watch.train(trainer)
    trainer.optimizer.state.clear()
    if expected:
        expected.report(watch.first_step)
    after = _score(model, probe)
    changed = [name for name, sample in _weight_samples(model).items() if sample != weights.get(name)]
    metric(probe_loss=probe.loss(after, before), weights_changed=len(changed))
    models.report_memory()
    return probe, before, after


def _score(model: Any, probe: Probe) -> Scores:
    return [logprobs(model, tokens) for tokens in probe.sequences]


def _weight_samples(model: Any) -> dict[str, int]:
    """A hash of some hundred values of each trained tensor; a copy would double the memory of `method: full`."""
    flat = {name: weight.detach().flatten() for name, weight in model.named_parameters() if weight.requires_grad}
    return {name: hash(tuple(values[:: len(values) // 509 + 1].tolist())) for name, values in flat.items()}


def _after_step(cell: Cell, stack: Stack, model: Any, tokenizer: Any, probe: Probe, step: int) -> None:
    if cell.params.get("track_logprobs"):
        metric(tracked_logprob=mean_logprob(_score(model, probe)))
    every = cell.params.get("sample_every")
    if every and (step % every == 0 or step == cell.params["steps"]):
        if stack.name != "unsloth":  # Its `generate` changes the mode, and restores the one that it found.
            model.eval()
        (sample,) = complete(model, tokenizer, [probe.prompt], _SAMPLE_TOKENS, temperature=0)
        model.train()
        print(f"Sample after step {step}: {tokenizer.decode(sample)!a}")
        metric(sample_chars=len(tokenizer.decode(sample, skip_special_tokens=True).strip()), sample_tokens=len(sample))


def _save_reference(cell: Cell, probe: Probe, before: Scores, after: Scores) -> None:
    reference = {
        "sequences": [asdict(tokens) for tokens in probe.sequences],
        "before": before,
        "after": after,
        "quantized": cell.params["method"] == "qlora",
    }
    (output_folder() / REFERENCE).write_text(json.dumps(reference), encoding="utf-8")
