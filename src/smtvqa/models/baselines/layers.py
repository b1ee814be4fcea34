"""What several baselines share: question encoders, layers over regions, and program trees."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch
from smtvqa.world.programs import Node

# Reads a question with a recurrent network. Axes are those of batch.py, and D width.


class BiLSTM(nn.Module):
    """Two plain LSTMs a layer, because packed sequences are slow on a CPU."""

    def __init__(self, inputs: int, width: int, layers: int = 1) -> None:
        super().__init__()
        self.onward, self.back = (
            nn.ModuleList(
                nn.LSTM(width if n else inputs, half, batch_first=True) for n in range(layers)
            )
            for half in (width // 2, width - width // 2)
        )

    def forward(self, words_BWE: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each word's state, and the two directions' last ones."""
        last_B1 = (~batch.token_pad_BW).sum(dim=1, keepdim=True) - 1
        places_W = torch.arange(words_BWE.shape[1], device=last_B1.device)
        mirror_BW1 = ((last_B1 - places_W) % len(places_W))[..., None]
        states_BWD = words_BWE
        for onward, back in zip(self.onward, self.back, strict=True):
            onward_BWH = recur(onward, states_BWD)
            back_BWH = recur(back, states_BWD.take_along_dim(mirror_BW1, 1)).take_along_dim(
                mirror_BW1, 1
            )
            states_BWD = torch.cat([onward_BWH, back_BWH], dim=2)
        return states_BWD, torch.cat([at_last_word(onward_BWH, batch), back_BWH[:, 0]], dim=1)


def recur(network: nn.Module, inputs_BWE: Tensor) -> Tensor:
    with torch.autocast(inputs_BWE.device.type, enabled=False):  # few CPUs have it in bfloat16
        return network(inputs_BWE.float())[0]


def at_last_word(states_BWD: Tensor, batch: Batch) -> Tensor:
    last_B11 = (~batch.token_pad_BW).sum(dim=1)[:, None, None] - 1
    return states_BWD.take_along_dim(last_B11, 1)[:, 0]


def attend(scores_BX: Tensor, values_BXD: Tensor, pad_BX: Tensor) -> Tensor:
    weights_BX = scores_BX.masked_fill(pad_BX, -torch.inf).softmax(dim=1)
    return (weights_BX[..., None] * values_BXD).sum(dim=1)


# What stands in for a grid and its convolutions, where a system was published on one.
# Axes are those of batch.py, and D width, S the four sides.

PLACE_WIDTH = 7  # a box, a position, and the mark of the background
_SIDES, _SHARPNESS = 4, 24.0
_SIDE_GAIN = 0.3  # with more, the neighbours drown a region's own features early in training


class Cells(NamedTuple):
    """A picture's regions after one for its background, on which attention can rest."""

    features_BNF: Tensor  # ending in the place
    pad_BN: Tensor
    sides_BNSN: Tensor  # how far each other region lies to each side

    @classmethod
    def of(cls, batch: Batch) -> Self:
        places_BNP = torch.cat([2 * batch.boxes_BN4 - 1, batch.positions_BN2], dim=2)
        features_BNF = F.pad(torch.cat([batch.features_BNF, places_BNP], dim=2), (0, 1, 1, 0))
        features_BNF[:, 0, -1] = 1
        real_BN = (~batch.region_pad_BN).float()
        offsets_BN2N = batch.positions_BN2.mT[:, None] - batch.positions_BN2[..., None]
        sides_BNSN = (_SHARPNESS * torch.cat([offsets_BN2N, -offsets_BN2N], dim=2)).sigmoid()
        others_N1N = 1 - torch.eye(real_BN.shape[1], device=real_BN.device)[:, None]
        # The scale is level up to CLEVR's ten objects, so that a sum still tells a count.
        scale_B1 = _SIDE_GAIN / real_BN.sum(dim=1, keepdim=True).clamp(min=10)
        sides_BNSN = sides_BNSN * others_N1N * (real_BN * scale_B1)[:, None, None]
        return cls(
            features_BNF, F.pad(batch.region_pad_BN, (1, 0)), F.pad(sides_BNSN, (1, 0, 0, 0, 1, 0))
        )

    @property
    def places_BNP(self) -> Tensor:
        return self.features_BNF[..., -PLACE_WIDTH:]


class SideConvolution(nn.Module):
    """Five taps: the region, and the sums of those to its left, right, front and back."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs, bias=bias)
        self.around = nn.Linear(_SIDES * inputs, outputs, bias=False)
        nn.init.normal_(self.own.weight, std=(2 / inputs) ** 0.5)

    def forward(self, x_BND: Tensor, sides_BNSN: Tensor) -> Tensor:
        around_BNX = (sides_BNSN.flatten(1, 2) @ x_BND).view(*x_BND.shape[:2], -1)
        return self.own(x_BND) + self.around(around_BNX)


class RealBatchNorm(nn.BatchNorm1d):
    """Padding has no part in the statistics, and comes out as 0."""

    def forward(self, x_BND: Tensor, pad_BN: Tensor) -> Tensor:  # type: ignore[override]
        rows_XD = x_BND[~pad_BN]
        is_learning = self.training and len(rows_XD) > 1  # one row has no spread
        normed_XD = F.batch_norm(
            rows_XD, self.running_mean, self.running_var, self.weight, self.bias, is_learning
        )
        return torch.zeros_like(x_BND).index_put((~pad_BN,), normed_XD)


def max_over(x_BND: Tensor, pad_BN: Tensor) -> Tensor:
    return x_BND.masked_fill(pad_BN[..., None], -torch.inf).max(dim=1).values


# Runs the programs of a batch together: nodes that can share a module call wait for each other.


class Call(NamedTuple):
    rows: list[int]  # each node's question
    nodes: list[Node]
    children: list[list[Tensor]]  # each node's children's results


def run_trees(
    trees: Sequence[Sequence[Node]],
    kind: Callable[[Node], Hashable],
    module: Callable[[Call], Tensor],
) -> Tensor:
    """Each root's result. `module` gets nodes of one kind, and returns a row for each."""
    results: dict[tuple[int, int], Tensor] = {}
    for group in _groups(trees, kind):
        rows, nodes = [row for row, _ in group], [trees[row][place] for row, place in group]
        children = [
            [results.pop((row, it)) for it in node.children]
            for row, node in zip(rows, nodes, strict=True)
        ]
        results.update(zip(group, module(Call(rows, nodes, children)).unbind(), strict=True))
    return torch.stack([results[row, len(tree) - 1] for row, tree in enumerate(trees)])


def _groups(
    trees: Sequence[Sequence[Node]], kind: Callable[[Node], Hashable]
) -> Iterator[list[tuple[int, int]]]:
    """Of the kinds with nodes that are ready, the furthest from the roots goes first."""
    parents, depths, missing = {}, {}, {}
    ready = defaultdict(list)
    for row, tree in enumerate(trees):
        depths[row, len(tree) - 1] = 0
        for place in reversed(range(len(tree))):
            missing[row, place] = len(tree[place].children)
            for child in tree[place].children:
                parents[row, child], depths[row, child] = (row, place), depths[row, place] + 1
            if not tree[place].children:
                ready[kind(tree[place])].append((row, place))
    while ready:
        group = ready.pop(
            max(ready, key=lambda it: sum(map(depths.__getitem__, ready[it])) / len(ready[it]))
        )
        yield group
        for parent in (parents[it] for it in group if it in parents):
            missing[parent] -= 1
            if not missing[parent]:
                ready[kind(trees[parent[0]][parent[1]])].append(parent)
