"""Loading a model as a user of each framework would."""

from __future__ import annotations

import gc
import mmap
from pathlib import Path
from typing import Any

import torch
import transformers

from validation.jobs import mends
from validation.jobs.cell import GIB, Cell, metric
from validation.jobs.frameworks import Stack


def dtype_of(cell: Cell) -> Any:
    if cell.twin:
        return torch.float32
    if cell.params["dtype"] != "auto":
        return getattr(torch, cell.params["dtype"])
    if not cell.on_gpu:
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16


def auto_class(config: Any) -> Any:
    """A model with a vision tower is loaded whole, so that its adapter's names are those that a server expects."""
    if hasattr(config, "vision_config") and hasattr(transformers, "AutoModelForImageTextToText"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load(cell: Cell, stack: Stack, folder: Path, adapter: Path | None = None) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    if stack.name == "unsloth":
        model, tokenizer = _load_unsloth(cell, adapter or folder)
    else:
        model, tokenizer = _load_transformers(cell, folder)
        mends.mend_model(model, stack.mends)
        mends.mend_tokenizer(tokenizer, stack.mends)
        if adapter:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, str(adapter))
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


def _load_transformers(cell: Cell, folder: Path) -> tuple[Any, Any]:
    trust = {"trust_remote_code": cell.params["trust_remote_code"]}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    dtype = dtype_of(cell)
    if dtype == torch.float16 and cell.params.get("method") == "full":
        dtype = torch.float32  # The gradient scaler needs 32-bit weights.
    options = {"torch_dtype" if transformers.__version__.startswith("4.") else "dtype": dtype, **trust}
    if cell.on_gpu:
        options["device_map"] = "auto" if cell.gpus > 1 else {"": 0}
    if cell.params.get("attention") and not cell.twin:
        options["attn_implementation"] = cell.params["attention"]
    if cell.params.get("method") == "qlora":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
        )
    model = auto_class(config).from_pretrained(str(folder), **options)
    return model, transformers.AutoTokenizer.from_pretrained(str(folder), **trust)


def _load_unsloth(cell: Cell, folder: Path) -> tuple[Any, Any]:
    from unsloth import FastLanguageModel

    options = {"device_map": "balanced"} if cell.gpus > 1 else {}
    if cell.params.get("attention"):
        options["attn_implementation"] = cell.params["attention"]
    model, processor = FastLanguageModel.from_pretrained(
        str(folder),
        max_seq_length=cell.params["max_length"],
        dtype=dtype_of(cell),
        load_in_4bit=cell.params.get("method") == "qlora",
        full_finetuning=cell.params.get("method") == "full",
        use_gradient_checkpointing="unsloth" if checkpointing(cell) else False,
        trust_remote_code=cell.params["trust_remote_code"],
        **options,
    )
    tokenizer = getattr(processor, "tokenizer", processor)
    tokenizer.chat_template = tokenizer.chat_template or getattr(processor, "chat_template", None)
    return model, tokenizer


def checkpointing(cell: Cell) -> bool:
    asked = cell.params.get("gradient_checkpointing")
    return cell.gpus > 0 if asked is None else bool(asked)


def attention_of(model: Any) -> str | None:
    config = getattr(model.config, "text_config", None) or model.config
    return getattr(config, "_attn_implementation", None)


def release(model: Any) -> None:
    """Give the weights' memory back, whoever still refers to the model."""
    for parameter in model.parameters():
        parameter.grad = None
        parameter.data = parameter.data.new_empty(0)
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def report_memory() -> None:
    """Memory now and at its peak. For the fullest GPU: what torch took from the driver, and what held tensors."""
    metric(host_gib=int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / GIB)
    if torch.cuda.is_initialized():
        devices = range(torch.cuda.device_count())
        metric(
            vram_gib=max(map(torch.cuda.memory_reserved, devices)) / GIB,
            peak_vram_gib=max(map(torch.cuda.max_memory_reserved, devices)) / GIB,
            peak_allocated_gib=max(map(torch.cuda.max_memory_allocated, devices)) / GIB,
        )
