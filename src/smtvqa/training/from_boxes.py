"""`train BOXES`: a detector, and an answerer that knows the names of its labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from smtvqa.core import distributed
from smtvqa.core.errors import InputError, first_few
from smtvqa.core.files import file_digests, read_json, require_unused, short_hash, write_json
from smtvqa.core.progress import say
from smtvqa.core.schema import Attributes, LabelledImage, Regions
from smtvqa.core.trust import require_own_files
from smtvqa.data.copies import Thumbnails, picture_key
from smtvqa.data.naming import names_of, with_flags
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import OWN_FILE, VALIDATION_FILE, TrainedOn, split_to_train
from smtvqa.datasets.boxes import CATEGORY, holds_boxes, read_boxes
from smtvqa.datasets.layouts import find_layout
from smtvqa.inference.predictor import Predictor
from smtvqa.runs.checkpoints import TrainState
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import ABOUT, CHECKPOINTS, LOCK, Run, sole_writer
from smtvqa.training.answerer import (
    Questions,
    answerer_config,
    asked_about,
    labelled_regions,
    trainer_for,
)
from smtvqa.training.default_preset import LEAST_SHARE, sayable
from smtvqa.training.detector import train_on_boxes, trained_and_held_back
from smtvqa.training.further_questions import FurtherQuestions
from smtvqa.training.trainer import Trainer
from smtvqa.vision.detector.model import DetectorExtractor
from smtvqa.vision.detector.samples import attributes_in
from smtvqa.vision.detector.scoring import DetectorScore
from smtvqa.vision.extractor import DETECTOR_FILE, SHIPPED_RUN, Extractor
from smtvqa.vision.images import load_image
from smtvqa.world.english.wording import plural

PLAN = "from-boxes.json"  # what the run was started with. It is the folder's first file
_MOST_CHECKED_PICTURES = 200
_OF_THE_DETECTOR = {"backbone": str, "size": int}
_WHY_NOT = {
    "preset": "it always trains smt-words",
    "model": "it always trains smt-words",
    "features": "it trains its own detector",
    "scenes": "the boxes are its scenes",
    "from": "it starts from the shipped model",
    "split": "the export's own lists decide",
    "val-split": "the export's own lists decide",
}


@dataclass(frozen=True)
class Accuracy:
    percent: float
    questions: int


@dataclass(frozen=True)
class BoxScores:
    detector: dict[str, DetectorScore]
    from_pixels: Accuracy | None  # on generated questions. None if no picture was held back
    own_questions: Accuracy | None  # which it was trained on, and from the boxes if they have any
    example: str  # a question to try


def boxes_in(source: SourceLike, out: Path, options: Mapping[str, Any]) -> Path | None:
    """None for a source of questions. A folder with both has to suit the boxes."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if options["questions"] is not None:
        if path is None or (path.exists() and not holds_boxes(path)):
            raise InputError(
                f"--questions goes with labelled boxes, and {path or 'the source'} has none in "
                "COCO's, Pascal VOC's or YOLO's format. Name the questions as the source instead."
            )
        return path
    if path is None or not holds_boxes(path):
        return None
    is_other_run = (out / ABOUT).is_file() and not (out / PLAN).is_file()  # which may be resuming
    suits_questions = is_other_run or any(map(options.get, (*_WHY_NOT, "column")))
    if not _has_questions(path, options["column"] or {}):
        return path
    return None if suits_questions or not _answers_from_boxes(path, options["images"]) else path


def _answers_from_boxes(folder: Path, images: str | None) -> bool:
    """Whether the boxes' labels could give the answers of the folder's questions."""
    source = Source(folder, InputSpec.of(images=images))
    answers = source.questions(split_to_train(source) or source.split_names[0]).table["answer"]
    boxes = read_boxes(folder, Path(images) if images else None)
    return sayable(answers, attributes_in(boxes.splits["train"]))[0] >= LEAST_SHARE


