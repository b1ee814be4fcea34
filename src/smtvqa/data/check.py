"""What is worth knowing about a data set before training on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smtvqa.data.answers import answer_list
from smtvqa.data.copies import Thumbnails
from smtvqa.data.holding_back import held_back
from smtvqa.data.listing import Listing
from smtvqa.data.seen import Seen
from smtvqa.data.source import Source
from smtvqa.scoring import RULES, rule_for


@dataclass(frozen=True)
class SplitCheck:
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
    kind: str
    identities: Mapping[str, int]  # of the pictures that are there. Copies have one

    def only(self, images: Sequence[str], is_wanted: bool) -> "_Part":
        is_named = pc.is_in(self.table["image"], pa.array(images, pa.string()))
        named = set(images)
        identities = {
            name: it for name, it in self.identities.items() if (name in named) == is_wanted
        }
        return _Part(self.table.filter(pc.equal(is_named, is_wanted)), self.kind, identities)

    @property
    def answered(self) -> pa.Table:
        return self.table.filter(self.table["answer"].is_valid())


def check_splits(source: Source, names: Sequence[str]) -> dict[str, SplitCheck]:
    listings = {name: source.listing(name) for name in names}
    parts = _parts(source, listings)
    train = source.split_to_train()
    if train in parts and not source.split_to_validate() and len(parts[train].answered):
        whole, listed = parts[train], listings[train]
        held = listed.questions["image"].filter(held_back(listed, Seen()))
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
            it.kind,
            {image: groups[key] for image, key in it.identities.items()},
        )
        for name, it in listings.items()
    }


def _check(name: str, parts: Mapping[str, _Part], train: _Part) -> SplitCheck:
    part = parts[name]
    rule, answered = rule_for(part.kind, part.table), part.answered
    scored = answered.take(rule.scored(answered))
    coverage = majority = accuracy = None
    taught = rule_for(train.kind, train.answered).answers_in(train.answered)
    if len(scored) and (known := answer_list(taught, rule)):
        (majority,) = answer_list(taught, rule, most=1)
        credits = rule.credits(scored, known)
        earned_Q = credits.earned(np.full(len(scored), known.index(majority)))
        coverage, accuracy = credits.ceiling, 100 * float(earned_Q.mean())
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
        contradicted=_contradicted(answered, part.kind),
        answers=len(answer_list(rule.answers_in(answered), rule)),
        coverage=coverage,
        majority_answer=majority,
        majority_accuracy=accuracy,
    )


def _contradicted(answered: pa.Table, kind: str) -> int:
    spellings = pc.unique(answered["answer"])
    keys = pa.array([RULES[kind].key(it) for it in spellings.to_pylist()], pa.string())
    asked = pc.replace_substring_regex(pc.utf8_lower(answered["question"]), r"[ ?.!]", "")
    keyed = pa.table({"image": answered["image"], "question": asked})
    keyed = keyed.append_column("key", keys.take(pc.index_in(answered["answer"], spellings)))
    counts = keyed.group_by(["image", "question"]).aggregate([("key", "count_distinct")])
    return int((counts["key_count_distinct"].to_numpy() > 1).sum())
