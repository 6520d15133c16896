"""The GPUs that a job gets, as nvidia-smi describes them."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from validation.supervisor.bundle import CannotStart

COMPATIBILITY = "/usr/local/cuda/compat"
_FIELDS = "index,uuid,name,memory.total,memory.used,driver_version"


class Card(NamedTuple):
    number: str
    uuid: str
    name: str
    memory_gib: float
    """0 where the driver does not say, as for memory that is shared with the CPU."""
    used_gib: float
    driver: str
    capability: str

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "memory_gib": round(self.memory_gib, 2), "capability": self.capability}


def list_cards() -> list[Card]:
    try:
        rows = _query(f"{_FIELDS},compute_cap")
    except CannotStart:
        rows = [[*row, ""] for row in _query(_FIELDS)]  # Drivers before 510 do not know compute_cap.
    return [Card(row[0], row[1], row[2], _gib(row[3]), _gib(row[4]), row[5], row[6]) for row in rows if len(row) == 7]


def _query(fields: str) -> list[list[str]]:
    printed = _smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    return [[value.strip() for value in line.split(",")] for line in printed.splitlines()]


def _smi(*arguments: str) -> str:
    command = ["nvidia-smi", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotStart("gpu-unavailable", f"No GPU: nvidia-smi is missing or does not answer ({error}).") from None
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).split())
        raise CannotStart("driver-mismatch" if "mismatch" in said else "gpu-unavailable", f"nvidia-smi: {said}")
    return done.stdout


def _gib(mebibytes: str) -> float:
    return int(mebibytes) / 1024 if mebibytes.isdigit() else 0.0


def choose_cards(count: int, wanted: dict[str, Any]) -> list[Card]:
    """The first `count` visible GPUs that suit the job and are free enough."""
    cards = _visible(list_cards())
    if len(cards) < count:
        raise CannotStart("gpu-unavailable", f"The job needs {count} GPU(s), and {len(cards)} can be seen.")
    chosen, objections = [], []
    for card in cards:
        try:
            _check_kind(card, wanted)
            _check_driver(card, wanted)
            _check_architecture(card, wanted)
            _check_free(card, wanted["min_free_fraction"])
            chosen.append(card)
        except CannotStart as objection:
            objections.append(objection)
    if len(chosen) < count:
        raise objections[0]
    return chosen[:count]


def _visible(cards: list[Card]) -> list[Card]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in (listed or "").split(",") if name.strip()]
    if listed is None or len(names) == len(cards):
        return cards  # A scheduler that hides the other devices also renumbers the ones that are left.
    return [card for card in cards if any(name == card.number or card.uuid.startswith(name) for name in names)]


def _check_kind(card: Card, wanted: dict[str, Any]) -> None:
    named = not wanted["gpu_names"] or any(fnmatchcase(card.name.lower(), glob) for glob in wanted["gpu_names"])
    if not named or card.memory_gib < wanted["gpu_gib"]:
        found = f"GPU {card.number} is {card.name} with {card.memory_gib:.0f} GiB"
        raise CannotStart("gpu-unavailable", f"{found}, and the job asks for {wanted['gpu_asked']}.")


def _check_driver(card: Card, wanted: dict[str, Any]) -> None:
    """A driver runs any CUDA of its own major version. NVIDIA's compatibility libraries reach further."""
    if os.path.isdir(COMPATIBILITY):
        return
    cuda, lowest = wanted["cuda"], wanted["min_driver"]
    if lowest and () < _numbers(card.driver) < _numbers(lowest):
        raise CannotStart("driver-mismatch", f"The driver is {card.driver}, and the image needs {lowest} or newer.")
    offered = re.search(r"CUDA Version: *(\d+)", _smi()) if cuda and not lowest else None
    if offered and int(offered[1]) < _numbers(cuda)[0]:
        raise CannotStart("driver-mismatch", f"Driver {card.driver} runs CUDA {offered[1]}; the image has {cuda}.")


def _check_architecture(card: Card, wanted: dict[str, Any]) -> None:
    capability = _numbers(card.capability)
    if wanted["gpu_archs"] and len(capability) == 2 and not any(_runs(a, capability) for a in wanted["gpu_archs"]):
        built = ", ".join(wanted["gpu_archs"])
        line = f"{card.name} has compute capability {card.capability}, and the image's torch is built for {built}."
        raise CannotStart("driver-mismatch", line)


def _runs(arch: str, capability: tuple[int, ...]) -> bool:
    """Machine code runs on later cards of its major version, and PTX on all later cards; `90a` on its own alone."""
    found = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", arch)
    if not found:
        return True
    built = (int(found[2]), int(found[3]))
    if found[4] == "a":
        return built == capability
    return built <= capability and (built[0] == capability[0] or (found[1] == "compute" and not found[4]))


def _check_free(card: Card, fraction: float) -> None:
    free = 1 - card.used_gib / card.memory_gib if card.memory_gib else 1
    if free < fraction:
        held = f"Other processes hold {card.used_gib:.1f} of {card.memory_gib:.1f} GiB on GPU {card.number}"
        raise CannotStart("gpu-unavailable", f"{held}: {free:.0%} is free, and the job needs {fraction:.0%}.")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))


def memory_taken(before: list[Card]) -> float:
    """The most GiB that any of these GPUs has filled since it was described."""
    start = {card.uuid: card.used_gib for card in before}
    with suppress(CannotStart):
        return max([0.0, *(card.used_gib - start[card.uuid] for card in list_cards() if card.uuid in start)])
    return 0.0
