"""Transformer Module Networks (Yamada et al., 2022): a Transformer layer for each function.

It runs the true program, and never reads the question. Axes are those of batch.py, and D width,
T the head token and the regions, X the nodes that run together.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.schema import MOST_REGIONS
from smtvqa.core.settings import MOST_WIDTH, setting
from smtvqa.models.base import Model, Need
from smtvqa.models.baselines.layers import Call, run_trees
from smtvqa.models.blocks import Blocks, hiding, linear
from smtvqa.models.embeddings import (
    OffsetBias,
    RegionEmbedding,
    ShortcutSettings,
    WordGate,
    embedding,
    resized,
    with_mean_region,
)
from smtvqa.world.programs import ARGUMENTS, FUNCTION_NAMES, Node, nodes_of


@dataclass(frozen=True)
class TMNSettings(ShortcutSettings):
    width: int = setting(768, least=1, most=MOST_WIDTH)
    structure: str = setting("tree", choices=("tree", "stack"))
    head_dropout: float = setting(0.5, most=0.9)


class TMN(Model):
    settings_type = TMNSettings

    @classmethod
    def needs(cls, settings: TMNSettings) -> set[Need]:
        return {Need.TRUE_PROGRAMS}

    def __init__(self, settings: TMNSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width, std = settings.width, settings.init_std
        self.regions, self.indices = (
            RegionEmbedding(settings, sizes),
            embedding(1 + MOST_REGIONS, settings),
        )
        self.arguments, self.argument_norm = (
            embedding(len(ARGUMENTS), settings),
            nn.LayerNorm(width),
        )
        self.segments = embedding(2, settings) if settings.structure == "tree" else None
        self.layers = nn.ModuleDict({name: Blocks(1, settings) for name in FUNCTION_NAMES})
        self.head = nn.Sequential(
            linear(width, 2 * width, std),
            nn.ReLU(),
            nn.Dropout(settings.head_dropout),
            linear(2 * width, sizes.answers, std),
        )
        self.gate = WordGate(settings, leading=1) if settings.word_gate else None
        self.offsets = OffsetBias(settings.heads, leading=1) if settings.offset_bias else None

    def forward(self, batch: Batch) -> Output:
        assert batch.programs
        whole = with_mean_region(batch)
        image_BTD = self.regions(whole) + self.indices.weight[: whole.region_pad_BN.shape[1]]
        offsets_BHTT = self.offsets(batch) if self.offsets else None
        trees = [nodes_of(it) if self.segments else _chained(nodes_of(it)) for it in batch.programs]
        roots_BTD = run_trees(
            trees,
            lambda node: (node.function, len(node.children)),
            lambda call: self._layer(call, image_BTD, whole.region_pad_BN, offsets_BHTT),
        )
        return Output(self.head(roots_BTD[:, 0]))

    def _layer(
        self, call: Call, image_BTD: Tensor, pad_BT: Tensor, offsets_BHTT: Tensor | None
    ) -> Tensor:
        numbers = [ARGUMENTS.index(node.argument) for node in call.nodes]
        rows_X, arguments_X = torch.tensor([call.rows, numbers], device=pad_BT.device)
        function, branches = (
            call.nodes[0].function,
            [torch.stack(it) for it in zip(*call.children, strict=True)],
        )
        branches = branches or [image_BTD.index_select(0, rows_X)]
        if self.segments and len(branches) == 2:
            branches = [it + own for it, own in zip(branches, self.segments.weight, strict=True)]
        argument_X1D = self.argument_norm(self.arguments(arguments_X))[:, None]
        if self.gate and numbers[0]:
            shown_X11 = torch.ones_like(argument_X1D[..., :1])
            branches[0] = (
                branches[0]
                + self.gate(image_BTD.index_select(0, rows_X), argument_X1D, shown_X11)[0]
            )
        keys_XKD = torch.cat([*branches, argument_X1D], dim=1)
        bias = hiding(F.pad(pad_BT[rows_X].repeat(1, len(branches)), (0, 1)))
        if offsets_BHTT is not None and function == "relate":
            bias = bias + resized(offsets_BHTT[rows_X], pad_BT.shape[1], keys_XKD.shape[1])
        return self.layers[function](branches[0], keys_XKD, bias)[
            0
        ]  # the first branch's tokens go on


def _chained(nodes: list[Node]) -> list[Node]:
    """One state passes through all steps, in the program's order."""
    return [Node(node.token, (place - 1,) if place else ()) for place, node in enumerate(nodes)]
