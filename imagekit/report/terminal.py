"""Tables for a terminal. Colour is added as ANSI codes, which `click.echo` drops where the output is no terminal."""

import os
import unicodedata
from collections.abc import Iterable, Sequence

from imagekit.report.text import one_line

_COLOURS = {"PASS": "32", "FAIL": "1;31", "WAIVED": "33", "UNKNOWN": "35"}
_WIDEST_PADDED = 60


def styled(text: str, code: str | None) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if code and text and not os.environ.get("NO_COLOR") else text


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns, one line for each row. A column without any value is left out."""
    lines = [list(header), *(["" if value is None else one_line(str(value)) for value in row] for row in rows)]
    for line in lines:
        line += [""] * (len(header) - len(line))
    kept = [n for n in range(len(header)) if len(lines) == 1 or any(line[n] for line in lines[1:])]
    widths = {n: min(max(_width(line[n]) for line in lines), _WIDEST_PADDED) for n in kept}

    def render(line: list[str]) -> str:
        padded = (styled(line[n], _COLOURS.get(line[n])) + " " * (widths[n] - _width(line[n])) for n in kept)
        return "  ".join(padded).rstrip()

    return "\n".join([styled(render(lines[0]), "1"), *map(render, lines[1:])])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
