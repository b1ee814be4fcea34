"""Runs programs on the objects of their pictures, exactly. It has no weights."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from smtvqa.core.schema import Flags, Floats, Ints
from smtvqa.models.words.objects import Bits, Objects, packed, size, unpacked
from smtvqa.models.words.program import (
    IMPLIED,
    LINKS,
    MOVES,
    OF_ONE_SET,
    OPERATORS,
    PICKS,
    PREMISES,
    QUANTIFIERS,
    RANKS,
    USES,
    Programs,
)
from smtvqa.world.layout import ORDERS

# For each program, a step and the one object that its set is then taken to mean.
Meaning: TypeAlias = tuple[Ints, Bits]

ANY = 30_000
# The least and the most that a count may be: a constant, and the numeral's weight.
_BOUNDS = {
    "some": (1, 0, ANY, 0),
    "no": (0, 0, 0, 0),
    "several": (2, 0, ANY, 0),
    "all": (1, 0, ANY, 0),
    "only": (1, 0, ANY, 0),
    "exactly n": (0, 1, 0, 1),
    "at least n": (0, 1, ANY, 0),
    "at most n": (0, 0, 0, 1),
    "more than n": (1, 1, ANY, 0),
    "fewer than n": (0, 0, -1, 1),
    # These count the members that come before an object.
    "first": (0, 0, 0, 0),
    "nth": (-1, 1, -1, 1),
    "first n": (0, 0, -1, 1),
}
for _name, (_comparison, _number) in IMPLIED.items():
    _least, _weight_in_least, _most, _weight_in_most = _BOUNDS[_comparison]
    _BOUNDS[_name] = (_least + _weight_in_least * _number, 0, _most + _weight_in_most * _number, 0)
_QUANTIFIER_BOUNDS, _RANK_BOUNDS = (
    np.array([_BOUNDS[it] for it in names], np.int16) for names in (QUANTIFIERS, RANKS)
)
_FIRST_LINK = OPERATORS.index(LINKS[0])


@dataclass(frozen=True)
class Amounts:
    """For each program, the range in which a count must lie."""

    option_R: Ints
    range_R2: Ints

    @classmethod
    def usual(cls, count: int, bounds_X4: Ints) -> "Amounts":
        return cls(np.zeros(count, np.int8), np.tile(bounds_X4[0, ::2], (count, 1)))

    def say(self, rows: Ints, option_X: Ints | int, number_X: Ints | int, bounds_X4: Ints) -> None:
        bounds = bounds_X4[option_X]
        self.option_R[rows] = option_X
        self.range_R2[rows] = bounds[..., ::2] + bounds[..., 1::2] * np.asarray(number_X)[..., None]

    def allow(self, rows: Ints, counts_XN: Ints) -> Flags:
        range_X2 = self.range_R2[rows]
        return (counts_XN >= range_X2[:, :1]) & (counts_XN <= range_X2[:, 1:])


class Machine:
    """The state of R programs. Each step works only on those for which it is not the usual one."""

    def __init__(self, programs: Programs, objects: Objects, picture_R: Ints) -> None:
        self.programs, self.objects, self.picture_R = programs, objects, picture_R
        count = len(self.picture_R)
        self.everything_R = objects.everything_B[self.picture_R]
        self.set_R, self.second_R = self.everything_R.copy(), self.everything_R.copy()
        self._wider_R = self.everything_R.copy()  # before the latest label
        self._added_R = np.zeros_like(self.set_R)  # by the latest label
        self.anchor_R = np.zeros_like(self.set_R)  # the set that was last left behind
        # What waits is `taken | open & set`, which holds any chain of "and" and "or".
        self._taken_R, self._open_R = np.zeros_like(self.set_R), self.everything_R.copy()
        # A pick waits until its description is complete, and a quantifier until there is a count.
        self._pick_R, self._picked_by_R = np.zeros((2, count), np.int16)
        self._has_added_R = np.zeros(count, bool)
        self._rank = Amounts.usual(count, _RANK_BOUNDS)
        self.claim = Amounts.usual(count, _QUANTIFIER_BOUNDS)
        self.second_claim = Amounts.usual(count, _QUANTIFIER_BOUNDS)
        self._cut_R = np.where(programs.statement_R < len(OF_ONE_SET), -1, programs.cut_R)
        # The first step at which "the" fitted nothing or too many, and what it fitted.
        self.broken_at_R, self.unfit_R = np.full(count, -1, np.int16), np.zeros_like(self.set_R)
        self.distance_when_meant_R = np.zeros(count)  # from the set that was last left behind

    def run(self, meaning: Meaning | None = None) -> Self:
        for step in range(len(self.programs.label_LR)):
            self.describe(step, meaning)
            self.operate(step)
            self.move(step)
        self.finish(meaning)
        return self

    def describe(self, step: int, meaning: Meaning | None) -> None:
        it = self.programs
        if len(rows := _chosen(it.label_LR[step])):
            self._filter(rows, it.label_LR[step, rows], it.use_LR[step, rows])
        if len(rows := _chosen(it.pick_LR[step])):
            self._pick_R[rows] = it.pick_LR[step, rows]
            self._picked_by_R[rows] = it.attribute_LR[step, rows]
        for amounts, options_R, bounds in (
            (self._rank, it.rank_LR[step], _RANK_BOUNDS),
            (self.claim, it.quantifier_LR[step], _QUANTIFIER_BOUNDS),
        ):
            if len(rows := _chosen(options_R)):
                amounts.say(rows, options_R[rows], it.number_LR[step, rows], bounds)
        # In "the thing that is not red and farthest left", the pick outlasts the negation.
        leaves_R = it.operator_LR[step] > OPERATORS.index("negate")
        is_complete_R = it.premise_LR[step] | leaves_R | it.move_LR[step]
        self._settle(_chosen(is_complete_R | (self._cut_R == step)))
        self._narrow(step, meaning)
        if len(rows := _chosen(it.premise_LR[step])):
            sizes_X, premise_X = size(self.set_R[rows]), it.premise_LR[step, rows]
            is_unfit_X = (sizes_X == 0) | (sizes_X > 1) & (premise_X == PREMISES.index("one"))
            rows = rows[is_unfit_X & (self.broken_at_R[rows] < 0)]
            self.broken_at_R[rows], self.unfit_R[rows] = step, self.set_R[rows]

    def operate(self, step: int) -> None:
        it = self.programs
        for rows in self.objects.blocks(_chosen(it.operator_LR[step])):
            self._operate(rows, it.operator_LR[step, rows], it.attribute_LR[step, rows])

    def move(self, step: int) -> None:
        it = self.programs
        if len(rows := _chosen(it.move_LR[step])):
            self._move(rows, it.move_LR[step, rows])
        if len(rows := _chosen(self._cut_R == step)):
            self._close(rows)
            self.second_R[rows] = self.set_R[rows]
            self.set_R[rows] = self._wider_R[rows] = self.everything_R[rows]
            self.second_claim.say(rows, self.claim.option_R[rows], 0, _QUANTIFIER_BOUNDS)
            self.second_claim.range_R2[rows] = self.claim.range_R2[rows]
            self.claim.say(rows, 0, 0, _QUANTIFIER_BOUNDS)

    def finish(self, meaning: Meaning | None) -> None:
        self.set_R = self._taken_R | self._open_R & self.set_R
        self._settle(_chosen(self._pick_R))
        self._narrow(len(self.programs.label_LR), meaning)

    def waiting(self) -> Bits:
        """What was last put aside and has not been merged in."""
        waiting_R = np.zeros_like(self.set_R)
        for sets_R, usual_R in (
            (self.second_R, self.everything_R),
            (self._open_R, self.everything_R),
            (self._taken_R, waiting_R.copy()),
        ):
            waiting_R = np.where((sets_R != usual_R).any(axis=1, keepdims=True), sets_R, waiting_R)
        return waiting_R

    def _narrow(self, step: int, meaning: Meaning | None) -> None:
        if not meaning:
            return
        for rows in self.objects.blocks(_chosen(meaning[0] == step)):
            self.set_R[rows] &= meaning[1][rows]
            members_XN = unpacked(self.set_R[rows], self.objects.count)
            self.distance_when_meant_R[rows] = (self.distances_from_anchor(rows) * members_XN).sum(
                axis=1
            )

    def _filter(self, rows: Ints, label_X: Ints, use_X: Ints) -> None:
        labelled_X, set_X = (
            self.objects.labelled_BV[self.picture_R[rows], label_X],
            self.set_R[rows],
        )
        adds_X1, drops_X1 = ((use_X == USES.index(it))[:, None] for it in ("add", "drop"))
        self._wider_R[rows] = wider_X = np.where(adds_X1, self._wider_R[rows], set_X)
        self._added_R[rows] = wider_X & labelled_X * adds_X1
        self._has_added_R[rows] = adds_X1[:, 0]
        self.set_R[rows] = wider_X & np.where(drops_X1, ~labelled_X, labelled_X) | set_X * adds_X1

    def _settle(self, rows: Ints) -> None:
        """Keeps the members that have the right number of others ahead of them."""
        for picking in self.objects.blocks(rows[self._pick_R[rows] > 0]):
            objects, pick_X, picture_X = (
                self.objects,
                self._pick_R[picking],
                self.picture_R[picking],
            )
            ahead_XN = objects.ahead_BXN[picture_X, pick_X.clip(max=len(ORDERS)) - 1]
            for name in ("odd", "one of each"):
                if len(own := _chosen(pick_X == PICKS.index(name))):
                    alike_XN = self._alike_peers(picking[own], self._picked_by_R[picking[own]])
                    ahead_XN[own] = alike_XN if name == "odd" else alike_XN & objects.earlier_N
            for name, sign in (("nearest", 1), ("farthest", -1)):
                if len(own := _chosen(pick_X == PICKS.index(name))):
                    distance_XN = sign * self.distances_from_anchor(picking[own])
                    ahead_XN[own] = packed(distance_XN[:, None] < distance_XN[..., None])
            ranks_XN = size(ahead_XN & self.set_R[picking, None])
            self.set_R[picking] &= packed(self._rank.allow(picking, ranks_XN))
            self._pick_R[picking] = 0
        if len(ranked := rows[self._rank.option_R[rows] > 0]):
            self._rank.say(ranked, 0, 0, _RANK_BOUNDS)

    def distances_from_anchor(self, rows: Ints) -> Floats:
        anchor_XN = unpacked(self.anchor_R[rows], self.objects.count).astype(np.float32)
        return np.einsum("xi,xij->xj", anchor_XN, self.objects.distances_BNN[self.picture_R[rows]])

    def _alike_peers(self, rows: Ints, attribute_X: Ints) -> Bits:
        picture_X = self.picture_R[rows]
        return self.objects.alike_BAN[picture_X, attribute_X] & self.objects.peers_BN[picture_X]

    def _operate(self, rows: Ints, operator_X: Ints, attribute_X: Ints) -> None:
        objects, set_X = self.objects, self.set_R[rows]
        result_X = ~set_X
        if len(own := _chosen(operator_X >= _FIRST_LINK)):
            result_X[own] = self._linked(rows[own], operator_X[own] - _FIRST_LINK, attribute_X[own])
        for name, pick in (("nearest to", "nearest"), ("farthest from", "farthest")):
            self._pick_R[rows[operator_X == OPERATORS.index(name)]] = PICKS.index(pick)
        if len(own := _chosen(operator_X == OPERATORS.index("between"))):
            positions_XN2 = objects.positions_BN2[self.picture_R[rows[own]]]
            result_X[own] &= packed(_amid(unpacked(set_X[own], objects.count), positions_XN2))
        if len(own := _chosen(operator_X == OPERATORS.index("twins"))):
            result_X[own] = _with_another(
                set_X[own], self._alike_peers(rows[own], attribute_X[own])
            )
        if len(own := _chosen(operator_X == OPERATORS.index("together"))):
            result_X[own] = _with_another(
                set_X[own], objects.touching_BN[self.picture_R[rows[own]]]
            )
        keeps_X1 = ((operator_X == OPERATORS.index("negate")) & (self._pick_R[rows] > 0))[:, None]
        self.anchor_R[rows] = np.where(keeps_X1, self.anchor_R[rows], set_X)
        self.set_R[rows] = self._wider_R[rows] = result_X & self.everything_R[rows]

    def _linked(self, rows: Ints, link_X: Ints, attribute_X: Ints) -> Bits:
        """The objects that are so related to as many members as the quantifier asks for."""
        objects, picture_X, same = self.objects, self.picture_R[rows], LINKS.index("same")
        related_XN = objects.related_BXN[picture_X, link_X.clip(max=same)]
        if len(own := _chosen(link_X >= same)):  # so far they have all their peers
            alike_XN = objects.alike_BAN[picture_X[own], attribute_X[own]]
            related_XN[own] &= np.where((link_X[own] == same)[:, None, None], alike_XN, ~alike_XN)
        counts_XN = size(related_XN & self.set_R[rows, None])
        holds_XN, quantifier_X = self.claim.allow(rows, counts_XN), self.claim.option_R[rows]
        if len(own := _chosen(quantifier_X == QUANTIFIERS.index("all"))):
            holds_XN[own] &= counts_XN[own] == size(self.set_R[rows[own]])[:, None]
        if len(own := _chosen(quantifier_X == QUANTIFIERS.index("only"))):
            holds_XN[own] &= counts_XN[own] == size(related_XN[own])
            # "Only red and blue" says that there are both.
            added_XN = size(related_XN[own] & self._added_R[rows[own], None])
            holds_XN[own] &= (added_XN > 0) & (added_XN < counts_XN[own]) | ~self._has_added_R[
                rows[own], None
            ]
        self.claim.say(rows[quantifier_X > 0], 0, 0, _QUANTIFIER_BOUNDS)
        return packed(holds_XN)

    def _move(self, rows: Ints, move_X: Ints) -> None:
        self._close(rows[move_X == MOVES.index("close")])
        for name in ("and", "or"):
            own = rows[move_X == MOVES.index(name)]
            if name == "and":
                self._open_R[own] &= self.set_R[own]
            else:
                self._taken_R[own] |= self._open_R[own] & self.set_R[own]
            self.set_R[own] = self._wider_R[own] = self.everything_R[own]

    def _close(self, rows: Ints) -> None:
        self.set_R[rows] = self._taken_R[rows] | self._open_R[rows] & self.set_R[rows]
        self._taken_R[rows], self._open_R[rows] = 0, self.everything_R[rows]


def _chosen(options: Ints | Flags) -> Ints:
    return np.flatnonzero(options != 0)


def _with_another(set_X: Bits, related_XN: Bits) -> Bits:
    return set_X & packed(size(related_XN & set_X[:, None]) > 0)


def _amid(members_XN: Flags, positions_XN2: Floats) -> Flags:
    """Nearer to the members' centre than they are. For two, that is the circle through them."""
    offsets_XN2 = positions_XN2 - mean_of(members_XN, positions_XN2)
    squares_XN1 = np.einsum("xnd,xnd->xn", offsets_XN2, offsets_XN2)[..., None]
    return (squares_XN1 < mean_of(members_XN, squares_XN1))[..., 0]


def mean_of(members_XN: Flags, values_XND: Floats) -> Floats:
    """As (X, 1, D)."""
    shares_XN = members_XN / members_XN.sum(axis=1, keepdims=True).clip(min=1)
    return np.einsum("xn,xnd->xd", shares_XN, values_XND)[:, None]
