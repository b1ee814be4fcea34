"""An approximation of NMN with CoSAtt (Akula et al., 2021), of which no code was released.

It is Vector-NMN with the language-guided convolution of the first author's earlier draft.
Axes are those of vector_nmn.py, and G the guide's channels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from smtvqa.batch import Batch, Sizes
from smtvqa.models.baselines.vector_nmn import Kernel, VectorNMN, VectorSettings
from smtvqa.models.parts.recurrent import BiLSTM, attend
from smtvqa.programs.tokens import ARGUMENTS, TOKENS
from smtvqa.settings import MOST_WIDTH, setting


@dataclass(frozen=True)
class CoSAttSettings(VectorSettings):
    guide_width: int = setting(8, least=1, most=MOST_WIDTH)


class CoSAtt(VectorNMN):
    settings_type = CoSAttSettings
    arguments_T: Tensor

    def __init__(self, settings: CoSAttSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, guide = settings.width, settings.guide_width
        self.words, self.encoder = (
            nn.Embedding(sizes.tokens, settings.word_width),
            BiLSTM(settings.word_width, width),
        )
        self.word_score, self.arguments = (
            nn.Linear(width, 1, bias=False),
            nn.Embedding(len(ARGUMENTS), width),
        )
        self.first_gate, self.second_gate = nn.Linear(2 * width, width), nn.Linear(2 * width, guide)
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, guide)
        arguments = [ARGUMENTS.index(argument) for _, argument in TOKENS]
        self.register_buffer("arguments_T", torch.tensor(arguments), persistent=False)

    def kernel(self, batch: Batch) -> Kernel:
        words_BWD, _ = self.encoder(self.words(batch.tokens_BW), batch)
        question_BD = attend(self.word_score(words_BWD)[..., 0], words_BWD, batch.token_pad_BW)

        def pixel_adaptive(rows_X: Tensor, tokens_X: Tensor, stem_XND: Tensor) -> Tensor:
            """Regions count for each other as far as their guides agree. Arguments guide."""
            arguments_X = self.arguments_T[tokens_X]
            text_X1T = torch.cat([self.arguments(arguments_X), question_BD[rows_X]], dim=1)[:, None]
            salient_XND = self.first_gate(text_X1T).sigmoid() * self.first(stem_XND).relu()
            guide_XNG = self.second_gate(text_X1T).sigmoid() * self.second(salient_XND).relu()
            distances_XNN = (guide_XNG[:, None] - guide_XNG[:, :, None]).square().sum(dim=3)
            return (-distances_XNN / 2 * (arguments_X > 0)[:, None, None]).exp()

        return pixel_adaptive
