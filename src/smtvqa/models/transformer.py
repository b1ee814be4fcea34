"""The plain Transformers: the paper's baseline, and one that never sees the picture."""

from dataclasses import dataclass

import torch
from torch import nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, setting
from smtvqa.models.base import Model
from smtvqa.models.blocks import Blocks, BlockSettings, hiding, mlp
from smtvqa.models.embeddings import (
    OffsetBias,
    ShortcutSettings,
    VisualTokens,
    WordEmbedding,
    WordGate,
    resized,
)

# The paper's baseline: a RoBERTa-style Transformer over all words and regions at once.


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


# A Transformer that never sees the picture. Its score is what the wording gives away.


@dataclass(frozen=True)
class QuestionOnlySettings(BlockSettings):
    layers: int = setting(2, least=1, most=MOST_REPEATS)


class QuestionOnly(Model):
    settings_type = QuestionOnlySettings

    def __init__(self, settings: QuestionOnlySettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.words = WordEmbedding(settings, sizes, with_tags=False)
        self.layers = nn.ModuleList(Blocks(1, settings) for _ in range(settings.layers))
        self.head = mlp(settings.width, 2 * settings.width, sizes.answers, settings.init_std)

    def forward(self, batch: Batch) -> Output:
        state_BWD, bias = self.words(batch), hiding(batch.token_pad_BW)
        for layer in self.layers:
            state_BWD = layer(state_BWD, state_BWD, bias).squeeze(0)
        real_BW1 = ~batch.token_pad_BW[..., None]
        return Output(self.head((state_BWD * real_BW1).sum(dim=1) / real_BW1.sum(dim=1)))
