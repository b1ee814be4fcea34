"""Cuts parsed questions into the phrases that a model reads one at a time.

A cutter returns, for each of the W words, the numbers of the K phrases that it may stand in.
Numbers start at 0 in each question, and NO_PHRASE fills the rest.
"""

import unicodedata
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from smtvqa.schema import Ints, Parses

NO_PHRASE = -1


def heads_with_children(parses: Parses) -> Ints:
    """The paper's phrases (Fig. 2): a head and its children, in the order of the heads."""
    is_word_W = ~_is_punctuation(parses)
    is_root_W = parses.heads_W == np.arange(len(parses.heads_W))
    is_head_W = np.zeros_like(is_word_W)
    is_head_W[parses.heads_W[is_word_W]] = True  # a root counts, so a lone word is a phrase

    own_W = _number_within_questions(is_head_W, parses)
    as_head_W = np.where(is_word_W & is_head_W, own_W, NO_PHRASE)
    as_child_W = np.where(is_word_W & ~is_root_W, own_W[parses.heads_W], NO_PHRASE)
    return np.stack([as_head_W, as_child_W], axis=1)


def _is_punctuation(parses: Parses) -> NDArray[np.bool_]:
    # By spelling, because the parser sometimes tags a real word as punctuation.
    marks = [all(unicodedata.category(c)[0] == "P" for c in word) for word in parses.word_list]
    return np.array(marks)[parses.words_W]


def _number_within_questions(opens_W: NDArray[np.bool_], parses: Parses) -> Ints:
    """For each word, the number of the latest phrase that opened in its question."""
    opened = np.concatenate([[0], np.cumsum(opens_W)])
    return opened[1:] - 1 - opened[parses.starts[:-1]][parses.question_W]


CUTTERS: dict[str, Callable[[Parses], Ints]] = {"heads": heads_with_children}
