"""One attempt at an image's pins: what is already settled, what uv solves, and the file chosen for each."""

import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagekit.matrix.model import Matrix
from imagekit.packages.addresses import as_url, portable, same_place
from imagekit.packages.entries import Entry
from imagekit.packages.fetch import Fetcher
from imagekit.packages.foreign import foreign_packages
from imagekit.packages.holding import Hold, solve_holding
from imagekit.packages.inherit import comparable, kept_packages, metadata_of, write_stand_ins
from imagekit.packages.lock import Pin, Target
from imagekit.packages.pinning import Pinner
from imagekit.packages.places import Places, bundled_pip
from imagekit.packages.problem import keeping_commits, problem_of
from imagekit.packages.solver import Choice, Metadata, Problem, Solver, reachable
from imagekit.packages.uv import Conflict, default_index


@dataclass(frozen=True)
class Earlier:
    """What the lock before this one means for it."""

    pins: Mapping[str, Pin]
    """The pins to keep where possible."""
    leading: frozenset[str]
    """The packages to upgrade."""
    indexes_changed: bool
    target_changed: bool


class Resolution:
    def __init__(
        self,
        matrix: Matrix,
        name: str,
        target: Target,
        earlier: Earlier,
        fetcher: Fetcher,
        places: Places,
        folder: Path,
    ) -> None:
        self._matrix, self._name, self._image = matrix, name, matrix.images[name]
        self._target, self._earlier, self._fetcher, self._folder = target, earlier, fetcher, folder
        self._kept = kept_packages(self._image, target)
        self._asked = problem_of(matrix, name, target, places, self._kept)
        self._pinner = Pinner(
            matrix, name, target, fetcher, folder, lambda path: Solver(self._asked, folder).version_of_tree(path)
        )

    def run(self) -> tuple[dict[str, Pin], dict[str, str]]:
        """The pins, and the versions of the base's packages that stay."""
        settled = self._foreign_pins()
        problem = self._problem(settled)
        try:
            solver, choices = self._solve(problem)
        except Conflict as conflict:
            if "pip was not found" not in conflict.message or not (wheel := bundled_pip()):
                raise
            shutil.copy(wheel, self._folder / "stand-ins")
            solver, choices = self._solve(problem)
        inherited = {key: self._kept[key].version for key in choices if self._is_inherited(key, choices[key].version)}
        pins = self._pins(solver, {key: choices[key] for key in choices if key not in {*inherited, *settled}}, choices)
        pins |= {key: pin for key, pin in settled.items() if key not in inherited or pin.source}
        return dict(sorted(pins.items())), {key: inherited[key] for key in sorted(inherited) if key not in pins}

    def _foreign_pins(self) -> dict[str, Pin]:
        if self._image.lock is None:
            return {}
        packages = foreign_packages(self._matrix, self._name, self._target)
        pinner = replace(self._pinner, folder=self._matrix.resolve(self._image.lock.path).parent)

        def pin(package: dict[str, Any]) -> Pin:
            name, version = package["name"], package.get("version")
            if self._is_inherited(name, version) and not {"vcs", "directory", "archive"} & set(package):
                return Pin(name, str(version))
            via = [
                other["name"] for other in packages if name in (d.get("name") for d in other.get("dependencies", ()))
            ]
            index = package.get("index") and self._extra_index(as_url(package["index"], pinner.folder))
            found = replace(pinner.pin(package), index=index or None)
            return replace(found, direct=not via, via=tuple(sorted(via)))

        with ThreadPoolExecutor(8) as pool:
            return {found.name: found for found in pool.map(pin, packages)}

    def _problem(self, settled: Mapping[str, Pin]) -> Problem:
        earlier, problem = self._earlier, self._asked
        problem = keeping_commits(problem, self._matrix.root, earlier.pins)
        present = metadata_of(self._kept, self._target, {entry.name for entry in problem.requirements})
        present += [
            Metadata(key, pin.version, ()) for key, pin in settled.items() if not self._is_inherited(key, pin.version)
        ]
        by_address = {entry.name for entry in [*problem.requirements, *problem.overrides] if entry.url}
        present = [known for known in present if known.name not in by_address]
        return replace(
            problem,
            requirements=sorted(problem.requirements, key=lambda entry: entry.name not in earlier.leading),
            constraints=problem.constraints
            + [Entry(key, specifier=f"==={pin.version}") for key, pin in settled.items()],
            background=list(self._kept),
            metadata=problem.metadata + present,
            folders=[write_stand_ins(present, self._folder / "stand-ins")],
            flags=problem.flags + [f"--refresh-package={key}" for key in sorted(self._to_refresh())],
        )

    def _to_refresh(self) -> set[str]:
        """uv would trust its cache for a local tree whose dependencies lie in a file that it does not know."""
        trees = {key for key, pin in self._earlier.pins.items() if pin.source and pin.source.kind == "tree"}
        return trees | self._earlier.leading

    def _solve(self, problem: Problem) -> tuple[Solver, dict[str, Choice]]:
        solver, before = Solver(problem, self._folder), dict(self._earlier.pins)
        choices = solve_holding(solver, self._holds(before), self._earlier.leading)
        asked_for = reachable(choices, [key for key, choice in choices.items() if choice.direct])
        if unasked := set(before) & set(self._kept) - asked_for:  # These can go back to the base's versions.
            holds = self._holds(before) | {key: self._holds(before)[key][::-1] for key in unasked}
            choices = solve_holding(solver, holds, self._earlier.leading)
        return solver, choices

    def _holds(self, before: Mapping[str, Pin]) -> dict[str, list[Hold]]:
        holds: dict[str, list[Hold]] = {}
        for key, pin in before.items():
            if pin.source is None:
                version, loose = comparable(pin.version), self._earlier.indexes_changed or self._earlier.target_changed
                holds[key] = [Hold(version)] * (not self._earlier.indexes_changed)
                holds[key] += [Hold(version.partition("+")[0], any_build=True)] * (loose or "+" in version)
        for key, package in self._kept.items():
            holds.setdefault(key, []).append(Hold(comparable(package.version)))
        return {key: options for key, options in holds.items() if key not in self._earlier.leading}

    def _is_inherited(self, name: str, version: str | None) -> bool:
        return name in self._kept and version == comparable(self._kept[name].version)

    def _pins(self, solver: Solver, new: Mapping[str, Choice], choices: Mapping[str, Choice]) -> dict[str, Pin]:
        packages = solver.files(choices) if new else {}
        project = next((key for key in new if self._is_own_project(packages[key])), None)

        def pin(key: str) -> Pin:
            via = tuple(other for other in new[key].via if other != project)
            direct = not via if self._image.lock else new[key].direct or project in new[key].via
            found = self._pin(packages[key], new[key])
            return replace(found, via=via, direct=direct and (key != "pip" or self._asks_for("pip")))

        with ThreadPoolExecutor(8) as pool:
            return {found.name: found for found in pool.map(pin, [key for key in new if key != project])}

    def _pin(self, package: dict[str, Any], choice: Choice) -> Pin:
        asked, key = self._asked, package["name"]
        entries = [entry for entry in [*asked.overrides, *asked.requirements, *asked.constraints] if entry.name == key]
        stale = self._earlier.target_changed or self._earlier.indexes_changed
        allowed = {digest for entry in entries for digest in entry.hashes}
        pin = self._pinner.pin(package, None if stale or allowed else self._earlier.pins.get(key), allowed)
        if pin.source and pin.source.kind == "git":
            url = as_url(pin.source.location, self._matrix.root)
            typed = [e for e in [*entries, *asked.requirements] if e.is_git and same_place(str(e.url), url)]
            return replace(pin, source=replace(pin.source, ref=typed[0].ref if typed else None))
        return replace(pin, index=self._extra_index(choice.index)) if choice.index else pin

    def _extra_index(self, url: str) -> str | None:
        """An index's address as the lock names it. None for this machine's own settings, and for `find_links`."""
        places = self._fetcher.places
        machine = places.machine
        default = machine.default.url if machine.default else default_index()
        own = [index.url for index in [*places.own_indexes, *places.file_indexes]]
        others = [*(index.url for index in [*machine.uv_indexes, *machine.pip_indexes]), *places.find_links]
        if any(same_place(url, known) for known in (default, default_index())):
            return None
        is_own = any(same_place(url, known) for known in own)
        is_other = url.startswith("file:") or any(same_place(url, known) for known in others)
        return portable(url, self._matrix.root) if is_own or not is_other else None

    def _is_own_project(self, package: Mapping[str, Any]) -> bool:
        """`overlay.project` is resolved for its dependencies, but only a release holds it."""
        project, directory = self._image.overlay.project, package.get("directory")
        if not (project and directory):
            return False
        return (self._folder / directory["path"]).resolve() == self._matrix.resolve(project).resolve()

    def _asks_for(self, name: str) -> bool:
        return any(entry.name == name and entry.origin for entry in self._asked.requirements)