def train_from_boxes(
    source: Path,
    out: Path,
    options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    resume: bool,
    fit: Callable[[Trainer], None],
) -> tuple[TrainState, BoxScores]:
    """`options` go by their names on the command line. `overrides` are the settings."""
    _require_fitting(source, options)
    if not resume:
        require_unused(out, "Choose another folder, or continue its run with --resume.")
    elif not (out / PLAN).is_file():
        raise InputError(f"cannot resume {out}: it is no run from boxes, for it has no {PLAN}")
    inputs = InputSpec.of(columns=options["column"], skip_unusable=options["skip-unusable"])
    boxes = read_boxes(source, Path(options["images"]) if options["images"] else None)
    boxes = replace(boxes, splits=with_flags(boxes.splits))
    trained, held_back = trained_and_held_back(boxes)
    attributes: Attributes = attributes_in(boxes.splits["train"])
    _announce_names(attributes)
    further = None
    if options["questions"] is not None:
        further = FurtherQuestions.read(options["questions"], inputs, boxes, attributes)
    elif _has_questions(source, {}):
        say(f"training on the boxes in {source} alone. --questions adds a table of questions")
    plan: dict[str, Any] = {
        "boxes": _fingerprint([*trained, *held_back]),
        "questions": further and further.fingerprint,
        "detector": _detector_settings(overrides, options["steps"]),
        "settings": {name: it for name, it in overrides.items() if name not in _OF_THE_DETECTOR},
    }
    plan = _resumed(out, plan) if resume else plan
    parent = Run.open(SHIPPED_RUN)
    config = answerer_config(parent, plan["settings"], plan["detector"].get("steps"))

    with _folder_of(out, plan, resume):
        seed = config.training.seed
        scores = train_on_boxes(boxes, out / DETECTOR_FILE, seed=seed, **plan["detector"])
        extractor = DetectorExtractor(out / DETECTOR_FILE)
        attributes = extractor.detector.attributes
        true = {
            str(it.path): _true_regions(it, attributes)
            for it in held_back
            if _is_askable(it, attributes)
        }
        checks = asked_about(dict([*true.items()][:_MOST_CHECKED_PICTURES])) if true else None
        own = _with_regions(further, extractor, attributes) if further else None
        own_gpu = [torch.cuda.current_device()] if torch.cuda.is_available() else []
        with torch.random.fork_rng(own_gpu):  # the seed is the run's, not the caller's
            trainer = trainer_for(out, config, parent, attributes, own, checks)
            if (out / CHECKPOINTS["last"]).is_file():
                _restore(trainer)
            else:
                seen = _seen(it.path for it in trained)
                (seen.including(further.listing) if further else seen).save(out / OWN_FILE)
                _seen(it.path for it in held_back).save(out / VALIDATION_FILE)
                trainer.run.save(out)
                trainer.save(out)
            fit(trainer)

    predictor = Predictor(Encoder(Run.open(out)), guess=True)
    if checks:
        found = {it: _detected(Path(it), extractor, attributes) for it in checks.regions}
        checks = replace(checks, regions=found)
    from_pixels, own_questions = (_accuracy(predictor, it) if it else None for it in (checks, own))
    noun = next(it for (name, _), it in names_of(attributes).items() if name == CATEGORY)
    example = f"How many {plural(noun.said)} are there?"
    return trainer.state, BoxScores(scores, from_pixels, own_questions, example)


def _has_questions(path: Path, columns: Mapping[str, str]) -> bool:
    try:
        return bool(find_layout(path, columns).splits)
    except InputError:
        return False


def _require_fitting(source: Path, options: Mapping[str, Any]) -> None:
    for name in filter(options.get, _WHY_NOT):
        raise InputError(f"{source} holds boxes, and for those {_WHY_NOT[name]}. Drop --{name}.")
    if options["questions"] is None:
        for name in filter(options.get, ("column", "skip-unusable")):
            raise InputError(f"--{name} is for a table of questions. Drop it, or add --questions.")
    if distributed.world_size() > 1:
        raise InputError("a run from boxes trains in one process. Start it without torchrun.")


def _detector_settings(overrides: Mapping[str, Any], steps: int | None) -> dict[str, Any]:
    settings = {name: overrides[name] for name in _OF_THE_DETECTOR if name in overrides}
    for name, it in settings.items():
        if type(it) is not _OF_THE_DETECTOR[name]:
            wanted = "a whole number" if name == "size" else "a name"
            raise InputError(f"the setting {name} must be {wanted}, not {it!r}")
    if steps is not None and steps < 2:
        raise InputError("--steps must be at least 2")
    return settings | ({"steps": steps} if steps else {})


