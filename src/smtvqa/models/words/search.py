"""Finds programs that give a question's answers.

A wrong program often gives one right answer by luck, but seldom on several pictures. So the rows
of a batch that have the same words are one question, and one program must answer them all.
Q questions, with up to S rows each.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from smtvqa.core.schema import Flags, Floats, Ints
from smtvqa.models.words.program import DEPENDENT, IS_IMPLIED, MOVES, Programs
from smtvqa.models.words.reader import IMPOSSIBLE

# The wide search changes about this many choices of a program. It goes by the reader's chances,
# raised to a power and with a floor, so that an early mistake can always be undone.
_CHANGES, _POWER, _POWER_OF_DEPENDENT, _LEAST_LOG = 1.2, 0.25, 0.15, -20.0
_CHANGE_WEIGHTS = {
    "statement": 8.0,
    "label": 0.5,
    "premise": 0.1,
    "quantifier": np.where(IS_IMPLIED, 0.05, 1),
}
# Added to the chance of each choice's usual option.
_UNDOING = dict.fromkeys(("use", "pick", "rank", "quantifier", "operator", "move"), 0.3)
_UNDOING |= {"label": 0.04, "premise": 0.04}
_NEW_CLAUSE_SHARE = 0.2  # of new operators. One that starts a clause is no use without its move
_MOST_SHARES = 16  # of the wide search that one question gets, where few need it
_PREMISE_DRAWS, _ROWS_TRIED_FIRST = 32, 2

Logs = Mapping[str, Floats]


class Found(NamedTuple):
    programs: Programs
    missed_R: Ints  # how many of its question's refusals each one fails to give


@dataclass(frozen=True)
class Search:
    logs: Logs
    number_QL: Ints
    rows_QS: Ints  # of the batch, and then -1
    is_refusal_B: Flags  # a program that misses only these rows still teaches the rest
    is_right: Callable[[Programs, Ints], Flags]  # each on its own row
    rng: np.random.Generator

    def run(self, likely: int, unlikely: int) -> Found:
        """Each question tries `likely` programs. Those that fail share `unlikely` for each."""
        tried = drawn(_widened(self.logs, changes=0), self.number_QL, likely, self.rng)
        right_RS = self._right_on(tried, self.rows_QS)
        first = self._answering(tried, right_RS, self.rows_QS)
        found, answered_R = [first], first.programs.question_R
        if len(near_X := np.setdiff1d(answered_R, answered_R[first.missed_R == 0])):
            found.append(self._with_other_premises(near_X))
        if unlikely and len(open_X := np.setdiff1d(np.arange(len(self.rows_QS)), answered_R)):
            shares = min(len(self.rows_QS), _MOST_SHARES * len(open_X))
            found.append(
                self._far(open_X, 1 + unlikely * shares // len(open_X), right_RS[::likely])
            )
        programs, missed = zip(*found, strict=True)
        return Found(Programs.joined(programs), np.concatenate(missed))

    def _with_other_premises(self, question_X: Ints) -> Found:
        logs = {name: it[question_X] for name, it in self.logs.items()}
        chances, steps = {name: np.exp(it) for name, it in logs.items()}, self.number_QL.shape[1]
        new_XLY = (logs["premise"] > IMPOSSIBLE / 2) * [0, 0.5, 0.5]
        chances["premise"] = (_widened(logs, 0)["premise"] * (steps - 1) + new_XLY) / steps
        tried = self._drawn_for(question_X, chances, _PREMISE_DRAWS)
        return self._answering(tried, self._right_on(tried, self.rows_QS), self.rows_QS)

    def _far(self, question_X: Ints, draws: int, likeliest_is_right_QS: Flags) -> Found:
        chances = _widened({name: it[question_X] for name, it in self.logs.items()}, _CHANGES)
        tried = self._drawn_for(question_X, chances, draws)
        new_Z = np.flatnonzero(tried.operator_LR != tried.operator_LR[:, ::draws].repeat(draws, 1))
        opening_Z = new_Z[self.rng.random(len(new_Z)) < _NEW_CLAUSE_SHARE]
        tried.move_LR.put(opening_Z, MOVES.index("and"))
        # Most fail where the likeliest does, so those pictures come first and alone.
        is_dull_QS = likeliest_is_right_QS | self.is_refusal_B[self.rows_QS]
        rows_QS = np.take_along_axis(self.rows_QS, is_dull_QS.argsort(1, kind="stable"), axis=1)
        for rows_Q1 in rows_QS.T[:_ROWS_TRIED_FIRST, :, None]:
            tried = self._answering(tried, self._right_on(tried, rows_Q1), rows_Q1).programs
        return self._answering(tried, self._right_on(tried, rows_QS), rows_QS)

    def _drawn_for(self, question_X: Ints, chances: Logs, draws: int) -> Programs:
        tried = drawn(chances, self.number_QL[question_X], draws, self.rng)
        return replace(tried, question_R=question_X[tried.question_R])

    def _right_on(self, programs: Programs, rows_QS: Ints) -> Flags:
        rows_RS = rows_QS[programs.question_R]
        right_RS = rows_RS < 0
        if rows_QS.shape[1] > 1 or right_RS.any():
            programs = programs.take(np.nonzero(~right_RS)[0])
        right_RS[~right_RS] = self.is_right(programs, rows_RS[~right_RS])
        return right_RS

    def _answering(self, programs: Programs, right_RS: Flags, rows_QS: Ints) -> Found:
        is_kept_R = (right_RS | self.is_refusal_B[rows_QS][programs.question_R]).all(axis=1)
        kept_X = np.flatnonzero(is_kept_R)
        return Found(programs.take(kept_X), np.count_nonzero(~right_RS[kept_X], axis=1))


def drawn(chances: Logs, number_QL: Ints, draws: int, rng: np.random.Generator) -> Programs:
    """That many for each question, of which the first is the likeliest.

    Few draws differ from the likeliest option, so only those are worked on.
    """
    programs = Programs.likeliest(chances, number_QL, draws)
    for name, options_LR in programs.choices.items():
        _, L, X = chances[name].shape
        others_YX = chances[name].reshape(-1, X).astype(float)
        others_YX[np.arange(len(others_YX)), others_YX.argmax(axis=1)] = 0
        # Evenly spaced aims give each option its share of the draws.
        hits_Y = np.diff((others_YX.cumsum() * draws + rng.random()).astype(int), prepend=0)
        place_Z, option_Z = np.divmod(np.repeat(np.arange(len(hits_Y)), hits_Y), X)
        question_Z, step_Z = np.divmod(place_Z, L)
        options_LR[step_Z, question_Z * draws + rng.integers(1, draws, len(step_Z))] = option_Z
    return programs


def _widened(logs: Logs, changes: float) -> dict[str, Floats]:
    """Chances with which a draw has about that many unlikely options, and undoes likely ones."""
    flat = {
        name: np.exp((_POWER_OF_DEPENDENT if name in DEPENDENT else _POWER) * it.clip(_LEAST_LOG))
        * (it > IMPOSSIBLE / 2)
        * np.asarray(_CHANGE_WEIGHTS.get(name, 1), np.float32)
        for name, it in logs.items()
    }
    flat["use"] *= np.exp(logs["label"][..., :1]) < 0.5
    total_Q11 = sum(flat[it].sum(axis=(1, 2), keepdims=True) for it in flat if it not in DEPENDENT)
    chances = {}
    for name, it in logs.items():
        own_QLX = flat[name] if name in DEPENDENT else np.exp(it) + changes * flat[name] / total_Q11
        own_QLX[..., 0] += _UNDOING.get(name, 0)
        chances[name] = own_QLX / own_QLX.sum(axis=-1, keepdims=True)
    return chances
