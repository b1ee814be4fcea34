"""Which stretch of the question each word stands for.

Often one word does the work of several, as "left" does in "that is to the left of". Only what is
shown and quoted goes by this, never an answer.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from smtvqa.core.batch import Batch
from smtvqa.core.schema import Ints

DETERMINERS = {"the", "a", "an", "any", "another", "each", "every", "all", "either"}
# They select nothing, yet are the noun of their description.
PLAIN_NOUNS = {"thing", "things", "object", "objects", "item", "items", "one", "ones", "shapes"}
PLAIN_NOUNS |= {"anything", "something", "everything"}
VERBS = {"is", "are", "has", "have"}
_LEAD_INS = {"to", "on", "in", "at", "the", "a", "same"}
# They finish what a label began, as in "a small size".
_TAILS = {"size", "color", "colour", "shape", "material", "texture", "finish", "surface", "half"}
_TAILS |= {"side", "sized", "colored", "coloured", "shaped"}
_BETWEEN_NOUNS = {"of", "as", "than", "to", "and", "or", "that", *VERBS}


class Word(NamedTuple):
    text: str  # of its first token
    tokens: tuple[int, ...]
    place: int  # among the question's words


class Sentences(Sequence[list[Word]]):
    """For each question of a batch, its words in the order in which they run."""

    def __init__(self, batch: Batch, place_BL: Ints, token_texts: Sequence[str]) -> None:
        self._tokens_BW = batch.tokens_BW.cpu().numpy()
        self._words_BLW = batch.phrases_BLW.cpu().numpy()
        self._place_BL, self._texts = place_BL, dict(enumerate(token_texts))

    def __len__(self) -> int:
        return len(self._place_BL)

    def __getitem__(self, n: int) -> list[Word]:  # type: ignore[override]
        return [
            Word(self._texts.get(self._tokens_BW[n, tokens[0]], ""), tuple(tokens), place)
            for place in self._place_BL[n].tolist()
            if (tokens := np.flatnonzero(self._words_BLW[n, place]).tolist())
        ]


def clauses_of(words: Sequence[Word]) -> list[int]:
    """For each step. A clause runs from its end, so the next begins with a jump to the right."""
    return np.cumsum([0, *(b.place > a.place for a, b in pairwise(words))]).tolist()[: len(words)]


class Stretches:
    """Shares the idle words out among the steps that name objects and the others that work."""

    def __init__(self, words: Sequence[Word], naming: Collection[int], working: Collection[int]):
        self._words, self._clauses = words, clauses_of(words)
        self._own: dict[int, list[int]] = {it: [it] for it in (*naming, *working)}
        for _, steps in groupby(range(len(words)), self._clauses.__getitem__):
            left, gap = None, list[int]()
            for step in reversed([*steps]):
                text = words[step].text
                if step in self._own:
                    self._share(left, gap, step, naming)
                    left, gap = step, []
                elif left is not None and left in naming and not gap and text in _TAILS:
                    self._own[left].append(step)
                elif any(map(str.isalnum, text)) or len(words[step].tokens) > 1:
                    gap.append(step)
            if left is not None and left not in naming:
                self._own[left] += gap

    def tokens(self, steps: Iterable[int]) -> tuple[int, ...]:
        """From the first of the steps' words to the last, within each clause."""
        by_clause: Mapping[int, list[int]] = {it: [] for it in self._clauses}
        for step in steps:
            by_clause[self._clauses[step]] += self._own.get(step, [step])
        covered = (range(min(it), max(it) + 1) for it in by_clause.values() if it)
        return tuple(sorted(it for own in covered for n in own for it in self._words[n].tokens))

    def _share(self, left: int | None, gap: list[int], right: int, naming: Collection[int]) -> None:
        texts = [self._words[it].text for it in gap]
        start = len(gap)
        if right not in naming and left in naming:  # "the cube | that is left"
            start = 0
        elif right not in naming and left is None:  # "what is | to the left"
            while start and texts[start - 1] in _LEAD_INS:
                start -= 1
        elif self._words[right].text not in DETERMINERS:  # "left of | the other cube"
            for n in reversed(range(len(gap))):
                if texts[n] in DETERMINERS:
                    start = n
                if texts[n] in DETERMINERS | _BETWEEN_NOUNS:
                    break
        self._own[right] += gap[start:]
        if left is not None and left not in naming:
            self._own[left] += gap[:start]
