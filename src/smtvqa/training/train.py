"""`train`: from a source and a preset to a run folder."""

import importlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch

from smtvqa.core import distributed
from smtvqa.core.errors import InputError, counted, missing_extra
from smtvqa.core.files import new_folder, require_unused
from smtvqa.core.hardware import cpu_threads
from smtvqa.core.progress import say
from smtvqa.core.trust import require_trusted
from smtvqa.data.naming import Names
from smtvqa.data.prepared import Split
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.data.splits import (
    INHERITED_FILE,
    OWN_FILE,
    VALIDATION_FILE,
    TrainedOn,
    for_training,
    split_to_train,
    split_to_validate,
    training_splits,
)
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.models import Model
from smtvqa.presets import FEW_PICTURES
from smtvqa.runs.checkpoints import require_weights_for_its_size
from smtvqa.runs.compatibility import held_back_by, source_for
from smtvqa.runs.config import RunConfig
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.requirements import require_needs, require_parser
from smtvqa.runs.run import Run, sole_writer
from smtvqa.text.neighbours import Neighbours, named_by_user
from smtvqa.training.default_preset import chosen_for, require_sayable, taking, with_whole_picture
from smtvqa.training.fine_tuning import FEWEST_TO_CHOOSE_BY, config_from, inherit_weights, origin_of
from smtvqa.training.from_boxes import BoxScores, boxes_in, train_from_boxes
from smtvqa.training.generated import generated_for
from smtvqa.training.synonyms import with_synonyms
from smtvqa.training.trainer import Metrics, Trainer, Watch, deferred_interrupts
from smtvqa.training.whole import (
    add_whole_path,
    fails_trial,
    inherit_whole_path,
    question_only_accuracy,
    trial_steps,
)
from smtvqa.vision.extractor import DETECTOR_FILE, is_generic

_EVENTS_SUFFIX = ".smtvqa"


@dataclass(frozen=True)
class Trained:
    folder: Path
    steps: int
    seconds: float
    best_step: int
    val_accuracy: float  # with a whole-picture path, of both together before any refitting
    boxes: BoxScores | None = None
    question_only: float | None = None  # on the same questions, of a model that sees no picture


