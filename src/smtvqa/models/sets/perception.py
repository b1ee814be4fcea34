"""From each region to an object's vector, and the chance that the region is an object at all."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from smtvqa.core.batch import Batch

# Training starts from about this many objects a picture. From 36, every count would be so wrong
# that no answer could teach anything.
USUAL_OBJECTS = 6
_PRESENCE_WIDTH, _WEIGHT_SPREAD = 16, 0.3
# Regions far from the usual one start as likelier objects. A network's features of the background
# also tell what stands on it, so without this head start a run may learn to select background.
_SALIENCE = 2.0


class NamedPerception(nn.Sequential):
    """For a scene or our detector, where each region is one object."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(nn.Linear(features, width), nn.LayerNorm(width, elementwise_affine=False))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return super().forward(batch.features_BNF), (~batch.region_pad_BN).float()


class GenericPerception(nn.Module):
    """For a network's regions, most of which may be background, parts or repeats."""

    def __init__(self, features: int, width: int, uses_salience: bool) -> None:
        super().__init__()
        self._widths = [width, _PRESENCE_WIDTH]
        # Large weights, scaled down in use, so that Adam's pace suits any number of features.
        self.weights_FX = nn.Parameter(_WEIGHT_SPREAD * torch.randn(features, sum(self._widths)))
        self.bias = nn.Parameter(torch.zeros(width))
        self.box, self.presence = nn.Linear(4, _PRESENCE_WIDTH), nn.Linear(_PRESENCE_WIDTH, 1)
        nn.init.zeros_(self.presence.weight)
        nn.init.zeros_(self.presence.bias)
        self.salience = nn.Parameter(torch.tensor([_SALIENCE])) if uses_salience else None

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        projected_BNX = batch.features_BNF @ self.weights_FX / len(self.weights_FX) ** 0.5
        objects_BND, look_BNH = projected_BNX.split(self._widths, dim=-1)
        extents_BN2 = batch.boxes_BN4[..., 2:] - batch.boxes_BN4[..., :2]
        place_BN4 = torch.cat(
            [(extents_BN2.abs() + 0.01).log() + 2, 2 * batch.positions_BN2], dim=-1
        )
        real_BN = ~batch.region_pad_BN
        prior_B1 = (USUAL_OBJECTS / real_BN.sum(dim=1, keepdim=True)).clamp(max=0.9).logit()
        logits_BN = self.presence(F.gelu(look_BNH + self.box(place_BN4)))[..., 0] + prior_B1
        if self.salience is not None:
            logits_BN = logits_BN + self.salience * _salience(batch.features_BNF, real_BN)
        return F.layer_norm(objects_BND + self.bias, self.bias.shape), logits_BN.sigmoid() * real_BN


def _salience(features_BNF: Tensor, real_BN: Tensor) -> Tensor:
    """The log of each region's squared distance from training's mean, centred in its picture."""
    logs_BN = (features_BNF.square().mean(dim=-1) + 1e-2).log() * real_BN
    return logs_BN - logs_BN.sum(dim=1, keepdim=True) / real_BN.sum(dim=1, keepdim=True).clamp(
        min=1
    )
