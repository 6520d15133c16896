"""Timing whole imagekit commands, for the benchmarks beside this file."""

import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

IMAGEKIT = [sys.executable, "-m", "imagekit"]
_BYTECODE = tempfile.TemporaryDirectory()  # An installed copy has bytecode; a checkout may not be allowed to write it.


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    """Medians in seconds. On a busy machine the CPU time is the one to trust."""
    slowest: float


def measure(command: Sequence[str], runs: int, folder: Path | None = None, expect: int = 0) -> Timing:
    """One run warms the disk cache and writes the bytecode; the next `runs` are timed."""
    walls, cpus = zip(*[_once(command, folder, expect) for _ in range(runs + 1)][1:], strict=True)
    return Timing(statistics.median(walls), statistics.median(cpus), max(walls))


def _once(command: Sequence[str], folder: Path | None, expect: int) -> tuple[float, float]:
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _BYTECODE.name}
    cpu, wall = _children_cpu(), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode != expect or "Traceback" in done.stderr:
        sys.exit(f"{' '.join(command)} exited {done.returncode}, not {expect}:\n{done.stderr}")
    return time.perf_counter() - wall, _children_cpu() - cpu


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_timings(timings: dict[str, Timing], runs: int, goal: float) -> None:
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"Median of {runs} runs; {machine}; load average {os.getloadavg()[0]:.1f}.\n")
    print(f"| command | wall s | CPU s | slowest wall s | under {goal:g} s |\n|---|---|---|---|---|")
    for name, timing in timings.items():
        met = "yes" if timing.wall < goal else "no"
        print(f"| {name} | {timing.wall:.3f} | {timing.cpu:.3f} | {timing.slowest:.3f} | {met} |")
