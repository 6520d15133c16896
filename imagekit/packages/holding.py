"""Keeping versions where they are. uv's preferences yield to any newer package, so they are backed by constraints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import Specifier

from imagekit.packages.solver import Choice, Solver
from imagekit.packages.uv import BuildFailed, Conflict


@dataclass(frozen=True)
class Hold:
    version: str
    any_build: bool = False
    """Whether another local version, such as +cu128, will do."""

    @property
    def specifier(self) -> str:
        return f"=={self.version}" if self.any_build else f"==={self.version}"

    def fits(self, choice: Choice) -> bool:
        return choice.version is None or Specifier(self.specifier).contains(choice.version, prereleases=True)


def solve_holding(solver: Solver, holds: Mapping[str, list[Hold]], leading: frozenset[str]) -> dict[str, Choice]:
    """A solution that gives up a hold only for a conflict, and then tries the package's next one.

    The `leading` packages are being upgraded: they get the best version that there is, and the others make room.
    """
    left = {name: list(options) for name, options in holds.items() if options}
    free = solver.solve(_preferred(left))
    if all(left[name][0].fits(choice) for name, choice in free.items() if name in left):
        return free
    upgraded = [f"{name}==={free[name].version}" for name in leading if name in free and free[name].version]
    by_address = {name for name, choice in free.items() if choice.version is None}
    while left := {name: options for name, options in left.items() if options and name not in by_address}:
        try:
            held = [name + options[0].specifier for name, options in left.items()]
            return solver.solve(_preferred(holds) | _preferred(left), [*upgraded, *held])
        except Conflict as conflict:
            named = set(re.findall(r"([a-z0-9][a-z0-9-]*)(?:\[[^\]]*\]|\{[^}]*\})?==", conflict.message))
            moved = {name for name in left if name in free and not left[name][0].fits(free[name])}
            released = named & moved or moved
            if not released:
                break
            for name in released:
                left[name].pop(0)
        except BuildFailed:  # The holds drove uv back to a release so old that it does not build.
            break
    return free


def _preferred(holds: Mapping[str, list[Hold]]) -> dict[str, str]:
    return {name: options[0].version for name, options in holds.items() if options}
