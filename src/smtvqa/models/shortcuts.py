"""Two additions, not in the paper, that let a small Transformer learn CLEVR on a CPU.

Every Transformer gets the same ones. Axes are those of batch.py and blocks.py.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.batch import Batch
from smtvqa.models.blocks import BlockSettings, linear
from smtvqa.models.embeddings import SPECIAL_TOKENS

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