def train(
    source: SourceLike,
    out: str | PathLike[str],
    *,
    questions: SourceLike | None = None,
    preset: str | PathLike[str] | None = None,
    model: type[Model] | None = None,
    features: Features | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | None = None,
    val_split: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    embeddings: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    from_run: str | PathLike[str] | None = None,
    tensorboard: bool = False,
    watch: Watch | None = None,
) -> Trained:
    """Train a model into the new folder `out`, or with `resume` continue the run that is there.

    Without `preset` or `model`, the data decides between smt-words and smt-sets.
    With `from_run` it starts from that run's weights, and learns new words and answers.
    `preset` may be a .toml file. `model` is your own class, which resuming and `from_run` need too.
    From labelled boxes it trains a detector for `steps`, and an answerer that knows their names.
    That one also learns the words of any `questions`.
    """
    out = Path(out)
    if tensorboard:
        with missing_extra("tensorboard", "--tensorboard"):
            importlib.import_module("tensorboard")
    options: dict[str, Any] = {"questions": questions, "steps": steps, "from": from_run}
    options |= {"preset": preset, "model": model, "features": features, "scenes": scenes}
    options |= {"images": images, "split": split, "val-split": val_split, "column": columns}
    if boxes := boxes_in(source, out, options := options | {"skip-unusable": skip_unusable}):
        overrides = _overrides(settings or {}, seed=seed, embeddings=embeddings)
        fit = partial(_fit, watch=watch, tensorboard=tensorboard)
        state, scores = train_from_boxes(boxes, out, options, overrides, resume, fit)
        return Trained(out, state.step, state.seconds, state.best_step, state.best_accuracy, scores)
    overrides = _overrides(settings or {}, seed=seed, steps=steps, embeddings=embeddings)
    with distributed.main_first():
        stored = Run.open(out, model) if resume else None
        if stored is None:
            require_unused(out, "Choose another folder, or continue its run with --resume.")
        parent = Run.to_fine_tune(from_run, model) if from_run else None
        if earlier := stored or parent:
            require_weights_for_its_size(earlier, "last" if stored else "best")
        goes_by_data = preset is None and model is None and not earlier
        preset = taking(overrides) if goes_by_data else preset
        config = _config(preset, model, overrides, stored, parent)

        inputs = InputSpec.of(features, scenes, images, columns, skip_unusable)
        inputs = replace(inputs, is_resumed=resume)
        opened = source_for(Encoder(earlier), source, inputs) if earlier else Source(source, inputs)
        if stored:  # of a benchmark too
            split, val_split = split or stored.reading.split, val_split or stored.reading.val_split
        opened = for_training(opened, split, val_split)
        if goes_by_data:
            config = _config(chosen_for(opened, overrides), None, overrides, None, None)
        opened = opened.for_model(config.reads_parses, config.model_type.reads_only_roles)
        before = stored.inherited if stored else parent.seen if parent else TrainedOn()
        held = partial(held_back_by, stored) if stored else None
        train_data, val_data = training_splits(opened, before, held)
    if parent and not stored:
        earlier = parent = with_synonyms(parent, train_data)
    train_data = Names(earlier.vocabulary.names or {}).read(train_data) if earlier else train_data
    if overrides.get("feature_dropout") and not is_generic(train_data.provenance.extractor):
        raise InputError("the setting feature_dropout would have no effect on named attributes")
    if not earlier:
        config = _for_few_pictures(config, train_data).overridden(overrides)
    elif not stored and len(val_data) < FEWEST_TO_CHOOSE_BY:
        config = config.overridden({"choose_after": 1.0, **overrides})
    if not stored and config.training.generates and opened.held_out:
        patterns = [*dict.fromkeys([*config.training.hold_out, *opened.held_out])]
        config = config.overridden({"hold_out": patterns})
    if not earlier and opened.layout and "layout" in config.values:
        config = config.overridden({"layout": opened.layout, **overrides})
    if not stored:
        config = with_whole_picture(config, opened, (train_data, val_data), overrides, goes_by_data)
    refit_on = train_data.followed_by(val_data) if config.training.refit else None
    taught = refit_on or train_data
    data = {"train": _identity(train_data), "val": _identity(val_data)}
    if stored:
        require_parser(stored, train_data.provenance.parser)
        _require_same_data(stored, data)
    run = (
        replace(stored, config=config)
        if stored
        else replace(_new_run(out, config, taught, data, parent), reading=opened.reading)
    )
    if not stored and not goes_by_data:  # that choice has weighed the answers already
        require_sayable(run, train_data)
    run, generated = _with_generated(run, train_data, is_resumed=bool(stored))

    own_gpu = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(own_gpu):  # the seed is the run's, not the caller's
        trainer = Trainer(run, train_data, val_data, generated)
        if parent and not stored:
            trainer.optimizers.anchor.set_at(inherit_weights(trainer.model, run, parent))
        if distributed.is_main() and not stored:
            detector = opened.detector_file or (parent.folder / DETECTOR_FILE if parent else None)
            seen = _seen_files(opened, taught, val_data, before)
            _start_folder(trainer, seen, detector, parent)
        with sole_writer(out) if distributed.is_main() else nullcontext():
            distributed.barrier()
            if stored:
                trainer.restore()
                say(f"resuming from step {trainer.state.step}")
            blind = question_only_accuracy(trainer, train_data)
            _fit(trainer, watch, tensorboard and distributed.is_main(), blind)
            state, started = trainer.state, time.monotonic()
            accuracy = state.best_accuracy
            if config.training.whole_picture:
                with distributed.main_first():  # the others find the path written
                    accuracy = add_whole_path(trainer, train_data, refit_on)
    seconds = state.seconds + config.training.whole_picture * (time.monotonic() - started)
    return Trained(out, state.step, seconds, state.best_step, accuracy, question_only=blind)


