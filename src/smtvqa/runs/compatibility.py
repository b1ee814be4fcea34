"""A run meets a source: how it is opened, which questions are asked, and which are not new."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.errors import InputError
from smtvqa.core.progress import say
from smtvqa.data.copies import Listing
from smtvqa.data.prepared import Split
from smtvqa.data.source import Answers, Source, SourceLike
from smtvqa.data.spec import InputSpec
from smtvqa.data.splits import (
    VALIDATION_FILE,
    Mask,
    TrainedOn,
    held_back,
    split_to_evaluate,
    split_to_train,
    split_to_validate,
)
from smtvqa.datasets.base import WHOLE_FILE
from smtvqa.datasets.feature_files import ID_ADVICE
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.migrations import question_keys_for, unnoted_held_back, unnoted_validated
from smtvqa.runs.run import Run
from smtvqa.vision.choice import as_in_run
from smtvqa.vision.extractor import SCENE, input_kind


def source_for(encoder: Encoder, given: SourceLike, inputs: InputSpec) -> Source:
    """Opened in the way that the run sees. Features that it was not trained on are refused."""
    run = encoder.run
    inputs = replace(inputs, reads_parses=run.config.reads_parses)
    if inputs.extractor:
        inputs = inputs.through(as_in_run(inputs.extractor, run.extractor))
    source = Source(given, inputs, run.reading, run.vocabulary.roles)
    if source.is_prepared:  # the encoder checks each split
        return source
    if inputs.identity is None:
        kind = input_kind(run.extractor)
        if kind == "features" and not inputs.images:
            raise InputError(
                f"{run.name} was trained on features from {run.extractor!r}. "
                "Name the feature files of these questions with --features."
            )
        is_seen = kind != SCENE or inputs.images or (encoder.reads_pictures and source.has_pictures)
        source = source.through(as_in_run(encoder.extractor, run.extractor) if is_seen else None)
    encoder.require_extractor(source.inputs.identity or SCENE, str(source.path))  # before long work
    return source


# Which of a source's questions a run is asked, and which of those it has met before.
# A split that is named is taken whole. So is a separate test, even if it shares pictures with
# training. Of the run's own data, the default is only the pictures that it was not trained on.

HELD_BACK, TEST = "val", "test"
_TEST = re.compile(r"(?<![a-z])test", re.IGNORECASE)
_MOST, _NEARLY_ALL = 0.5, 0.9


@dataclass(frozen=True)
class Asked:
    name: str  # for people
    within: str  # the source's split that it is, or is part of
    data: Split
    is_trained: Mask  # for each question, whether its picture was trained on
    is_validated: Mask | None  # None where the run has not noted enough to tell

    @property
    def validated_questions(self) -> int | None:
        return None if self.is_validated is None else int(self.is_validated.sum())

    def only(self, rows: Mask, name: str) -> "Asked":
        is_validated = None if self.is_validated is None else self.is_validated[rows]
        return Asked(name, self.within, self.data.take(rows), self.is_trained[rows], is_validated)


def asked_split(run: Run, source: Source, name: str | None, answers: Answers = "all") -> Asked:
    """Where a source has no val split, what `train` holds back from it is that."""
    memory, train, val = _Memory(run, source), split_to_train(source), split_to_validate(source)
    parted = None if val or source.benchmark.is_suite else train
    if name == HELD_BACK and parted and name not in source.split_names:
        asked = memory.of(parted, answers)
        if asked.is_trained.any():
            return _untrained_part(run, source, asked, HELD_BACK)
        is_held = held_back(asked.data.listing, TrainedOn())
        return asked.only(is_held if is_held.any() else ~is_held, HELD_BACK)
    if name := name or split_for_refitted([run], source):
        return memory.of(name, answers)
    name = parted if parted and memory.is_own_table else split_to_evaluate(source)
    asked = memory.of(name, answers)
    if asked.is_trained.any() and memory.is_own(asked):
        return _untrained_part(run, source, asked, name if name == val else HELD_BACK)
    return asked


def split_for_refitted(runs: Iterable[Run], source: Source) -> str | None:
    """The test split, if one of the runs went on to train on what it had held back."""
    has_test = TEST in source.split_names and not split_to_validate(source)
    return TEST if has_test and any(it.config.training.refit for it in runs) else None


def held_back_by(run: Run, whole: Split) -> Mask:
    """The questions on which it validated, for a run that resumes."""
    if run.validated is None:
        return unnoted_held_back(whole, run.inherited)
    if not len(run.validated.pictures):
        raise InputError(f"cannot resume {run.folder}: its {VALIDATION_FILE} is missing")
    return np.isin(whole.picture_keys, run.validated.pictures)


def all_splits(run: Run, source: Source) -> dict[str, Split]:
    """But for those without any picture, if what is unusable is to be skipped."""
    names = source.split_names
    if source.inputs.skip_unusable:
        names = [it for it in names if len(source.listing(it).questions)] or names
    splits = source.splits(names)
    for data in splits.values():
        _require_true_join(run, source, data)
    return splits


def _require_true_join(run: Run, source: Source, data: Split) -> None:
    """Bare ids fit any split's pictures, so the features of training could stand in for these."""
    doubtful = [
        image
        for image, split in source.doubtful_images.items()
        # A run of format 1 has no names, so any other picture might be its own.
        if len(run.seen.names) or split.startswith(("val", "test"))
    ]
    if not doubtful or data.provenance.fingerprint == run.data["train"]["fingerprint"]:
        return
    is_doubtful = pc.is_in(data.questions["image"], pa.array(doubtful)).to_numpy()
    is_misjoined = is_doubtful & run.seen.has_picture(data.listing)
    is_misjoined &= ~run.seen.has_name(data.listing)
    if is_misjoined.sum() > _MOST * is_doubtful.sum():
        raise InputError(
            f"{source.inputs.feature_files} gives {data.column('image')[is_misjoined.argmax()]} "
            f"and most others the features of pictures that {run.name} was trained on under other "
            f"names. Give the features of these pictures. {ID_ADVICE}"
        )


