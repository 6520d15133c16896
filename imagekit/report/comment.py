"""The report as Markdown for a pull request."""

from imagekit.report.content import Report
from imagekit.report.markdown import Block, escape, table, table_row
from imagekit.report.packages import Packages, Version
from imagekit.report.summary import COMMENT_LIMIT, summary
from imagekit.report.text import count


def comment(report: Report) -> str:
    return summary(
        report.verdict,
        report.rows,
        limit=COMMENT_LIMIT,
        components=[_components(name, packages) for name, packages in report.packages.items()],
        changes=[_changes(name, packages) for name, packages in report.packages.items()],
    )


def _components(name: str, packages: Packages) -> Block:
    head = f"### {escape(name)}\n\n{escape(packages.summary[:1].upper() + packages.summary[1:], 300)}.\n\n"
    lines = [table_row(_versions(version)) for version in packages.components]
    return Block(head + table(["Component", "BASE", "CANDIDATE", "Change"], []), lines, "component")


def _changes(name: str, packages: Packages) -> Block:
    head = f"<details><summary>{count(len(packages.changes), 'changed package')} in {name}</summary>\n\n"
    lines = [table_row([*_versions(item), escape(", ".join(item.via), 100)]) for item in packages.changes]
    columns = table(["Package", "BASE", "CANDIDATE", "Change", "Needed by"], [])
    return Block(head + columns, lines, "changed package", "</details>")


def _versions(version: Version) -> list[str]:
    base, candidate = (escape(text or "", 100) for text in (version.base, version.candidate))
    return [
        escape(version.name),
        base,
        f"**{candidate}**" if version.change and candidate else candidate,
        version.change,
    ]