def _seen_files(
    source: Source, train: Split, val: Split, before: TrainedOn
) -> dict[str, TrainedOn]:
    name = str(split_to_train(source))
    val_paths = source.paths(split_to_validate(source) or name)
    return {
        OWN_FILE: before.including(train.listing, source.paths(name)),
        INHERITED_FILE: before,
        VALIDATION_FILE: TrainedOn().including(val.listing, val_paths),
    }


def _start_folder(
    trainer: Trainer, seen: Mapping[str, TrainedOn], detector: Path | None, parent: Run | None
) -> None:
    with new_folder(trainer.run.folder) as folder:
        trainer.run.save(folder)
        for name, each in seen.items():
            if len(each.pictures):
                each.save(folder / name)
        if detector and detector.is_file():
            shutil.copyfile(detector, folder / DETECTOR_FILE)
        if parent and trainer.settings.whole_picture:
            inherit_whole_path(folder, trainer.run, parent)
        trainer.save(folder)


def _config(
    preset: str | PathLike[str] | None,
    model: type[Model] | None,
    overrides: Mapping[str, Any],
    stored: Run | None,
    parent: Run | None,
) -> RunConfig:
    started_from = (stored.started_from if stored else None) or {}
    if stored and parent and started_from.get("weights") != origin_of(parent)["weights"]:
        raise InputError(f"cannot resume {stored.folder}: it did not start from {parent.name}")
    if (earlier := stored or parent) and preset is not None:
        _require_same_preset(earlier, RunConfig.from_preset(preset, model), bool(stored))
    if stored:
        config = stored.config.overridden(overrides)
        _require_same_config(stored, config)
    elif parent:
        config = config_from(parent, overrides)
    else:
        config = RunConfig.from_preset(preset, model).overridden(overrides)
        if config.training.anchor:
            raise InputError("the setting anchor would have no effect without --from")
    if config.training.embeddings:  # a wrong name is refused before any long work
        _ = (
            Encoder(replace(earlier, config=config)).neighbours
            if earlier
            else Neighbours(config.training.embeddings, ())
        )
    return config


def _for_few_pictures(config: RunConfig, train: Split) -> RunConfig:
    are_few = is_generic(train.provenance.extractor) and len(train.pictures) < FEW_PICTURES
    return config.overridden(config.origin.few_pictures) if are_few else config


def _new_run(
    out: Path, config: RunConfig, train: Split, data: Mapping[str, Any], parent: Run | None
) -> Run:
    limits, made = (config.training.most_tokens, config.training.most_answers), train.provenance
    if parent is None:
        return Run(out, config, Vocabulary.learn(train, *limits), made.parser, made.extractor, data)
    Encoder(parent).require_fit(train)
    old, new = parent.vocabulary, parent.vocabulary.grown(train, *limits)
    say(
        f"starting from {parent.name}, with "
        f"{counted(len(new.roles) - len(old.roles), 'new word')} and "
        + counted(len(new.answers) - len(old.answers), "new answer")
    )
    return Run(out, config, new, made.parser, made.extractor, data, origin_of(parent))


def _with_generated(run: Run, train: Split, is_resumed: bool) -> tuple[Run, Split | None]:
    if not (settings := run.config.training).generates:
        return run, None
    require_needs(run.config, train, to_train=True)  # before long work
    generated = generated_for(train, run.vocabulary, run.config)
    about = {"questions": len(generated), "fingerprint": generated.provenance.fingerprint}
    if not is_resumed:
        vocabulary = run.vocabulary.grown(generated, settings.most_tokens, settings.most_answers)
        return replace(run, vocabulary=vocabulary, generated=about), generated
    if about != run.generated:
        raise InputError(
            f"cannot resume {run.folder}: this version of smtvqa generates other questions than "
            "it was trained on. Continue from its best weights with --from."
        )
    return run, generated


