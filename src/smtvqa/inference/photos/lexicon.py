"""What `photos` knows of single words, from words.toml and the detector's list of nouns."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import inflection

from smtvqa.models.words.reader import NUMERALS
from smtvqa.text.phrases import is_mark
from smtvqa.text.spelling import Speller, is_english
from smtvqa.vision.open_vocabulary.grounder import COLORS, MATERIALS
from smtvqa.vision.open_vocabulary.nouns import KINDS, NOUNS


class Lists(NamedTuple):
    grammar: set[str]
    known: set[str]  # for which a typo may be taken
    nouns: set[str]
    heads: set[str]  # the last words of the nouns
    unread: set[str]
    phrases: dict[str, str]
    postures: set[str]
    portions: set[str]
    states: dict[str, tuple[str, ...]]  # each with its group
    synonyms: dict[str, str]
    relations: dict[tuple[str, ...], tuple[str, bool]]  # and whether the words are a verb
    beyond: dict[str, str]
    beyond_by_form: dict[str, str]


def is_grammar(word: str) -> bool:
    is_number = word in NUMERALS or word.isdecimal()
    return word in lists().grammar or is_number or is_mark(word) or not word


def is_adjective(word: str) -> bool:
    word = lists().synonyms.get(word, word)
    return word in COLORS or word in MATERIALS or word in lists().states


def is_living(word: str) -> bool:
    return any(singular(word) in (it, *KINDS[it]) for it in ("person", "animal"))


def could_be_noun(word: str) -> bool:
    """Without an article, as in "are oranges or broccoli"."""
    return is_listed([word]) or singular(word) != word


def is_listed(words: Sequence[str], length: int = 0, exactly: bool = False) -> bool:
    if not words or len(words) < length:
        return False
    forms = [words[-1]] if exactly else [words[-1], singular(words[-1])]
    return any(joined([*words[:-1], it]) in lists().nouns for it in forms)


def joined(words: Sequence[str]) -> str:
    return " ".join(words).replace(" - ", "-")


def singular(word: str) -> str:
    """The rules alone make "ty" of "ties"."""
    if (ruled := inflection.singularize(word)) == word and not word.endswith("s"):
        return word
    forms = (ruled, word.removesuffix("s"), word.removesuffix("es"))
    listed = (it for it in forms if it in lists().heads)
    return next(listed, ruled if is_english(ruled) or not is_english(word) else word)


@cache
def speller() -> Speller:
    return Speller(lists().known, ())


@cache
def lists() -> Lists:
    read = tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))
    relations = {
        tuple(phrase.split()): (relation, table == "verbs")
        for table in ("relations", "verbs")
        for relation, phrases in read[table].items()
        for phrase in phrases
    }
    grammar = {*read["grammar"].split(), "can", *(word for it in relations for word in it)}
    nouns = {*NOUNS, *read["newer"].split()}
    heads = {it.split()[-1] for it in nouns}
    return Lists(
        grammar=grammar,
        known={*grammar, *COLORS, *MATERIALS, *heads, *map(inflection.pluralize, heads)},
        nouns=nouns,
        heads=heads,
        unread=set(read["unread"].split()),
        phrases=read["phrases"],
        postures=set(read["postures"].split()),
        portions=set(read["portions"].split()),
        states={it: tuple(group) for group in read["states"] for it in group},
        synonyms=read["synonyms"],
        relations=relations,
        beyond={word: why for why, words in read["beyond"].items() for word in words.split()},
        beyond_by_form=read["beyond_by_form"],
    )
