"""Vector-NMN (Bahdanau et al., 2020): one module for all functions, and only vectors between nodes.

Axes are those of batch.py, and D width, X the nodes that run together.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, setting
from smtvqa.models.base import Model, Need
from smtvqa.models.baselines.layers import (
    PLACE_WIDTH,
    BiLSTM,
    Call,
    Cells,
    SideConvolution,
    attend,
    max_over,
    run_trees,
)
from smtvqa.models.baselines.ns_vqa import ParserSettings, ProgramParser
from smtvqa.world.programs import ARGUMENTS, TOKENS, nodes_of

# From the nodes' rows, tokens and stems, how much each pair of regions counts.
Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class VectorSettings(ParserSettings):
    width: int = setting(128, least=1, most=MOST_WIDTH)
    head_width: int = setting(1024, least=1, most=MOST_WIDTH)
    layers: int = setting(2, least=1, most=MOST_REPEATS)  # residual blocks in the module
    carry: bool = False  # add the function's and the first child's vectors to a node's own
    true_programs: bool = False  # also when answering, so that there is no parser

    def unused(self) -> dict[str, str]:
        parser = ("parser_width", "parser_layers")
        return dict.fromkeys(parser if self.true_programs else (), "true_programs is true")


class VectorNMN(Model):
    settings_type = VectorSettings

    @classmethod
    def needs(cls, settings: VectorSettings) -> set[Need]:
        return {Need.TRUE_PROGRAMS if settings.true_programs else Need.TRAINING_PROGRAMS}

    def __init__(self, settings: VectorSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, filters = settings.width, 2 * settings.layers
        self.carry = settings.carry
        self.parser = None if settings.true_programs else ProgramParser(settings, sizes)
        self.stem = nn.ModuleList(
            SideConvolution(it, width) for it in (sizes.features + PLACE_WIDTH, width)
        )
        self.functions = nn.Embedding(len(TOKENS), width)
        self.films = nn.ModuleList(
            nn.Sequential(
                nn.Linear(3 * width, 3 * width), nn.ReLU(), nn.Linear(3 * width, 2 * width)
            )
            for _ in range(filters)
        )
        self.filters = nn.ModuleList(SideConvolution(width, width) for _ in range(filters))
        self.head = nn.Sequential(
            nn.Linear(width, settings.head_width),
            nn.ReLU(),
            nn.Linear(settings.head_width, sizes.answers),
        )

    def forward(self, batch: Batch) -> Output:
        programs, losses = batch.programs, {}
        if self.parser and not self.training:
            programs = self.parser.parse(batch)
        assert programs
        if self.parser and self.training:
            losses["program"] = self.parser.loss(batch, programs)
        cells, kernel = Cells.of(batch), self.kernel(batch)
        stem_BND = cells.features_BNF
        for layer in self.stem:
            stem_BND = layer(stem_BND, cells.sides_BNSN).relu()
        trees = list(map(nodes_of, programs))
        roots_BD = run_trees(
            trees, lambda _: None, lambda call: self._module(call, stem_BND, cells, kernel)
        )
        return Output(self.head(roots_BD), losses)

    def kernel(self, batch: Batch) -> Kernel | None:
        return None

    def _module(self, call: Call, stem_BND: Tensor, cells: Cells, kernel: Kernel | None) -> Tensor:
        rows_X, tokens_X = torch.tensor(
            [call.rows, [it.token for it in call.nodes]], device=stem_BND.device
        )
        absent_D = stem_BND.new_zeros(stem_BND.shape[2])
        children_X2D = torch.stack(
            [it for own in call.children for it in (*own, absent_D, absent_D)[:2]]
        )
        given_XG = torch.cat([self.functions(tokens_X), children_X2D.view(len(rows_X), -1)], dim=1)
        x_XND, sides_XNSN = (
            stem_BND.index_select(0, rows_X),
            cells.sides_BNSN[rows_X],
        )  # each node starts anew
        if kernel:
            sides_XNSN = sides_XNSN * kernel(rows_X, tokens_X, x_XND)[:, :, None]

        def filtered(number: int, x_XND: Tensor) -> Tensor:
            scale_X1D, shift_X1D = self.films[number](given_XG)[:, None].chunk(2, dim=2)
            return self.filters[number](
                torch.addcmul(shift_X1D, 1 + 2 * scale_X1D.tanh(), x_XND), sides_XNSN
            )

        for first in range(0, len(self.filters), 2):
            x_XND = (x_XND + filtered(first + 1, filtered(first, x_XND).relu())).relu()
        found_XD = max_over(x_XND, cells.pad_BN[rows_X])
        if not self.carry:
            return found_XD
        width = found_XD.shape[1]
        return F.layer_norm(
            found_XD + given_XG[:, :width] + given_XG[:, width : 2 * width], [width]
        )


# An approximation of NMN with CoSAtt (Akula et al., 2021), of which no code was released.
# It is Vector-NMN with the language-guided convolution of the first author's earlier draft. The
# axis G is the guide's channels.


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
