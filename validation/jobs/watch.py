"""Watching a trainer from outside: what reaches the model, what the model builds, and what the optimiser is told."""

from __future__ import annotations

import time
from typing import Any, Callable

import torch
from transformers import PreTrainedModel, TrainerCallback

from validation.jobs.cell import fact, metric
from validation.jobs.labels import LabelAudit, Line, lines_of, sequences_of
from validation.jobs.models import attention_of, report_memory


class Watch(TrainerCallback):  # type: ignore[misc]
    def __init__(self, audit: LabelAudit, after_step: Callable[[int], None]) -> None:
        self.audit = audit
        self.after_step = after_step
        self.first_step: list[list[Line]] = []
        """The batches of the first step."""
        self._batch: dict[str, Any] | None = None
        self._seen: dict[str, Any] | None = None
        self._cache_built = self._ever_cached = self._checkpointed = False
        self._steps: list[tuple[int, float]] = []
        self._tokens, self._began = 0, 0.0

    def train(self, trainer: Any) -> None:
        model, compute_loss = trainer.model, trainer.compute_loss

        def watched(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            self._batch, self._seen, self._cache_built = dict(inputs), None, False
            loss = compute_loss(model, inputs, *args, **kwargs)
            self._report_batch(trainer.model, self._batch)
            self._batch = None
            return loss

        # TRL's fused loss and PEFT call inner models directly, so each one is watched.
        watched_models = [part for part in model.modules() if part is model or isinstance(part, PreTrainedModel)]
        hooks = [part.register_forward_hook(self._after_forward) for part in watched_models]
        hooks.append(model.register_forward_pre_hook(self._before_forward, with_kwargs=True))
        trainer.compute_loss = watched
        trainer.add_callback(self)
        trainer.train()
        for hook in hooks:
            hook.remove()
        self._report_run(model)

    def _before_forward(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._batch is not None and self._seen is None:
            self._seen = {**kwargs, "input_ids": args[0]} if args else dict(kwargs)

    def _after_forward(self, module: Any, args: Any, output: Any) -> None:
        cache = getattr(output, "past_key_values", None)
        layers = cache if isinstance(cache, (list, tuple)) else [cache]
        self._cache_built |= self._batch is not None and any(layer is not None for layer in layers)

    def _report_batch(self, model: Any, batch: dict[str, Any]) -> None:
        """Where the trainer applies the labels itself, they are taken from its batch."""
        seen = self._seen or batch
        lines = lines_of(seen if seen.get("labels") is not None else batch)
        self._tokens += self.audit.report(lines)
        if not self._steps:
            self.first_step.append(lines)
        reached = lines_of({**seen, "labels": seen["input_ids"]}) if "input_ids" in seen else lines
        longest = max(len(ids) for line in reached for ids, _ in sequences_of(line))
        metric(sequence_length=longest, kv_cache_built=int(self._cache_built))
        self._ever_cached |= self._cache_built
        self._checkpointed |= any(getattr(part, "gradient_checkpointing", False) for part in model.modules())

    def _report_run(self, model: Any) -> None:
        """The first step compiles kernels, so it is left out of the speed."""
        steps = self._steps[1:] or self._steps
        if steps:
            metric(tokens_per_second=sum(tokens for tokens, _ in steps) / sum(seconds for _, seconds in steps))
        fact(attention=attention_of(model), gradient_checkpointing=self._checkpointed, use_cache=self._ever_cached)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        metric(learning_rate=max(float(group["lr"]) for group in kwargs["optimizer"].param_groups))
        self._tokens, self._began = 0, time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._steps.append((self._tokens, time.perf_counter() - self._began))
        report_memory()
        self.after_step(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **kwargs: Any) -> None:
        if "loss" in logs:
            metric(**{name: float(logs[name]) for name in ("loss", "grad_norm") if logs.get(name) is not None})
