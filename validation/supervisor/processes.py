"""The job's process tree: everything below the supervisor, also what left its parent or its session."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import suppress

GRACE = 10
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Have the kernel hand orphans to this process instead of to init, so that they stay in the tree."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> dict[int, int]:
    """Each living process below this one, with its resident bytes."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stream:
            fields = stream.read().rpartition(b")")[2].split()
            if fields[0] != b"Z" or int(fields[17]) > 1:  # A zombie with threads left still holds its GPU.
                children.setdefault(int(fields[1]), []).append((int(name), int(fields[21])))
    found, pending = {}, [os.getpid()]
    while pending:
        for pid, pages in children.pop(pending.pop(), ()):
            found[pid] = pages * os.sysconf("SC_PAGE_SIZE")
            pending.append(pid)
    return found


def reap(job: subprocess.Popen[bytes]) -> None:
    """Collect every child that has ended, the job among them."""
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid == job.pid and job.returncode is None:
                job.returncode = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def end_tree(job: subprocess.Popen[bytes], grace: float) -> None:
    """TERM, and KILL for what is left after `grace` seconds."""
    _signal_all(signal.SIGTERM)
    _signal_all(signal.SIGCONT)
    began = time.monotonic()
    while descendants() and time.monotonic() < began + grace + 30:  # A process stuck in a driver never ends.
        if time.monotonic() >= began + grace:
            _signal_all(signal.SIGKILL)
        time.sleep(0.02)
    reap(job)


def _signal_all(number: int) -> None:
    for pid in descendants():
        with suppress(OSError):
            os.kill(pid, number)
