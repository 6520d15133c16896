"""A twin: a tiny, randomly initialised model of the same architecture, saved as any checkpoint is."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from validation.jobs.cell import Cell, JobError, fact, metric
from validation.jobs.data import BUILT_IN, long_row
from validation.jobs.models import auto_class
from validation.jobs.twin_config import find_origin, original_config, shrink

MAX_WEIGHTS = 300_000_000
_MADE_FOR = "twin.json"
_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def find_or_make(cell: Cell, output: Path) -> Path:
    """An earlier cell's adapter fits only that cell's twin, so its twin of the same model is used again."""
    for earlier in cell.inputs.values():
        note = Path(earlier) / "twin" / _MADE_FOR
        if note.is_file() and (made := json.loads(note.read_text(encoding="utf-8")))["id"] == cell.model["id"]:
            fact(twin_source=made["source"])
            return note.parent
    folder = output / "twin"
    source = _make(cell, folder)
    (folder / _MADE_FOR).write_text(json.dumps({"id": cell.model["id"], "source": source}), encoding="utf-8")
    return folder


def _make(cell: Cell, folder: Path) -> str:
    origin = find_origin(cell)
    config = original_config(cell, origin.folder)
    trust = {"trust_remote_code": cell.params.get("trust_remote_code") is True}
    if origin.folder:
        tokenizer, vocabulary = transformers.AutoTokenizer.from_pretrained(str(origin.folder), **trust), {}
    else:
        tokenizer = own_tokenizer()
        vocabulary = vocabulary_of(tokenizer)
    config = shrink(config, vocabulary)
    with torch.device("meta"):
        size = auto_class(config).from_config(config, **trust).num_parameters()
    if size > MAX_WEIGHTS:
        raise JobError(f"A twin of `{config.model_type}` would hold {size:,} weights. Run the real cell instead.")
    torch.manual_seed(0)
    auto_class(config).from_config(config, **trust).float().save_pretrained(str(folder))
    tokenizer.save_pretrained(str(folder))
    metric(twin_weights=size)
    return origin.source


def own_tokenizer() -> Any:
    """Byte-level, so that it spells any text, and with a chat template."""
    rows = [*BUILT_IN, long_row(20)]
    texts = [f"user\n{row.prompt[0]['content']} assistant\n{row.answer} {row.rejected}" for row in rows]
    pairs = ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    pairs.train_from_iterator(texts, vocab_size=512, min_frequency=1, special_tokens=special, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer,
        pad_token=special[0],
        bos_token=special[1],
        eos_token=special[2],
        model_input_names=["input_ids", "attention_mask"],
    )
    tokenizer.chat_template = _TEMPLATE
    return tokenizer


def vocabulary_of(tokenizer: Any) -> dict[str, Any]:
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    return {"vocab_size": len(tokenizer), **ids}
