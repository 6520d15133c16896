"""One run of a bundle, from the preflight to `result.json`."""

from __future__ import annotations

import json
import os
import shutil
import socket
import time
from contextlib import suppress
from typing import Any

from validation.supervisor import gpus, installed, job, measurements, preflight
from validation.supervisor.bundle import VERSION, Bundle, CannotStart, write_result
from validation.supervisor.hashes import hash_content
from validation.supervisor.log import Log, Scrubber
from validation.supervisor.watch import Stop, Watch

# OpenMP's threads spin by default, which makes a job on shared cores many times slower.
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "OMP_WAIT_POLICY": "PASSIVE"}


class Attempt:
    def __init__(self, bundle: Bundle, stop: Stop, echo: bool) -> None:
        self.bundle, self.stop = bundle, stop
        self.run = bundle.folder / "out" / os.urandom(4).hex()
        self.run.mkdir(parents=True)
        passed = bundle.take_passed()
        self.env = {**_DEFAULTS, **os.environ, **passed["env"], **passed["secret"], **bundle.job["env"]}
        secrets = job.secret_values(self.env, [*bundle.job["secrets"], *passed["secret"]])
        self.log = Log(self.run / "log.txt", Scrubber(secrets), echo)
        self.cards: list[gpus.Card] = []
        self.result: dict[str, Any] = {
            "version": VERSION,
            "seal": bundle.seal,
            "round": int(os.environ.get("IMAGEKIT_ROUND", "0")),
            "rank": int(os.environ.get("IMAGEKIT_RANK", "0")),
            "started": time.time(),
            "ran": False,
            "interrupted": None,
            "exit_code": None,
            "failure": None,
            "hardware": {"host": socket.gethostname(), "cpus": len(os.sched_getaffinity(0))},
            "notes": [],
        }

    def refuse_environment(self, difference: str) -> None:
        self.result["foreign"] = difference
        self.refuse(CannotStart("unknown", f"This is not the bundle's image: {difference}."))

    def refuse(self, refusal: CannotStart) -> None:
        self.result["failure"] = {"class": refusal.failure, "line": self.log.scrubber.clean_text(refusal.line)}

    def check(self) -> None:
        """The preflight. Raises CannotStart."""
        wanted = self.bundle.spec["wanted"]
        preflight.check_bundle(self.bundle)
        preflight.check_mounts(self.bundle)
        preflight.check_secrets(self.bundle.job["secrets"], self.env)
        if self.bundle.cell["gpus"]:
            self.cards = gpus.choose_cards(self.bundle.cell["gpus"], wanted)
            first = self.cards[0]
            self.result["hardware"].update(gpu=first.name, memory_gib=round(first.memory_gib, 2), driver=first.driver)
            self.result["hardware"]["gpus"] = [card.to_json() for card in self.cards]
        preflight.check_room(wanted, self.run, job.hub_cache(self.env))

    def perform(self) -> None:
        inputs = self.bundle.inputs()
        self.result["inputs"] = {name: hash_content(folder) for name, folder in inputs.items()}
        self.result["fixtures"] = preflight.measure_fixtures(self.bundle)
        job.make_workspace(self.bundle, self.run)
        cell = job.describe_cell(self.bundle, inputs)
        (self.run / "cell.json").write_text(json.dumps(cell))
        env = {**self.env, **job.variables(self.bundle, self.run, cell, self.cards)}
        if self.cards and "CUDA_VISIBLE_DEVICES" in self.bundle.job["env"]:
            self.result["notes"].append("CUDA_VISIBLE_DEVICES is set by imagekit, not by the job's `env`")
        before = installed.snapshot()
        self.result.update(ran=True, interrupted="lost")  # This stands if the supervisor is killed.
        self.save()
        watch = Watch(self.run, self.bundle.spec["limits"], self.log, self.stop, self.cards)
        watch.run(job.command_of(self.bundle, env), env, self._heartbeat)
        self._note_changes(installed.changes(before, installed.snapshot()), watch)
        self._measure(watch)
        self.result.update(exit_code=watch.exit_code, failure=watch.failure, interrupted=watch.interrupted)

    def _note_changes(self, changes: list[str], watch: Watch) -> None:
        if not changes:
            return
        with suppress(OSError):
            installed.marker().touch()
        more = f" and {len(changes) - 1} more" if changes[1:] else ""
        line = self.log.scrubber.clean_text(f"The job changed the installed packages: {changes[0]}{more}.")
        if watch.exit_code == 0 and not watch.failure:
            watch.failure = {"class": "environment-changed", "line": line}
        else:
            self.result["notes"].append(line)

    def _measure(self, watch: Watch) -> None:
        metrics, fault = measurements.read_metrics(self.run / "metrics.jsonl", self.log.scrubber)
        metrics["peak_host_gib"] = [round(watch.peak_host_gib, 3)]
        if watch.peak_vram_gib:
            metrics.setdefault("peak_vram_gib", [round(watch.peak_vram_gib, 3)])
        facts = measurements.read_facts(self.run / "facts.jsonl", self.log.scrubber)
        if revision := job.resolved_revision(self.bundle):
            facts["revision"] = facts.get("revision") or revision
        self.result.update(metrics=metrics, metrics_fault=fault, facts=facts)
        if watch.left_behind:
            self.result["notes"].append(f"the job left {watch.left_behind} process(es) behind, which were ended")
        if self.bundle.spec["keep_output"] and watch.exit_code == 0:
            self.result["output"] = measurements.settle_output(self.run / "output")

    def _heartbeat(self) -> None:
        with suppress(OSError):
            self.save()

    def save(self) -> None:
        self.run.mkdir(parents=True, exist_ok=True)
        write_result(self.run, {**self.result, "finished": time.time()})

    def close(self) -> None:
        """Remove what was not scrubbed of secrets, which also makes room for the result on a full disk."""
        for name in ("work", *([] if self.result.get("output") else ["output"])):
            shutil.rmtree(self.run / name, ignore_errors=True)
        for name in ("metrics.jsonl", "facts.jsonl", "cell.json"):
            with suppress(OSError):
                (self.run / name).unlink()
        if self.result["failure"]:
            self.log.say(self.result["failure"]["line"])
        self.log.close()
        self.save()
