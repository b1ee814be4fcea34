"""Soft relations between objects. Entry (i, j) says how far j is so related to i."""

import torch
from torch import Tensor

from smtvqa.models.sets.axes import batch_last

OFFSET_SHARPNESS = 12.0
# Fixed below zero, so that no phrase can relate everything to everything. That would wipe the
# set, which pays at once on "A or B", and then blocks the union that would pay more.
SIDE_BIAS = -2.0
MOST_COMPARED_ANSWERS = 32
_EMPTY = 1e-3
_FEW_REGIONS = 16  # up to here, a matrix product costs more in copies than it saves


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
