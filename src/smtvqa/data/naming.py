"""From the names that labelling tools export, such as "Platelets" or "hard-hat", to English.

A run reads each name as one word, so that a hot dog is no dog.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import inflection
import pyarrow as pa

from smtvqa.core.errors import InputError
from smtvqa.core.schema import ABSENT, Attributes, LabelledImage
from smtvqa.data.prepared import Split
from smtvqa.data.questions import PARSE_COLUMNS, beside
from smtvqa.datasets.boxes import CATEGORY
from smtvqa.models.words.reader import NUMERALS
from smtvqa.text.phrases import is_mark
from smtvqa.text.spelling import is_english
from smtvqa.world.english import Wording, Words
from smtvqa.world.english.phrasebook import phrasebook
from smtvqa.world.english.pruning import words_in
from smtvqa.world.english.wording import noun_attribute, plural
from smtvqa.world.layout import PHOTO

Label = tuple[str, str]  # an attribute and its value

_PART = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_FLAGS = {"yes": True, "true": True, "no": False, "false": False}
_KINDS = {"kind": 3, "type": 3, "class": 1, "category": 1}
# After these, "no helmet" denies a helmet even where "no-helmet" is a class.
_BEFORE_A_DENIAL = ("there", "is", "are", "with", "has", "have", "but")


class Name(NamedTuple):
    said: str  # in a sentence, and in the singular
    word: str  # as a run reads it
    is_prefixed: bool = False  # by its attribute, for on its own it means something else


def with_flags(splits: Mapping[str, Sequence[LabelledImage]]) -> dict[str, list[LabelledImage]]:
    """As in scenes: where `broken` is yes or no, an object is "broken" or "not broken"."""
    pictures = [it for own in splits.values() for it in own]
    pairs = {pair for it in pictures for own in it.attributes for pair in own.items()}
    flags = {n for n, _ in pairs if n != CATEGORY} - {
        n for n, it in pairs if it.lower() not in _FLAGS
    }
    # Some tools write a flag only where it is set.
    unset = dict.fromkeys(
        sorted(flags - {n for n, it in pairs if not _FLAGS.get(it.lower())}), "no"
    )

    def worded(own: Mapping[str, str]) -> dict[str, str]:
        return {
            name: it if name not in flags else name if _FLAGS[it.lower()] else f"not {name}"
            for name, it in {**unset, **own}.items()
        }

    return {
        name: [replace(it, attributes=list(map(worded, it.attributes))) for it in own]
        for name, own in splits.items()
    }


def names_of(attributes: Attributes) -> dict[Label, Name]:
    """A flag's "not broken" has none, since negation says it."""
    noun = noun_attribute(attributes)
    labels = [
        (name, it)
        for name, values in attributes.items()
        for it in values
        if it not in (ABSENT, f"not {name}")
    ]
    _require_distinct(labels)
    spelt = Counter(key_of(value) for _, value in labels)
    said, prefixed = {}, set()
    for name, value in labels:
        text = _spoken(value)
        if name == noun and key_of(singular(text)) not in spelt:
            text = singular(text)
        is_shared = name != noun and spelt[key_of(value)] > 1
        if is_shared or _is_reserved(key_of(text)):
            text = f"{'class' if name == noun else _spoken(name)} {_spoken(value)}"
            prefixed.add((name, value))
        said[name, value] = text
    words = {label: word_of(text) for label, text in said.items()}
    taken = set(words.values())
    for label, word in words.items():  # "glass" beside "glasses"
        if label[0] == noun and plural(word) in taken - {word}:
            words[label] = f"{word}_"
    return {it: Name(said[it], words[it], it in prefixed) for it in labels}


def spellings_of(attributes: Attributes) -> dict[str, str]:
    """For `Names`. Where two labels could be meant, the one that is spelt so wins."""
    noun, plurals, own = noun_attribute(attributes), dict[str, str](), {}
    for (attribute, value), name in names_of(attributes).items():
        own[key_of(name.said)] = name.word
        if attribute != noun:  # "how many Audis"
            plurals |= {it: name.word for it in [key_of(plural(name.said))] if not _is_reserved(it)}
        else:
            said = name.said.lower()
            forms = [plural(said), inflection.pluralize(said), f"{said}s"]
            forms += [] if name.is_prefixed else [value]
            plurals |= {
                key_of(it): plural(name.word) for it in forms if not _is_reserved(key_of(it))
            }
    for word in sorted(word_of(_spoken(it)) for it in attributes if it != noun):
        plurals |= {key_of(it): it for it in (word, plural(word))}
    return plurals | own


