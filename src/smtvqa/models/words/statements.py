"""From a program's final sets to its outcome. Nothing here is learned, so an answer can only be
what the sets say.

Outcomes are numbered: FIXED_OUTCOMES, then the scene's labels, then the counts from 0.
"""

import numpy as np

from smtvqa.core.schema import NOT_UNDERSTOOD, NOTHING_FITS, SEVERAL_FIT, Flags, Ints
from smtvqa.models.words.machine import Machine, mean_of
from smtvqa.models.words.objects import Bits, size, unpacked
from smtvqa.models.words.program import STATEMENTS
from smtvqa.world.layout import MIDDLE

DIRECTIONS = ("left", "right", "front", "back", "middle")
UNDECIDED = "(undecided)"  # nothing is selected, or the members disagree
FIXED_OUTCOMES = ("no", "yes", *DIRECTIONS, NOTHING_FITS, SEVERAL_FIT, NOT_UNDERSTOOD, UNDECIDED)
REFUSED = [FIXED_OUTCOMES.index(it) for it in (NOTHING_FITS, SEVERAL_FIT, NOT_UNDERSTOOD)]
_ASKED_DIRECTIONS = {
    "where": (0, 1, 2, 3, 4),
    "left or right": (0, 1),
    "front or back": (2, 3),
    "left or right of": (0, 1),
    "in front of or behind": (2, 3),
}


def outcomes(machine: Machine) -> Ints:
    """Whatever became of the premises."""
    statement_R = machine.programs.statement_R
    outcome_R = np.zeros(len(statement_R), np.int64)
    for number in np.flatnonzero(np.bincount(statement_R)):
        for rows in machine.objects.blocks(np.flatnonzero(statement_R == number)):
            outcome_R[rows] = _stated(STATEMENTS[number], machine, rows)
    return outcome_R


def outcomes_with_refusals(machine: Machine) -> Ints:
    """As generated questions have them, where "the" fits nothing or too many."""
    outcome_R, (nothing, several, unclear) = outcomes(machine), REFUSED
    describes_R = machine.programs.statement_R == STATEMENTS.index("describe")
    is_broken_R = (machine.broken_at_R >= 0) & (outcome_R != unclear)
    is_undecided_R = (outcome_R == FIXED_OUTCOMES.index(UNDECIDED)) & (size(machine.set_R) != 1)
    is_unfit_R = is_broken_R | describes_R & is_undecided_R
    fitting_R = np.where(is_broken_R, size(machine.unfit_R), size(machine.set_R))
    return np.where(is_unfit_R, np.where(fitting_R > 0, several, nothing), outcome_R)


def _stated(name: str, machine: Machine, rows: Ints) -> Ints | Flags | int:
    first_X, second_X = machine.set_R[rows], machine.second_R[rows]
    zero = len(FIXED_OUTCOMES) + len(machine.objects.owner_V)
    match name:
        case "claim" | "overlap":
            return machine.claim.allow(rows, size(first_X & second_X)[:, None])[:, 0]
        case "both claims":
            first_holds_X1 = machine.claim.allow(rows, size(first_X)[:, None])
            return (first_holds_X1 & machine.second_claim.allow(rows, size(second_X)[:, None]))[
                :, 0
            ]
        case "all":
            return (size(first_X & ~second_X) == 0) & (size(first_X) > 0)
        case "covers":
            return (size(second_X & ~first_X) == 0) & (size(second_X) > 0)
        case "most":
            return size(first_X & second_X) > size(first_X & ~second_X)
        case "more":
            return size(first_X) > size(second_X)
        case "fewer":
            return size(first_X) < size(second_X)
        case "as many":
            return size(first_X) == size(second_X)
        case "uniform" | "varied":
            return (_kinds(machine, rows, first_X) <= 1) == (name == "uniform")
        case "alike" | "unlike":
            return (_kinds(machine, rows, first_X | second_X) <= 1) == (name == "alike")
        case "count":
            return zero + size(first_X)
        case "kinds":
            return zero + _kinds(machine, rows, first_X)
        case "difference":
            return zero + abs(size(first_X) - size(second_X))
        case "describe" | "commonest" | "rarest":
            return _sole(winning_labels(name, machine, rows), len(FIXED_OUTCOMES))
        case "not understood":
            return FIXED_OUTCOMES.index(NOT_UNDERSTOOD)
    return _sole(_directions(name, machine, rows), FIXED_OUTCOMES.index(DIRECTIONS[0]))


