"""vLLM's command line for a cell. The engine, the server and the twin all start from it."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from validation.jobs.cell import Cell

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def engine_arguments(cell: Cell, folder: Path, ranks: list[int]) -> list[str]:
    params = cell.params
    dtype = "float32" if params["dtype"] == "auto" and not cell.gpus else params["dtype"]
    arguments = [f"--model={folder}", f"--dtype={dtype}", f"--seed={params['seed']}"]
    arguments.append(f"--max-model-len={params['max_length']}")
    arguments.append(f"--tensor-parallel-size={params['tensor_parallel'] or cell.gpus or 1}")
    if cell.gpus:
        arguments.append(f"--gpu-memory-utilization={params['gpu_memory_utilization']}")
    if params["enforce_eager"] or (params["enforce_eager"] is None and not cell.gpus):
        arguments.append("--enforce-eager")
    if params["trust_remote_code"]:
        arguments.append("--trust-remote-code")
    if ranks:
        rank = next((allowed for allowed in _RANKS if allowed >= max(ranks)), max(ranks))
        arguments += ["--enable-lora", f"--max-lora-rank={rank}"]
    if params.get("tool_call_parser"):
        arguments += ["--enable-auto-tool-choice", f"--tool-call-parser={params['tool_call_parser']}"]
    if params.get("reasoning_parser"):
        arguments.append(f"--reasoning-parser={params['reasoning_parser']}")
    return [*arguments, *params["extra_args"]]


def new_parser() -> Any:
    try:
        utilities = importlib.import_module("vllm.utils.argparse_utils")
    except ModuleNotFoundError:
        utilities = importlib.import_module("vllm.utils")
    return utilities.FlexibleArgumentParser(prog="vllm")


def parse_engine_arguments(arguments: list[str]) -> Any:
    from vllm import EngineArgs

    return EngineArgs.from_cli_args(EngineArgs.add_cli_args(new_parser()).parse_args(arguments))


def kv_cache_tokens(cache_config: dict[str, Any]) -> int:
    """The cache's capacity, from its settings as values or as text; 0 if they do not tell."""
    numbers = {name: int(value) for name, value in cache_config.items() if str(value).isdigit()}
    return numbers.get("kv_cache_size_tokens") or numbers.get("num_gpu_blocks", 0) * numbers.get("block_size", 0)
