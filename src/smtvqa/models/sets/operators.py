"""What a phrase can do to a set. To add an operator, write its class and list it in OPERATORS.

A relation's entry (i, j) says how far j is so related to i.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import torch
from torch import Tensor, nn

from smtvqa.core.batch import Batch
from smtvqa.models.blocks import Blocks, BlockSettings, Linears
from smtvqa.models.sets.lexicon import Reading, batch_first, batch_last
from smtvqa.models.sets.stack import SetStack

SIDE_PACE, OFFSET_SHARPNESS = 5.0, 12.0
# Fixed below zero, so that no phrase can relate everything to everything. That would wipe the
# set, which pays at once on "A or B", and then blocks the union that would pay more.
SIDE_BIAS = -2.0
MOST_COMPARED_ANSWERS = 32
_EMPTY = 1e-3
_FEW_REGIONS = 16  # up to here, a matrix product costs more in copies than it saves

# From a step's number, its set and the stack to the new set, as (N, K, B).
Effect = Callable[[int, Tensor, SetStack], Tensor]


@dataclass(frozen=True)
class Context:
    """What operators and tests may read of a batch."""

    batch: Batch
    reading: Reading
    objects_BND: Tensor
    real_N1B: Tensor  # 1 for a region, 0 for padding
    presence_N1B: Tensor  # each region's chance of being an object
    fits_BNA: Tensor  # how well each answer describes each object
    alike_LNNB: Tensor  # in each phrase's subject
    asked_alike_NNB: Tensor  # in the question's subject
    asks_BL1: Tensor  # how far each phrase has a say in what is asked

    def said(self, entry: str, pace: float = 1.0) -> Tensor:
        """An entry of the lexicon for each phrase, as (B, L, X). A higher pace learns faster."""
        return pace * self.reading.entries_BLX[entry]

    def asked(self, entry: str, pace: float = 1.0) -> Tensor:
        """The same for the whole question, as (B, X)."""
        return (self.asks_BL1 * self.said(entry, pace)).sum(dim=1)


class Named(nn.Module):
    """An operator or a test. Runs store its name, so what a name does must never change."""

    name: ClassVar[str]
    description: ClassVar[str]  # for explanations

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width  # of the objects' vectors

    def entries(self) -> dict[str, int]:
        """The names and widths of the vectors that each word learns for it."""
        return {}


class Operator(Named):
    """It has a relation or an effect, or else keeps the set. The phrase's filter comes after."""

    filters: ClassVar[bool] = True
    opens_clauses: ClassVar[bool] = True  # if not, a clause's first phrase only filters
    spends_subject: ClassVar[bool] = False  # the phrase then has no say in what is asked

    @property
    def names(self) -> tuple[str, ...]:
        """Of its modules in the bank. With several, its effect has a leading axis for them."""
        return (self.name,)

    def relation(self, context: Context) -> Tensor | None:
        """For each phrase, as (L, N, N, B). The new set is the others so related to its object.

        All operators' relations are blended and followed at once, which is cheaper than an effect.
        """
        return None

    def effect(self, context: Context) -> Effect | None:
        """Asked for once a batch, so that work which all steps share is done once."""
        return None


class Filter(Operator):
    name, description = "filter", "keeps the objects that fit the phrase"


class Skip(Operator):
    name, description = "skip", "leaves the set as it is"
    filters = False


class Relate(Operator):
    name, description = "relate", "goes to what lies in the phrase's direction"

    def entries(self) -> dict[str, int]:
        return {"side": 2}

    def relation(self, context: Context) -> Tensor:
        return on_side(batch_last(context.said("side", SIDE_PACE)), context.batch.positions_BN2)


class Match(Operator):
    name, description = "match", "goes to the others that are alike in this"
    # "Do A and B have the same size" ends with nothing to match yet, so there it only asks.
    opens_clauses, spends_subject = False, True

    def relation(self, context: Context) -> Tensor:
        return context.alike_LNNB


# A new run has them all, unless its setting `bank` names fewer.
OPERATORS: dict[str, type[Operator]] = {it.name: it for it in (Filter, Skip, Relate, Match)}


class Learned(Operator):
    """Transformer modules that read the objects, the phrase and the set, with no job given."""

    name, description = "learned", ""

    def __init__(self, object_width: int, width: int, count: int) -> None:
        super().__init__(object_width)
        self.count, std = count, width**-0.5
        self.objects = nn.Linear(object_width + 2, width)
        self.membership = nn.Parameter(torch.randn(width))
        self.blocks = Blocks(count, BlockSettings(width=width, heads=1, dropout=0.0, init_std=std))
        self.keep = Linears(count, width, 1, std)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} {number + 1}" for number in range(self.count))

    def entries(self) -> dict[str, int]:
        return {"job": len(self.membership)}

    def effect(self, context: Context) -> Effect:
        tokens_BND = self.objects(torch.cat([context.objects_BND, context.batch.positions_BN2], -1))
        job_BLD, real_N1B = context.said("job"), context.real_N1B
        return lambda step, set_NKB, _: self(tokens_BND, job_BLD[:, step], set_NKB, real_N1B)

    def forward(
        self, tokens_BND: Tensor, job_BD: Tensor, set_NKB: Tensor, real_N1B: Tensor
    ) -> Tensor:
        """Each module's new set, as (M, N, K, B)."""
        N, K, B = set_NKB.shape
        if not N:
            return set_NKB[None]
        set_BKN1 = batch_first(set_NKB).mT[..., None]
        worded_B1ND = (tokens_BND + job_BD[:, None])[:, None]
        tokens_XND = (worded_B1ND + set_BKN1 * self.membership).flatten(0, 1)
        # Attention leans to the set's members, and never sees padding.
        lean_NKB = (set_NKB + 1e-3).log() - 1e4 * (1 - real_N1B)
        states_MXND = self.blocks(
            tokens_XND, tokens_XND, batch_first(lean_NKB).mT.reshape(-1, 1, 1, N)
        )
        kept_MBKN = self.keep(states_MXND.flatten(1, 2)).view(-1, B, K, N).sigmoid()
        return kept_MBKN.permute(0, 3, 2, 1)


