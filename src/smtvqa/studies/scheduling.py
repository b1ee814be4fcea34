"""Runs jobs side by side, each on a core or a GPU of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import joblib
import torch

from smtvqa.engine.guards import deferred_interrupts
from smtvqa.progress import say
from smtvqa.studies import job
from smtvqa.studies.plan import Plan
from smtvqa.studies.rows import Row

_SECONDS_BETWEEN_LOOKS = 0.1


def slots(jobs: int | None) -> list[dict[str, str]]:
    """What each adds to a job's environment."""
    one_core = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), "1")
    if not (count := torch.cuda.device_count()):
        return [one_core] * (jobs or joblib.cpu_count())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(count)))
    return [one_core | {"CUDA_VISIBLE_DEVICES": gpus[n % count]} for n in range(jobs or count)]


def run_all(plan: Plan, waiting: Sequence[tuple[Row, int]], jobs: int | None) -> list[str]:
    """Returns what went wrong. One failure does not stop the others, and Ctrl-C saves them all."""
    waiting, free, problems, total = list(waiting), slots(jobs), [], len(waiting)
    running: dict[subprocess.Popen[bytes], tuple[str, Path, dict[str, str]]] = {}
    with deferred_interrupts() as is_interrupted:
        try:
            while (waiting or running) and not is_interrupted():
                while waiting and free:
                    (row, seed), slot = waiting.pop(0), free.pop()
                    log = plan.run_folder(row, seed).with_suffix(".log")
                    running[_started(job.described(plan, row, seed), log, slot)] = (
                        f"{row.name}, seed {seed}",
                        log,
                        slot,
                    )
                    say(f"[{total - len(waiting)}/{total}] {row.name}, seed {seed}: {log}")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                for process in [it for it in running if it.poll() is not None]:
                    label, log, slot = running.pop(process)
                    free.append(slot)
                    if process.returncode:
                        last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                        problems.append(
                            f"{label} failed with status {process.returncode}: {last} ({log})"
                        )
        finally:
            for process in running:
                process.send_signal(signal.SIGTERM)
            for process in running:
                process.wait()
        if is_interrupted():
            say("stopped and saved. The same command goes on from here.")
            raise KeyboardInterrupt
    return problems


def _started(description: str, log: Path, slot: dict[str, str]) -> subprocess.Popen[bytes]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        # In a group of its own, or Ctrl-C and our signal would be two, which means "do not save".
        return subprocess.Popen(
            [sys.executable, "-m", job.__name__, description],
            env=os.environ | slot,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            process_group=0,
        )
