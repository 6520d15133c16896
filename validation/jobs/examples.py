"""Rows as tokens. The checks use these, so that they do not depend on how a trainer tokenises."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Sequence

from validation.jobs.cell import Cell, JobError
from validation.jobs.data import Row, long_row, read_rows

_LEAST_ANSWER = 8


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    start: int
    """Where the answer begins."""


@dataclass(frozen=True)
class Example:
    row: Row
    chosen: Tokens
    rejected: Tokens | None


def prompt_text(tokenizer: Any, row: Row) -> str:
    if tokenizer.chat_template:
        return str(tokenizer.apply_chat_template(row.prompt, tokenize=False, add_generation_prompt=True))
    return "".join(message["content"] + "\n" for message in row.prompt)


def whole_text(tokenizer: Any, row: Row, answer: str) -> str:
    if tokenizer.chat_template:
        return str(tokenizer.apply_chat_template([*row.prompt, *assistant(answer)], tokenize=False))
    return f"{prompt_text(tokenizer, row)}{answer}{tokenizer.eos_token}"


def assistant(answer: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": answer}]


def encode(tokenizer: Any, text: str) -> list[int]:
    """A chat template writes the special tokens itself."""
    return list(tokenizer(text, add_special_tokens=not tokenizer.chat_template)["input_ids"])


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    return next((index for index, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))


def _tokens(tokenizer: Any, row: Row, answer: str, limit: int) -> Tokens:
    ids = encode(tokenizer, whole_text(tokenizer, row, answer))
    start = shared_length(ids, encode(tokenizer, prompt_text(tokenizer, row)))
    return Tokens(ids[:limit], start)


def training_examples(cell: Cell, tokenizer: Any) -> list[Example]:
    """Just as many as the steps take, so that the trainer sees each one, however it shuffles."""
    params, limit = cell.params, cell.params["max_length"]
    count = params["steps"] * params["batch_size"] * params["grad_accum"]
    examples = [_example(cell, tokenizer, row) for row in read_rows(cell, count)]
    fitting = [example for example in examples if example.chosen.start + _LEAST_ANSWER <= limit]
    if not fitting:
        raise JobError(f"No prompt leaves room for an answer within {limit} tokens. Raise `max_length`.")
    if len(fitting) < len(examples):
        print(f"Left out {len(examples) - len(fitting)} rows whose prompts fill max_length.")
    chosen = list(islice(cycle(fitting), count))
    if not cell.data:
        chosen[-1] = _example(cell, tokenizer, long_row(limit))
    return chosen


def _example(cell: Cell, tokenizer: Any, row: Row) -> Example:
    limit = cell.params["max_length"]
    rejected = None if cell.kind == "sft" else _tokens(tokenizer, row, str(row.rejected), limit)
    return Example(row, _tokens(tokenizer, row, row.answer, limit), rejected)


def distinct(examples: list[Example]) -> list[Example]:
    return list({id(example): example for example in examples}.values())


def token_weights(tokenizer: Any, example: Example) -> list[float]:
    """A weight for each token: 0 in the prompt, its piece's in the answer, and 1 for the template's own."""
    text = whole_text(tokenizer, example.row, example.row.answer)
    offsets = tokenizer(text, add_special_tokens=not tokenizer.chat_template, return_offsets_mapping=True)
    answer = example.row.answer
    position = _answer_position(tokenizer, example.row) - (len(answer) - len(answer.lstrip()))
    by_character = {}
    for piece, weight in example.row.pieces:
        by_character.update(dict.fromkeys(range(position, position + len(piece)), weight))
        position += len(piece)
    weights = [by_character.get(end - 1, 1.0) for _, end in offsets["offset_mapping"]]
    return [0.0] * example.chosen.start + weights[example.chosen.start : len(example.chosen.ids)]


def _answer_position(tokenizer: Any, row: Row) -> int:
    text = whole_text(tokenizer, row, row.answer)
    position = text.find(row.answer.strip(), shared_length(text, whole_text(tokenizer, row, "\0")))
    if position < 0:
        raise JobError(f"The chat template rewrites the answer {row.answer[:60]!r}, so its tokens cannot be weighed.")
    return position