def _sole(winners_XY: Flags, first: int) -> Ints:
    is_sole_X = np.count_nonzero(winners_XY, axis=1) == 1
    return np.where(is_sole_X, first + winners_XY.argmax(axis=1), FIXED_OUTCOMES.index(UNDECIDED))


def _kinds(machine: Machine, rows: Ints, set_X: Bits) -> Ints:
    """The members that are like no earlier one."""
    objects = machine.objects
    subject_X = machine.programs.subject_R[rows].clip(max=objects.alike_BAN.shape[1] - 1)
    alike_XN = objects.alike_BAN[machine.picture_R[rows], subject_X] & objects.earlier_N
    is_first_XN = size(alike_XN & set_X[:, None]) == 0
    return np.count_nonzero(is_first_XN & unpacked(set_X, objects.count), axis=1)


def winning_labels(name: str, machine: Machine, rows: Ints) -> Flags:
    objects, programs, labels = machine.objects, machine.programs, len(machine.objects.owner_V)
    labelled_XV = objects.labelled_BV[machine.picture_R[rows], 1 : 1 + labels]
    votes_XV, subject_X1 = (
        size(labelled_XV & machine.set_R[rows, None]),
        programs.subject_R[rows, None],
    )
    asked_XV = (objects.owner_V == subject_X1) & (votes_XV > 0)
    # An offered label may be the rarest by being absent.
    if len(own := np.flatnonzero(subject_X1 == objects.alike_BAN.shape[1])):
        offered_XV = offered_labels(programs.label_LR[:, rows[own]], objects.owner_V)
        asked_XV[own] = offered_XV & ((votes_XV[own] > 0) | (name == "rarest"))
    if name == "describe":
        return asked_XV
    scores_XV = np.where(
        asked_XV, votes_XV if name == "commonest" else -votes_XV, -objects.count - 1
    )
    return asked_XV & (scores_XV == scores_XV.max(axis=1, keepdims=True))


def offered_labels(label_LX: Ints, owner_V: Ints) -> Flags:
    """The named labels of the last attribute of which several are named, or else all named."""
    named_XV = (label_LX[..., None] == 1 + np.arange(len(owner_V))).any(axis=0)
    is_contested_XV = named_XV.astype(int) @ (owner_V[:, None] == owner_V) > 1
    last_X1 = np.where(is_contested_XV, owner_V, -1).max(axis=1, keepdims=True)
    return named_XV & ((owner_V == last_X1) | (last_X1 < 0))


def _directions(name: str, machine: Machine, rows: Ints) -> Flags:
    """Those in which members lie, from the second set or else from the middle of the picture."""
    count, positions_XN2 = (
        machine.objects.count,
        machine.objects.positions_BN2[machine.picture_R[rows]],
    )
    if name.endswith(("of", "behind")):
        positions_XN2 = positions_XN2 - mean_of(
            unpacked(machine.second_R[rows], count), positions_XN2
        )
    x_XN, y_XN = np.moveaxis(positions_XN2, -1, 0)
    scores = (-x_XN, x_XN, -y_XN, y_XN, np.full_like(x_XN, MIDDLE))
    asked = np.array(_ASKED_DIRECTIONS[name])
    direction_XN = asked[np.argmax([scores[it] for it in asked], axis=0)]
    lies_XND = direction_XN[..., None] == np.arange(len(DIRECTIONS))
    return (lies_XND & unpacked(machine.set_R[rows], count)[..., None]).any(axis=1)
