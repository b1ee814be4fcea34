"""From a reading to an answer, with how sure it is and any doubt that should stop it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from smtvqa.core.schema import Floats, Ints
from smtvqa.models.words.machine import Machine
from smtvqa.models.words.objects import Objects, packed, size, unpacked
from smtvqa.models.words.program import DESCRIPTIONS, STATEMENTS, Programs
from smtvqa.models.words.reader import IMPOSSIBLE
from smtvqa.models.words.search import Logs
from smtvqa.models.words.statements import (
    DIRECTIONS,
    FIXED_OUTCOMES,
    UNDECIDED,
    offered_labels,
    outcomes,
    winning_labels,
)

RIVALS = 12  # programs that are run beside the likeliest, each with one other choice
_UNDECIDED = FIXED_OUTCOMES.index(UNDECIDED)
# These take for granted that their first set has members, or their second.
_ABOUT_SOMETHING = ("uniform", "varied", "all", "most", "alike", "unlike")
_ABOUT_SECOND = ("covers", "alike", "unlike", "left or right of", "in front of or behind")


@dataclass(frozen=True)
class Verdict:
    outcome: int  # with a doubt, a guess
    votes: dict[int, float]  # the share of each outcome among the programs that were run
    doubt: Literal["nothing fits", "several fit", "not understood", "tie"] | None = None
    step: int | None = None  # at which the description in doubt is complete
    count: int = 0  # of the objects that fit it
    rivals: tuple[int, ...] = ()
    meant: tuple[int, int] | None = None  # a step at which several fit, and the object taken


def verdicts(
    logs: Logs, number_BL: Ints, objects: Objects, least_agreement: float, false_premise: float = 1
) -> tuple[Programs, list[Verdict]]:
    """For each question, the program that answers it, and what came of that.

    People mostly speak of what is there, so a reading by which "the" fails has the lesser weight
    `false_premise`.
    """
    unclear = STATEMENTS.index("not understood")
    unclear_B = np.exp(logs["statement"][:, 0, unclear])
    statement_B1X = np.where(
        np.arange(len(STATEMENTS)) == unclear, 10 * IMPOSSIBLE, logs["statement"]
    )
    programs, weights_BK = _with_rivals({**logs, "statement": statement_B1X}, number_BL)
    machine = Machine(programs, objects, programs.question_R).run()
    outcome_BK = outcomes(machine).reshape(weights_BK.shape)
    is_broken_BK = (machine.broken_at_R >= 0).reshape(weights_BK.shape)
    weights_BK = weights_BK * np.where(is_broken_BK | (outcome_BK == _UNDECIDED), false_premise, 1)
    weights_BK /= weights_BK.sum(axis=1, keepdims=True)

    agreement_BK = np.einsum("bjk,bk->bj", outcome_BK[..., None] == outcome_BK[:, None], weights_BK)
    chosen_B = agreement_BK.argmax(axis=1) + np.arange(len(weights_BK)) * weights_BK.shape[1]
    results = []
    for n, row in enumerate(chosen_B.tolist()):
        votes = dict(zip(outcome_BK[n].tolist(), agreement_BK[n].tolist(), strict=True))
        verdict = _checked(machine, row, Verdict(int(outcome_BK.flat[row]), votes))
        if verdict.outcome == _UNDECIDED:  # the likeliest other reading is the best guess
            alike_K = programs.statement_R.reshape(outcome_BK.shape)[n] == programs.statement_R[row]
            others = [it for it in outcome_BK[n, alike_K].tolist() if it != _UNDECIDED]
            verdict = replace(verdict, outcome=others[0] if others else _blind_guess(machine, row))
        if agreement_BK[n].max() * (1 - unclear_B[n]) < least_agreement:
            verdict = replace(verdict, doubt="not understood", step=None)
        votes = {it: share * (1 - unclear_B[n]) for it, share in verdict.votes.items()}
        results.append(replace(verdict, votes=votes))
    return programs.take(chosen_B), results


def _with_rivals(logs: Logs, number_BL: Ints) -> tuple[Programs, Floats]:
    """The likeliest program, then the likeliest that differ in one choice, and their shares."""
    B = len(number_BL)
    programs = Programs.likeliest(logs, number_BL, 1 + RIVALS)
    in_effect = programs.take(np.arange(B) * (1 + RIVALS)).in_effect()
    gaps = []
    for name, it in logs.items():
        gap_BLX = it - it.max(axis=-1, keepdims=True)
        np.put_along_axis(gap_BLX, it.argmax(axis=-1, keepdims=True), -np.inf, axis=-1)
        matters_BL1 = in_effect[name].T[..., None] & (name != "premise")
        gaps.append(np.where(matters_BL1 & (it > IMPOSSIBLE / 2), gap_BLX, -np.inf).reshape(B, -1))
    gap_BY = np.concatenate(gaps, axis=1)
    best_BK, start = np.argpartition(-gap_BY, RIVALS, axis=1)[:, :RIVALS], 0
    order_BK = np.argsort(-np.take_along_axis(gap_BY, best_BK, axis=1), axis=1)
    best_BK = np.take_along_axis(best_BK, order_BK, axis=1)
    weights_BK = np.exp(np.pad(np.take_along_axis(gap_BY, best_BK, axis=1), ((0, 0), (1, 0))))
    for name, it in logs.items():
        own_BK = (best_BK >= start) & (best_BK < start + it[0].size) & (weights_BK[:, 1:] > 0)
        question_Z, rival_Z = np.nonzero(own_BK)
        step_Z, option_Z = np.divmod(best_BK[own_BK] - start, it.shape[-1])
        programs.choices[name][step_Z, question_Z * (1 + RIVALS) + 1 + rival_Z] = option_Z
        start += it[0].size
    return programs, weights_BK / weights_BK.sum(axis=1, keepdims=True)


def _blind_guess(machine: Machine, row: int) -> int:
    """Where nothing fits, an answer of the right kind: the picture's commonest such label."""
    programs, objects = machine.programs, machine.objects
    if STATEMENTS[programs.statement_R[row]] not in DESCRIPTIONS:
        return FIXED_OUTCOMES.index(DIRECTIONS[-1])
    asked_V = objects.owner_V == programs.subject_R[row]
    if not asked_V.any():
        asked_V = offered_labels(programs.label_LR[:, [row]], objects.owner_V)[0]
    votes_V = size(objects.labelled_BV[machine.picture_R[row], 1 : 1 + len(asked_V)])
    return len(FIXED_OUTCOMES) + int(np.where(asked_V, votes_V, -1).argmax())


