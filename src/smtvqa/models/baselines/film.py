"""FiLM (Perez et al., 2018): the question scales and shifts each channel of a visual network.

Axes are those of batch.py, and D width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting
from smtvqa.models.base import Model
from smtvqa.models.baselines.layers import (
    PLACE_WIDTH,
    Cells,
    RealBatchNorm,
    SideConvolution,
    at_last_word,
    max_over,
    recur,
)

_HOLD_BIAS = 2.0  # or the GRU starts by forgetting all but the last few words


@dataclass(frozen=True)
class FiLMSettings(Settings):
    width: int = setting(128, least=1, most=MOST_WIDTH)
    word_width: int = setting(200, least=1, most=MOST_WIDTH)
    question_width: int = setting(4096, least=1, most=MOST_WIDTH)
    head_width: int = setting(512, least=1, most=MOST_WIDTH)
    layers: int = setting(4, least=1, most=MOST_REPEATS)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Linear(width + PLACE_WIDTH, width)
        self.convolution = SideConvolution(width, width, bias=False)
        self.norm = RealBatchNorm(width, affine=False)

    def forward(self, x_BND: Tensor, cells: Cells, film_B2D: Tensor) -> Tensor:
        y_BND = self.enter(torch.cat([x_BND, cells.places_BNP], dim=2)).relu()
        normed_BND = self.norm(self.convolution(y_BND, cells.sides_BNSN), cells.pad_BN)
        scale_B1D, shift_B1D = film_B2D.split(1, dim=1)
        return y_BND + ((1 + scale_B1D) * normed_BND + shift_B1D).relu()


class FiLM(Model):
    settings_type = FiLMSettings

    def __init__(self, settings: FiLMSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, head = settings.width, settings.head_width
        self.words = nn.Embedding(sizes.tokens, settings.word_width)
        self.encoder = nn.GRU(settings.word_width, settings.question_width, batch_first=True)
        update_gates = slice(settings.question_width, 2 * settings.question_width)
        nn.init.constant_(self.encoder.get_parameter("bias_hh_l0").data[update_gates], _HOLD_BIAS)
        self.films = nn.Linear(settings.question_width, settings.layers * 2 * width)
        self.stem = SideConvolution(sizes.features + PLACE_WIDTH, width, bias=False)
        self.blocks = nn.ModuleList(Block(width) for _ in range(settings.layers))
        self.widen = nn.Linear(width + PLACE_WIDTH, head, bias=False)
        self.hidden, self.head = (
            nn.Linear(head, 2 * head, bias=False),
            nn.Linear(2 * head, sizes.answers),
        )
        self.stem_norm, self.wide_norm, self.hidden_norm = map(
            RealBatchNorm, (width, head, 2 * head)
        )

    def forward(self, batch: Batch) -> Output:
        question_BQ = at_last_word(recur(self.encoder, self.words(batch.tokens_BW)), batch)
        films_BL2D = self.films(question_BQ).unflatten(1, (len(self.blocks), 2, -1))
        cells = Cells.of(batch)
        x_BND = self.stem_norm(self.stem(cells.features_BNF, cells.sides_BNSN), cells.pad_BN).relu()
        for block, film_B2D in zip(self.blocks, films_BL2D.unbind(1), strict=True):
            x_BND = block(x_BND, cells, film_B2D)
        wide_BNH = self.wide_norm(
            self.widen(torch.cat([x_BND, cells.places_BNP], dim=2)), cells.pad_BN
        )
        hidden_B1H = self.hidden(max_over(wide_BNH.relu(), cells.pad_BN))[:, None]
        return Output(self.head(self.hidden_norm(hidden_B1H, cells.pad_BN[:, :1])[:, 0].relu()))
