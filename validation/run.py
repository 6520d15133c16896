"""Runs imagekit bundles inside their image: `python run.py`. It lies in each bundle, and in a folder of bundles."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
OTHER_IMAGE = 4


def run_all(bundles: list[Path], arguments: list[str]) -> int:
    """Each bundle gets a process of its own, in the Python of its image, with the pod's Python settings left out."""
    specs = {bundle: json.loads((bundle / "bundle.json").read_bytes()) for bundle in bundles}
    codes: list[int] = []
    refusals: list[Path] = []
    for bundle in sorted(bundles, key=lambda bundle: specs[bundle]["order"]):
        python = specs[bundle]["job"]["python"]
        start = [python if os.path.exists(python) else sys.executable, "-I", "-B", str(bundle / "run.py")]
        earlier = set(bundle.glob("out/*"))
        code, stopped = call([*start, *arguments])
        if code == OTHER_IMAGE:
            refusals += set(bundle.glob("out/*")) - earlier
        else:
            codes.append(code)
        if stopped:
            break
    if not codes:
        print("No bundle here was made for this environment. Start the image that imagekit named.", file=sys.stderr)
        return 1
    for run in refusals:  # Their image's turn is yet to come, so `collect` has nothing to complain of.
        shutil.rmtree(run, ignore_errors=True)
    return 1 if 1 in codes else 3 if any(codes) else 0


def call(command: list[str]) -> tuple[int, bool]:
    process = subprocess.Popen(command)
    received = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, forward)
    return process.wait(), bool(received)


def main() -> int:
    if not (HERE / "bundle.json").exists():
        return run_all([spec.parent for spec in sorted(HERE.glob("*/bundle.json"))], sys.argv[1:])
    if not sys.flags.isolated:
        return run_all([HERE], sys.argv[1:])
    sys.path.insert(0, str(HERE / "code"))
    from validation.supervisor.main import supervise

    return supervise(HERE, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