def _checked(machine: Machine, row: int, verdict: Verdict) -> Verdict:
    """With a doubt if "the" fits nothing, or several that lead to different answers."""
    programs, end = machine.programs, len(machine.programs.label_LR)
    statement = STATEMENTS[programs.statement_R[row]]
    if (step := int(machine.broken_at_R[row])) >= 0:
        if not size(machine.unfit_R[row]):
            return replace(verdict, doubt="nothing fits", step=step)
        return _for_each_member(machine, row, verdict, step)
    if statement in _ABOUT_SOMETHING and not size(machine.set_R[row]):
        return replace(verdict, doubt="nothing fits", step=end)
    if statement in _ABOUT_SECOND and not size(machine.second_R[row]):
        return replace(verdict, doubt="nothing fits", step=int(programs.cut_R[row]))
    if verdict.outcome != _UNDECIDED:
        return verdict
    if not size(machine.set_R[row]):
        return replace(verdict, doubt="nothing fits", step=end)
    if size(machine.set_R[row]) == 1 and statement == DESCRIPTIONS[0]:  # it has no such label
        return replace(verdict, doubt="not understood")
    if statement not in DESCRIPTIONS[1:]:
        return _for_each_member(machine, row, verdict, end)
    winners_V = winning_labels(statement, machine, np.array([row]))[0]
    tied = (len(FIXED_OUTCOMES) + np.flatnonzero(winners_V)).tolist()
    if not tied:
        return replace(verdict, doubt="not understood")
    return Verdict(tied[0], dict.fromkeys(tied, 1 / len(tied)), "tie", rivals=tuple(tied))


def _for_each_member(machine: Machine, row: int, verdict: Verdict, step: int) -> Verdict:
    """People who say "the thing behind the cube" mostly mean the nearest, so that is the guess."""
    objects, is_final = machine.objects, step == len(machine.programs.label_LR)
    fitting = (machine.set_R if is_final else machine.unfit_R)[row]
    members_X = np.flatnonzero(unpacked(fitting, objects.count))
    rows = np.full(len(members_X), row)
    each = Machine(machine.programs.take(rows), objects, machine.picture_R[rows])
    each.run(
        meaning=(np.full(len(rows), step), packed(members_X[:, None] == np.arange(objects.count)))
    )
    outcome_X = outcomes(each)
    if not (sound_X := (outcome_X != _UNDECIDED) & (each.broken_at_R < 0)).any():
        later = each.broken_at_R.max()
        is_empty = not size(
            each.unfit_R[each.broken_at_R.argmax()] if later >= 0 else each.set_R
        ).any()
        if is_empty:
            return replace(
                verdict,
                doubt="nothing fits",
                step=int(later) if later >= 0 else len(each.programs.label_LR),
            )
        sound_X[:] = True
    votes = Counter(outcome_X[sound_X].tolist())
    distance_X = each.distance_when_meant_R[sound_X] - 1e-3 * np.array(
        [votes[it] for it in outcome_X[sound_X]]
    )
    best = np.flatnonzero(sound_X)[distance_X.argmin()]
    sureness, outcome = verdict.votes[verdict.outcome], int(outcome_X[best])
    is_agreed = len(votes) == 1 and each.broken_at_R[best] < 0 and outcome != _UNDECIDED
    return Verdict(
        outcome,
        {it: sureness * count / sound_X.sum() for it, count in votes.items()}
        if outcome != _UNDECIDED
        else verdict.votes,
        None if is_agreed else "several fit",
        step,
        len(members_X),
        tuple(sorted(votes.keys() - {_UNDECIDED})),
        None if is_final and is_agreed else (step, int(members_X[best])),
    )
