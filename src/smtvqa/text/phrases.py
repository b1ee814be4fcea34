"""Cuts parsed questions into the phrases that a model reads one at a time.

A cutter returns, for each of the W words, the numbers of the K phrases that it may stand in.
Numbers start at 0 in each question, and NO_PHRASE fills the rest.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from smtvqa.core.schema import Ints, Parses

NO_PHRASE = -1

ROLES = ("other", "modifier", "noun", "conjunction")
_OTHER, _MODIFIER, _NOUN, _CONJUNCTION = range(len(ROLES))
_ROLE_OF_TAG = {
    **dict.fromkeys(("amod", "compound", "det", "nmod", "nummod", "poss", "predet"), _MODIFIER),
    **dict.fromkeys(("appos", "attr", "conj", "dobj", "nsubj", "nsubjpass", "pobj"), _NOUN),
    "cc": _CONJUNCTION,
}
CLAUSE_ENDS = (";", ".", "?", "!")


def heads_with_children(parses: Parses, _: Mapping[str, str]) -> Ints:
    """The paper's phrases (Fig. 2): a head and its children, in the order of the heads."""
    is_word_W = ~_is_punctuation(parses)
    is_root_W = parses.heads_W == np.arange(len(parses.heads_W))
    is_head_W = np.zeros_like(is_word_W)
    is_head_W[parses.heads_W[is_word_W]] = True  # a root counts, so a lone word is a phrase

    own_W = _number_within_questions(is_head_W, parses)
    as_head_W = np.where(is_word_W & is_head_W, own_W, NO_PHRASE)
    as_child_W = np.where(is_word_W & ~is_root_W, own_W[parses.heads_W], NO_PHRASE)
    return np.stack([as_head_W, as_child_W], axis=1)


def chunks(parses: Parses, roles: Mapping[str, str]) -> Ints:
    """A noun with its modifiers, a conjunction, or a run of other words.

    Clauses keep their order, and within each the last chunk comes first. A word in `roles` always
    has that role, so a sentence that the parser gets wrong is cut like any other. A chunk
    without such a word is left out, or "Thanks." would take the place of the question before it.
    """
    usual = np.array([ROLES.index(roles[w]) if w in roles else -1 for w in parses.word_list])
    role_W = np.where(usual[parses.words_W] < 0, _tagged_roles(parses), usual[parses.words_W])
    is_word_W = ~_is_punctuation(parses)

    before_W = np.roll(role_W, 1)
    joins_W = (before_W == _MODIFIER) & (role_W != _CONJUNCTION)
    joins_W |= (before_W == _OTHER) & (role_W == _OTHER)
    joins_W &= np.roll(is_word_W, 1)
    joins_W[parses.starts[:-1]] = False
    opens_W = is_word_W & ~joins_W
    is_known_W = is_word_W & (usual[parses.words_W] >= 0)
    is_word_W &= _in_group_with(is_known_W, np.cumsum(opens_W)) | ~_in_group_with(
        is_known_W, parses.question_W
    )
    opens_W &= is_word_W

    ends_clause_W = np.isin(parses.word_list, CLAUSE_ENDS)[parses.words_W]
    opens_clause_W = np.roll(ends_clause_W, 1)
    opens_clause_W[parses.starts[:-1]] = True
    clause_W = np.cumsum(opens_clause_W) - 1
    opened = np.concatenate([[0], np.cumsum(opens_W)])
    bounds = opened[[*np.flatnonzero(opens_clause_W), -1]]  # the chunks before each clause
    mirrored_W = bounds[clause_W] + bounds[clause_W + 1] - opened[1:]
    number_W = mirrored_W - opened[parses.starts[:-1]][parses.question_W]
    return np.where(is_word_W, number_W, NO_PHRASE)[:, None]


def known_words(parses: Parses, roles: Mapping[str, str]) -> Ints:
    """Each word by itself. One that is not in `roles` is left out, unless all are."""
    is_known_W = np.array([it in roles for it in parses.word_list])[parses.words_W]
    is_read_W = is_known_W | ~_in_group_with(is_known_W, parses.question_W)
    return np.where(is_read_W, _number_within_questions(is_read_W, parses), NO_PHRASE)[:, None]


def usual_roles(parses: Parses) -> dict[str, str]:
    """The role that the parser gives each word most often."""
    votes = np.bincount(
        parses.words_W * len(ROLES) + _tagged_roles(parses),
        minlength=len(parses.word_list) * len(ROLES),
    )
    winners = votes.reshape(-1, len(ROLES)).argmax(axis=1)
    return dict(sorted(zip(parses.word_list, (ROLES[role] for role in winners), strict=True)))


def usual_tags(words: Sequence[str], tags: Sequence[str]) -> dict[str, str]:
    """For each word, the commonest of those tags that give it its usual role."""
    counts, votes = Counter(zip(words, tags, strict=True)), Counter[tuple[str, int]]()
    for (word, tag), count in counts.items():
        votes[word, _ROLE_OF_TAG.get(tag, _OTHER)] += count

    def rank(word_and_tag: tuple[str, str]) -> tuple[int, int, int]:
        role = _ROLE_OF_TAG.get(word_and_tag[1], _OTHER)
        return votes[word_and_tag[0], role], -role, counts[word_and_tag]

    return dict(sorted(counts, key=rank))


def _in_group_with(marked_W: NDArray[np.bool_], group_W: Ints) -> NDArray[np.bool_]:
    return (np.bincount(group_W, weights=marked_W) > 0)[group_W]


def _tagged_roles(parses: Parses) -> Ints:
    return np.array([_ROLE_OF_TAG.get(tag, _OTHER) for tag in parses.tag_list])[parses.tags_W]


def is_mark(word: str) -> bool:
    """Punctuation can be ignored. A symbol, such as an emoji or >, stands for a word."""
    return all(unicodedata.category(letter).startswith("P") for letter in word)


def _is_punctuation(parses: Parses) -> NDArray[np.bool_]:
    # By spelling, because the parser sometimes tags a real word as punctuation.
    return np.array(list(map(is_mark, parses.word_list)))[parses.words_W]


def _number_within_questions(opens_W: NDArray[np.bool_], parses: Parses) -> Ints:
    """For each word, the number of the latest phrase that opened in its question."""
    opened = np.concatenate([[0], np.cumsum(opens_W)])
    return opened[1:] - 1 - opened[parses.starts[:-1]][parses.question_W]


CUTTERS: dict[str, Callable[[Parses, Mapping[str, str]], Ints]] = {
    "heads": heads_with_children,
    "chunks": chunks,
    "words": known_words,
}
