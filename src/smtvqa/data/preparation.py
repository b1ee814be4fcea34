"""`prepare`: the check of a data set, and the work on it that comes before any training."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.core.files import require_unused
from smtvqa.data.copies import Listing, Thumbnails
from smtvqa.data.source import Source, SourceLike
from smtvqa.data.spec import Features, InputSpec
from smtvqa.data.splits import (
    TrainedOn,
    for_preparing,
    held_back,
    split_to_train,
    split_to_validate,
)
from smtvqa.data.vocabulary import answer_list
from smtvqa.datasets.base import Benchmark
from smtvqa.datasets.scoring import Rule


@dataclass(frozen=True)
class SplitCheck:
    """What is worth knowing about a data set before training on it."""

    questions: int
    pictures: int
    missing_pictures: int
    shared_pictures: dict[str, int]  # by the other split. A copy counts, in any format or size
    longest_question: int  # in words
    unanswered: int
    contradicted: int  # questions that are asked again of the same picture, with another answer
    answers: int
    # From the training split's answers, or without one from the split's own:
    coverage: float | None  # the best accuracy that they allow
    majority_answer: str | None
    majority_accuracy: float | None


@dataclass(frozen=True)
class _Part:
    table: pa.Table
    benchmark: Benchmark
    identities: Mapping[str, int]  # of the pictures that are there. Copies have one

    def only(self, images: Sequence[str], is_wanted: bool) -> "_Part":
        is_named = pc.is_in(self.table["image"], pa.array(images, pa.string()))
        named = set(images)
        identities = {
            name: it for name, it in self.identities.items() if (name in named) == is_wanted
        }
        return _Part(self.table.filter(pc.equal(is_named, is_wanted)), self.benchmark, identities)

    @property
    def answered(self) -> pa.Table:
        return self.table.filter(self.table["answer"].is_valid())


def check_splits(source: Source, names: Sequence[str]) -> dict[str, SplitCheck]:
    listings = {name: source.listing(name) for name in names}
    parts = _parts(source, listings)
    train = split_to_train(source)
    if train in parts and not split_to_validate(source) and len(parts[train].answered):
        whole, listed = parts[train], listings[train]
        held = listed.questions["image"].filter(held_back(listed, TrainedOn()))
        if images := pc.unique(held).to_pylist():
            del parts[train]
            train = "train"
            parts = {
                train: whole.only(images, False),
                "val (held back)": whole.only(images, True),
            } | parts
    return {
        name: _check(name, parts, parts.get(train or name, part)) for name, part in parts.items()
    }


def _parts(source: Source, listings: Mapping[str, Listing]) -> dict[str, _Part]:
    keys = np.concatenate([np.unique(it.picture_keys) for it in listings.values()])
    thumbnails = Thumbnails().union(*(it.thumbnails for it in listings.values()))
    groups = dict(zip(keys.tolist(), thumbnails.grouped(keys).tolist(), strict=True))
    return {
        name: _Part(
            source.table(name)[0] if source.is_prepared else source.questions(name).table,
            it.benchmark,
            {image: groups[key] for image, key in it.identities.items()},
        )
        for name, it in listings.items()
    }


def _check(name: str, parts: Mapping[str, _Part], train: _Part) -> SplitCheck:
    part = parts[name]
    rule, answered = part.benchmark.rule(part.table), part.answered
    scored = answered.take(rule.scored(answered))
    coverage = majority = accuracy = None
    taught = train.benchmark.rule(train.answered).answers_in(train.answered)
    if len(scored) and (known := answer_list(taught, rule)):
        (majority,) = answer_list(taught, rule, most=1)
        soft_targets = rule.soft_targets(scored, known)
        earned_Q = soft_targets.earned(np.full(len(scored), known.index(majority)))
        coverage, accuracy = soft_targets.ceiling, 100 * float(earned_Q.mean())
    own = set(part.identities.values())
    shared = Counter(
        {
            other: len(own.intersection(it.identities.values()))
            for other, it in parts.items()
            if other != name
        }
    )
    pictures = pc.count_distinct(part.table["image"]).as_py()
    spaces = pc.max(pc.count_substring(part.table["question"], " ")).as_py()
    return SplitCheck(
        questions=len(part.table),
        pictures=pictures,
        missing_pictures=pictures - len(part.identities),
        shared_pictures=dict(+shared),
        longest_question=0 if spaces is None else spaces + 1,
        unanswered=len(part.table) - len(answered),
        contradicted=_contradicted(answered, rule),
        answers=len(answer_list(rule.answers_in(answered), rule)),
        coverage=coverage,
        majority_answer=majority,
        majority_accuracy=accuracy,
    )


def _contradicted(answered: pa.Table, rule: Rule) -> int:
    spellings = pc.unique(answered["answer"])
    keys = pa.array([rule.key(it) for it in spellings.to_pylist()], pa.string())
    asked = pc.replace_substring_regex(pc.utf8_lower(answered["question"]), r"[ ?.!]", "")
    keyed = pa.table({"image": answered["image"], "question": asked})
    keyed = keyed.append_column("key", keys.take(pc.index_in(answered["answer"], spellings)))
    counts = keyed.group_by(["image", "question"]).aggregate([("key", "count_distinct")])
    return int((counts["key_count_distinct"].to_numpy() > 1).sum())


def prepare(
    source: SourceLike,
    *,
    features: Features | None = None,
    scenes: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unusable: bool = False,
    split: str | Sequence[str] = (),
    out: str | PathLike[str] | None = None,
    on_check: Callable[[dict[str, SplitCheck]], object] | None = None,
) -> dict[str, int]:
    """Parse and extract each split into the cache. With `out`, also write a portable copy.

    `on_check` gets the data check before that work. Returns the number of questions in each split.
    """
    if out is not None:
        require_unused(Path(out))
    opened = Source(source, InputSpec.of(features, scenes, images, columns, skip_unusable))
    opened, names = for_preparing(opened, [split] if isinstance(split, str) else split)
    if on_check:
        on_check(check_splits(opened, names))
    splits = opened.splits(names, answers="if any")
    if out is not None:
        opened.save_prepared(splits, Path(out))
    return {name: len(each) for name, each in splits.items()}
