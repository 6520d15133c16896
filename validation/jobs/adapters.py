"""Giving a model its LoRA adapter, and measuring what the libraries made of the request."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from validation.jobs.cell import Cell, fact, metric
from validation.jobs.frameworks import Stack
from validation.jobs.models import checkpointing

_NOT_LANGUAGE = r"(.*\.)?(visual|vision_\w+|audio_\w+|multi_modal_projector)\..*"
_ROUTERS = {"gate", "router", "shared_expert_gate"}


def fused_experts(model: Any) -> list[str]:
    """The weights that hold all of a layer's experts in one tensor. `target_modules` cannot reach them."""
    return [name for name, weight in model.named_parameters() if weight.ndim == 3 and ".experts." in name]


def _projections(model: Any) -> list[str]:
    names = {
        name.rpartition(".")[2]
        for name, module in model.named_modules()
        if {"Linear", "Conv1D"} & {kind.__name__ for kind in type(module).__mro__}
        and re.search(r"\.\d+\.", name)
        and not re.fullmatch(_NOT_LANGUAGE, name)
    }
    return sorted(names - _ROUTERS)


def add_adapter(cell: Cell, stack: Stack, model: Any) -> Any:
    params = cell.params
    modules = params["target_modules"] or _projections(model)
    weights = params["target_parameters"]
    if weights is None:
        weights = sorted({re.split(r"\.\d+\.", name)[-1] for name in fused_experts(model)})
    options = {"r": params["lora_r"], "lora_alpha": params["lora_alpha"], "target_modules": modules}
    if weights:
        options["target_parameters"] = weights
    if stack.name == "unsloth":
        from unsloth import FastLanguageModel

        style = "unsloth" if checkpointing(cell) else False
        model = FastLanguageModel.get_peft_model(
            model, use_gradient_checkpointing=style, random_state=params["seed"], **options
        )
    else:
        model = _with_peft(cell, model, options)
    adapted = _adapted(model)
    unmatched = [target for target in (*modules, *weights) if not any(_names(target, name) for name in adapted)]
    metric(unmatched_targets=len(unmatched))
    if unmatched:
        print(f"These targets match nothing: {', '.join(unmatched)}")
    return model


def _with_peft(cell: Cell, model: Any, options: dict[str, Any]) -> Any:
    from peft import LoraConfig, get_peft_model

    if not cell.params["target_modules"] and hasattr(model.config, "vision_config"):
        options = {**options, "exclude_modules": _NOT_LANGUAGE}
    if checkpointing(cell):
        model.enable_input_require_grads()
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **options))


def _names(target: str, name: str) -> bool:
    return target == "all-linear" or name.endswith(f".{target}")


def _adapted(model: Any) -> dict[str, Any]:
    """Each module or bare weight that has an adapter, by its name in the base model, with PEFT's layer."""
    found = {}
    for name, module in model.named_modules():
        if hasattr(module, "lora_B"):
            weight = getattr(module, "parameter_name", None)
            found[name.replace(".base_layer", "") + (f".{weight}" if weight else "")] = module
    return found


def report_experts(model: Any, experts: list[str]) -> None:
    """B starts at zero, so an adapter whose B is not has been trained."""
    fact(fused_experts=bool(experts))
    if experts:
        trained = [name for name, layer in _adapted(model).items() if any(b.any() for b in layer.lora_B.parameters())]
        count = sum(any(_names(expert, name) for name in trained) for expert in experts)
        metric(expert_weights=len(experts), expert_weights_trained=count)


def report_saved(folder: Path) -> None:
    """The rank and alpha in the saved config, and the ranks of the saved tensors."""
    from safetensors import safe_open

    config = json.loads((folder / "adapter_config.json").read_text(encoding="utf-8"))
    with safe_open(str(folder / "adapter_model.safetensors"), "pt") as file:
        names = [name for name in list(file.keys()) if ".lora_A." in name and ".experts." not in name]
        ranks = {file.get_slice(name).get_shape()[0] for name in names}
    for rank in sorted({config["r"], *ranks}):
        metric(adapter_rank=rank)
    metric(adapter_alpha=config["lora_alpha"])
