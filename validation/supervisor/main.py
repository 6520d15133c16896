"""The supervisor's command line. Exit codes: 0 the job exited 0, 1 it failed, 3 it did not finish, 4 another image."""

from __future__ import annotations

import argparse
import errno
import shutil
import sys
from pathlib import Path
from typing import Any

from validation.supervisor import job, preflight
from validation.supervisor.attempt import Attempt
from validation.supervisor.bundle import Bundle, CannotStart
from validation.supervisor.watch import Stop

OTHER_IMAGE = 4


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.py", description="Run imagekit bundles inside their image.")
    parser.add_argument("--rerun", action="store_true", help="run a bundle again although it has finished")
    parser.add_argument("--quiet", action="store_true", help="write the job's output to its log alone")
    parser.add_argument("--preflight", action="store_true", help="check the machine, and run no job")
    parser.add_argument("--seconds", type=float, help="stop after this long, whatever the job's own limit")
    return parser.parse_args(arguments)


def supervise(folder: Path, arguments: list[str]) -> int:
    options = _parse(arguments)
    bundle = Bundle(folder)
    finished = bundle.finished_runs() if bundle.job["nodes"] == 1 and not options.rerun else []
    if finished:
        return _report(bundle, finished[-1][1], "earlier, " if not options.quiet else None)
    job.restore_image_env(bundle.job["image_env"])
    attempt = Attempt(bundle, Stop(folder / "stop", options.seconds), echo=not options.quiet)
    _try(attempt, options.preflight)
    attempt.close()
    if options.preflight and not attempt.result["failure"]:
        shutil.rmtree(attempt.run)
        return 0
    return _report(bundle, attempt.result, None if options.quiet else "")


def _try(attempt: Attempt, preflight_only: bool) -> None:
    try:
        if difference := preflight.foreign_environment(attempt.bundle.job["expected"]):
            attempt.refuse_environment(difference)
            return
        attempt.check()
        if not preflight_only:
            attempt.perform()
    except CannotStart as refusal:
        attempt.refuse(refusal)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        attempt.refuse(CannotStart("disk-full" if full else "unknown", f"The supervisor failed: {error}"))


def _report(bundle: Bundle, result: dict[str, Any], prefix: str | None) -> int:
    if result.get("foreign"):
        code, words = OTHER_IMAGE, "is for another image"
    elif result["interrupted"] or not result["ran"]:
        code, words = 3, "did not finish"
    elif result["failure"] or result["exit_code"] != 0:
        code, words = 1, f"failed (exit code {result['exit_code']})"
    else:
        code, words = 0, "finished; `imagekit collect` applies its checks"
    if prefix is not None:
        print(f"imagekit: {prefix}{bundle.cell['id']} {words}", file=sys.stderr)
    return code
