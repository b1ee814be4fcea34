"""`train`: from a source and a preset to a run folder."""

import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch

from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.split import Split
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.engine.matching import source_for
from smtvqa.engine.recipe import Recipe
from smtvqa.engine.run import Run
from smtvqa.engine.trainer import Trainer
from smtvqa.errors import InputError
from smtvqa.files import new_folder, require_unused
from smtvqa.hardware import cpu_threads
from smtvqa.presets import DEFAULT_PRESET
from smtvqa.progress import say
from smtvqa.readers.layouts import WHOLE_FILE
from smtvqa.vision.extractor import DETECTOR_FILE

VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Trained:
    folder: Path
    steps: int
    seconds: float
    best_step: int
    val_accuracy: float


def train(
    source: str | PathLike[str],
    out: str | PathLike[str],
    *,
    preset: str | None = None,
    features: str | PathLike[str] | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    skip_unusable: bool = False,
    seed: int | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> Trained:
    """Train a model into the new folder `out`, or with `resume` continue the run that is there."""
    out = Path(out)
    overrides = _overrides(settings or {}, seed=seed, steps=steps)
    stored = Run.open(out) if resume else None
    if stored is None:
        require_unused(out, "Choose another folder, or continue its run with --resume.")
    if stored is not None and preset is None:
        recipe = stored.recipe.overridden(overrides)
    else:
        recipe = Recipe.from_preset(preset or DEFAULT_PRESET).overridden(overrides)
    if stored is not None:
        _require_same_recipe(stored, recipe)

    sight = Sight.of(features, scenes, images, skip_unusable)
    opened = source_for(stored, source, sight) if stored else Source(source, sight.for_new_data())
    train_split, val_split = _splits(opened)
    if not train_split.region_counts.any():
        raise InputError(
            f"{source}: {train_split.provenance.extractor} gives no picture any region"
        )
    data = {"train": _identity(train_split), "val": _identity(val_split)}
    with torch.random.fork_rng():  # the seed is the run's, not the caller's
        if stored is None:
            vocabulary = Vocabulary.learn(train_split, recipe.training.most_tokens)
            made_by = train_split.provenance
            run = Run(out, recipe, vocabulary, made_by.parser, made_by.extractor, data)
            trainer = Trainer(run, train_split, val_split)
            with new_folder(out) as folder:
                run.save(folder)
                if opened.detector_file:
                    shutil.copyfile(opened.detector_file, folder / DETECTOR_FILE)
                trainer.save(folder)
        else:
            stored.require_parser(train_split.provenance.parser)
            _require_same_data(stored, data)
            trainer = Trainer(replace(stored, recipe=recipe), train_split, val_split)
        with _sole_writer(out):
            if stored is not None:
                trainer.restore()
                say(f"resuming from step {trainer.place.step}")
            _fit(trainer)
    place = trainer.place
    return Trained(out, place.step, place.seconds, place.best_step, place.best_accuracy)


def _fit(trainer: Trainer) -> None:
    run = trainer.run
    weights = sum(parameter.numel() for parameter in trainer.model.parameters())
    say(
        f"{run.recipe.preset}: {weights:,} weights, {run.data['train']['questions']:,} questions, "
        f"{run.extractor} features, {trainer.total_steps:,} steps, "
        f"{trainer.precision} on {trainer.device.type}"
    )
    with cpu_threads(run.recipe.training.threads), _deferred_interrupts() as interrupted:
        trainer.fit(interrupted)
    if trainer.place.step < trainer.total_steps:
        say(f"stopped at step {trainer.place.step} and saved. Continue with --resume.")
        raise KeyboardInterrupt


def _overrides(settings: Mapping[str, Any], **options: int | None) -> dict[str, Any]:
    overrides = dict(settings)
    for name, value in options.items():
        if value is not None and overrides.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {value} and as {overrides[name]}")
    return overrides


def _splits(source: Source) -> tuple[Split, Split]:
    name = WHOLE_FILE if source.split_names == [WHOLE_FILE] else "train"
    if name not in source.split_names:
        raise InputError(
            f"{source.path} has no train split, only: {', '.join(source.split_names)}. "
            "To train on one question file, name that file."
        )
    if "val" in source.split_names:
        val = source.split("val").answered()  # first, for it is smaller and may be at fault
        return source.split(name).answered(), val

    # By image, so that no picture is on both sides.
    split = source.split(name).answered()
    images = split.pictures
    if len(images) < 2:
        raise InputError(f"{source.path} has no val split, and one image is too few to make one")
    held = np.random.default_rng(0).permutation(images)[
        : max(1, int(VALIDATION_SHARE * len(images)))
    ]
    is_held = np.isin(split.image_rows, held)
    say(f"no val split: holding back {len(held):,} of {len(images):,} images for validation")
    return split.take(~is_held), split.take(is_held)


def _identity(split: Split) -> dict[str, Any]:
    made = split.provenance
    return {"source": made.source, "fingerprint": made.fingerprint, "questions": len(split)}


def _require_same_recipe(stored: Run, asked: Recipe) -> None:
    before = {"preset": stored.recipe.preset, **stored.recipe.decisive_values}
    now = {"preset": asked.preset, **asked.decisive_values}
    names = ["preset"] if before["preset"] != now["preset"] else list(before)
    changes = [f"{n} was {before[n]} and is now {now[n]}" for n in names if before[n] != now[n]]
    if changes:
        raise InputError(f"cannot resume {stored.folder} with other settings: {'; '.join(changes)}")


def _require_same_data(stored: Run, data: Mapping[str, Any]) -> None:
    for name, now in data.items():
        before = stored.data[name]
        if before["fingerprint"] != now["fingerprint"]:
            raise InputError(
                f"cannot resume {stored.folder} with other data: its {name} split was "
                f"{before['source']} ({before['questions']:,} questions), and the content of "
                f"{now['source']} ({now['questions']:,} questions) or of its images differs"
            )


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / ".lock", blocking=False).acquire()
    except filelock.Timeout as error:
        raise InputError(f"{folder} is being trained by another process") from error
    with lock:
        yield


@contextmanager
def _deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Turn Ctrl-C and SIGTERM into a flag, so that a step is never cut in two."""
    caught = threading.Event()

    def catch(*_: object) -> None:
        if caught.is_set():  # a second one means now
            raise KeyboardInterrupt
        caught.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {kind: signal.signal(kind, catch) for kind in kinds}
    try:
        yield caught.is_set
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
