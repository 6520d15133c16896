"""Markdown."""

import re
from collections.abc import Iterable, Sequence

from imagekit.report.text import one_line

_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def escape(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", one_line(text))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
