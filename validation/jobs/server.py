"""An OpenAI-compatible server on loopback, as a child process."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any, Iterator

from validation.jobs.cell import JobError

HOST = "127.0.0.1"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str

    def get(self, path: str) -> str | None:
        try:
            with _DIRECT.open(self.url + path, timeout=2) as response:
                return str(response.read().decode(errors="replace"))
        except (OSError, HTTPException):
            return None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        try:
            with _DIRECT.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise JobError(f"The server answered {error.code}: {error.read(2000).decode(errors='replace')}") from error
        except (OSError, HTTPException, ValueError) as error:
            raise JobError(f"The server gave no valid answer to {path}: {error!r}") from error

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise JobError(f"The server died with exit code {self.process.returncode}; its own lines are above.")

    def wait_until_ready(self, limit: float) -> None:
        deadline = time.monotonic() + limit
        while self.get("/health") is None and self.get("/v1/models") is None:
            self.require_alive()
            if time.monotonic() > deadline:
                raise JobError(f"Timed out: the server was not ready within {limit:g} s. Raise `ready_timeout`.")
            time.sleep(0.1)


@contextmanager
def started(command: list[str], port: int) -> Iterator[Server]:
    """A key that the image sets for production would lock the job out, so the server does not get it."""
    environment = {name: value for name, value in os.environ.items() if name != "VLLM_API_KEY"}
    try:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise JobError(f"Cannot start the server {command[0]}: {error.strerror}.") from error
    try:
        yield Server(process, f"http://{HOST}:{port}")
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