class Blend:
    """The operators of a batch, each by its weight, as one effect that ends with the filter."""

    def __init__(self, context: Context, weights: Mapping[Operator, Tensor]) -> None:
        self._presence_N1B, filters_LNB = context.presence_N1B, context.reading.filter_LNB
        self._effects: list[tuple[Tensor, Effect]] = []
        hops_LNNB, hop_weights, unfiltered = None, [], []
        for operator, weight_LMB in weights.items():
            if (relation_LNNB := operator.relation(context)) is not None:
                hop_weights.append(weight_LMB)
                hops_LNNB = (
                    weight_LMB[:, None] * relation_LNNB
                    if hops_LNNB is None
                    else hops_LNNB.addcmul_(weight_LMB[:, None], relation_LNNB)
                )
            elif effect := operator.effect(context):
                self._effects.append((weight_LMB, effect))
            if not operator.filters:
                unfiltered.append(weight_LMB.sum(dim=1, keepdim=True))
        if unfiltered:
            filters_LNB = filters_LNB + reduce(torch.add, unfiltered) * (1 - filters_LNB)
        stays_L1B = torch.ones_like(context.reading.is_phrase_L1B)
        self._hops: Sequence[Tensor] = ()
        # One unbind is far cheaper to differentiate than L selections.
        if hops_LNNB is not None:
            others_NN1 = 1 - torch.eye(hops_LNNB.shape[1], device=hops_LNNB.device)[..., None]
            self._hops = hops_LNNB.mul_(others_NN1).unbind()  # in place, for it is large
            stays_L1B = stays_L1B - reduce(torch.add, hop_weights)
        for weight_LMB, _ in self._effects:
            stays_L1B = stays_L1B - weight_LMB.sum(dim=1, keepdim=True)
        self._stays = stays_L1B.unbind()
        self._filters = (filters_LNB[:, :, None] * context.real_N1B).unbind()

    def __call__(self, step: int, set_NKB: Tensor, stack: SetStack) -> Tensor:
        if self._hops:
            reached_NKB = follow(set_NKB * self._presence_N1B, self._hops[step])
            mixed_NKB = torch.addcmul(reached_NKB, self._stays[step], set_NKB)
        else:
            mixed_NKB = self._stays[step] * set_NKB
        for weight_LMB, effect in self._effects:
            new_MNKB = effect(step, set_NKB, stack)
            mixed_NKB = mixed_NKB + (weight_LMB[step, :, None, None] * new_MNKB).sum(dim=0)
        return mixed_NKB * self._filters[step]


def on_side(side_L2B: Tensor, positions_BN2: Tensor) -> Tensor:
    """Whether j lies in each phrase's direction from i, as (L, N, N, B)."""
    positions_2NB = batch_last(positions_BN2.mT)
    offsets_2NNB = (OFFSET_SHARPNESS * (positions_2NB[:, None] - positions_2NB[:, :, None])).tanh()
    right_L11B, away_L11B = side_L2B[:, :, None, None].unbind(1)
    return torch.addcmul(
        right_L11B * offsets_2NNB[0] + SIDE_BIAS, away_L11B, offsets_2NNB[1]
    ).sigmoid()


def alike(subject_BLA: Tensor, fits_BNA: Tensor) -> Tensor:
    """The chance that i and j get one answer when asked about each subject, as (L, N, N, B).

    So "same colour" is known as soon as "what colour" is, and needs no weights of its own.
    """
    if subject_BLA.shape[-1] > MOST_COMPARED_ANSWERS:
        kept_B1A = subject_BLA.amax(dim=1, keepdim=True).topk(MOST_COMPARED_ANSWERS).indices
        subject_BLA = subject_BLA.take_along_dim(kept_B1A, dim=-1) + 1e-9
        fits_BNA = fits_BNA.take_along_dim(kept_B1A, dim=-1)
    answers_BLNA = subject_BLA[:, :, None] * fits_BNA[:, None]
    answers_BLNA = answers_BLNA / (subject_BLA @ fits_BNA.mT)[..., None]
    return batch_last(answers_BLNA @ answers_BLNA.mT)


def follow(set_NKB: Tensor, relation_NNB: Tensor) -> Tensor:
    """What is so related to "the" object of the set: the mean over its members."""
    if len(set_NKB) > _FEW_REGIONS:
        reached_NKB = torch.einsum("ikb,ijb->jkb", set_NKB, relation_NNB).contiguous()
    else:
        reached_NKB = (set_NKB[:, None] * relation_NNB[:, :, None]).sum(dim=0)
    return reached_NKB / size_of(set_NKB)


def size_of(set_NKB: Tensor) -> Tensor:
    """Never quite 0, for it is divided by."""
    return set_NKB.sum(dim=0) + _EMPTY
