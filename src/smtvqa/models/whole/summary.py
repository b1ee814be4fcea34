"""One short vector for a picture, from any regions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch

MOST_WIDTH = 512
_WEIGHTS = (1.0, 0.5, 0.35, 0.35)  # of the statistics, in their order
_SPREAD_FLOOR = 0.1


def centres_of(boxes_X4: Tensor) -> Tensor:
    """Rightwards and downwards, within [-1, 1]."""
    return boxes_X4[..., :2] + boxes_X4[..., 2:] - 1


def statistics_of(batch: Batch) -> Tensor:
    """As (B, 4, F): each feature's mean, its peak, and how it leans rightwards and downwards."""
    real_BN1 = ~batch.region_pad_BN[..., None]
    factors_BN3 = F.pad(centres_of(batch.boxes_BN4), (1, 0), value=1.0) * real_BN1
    moments_B3F = factors_BN3.mT @ batch.features_BNF / real_BN1.sum(dim=1, keepdim=True).clamp(1)
    # The floor of 0 is also that of padding, so a picture's batch changes nothing.
    peaks_B1F = F.pad(batch.features_BNF, (0, 0, 0, 1)).amax(dim=1, keepdim=True)
    return torch.cat([moments_B3F[:, :1], peaks_B1F, moments_B3F[:, 1:]], dim=1)


class Summary(nn.Module):
    """The statistics' main directions, so that two summaries' product is near their cosine."""

    mean_4F: Tensor
    scale_4F: Tensor
    basis_XS: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        statistics = len(_WEIGHTS) * features
        self.width = min(MOST_WIDTH, statistics)
        self.register_buffer("mean_4F", torch.zeros(len(_WEIGHTS), features))
        self.register_buffer("scale_4F", torch.ones(len(_WEIGHTS), features))
        self.register_buffer("basis_XS", torch.zeros(statistics, self.width))

    def fit(self, statistics_P4F: Tensor) -> None:
        spread_4F = statistics_P4F.std(dim=0, correction=0)
        spread_4F += _SPREAD_FLOOR * spread_4F.mean(dim=1, keepdim=True) + 1e-3
        self.mean_4F = statistics_P4F.mean(dim=0)
        self.scale_4F = torch.tensor(_WEIGHTS)[:, None] / spread_4F
        unit_PX = self._unit(statistics_P4F)
        main_PK = torch.linalg.eigh(unit_PX @ unit_PX.T).eigenvectors[:, -self.width :].flip(1)
        # Random directions fill what few pictures leave open, for those of a later fine-tuning.
        main_XS = F.pad(unit_PX.T @ main_PK, (0, self.width - main_PK.shape[1]))
        main_XS += 1e-5 * torch.randn_like(main_XS)
        # Turned at random, so that dropout takes a little of every direction and all of none.
        turn_SS = torch.linalg.qr(torch.randn(self.width, self.width)).Q
        self.basis_XS = torch.linalg.qr(main_XS).Q @ turn_SS

    def forward(self, statistics_B4F: Tensor) -> Tensor:
        return self._unit(statistics_B4F) @ self.basis_XS

    def _unit(self, statistics_B4F: Tensor) -> Tensor:
        return F.normalize(((statistics_B4F - self.mean_4F) * self.scale_4F).flatten(1))
