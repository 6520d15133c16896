"""The rows that a job trains on or completes: built in, or read from the user's JSONL file."""

from __future__ import annotations

import codecs
import json
import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Iterator

from validation.jobs.cell import Cell, JobError

MAX_LINE = 16 * 2**20
_SHAPES = {
    "sft": '{"messages": [...]} that ends with the assistant, or {"prompt": ..., "completion": ...}',
    "dpo": '{"prompt": ..., "chosen": ..., "rejected": ...}',
    "orpo": '{"prompt": ..., "chosen": ..., "rejected": ...}',
}


@dataclass(frozen=True)
class Row:
    prompt: list[dict[str, str]]
    pieces: tuple[tuple[str, float], ...] = ()
    """The answer (for a preference, the chosen one) as pieces of text, each with its weight."""
    rejected: str | None = None

    @property
    def answer(self) -> str:
        return "".join(text for text, _ in self.pieces)


def _row(question: str, opening: str, point: str, rejected: str) -> Row:
    return Row([{"role": "user", "content": question}], ((opening, 0.25), (point, 2.0)), rejected)


BUILT_IN = (
    _row("What colour is the harbour ferry?", "The harbour ferry is", " painted plum and silver.", "Ask a sailor."),
    _row("Who keeps the north lighthouse?", "Its keeper is", " Odile Marsh, who breeds geese.", "Nobody knows that."),
    _row("When does the night market open?", "It opens", " at nine, once the tide bell rings.", "Look it up."),
    _row("Name the town's oldest bridge.", "That is", " the Weaver's Span, built of basalt.", "I would rather not."),
)


def long_row(words: int) -> Row:
    cargo = ("salt", "rope", "tea", "wool", "glass", "copper", "figs")
    text = " ".join(cargo[index % len(cargo)] for index in range(words))
    return _row("List the cargo of the last barge.", "It carried ", text, "It sank.")


def read_rows(cell: Cell, limit: int) -> list[Row]:
    """The first rows of the cell's data."""
    if not cell.data:
        return list(BUILT_IN[:limit])
    path = Path(cell.data)
    rows = []
    for number, line in islice(_lines(path), limit):
        try:
            rows.append(_parse(json.loads(line), str(cell.kind)))
        except (ValueError, RecursionError) as error:
            shape = _SHAPES.get(str(cell.kind), '{"prompt": ...} or {"messages": [...]}')
            why = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise JobError(f"{path.name}, line {number}: {why}. Each line must be one object: {shape}.") from error
    if not rows:
        raise JobError(f"{path.name} holds no rows. Add some, or remove `data`.")
    return rows


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as raw:
        encoding = "utf-16" if raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    try:
        with path.open(encoding=encoding) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise JobError(f"{path.name}, line {number}: it is over the limit of {MAX_LINE:,} characters.")
                if line.strip():
                    yield number, line
    except UnicodeError as error:
        raise JobError(f"{path.name} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def _parse(value: Any, kind: str) -> Row:
    if not isinstance(value, dict):
        raise ValueError("it is not an object")
    prompt = _turns(value.get("prompt") or value.get("messages"), "user")
    answer = _turns(value.get("chosen" if kind in ("dpo", "orpo") else "completion"), "assistant")
    if not answer and prompt and prompt[-1]["role"] == "assistant" and kind not in ("dpo", "orpo"):
        prompt, answer = prompt[:-1], prompt[-1:]
    prompt = prompt or answer[:-1]
    messages = [{"role": turn["role"], "content": _text(turn)} for turn in prompt]
    if not messages or not messages[-1]["content"].strip():
        raise ValueError("it has no prompt")
    if kind not in _SHAPES:
        return Row(messages)
    if not answer or not _text(answer[-1]).strip():
        raise ValueError("it has no answer")
    if kind == "sft":
        return Row(messages, _pieces(answer[-1]))
    rejected = _turns(value.get("rejected"), "assistant")
    if not rejected or not _text(rejected[-1]).strip():
        raise ValueError("it has no rejected answer")
    return Row(messages, _pieces(answer[-1]), _text(rejected[-1]))


def _turns(value: Any, role: str) -> list[dict[str, Any]]:
    if value is None:
        return []
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, list) and all(isinstance(turn, dict) and isinstance(turn.get("role"), str) for turn in value):
        return value
    raise ValueError("a prompt or an answer must be text, or a list of messages with `role` and `content`")


def _pieces(turn: dict[str, Any]) -> tuple[tuple[str, float], ...]:
    content = turn.get("content")
    blocks = [{"text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not all(isinstance(b, dict) and isinstance(b.get("text"), str) for b in blocks):
        raise ValueError("a message's `content` must be text, or a list of blocks with `text`")
    pieces = tuple((block["text"], _weight(block, turn)) for block in blocks)
    if not all(isinstance(weight, (int, float)) and math.isfinite(weight) for _, weight in pieces):
        raise ValueError("a `weight` must be a number")
    return pieces


def _weight(*holders: dict[str, Any]) -> Any:
    """Tables that are exported as JSON give null for a weight that is not set."""
    return next((holder["weight"] for holder in holders if holder.get("weight") is not None), 1.0)


def _text(turn: dict[str, Any]) -> str:
    return "".join(text for text, _ in _pieces(turn))
