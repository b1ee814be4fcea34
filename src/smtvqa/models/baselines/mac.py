"""MAC (Hudson and Manning, 2018): a recurrent cell that controls, reads and writes.

Axes are those of batch.py, and D width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model
from smtvqa.models.baselines.layers import PLACE_WIDTH, BiLSTM, Cells, SideConvolution, attend

_STEM_DROPOUT, _QUESTION_DROPOUT = 0.18 / 0.15, 0.08 / 0.15  # as shares of `dropout`


@dataclass(frozen=True)
class MACSettings(Settings):
    width: int = setting(512, least=2, most=MOST_WIDTH)
    word_width: int = setting(300, least=1, most=MOST_WIDTH)
    layers: int = setting(16, least=1, most=MOST_REPEATS)  # reasoning steps
    dropout: float = setting(0.15, most=0.8)


class MAC(Model):
    settings_type = MACSettings

    def __init__(self, settings: MACSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.settings, width = settings, settings.width
        self.words = nn.Embedding(sizes.tokens, settings.word_width)
        self.encoder = BiLSTM(settings.word_width, width)
        self.stem = nn.ModuleList(
            SideConvolution(it, width) for it in (sizes.features + PLACE_WIDTH, width)
        )
        self.question, self.per_step = (
            nn.Linear(width, width),
            nn.Linear(width, settings.layers * width),
        )
        self.word_score, self.region_score = (nn.Linear(width, 1, bias=False) for _ in range(2))
        self.key, self.recall, self.blend, self.summary = (
            nn.Linear(width, width) for _ in range(4)
        )
        # One layer on [key x memory; key], in halves, for the second is the same at each step.
        self.of_product, self.of_key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.write = nn.Linear(2 * width, width)
        self.first_memory = nn.Parameter(torch.randn(width))
        self.head = nn.Sequential(
            nn.Dropout(settings.dropout),
            nn.Linear(2 * width, width),
            nn.ELU(),
            nn.Dropout(settings.dropout),
            nn.Linear(width, sizes.answers),
        )

    def forward(self, batch: Batch) -> Output:
        words_BWD, question_BD = self.encoder(self._drop(self.words(batch.tokens_BW)), batch)
        question_BD = self._drop(question_BD, _QUESTION_DROPOUT)
        cells = Cells.of(batch)
        known_BND = cells.features_BNF
        for layer in self.stem:
            known_BND = F.elu(layer(self._drop(known_BND, _STEM_DROPOUT), cells.sides_BNSN))
        keys_BND = self.key(self._drop(known_BND))
        fixed_BND = self.of_key(keys_BND)

        memory_BD = self.first_memory.expand_as(question_BD)
        kept_BD = self._drop(torch.ones_like(memory_BD))  # one mask for all steps
        for control_BD in self._controls(words_BWD, question_BD, batch).unbind(1):
            product_BND = keys_BND * self.recall(memory_BD * kept_BD)[:, None]
            found_BND = self.blend(F.elu(self.of_product(product_BND) + fixed_BND))
            scores_BN = self.region_score(self._drop(F.elu(found_BND * control_BD[:, None])))[
                ..., 0
            ]
            memory_BD = self.write(
                torch.cat([memory_BD, attend(scores_BN, known_BND, cells.pad_BN)], dim=1)
            )
        return Output(self.head(torch.cat([memory_BD, self.summary(question_BD)], dim=1)))

    def _controls(self, words_BWD: Tensor, question_BD: Tensor, batch: Batch) -> Tensor:
        """All steps' at once, for no control depends on the one before."""
        asks_BLD = self.per_step(self.question(question_BD).tanh()).unflatten(
            1, (self.settings.layers, -1)
        )
        scores_BLW = (asks_BLD * self.word_score.weight) @ words_BWD.mT
        return (
            scores_BLW.masked_fill(batch.token_pad_BW[:, None], -torch.inf).softmax(dim=2)
            @ words_BWD
        )

    def _drop(self, x: Tensor, share: float = 1.0) -> Tensor:
        return F.dropout(x, share * self.settings.dropout, self.training)
