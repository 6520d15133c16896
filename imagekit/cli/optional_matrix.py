"""For commands that can do without a matrix."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from imagekit import events
from imagekit.cli.common import load
from imagekit.errors import BadInput

if TYPE_CHECKING:
    from imagekit.matrix.model import Matrix


def load_if_present(path: Path) -> "Matrix | None":
    """A matrix that the user named must load. One that merely lies in the folder need not."""
    if click.get_current_context().get_parameter_source("matrix_path") is not ParameterSource.DEFAULT:
        return load(path)
    try:
        return load(path) if path.is_file() else None
    except BadInput as error:
        events.warn(f"Going on without {path}, which does not load: {error.message}")
        return None
