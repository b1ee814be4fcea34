"""From the final sets to an answer. To add a test, write its class and list it in TESTS.

Each answer is a statement about them. A numeral states a count, "yes" that the test holds and "no"
that it fails, and any other answer describes the object. Without `faithful`, or without "yes" and
"no", each word learns which it means. An answer's score is the chance of its statement, times a
prior from the words that says which answers are in question.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Sizes
from smtvqa.datasets.scoring import answer_key
from smtvqa.models.sets.lexicon import CHOICE_PACE, with_head_start
from smtvqa.models.sets.operators import Context, Named, follow, size_of

SUBJECT_PACE, BIAS_PACE, MEANING_PACE = 2.0, 5.0, 5.0
EXISTS_BIAS = 2.0
STATEMENTS = ("holds", "fails", "describes", "count")
HOLDS, FAILS, DESCRIBES, COUNT = range(len(STATEMENTS))
VERDICTS = {"yes": "holds", "no": "fails"}
_LEAST_FIT = 1e-4


@dataclass(frozen=True)
class FinalSets:
    whole_NKB: Tensor  # with all waiting sets merged in
    first_NKB: Tensor  # the two sides of a comparison
    second_NKB: Tensor
    has_second_KB: Tensor
    all_NKB: Tensor  # every object

    @cached_property
    def counts_CKB(self) -> tuple[Tensor, ...]:
        """The chance of each count, for the whole, the first and the second set."""
        sets_N3KB = torch.stack([self.whole_NKB, self.first_NKB, self.second_NKB], dim=1)
        return count_chances(sets_N3KB.clamp(0, 1)).unbind(1)

    @cached_property
    def as_many_KB(self) -> Tensor:
        _, first_CKB, second_CKB = self.counts_CKB
        return (first_CKB * second_CKB).sum(dim=0)

    @cached_property
    def at_most_KB(self) -> Tensor:
        _, first_CKB, second_CKB = self.counts_CKB
        return (first_CKB.cumsum(dim=0) * second_CKB).sum(dim=0)


class SetTest(Named):
    """A statement about the final sets. Its description is a question without the mark."""

    compares: ClassVar[bool] = True  # the first set with the second. If not, it reads the whole
    needs_objects: ClassVar[bool] = False  # it is about "the" object, so none of its sets is empty

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        """The chance, as (K, B)."""
        raise NotImplementedError


class Exists(SetTest):
    name, description = "exists", "is there any selected object"
    compares = False

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        return 1 - final.counts_CKB[0][0]


class AsMany(SetTest):
    name, description = "as many", "are there as many selected objects as were put aside"

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        return final.as_many_KB


class Fewer(SetTest):
    name, description = "fewer", "are there fewer selected objects than were put aside"

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        return final.at_most_KB - final.as_many_KB


class More(SetTest):
    name, description = "more", "are there more selected objects than were put aside"

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        return 1 - final.at_most_KB


class Alike(SetTest):
    name, description = "alike", "is the selected object like the one put aside"
    needs_objects = True

    def holds(self, final: FinalSets, context: Context) -> Tensor:
        matches_NKB = final.first_NKB * follow(final.second_NKB, context.asked_alike_NNB)
        return matches_NKB.sum(dim=0) / size_of(final.first_NKB)


# A new run has them all, unless its setting `tests` names fewer.
TESTS: dict[str, type[SetTest]] = {it.name: it for it in (Exists, AsMany, Fewer, More, Alike)}


class Readout(nn.Module):
    count_A: Tensor
    prior_row_A: Tensor
    column_A: Tensor
    bound_kind_A: Tensor
    names_FA: Tensor
    feature_mean_F: Tensor

    def __init__(self, width: int, sizes: Sizes, faithful: bool) -> None:
        super().__init__()
        # A numeral that may also name something gets a twin, which is an answer like any word.
        twinned = [
            a for a, n in enumerate(sizes.numerals) if n is not None and sizes.numerals_may_name
        ]
        columns = [*range(sizes.answers), *twinned]
        answers = len(columns)
        self.faithful, self.answers = faithful, sizes.answers
        self.fits = nn.Linear(width, answers)
        self.directions = nn.Parameter(torch.randn(answers, width) / (3 * width) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(answers))
        self.meanings = nn.Parameter(torch.zeros(answers, 3))

        count_A = torch.tensor(
            [-1 if n is None else n for n in sizes.numerals] + [-1] * len(twinned)
        )
        keys = [answer_key(sizes.answer_texts[it]) for it in columns]
        kind_A = torch.tensor([STATEMENTS.index(VERDICTS.get(it, "describes")) for it in keys])
        # Numerals share one prior. Words can ask for a number, but neither they nor its rarity in
        # training can overrule the count. The same goes for yes and no.
        row_A = torch.where(count_A < 0, torch.arange(answers), count_A.argmax())
        self.is_bound = faithful and VERDICTS.keys() <= set(keys)
        if self.is_bound:
            row_A = row_A.where(kind_A == DESCRIBES, keys.index("yes"))
        attributes = (sizes.attributes or {}).values()
        self._label_counts = [len(values) for values in attributes]
        labels = [answer_key(value) for values in attributes for value in values]
        buffers = {
            "count_A": count_A,
            "prior_row_A": row_A,
            "column_A": torch.tensor(columns),
            "bound_kind_A": kind_A,
            "names_FA": torch.tensor([[float(it == key) for key in keys] for it in labels]),
            "feature_mean_F": torch.tensor(sizes.feature_mean[: len(labels)]),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def fit(self, objects_BND: Tensor) -> Tensor:
        """How well each answer describes each object."""
        return self.fits(objects_BND).sigmoid() + _LEAST_FIT

    def may_describe(self, batch: Batch, set_BN: Tensor) -> Tensor:
        """As (B, A). Where objects have labels, an answer that is one must be a member's."""
        may_BA = (set_BN.sum(dim=1, keepdim=True) > 0).expand(-1, len(self.count_A))
        if self._label_counts:
            indicators_BNF = batch.features_BNF[..., : len(self.names_FA)] + self.feature_mean_F
            labels_BNF = torch.cat(
                [
                    F.one_hot(it.argmax(dim=-1), it.shape[-1])
                    for it in indicators_BNF.split(self._label_counts, dim=-1)
                ],
                dim=-1,
            )
            is_had_BA = (set_BN[..., None] * labels_BNF).sum(dim=1) @ self.names_FA > 0
            may_BA = may_BA & (is_had_BA | ~self.names_FA.any(dim=0))
        return may_BA | batch.region_pad_BN.all(dim=1, keepdim=True)  # nothing could gainsay it

    def subject_logits(self, subject_BLD: Tensor) -> Tensor:
        # Unit directions, or they would grow to escape the penalty on the words' subjects.
        return subject_BLD @ (SUBJECT_PACE * F.normalize(self.directions)[self.prior_row_A]).T

    def priors(self, subject_logits_BA: Tensor) -> Tensor:
        return subject_logits_BA + BIAS_PACE * self.bias[self.prior_row_A]

    def among_descriptions(self, logits_BLA: Tensor) -> Tensor:
        """A distribution over those answers that describe an object."""
        describes_A = self.answer_meanings()[:, DESCRIBES].detach()
        return (logits_BLA + 2 * (describes_A + 1e-9).log()).softmax(dim=-1)

    def test_log_weights(self, context: Context) -> Tensor:
        logits_BT = context.asked("test", CHOICE_PACE)
        return with_head_start(logits_BT, EXISTS_BIAS).log_softmax(dim=-1)

    def stated(self, holds_B: Tensor, chosen_BN: Tensor, context: Context) -> Tensor:
        """The chance of each answer's statement, as (B, A), and 0 for counts."""
        described_BA = (chosen_BN[..., None] * context.fits_BNA).sum(dim=1)
        holds_A, fails_A, describes_A = self.answer_meanings().unbind(1)
        holds_B1 = holds_B[:, None].clamp(0, 1)
        return holds_B1 * holds_A + (1 - holds_B1) * fails_A + described_BA * describes_A

    def forward(self, priors_BA: Tensor, counts_BC: Tensor, stated_BA: Tensor) -> Tensor:
        """The score of each answer and each twin."""
        # The padding is the chance of a count beyond the number of regions.
        counted_BA = F.pad(counts_BC, (0, 1))[:, self.count_A.clamp(max=counts_BC.shape[1])]
        # In training, the floor bounds the loss of a program that is still wrong.
        floor = 1e-3 if self.training else 1e-5
        return priors_BA + (stated_BA + counted_BA + floor).log()

    def with_twins_merged(self, scores_BA: Tensor) -> Tensor:
        if not len(twinned_X := self.column_A[self.answers :]):
            return scores_BA
        either_BX = scores_BA[:, twinned_X].logaddexp(scores_BA[:, self.answers :])
        return scores_BA[:, : self.answers].index_copy(1, twinned_X, either_BX)

    def further_counts(self, priors_BA: Tensor, counts_BC: Tensor) -> Tensor:
        """A logit for each count that no answer states, and -inf for the others.

        Only a `faithful` run has weighed such counts in training. Any other has to be fairly sure.
        """
        count_C = torch.arange(counts_BC.shape[1], device=counts_BC.device)
        is_open_BC = (counts_BC > (1e-4 if self.faithful else 0.5)) & ~torch.isin(
            count_C, self.count_A
        )
        logits_BC = priors_BA[:, self.count_A.argmax(), None] + (counts_BC + 1e-12).log()
        return logits_BC.where(is_open_BC, -torch.inf)

    def column_of(self, count_B: Tensor) -> Tensor:
        states_BA = self.count_A == count_B[:, None]
        return states_BA.byte().argmax(dim=1).where(states_BA.any(dim=1), self.answers + count_B)

    def answer_meanings(self) -> Tensor:
        """The weights of "holds", "fails" and "describes". A count has none."""
        weights_A3 = (MEANING_PACE * self.meanings[self.prior_row_A]).softmax(dim=1)
        if self.is_bound:
            # It learns only how far to trust the statement. The rest is even, and so says nothing.
            trust_A1 = weights_A3[:, DESCRIBES, None]
            even_A3 = F.pad((1 - trust_A1).expand(-1, 2) / 2, (0, 1))
            weights_A3 = trust_A1 * F.one_hot(self.bound_kind_A, 3) + even_A3
        return weights_A3 * (self.count_A < 0)[:, None]

    def statement_kinds(self) -> Tensor:
        """For each answer and twin, its place in STATEMENTS."""
        kind_A = self.bound_kind_A if self.is_bound else self.answer_meanings().argmax(dim=1)
        return kind_A.where(self.count_A < 0, COUNT)


