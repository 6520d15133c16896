"""Setting up a trainer as its documentation says, in the words of whichever release is installed."""

from __future__ import annotations

import importlib
import inspect
from pathlib import Path
from typing import Any

import torch

from validation.jobs import mends, plain_trainer
from validation.jobs.cell import Cell, metric
from validation.jobs.examples import Example, assistant, prompt_text
from validation.jobs.frameworks import Stack
from validation.jobs.models import checkpointing, dtype_of


def make_trainer(cell: Cell, stack: Stack, model: Any, tokenizer: Any, examples: list[Example], scratch: Path) -> Any:
    arguments = _arguments(cell, scratch)
    metric(longest_example=_longest(cell, examples))
    if stack.name == "transformers" or cell.params.get("token_weights"):
        metric(max_length=cell.params["max_length"])
        return plain_trainer.make(cell, model, tokenizer, examples, {**arguments, **cell.params["trainer_args"]})
    from datasets import Dataset

    mends.mend_trl(stack.mends)
    trainer_class, config_class = _classes(str(cell.kind))
    arguments.update(_trl_arguments(cell, config_class, examples))
    accepted = inspect.signature(trainer_class.__init__).parameters
    if cell.kind == "dpo":
        trainer_class = _text_only(trainer_class)
    trainer = trainer_class(
        model=model,
        args=config_class(**{**arguments, **cell.params["trainer_args"]}),
        train_dataset=Dataset.from_list([_record(cell, tokenizer, example) for example in examples]),
        **{
            "tokenizer"
            if "tokenizer" in accepted and "processing_class" not in accepted
            else "processing_class": tokenizer
        },
    )
    metric(max_length=getattr(trainer.args, "max_length", None) or getattr(trainer.args, "max_seq_length", None) or 0)
    return trainer


def _arguments(cell: Cell, scratch: Path) -> dict[str, Any]:
    params, dtype = cell.params, dtype_of(cell)
    return {
        "output_dir": str(scratch / "trainer"),
        "max_steps": params["steps"],
        "per_device_train_batch_size": params["batch_size"],
        "gradient_accumulation_steps": params["grad_accum"],
        "learning_rate": params["lr"],
        "lr_scheduler_type": "constant",
        "weight_decay": 0.0,  # With decay, weights change even where no gradient reaches them.
        "seed": params["seed"],
        "gradient_checkpointing": checkpointing(cell),
        "use_cpu": not cell.on_gpu,
        "bf16": cell.on_gpu and dtype == torch.bfloat16,
        "fp16": cell.on_gpu and dtype == torch.float16,
        "dataloader_pin_memory": cell.on_gpu,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,  # By default, the log shows an earlier loss in place of a NaN.
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _classes(kind: str) -> tuple[Any, Any]:
    module = importlib.import_module("trl")
    if kind == "orpo" and "ORPOTrainer" not in dir(module):
        module = importlib.import_module("trl.experimental.orpo")
    return getattr(module, f"{kind.upper()}Trainer"), getattr(module, f"{kind.upper()}Config")


def _trl_arguments(cell: Cell, config_class: Any, examples: list[Example]) -> dict[str, Any]:
    known = inspect.signature(config_class).parameters
    arguments = {"max_length" if "max_length" in known else "max_seq_length": cell.params["max_length"]}
    if cell.kind == "sft":
        optional: dict[str, Any] = {"completion_only_loss": True}
    else:
        arguments["beta"] = cell.params["beta"]
        optional = {"max_prompt_length": _prompt_room(examples)}
        if cell.kind == "dpo":
            optional["truncation_mode"] = "keep_start"
    return {**arguments, **{name: value for name, value in optional.items() if name in known}}


def _prompt_room(examples: list[Example]) -> int:
    """Trainers split prompt and answer a few tokens apart from where we do."""
    return max(example.chosen.start for example in examples) + 4


def _longest(cell: Cell, examples: list[Example]) -> int:
    """The length that some sequence must reach. ORPO in TRL 0.24 cuts each answer to fit after the longest prompt."""
    room = cell.params["max_length"] - (_prompt_room(examples) if cell.kind == "orpo" else 0)
    return int(max(min(len(example.chosen.ids), example.chosen.start + room) for example in examples)) - 2


def _text_only(trainer_class: Any) -> Any:
    """TRL 0.24 takes every model with a vision tower for a vision task, and then demands images and a processor."""
    ignored = property(lambda self: False, lambda self, value: None)
    return type(trainer_class.__name__, (trainer_class,), {"is_vision_model": ignored})


def _record(cell: Cell, tokenizer: Any, example: Example) -> dict[str, Any]:
    row = example.row
    answers = {"completion": row.answer} if cell.kind == "sft" else {"chosen": row.answer, "rejected": row.rejected}
    if not tokenizer.chat_template:
        return {"prompt": prompt_text(tokenizer, row), **answers}
    return {"prompt": row.prompt, **{name: assistant(str(answer)) for name, answer in answers.items()}}
