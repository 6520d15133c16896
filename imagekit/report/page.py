"""The report as one HTML page. It holds no script and asks for no other file."""

import math
from collections import Counter
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from imagekit import __version__
from imagekit.report import curves, sections, text
from imagekit.report.content import Report
from imagekit.report.rows import STATUSES, blockers, headline, identity, terms, urgent_first

MOST_CURVES = 24
_MOST_QUOTED = 40
_MOST_DETAILED = 300


def page(report: Report, most_curves: int = MOST_CURVES) -> str:
    verdict, rows = report.verdict, urgent_first(report.rows)
    measured = [row for row in rows if sections.has_curves(row)]
    troubled = [row for row in rows if sections.failed_attempt(row)]
    html = (
        _environment()
        .get_template("report.html.j2")
        .render(
            report=report,
            verdict=verdict,
            headline=headline(verdict),
            counts=Counter(row.status for row in rows),
            gpu_hours=sum(row.gpu_hours for row in rows),
            wasted=sum(row.wasted_hours for row in rows),
            blockers=blockers(verdict.images),
            blocking=[row for row in rows if row.blocks],
            grids={name: sections.grid(name, report.rows) for name in verdict.images},
            curves=[(row, sections.charts(row)) for row in measured[:most_curves]],
            undrawn=len(measured[most_curves:]),
            compared=any(row.baseline for row in measured[:most_curves]),
            failures=[sections.failure(row, report.results) for row in troubled[:_MOST_QUOTED]],
            unquoted=len(troubled[_MOST_QUOTED:]),
            rows=rows,
            detailed={row.id for row in rows[:_MOST_DETAILED]},
            anchors={row.id: f"c{number}" for number, row in enumerate(report.rows)},
        )
    )
    return text.printable(html)


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = [text.count, text.hours, text.one_line, text.size, text.web_address, identity, terms, sections.facts]
    environment.filters |= {function.__name__: function for function in filters} | {"reading": _reading}
    environment.globals |= {"plot": curves, "statuses": STATUSES, "version": __version__}
    return environment


def _reading(value: float | None) -> str:
    return "not finite" if value is None or not math.isfinite(value) else f"{value:.4g}"
