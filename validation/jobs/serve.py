"""The kind serve: start a server, send it chat requests side by side, and let the team's client try it."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from validation.jobs.cell import Cell, JobError, metric
from validation.jobs.data import read_rows
from validation.jobs.frameworks import Stack
from validation.jobs.server import HOST, Server, free_port, started
from validation.jobs.sources import trained_inputs, weights_folder
from validation.jobs.vllm_arguments import engine_arguments, kv_cache_tokens

_CHAT = "/v1/chat/completions"
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": _CITY}


def serve(cell: Cell, stack: Stack, folder: Path) -> None:
    rows = read_rows(cell, cell.params["requests"])
    port = free_port()
    command, names = _command(cell, stack, folder, port)
    began = time.perf_counter()
    with started(command, port) as server:
        server.wait_until_ready(cell.params["ready_timeout"])
        metric(load_seconds=time.perf_counter() - began, prompts=cell.params["requests"])
        settings = {"max_tokens": cell.params["max_tokens"], "temperature": cell.params["temperature"]}
        bodies = ({"model": name, "messages": row.prompt, **settings} for name, row in zip(cycle(names), cycle(rows)))
        _chat(cell, server, list(islice(bodies, cell.params["requests"])))
        _report_cache(server)
        if cell.params["tool_call_parser"] and not cell.twin:
            _call_tool(cell, server, names[0])
        if cell.client and not cell.twin:
            _run_client(cell.client, server, names[0])
        server.require_alive()


def _command(cell: Cell, stack: Stack, base: Path, port: int) -> tuple[list[str], list[str]]:
    """The server's command line, and the names of the models that it serves."""
    inputs = trained_inputs(cell)
    folder, extra = weights_folder(base, inputs), cell.params["extra_args"]
    adapters = {f"adapter-{index}": trained for index, trained in enumerate(inputs, 1) if trained.rank}
    if adapters and (cell.params["server"] or stack.name != "vllm"):
        raise JobError("Only the built-in vLLM server takes an adapter. Use it, or remove `needs`.")
    if cell.params["server"]:
        own = [part.replace("{model}", str(folder)).replace("{port}", str(port)) for part in cell.params["server"]]
        return [*own, *extra], [str(folder)]
    address = [f"--host={HOST}", f"--port={port}"]
    if stack.name != "vllm":
        return ["transformers", "serve", str(folder), *address, *extra], [str(folder)]
    model, *arguments = engine_arguments(cell, folder, [trained.rank or 0 for trained in adapters.values()])
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model.partition("=")[2], *arguments]
    command += [*address, f"--served-model-name={cell.model['id']}"]
    if adapters:
        command += ["--lora-modules", *(f"{name}={trained.folder}" for name, trained in adapters.items())]
    return command, list(adapters) or [cell.model["id"]]


def _ask(server: Server, bodies: list[dict[str, Any]], at_once: int) -> list[tuple[Any, float]]:
    """Each answer with its seconds. A server's child may keep its sockets open, so the process is watched too."""

    def timed(body: dict[str, Any]) -> tuple[Any, float]:
        began = time.perf_counter()
        return server.post(_CHAT, body), time.perf_counter() - began

    pool = ThreadPoolExecutor(at_once)
    futures = [pool.submit(timed, body) for body in bodies]
    try:
        while True:
            done, waiting = wait(futures, timeout=0.2, return_when=FIRST_EXCEPTION)
            server.require_alive()
            answers = [future.result() for future in futures if future in done]
            if not waiting:
                return answers
    finally:
        for future in futures:
            future.cancel()
        pool.shutdown(wait=False)


def _message(answer: Any) -> dict[str, Any]:
    try:
        return dict(answer["choices"][0]["message"])
    except (LookupError, TypeError, ValueError) as error:
        raise JobError(f"The server's answer is no chat completion: {json.dumps(answer)[:500]}") from error


def _chat(cell: Cell, server: Server, bodies: list[dict[str, Any]]) -> None:
    began = time.perf_counter()
    answers = _ask(server, bodies, cell.params["concurrency"])
    elapsed, total = time.perf_counter() - began, 0
    for answer, seconds in answers:
        message = _message(answer)
        text = "".join(message.get(part) or "" for part in ("reasoning", "reasoning_content", "content"))
        tokens = (answer.get("usage") or {}).get("completion_tokens") or 0
        total += tokens
        metric(completion_chars=len(text.strip()), completion_tokens=tokens)
        metric(request_seconds=seconds, request_tokens_per_second=tokens / seconds)
    metric(tokens_per_second=total / elapsed)
    print(f"First answer: {json.dumps(_message(answers[0][0]))}")


def _report_cache(server: Server) -> None:
    line = re.search(r"^vllm:cache_config_info\{.*", server.get("/metrics") or "", re.MULTILINE)
    if line and (tokens := kv_cache_tokens(dict(re.findall(r'(\w+)="([^"]*)"', line[0])))):
        metric(kv_cache_tokens=tokens)


def _call_tool(cell: Cell, server: Server, name: str) -> None:
    """With `tool_choice: auto`, the call has to pass through the parser. A model may think for long before it."""
    body = {
        "model": name,
        "messages": [{"role": "user", "content": "What is the weather in Lisbon now? Use the get_weather tool."}],
        "tools": [{"type": "function", "function": _TOOL}],
        "tool_choice": "auto",
        "temperature": 0,
        "max_tokens": min(1024, cell.params["max_length"] // 2),
    }
    message = _message(_ask(server, [body], 1)[0][0])
    print(f"Answer to the request for a tool call: {json.dumps(message)}")
    try:
        call = message["tool_calls"][0]["function"]
        valid = call["name"] == _TOOL["name"] and isinstance(json.loads(call["arguments"])["city"], str)
    except (LookupError, TypeError, ValueError):
        valid = False
    metric(tool_call_valid=int(valid))


def _run_client(command: list[str], server: Server, name: str) -> None:
    direct = ",".join(filter(None, [os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), HOST]))
    settings = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "unused", "IMAGEKIT_SERVED_MODEL": name}
    try:
        client = subprocess.Popen(command, env={**os.environ, **settings, "NO_PROXY": direct, "no_proxy": direct})
    except OSError as error:
        raise JobError(f"Cannot start the client {command[0]}: {error.strerror}.") from error
    try:
        while client.poll() is None:
            server.require_alive()
            time.sleep(0.1)
    finally:
        client.kill()
    metric(client_exit_code=client.wait())
