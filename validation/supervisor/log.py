"""The job's log: without secrets, and bounded, since a job may print for ever."""

from __future__ import annotations

import base64
import json
import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from validation.supervisor.hashes import MIB

HEAD = 24 * MIB
TAIL = 8 * MIB
_SHORTEST_SECRET = 4


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _spellings(secret) if len(form) >= _SHORTEST_SECRET}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms))) if forms else None

    def clean(self, data: bytes) -> bytes:
        return self._pattern.sub(b"***", data) if self._pattern else data

    def clean_text(self, text: str) -> str:
        return self.clean(text.encode(errors="replace")).decode(errors="replace")

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """The clean start of a stream, and the end that must wait because a secret may be half written there."""
        if not self._pattern:
            return data, b""
        starts = range(max(len(data) - len(self._forms[0]), 0), len(data))
        cut = next((at for at in starts if any(form.startswith(data[at:]) for form in self._forms)), len(data))
        cut = next((hit.start() for hit in self._pattern.finditer(data) if hit.start() < cut < hit.end()), cut)
        return self.clean(data[:cut]), data[cut:]


def _spellings(secret: str) -> list[bytes]:
    if len(secret) < _SHORTEST_SECRET:
        return []
    raw = os.fsencode(secret)
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= 2 * _SHORTEST_SECRET]
    texts = [secret.strip(), json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(raw, safe=""), *lines]
    encoded = base64.b64encode(raw)[: len(raw) * 4 // 3]  # The last character depends on what follows.
    return [raw, encoded, *map(os.fsencode, texts)]


class Log:
    """Keeps the start and the end of the output."""

    def __init__(self, path: Path, scrubber: Scrubber, echo: bool) -> None:
        self.scrubber = scrubber
        self.last_output = time.monotonic()
        self._file = path.open("wb", buffering=0)
        self._echo = echo
        self._written = self._dropped = self._kept = 0
        self._tail: deque[bytes] = deque()

    def follow(self, pipe: int) -> None:
        waiting = b""
        for chunk in iter(lambda: os.read(pipe, 1 << 16), b""):
            self.last_output = time.monotonic()
            clean, waiting = self.scrubber.split(waiting + chunk)
            self._write(clean)
        self._write(self.scrubber.clean(waiting))

    def say(self, text: str) -> None:
        self._write(f"imagekit: {self.scrubber.clean_text(text)}\n".encode())

    def close(self) -> None:
        with suppress(OSError), self._file:
            if self._dropped:
                self._file.write(f"\nimagekit: {self._dropped:,} bytes of output are left out here\n".encode())
            self._file.write(b"".join(self._tail))

    def _write(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # A full disk or a closed terminal must not block the job's pipe.
            if self._written < HEAD:
                self._written += len(data)
                self._file.write(data)
            else:
                self._keep(data)
            if self._echo:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()

    def _keep(self, data: bytes) -> None:
        self._tail.append(data)
        self._kept += len(data)
        while self._kept > TAIL:
            size = len(self._tail.popleft())
            self._kept -= size
            self._dropped += size
