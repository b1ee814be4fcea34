"""Questions as a run reads them: new words respelt, left out if harmless, or given stand-ins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from smtvqa.core.schema import Ints
from smtvqa.data.naming import Names
from smtvqa.data.prepared import Split
from smtvqa.data.questions import PARSE_COLUMNS, beside
from smtvqa.data.vocabulary import Vocabulary
from smtvqa.text.fillers import filler_spans, places_without
from smtvqa.text.neighbours import NEARLY_THE_SAME, Neighbours
from smtvqa.text.phrases import is_mark
from smtvqa.text.spelling import Speller
from smtvqa.world.english.wording import noun_attribute


@dataclass(frozen=True)
class Wording:
    """One question, as the model gets it."""

    words: list[str]
    places: list[int]  # of each among the words that were typed
    read_as: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    # Stand-ins that are too far off to rely on. `words` has them, and `unknown` the typed words.
    guessed_as: dict[str, str] = field(default_factory=dict)

    def when_guessing(self) -> "Wording":
        unknown = [it for it in self.unknown if it not in self.guessed_as]
        return replace(self, read_as=self.read_as | self.guessed_as, unknown=unknown, guessed_as={})

    def places_of_tokens(self, vocabulary: Vocabulary) -> Ints:
        """For each token, the typed word that it comes from."""
        return np.repeat(self.places, list(map(len, vocabulary.tokenizer.encode(self.words))))


@dataclass(frozen=True)
class Reworded:
    typed: Split
    changed: Mapping[int, Wording]  # by row, for the questions with a new word

    def wording(self, row: int) -> Wording:
        if row in self.changed:
            return self.changed[row]
        words = self.typed.questions["words"][row].as_py()
        return Wording(words, list(range(len(words))))

    @property
    def split(self) -> Split:
        """The parses are edited, not made anew, so prepared data needs no parser."""
        if not (rows := list(self.changed)):
            return self.typed
        questions = self.typed.questions
        parses = questions.select(PARSE_COLUMNS.names).cast(PARSE_COLUMNS)
        edited = [
            {"words": it.words, **_parse_of(it.places, parse["tags"], parse["heads"])}
            for it, parse in zip(self.changed.values(), parses.take(rows).to_pylist(), strict=True)
        ]
        order = np.arange(len(questions))
        order[rows] = len(questions) + np.arange(len(rows))
        parses = pa.concat_tables([parses, pa.Table.from_pylist(edited, PARSE_COLUMNS)]).take(order)
        others = questions.drop_columns(PARSE_COLUMNS.names)
        return replace(self.typed, questions=beside(others, parses))


def _likely_nouns(vocabulary: Vocabulary) -> set[str]:
    """Without a parse: the words that are known in both numbers, and the names of objects."""
    known, attributes = vocabulary.roles, vocabulary.attributes or {}
    names = {it.lower() for it in attributes.get(noun_attribute(attributes), ())}
    names |= {it for it in known if len(it) > 2 and f"{it}s" in known}
    return known.keys() & {*names, *(f"{it}s" for it in names)}


class Reworder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known, self._names = vocabulary.roles, Names(vocabulary.names or {})
        parsed = {word for word, role in vocabulary.roles.items() if role == "noun"}
        self._nouns = parsed or _likely_nouns(vocabulary)
        kinds = set(vocabulary.attributes or ())  # "how many patterns" counts no objects
        self._speller = Speller(self._known, self._nouns - kinds)

    def new_words(self, words: Sequence[str]) -> list[str]:
        return [it for it in words if it not in self._known and not is_mark(it)]

    def read(self, split: Split) -> Reworded:
        split = self._names.joined(split)
        is_new = np.array([it not in self._known for it in split.parses.word_list])
        rows = np.unique(split.parses.question_W[is_new[split.parses.words_W]])
        typed = split.questions["words"].take(rows).to_pylist()
        return Reworded(split, dict(zip(rows.tolist(), map(self._wording, typed), strict=True)))

    def _wording(self, typed: Sequence[str]) -> Wording:
        words, places, read_as = list[str](), list[int](), {}
        for place, (before, word) in enumerate(zip(["", *typed], typed, strict=False)):
            word = self._names.word_for(word)
            if word not in self._known and (meant := self._speller.read(word, before)):
                read_as[word] = meant
                words += meant.split()
            else:
                words.append(word)
            places += [place] * (len(words) - len(places))
        spans = filler_spans(words, self._known, self._nouns) if self.new_words(words) else []
        kept = places_without(words, spans)
        if all(is_mark(words[n]) for n in kept):  # "Thanks!" is no question
            spans, kept = [], list(range(len(words)))
        ignored = [" ".join(words[n] for n in span) for span in spans]
        words, places = [words[n] for n in kept], [places[n] for n in kept]
        return Wording(words, places, read_as, ignored, self.new_words(words))


def with_stand_ins(reworded: Reworded, neighbours: Neighbours) -> Reworded:
    unknown = {word for it in reworded.changed.values() for word in it.unknown}
    related, near = neighbours.of(unknown), neighbours.of(unknown, NEARLY_THE_SAME)
    changed = {
        row: replace(
            it,
            words=[related.get(word, word) for word in it.words],
            read_as=it.read_as | {word: near[word] for word in it.unknown if word in near},
            unknown=(left := [word for word in it.unknown if word not in near]),
            guessed_as={word: related[word] for word in left if word in related},
        )
        for row, it in reworded.changed.items()
    }
    return replace(reworded, changed=changed)


def _parse_of(
    places: list[int], tags: Sequence[str], heads: Sequence[int]
) -> dict[str, list[str] | list[int]]:
    """A word whose head is gone takes the one above. If the root is gone, a child is the root."""
    kept = {place: number for number, place in enumerate(places)}
    own_tags, own_heads, roots = [], [], dict[int, int]()
    for place in places:
        head = heads[place]
        while head not in kept and heads[head] != head:
            head = heads[head]
        is_new_root = head not in kept and head not in roots
        own_tags.append(tags[head if is_new_root else place])
        own_heads.append(kept[head] if head in kept else roots.setdefault(head, kept[place]))
    return {"tags": own_tags, "heads": own_heads}
