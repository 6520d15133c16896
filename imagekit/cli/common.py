"""The options and the output that all commands share."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

if TYPE_CHECKING:
    from imagekit.matrix.model import Matrix

F = TypeVar("F", bound=Callable[..., Any])


def matrix_option(command: F) -> F:
    """Adds `-f`, passed as `matrix_path`."""
    return click.option(
        "-f",
        "--file",
        "matrix_path",
        type=click.Path(path_type=Path),
        default="matrix.yaml",
        envvar="IMAGEKIT_MATRIX",
        metavar="MATRIX",
        help="The matrix file.  [default: matrix.yaml]",
    )(command)


def json_option(command: F) -> F:
    """Adds `--json`, passed as `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")(command)


def images_argument(command: F) -> F:
    """Adds `[IMAGE]...`, passed as `images`."""
    return click.argument("images", nargs=-1, metavar="[IMAGE]...", shell_complete=complete_images)(command)


def load(path: Path) -> "Matrix":
    from imagekit.matrix.load import load_matrix  # Kept out of `--help`, which needs no pydantic.

    return load_matrix(path)


def finish(as_json: bool, document: Mapping[str, Any], text: str, exit_code: int = 0) -> NoReturn:
    """Print a command's result in the form that was asked for, and end."""
    if as_json:
        click.echo(json.dumps(document, indent=2, allow_nan=False))
    elif text:
        click.echo(text.rstrip("\n"))
    raise click.exceptions.Exit(exit_code)


def complete_images(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _complete(context, typed, lambda matrix: matrix.images)


def complete_cells(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _complete(context, typed, lambda matrix: matrix.cells)


def _complete(context: click.Context, typed: str, names: Callable[["Matrix"], Mapping[str, object]]) -> list[str]:
    from imagekit.errors import ImagekitError

    try:
        matrix = load(Path(context.params.get("matrix_path") or "matrix.yaml"))
    except ImagekitError:
        return []
    return [name for name in names(matrix) if name.startswith(typed)]
