"""Finds the further names that a user's questions have for labels, such as "white cells" for WBC.

The reader already understands the rest of each question. So each label is put in the place of the
new words, and the answers decide. Gradients would settle for any program that fits a few dozen
rows: where each picture has one white cell, "white" might as well mean "largest".
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from smtvqa.core.errors import first_few
from smtvqa.core.progress import say
from smtvqa.data.naming import Names, key_of, names_of, singular, with_words
from smtvqa.data.prepared import Split
from smtvqa.inference.forward import likeliest_answers
from smtvqa.models import Model
from smtvqa.runs.checkpoints import load_model
from smtvqa.runs.encoder import Encoder
from smtvqa.runs.run import Run
from smtvqa.vision.extractor import columns_of
from smtvqa.world.english.wording import noun_attribute, plural

_LEAST_RIGHT, _LEAST_LEAD = 0.6, 0.15  # of a phrase's rows. The lead is over every other reading
_FEWEST_AHEAD = 2  # rows
_MOST_PHRASES, _MOST_ROWS, _MOST_LABELS = 100, 30, 20


class _Use(NamedTuple):
    row: int
    start: int
    end: int
    is_plural: bool


class _Meaning(NamedTuple):
    shown: str
    words: tuple[str, ...]  # in the singular and in the plural. Empty if the phrase is left out


_ANYTHING, _NOTHING = _Meaning("any object", ("object", "objects")), _Meaning("", ())


def with_synonyms(run: Run, train: Split, model: Model | None = None) -> Run:
    """Only a run from boxes has names to add to. Other new words are left to training."""
    if not (names := dict(run.vocabulary.names or {})) or not len(train):
        return run
    model = (model or load_model(run)).eval()
    found, tried = dict[str, str](), dict[str, list[list[str]]]()
    while True:  # a question with two new names tells of the second once the first is known
        read, before = Names(names).read(train), len(found)
        words = read.column("words")
        for phrase, uses in _new_phrases(words, run.vocabulary.roles).items():
            if tried.get(phrase) == (asked := [words[it.row] for it in uses]):
                continue
            tried[phrase] = asked
            if meaning := _meaning_of(uses, asked, read, run, model):
                spellings = map(key_of, (phrase, plural(phrase)))
                names = dict(zip(spellings, meaning.words, strict=True)) | names
                found[phrase] = meaning.shown
        if len(found) == before:
            break
    if found:
        pairs = [f"{phrase!r} as {it}" for phrase, it in found.items()]
        say(f"by the answers, reading {first_few(pairs, shown=20)}")
    return replace(run, vocabulary=replace(run.vocabulary, names=names))


def _new_phrases(words: Sequence[Sequence[str]], known: Mapping[str, str]) -> dict[str, list[_Use]]:
    """The commonest runs of unknown words, in the singular."""
    uses = defaultdict(list)
    for row, own in enumerate(words):
        for start, end in _unknown_spans(own, known):
            phrase = singular(typed := " ".join(own[start:end]))
            uses[phrase].append(_Use(row, start, end, phrase != typed))
    commonest = sorted(uses, key=lambda it: -len(uses[it]))[:_MOST_PHRASES]
    return {it: uses[it][:_MOST_ROWS] for it in commonest if len(uses[it]) >= _FEWEST_AHEAD}


def _unknown_spans(words: Sequence[str], known: Mapping[str, str]) -> Iterator[tuple[int, int]]:
    def is_new(place: int) -> bool:
        if words[place] == "-" and 0 < place < len(words) - 1:
            return words[place - 1] not in known and words[place + 1] not in known
        return words[place] not in known and bool(key_of(words[place]))

    for are_new, group in groupby(range(len(words)), is_new):
        if are_new and key_of(words[(places := list(group))[-1]]):
            yield places[0], places[-1] + 1


def _meaning_of(
    uses: Sequence[_Use], asked: Sequence[list[str]], split: Split, run: Run, model: Model
) -> _Meaning | None:
    rows = np.array([it.row for it in uses])
    meanings = [_NOTHING, _ANYTHING, *_labels_in(split.take(rows), run)]
    tried = with_words(
        split.take(np.tile(rows, len(meanings))),
        [
            [*words[: it.start], *meaning.words[it.is_plural :][:1], *words[it.end :]] or ["?"]
            for meaning in meanings
            for it, words in zip(uses, asked, strict=True)
        ],
    )
    columns, _ = likeliest_answers(model, Encoder(run).encode(tried))
    targets = tried.rule.soft_targets(tried.questions, run.vocabulary.answers_about(tried))
    right_M = np.asarray(targets.earned(columns)).reshape(len(meanings), -1).sum(axis=1)
    *others, best = right_M.argsort(kind="stable")
    if meanings[best] is _ANYTHING:  # "how many are there?" counts the objects too
        others.remove(0)
    lead = right_M[best] - right_M[others].max(initial=0)
    is_clear = lead >= max(_FEWEST_AHEAD, _LEAST_LEAD * len(rows))
    return (
        meanings[best] if best and is_clear and right_M[best] >= _LEAST_RIGHT * len(rows) else None
    )


def _labels_in(split: Split, run: Run) -> list[_Meaning]:
    """Those that the most of its objects have."""
    attributes = run.vocabulary.attributes or {}
    regions, columns = split.with_attributes(attributes).regions, columns_of(attributes)
    counts_V = (regions.features[regions.places(split.pictures), : len(columns)] > 0.5).sum(axis=0)
    names, noun = names_of(attributes), noun_attribute(attributes)
    labels = (columns[it] for it in np.argsort(-counts_V, kind="stable")[:_MOST_LABELS])
    words = {it: names[it].word for it in labels if it in names}
    return [
        _Meaning(value, (it, plural(it) if name == noun else it))
        for (name, value), it in words.items()
    ]
