"""Small matrices as text, for tests that need no image."""

import pytest

from imagekit.errors import BadInput
from imagekit.matrix.load import load_matrix

IMAGE = "version: 1\nimages:\n  app:\n    base: debian:12\n"
"""Four lines. What follows may add keys to the image."""
JOB = IMAGE + "models:\n  tiny: {id: org/tiny}\njobs:\n  check:\n"
"""Eight lines. What follows holds the job's keys."""


def loaded(folder, text):
    (folder / "matrix.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_matrix(folder)


def refusal(folder, text):
    """The error's text, with the file's folder taken off."""
    with pytest.raises(BadInput) as caught:
        loaded(folder, text)
    return str(caught.value).replace(f"{folder}/", "")
