"""A model's config, and the same architecture made small."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from validation.jobs import sources
from validation.jobs.cell import Cell, JobError, fact

_LAYERS = ("num_hidden_layers", "n_layer", "num_layers", "n_layers")
_WIDTHS = ("hidden_size", "n_embd", "d_model")
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")
_AT_MOST = {
    **dict.fromkeys((*_HEADS, "num_key_value_heads", "linear_num_key_heads", "linear_num_value_heads"), 2),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_dim", "ffn_hidden_size", "n_inner"), 128),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "shared_intermediate_size"), 64),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "q_lora_rank", "kv_lora_rank"), 32),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "experts_per_token"), 2),
    **dict.fromkeys(("first_k_dense_replace", "n_group", "topk_group", "depth"), 1),
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 8,
}


class Origin(NamedTuple):
    source: str
    """`hub`, `folder` or `arch`."""
    folder: Path | None
    """Where the model's config and tokenizer are."""


def find_origin(cell: Cell) -> Origin:
    try:
        folder = Path(cell.model.get("path") or sources.download(cell, sources.SMALL_FILES))
        (folder / "config.json").stat()
    except Exception as error:  # The hub's client raises whatever its HTTP library does.
        if not cell.model.get("arch"):
            advice = "Where the hub is out of reach, give the model an `arch:`"
            raise JobError(f"A twin needs the config of {cell.model['id']}. {advice}. {error}") from error
        print(f"The config of {cell.model['id']} is out of reach, so the twin is made from `arch:` alone.")
        origin = Origin("arch", None)
    else:
        sources.note_revision(cell, folder)
        origin = Origin("hub" if folder.parent.name == "snapshots" or cell.model.get("revision") else "folder", folder)
    fact(twin_source=origin.source)
    return origin


def original_config(cell: Cell, origin: Path | None) -> Any:
    if origin:
        trust = cell.params.get("trust_remote_code") is True
        return transformers.AutoConfig.from_pretrained(str(origin), trust_remote_code=trust)
    arch = cell.model["arch"]
    if arch not in transformers.CONFIG_MAPPING:
        raise JobError(
            f"The model has model type `{arch}` but Transformers does not recognize this architecture. "
            f"Check `arch:`, or raise transformers from {transformers.__version__}."
        )
    return transformers.AutoConfig.for_model(arch)


def architectures(config: Any) -> list[str]:
    """The model classes that a checkpoint with this config names."""
    tables = ["MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"]
    if hasattr(config, "vision_config"):
        tables.insert(0, "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES")
    known = [getattr(modeling_auto, table, {}).get(config.model_type) for table in tables]
    return list(config.architectures or [name for name in known if name][:1] or [config.model_type])


def shrink(config: Any, vocabulary: dict[str, Any]) -> Any:
    """`vocabulary` holds the settings that follow from a tokenizer of our own."""
    values = config.to_dict()
    values.pop("quantization_config", None)
    text = values.get("text_config") or values
    _shrink_part(text)
    for name, part in values.items():
        if name.endswith("_config") and isinstance(part, dict) and part is not text:
            _shrink_part(part)
            if "out_hidden_size" in part:
                part["out_hidden_size"] = text["hidden_size"]
    text.update(vocabulary)
    values.update({name: value for name, value in vocabulary.items() if name in values})
    return type(config).from_dict(values)


def _shrink_part(values: dict[str, Any]) -> None:
    """The size of a head stays, since the rotary embedding's settings depend on it."""
    width, heads, depth = (_first(values, names) for names in (_WIDTHS, _HEADS, _LAYERS))
    if width and heads:
        values[width] = 128 if values.get("head_dim") else values[width] // values[heads] * min(values[heads], 2)
    for name, limit in _AT_MOST.items():
        if isinstance(values.get(name), int):
            values[name] = min(values[name], limit)
    if depth:
        kinds = values.get("layer_types") or []
        count = min(values[depth], max([2, *(kinds.index(kind) + 1 for kind in kinds)]))
        for name, value in values.items():
            if isinstance(value, list) and len(value) == values[depth] and name != "eos_token_id":
                values[name] = value[:count]
        if own := values.get("per_layer_config"):
            values["per_layer_config"] = {layer: settings for layer, settings in own.items() if int(layer) < count}
        values[depth] = count


def _first(values: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if isinstance(values.get(name), int)), None)
