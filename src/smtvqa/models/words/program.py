"""What the words of a question can say to do: the options of each choice.

A run's weights go by these lists and by those of `world.layout`, so none may change its order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from smtvqa.core.schema import Attributes, Flags, Floats, Ints
from smtvqa.world.layout import ORDERS, RELATIONS

# Each word makes these choices, in this order. The first option of each is the usual one.
HALVES = ("left half", "right half", "front half", "back half")  # as labels, after the scene's
USES = ("keep", "drop", "add")  # of the objects that have the word's label
PICKS = ("none", *ORDERS, "odd", "one of each", "nearest", "farthest")
RANKS = ("first", "nth", "first n")
COMPARISONS = (
    "exactly n",
    "at least n",
    "at most n",
    "more than n",
    "fewer than n",
)
# A word such as "pair" or "crowded" brings a number of its own.
IMPLIED = {
    comparison.removesuffix("n") + str(number): (comparison, number)
    for comparison, numbers in (
        ("exactly n", range(1, 4)),
        ("at least n", range(3, 13)),
        ("at most n", range(1, 7)),
    )
    for number in numbers
}
QUANTIFIERS = ("some", "no", "several", "all", "only", *COMPARISONS, *IMPLIED)
PREMISES = ("none", "some", "one")
LINKS = (*(it for it in RELATIONS if it != "other than"), "same", "different")
OPERATORS = (
    "filter",
    "negate",
    "nearest to",
    "farthest from",
    "between",
    "twins",
    "together",
    *LINKS,
)
MOVES = ("none", "and", "or", "close")

# What the answer says of the set.
OF_ONE_SET = (
    "claim",
    "uniform",
    "varied",
    "count",
    "kinds",
    "describe",
    "commonest",
    "rarest",
    "where",
    "left or right",
    "front or back",
    "not understood",
)
# These cut the question in two, and each part gives a set.
OF_TWO_SETS = (
    "overlap",
    "both claims",
    "all",
    "covers",
    "most",
    "more",
    "fewer",
    "as many",
    "alike",
    "unlike",
    "difference",
    "left or right of",
    "in front of or behind",
)
STATEMENTS = (*OF_ONE_SET, *OF_TWO_SETS)
_MOST_PAIRED = 5
DESCRIPTIONS = ("describe", "commonest", "rarest")
OF_NUMERALS = {"rank": RANKS[1:], "quantifier": COMPARISONS}  # only a numeral chooses these
DEPENDENT = ("attribute", "cut", "subject")  # these matter only with certain other options
IS_IMPLIED = np.isin(QUANTIFIERS, [*IMPLIED])
_COMPARES = np.isin(OPERATORS, ("twins", "same", "different"))
_PICK_COMPARES = np.isin(PICKS, ("odd", "one of each"))
_HAS_SUBJECT = np.isin(STATEMENTS, (*DESCRIPTIONS, "uniform", "varied", "kinds", "alike", "unlike"))


def aspects(attributes: Attributes) -> list[tuple[str, ...]]:
    """In which two objects may be alike: each attribute, each pair of a few, and all."""
    pairs = combinations(attributes, 2) if len(attributes) <= _MOST_PAIRED else ()
    return [*combinations(attributes, 1), *pairs, tuple(attributes)]


def _aspect_names(attributes: Attributes) -> list[str]:
    return [*(" and ".join(it) for it in aspects(attributes)[:-1]), "everything"]


def word_options(attributes: Attributes) -> dict[str, tuple[str, ...]]:
    return {
        "label": ("none", *(it for values in attributes.values() for it in values), *HALVES),
        "use": USES,
        "pick": PICKS,
        "rank": RANKS,
        "quantifier": QUANTIFIERS,
        "premise": PREMISES,
        "operator": OPERATORS,
        "move": MOVES,
        "attribute": tuple(_aspect_names(attributes)),
    }


def question_options(attributes: Attributes) -> dict[str, tuple[str, ...]]:
    return {"statement": STATEMENTS, "subject": (*_aspect_names(attributes), "offered")}


@dataclass(frozen=True)
class Programs:
    """R programs of L steps, as the places of their options. Padding has the usual ones."""

    question_R: Ints  # its row in the batch
    number_LR: Ints  # of a numeral, and otherwise -1
    label_LR: Ints
    use_LR: Ints
    pick_LR: Ints
    rank_LR: Ints
    quantifier_LR: Ints
    premise_LR: Ints
    operator_LR: Ints
    move_LR: Ints
    attribute_LR: Ints
    statement_R: Ints
    subject_R: Ints
    cut_R: Ints  # the step after which a statement of two sets puts the second aside

    @classmethod
    def likeliest(cls, chances: Mapping[str, Floats], number_QL: Ints, copies: int = 1) -> Self:
        def copied(values_QL: Ints) -> Ints:
            return np.repeat(values_QL.T.astype(np.int16), copies, axis=1)

        best = {name: copied(it.argmax(axis=-1)) for name, it in chances.items()}
        own = {f"{name}_R": best.pop(name)[0] for name in ("statement", "subject", "cut")}
        question_R = np.repeat(np.arange(len(number_QL)), copies)
        return cls(
            question_R, copied(number_QL), **own, **{f"{n}_LR": it for n, it in best.items()}
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(it).values() for it in parts), strict=True)
        return cls(*(np.concatenate(it, axis=-1) for it in columns))

    @property
    def choices(self) -> dict[str, Ints]:
        """Views, as (L, R). A question's own has L = 1."""
        return {n.rpartition("_")[0]: np.atleast_2d(it) for n, it in [*vars(self).items()][2:]}

    def take(self, rows: Ints) -> Self:
        return type(self)(*(it.take(rows, axis=-1) for it in vars(self).values()))

    def where(self, is_kept_R: Flags) -> Self:
        return self.take(np.flatnonzero(is_kept_R))

    def in_effect(self) -> dict[str, Flags]:
        """Where each choice matters. A word without a label, for one, has no use for it."""
        statement_1R, has_label_LR = self.statement_R[None], self.label_LR > 0
        return dict.fromkeys(self.choices, np.ones((1, 1), bool)) | {
            "use": has_label_LR,
            "attribute": _COMPARES[self.operator_LR] | _PICK_COMPARES[self.pick_LR],
            "cut": statement_1R >= len(OF_ONE_SET),
            "subject": _HAS_SUBJECT[statement_1R],
        }
