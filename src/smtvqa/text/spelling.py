"""Reads a word that a run never learned as one that it knows, where only the spelling differs.

A wrong reading is worse than none. So an English word is never taken for a typo: a cone is not
"one", and a tube is no cube.
"""

import tomllib
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from string import ascii_lowercase
from typing import Any

import inflection

_SHORTEST_STEM = 3  # or "four" would be "for", and "its" the plural of "it"
# In three letters, only a swap or a doubling is put right. Other slips fit too many words.
_SHORTEST_TYPO, _LONGEST_TYPO = 3, 30
_SUFFIXES = ("less", "most")  # they are words too, but with another meaning
_RIVAL_SHARE = 0.1  # of a known word's frequency. Another word as common might as well be meant
_REMEMBERED = 1 << 14


class Speller:
    def __init__(self, known: Collection[str], nouns: Collection[str]) -> None:
        """`nouns` are the known words that mean the same in the singular and the plural."""
        self._known, self._nouns = known, nouns
        self._respelt = lru_cache(_REMEMBERED)(self._respell)

    def read(self, word: str, before: str = "") -> str | None:
        """The known word, or two with a space between, for a new word that follows `before`."""
        word, short = word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"), _lists()["short"]
        meant = short.get(f"{before} {word}", short.get(word, word))
        return meant if self._knows(meant) else self._respelt(word)

    def _knows(self, words: str) -> bool:
        return all(it in self._known for it in words.split(" "))

    def _respell(self, word: str) -> str | None:
        spellings = [word.strip("/\\"), *_variants(word)]  # a slash is a question mark less Shift
        if known := [it for it in spellings if it in self._known]:
            return known[0]
        if not word.isalpha():
            return None
        if nouns := [it for each in spellings for it in _other_number(each) if it in self._nouns]:
            return nouns[0]
        is_typo = _SHORTEST_TYPO <= len(word) <= _LONGEST_TYPO and not is_english(word)
        return self._corrected(word) if is_typo else None

    def _corrected(self, typo: str) -> str | None:
        """The likelier kind of slip comes first: the right letters, one missing, then any other.

        So "tbue" is a tube, although "cube" is near too.
        """
        near = self._words_among(_same_letters(typo))
        edits = self._words_among(_edits(typo)) if len(typo) > _SHORTEST_TYPO else set()
        longer = {it for it in edits if len(it) > len(typo)}
        if any(len(it) > len(typo) for it in near):  # "thre" lacks a letter of "there" as well
            near |= set(filter(self._knows, longer))
        near = near or longer or edits or set(self._cuts(typo))
        known = set(filter(self._knows, near))
        known = set(filter(is_english, known)) or known  # training may have had typos too
        if not known:
            return None
        meant = min(known, key=lambda it: (it[-1] != typo[-1], it))
        least = _RIVAL_SHARE * _frequency(meant)
        if meant[0] == typo[0]:  # people seldom miss the first letter
            near = {it for it in near if it[0] == typo[0]}
        rivals = known | {it for it in near if _frequency(it) >= least}
        is_plain = rivals <= {meant, *_other_number(meant), *_variants(meant)}
        return meant if is_plain else None

    def _words_among(self, texts: Iterable[str]) -> set[str]:
        return {it for it in texts if it in self._known or is_english(it)}

    def _cuts(self, word: str) -> Iterator[str]:
        """Into two known words, as in "infront"."""
        for left, right in _halves(word)[2:-2]:
            if right not in _SUFFIXES and self._knows(cut := f"{left} {right}"):
                yield cut


def is_english(word: str) -> bool:
    return _frequency(word) > 0


def _variants(word: str) -> list[str]:
    twins, endings = _both_ways()
    found = [twins[word]] if word in twins else []
    for ending, other in endings.items() if word.endswith(tuple(endings)) else ():
        if word.endswith(ending) and len(word) - len(ending) >= _SHORTEST_STEM:
            found.append(word.removesuffix(ending) + other)
    return found


def _other_number(word: str) -> list[str]:
    """Its plural or its singular."""
    singular = inflection.singularize(word)
    plural = inflection.pluralize(singular)
    if len(singular) < _SHORTEST_STEM or plural in _lists()["false_plurals"]:
        return []
    return [plural] if word == singular else [singular] if word == plural else []


def _halves(word: str) -> list[tuple[str, str]]:
    return [(word[:place], word[place:]) for place in range(len(word) + 1)]


def _same_letters(word: str) -> Iterator[str]:
    """With two letters swapped, a letter doubled, or a double letter single."""
    for left, right in _halves(word)[:-1]:
        yield left + right[0] + right
        if len(right) > 1:
            yield left + (right[1:] if right[0] == right[1] else right[1] + right[0] + right[2:])


def _edits(word: str) -> Iterator[str]:
    """With one letter taken out, put in or changed."""
    for left, right in _halves(word):
        yield left + right[1:]
        for letter in ascii_lowercase:
            yield from (left + letter + right, left + letter + right[1:])


def _frequency(word: str) -> int:
    """In English books, in any spelling. It is 0 for what is no word."""
    english = _english()
    return max(int(english.get(it, 0)) for it in (word, *_variants(word)))


@cache
def _english() -> dict[str, str]:
    """The 83,000 words that come with SymSpell. Its own index would take seconds to build."""
    path = files("symspellpy") / "frequency_dictionary_en_82_765.txt"
    fields = path.read_text("utf-8-sig").split()
    return dict(zip(fields[::2], fields[1::2], strict=True))


@cache
def _lists() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "spellings.toml").read_text("utf-8"))


@cache
def _both_ways() -> list[dict[str, str]]:
    pairs = (_lists()[name] for name in ("twins", "endings"))
    return [dict(each) | {second: first for first, second in each} for each in pairs]
