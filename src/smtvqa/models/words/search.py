"""Learning from answers: find programs that give them, and make those likelier.

A wrong program often gives one right answer by luck, but seldom on several pictures. So the rows
of a batch that have the same words are one question, and one program must answer them all.
Q questions, with up to S rows each.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from smtvqa.core.schema import Flags, Floats, Ints
from smtvqa.models.words.program import DEPENDENT, MOVES, STATEMENTS, Programs
from smtvqa.models.words.reader import IMPOSSIBLE, Reading

# No option counts as less likely than this, so an early mistake can always be undone.
LEAST_LOG = -8.0
# What an unusual option costs, in logits, so that the simplest program wins.
COSTS = {"label": 0.3, "use": 0.45, "pick": 0.6, "rank": 0.3, "quantifier": 0.6, "premise": 0.03}
COSTS |= {"operator": 0.6, "move": 0.6}
_STATEMENT_COSTS = 2.0 * ~np.isin(STATEMENTS, ("claim", "count", "describe", "all"))
# The wide search changes about this many choices of a program, by chances raised to that power.
_CHANGES, _FLATTENING = 1.2, 0.35
_CHANGE_WEIGHTS = {"statement": 8.0, "label": 0.5}
_UNDOING, _UNDOING_OF_LABELS = 0.2, 0.04  # added to the usual option's chance
_NEW_CLAUSE_SHARE = 0.2  # of new operators. One that starts a clause is no use without its move
_MOST_SHARES = 16  # of the wide search that one question gets, where few need it

Logs = Mapping[str, Floats]


@dataclass(frozen=True)
class Search:
    rows_QS: Ints  # of the batch, and then -1
    is_right: Callable[[Programs, Ints], Flags]  # each on its own row
    likely: int  # programs for each question
    unlikely: int  # programs for each question, to share among those that no likely one answers
    rng: np.random.Generator

    def programs(self, logs: Logs, number_QL: Ints) -> Programs:
        """Those found that answer all the rows of their question."""
        likely = drawn(_widened(logs, changes=0), number_QL, self.likely, self.rng)
        right_RS = self._right_on(likely, self.rows_QS[likely.question_R])
        found = likely.take(np.flatnonzero(right_RS.all(axis=1)))
        open_X = np.setdiff1d(np.arange(len(number_QL)), found.question_R)
        if not (len(open_X) and self.unlikely):
            return found

        draws = self.unlikely * min(len(number_QL), _MOST_SHARES * len(open_X)) // len(open_X) + 1
        chances = _widened({name: it[open_X] for name, it in logs.items()}, _CHANGES)
        tried = drawn(chances, number_QL[open_X], draws, self.rng)
        tried = replace(tried, question_R=open_X[tried.question_R])
        new_Z = np.flatnonzero(tried.operator_LR != tried.operator_LR[:, ::draws].repeat(draws, 1))
        tried.move_LR.put(
            new_Z[self.rng.random(len(new_Z)) < _NEW_CLAUSE_SHARE], MOVES.index("and")
        )
        # Most fail where the likeliest does, so that picture comes first.
        order_QS = right_RS[:: self.likely].argsort(axis=1, kind="stable")
        rows_QS = np.take_along_axis(self.rows_QS, order_QS, axis=1)
        tried = tried.where(self.is_right(tried, rows_QS[tried.question_R, 0]))
        right_RS = self._right_on(tried, rows_QS[tried.question_R, 1:])
        return Programs.joined([found, tried.take(np.flatnonzero(right_RS.all(axis=1)))])

    def _right_on(self, programs: Programs, rows_RS: Ints) -> Flags:
        right_RS = rows_RS < 0
        program_X, column_X = np.nonzero(~right_RS)
        right_RS[~right_RS] = self.is_right(programs.take(program_X), rows_RS[program_X, column_X])
        return right_RS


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
        name: np.exp(_FLATTENING * it.clip(min=LEAST_LOG))
        * (it > IMPOSSIBLE / 2)
        * np.float32(_CHANGE_WEIGHTS.get(name, 1))
        for name, it in logs.items()
    }
    flat["use"] *= np.exp(logs["label"][..., :1]) < 0.5
    total_Q11 = sum(flat[it].sum(axis=(1, 2), keepdims=True) for it in flat if it not in DEPENDENT)
    chances = {}
    for name, it in logs.items():
        own_QLX = flat[name] if name in DEPENDENT else np.exp(it) + changes * flat[name] / total_Q11
        if name in COSTS:
            own_QLX[..., 0] += _UNDOING_OF_LABELS if name in ("label", "premise") else _UNDOING
        chances[name] = own_QLX / own_QLX.sum(axis=-1, keepdims=True)
    return chances


def program_loss(reading: Reading, logs: Logs, found: Programs, luck_Q: Floats) -> Tensor:
    """The cross-entropy of the choices of the programs found, each by its share of their chance.

    `luck_Q` stands for the chance that none of them is what the question means.
    """
    question_R, in_effect = found.question_R, found.in_effect(logs["subject"].shape[-1])
    log_R, key_R = -_STATEMENT_COSTS[found.statement_R], question_R.astype(np.int64)
    places, hashing = {}, np.random.default_rng(0)
    for name, options_LR in found.choices.items():
        _, L, X = logs[name].shape
        places[name] = (question_R * L + np.arange(L)[:, None]) * X + options_LR
        options_LR = options_LR * in_effect[name]
        log_R += (logs[name].clip(min=LEAST_LOG).take(places[name]) * in_effect[name]).sum(axis=0)
        log_R -= COSTS.get(name, 0) * np.count_nonzero(options_LR, axis=0)
        key_R += hashing.integers(2**62, size=L) @ options_LR
    share_R, distinct_X = np.zeros(len(log_R)), np.unique(key_R, return_index=True)[1]
    share_R[distinct_X] = np.exp(log_R[distinct_X])
    share_R /= (np.bincount(question_R, share_R, len(luck_Q)) + luck_Q)[question_R]
    losses = []
    for name, it in reading.logs.items():
        shares_LR = np.broadcast_to(share_R * in_effect[name], places[name].shape)
        wanted_X = np.bincount(places[name].ravel(), shares_LR.ravel(), it.numel())
        losses.append(-it.flatten() @ torch.from_numpy(wanted_X).to(it))
    return torch.stack(losses).sum() / len(luck_Q)
