"""Trains an adapter with TRL, then runs it through vLLM's engine and server on the CPU: python -m benchmarks.vllm_cpu

It needs libnuma1 and g++, and about 5 GB of memory.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.jobs import run_job
from tests.support.stacks import stack_python

CELL = {"model": {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"}, "twin": False}
SETTINGS = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_API_KEY": "one that the job must not need",
}
CLIENT = """
import os, openai
messages = [{"role": "user", "content": "Say hello."}]
model = os.environ["IMAGEKIT_SERVED_MODEL"]
answer = openai.OpenAI().chat.completions.create(model=model, messages=messages, max_tokens=8)
assert answer.choices[0].message.content
"""
SHOWN = ("load_seconds", "tokens_per_second", "kv_cache_tokens", "logprob_gap", "untrained_gap")


def report(ran):
    figures = {name: ran.metrics[name][-1] for name in SHOWN if name in ran.metrics}
    print(ran.cell["kind"], ran.facts["framework"], figures, "checks:", *ran.checks, "failed:", ran.failed, flush=True)
    return not ran.failed


def main(folder):
    sft = run_job(folder, "sft", {"steps": 4, "max_length": 96}, python=stack_python("newest"), **CELL)
    passed = report(sft)
    python = stack_python("vllm")
    cell = {**CELL, "python": python, "needs": [sft], "env": SETTINGS}
    params = {"max_length": 512, "max_tokens": 16}
    passed &= report(run_job(folder, "inference", params, **cell))
    passed &= report(run_job(folder, "serve", params, client=[python, "-c", CLIENT], **cell))
    return 0 if passed else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
