"""The paper's baseline: a RoBERTa-style Transformer over all words and regions at once."""

from dataclasses import dataclass

import torch
from torch import nn

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.models.base import Model
from smtvqa.models.blocks import Blocks, hiding, mlp
from smtvqa.models.embeddings import VisualTokens, WordEmbedding
from smtvqa.models.shortcuts import OffsetBias, ShortcutSettings, WordGate, resized
from smtvqa.settings import MOST_REPEATS, setting


@dataclass(frozen=True)
class TransformerSettings(ShortcutSettings):
    layers: int = setting(22, least=1, most=MOST_REPEATS)


class Transformer(Model):
    settings_type = TransformerSettings

    def __init__(self, settings: TransformerSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.words = WordEmbedding(settings, sizes, with_tags=False)
        self.visual = VisualTokens(settings, sizes)
        self.layers = nn.ModuleList(Blocks(1, settings) for _ in range(settings.layers))
        self.head = mlp(settings.width, 2 * settings.width, sizes.answers, settings.init_std)
        self.gate = WordGate(settings) if settings.word_gate else None
        self.offsets = OffsetBias(settings.heads) if settings.offset_bias else None

    @property
    def can_keep_shapes(self) -> bool:
        return True

    def forward(self, batch: Batch) -> Output:
        words_BWD = self.words(batch)
        visual_BTD, visual_pad_BT = self.visual(batch)
        if self.gate:
            visual_BTD = (
                visual_BTD + self.gate(visual_BTD, words_BWD, ~batch.token_pad_BW[:, None])[0]
            )
        state_BTD = torch.cat([visual_BTD, words_BWD], dim=1)
        bias = hiding(torch.cat([visual_pad_BT, batch.token_pad_BW], dim=1))
        if self.offsets:
            bias = bias + resized(self.offsets(batch), state_BTD.shape[1], state_BTD.shape[1])

        *earlier, last = self.layers
        for layer in earlier:
            state_BTD = layer(state_BTD, state_BTD, bias).squeeze(0)
        first_BD = last(state_BTD[:, :1], state_BTD, bias[:, :, :1])[0, :, 0]  # only BOS is read
        return Output(self.head(first_BD))
