"""Time `imagekit explain` on large logs of several shapes, and measure its peak memory.

Usage: python benchmarks/explain.py [MEGABYTES]
The default is 1000. Each log has its cause in the middle, and a wrapper's error at the end.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

CAUSE = b"\n[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
WRAPPER = b"\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
WORDS = ["the", "model", "gives", "an", "answer", "with", "no", "error", "in", "memory", "and", "more", "words"]
SHAPES = {
    "training lines": lambda n: (
        f"[rank{n % 8}]: {{'loss': {random.random():.4f}, 'step': {n}, 'lr': 0.0002}}\n".encode()
    ),
    "coloured progress bars": lambda n: f"\r\x1b[32m{n % 100}%|████  | {n}/999999 [00:04<00:30]\x1b[0m".encode(),
    "warnings about errors": lambda n: f"WARNING request {n:x} failed with TimeoutError: retrying\n".encode(),
    "prose, no two lines alike": lambda n: f"INFO {' '.join(random.choices(WORDS, k=20))}\n".encode(),
    "one line": lambda n: f"{n}, ".encode(),
    "random bytes": lambda n: random.randbytes(1000),
}


def write_log(path: Path, shape: str, megabytes: int) -> None:
    block = bytearray()
    while len(block) < 5_000_000:
        block += SHAPES[shape](len(block))
    with path.open("wb") as stream:
        for end in (CAUSE, WRAPPER):
            stream.writelines([block] * (megabytes // 10))
            stream.write(end)


def measure(log: Path) -> tuple[str, float, float]:
    """The class, the CPU seconds, and the peak memory in MB."""
    command = [sys.executable, "-m", "imagekit", "explain", str(log), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=log.parent) as process:
        assert process.stdout
        name = json.load(process.stdout)["class"]
        usage = os.wait4(process.pid, 0)[2]
    return name, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main(megabytes: int) -> None:
    random.seed(0)
    print("| log | size | class | CPU time | peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "job.log"
        for shape in SHAPES:
            write_log(log, shape, megabytes)
            name, seconds, peak = measure(log)
            print(
                f"| {shape} | {log.stat().st_size / 1e6:.0f} MB | {name} | {seconds:.1f} s | {peak:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
