"""The build checks, inside the image: what is installed, `pip check`, and the imports. It measures; the host judges.

Usage: check_image.py [MODULE...]
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from validation import environment

MARK = "imagekit-check: "
SECONDS = 600
_IMPORT = "import importlib, sys; del sys.path[0]; [importlib.import_module(name) for name in sys.argv[1:]]"


def run(*arguments: str) -> tuple[int, str]:
    with tempfile.TemporaryFile() as output:
        try:
            command = [sys.executable, *arguments]
            code = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=SECONDS)
        except subprocess.TimeoutExpired:
            return 1, f"It did not end within {SECONDS} s."
        output.seek(0)
        text = output.read().decode(errors="replace")
    return code, text + (f"\nKilled by signal {-code}." if code < 0 else "")


def failed_imports(modules: list[str]) -> dict[str, str]:
    """All are imported in one process, as a job would. Only after a failure is each tried alone."""
    code, output = run("-c", _IMPORT, *modules) if modules else (0, "")
    if code == 0:
        return {}
    alone = {name: run("-c", _IMPORT, name) for name in modules} if len(modules) > 1 else {}
    failed = {name: text for name, (status, text) in alone.items() if status != 0}
    return failed or {", ".join(modules): output}


def main() -> None:
    with ThreadPoolExecutor(1) as pool:
        packages = environment.packages()
        pip = pool.submit(run, "-m", "pip", "--disable-pip-version-check", "check") if "pip" in packages else None
        imports = failed_imports(sys.argv[1:])
    report = {
        "packages": packages,
        "pip_check": pip.result() if pip else None,
        "imports": {name: text[-4000:] for name, text in imports.items()},
        "changed_by_imports": environment.packages() != packages,
    }
    print(MARK + json.dumps(report))


if __name__ == "__main__":
    main()