def wording_for(attributes: Attributes, for_people: bool = False) -> Wording:
    """With no synonyms of CLEVR's. Unless it is `for_people`, each name is a run's one word."""
    noun, labels = noun_attribute(attributes), {}
    for (attribute, value), name in names_of(attributes).items():
        said = [name.said if for_people else name.word]
        labels[f"{attribute}={value}"] = Words(said) if attribute == noun else Words((), said)
    called = {it: _spoken(it) if for_people else word_of(_spoken(it)) for it in attributes}
    own = {form for it in called.values() for form in (it, plural(it), f"{it}ed")}
    return Wording(
        labels,
        {it: _KINDS if it == noun else [word] for it, word in called.items()},
        _tables()["phrases"],
        further_phrases=_tables()["further_phrases"],
        layout=PHOTO,
        avoid=sorted(_avoided() - own),
    )


def key_of(text: str) -> str:
    """What all spellings of a name share."""
    return "".join(_PART.findall(text.lower()))


def word_of(text: str) -> str:
    return "_".join(_PART.findall(text.lower()))


class Names:
    """Finds the names in questions, however their parts are joined."""

    def __init__(self, spellings: Mapping[str, str]) -> None:
        self._words = spellings
        self._starts = {key[:end] for key in spellings for end in range(1, len(key) + 1)}

    def word_for(self, typed: str) -> str:
        return self._words.get(key_of(typed), typed) if "'" not in typed[:1] else typed

    def joined(self, split: Split) -> Split:
        """The parts of each name are one word, which keeps the letters that were typed."""
        return with_words(split, map(self._joined, split.column("words"))) if self._words else split

    def read(self, split: Split) -> Split:
        """For training, where each name has to be the run's word for it."""
        if not self._words:
            return split
        joined = map(self._joined, split.column("words"))
        return with_words(split, (list(map(self.word_for, it)) for it in joined))

    def _joined(self, typed: Sequence[str]) -> list[str]:
        words, start = [], 0
        while start < len(typed):
            end = self._end_of_name(typed, start)
            words.append("".join(typed[start:end]))
            start = end
        return words

    def _end_of_name(self, typed: Sequence[str], start: int) -> int:
        """Of the longest that starts there, or else of that one word."""
        key, longest = "", start + 1
        for place in range(start, len(typed)):
            if (key := key + key_of(typed[place])) not in self._starts:
                break
            if key in self._words and not is_mark(typed[place]):
                longest = place + 1
        first, *others = typed[start:longest]
        is_denial = (
            first in ("no", "not")
            and "-" not in others
            and key_of("".join(others)) in self._words
            and start > 0
            and typed[start - 1] in _BEFORE_A_DENIAL
        )
        return start + 1 if is_denial else longest


def with_words(split: Split, changed: Iterable[list[str]]) -> Split:
    """Of a split without parses, in which each word is its own head."""
    words = list(changed)
    columns = [words, [[""] * len(it) for it in words], [list(range(len(it))) for it in words]]
    others = split.questions.drop_columns(PARSE_COLUMNS.names)
    return replace(split, questions=beside(others, pa.table(columns, schema=PARSE_COLUMNS)))


def _spoken(name: str) -> str:
    """Only an abbreviation keeps its capitals."""
    words = _CAMEL_HUMP.sub(" ", name).replace("_", " ").split()
    return " ".join(it if it.removesuffix("s").isupper() else it.lower() for it in words)


def singular(noun: str) -> str:
    """The rules alone would make "pastum" of pasta, and "canva" of canvas."""
    last = _PART.findall(noun)[-1]
    one = inflection.singularize(last)
    is_plural = plural(one) == last and (is_english(one) or not is_english(last))
    return noun.removesuffix(last) + one if is_plural and noun.endswith(last) else noun


def _is_reserved(key: str) -> bool:
    return key.isdecimal() or key in NUMERALS or key in _tables()["reserved"].split()


def _require_distinct(labels: Sequence[Label]) -> None:
    first: dict[Label, str] = {}
    for attribute, value in labels:
        if not key_of(value) or not key_of(attribute):
            raise InputError(
                f"the {attribute} {value!r} cannot be asked for, as that takes a letter or a "
                "digit. Rename it."
            )
        if (other := first.setdefault((attribute, key_of(value)), value)) != value:
            raise InputError(
                f"no question can tell the {attribute} {value!r} from {other!r}, for they differ "
                "only in capitals or marks. Give them one name, or rename one."
            )


@cache
def _avoided() -> set[str]:
    """Also what only the unanswerable questions say, such as "people". Unknown, it is declined."""
    words = {name: words_in(it) for name, it in phrasebook().items()}
    return {*_tables()["avoid"].split(), *words.pop("unanswerable").difference(*words.values())}


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
