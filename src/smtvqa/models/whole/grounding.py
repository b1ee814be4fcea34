"""Looks for each answer's name in the cells to which the question points.

In "What is left of the sink?", "sink" is the anchor: the cells that look like that word. The words
choose an offset from there and a part of the picture, and so the cells in which answers are sought.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.models.whole.summary import centres_of

_SHARPNESS, _MOST_LIKENESS = 1.5, 20.0  # likeness is in standard deviations
_OFFSETS, _PLACES = 9, 4
_ANCHOR_PACE, _OFFSET_PACE, _BIAS_PACE, _FIRST_TRUST = 10.0, 3.0, 5.0, 0.5


class Likeness(NamedTuple):
    """Of the cells to names. Nothing in it is learned, so training computes it once."""

    answers_PNA: Tensor  # as exponentials, which add up to a soft maximum over cells
    picture_B: Tensor  # each question's place in P
    words_BWN: Tensor
    boxes_N4: Tensor  # every picture has the same grid


class Grounded(NamedTuple):
    logits_BA: Tensor
    attention_BN: Tensor
    found_B1: Tensor  # how well its best cells fit the anchor, for "Is there a sink?"


class Grounding(nn.Module):
    words_TE: Tensor
    answers_AE: Tensor

    def __init__(self, tokens: int, answers: int, width: int) -> None:
        super().__init__()
        self.register_buffer("words_TE", torch.zeros(tokens, width))
        self.register_buffer("answers_AE", torch.zeros(answers, width))
        self.anchors_T = nn.Parameter(torch.zeros(tokens))
        self.votes_TX = nn.Parameter(torch.zeros(tokens, 1 + _OFFSETS + _PLACES))
        self.bias_X = nn.Parameter(torch.zeros(1 + _OFFSETS + _PLACES))
        self.trust_A = nn.Parameter(torch.zeros(answers))

    def cells_of(self, features_BNF: Tensor) -> Tensor:
        return features_BNF[..., -self.words_TE.shape[1] :]

    def answer_likeness(self, cells_PNE: Tensor) -> Tensor:
        likeness_PNA = (cells_PNE @ self.answers_AE.T).clamp_(-_MOST_LIKENESS, _MOST_LIKENESS)
        return likeness_PNA.mul_(_SHARPNESS).exp_()

    def word_likeness(self, cells_BNE: Tensor, tokens_BW: Tensor) -> Tensor:
        return self.words_TE[tokens_BW] @ cells_BNE.mT

    def forward(self, tokens_BW: Tensor, real_BW: Tensor, likeness: Likeness) -> Grounded:
        votes_BX = (F.embedding(tokens_BW, self.votes_TX) * real_BW[..., None]).sum(dim=1)
        trust_B1, offsets_BX, places_BX = (votes_BX + _BIAS_PACE * self.bias_X).split(
            [1, _OFFSETS, _PLACES], dim=1
        )
        naming_BW = _ANCHOR_PACE * self.anchors_T[tokens_BW].masked_fill(~real_BW, -1e4)
        fits_BWN = naming_BW.log_softmax(dim=1)[..., None] + _SHARPNESS * likeness.words_BWN
        fits_BN = fits_BWN.logsumexp(dim=1)

        centres_N2 = centres_of(likeness.boxes_N4)
        pulls_BNX = torch.einsum("bn,nmx->bmx", fits_BN.softmax(dim=1), _offsets(centres_N2))
        attention_BN = (
            _OFFSET_PACE * (pulls_BNX * offsets_BX[:, None]).sum(dim=2)
            + places_BX @ torch.cat([centres_N2, centres_N2**2], dim=1).T
        ).softmax(dim=1)

        cells = attention_BN.shape[1]
        rows_BN = cells * likeness.picture_B[:, None] + torch.arange(cells, device=fits_BN.device)
        evidence_BA = F.embedding_bag(
            rows_BN, likeness.answers_PNA.flatten(0, 1), per_sample_weights=attention_BN, mode="sum"
        ).log()
        weights_BA = (_FIRST_TRUST + trust_B1) * (1 + self.trust_A) / _SHARPNESS
        found_B1 = fits_BN.softmax(dim=1).mul(fits_BN).sum(dim=1, keepdim=True) / _SHARPNESS
        return Grounded(weights_BA * evidence_BA, attention_BN, found_B1)


def _offsets(centres_N2: Tensor) -> Tensor:
    """As (N, N, 9): whether one cell is at, near, far from, beside or above another."""
    offsets_NN2 = centres_N2[None] - centres_N2[:, None]
    distances_NN1, sides_NN2 = offsets_NN2.norm(dim=2, keepdim=True), (3.5 * offsets_NN2).tanh()
    parts = [(distances_NN1 == 0).float(), (-3.5 * distances_NN1).exp(), distances_NN1]
    parts += [offsets_NN2.abs(), sides_NN2, sides_NN2 * (-1.75 * distances_NN1).exp()]
    return torch.cat(parts, dim=2)
