"""Gathering a report: the gate's verdict, the package changes and the layers."""

from collections.abc import Sequence
from contextlib import suppress

from imagekit.build.contents import read_contents
from imagekit.build.stores import notes_of, store_of
from imagekit.errors import Refused
from imagekit.matrix.model import Matrix
from imagekit.oci.image import Image
from imagekit.packages.lock import Lock
from imagekit.packages.lockfile import current_lock
from imagekit.packages.sets.locks import set_of_lock
from imagekit.packages.sets.model import PackageSet
from imagekit.release.judging import evaluate
from imagekit.release.verdict import ImageVerdict
from imagekit.report.content import Report
from imagekit.report.layers import layers_of
from imagekit.report.packages import Packages, packages_of


def gather(matrix: Matrix, names: Sequence[str], *, baseline: str | None = None) -> Report:
    verdict = evaluate(matrix, names, baseline=baseline)
    candidates = {name: image.candidate.image for name, image in verdict.images.items() if image.candidate}
    return Report(
        name=matrix.root.name,
        results=matrix.results,
        verdict=verdict,
        packages={name: _packages(matrix, name, image) for name, image in verdict.images.items()},
        layers={
            name: layers_of(name, candidates, image.baseline.image if image.baseline else None)
            for name, image in verdict.images.items()
        },
    )


def _packages(matrix: Matrix, name: str, judged: ImageVerdict) -> Packages:
    """Before a build, the lock alone already shows what will change."""
    now = None
    if judged.candidate:
        now = _package_set(matrix, judged.candidate.lock, judged.candidate.image, name)
    else:
        with suppress(Refused):
            lock = current_lock(matrix, name)
            now = set_of_lock(lock, name) if lock.versions else None
    before = judged.baseline
    return packages_of(now, _package_set(matrix, before.lock, before.image, before.tag) if before and now else None)


def _package_set(matrix: Matrix, lock: Lock | None, image: Image, label: str) -> PackageSet:
    """An adopted image's lock lists no package, so the image is asked."""
    if lock and lock.versions:
        return set_of_lock(lock, label)
    contents = read_contents(image, notes_of(store_of(matrix)))
    found = PackageSet.of_versions({name: package.version for name, package in contents.packages.items()}, label)
    found.python = contents.python.version if contents.python else None
    return found
