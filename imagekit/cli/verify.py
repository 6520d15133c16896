"""`imagekit verify`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from imagekit.cli.common import finish, json_option, matrix_option
from imagekit.cli.optional_matrix import load_if_present
from imagekit.errors import BadInput

if TYPE_CHECKING:
    from imagekit.release.verification import Verification

_CLAIMS = {
    "tag": "imagekit put this image under this name",
    "candidate": "the image holds its candidate's layers and settings",
    "overlay": "the overlay is thin",
    "freeze": "the freeze is the candidate's and the record's",
    "lock": "the packages are the lock's",
    "sbom": "the SBOM lists the image's packages",
    "cells": "every cell passed on this candidate, or was waived",
}


@click.command("verify")
@click.argument("reference", metavar="REF")
@click.option("--plain-http", is_flag=True, help="Reach a registry that is not on loopback without TLS.")
@matrix_option
@json_option
def command(reference: str, plain_http: bool, matrix_path: Path, as_json: bool) -> None:
    """Check a release against the record that is attached to it. It needs no checkout and no engine.

    REF is REPOSITORY:TAG, REPOSITORY@DIGEST or oci:FOLDER:IMAGE:TAG; beside a matrix, also IMAGE:TAG or TAG.
    With --json, the whole record is printed too.
    """
    from imagekit.release.verification import verify
    from imagekit.workflows.naming import named_image, with_image_name

    matrix = None if "/" in reference else load_if_present(matrix_path)
    reference = with_image_name(reference, matrix) if matrix else reference
    if not set(reference) & set(":@/"):
        raise BadInput(f"'{reference}' names no release.", "Write IMAGE:TAG, or the reference that `promote` printed.")
    image = named_image(reference, matrix, plain_http)
    result = verify(image, image.tag)
    document = {"ref": image.ref, "digest": image.digest, **result.to_json()}
    finish(as_json, document, _text(image.ref, result), 0 if result.verified else 1)


def _text(ref: str, result: "Verification") -> str:
    from imagekit.report.terminal import table
    from imagekit.report.text import printable

    record = result.record
    rows = [
        (name, "FAIL" if problems else "PASS", detail)
        for name, problems in result.checks.items()
        for detail in problems[:10] or [_CLAIMS[name]]
    ]
    counts = Counter(str(cell.get("status")) for cell in record.cells.values())
    facts = [
        f"Release {record.tag} of {record.image}, promoted {record.promoted[:10]}: {record.digest}",
        "Cells: " + ", ".join(f"{number} {status}" for status, number in sorted(counts.items())),
        *([f"A patch of {record.patch_of}"] if record.patch_of else []),
        *(
            [f"Commit {record.git.get('commit')}{', with changes' * bool(record.git.get('dirty'))}"]
            if record.git
            else []
        ),
        *(
            f"Waiver {w.get('cell')}, until {w.get('until')}: {w.get('reason')}"
            for w in record.waivers
            if w.get("state") == "used"
        ),
        *(f"Flaky: {name}" for name, cell in record.cells.items() if cell.get("flaky")),
    ]
    last = f"{ref} is verified." if result.verified else f"{ref} does not agree with its record."
    return "\n\n".join([printable("\n".join(facts)), table(["CHECK", "RESULT", "DETAIL"], rows), last])