def _untrained_part(run: Run, source: Source, asked: Asked, name: str) -> Asked:
    if asked.is_trained.all():
        raise InputError(
            f"{run.name} was trained on every picture of the {asked.within!r} split of "
            f"{source.path}. Give it other pictures, or take these with --split {asked.within}."
        )
    say(
        f"using only the pictures that {run.name} was not trained on. "
        f"--split {asked.within} has them all"
    )
    return asked.only(~asked.is_trained, name)


@dataclass(frozen=True)
class _Memory:
    """What a run knows of a source."""

    run: Run
    source: Source

    def of(self, name: str, answers: Answers) -> Asked:
        data = self.source.split(name, answers)
        _require_true_join(self.run, self.source, data)
        is_trained = self._met(self._trained, data)
        return Asked(name, name, data, is_trained, self._validated(data, is_trained))

    def is_own(self, asked: Asked) -> bool:
        run, source, name = self.run, self.source, asked.within
        trained, validated = (run.data[it]["fingerprint"] for it in ("train", "val"))
        fingerprint, train = asked.data.provenance.fingerprint, split_to_train(source)
        if not source.is_table:
            # To name the very file that was all trained on is to ask for that.
            is_same = fingerprint == trained or run.seen.has_any_file(source.paths(name))
            is_partly = not asked.is_trained.all() and (name != WHOLE_FILE or trained == validated)
            return is_same and is_partly
        if name == WHOLE_FILE and fingerprint == validated != trained:
            return False
        if train and source.are_apart(train, name):  # a separate test, unless rows were moved to it
            keys = question_keys_for(self._trained, asked.data.listing)
            if fingerprint == validated or not np.isin(keys, run.seen.questions).any():
                return False
        return self.is_own_table

    @cached_property
    def is_own_table(self) -> bool:
        """If it lies where that one lay, has most of the trained rows, or is mostly such rows.

        A table that calls itself a test is believed, unless it has nearly all of the trained rows.
        """
        run, source, seen = self.run, self.source, self.run.seen
        if not (source.is_table and len(seen.questions)):
            return False
        if seen.has_any_file(source.paths(*source.split_names)):
            return True
        keys = np.concatenate([question_keys_for(self._trained, it) for it in self._listings])
        earlier = run.inherited.questions  # before fine-tuning, it had another table
        tables = filter(len, (np.setdiff1d(seen.questions, earlier), earlier))
        share_of_trained = max(np.isin(rows, keys).mean() for rows in tables)
        if _TEST.search(source.path.stem):
            return bool(share_of_trained > _NEARLY_ALL)
        return bool(max(share_of_trained, np.isin(keys, seen.questions).mean()) > _MOST)

    @cached_property
    def _listings(self) -> list[Listing]:
        names = self.source.split_names
        return [
            self.source.listing(it) for it in names if len(names) < 2 or self.source.can_see(it)
        ]

    @cached_property
    def _trained(self) -> TrainedOn:
        seen = self.run.seen
        lacks_thumbnails = len(seen.thumbnails.keys) < len(seen.pictures)
        if lacks_thumbnails and self.source.is_table and input_kind(self.run.extractor) == "pixels":
            return seen.with_thumbnails_from(self._listings)
        return seen

    def _met(self, seen: TrainedOn, data: Split) -> Mask:
        is_met = seen.has_picture(data.listing)
        # Features that were extracted anew differ a little, and a picture is unlike its scene.
        kind = input_kind(data.provenance.extractor)
        needs_names = kind == "features" or kind != input_kind(self.run.extractor)
        if needs_names and seen.has_any_file(self.source.paths(*self.source.split_names)):
            return is_met | seen.has_name(data.listing)
        return is_met

    def _validated(self, data: Split, is_trained: Mask) -> Mask | None:
        if self.run.validated is None:
            return unnoted_validated(self.run.data, data, is_trained, self.source.is_table)
        return self._met(self.run.validated, data)
