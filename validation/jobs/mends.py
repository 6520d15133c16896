"""What Unsloth mends in TRL and transformers when it is imported, for the twins that must run without it.

A mend is made only if the source of the image's own Unsloth makes it too.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from functools import partial
from pathlib import Path
from typing import Any

# Name: the package and file that make the mend, and the words there that show it.
_SOURCES = {
    "trl-availability-flags": ("unsloth", "import_fixes.py", "def fix_trl_vllm_ascend"),
    "warnings-issued": ("unsloth", "models/rl.py", "model.warnings_issued = {}"),
    "chat-template-ids": ("unsloth_zoo", "dataset_utils.py", "return_dict=False"),
    "token-type-ids": ("unsloth_zoo", "dataset_utils.py", "_needs_token_type_ids"),
}


def made_by_unsloth() -> tuple[str, ...]:
    return tuple(name for name, source in _SOURCES.items() if _holds(*source))


def _holds(package: str, file: str, words: str) -> bool:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return False
    path = Path(spec.origin).parent / file
    return path.is_file() and words in path.read_text(encoding="utf-8")


def mend_trl(names: tuple[str, ...]) -> None:
    """TRL 0.24 takes transformers 5's `(False, None)` for "this package is installed"."""
    if "trl-availability-flags" in names:
        flags = importlib.import_module("trl.import_utils")
        for name, value in list(vars(flags).items()):
            if name.endswith("_available") and isinstance(value, tuple):
                setattr(flags, name, value[0])


def mend_tokenizer(tokenizer: Any, names: tuple[str, ...]) -> None:
    """TRL 0.24 takes the number of keys in transformers 5's answer for the prompt's length, and trains on the rest."""
    if "chat-template-ids" in names:
        tokenizer.apply_chat_template = partial(tokenizer.apply_chat_template, return_dict=False)


def mend_model(model: Any, names: tuple[str, ...]) -> None:
    if "warnings-issued" in names and not hasattr(model, "warnings_issued"):
        model.warnings_issued = {}
    if "token-type-ids" in names and hasattr(inspect.getmodule(model), "create_causal_mask_mapping"):
        model.base_model.register_forward_pre_hook(_all_text, with_kwargs=True)


def _all_text(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Gemma 3 will not train without token types, which a tokenizer does not give."""
    ids = kwargs.get("input_ids")
    if module.training and ids is not None and kwargs.get("token_type_ids") is None:
        kwargs["token_type_ids"] = ids.new_zeros(ids.shape)
    return args, kwargs
