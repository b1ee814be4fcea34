"""The words for labels and for the names of attributes."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from smtvqa.core.schema import ABSENT, Attributes
from smtvqa.world.english.phrasebook import flattened, parsed, phrasebook
from smtvqa.world.english.pruning import without
from smtvqa.world.layout import GROUND

Synonyms: TypeAlias = Sequence[str] | Mapping[str, int]  # equally likely, or each with a weight


@dataclass(frozen=True)
class Words:
    """The ways to say one label. A label without nouns or adjectives goes by its own name."""

    nouns: Synonyms = ()  # "ball"
    adjectives: Synonyms = ()  # "shiny"
    predicates: Synonyms = ()  # "made of metal", after "is" or a noun
    features: Synonyms = ()  # "a shiny finish", after "has" or "with"
    abilities: Synonyms = ()  # "roll", after "can"
    plural_adjectives: Synonyms = ()  # "larger", which picks one object if its noun is singular
    parts: Synonyms = ()  # "top", as in "the top of a tower"


@dataclass(frozen=True)
class Wording:
    """Synonyms by label and by the name of an attribute. They take the place of built-in ones."""

    labels: Mapping[str, Words] = field(default_factory=dict)
    attributes: Mapping[str, Synonyms] = field(default_factory=dict)
    # Tables like those of `phrases/`. An empty text rules out what needs that phrase.
    phrases: Mapping[str, Any] = field(default_factory=dict)
    further_phrases: Mapping[str, Any] = field(default_factory=dict)  # lines to add to those
    # By a container's label, the `labels` and `phrases` that differ for it and what it holds.
    within: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    avoid: Sequence[str] = ()  # words that no phrase may have
    layout: str = GROUND  # what the relations mean
    container_share: float = 0.7  # of the questions about scenes that have containers
    statement_share: float = 0.3  # of those among them that get yes or no

    def __post_init__(self) -> None:
        """A benchmark gives plain data, with a mapping for each `Words`."""
        given: Mapping[str, Any] = self.labels
        labels = {name: it if isinstance(it, Words) else Words(**it) for name, it in given.items()}
        object.__setattr__(self, "labels", labels)

    def of(self, attribute: str, value: str) -> Words | None:
        """A label goes by its value, or by ATTRIBUTE=VALUE where several attributes have that."""
        return self.labels.get(f"{attribute}={value}") or self.labels.get(value)

    def inside(self, label: str) -> "Wording":
        own = self.within[label]
        phrases = dict(flattened(self.phrases)) | dict(flattened(own.get("phrases", {})))
        return replace(self, labels={**self.labels, **own.get("labels", {})}, phrases=phrases)


@dataclass(frozen=True, slots=True)
class Entry:
    """`Words`, with each word as often as its weight."""

    nouns: list[str]
    adjectives: list[str]
    predicates: list[str]
    features: list[str]
    abilities: list[str]
    plural_adjectives: list[str]
    parts: list[str]


class Lexicon:
    """A wording, completed for the labels and attributes of some scenes."""

    def __init__(self, attributes: Attributes, wording: Wording | None = None) -> None:
        wording, built_in = wording or Wording(), _built_in()
        self.phrases = phrasebook() | parsed(wording.phrases)
        for name, lines in parsed(wording.further_phrases).items():
            self.phrases[name] = [*self.phrases[name], *lines]
        if avoided := set(wording.avoid):
            self.phrases = {name: without(it, avoided) for name, it in self.phrases.items()}
        self.noun = noun_attribute(attributes)
        # "Square" stands for a cube only where nothing is labelled a square.
        taken = {*attributes, *(value for values in attributes.values() for value in values)}
        self.names = {
            name: repeated(wording.attributes.get(name, ()))
            or repeated(built_in["attributes"].get(name, ()), taken - {name})
            or [_spoken(name)]
            for name in attributes
        }
        self.entries = {
            (name, value): self._entry(name, value, wording.of(name, value), taken - {value})
            for name, values in attributes.items()
            for value in values
            if value != ABSENT
        }

    def _entry(self, name: str, value: str, words: Words | None, taken: set[str]) -> Entry:
        is_noun = name == self.noun
        if words is None:
            words = Words(**_built_in()["labels"].get(name, {}).get(value, {}))
        else:
            taken = set()
        entry = Entry(*(repeated(getattr(words, it.name), taken) for it in fields(Words)))
        if is_noun and not entry.nouns:
            entry.nouns.append(_spoken(value))
        if not is_noun and not entry.adjectives:
            is_word = value[:1].isalpha() and value.lower() not in ("yes", "no", "true", "false")
            entry.adjectives.append(_spoken(value if is_word else f"{name} {value}"))
        for key, patterns in _built_in()["patterns"].get(name, {}).items():
            own = entry.nouns if is_noun else entry.adjectives
            said = [word for word in dict.fromkeys(own) if " " not in word][:2]
            getattr(entry, key).extend(
                it.format(word, label=_spoken(value)) for it in patterns for word in said
            )
        return entry


def noun_attribute(attributes: Attributes) -> str:
    """The one whose values are nouns, or "" if there is none."""
    return next((it for it in _built_in()["noun_attributes"] if it in attributes), "")


@cache
def plural(noun: str) -> str:
    start, _, last = noun.rpartition(" ")
    if irregular := _built_in()["plurals"].get(last):
        return f"{start} {irregular}".strip()
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "z", "ch", "sh")) else f"{noun}s"


def _spoken(name: str) -> str:
    return name.replace("_", " ")


def repeated(synonyms: Synonyms, taken: frozenset[str] | set[str] = frozenset()) -> list[str]:
    weights = synonyms if isinstance(synonyms, Mapping) else dict.fromkeys(synonyms, 1)
    return [word for word, weight in weights.items() if word not in taken for _ in range(weight)]


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