@contextmanager
def _folder_of(out: Path, plan: Mapping[str, Any], resume: bool) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        with sole_writer(out):
            if not resume:
                write_json(out / PLAN, plan)
            yield
    except BaseException as error:
        if not resume and {it.name for it in out.iterdir()} <= {PLAN, LOCK}:
            for name in (PLAN, LOCK):  # no work is lost, and the mended command can start anew
                (out / name).unlink(missing_ok=True)
        elif isinstance(error, KeyboardInterrupt) and not (out / ABOUT).is_file():
            say(f"stopped. {out} keeps what is done: continue with --resume.")
        raise


def _announce_names(attributes: Attributes) -> None:
    """It also refuses, before any long work, the names that no question could tell apart."""
    named = [
        f'{value!r} as "{it.said}"'
        for (_, value), it in names_of(attributes).items()
        if it.is_prefixed
    ]
    if named:
        say(f"these names mean something else on their own, so ask for {first_few(named)}")


def _fingerprint(pictures: Sequence[LabelledImage]) -> str:
    labels = [(it.boxes_N4.round(5).tolist(), it.attributes) for it in pictures]
    return short_hash(file_digests(it.path for it in pictures), labels)


def _resumed(out: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """The stored plan. What the command leaves out is as it was."""
    require_own_files(out, [PLAN, DETECTOR_FILE])
    stored = read_json(out / PLAN)
    try:
        for name in ("boxes", "questions"):
            if stored[name] != asked[name]:
                raise InputError(f"cannot resume {out}: it was started with other {name}")
        parent, detector = Run.open(SHIPPED_RUN), stored["detector"]
        settings = stored["settings"] | asked["settings"]
        before, now = (
            answerer_config(parent, it, detector.get("steps")).decisive_values
            for it in (stored["settings"], settings)
        )
        kept = _detector_settings(detector, detector.get("steps"))
        for name, it in asked["detector"].items():
            before[own := f"the detector's {name}"], now[own] = kept.get(name, "the default"), it
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{out / PLAN} is damaged ({error!r})") from error
    if changes := [f"{n} was {it} and is now {now[n]}" for n, it in before.items() if it != now[n]]:
        raise InputError(f"cannot resume {out} with other settings: {'; '.join(changes)}")
    return {**stored, "detector": kept, "settings": settings}


def _restore(trainer: Trainer) -> None:
    stored = Run.open(trainer.run.folder)
    marks = [
        (it.data["train"]["fingerprint"], it.generated, it.started_from)
        for it in (stored, trainer.run)
    ]
    if marks[0] != marks[1]:
        raise InputError(
            f"cannot resume {stored.folder}: this version of smtvqa would train its answerer "
            f"otherwise. Delete its {CHECKPOINTS['last']}, and resuming keeps only the detector."
        )
    trainer.restore()
    say(f"resuming the answerer from step {trainer.state.step}")


def _seen(paths: Iterable[Path]) -> TrainedOn:
    listed = list(paths)
    by_key = dict(zip(map(picture_key, file_digests(listed)), listed, strict=True))
    return TrainedOn(np.array(sorted(by_key), np.int64), thumbnails=Thumbnails.of(by_key))


def _is_askable(picture: LabelledImage, attributes: Attributes) -> bool:
    """Not if the true answers would go by a class that the run has no name for."""
    classes = {it[CATEGORY] for it in picture.attributes}
    return bool(classes) and classes <= set(attributes[CATEGORY])


def _true_regions(picture: LabelledImage, attributes: Attributes) -> Regions:
    return labelled_regions(picture.attributes, picture.boxes_N4, attributes)


def _detected(path: Path, extractor: Extractor, attributes: Attributes) -> Regions:
    return replace(extractor.regions([load_image(path)])[0], attributes=attributes)


def _with_regions(
    further: FurtherQuestions, extractor: Extractor, attributes: Attributes
) -> Questions:
    """A picture's true boxes explain its answers better than the detector's would."""
    regions = {
        image: _true_regions(it, attributes)
        if isinstance(it, LabelledImage)
        else _detected(it, extractor, attributes)
        for image, it in further.pictures.items()
    }
    return Questions(further.source, further.examples, regions)


def _accuracy(predictor: Predictor, questions: Questions) -> Accuracy:
    split = questions.split()
    pairs = zip(predictor.answers(split).guess, split.column("answer"), strict=True)
    right = sum(split.rule.key(str(given)) == split.rule.key(truth) for given, truth in pairs)
    return Accuracy(100 * right / len(split), len(split))
