"""Watching a running job until it ends or passes a limit."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from validation.supervisor import gpus, processes
from validation.supervisor.log import Log
from validation.supervisor.measurements import LARGEST, size_of

GIB = 1 << 30
_SAMPLE_EVERY = 1
_HEARTBEAT_EVERY = 30
_ENDED_BY_SIGNAL = (128 + signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGHUP)


class Stop:
    """A request from outside to end the job: a signal, the host's `stop` file, or the end of the budget."""

    def __init__(self, file: Path, seconds: float | None) -> None:
        self._file = file
        self._signalled = False
        self._deadline = time.monotonic() + seconds if seconds is not None else float("inf")
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._receive)

    def _receive(self, number: int, frame: object) -> None:
        self._signalled = True

    def reason(self) -> str | None:
        if self._file.exists():
            return "stopped"
        if time.monotonic() >= self._deadline:
            return "budget"
        return "signal" if self._signalled else None


class Watch:
    def __init__(self, run: Path, limits: dict[str, Any], log: Log, stop: Stop, cards: list[gpus.Card]) -> None:
        self._run, self._limits, self._log, self._stop, self._cards = run, limits, log, stop, cards
        self.exit_code: int | None = None
        self.failure: dict[str, Any] | None = None
        self.interrupted: str | None = None
        self.left_behind = 0
        self.peak_host_gib = self.peak_vram_gib = 0.0
        self._reported = 0

    def run(self, command: list[str], env: dict[str, str], heartbeat: Callable[[], None]) -> None:
        processes.adopt_orphans()
        output, pipe = os.pipe()
        try:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
            job = subprocess.Popen(command, cwd=self._run / "work", env=env, start_new_session=True, **streams)
        except (OSError, ValueError) as error:
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            line = f"Cannot run {command[0]} in the image: {error}"
            self.failure = {"class": "unknown", "line": line, "hint": _start_hint(command[0], self._run / "work")}
            return
        finally:
            os.close(pipe)
        reader = threading.Thread(target=self._log.follow, args=(output,), daemon=True)
        reader.start()
        try:
            self._wait(job, heartbeat)
            self.left_behind = len(processes.descendants()) if job.returncode is not None else 0
        finally:
            processes.end_tree(job, 0 if self.interrupted == "budget" else processes.GRACE)
        reader.join(30)
        self.exit_code = job.returncode
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / GIB
        self.peak_host_gib = max(self.peak_host_gib, largest)

    def _wait(self, job: subprocess.Popen[bytes], heartbeat: Callable[[], None]) -> None:
        began = beaten = self._log.last_output = time.monotonic()
        sampled = began - _SAMPLE_EVERY / 2
        while job.returncode is None and not (self.failure or self.interrupted):
            time.sleep(0.02)
            processes.reap(job)
            now = time.monotonic()
            if job.returncode in _ENDED_BY_SIGNAL:
                time.sleep(0.5)  # Slurm signals every process, and this one may be the last to hear.
            self.interrupted = self._stop.reason()
            if job.returncode is None and now - sampled >= _SAMPLE_EVERY:
                self._sample()
                sampled = time.monotonic()
            if now - beaten >= _HEARTBEAT_EVERY:
                heartbeat()
                beaten = now
            self.failure = self._passed_limit(now - began, running=job.returncode is None)

    def _sample(self) -> None:
        self.peak_host_gib = max(self.peak_host_gib, sum(processes.descendants().values()) / GIB)
        if self._cards:
            self.peak_vram_gib = max(self.peak_vram_gib, gpus.memory_taken(self._cards))

    def _passed_limit(self, seconds: float, running: bool) -> dict[str, Any] | None:
        timeout, silence = self._limits["timeout"], self._limits["silence"]
        reported = size_of(self._run / "metrics.jsonl")
        if reported != self._reported:
            self._reported, self._log.last_output = reported, time.monotonic()
        if max(reported, size_of(self._run / "facts.jsonl")) > LARGEST:
            return {"class": "check-failed", "line": f"The job reported over {LARGEST >> 20} MiB of metrics."}
        if running and seconds > timeout:
            line = f"The job passed its time limit of {timeout:g} s."
            return {"class": "timeout", "line": line, "limits": {"timeout": timeout}}
        if running and silence and time.monotonic() - self._log.last_output > silence:
            line = f"The job wrote nothing for {silence:g} s."
            return {"class": "timeout", "line": line, "limits": {"silence": silence}}
        return None


def _start_hint(program: str, folder: Path) -> str:
    if os.path.isfile(folder / program):
        if not os.access(folder / program, os.X_OK):
            return "Give the file its run bit with `chmod +x`, or start it through its interpreter."
        return "Start it as ./NAME, and check its #! line: the image must have that program, and the line ends be LF."
    if " " in program:
        return "Write each word of `command` as an item of its own, or the whole command as one string."
    return "Install the program in the image, or list your script under the job's `files`."
