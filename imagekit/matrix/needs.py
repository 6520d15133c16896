"""`needs:`: which earlier cells each cell reads from."""

from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from imagekit.errors import suggest
from imagekit.matrix.model import Cell
from imagekit.matrix.source import Source


def with_needs(source: Source, cells: dict[str, Cell]) -> dict[str, Cell]:
    named: dict[str, dict[str | None, list[Cell]]] = {}
    linked = dict(cells)
    for cell in cells.values():
        needed: list[str] = []
        for index, pattern in enumerate(cell.job.needs):
            if pattern not in named:
                named[pattern] = _by_model(cells, pattern)
            keys = ("jobs", cell.job_name, "needs", index)
            if not named[pattern]:
                jobs = {other.job_name for other in cells.values()}
                raise source.error(keys, f"No job or cell matches '{pattern}'. {suggest(pattern, {*jobs, *cells})}")
            if not (found := _nearest(cell, named[pattern], whole_job="/" not in pattern)):
                raise source.error(keys, f"'{pattern}' has no cell with the model and sweep of {cell.id}. Add one.")
            needed += [other.id for other in found]
        if needed:
            linked[cell.id] = replace(cell, needs=tuple(dict.fromkeys(needed)))
    try:
        TopologicalSorter({cell.id: cell.needs for cell in linked.values()}).prepare()
    except CycleError as error:
        circle = error.args[1]
        message = f"Cells need each other in a circle: {' → '.join(circle)}. Remove one `needs`."
        raise source.error(("jobs", cells[circle[0]].job_name, "needs"), message) from error
    return linked


def _by_model(cells: dict[str, Cell], pattern: str) -> dict[str | None, list[Cell]]:
    found = defaultdict(list)
    for cell in cells.values():
        if pattern == cell.id or fnmatchcase(cell.id if "/" in pattern else cell.job_name, pattern):
            found[cell.model_name].append(cell)
    return dict(found)


def _nearest(cell: Cell, named: dict[str | None, list[Cell]], *, whole_job: bool) -> list[Cell]:
    """Of the named cells, those with this cell's model and sweep values; of a job's, those in its image if any are."""
    if cell.model_name and cell.model_name in named:
        found = named[cell.model_name] + named.get(None, [])
    elif cell.model_name and whole_job:
        found = named.get(None, [])
    else:
        found = [other for others in named.values() for other in others]
    found = [other for other in found if all(other.sweep.get(key, value) == value for key, value in cell.sweep.items())]
    at_home = {other.job_name for other in found if other.image == cell.image and whole_job}
    return [other for other in found if other.image == cell.image or other.job_name not in at_home]
