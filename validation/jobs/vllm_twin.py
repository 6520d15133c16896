"""The twin of a vLLM cell. A CUDA build cannot start an engine without a GPU, but it can say what it would refuse."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from vllm import ModelRegistry

from validation.jobs.cell import Cell, JobError, metric
from validation.jobs.sources import trained_inputs
from validation.jobs.twin_config import architectures, find_origin, original_config
from validation.jobs.vllm_arguments import engine_arguments, new_parser, parse_engine_arguments


def check(cell: Cell, scratch: Path) -> None:
    _check_architecture(cell)
    arguments = engine_arguments(cell, scratch, [trained.rank for trained in trained_inputs(cell) if trained.rank])
    if cell.kind == "serve":
        _parse_server_arguments(arguments)
    else:
        parse_engine_arguments(arguments)
    metric(arguments_parsed=1)


def _check_architecture(cell: Cell) -> None:
    _register_vllm_configs()
    names = architectures(original_config(cell, find_origin(cell).folder))
    known = set(names) & set(ModelRegistry.get_supported_archs())
    metric(architecture_known=int(bool(known)))
    if not known:
        raise JobError(f"Model architectures {names} are not supported for now: vLLM's registry lacks them.")


def _register_vllm_configs() -> None:
    """vLLM has config classes of its own for models that its transformers does not know."""
    from transformers import CONFIG_MAPPING

    own = getattr(importlib.import_module("vllm.transformers_utils.config"), "_CONFIG_REGISTRY", {})
    for name in own:
        if name not in CONFIG_MAPPING:
            CONFIG_MAPPING.register(name, own[name])


def _parse_server_arguments(arguments: list[str]) -> None:
    from vllm.entrypoints.openai import api_server, cli_args

    parsed: Any = cli_args.make_arg_parser(new_parser()).parse_args(arguments)
    cli_args.validate_parsed_serve_args(parsed)
    if parsed.tool_parser_plugin or getattr(parsed, "reasoning_parser_plugin", None):
        return
    if parsed.reasoning_parser:
        parsed.structured_outputs_config.reasoning_parser = parsed.reasoning_parser
    api_server.validate_api_server_args(parsed)