def _fit(trainer: Trainer, watch: Watch | None, tensorboard: bool, blind: float = 0.0) -> None:
    """`blind` is the question-only accuracy, for the trial beside a whole-picture path."""
    run = trainer.run
    weights = sum(parameter.numel() for parameter in trainer.model.parameters())
    generated = f" and {run.generated['questions']:,} generated" if run.generated else ""
    say(
        f"{run.config.preset}: {weights:,} weights, "
        f"{run.data['train']['questions']:,} questions{generated}, "
        f"{run.extractor} features, {trainer.total_steps:,} steps, "
        f"{trainer.precision} on {trainer.device.type}"
        + (f" in {processes} processes" if (processes := distributed.world_size()) > 1 else "")
    )
    with (
        closing(trainer),
        cpu_threads(run.config.training.threads),
        deferred_interrupts() as interrupted,
        _event_log(run.folder, trainer.state.metrics) if tensorboard else nullcontext() as log,
    ):
        try:
            if has_trial := run.config.training.whole_picture:
                trainer.fit(interrupted, watch, log, trial_steps(trainer))
                if fails_trial(trainer, blind):
                    return
            if not (has_trial and distributed.all_sum(torch.tensor([int(interrupted())]))):
                trainer.fit(interrupted, watch, log)
        except OSError as error:
            error.add_note(f"{run.folder} keeps its last checkpoint. Continue with --resume.")
            raise
    if trainer.state.step < trainer.total_steps:
        say(f"stopped at step {trainer.state.step} and saved. Continue with --resume.")
        raise KeyboardInterrupt


def _overrides(settings: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    overrides = dict(settings)
    for name, value in options.items():
        if value is not None and overrides.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {value} and as {overrides[name]}")
    if isinstance(embeddings := overrides.get("embeddings"), str | PathLike):
        overrides["embeddings"] = named_by_user(fspath(embeddings))
    return overrides


def _identity(split: Split) -> dict[str, Any]:
    made = split.provenance
    return {"source": made.source, "fingerprint": made.fingerprint, "questions": len(split)}


def _require_same_preset(earlier: Run, asked: RunConfig, is_resumed: bool) -> None:
    before, now = earlier.config.about, asked.about
    if before["preset"] != now["preset"]:
        raise InputError(
            f"cannot resume {earlier.folder} with other settings: preset was {before['preset']} "
            f"and is now {asked.preset}"
            if is_resumed
            else f"{earlier.name} is a {before['preset']} run. Drop --preset {asked.preset}."
        )
    if any(before.get(key) != now.get(key) for key in ("model", "own_preset")):
        raise InputError(
            f"{asked.preset} has changed since {earlier.name} was trained. Drop --preset, for the "
            "run has its own copy."
        )


def _require_same_config(stored: Run, asked: RunConfig) -> None:
    before, now = stored.config.decisive_values, asked.decisive_values
    changes = [f"{n} was {before[n]} and is now {now[n]}" for n in before if before[n] != now[n]]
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
def _event_log(run: Path, so_far: Sequence[Metrics]) -> Iterator[Callable[[Metrics], None]]:
    """For TensorBoard. It starts anew from the run's record: a killed run may have logged more."""
    from torch.utils.tensorboard import SummaryWriter

    if (run / "tensorboard").is_symlink():
        require_trusted(run / "tensorboard", run)
    for earlier in run.glob(f"tensorboard/events.*{_EVENTS_SUFFIX}"):
        earlier.unlink()
    with SummaryWriter(str(run / "tensorboard"), filename_suffix=_EVENTS_SUFFIX) as writer:

        def log(metrics: Metrics) -> None:
            for name in metrics.keys() - {"step"}:
                writer.add_scalar(name, metrics[name], metrics["step"])
            writer.flush()

        for metrics in so_far:
            log(metrics)
        yield log