def measure(
    final: FinalSets, tests: Sequence[SetTest], context: Context, lenient: bool, teaches: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The chances of each count (C, K, B), of each test (T, K, B) and of each object (N, K, B).

    A comparison with no second set is a coin toss. If `lenient` it is "exists" instead, so that
    choosing a comparison costs nothing before the move that feeds it has been found. Unless
    it `teaches`, a comparison sends no gradient into its sets.
    """
    exists_KB = tests[0].holds(final, context)
    otherwise_KB = exists_KB if lenient else torch.full_like(exists_KB, 0.5)
    chances = [exists_KB[None]]
    for compares, group in groupby(tests[1:], key=lambda it: it.compares):
        holds_TKB = torch.stack([it.holds(final, context) for it in group])
        if compares and not teaches:
            holds_TKB = holds_TKB.detach()
        chances.append(otherwise_KB.lerp(holds_TKB, final.has_second_KB) if compares else holds_TKB)
    # An empty set points anywhere. Unless `lenient`, so does a faint one: it has to be made firm.
    chosen_NKB = final.whole_NKB + (1e-4 if lenient else 1e-2) * final.all_NKB
    return final.counts_CKB[0], torch.cat(chances), chosen_NKB / (chosen_NKB.sum(dim=0) + 1e-9)


def count_chances(members_NX: Tensor) -> Tensor:
    """The chance of 0 to N members, when each object is one with its own chance."""
    chances_CX = members_NX.new_zeros(len(members_NX) + 1, *members_NX.shape[1:])
    chances_CX[0] = 1
    for member_X in members_NX.unbind(0):
        chances_CX = chances_CX.lerp(chances_CX.roll(1, dims=0), member_X)
    return chances_CX
