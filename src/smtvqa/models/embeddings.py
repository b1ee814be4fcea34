"""The input of the Transformer models (Kamata et al., Eq. 2-4). Axes are those of batch.py."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import MAX_TOKENS, Batch, Sizes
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


# Two additions, not in the paper, that let a small Transformer learn CLEVR on a CPU.
# Every Transformer gets the same ones. Axes are those of batch.py and blocks.py.

OFFSET_SHARPNESS = 12.0


@dataclass(frozen=True)
class ShortcutSettings(BlockSettings):
    word_gate: bool = False
    offset_bias: bool = False


class WordGate(nn.Module):
    """Adds to each region its embedding times a projection of the visible words.

    Attention takes thousands of steps to discover this match between words and regions.
    """

    def __init__(
        self, settings: BlockSettings, word_width: int = 0, leading: int = len(SPECIAL_TOKENS)
    ) -> None:
        """`leading` tokens come before the regions."""
        super().__init__()
        self._leading = leading
        self.words = linear(
            word_width or settings.width, settings.width, settings.init_std, bias=False
        )
        self.regions = linear(settings.width, settings.width, settings.init_std)

    def forward(self, visual_BTD: Tensor, words_BWD: Tensor, shown_BLW: Tensor) -> list[Tensor]:
        """What to add to the visual tokens before each of L layers."""
        weights_BLW = shown_BLW / shown_BLW.sum(dim=-1, keepdim=True).clamp(min=1).sqrt()
        gates_BLD = self.words(weights_BLW @ words_BWD)
        regions_BTD = F.pad(self.regions(visual_BTD[:, self._leading :]), (0, 0, self._leading, 0))
        return [gate_BD[:, None] * regions_BTD for gate_BD in gates_BLD.unbind(1)]


class OffsetBias(nn.Module):
    """Biases each head's attention between regions by the side on which one is of the other."""

    def __init__(self, heads: int, leading: int = len(SPECIAL_TOKENS)) -> None:
        super().__init__()
        self._leading = leading
        self.sides = nn.Parameter(2 * torch.randn(heads, 2))

    def forward(self, batch: Batch) -> Tensor:
        """The bias between the visual tokens, as (B, heads, T, T)."""
        offsets_BNN2 = batch.positions_BN2[:, None] - batch.positions_BN2[:, :, None]
        bias_BHNN = torch.einsum(
            "bijs,hs->bhij", (OFFSET_SHARPNESS * offsets_BNN2).tanh(), self.sides
        )
        return F.pad(bias_BHNN, (self._leading, 0, self._leading, 0))


def resized(bias_BHTT: Tensor, queries: int, keys: int) -> Tensor:
    """A bias between the leading tokens, cut or padded with zeros to the given numbers."""
    return F.pad(bias_BHTT, (0, keys - bias_BHTT.shape[3], 0, queries - bias_BHTT.shape[2]))
