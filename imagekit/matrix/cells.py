"""Expanding jobs into cells."""

import itertools
import json
import math
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ValidationError

from imagekit.errors import suggest
from imagekit.matrix import kinds
from imagekit.matrix.document import Document
from imagekit.matrix.expressions import parse_check
from imagekit.matrix.jobs import Job, ModelSettings
from imagekit.matrix.model import Cell
from imagekit.matrix.needs import with_needs
from imagekit.matrix.problems import describe
from imagekit.matrix.source import KeyPath, Source
from imagekit.matrix.values import as_text

MAX_CELLS = 10_000

Settings = list[tuple[KeyPath, Job | ModelSettings]]
"""A job and what a model changes about it, each with its place in the file. Later ones win."""


def expand(source: Source, document: Document) -> dict[str, Cell]:
    _check_models(source, document)
    targets = []
    total = 0
    for name, job in document.jobs.items():
        for model in _model_names(source, document, name):
            settings = _settings(document, name, model)
            for image in _image_names(source, document, name, model, settings):
                targets.append((image, name, model, settings))
                total += math.prod(len(values) for values in job.sweep.values())
            if total > MAX_CELLS:
                advice = "Narrow its models or sweep, or split the matrix."
                raise source.error(("jobs", name), f"This job passes the limit of {MAX_CELLS:,} cells. {advice}")
    cells: dict[str, Cell] = {}
    for target in targets:
        for cell in _cells(source, document, *target):
            if cell.id in cells:
                raise source.error(("jobs", cell.job_name, "sweep"), f"{cell.id} comes twice. Remove the repeat.")
            cells[cell.id] = cell
    return with_needs(source, cells)


def _check_models(source: Source, document: Document) -> None:
    for name, model in document.models.items():
        if model.image:
            _matches(source, ("models", name, "image"), model.image, document.images, "image")
        for pattern, settings in model.jobs.items():
            _matches(source, ("models", name, "jobs", pattern), pattern, document.jobs, "job")
            if settings.image:
                _matches(source, ("models", name, "jobs", pattern, "image"), settings.image, document.images, "image")


def _matches(source: Source, keys: KeyPath, pattern: str, names: dict[str, Any], what: str) -> list[str]:
    if found := [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]:
        return found
    raise source.error(keys, f"No {what} matches '{pattern}'. {suggest(pattern, names)}")


def _model_names(source: Source, document: Document, job: str) -> list[str | None]:
    names = [
        name
        for index, pattern in enumerate(document.jobs[job].models)
        for name in _matches(source, ("jobs", job, "models", index), pattern, document.models, "model")
    ]
    return [*dict.fromkeys(names)] or [None]


def _settings(document: Document, job: str, model: str | None) -> Settings:
    settings: Settings = [(("jobs", job), document.jobs[job])]
    for pattern, own in document.models[model].jobs.items() if model else ():
        if fnmatchcase(job, pattern):
            settings.append((("models", str(model), "jobs", pattern), own))
    return settings


def _image_names(source: Source, document: Document, job: str, model: str | None, settings: Settings) -> list[str]:
    patterns = document.jobs[job].image
    if not patterns and len(document.images) > 1:
        raise source.error(("jobs", job), f"Say which image it runs in, as in `image: {next(iter(document.images))}`.")
    names = [
        name
        for index, pattern in enumerate(patterns or ["*"])
        for name in _matches(source, ("jobs", job, "image", index), pattern, document.images, "image")
    ]
    if chosen := [own.image for _, own in settings if isinstance(own, ModelSettings) and own.image]:
        return chosen[-1:]
    if model and (needed := document.models[model].image):
        family = [needed]
        while parent := document.images[family[-1]].extends:
            family.append(parent)
        names = [needed if name in family or len(family) == 1 else name for name in names]
    return list(dict.fromkeys(names))


def _cells(
    source: Source, document: Document, image: str, name: str, model: str | None, settings: Settings
) -> Iterator[Cell]:
    job = document.jobs[name]
    _check_checks(source, job, settings)
    owns = [own for _, own in settings]
    params = {key: value for own in owns for key, value in own.params.items()}
    for suffix, sweep in _combinations(source, name, job):
        yield Cell(
            id="/".join([image, name, model] if model else [image, name]) + suffix,
            image=image,
            job_name=name,
            job=job,
            model_name=model,
            model=document.models[model] if model else None,
            sweep=sweep,
            params=_checked_params(source, job, params | sweep, settings),
            env={key: value for own in owns for key, value in own.env.items()},
            gpus=[own.gpus for own in owns if own.gpus is not None][-1],
            gpu=next((own.gpu for own in reversed(owns) if own.gpu), None),
            timeout=[own.timeout for own in owns if own.timeout][-1],
            checks=tuple(check for own in owns for check in own.checks),
            skip_checks={key: value for own in owns for key, value in own.skip_checks.items()},
        )


def _combinations(source: Source, name: str, job: Job) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each sweep combination, with the suffix that names it by its values as they were typed."""
    axes = [
        [
            (f"{key}={_label(typed)}", value)
            for typed, value in zip(source.data["jobs"][name]["sweep"][key], values, strict=True)
        ]
        for key, values in job.sweep.items()
    ]
    for choice in itertools.product(*axes):
        labels = ",".join(label for label, _ in choice)
        yield (f"@{labels}" if labels else ""), dict(zip(job.sweep, (value for _, value in choice), strict=True))


def _label(value: Any) -> str:
    text = as_text(value)
    return text if isinstance(text, str) and text.isprintable() else json.dumps(value, separators=(",", ":"))


def _check_checks(source: Source, job: Job, settings: Settings) -> None:
    known = kinds.check_names(job.kind) if job.kind else set()
    for keys, own in settings:
        for index, text in enumerate(own.checks):
            with source.at((*keys, "checks", index)):
                parse_check(text)
        for name in own.skip_checks:
            if name not in known:
                raise source.error((*keys, "skip_checks", name), f"No such built-in check. {suggest(name, known)}")


def _checked_params(source: Source, job: Job, params: dict[str, Any], settings: Settings) -> dict[str, Any]:
    if not job.kind:
        return params
    try:
        return kinds.check_params(job.kind, params)
    except ValidationError as error:
        detail = error.errors(include_url=False)[0]
        name = detail["loc"][:1]
        keys = next((keys for keys, own in reversed(settings) if set(name) & set(own.params)), settings[0][0])
        place = (*settings[0][0], "sweep") if set(name) & set(job.sweep) else (*keys, "with")
        raise source.error((*place, *name), describe(detail, set(kinds.param_names(job.kind)))) from error
