"""Kernel ridge regression over the training questions: like words about a like picture.

With a summary of no width it sees no picture, and is the question-only figure that `train` prints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_QUESTIONS = 8000  # its time grows with their cube, and is seconds here
NO_TOKEN = -1
_BUCKETS, _PAIR_WEIGHT = 1 << 15, 0.7
_RIDGE, _CHUNK = 1.0, 256


class Memory(nn.Module):
    tokens_MW: Tensor
    summaries_MS: Tensor
    answers_M: Tensor
    rarity_V: Tensor  # of each bucket of tokens and pairs
    weights_MA: Tensor

    def __init__(self, width: int, answers: int, questions: int = 0, tokens: int = 1) -> None:
        super().__init__()
        self.register_buffer("tokens_MW", torch.zeros(questions, tokens, dtype=torch.long))
        self.register_buffer("summaries_MS", torch.zeros(questions, width))
        self.register_buffer("answers_M", torch.zeros(questions, dtype=torch.long))
        self.register_buffer("rarity_V", torch.ones(_BUCKETS))
        self.register_buffer("weights_MA", torch.zeros(questions, answers))

    def forget(self, tokens_QW: Tensor, summaries_QS: Tensor) -> None:
        """Those questions about those pictures, whose answers may have been corrected since."""
        tokens_XW = stacked([self.tokens_MW, tokens_QW])
        looks_XS = (1000 * torch.cat([self.summaries_MS, summaries_QS])[:, :4]).round().long()
        _, keys_X = torch.cat([tokens_XW, looks_XS], dim=1).unique(dim=0, return_inverse=True)
        stays_M = ~torch.isin(*keys_X.split([len(self.tokens_MW), len(tokens_QW)]))
        for name in ("tokens_MW", "summaries_MS", "answers_M", "weights_MA"):
            setattr(self, name, getattr(self, name)[stays_M])

    def fit(self, tokens_QW: Tensor, summaries_QS: Tensor, answers_Q: Tensor) -> None:
        """Adds the questions to those that it has. If they are too many, it keeps a sample."""
        kept_M = torch.randperm(len(self.answers_M) + len(answers_Q))[:MOST_QUESTIONS]
        self.tokens_MW = stacked([self.tokens_MW, tokens_QW])[kept_M]
        self.summaries_MS = torch.cat([self.summaries_MS, summaries_QS])[kept_M]
        self.answers_M = torch.cat([self.answers_M, answers_Q])[kept_M]
        terms_MX, is_real_MX = _terms(self.tokens_MW)
        uses_V = torch.bincount(terms_MX[is_real_MX], minlength=_BUCKETS)
        self.rarity_V = (1 + (len(kept_M) / uses_V.clamp(min=1)).log().clamp(min=0)).sqrt()
        kernel_MM = self._kernel(self.tokens_MW, self.summaries_MS)
        kernel_MM.diagonal().add_(_RIDGE)
        targets_MA = torch.zeros(len(kept_M), self.weights_MA.shape[1])
        targets_MA.scatter_(1, self.answers_M[:, None], 1.0)
        self.weights_MA = torch.cholesky_solve(targets_MA, torch.linalg.cholesky(kernel_MM))

    def forward(self, tokens_BW: Tensor, summaries_BS: Tensor) -> Tensor:
        """Each answer's score, from about 0 to 1."""
        return self._kernel(tokens_BW, summaries_BS) @ self.weights_MA

    def _kernel(self, tokens_BW: Tensor, summaries_BS: Tensor) -> Tensor:
        terms_MX, weights_MX = self._bag(self.tokens_MW)
        kernel_BM = summaries_BS.new_empty(len(tokens_BW), len(terms_MX))
        for start in range(0, len(tokens_BW), _CHUNK):
            rows = slice(start, start + _CHUNK)
            terms_BX, weights_BX = self._bag(tokens_BW[rows])
            # Only the terms that these questions have get a row. The last row is for all others.
            used_U, places_BX = terms_BX.unique(return_inverse=True)
            place_V = used_U.new_full((_BUCKETS,), len(used_U))
            place_V[used_U] = torch.arange(len(used_U), device=used_U.device)
            bags_UB = weights_BX.new_zeros(len(used_U) + 1, len(terms_BX))
            bags_UB.scatter_add_(0, places_BX.T, weights_BX.T)
            words_BM = F.embedding_bag(
                place_V[terms_MX], bags_UB, per_sample_weights=weights_MX, mode="sum"
            ).T.contiguous()
            cosines_BM = summaries_BS[rows] @ self.summaries_MS.T
            # The higher power is near 0 unless it is all but the same picture.
            looks_BM = cosines_BM + cosines_BM**3
            kernel_BM[rows] = words_BM * (1 + words_BM) * (0.5 + looks_BM) + 0.05 * looks_BM
        return kernel_BM

    def _bag(self, tokens_BW: Tensor) -> tuple[Tensor, Tensor]:
        """The buckets of each question's tokens and pairs, and their weights as a unit vector."""
        terms_BX, is_real_BX = _terms(tokens_BW)
        weights_BX = self.rarity_V[terms_BX] * is_real_BX
        weights_BX[:, tokens_BW.shape[1] :] *= _PAIR_WEIGHT
        return terms_BX, F.normalize(weights_BX)


def _terms(tokens_BW: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens, then each with the one before it. False marks padding, and a term's repeats."""
    before_BW = F.pad(tokens_BW, (1, 0), value=NO_TOKEN)[:, :-1]
    pairs_BW = (before_BW + 2) * 40_503 + tokens_BW * 7_919
    terms_BX = torch.cat([tokens_BW, pairs_BW], dim=1) % _BUCKETS
    is_real_BX = (tokens_BW != NO_TOKEN).repeat(1, 2)
    sorted_BX, order_BX = terms_BX.where(is_real_BX, -1).sort(dim=1, stable=True)
    is_first_BX = sorted_BX != F.pad(sorted_BX, (1, 0), value=-1)[:, :-1]
    return terms_BX, is_real_BX.scatter(1, order_BX, is_first_BX)


def stacked(tokens: list[Tensor]) -> Tensor:
    """Questions of several lengths as one (questions, W)."""
    width = max(it.shape[1] for it in tokens)
    return torch.cat([F.pad(it, (0, width - it.shape[1]), value=NO_TOKEN) for it in tokens])
