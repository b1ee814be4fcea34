"""What stands in for a grid and its convolutions, where a system was published on one.

Axes are those of batch.py, and D width, S the four sides.
"""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.batch import Batch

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
