"""ViLBERT (Lu et al., 2019): two streams that attend to each other, here without pretraining.

Axes are those of batch.py, and D the regions' width, E the words'.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, setting
from smtvqa.models.base import Model
from smtvqa.models.blocks import Blocks, hiding, linear
from smtvqa.models.embeddings import (
    OffsetBias,
    RegionEmbedding,
    ShortcutSettings,
    WordEmbedding,
    WordGate,
    with_mean_region,
)


@dataclass(frozen=True)
class ViLBERTSettings(ShortcutSettings):
    width: int = setting(1024, least=1, most=MOST_WIDTH)
    heads: int = setting(8, least=1)
    word_width: int = setting(768, least=1, most=MOST_WIDTH)
    word_heads: int = setting(12, least=1)
    word_layers: int = setting(6, most=MOST_REPEATS)  # before the streams meet
    layers: int = setting(6, least=1, most=MOST_REPEATS)
    head_dropout: float = setting(0.5, most=0.9)


class Exchange(nn.Module):
    """A co-attention block, and then a layer of each stream's own."""

    def __init__(self, seeing: ViLBERTSettings, reading: ViLBERTSettings) -> None:
        super().__init__()
        self.regions_ask = Blocks(1, seeing, key_width=reading.width, feed_forward=seeing.width)
        self.words_ask = Blocks(1, reading, key_width=seeing.width)
        self.regions, self.words = Blocks(1, seeing, feed_forward=seeing.width), Blocks(1, reading)

    def forward(
        self,
        regions_BND: Tensor,
        words_BWE: Tensor,
        region_bias: Tensor,
        word_bias: Tensor,
        offsets: Tensor | int,
    ) -> tuple[Tensor, Tensor]:
        regions_BND, words_BWE = (  # both read the states from before the block
            self.regions_ask(regions_BND, words_BWE, word_bias)[0],
            self.words_ask(words_BWE, regions_BND, region_bias)[0],
        )
        return (
            self.regions(regions_BND, regions_BND, region_bias + offsets)[0],
            self.words(words_BWE, words_BWE, word_bias)[0],
        )


class ViLBERT(Model):
    settings_type = ViLBERTSettings

    def __init__(self, settings: ViLBERTSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, std = settings.width, settings.init_std
        reading = replace(settings, width=settings.word_width, heads=settings.word_heads)
        self.words, self.regions = (
            WordEmbedding(reading, sizes, with_tags=False),
            RegionEmbedding(settings, sizes),
        )
        self.first_word = nn.Parameter(torch.randn(reading.width))
        self.word_layers = nn.ModuleList(Blocks(1, reading) for _ in range(settings.word_layers))
        self.exchanges = nn.ModuleList(Exchange(settings, reading) for _ in range(settings.layers))
        self.pool_regions, self.pool_words = (
            linear(it, width, std) for it in (width, reading.width)
        )
        self.head = nn.Sequential(
            linear(width, 2 * width, std),
            nn.ReLU(),
            nn.Dropout(settings.head_dropout),
            linear(2 * width, sizes.answers, std),
        )
        self.gate = WordGate(settings, reading.width, leading=1) if settings.word_gate else None
        self.offsets = OffsetBias(settings.heads, leading=1) if settings.offset_bias else None

    def forward(self, batch: Batch) -> Output:
        offsets = self.offsets(batch) if self.offsets else 0
        batch = with_mean_region(batch)
        regions_BND, words_BWE = self.regions(batch), self.words(batch)
        if self.gate:
            regions_BND = (
                regions_BND + self.gate(regions_BND, words_BWE, ~batch.token_pad_BW[:, None])[0]
            )
        words_BWE = torch.cat([self.first_word.expand(len(words_BWE), 1, -1), words_BWE], dim=1)
        region_bias, word_bias = (
            hiding(batch.region_pad_BN),
            hiding(F.pad(batch.token_pad_BW, (1, 0))),
        )
        for layer in self.word_layers:
            words_BWE = layer(words_BWE, words_BWE, word_bias)[0]
        for exchange in self.exchanges:
            regions_BND, words_BWE = exchange(
                regions_BND, words_BWE, region_bias, word_bias, offsets
            )
        return Output(
            self.head(
                self.pool_regions(regions_BND[:, 0]).relu()
                * self.pool_words(words_BWE[:, 0]).relu()
            )
        )
