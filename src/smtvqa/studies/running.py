"""`study`: checks its data, runs what is missing, and writes the tables."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import joblib
import torch

from smtvqa.core.errors import InputError, counted, refuse
from smtvqa.core.progress import say
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import for_training, split_to_evaluate, split_to_validate, training_splits
from smtvqa.runs.migrations import migrated_settings
from smtvqa.runs.requirements import Lacking, require_needs
from smtvqa.runs.run import sole_writer
from smtvqa.studies import job
from smtvqa.studies.plan import Plan, Row, Test, chosen, rows_of
from smtvqa.studies.tables import write_plots, write_tables
from smtvqa.training.trainer import deferred_interrupts
from smtvqa.vision.extractor import SCENE, digest


def study(
    name: str,
    *,
    data: str | PathLike[str],
    out: str | PathLike[str],
    tests: Sequence[str | PathLike[str]] = (),
    features: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    seeds: int = 3,
    minutes: float | None = None,
    steps: int | None = None,
    paper: bool = False,
    only: Sequence[str] = (),
    preset: str | PathLike[str] | None = None,
    vary: tuple[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> Path:
    """Returns the Markdown table. Run again, it resumes stopped runs and skips finished ones."""
    _require_sense(seeds, minutes, steps, jobs, settings or {})
    preset = fspath(preset) if preset else None
    rows = rows_of(name, paper=paper, settings=settings or {}, preset=preset, vary=vary)
    to_train = chosen(rows, only)
    if name == "figure4" and not tests:
        raise InputError("figure4 draws the module weights on a test. Name one with --test.")

    reads_parses = any(row.config.reads_parses for row in to_train)
    source = for_training(Source(data, replace(InputSpec.of(features), reads_parses=reads_parses)))
    train, val = training_splits(source)
    named = _named(tests)
    opened = {
        label: _test(path, source, train, features, scenes, images) for label, path in named.items()
    }
    plan = Plan(
        Path(out), fspath(data), fspath(features) if features else None, opened, minutes, steps
    )
    extractor = train.provenance.extractor
    plan.claim_folder(
        {
            "train": train.provenance.fingerprint,
            "val": val.provenance.fingerprint,
            "features": digest(extractor),
        }
    )
    with sole_writer(plan.out):
        _require_same_presets(plan, rows)
        left_out = {row.name: reason for row in rows if (reason := _lack(row, train, val))}
        wanted = [
            (row, seed) for seed in range(seeds) for row in to_train if row.name not in left_out
        ]
        waiting = [it for it in wanted if not plan.is_finished(*it)]
        say(
            f"{name}: {counted(len(waiting), 'run')} to do, {len(wanted) - len(waiting):,} finished"
        )
        problems = run_all(plan, waiting, jobs)
        about = f"{len(train):,} questions of {Path(data).resolve().name} (features: {extractor})"
        table = write_tables(name, plan, rows, about, left_out)
        write_plots(name, plan, rows)
    refuse(problems, f"{table} has the other runs. The same command tries these again.")
    return table


def _require_sense(
    seeds: int,
    minutes: float | None,
    steps: int | None,
    jobs: int | None,
    settings: Mapping[str, Any],
) -> None:
    for option, value in {"seeds": seeds, "minutes": minutes, "steps": steps, "jobs": jobs}.items():
        if value is not None and not 0 < value < 1e9:
            raise InputError(f"--{option} must be above 0, not {value}")
    if minutes and steps:
        raise InputError("give --minutes or --steps, not both")
    if "seed" in settings or (settings.keys() & {"steps", "epochs"} and (minutes or steps)):
        raise InputError("--seeds, and --minutes or --steps, decide a study's seeds and lengths")


def _named(tests: Sequence[str | PathLike[str]]) -> dict[str, str]:
    """By their last names, if those tell them apart."""
    paths = list(dict.fromkeys(fspath(it) for it in tests))
    names = [it.name if it.is_dir() else it.stem for it in (Path(path).resolve() for path in paths)]
    return dict(zip(names if len(set(names)) == len(names) else paths, paths, strict=True))


def _test(
    path: str,
    data: Source,
    train: Split,
    features: str | PathLike[str] | None,
    scenes: str | PathLike[str] | None,
    images: str | PathLike[str] | None,
) -> Test:
    """It is opened here, so that it is parsed once, and a fault shows before any training."""
    reads_parses, extractor = data.inputs.reads_parses, train.provenance.extractor
    source = Source(path, InputSpec(reads_parses=reads_parses))
    name, options = split_to_evaluate(source), {}
    if not source.is_prepared:
        own, of_data = source.files[name], data.files.get(split_to_validate(data) or "")
        wanted, given = ("scenes", scenes) if extractor == SCENE else ("images", images)
        found = getattr(own, wanted) or given or (getattr(of_data, wanted) if of_data else None)
        options = {"features": fspath(features)} if features else {}
        if found and not data.inputs.feature_files:
            options[wanted] = fspath(found)
        inputs = replace(Test(path, "", options).inputs, reads_parses=reads_parses)
        source = Source(
            path, inputs.through(data.inputs.extractor) if data.inputs.extractor else inputs
        )
    made = source.split(name, "all").provenance
    if digest(made.extractor) != digest(extractor):
        raise InputError(
            f"{path} has features from {made.extractor!r}, and {data.path} from {extractor!r}"
        )
    return Test(path, made.fingerprint, options)


def _lack(row: Row, train: Split, val: Split) -> str | None:
    try:
        require_needs(row.config, train, to_train=True)
        require_needs(row.config, val, to_train=False)
    except Lacking as error:
        say(f"leaving out {row.name}: {error}")
        return str(error)
    return None


def _require_same_presets(plan: Plan, rows: Sequence[Row]) -> None:
    for row in rows:
        now = row.config
        for result in plan.results(row):
            stored = migrated_settings(now.model_name, result["settings"])
            before = now.with_values(stored).decisive_values
            changed = [
                key
                for key, it in now.decisive_values.items()
                if key not in ("seed", "steps", "epochs", *now.origin.few_pictures)
                and before[key] != it
            ]
            if changed:
                raise InputError(
                    f"{plan.results_folder(row)} is from when {row.preset} had another "
                    f"{changed[0]}. Delete it and its runs, or choose another folder."
                )


# Runs jobs side by side, each on a core or a GPU of its own.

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
                    label = f"{row.name}, seed {seed}"
                    running[_started(job.described(plan, row, seed), log, slot)] = label, log, slot
                    say(f"[{total - len(waiting)}/{total}] {label}: {log}")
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
