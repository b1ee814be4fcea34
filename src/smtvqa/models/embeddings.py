"""The input of the Transformer models (Kamata et al., Eq. 2-4). Axes are those of batch.py."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from smtvqa.batch import MAX_TOKENS, Batch, Sizes
from smtvqa.models.blocks import BlockSettings, linear

SPECIAL_TOKENS = ("BOS", "EOS", "BOI", "EOI")


def embedding(count: int, settings: BlockSettings) -> nn.Embedding:
    table = nn.Embedding(count, settings.width)
    nn.init.normal_(table.weight, std=settings.init_std)
    return table


class WordEmbedding(nn.Module):
    """Eq. 3: LayerNorm(Q + T), where Q holds the token and its place."""

    def __init__(self, settings: BlockSettings, sizes: Sizes, with_tags: bool) -> None:
        super().__init__()
        self.token = embedding(sizes.tokens, settings)
        self.place = embedding(MAX_TOKENS, settings)
        self.tag = embedding(sizes.tags, settings) if with_tags else None
        self.norm = nn.LayerNorm(settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, batch: Batch) -> Tensor:
        words_BWD = self.token(batch.tokens_BW) + self.place.weight[: batch.tokens_BW.shape[1]]
        if self.tag is not None:
            words_BWD = words_BWD + self.tag(batch.tags_BW)
        return self.dropout(self.norm(words_BWD))


class RegionEmbedding(nn.Module):
    """Eq. 2: LayerNorm(FC_I(f) + FC_R(r)), where r is a box's corners and area."""

    def __init__(self, settings: BlockSettings, sizes: Sizes) -> None:
        super().__init__()
        self.features = linear(sizes.features, settings.width, settings.init_std)
        self.box = linear(5, settings.width, settings.init_std)
        self.norm = nn.LayerNorm(settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, batch: Batch) -> Tensor:
        boxes_BN4 = batch.boxes_BN4
        area_BN1 = (boxes_BN4[..., 2:] - boxes_BN4[..., :2]).prod(dim=-1, keepdim=True)
        boxes_BND = self.box(torch.cat([boxes_BN4, area_BN1], dim=-1))
        return self.dropout(self.norm(self.features(batch.features_BNF) + boxes_BND))


def with_mean_region(batch: Batch) -> Batch:
    """With a first region for the whole picture, as ViLBERT has."""
    count_B11 = (~batch.region_pad_BN).sum(dim=1)[:, None, None].clamp(min=1)
    mean_B1F = batch.features_BNF.sum(dim=1, keepdim=True) / count_B11
    whole_B14 = mean_B1F.new_tensor([0, 0, 1, 1]).expand(len(mean_B1F), 1, -1)
    return replace(
        batch,
        features_BNF=torch.cat([mean_B1F, batch.features_BNF], dim=1),
        boxes_BN4=torch.cat([whole_B14, batch.boxes_BN4], dim=1),
        positions_BN2=nn.functional.pad(batch.positions_BN2, (0, 0, 1, 0)),
        region_pad_BN=nn.functional.pad(batch.region_pad_BN, (1, 0)),
    )


class VisualTokens(nn.Module):
    """The tokens of Eq. 4 that are not words: BOS, EOS, BOI, EOI, then the regions.

    Attention does not see the order of tokens, so these go first and the words last.
    """

    def __init__(self, settings: BlockSettings, sizes: Sizes) -> None:
        super().__init__()
        self.special = embedding(len(SPECIAL_TOKENS), settings)
        self.regions = RegionEmbedding(settings, sizes)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The tokens, and which of them are padding."""
        special_B4D = self.special.weight.expand(len(batch.tokens_BW), -1, -1)
        pad_BT = nn.functional.pad(batch.region_pad_BN, (len(SPECIAL_TOKENS), 0))
        return torch.cat([special_B4D, self.regions(batch)], dim=1), pad_BT
