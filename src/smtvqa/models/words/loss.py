"""Makes the programs that the search found likelier: maximum marginal likelihood."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from smtvqa.core.schema import Flags, Floats, Ints
from smtvqa.models.words.program import IS_IMPLIED, STATEMENTS, Programs
from smtvqa.models.words.reader import Reading
from smtvqa.models.words.search import Found, Logs

LEAST_LOG = -7.0  # no option counts as less likely, or a sure reader could learn nothing new
# In logits. Unusual options have a cost, so that the simplest program wins.
COSTS = {"label": 0.3, "use": 0.45, "pick": 0.6, "rank": 0.3, "quantifier": 0.6, "premise": 0.03}
COSTS |= {"operator": 0.6, "move": 0.6}
_STATEMENT_COSTS = 2.0 * ~np.isin(STATEMENTS, ("claim", "count", "describe", "overlap"))
_IMPLIED_NUMBER_COST, _MISSED_REFUSAL_COST = 3.0, 9.0
_DECOYS = 16


def telling(
    programs: Programs,
    answers: Callable[[Programs, Ints], Ints],  # of each program, on a row of the batch
    truth_B: Ints,
    rows_QS: Ints,
    yes_or_no: Ints,
    rng: np.random.Generator,
) -> Flags:
    """Whether a program's right answers say anything for it.

    One that selects nothing explains every lone "no". So where a question has only yes or only no,
    its programs must give the opposite on some other picture.
    """
    first_Q = truth_B[rows_QS[:, 0]]
    is_lone_Q = ((truth_B[rows_QS] == first_Q[:, None]) | (rows_QS < 0)).all(axis=1)
    is_telling_R = ~(is_lone_Q & np.isin(first_Q, yes_or_no))[programs.question_R]
    if len(doubted_X := np.flatnonzero(~is_telling_R)):
        tried = programs.take(doubted_X.repeat(_DECOYS))
        given_Y = answers(tried, rng.integers(len(truth_B), size=len(tried.question_R)))
        is_opposite_Y = (given_Y != first_Q[tried.question_R]) & np.isin(given_Y, yes_or_no)
        is_telling_R[doubted_X] = is_opposite_Y.reshape(-1, _DECOYS).any(axis=1)
    return is_telling_R


def program_loss(
    reading: Reading, logs: Logs, found: Found, is_telling_R: Flags, luck_Q: Floats
) -> Tensor:
    """The cross-entropy of the found programs' choices, each program by its share of their chance.

    `luck_Q` stands for the chance that none of them is what the question means. A program that
    is not telling teaches nothing, but keeps its share, since it may well be the right one.
    """
    programs, missed_R = found
    question_R, in_effect = programs.question_R, programs.in_effect()
    fewest_Q = np.full(len(luck_Q), missed_R.max(initial=0))
    np.minimum.at(fewest_Q, question_R, missed_R)
    log_R = -_STATEMENT_COSTS[programs.statement_R]
    log_R -= _MISSED_REFUSAL_COST * (missed_R - fewest_Q[question_R])
    log_R -= _IMPLIED_NUMBER_COST * IS_IMPLIED[programs.quantifier_LR].sum(axis=0)
    places, key_R, hashing = {}, question_R.astype(np.int64), np.random.default_rng(0)
    for name, options_LR in programs.choices.items():
        _, L, X = logs[name].shape
        places[name] = (question_R * L + np.arange(L)[:, None]) * X + options_LR
        options_LR = options_LR * in_effect[name]
        log_R += (logs[name].clip(LEAST_LOG).take(places[name]) * in_effect[name]).sum(axis=0)
        log_R -= COSTS.get(name, 0) * np.count_nonzero(options_LR, axis=0)
        key_R += hashing.integers(2**62, size=L) @ options_LR
    share_R, distinct_X = np.zeros(len(log_R)), np.unique(key_R, return_index=True)[1]
    share_R[distinct_X] = np.exp(log_R[distinct_X])
    share_R /= (np.bincount(question_R, share_R, len(luck_Q)) + luck_Q)[question_R]
    share_R *= is_telling_R
    losses = []
    for name, it in reading.logs.items():
        shares_LR = np.broadcast_to(share_R * in_effect[name], places[name].shape)
        wanted_X = np.bincount(places[name].ravel(), shares_LR.ravel(), it.numel())
        losses.append(-it.flatten() @ torch.from_numpy(wanted_X).to(it))
    return torch.stack(losses).sum() / len(luck_Q)
