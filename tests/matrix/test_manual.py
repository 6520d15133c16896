"""docs/matrix.md keeps up with the schema."""

import re

import pytest

from imagekit.matrix.document import Document
from imagekit.matrix.images import Dockerfile, ForeignLock, Image, Index, Overlay, SourceBuild
from imagekit.matrix.jobs import Gpu, Job, Limits, Model, ModelSettings, Waiver
from tests.support.project import REPO

PARTS = [Dockerfile, ForeignLock, Index, Overlay, SourceBuild, Gpu, Limits, ModelSettings]


@pytest.mark.parametrize("section", [Document, Image, Model, Job, Waiver, *PARTS])
def test_every_key_is_in_the_manual_and_described_for_editors(section):
    tables = "\n".join(re.findall(r"^\|.*", (REPO / "docs/matrix.md").read_text(), re.MULTILINE))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", tables))))
    properties = section.model_json_schema()["properties"]
    assert set(properties) <= documented
    assert all(about.get("description") for about in properties.values())
