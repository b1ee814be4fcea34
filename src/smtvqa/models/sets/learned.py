"""Transformer modules for the bank. As in SMT, nothing tells them what job to do."""

import torch
from torch import Tensor, nn

from smtvqa.core.batch import Batch
from smtvqa.models.blocks import Blocks, BlockSettings, Linears
from smtvqa.models.sets.axes import batch_first


class LearnedModules(nn.Module):
    """Each reads the objects, the phrase and the current set, and writes a new set."""

    def __init__(self, count: int, object_width: int, width: int) -> None:
        super().__init__()
        std = width**-0.5
        self.objects = nn.Linear(object_width + 2, width)
        self.membership = nn.Parameter(torch.randn(width))
        self.blocks = Blocks(count, BlockSettings(width=width, heads=1, dropout=0.0, init_std=std))
        self.keep = Linears(count, width, 1, std)

    def tokens(self, objects_BND: Tensor, batch: Batch) -> Tensor:
        return self.objects(torch.cat([objects_BND, batch.positions_BN2], dim=-1))

    def forward(
        self, tokens_BND: Tensor, job_BD: Tensor, set_NKB: Tensor, real_NKB: Tensor
    ) -> Tensor:
        """Each module's new set, as (M, N, K, B)."""
        N, K, B = set_NKB.shape
        if not N:
            return set_NKB[None]
        set_BKN1 = batch_first(set_NKB).mT[..., None]
        worded_B1ND = (tokens_BND + job_BD[:, None])[:, None]
        tokens_XND = (worded_B1ND + set_BKN1 * self.membership).flatten(0, 1)
        # Attention leans to the set's members, and never sees padding.
        lean_NKB = (set_NKB + 1e-3).log() - 1e4 * (1 - real_NKB)
        states_MXND = self.blocks(
            tokens_XND, tokens_XND, batch_first(lean_NKB).mT.reshape(-1, 1, 1, N)
        )
        kept_MBKN = self.keep(states_MXND.flatten(1, 2)).view(-1, B, K, N).sigmoid()
        return kept_MBKN.permute(0, 3, 2, 1)
