"""Which tokens of a batch are trained on. Prompt and answer are found by their text, not by the trainer's masks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

from validation.jobs.cell import metric
from validation.jobs.examples import Example, distinct, shared_length

IGNORED = -100


@dataclass(frozen=True)
class Line:
    """One row of a batch."""

    ids: list[int]
    labels: list[int]
    mask: list[int]
    positions: list[int] | None = None


def lines_of(batch: dict[str, Any]) -> list[Line]:
    """A batch in any of the layouts that trainers use."""
    rows = {name: value.tolist() for name, value in batch.items() if getattr(value, "ndim", 0) == 2}
    if "input_ids" in rows:
        ids = rows["input_ids"]
        labels = rows.get("labels") or list(map(_masked, ids, rows["completion_mask"]))
        mask = rows.get("attention_mask") or [[1] * len(row) for row in ids]
        positions: list[Any] = rows.get("position_ids") or [None] * len(ids)
        return list(map(Line, ids, labels, mask, positions))
    return [line for side in ("chosen", "rejected") for line in _pair_lines(rows, side)]


def _pair_lines(rows: dict[str, Any], side: str) -> Iterator[Line]:
    for index, (ids, mask) in enumerate(zip(rows[f"{side}_input_ids"], rows[f"{side}_attention_mask"])):
        if f"{side}_labels" in rows:
            yield Line(ids, rows[f"{side}_labels"][index], mask)
        else:
            prompt, prompt_mask = rows["prompt_input_ids"][index], rows["prompt_attention_mask"][index]
            yield Line(prompt + ids, [IGNORED] * len(prompt) + _masked(ids, mask), prompt_mask + mask)


def _masked(ids: list[int], keep: list[int]) -> list[int]:
    return [token if kept else IGNORED for token, kept in zip(ids, keep)]


def sequences_of(line: Line) -> list[tuple[list[int], list[int]]]:
    """Ids and labels without the padding. A row without padding may hold several sequences, end to end."""
    found: list[tuple[list[int], list[int]]] = []
    for index, kept in enumerate(line.mask):
        if kept:
            if not found or (line.positions and line.positions[index] == 0):
                found.append(([], []))
            found[-1][0].append(line.ids[index])
            found[-1][1].append(line.labels[index])
    return found


class LabelAudit:
    def __init__(self, tokenizer: Any, examples: list[Example]) -> None:
        self.tokenizer = tokenizer
        self.texts = [
            (self._spelling(example.row.prompt[-1]["content"]), self._spelling(answer))
            for example in distinct(examples)
            for answer in (example.row.answer, example.row.rejected)
            if answer
        ]

    def report(self, lines: list[Line]) -> int:
        """Report on one batch. Returns its number of tokens."""
        padding = sum(label != IGNORED for line in lines for label, kept in zip(line.labels, line.mask) if not kept)
        prompt, shares, tokens = 0, [], 0
        for ids, labels in (sequence for line in lines for sequence in sequences_of(line)):
            if set(ids) == {self.tokenizer.pad_token_id}:
                padding += sum(label != IGNORED for label in labels)
                continue
            prompt_end, answer = self._locate(ids)
            prompt += sum(label != IGNORED for label in labels[:prompt_end])
            shares.append(sum(labels[index] == ids[index] for index in answer) / (len(answer) or 1))
            tokens += len(ids)
        metric(prompt_labels=prompt, padding_labels=padding, answer_kept=min(shares, default=0))
        return tokens

    def _locate(self, ids: list[int]) -> tuple[int, range]:
        """Where the prompt ends, and the tokens of the answer with the one that ends it. A cut answer counts."""
        text = self._decode(ids).rstrip("\ufffd")
        spans = [span for prompt, answer in self.texts if (span := _span(text, prompt, answer))]
        if not spans:
            return 0, range(0)
        prompt_end, start, end = max(spans, key=lambda span: (span[2] - span[1], span[0]))
        last = self._tokens_for(ids, end)
        return self._tokens_for(ids, prompt_end), range(self._tokens_for(ids, start + 1) - 1, min(last + 1, len(ids)))

    def _tokens_for(self, ids: list[int], characters: int) -> int:
        """The fewest tokens that spell so many characters."""
        low, high = 0, len(ids)
        while low < high:
            middle = (low + high) // 2
            if len(self._decode(ids[:middle])) < characters:
                low = middle + 1
            else:
                high = middle
        return low

    def _spelling(self, text: str) -> str:
        return self._decode(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _decode(self, ids: list[int]) -> str:
        return "".join(self.tokenizer.decode(ids, skip_special_tokens=True).split())


def _span(text: str, prompt: str, answer: str) -> tuple[int, int, int] | None:
    """The end of the prompt, and the start and end of the answer, or of as much of it as ends the text."""
    if prompt not in text or not answer:
        return None
    earliest = text.find(prompt) + len(prompt)
    start = text.rfind(answer, earliest)
    if start < 0:
        start = next((at for at in range(earliest, len(text)) if answer.startswith(text[at:])), -1)
    if start < 0:
        return None
    return text.rfind(prompt, 0, start) + len(prompt), start, start + shared_length(text[start:], answer)
