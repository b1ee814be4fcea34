"""Boxes as rows of x1, y1, x2, y2."""

import torch
import torch.nn.functional as F
from torch import Tensor


def centres(boxes_N4: Tensor) -> Tensor:
    return (boxes_N4[..., :2] + boxes_N4[..., 2:]) / 2


def extents(boxes_N4: Tensor) -> Tensor:
    return boxes_N4[..., 2:] - boxes_N4[..., :2]


def around(centres_N2: Tensor, extents_N2: Tensor) -> Tensor:
    return torch.cat([centres_N2 - extents_N2 / 2, centres_N2 + extents_N2 / 2], dim=-1)


def shared_areas(a_N4: Tensor, b_M4: Tensor) -> Tensor:
    low, high = a_N4[:, None, :2].maximum(b_M4[:, :2]), a_N4[:, None, 2:].minimum(b_M4[:, 2:])
    return (high - low).clamp(min=0).prod(dim=-1)


def overlaps(a_N4: Tensor, b_M4: Tensor) -> Tensor:
    """Intersection over union, as (N, M)."""
    shared_NM = shared_areas(a_N4, b_M4)
    areas_NM = extents(a_N4).prod(dim=-1)[:, None] + extents(b_M4).prod(dim=-1)
    return shared_NM / (areas_NM - shared_NM + 1e-12)


def nms(scores_N: Tensor, is_repeat_NN: Tensor) -> list[int]:
    """The places of those that repeat no better one, best first."""
    kept: list[int] = []
    repeats = is_repeat_NN.tolist()
    for place in scores_N.argsort(descending=True, stable=True).tolist():
        if not any(repeats[place][better] for better in kept):
            kept.append(place)
    return kept


def cut_out(map_CHW: Tensor, boxes_N4: Tensor, side: int) -> Tensor:
    """Each box, given in shares of the map, as (N, C, side, side). Four samples make a pixel."""
    if not len(boxes_N4):
        return map_CHW.new_zeros(0, len(map_CHW), side, side)
    steps_S = (torch.arange(2 * side, device=boxes_N4.device) + 0.5) / (2 * side)
    points_N2S = boxes_N4[:, :2, None] + extents(boxes_N4)[..., None] * steps_S
    x_NS, y_NS = (2 * points_N2S - 1).unbind(1)
    grid_NSS2 = torch.stack(torch.broadcast_tensors(x_NS[:, None], y_NS[:, :, None]), dim=-1)
    maps_NCHW = map_CHW.expand(len(boxes_N4), -1, -1, -1)
    sampled = F.grid_sample(maps_NCHW, grid_NSS2, padding_mode="border", align_corners=False)
    return F.avg_pool2d(sampled, 2)
