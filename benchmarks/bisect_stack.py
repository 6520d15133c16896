"""Let `imagekit bisect` find a real broken stack: pandas 2.1.1, whose wheel does not load under NumPy 2.

Usage: python benchmarks/bisect_stack.py BASE
BASE is an image with Python 3.9 to 3.12, such as python:3.11-slim or oci:/absolute/FOLDER:NAME. The same requirements
are locked as of two dates, eight months apart, and NumPy 2.0.0 came out just before the second.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REQUIREMENTS = ["pandas==2.1.1", "huggingface-hub", "jinja2", "pydantic", "rich", "safetensors"]
JOB = {"image": "data", "command": ["python", "-c", "import pandas; print(pandas.DataFrame({'a': [1, 2]}).sum())"]}


def imagekit(folder: Path, *arguments: str) -> None:
    print(f"$ imagekit {' '.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "imagekit", *arguments], cwd=folder, check=True)


def lock_as_of(folder: Path, base: str, date: str) -> None:
    image = {"base": base, "requirements": REQUIREMENTS, "exclude_newer": date}
    (folder / "matrix.yaml").write_text(json.dumps({"version": 1, "images": {"data": image}, "jobs": {"load": JOB}}))
    imagekit(folder, "lock", "--upgrade")


def main(base: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lock_as_of(folder, base, "2023-10-20")
        shutil.copy(folder / "lockfiles/data.txt", folder / "good.txt")
        lock_as_of(folder, base, "2024-06-20")
        imagekit(folder, "diff", "good.txt", "lockfiles/data.txt")
        started = time.monotonic()
        imagekit(folder, "bisect", "data/load", "--good", "good.txt")
        print(f"\nThe search took {time.monotonic() - started:.0f} s, with its downloads and builds.")


if __name__ == "__main__":
    main(sys.argv[1])
