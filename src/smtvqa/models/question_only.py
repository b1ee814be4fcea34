"""A Transformer that never sees the picture. Its score is what the wording gives away."""

from dataclasses import dataclass

from torch import nn

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.models.base import Model
from smtvqa.models.blocks import Blocks, BlockSettings, hiding, mlp
from smtvqa.models.embeddings import WordEmbedding
from smtvqa.settings import MOST_REPEATS, setting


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
