"""What the job is started with: its command, its variables and its working folder."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from validation.supervisor.bundle import Bundle
from validation.supervisor.gpus import Card

_PYTHON_SETTINGS = ("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE", "PYTHONOPTIMIZE", "VIRTUAL_ENV")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|SECRET|PRIVATE)_?KEY)$", re.I)
# As `-m validation.jobs`, but a `validation` folder among the job's own files cannot take its place.
_BUILT_IN = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(); "
    "runpy.run_module('validation.jobs', run_name='__main__', alter_sys=True)"
)


def restore_image_env(image_env: dict[str, str]) -> None:
    """An ssh session or a batch step starts without the image's variables, and may bring others."""
    for name in _PYTHON_SETTINGS:
        os.environ.pop(name, None)
    for name, value in image_env.items():
        if name in _SEARCH_PATHS:
            value = ":".join(dict.fromkeys(filter(None, [*value.split(":"), *os.environ.get(name, "").split(":")])))
        if name != "CUDA_VISIBLE_DEVICES" or name not in os.environ:
            os.environ[name] = value


def secret_values(env: dict[str, str], names: list[str]) -> list[str]:
    values = [value for name, value in env.items() if name in names or _SECRET_NAME.search(name)]
    passwords = [found for value in env.values() for found in re.findall(r"://[^/@:\s]*:([^/@\s]+)@", value)]
    return values + passwords


def hub_cache(env: dict[str, str]) -> Path:
    return Path(env.get("HF_HUB_CACHE") or env.get("HF_HOME") or os.path.expanduser("~/.cache")).absolute()


def make_workspace(bundle: Bundle, run: Path) -> None:
    """Each run works on a fresh copy of the job's files. Only the state folder is kept from one to the next."""
    for folder in (run / "work", run / "output", bundle.folder / "state"):
        folder.mkdir(exist_ok=True)
    for name, (_, executable) in bundle.job["files"].items():
        if name.startswith("files/"):
            copy = run / "work" / name.partition("/")[2]
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(bundle.folder / name, copy)
            copy.chmod(0o755 if executable else 0o644)
    for name in ("metrics.jsonl", "facts.jsonl"):
        (run / name).touch()


def describe_cell(bundle: Bundle, inputs: dict[str, Path]) -> dict[str, Any]:
    cell, place = dict(bundle.cell), bundle.spec["place"]
    if cell["model"]:
        path = place["model"] and str(bundle.folder / place["model"])
        cell["model"] = {**cell["model"], "path": path}
    cell["data"] = cell["data"] and str(bundle.folder / cell["data"])
    cell["inputs"] = {name: str(folder) for name, folder in inputs.items()}
    cell["keep_output"] = bundle.spec["keep_output"]
    return cell


def resolved_revision(bundle: Bundle) -> str | None:
    """The commit whose files the host mounted, also where the lock pins none."""
    path = Path(bundle.spec["place"]["model"] or "")
    return path.name if path.parent.name == "snapshots" else None


def variables(bundle: Bundle, run: Path, cell: dict[str, Any], cards: list[Card]) -> dict[str, str]:
    model = cell["model"] or {}
    return {
        "CUDA_VISIBLE_DEVICES": _devices(cards),
        **({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if cards else {}),
        "IMAGEKIT_CELL": str(run / "cell.json"),
        "IMAGEKIT_METRICS": str(run / "metrics.jsonl"),
        "IMAGEKIT_FACTS": str(run / "facts.jsonl"),
        "IMAGEKIT_OUTPUT": str(run / "output"),
        "IMAGEKIT_STATE": str(bundle.folder / "state"),
        "IMAGEKIT_PARAMS": json.dumps(cell["params"]),
        "IMAGEKIT_INPUTS": json.dumps(cell["inputs"]),
        "IMAGEKIT_INPUT": next(iter(cell["inputs"].values()), ""),
        "IMAGEKIT_DATA": cell["data"] or "",
        "IMAGEKIT_MODEL": model.get("path") or model.get("id") or "",
        "IMAGEKIT_MODEL_ID": model.get("id") or "",
        "IMAGEKIT_MODEL_REVISION": model.get("revision") or "",
        **_ranks(bundle),
    }


def _devices(cards: list[Card]) -> str:
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if cards and given.startswith("MIG-"):
        return given
    return ",".join(card.number for card in cards)


def _ranks(bundle: Bundle) -> dict[str, str]:
    rank, head = os.environ.get("IMAGEKIT_RANK", "0"), os.environ.get("IMAGEKIT_HEAD", "127.0.0.1")
    nodes = str(bundle.job["nodes"])
    own = {"IMAGEKIT_RANK": rank, "IMAGEKIT_HEAD": head, "IMAGEKIT_NODES": nodes}
    if nodes == "1":
        return own
    port = os.environ.get("IMAGEKIT_PORT", "29500")
    return {**own, "NODE_RANK": rank, "NNODES": nodes, "MASTER_ADDR": head, "MASTER_PORT": port}


def command_of(bundle: Bundle, env: dict[str, str]) -> list[str]:
    """For a built-in job this also puts its code on `env`'s PYTHONPATH, for the processes that it starts."""
    if not (bundle.cell["kind"] or bundle.cell["twin"]):
        return list(bundle.cell["command"])
    code = str(bundle.folder / "code")
    env["PYTHONPATH"] = ":".join(filter(None, [code, env.get("PYTHONPATH")]))
    return [sys.executable, "-c", _BUILT_IN, code]
