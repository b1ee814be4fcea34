"""From chances to one answer, which follows from the objects that are selected.

Training weighs each object and each statement by its chance. An explanation shows whole objects,
so a `faithful` run selects whole objects, and gives only an answer that is true of them. Any other
run keeps its likeliest answer, and here finds out whether that follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.core.batch import Conclusions
from smtvqa.models.sets.operators import Context
from smtvqa.models.sets.readout import (
    COUNT,
    DESCRIBES,
    FAILS,
    HOLDS,
    STATEMENTS,
    FinalSets,
    Readout,
    SetTest,
    count_chances,
)

_LEAD = 1e-3  # in logits, of the answer that follows over a likelier one that does not
_RULED_OUT = 1e4
_FAINTEST = 1e-3  # the weight of a description of an empty set, as training's floor has it


@dataclass(frozen=True)
class Weighed:
    """What the words ask, and the answers' scores with each object weighed by its chance."""

    tests: Sequence[SetTest]
    is_negated_B: Tensor
    priors_BA: Tensor  # these two with a row for each twin
    scores_BA: Tensor
    logits_BA: Tensor  # as `Output` has them
    describes_B1: Tensor  # the weight that a description has in those scores


def selected(chances_NX: Tensor) -> Tensor:
    """As 0 and 1: the likeliest number of objects, and the likeliest ones.

    A threshold would lose an object that a grid has spread over several faint regions.
    """
    chances_NX = chances_NX.detach().clamp(0, 1)
    return (_ranks(chances_NX) < count_chances(chances_NX).argmax(dim=0)).float()


def conclude(
    readout: Readout, context: Context, final: FinalSets, weighed: Weighed
) -> tuple[Tensor, Conclusions]:
    """The logits to answer with, and what each answer says of which objects."""
    faithful, kind_A = readout.faithful, readout.statement_kinds()
    # The axis of 3 has the whole set, and the two sides of a comparison.
    soft_N3B = torch.cat([final.whole_NKB, final.first_NKB, final.second_NKB], dim=1)
    firm_N3B = selected(soft_N3B) if faithful else (soft_N3B >= 0.5).float()
    the_N3B = _or_the_closest(firm_N3B, soft_N3B, context.real_N1B) if faithful else firm_N3B
    compares_B, needs_objects_B = (
        soft_N3B.new_tensor([(it.compares, it.needs_objects) for it in weighed.tests]).T > 0
    )
    tested_N3B = the_N3B.where(needs_objects_B, firm_N3B)
    holds_B = _holds(final, tested_N3B, weighed.tests, context) != weighed.is_negated_B
    counted_B = readout.column_of(firm_N3B[:, 0].sum(dim=0).long())
    # All numerals have one prior, and some count is always true. So any of them stands for it.
    may_describe_BA = readout.may_describe(context.batch, the_N3B[:, 0].T)
    is_true_BA = (
        (kind_A == COUNT)
        | (kind_A == torch.where(holds_B, HOLDS, FAILS)[:, None])
        | (kind_A == DESCRIBES) & may_describe_BA
    )

    if faithful:
        weights_BN = F.normalize((the_N3B * (soft_N3B + 1e-9))[:, 0].T, p=1)
        weights_BN = weights_BN * weighed.describes_B1.clamp(min=_FAINTEST)
        stated_BA = readout.stated(holds_B.float(), weights_BN, context) + (kind_A == COUNT)
        scores_BA = weighed.priors_BA + (stated_BA + 1e-9).log()
        kind_BA = kind_A.expand_as(is_true_BA)
        if not readout.is_bound:
            # A word that its question gives away never settles on a meaning. It can still describe.
            kind_BA, is_true_BA = kind_BA.where(is_true_BA, DESCRIBES), is_true_BA | may_describe_BA
        row_B = (scores_BA - _RULED_OUT * ~is_true_BA).argmax(dim=1)
        kind_B = kind_BA.gather(1, row_B[:, None])[:, 0]
        column_B = counted_B.where(kind_B == COUNT, readout.column_A[row_B])
    else:
        column_B = weighed.logits_BA.argmax(dim=1)
        is_own_BA = readout.column_A == column_B[:, None]
        row_B = (weighed.scores_BA - _RULED_OUT * ~is_own_BA).argmax(dim=1)
        kind_B = kind_A[row_B].where(is_own_BA.any(dim=1), COUNT)

    is_test_B = (kind_B == HOLDS) | (kind_B == FAILS)
    compares_B = compares_B & is_test_B
    read_N3B = tested_N3B.where(is_test_B, the_N3B.where(kind_B == DESCRIBES, firm_N3B))
    was_empty_3B = (read_N3B != firm_N3B).any(dim=0)
    whole_BN, first_BN, second_BN = (read_N3B if faithful else soft_N3B).permute(1, 2, 0)
    is_true_B = is_true_BA.gather(1, row_B[:, None])[:, 0]
    return _ahead(weighed.logits_BA, column_B) if faithful else weighed.logits_BA, Conclusions(
        statements=[STATEMENTS[it] for it in kind_B.tolist()],
        objects_BN=first_BN.where(compares_B[:, None], whole_BN),
        others_BN=second_BN,
        compares_B=compares_B,
        is_negated_B=weighed.is_negated_B & is_test_B,
        takes_closest_B=was_empty_3B[1:].any(dim=0).where(compares_B, was_empty_3B[0]),
        follows_B=(column_B == counted_B).where(kind_B == COUNT, is_true_B),
    )


def _ahead(logits_BA: Tensor, column_B: Tensor) -> Tensor:
    """With those columns the highest. With a likelier rival, its confidence is half or less."""
    is_given_BA = F.one_hot(column_B, logits_BA.shape[1]).bool()
    given_B1 = logits_BA.gather(1, column_B[:, None])
    return logits_BA.where(is_given_BA, logits_BA.minimum(given_B1 - _LEAD))


def _or_the_closest(firm_NX: Tensor, soft_NX: Tensor, real_NX: Tensor) -> Tensor:
    """An empty set takes its likeliest object, for a question presumes that "the" one is there."""
    return firm_NX.maximum((_ranks(soft_NX - (1 - real_NX)) == 0) * real_NX)


def _ranks(values_NX: Tensor) -> Tensor:
    return values_NX.argsort(dim=0, descending=True, stable=True).argsort(dim=0)


def _holds(
    final: FinalSets, sets_N3B: Tensor, tests: Sequence[SetTest], context: Context
) -> Tensor:
    whole_N1B, first_N1B, second_N1B = sets_N3B.split(1, dim=1)
    firm = replace(final, whole_NKB=whole_N1B, first_NKB=first_N1B, second_NKB=second_N1B)
    holds = {it: (it.holds(firm, context)[0] > 0.5).tolist() for it in set(tests)}
    return torch.tensor([holds[it][n] for n, it in enumerate(tests)], device=sets_N3B.device)
