"""The public Python API. Every other module is internal; the commands' `--json` output is the interface for scripts."""

from imagekit.cli.main import run
from imagekit.errors import BadInput, ImagekitError, Refused, Trouble
from imagekit.matrix.load import load_matrix

__all__ = ["BadInput", "ImagekitError", "Refused", "Trouble", "load_matrix", "run"]
