"""Three ways from a pretrained network to regions. Each gives features and boxes a picture.

Features join several depths, because the last layer of a network has little left of colour.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from smtvqa.vision.boxes import around, centres, cut_out, extents, overlaps, without_repeats

Found: TypeAlias = tuple[Tensor, Tensor]

DEPTHS = 4
_CONTEXT, _SAME_BOX, _INNER_SHARE = 1.1, 0.4, 0.7


def grid_regions(backbone: Any, images_B3HW: Tensor, most: int) -> list[Found]:
    side = math.isqrt(most)
    maps = [F.adaptive_avg_pool2d(each, side) for each in _maps(backbone, images_B3HW)]
    corners_N2 = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)
    boxes_N4 = torch.cat([corners_N2, corners_N2 + 1], dim=1) / side
    return [(features_NF, boxes_N4) for features_NF in torch.cat(maps, dim=1).flatten(2).mT]


def crop_regions(
    backbone: Any, images: Sequence[Tensor], boxes: Sequence[Tensor], side: int
) -> list[Found]:
    crops = [
        cut_out(image_3HW, around(centres(own), _CONTEXT * extents(own)).to(image_3HW.device), side)
        for image_3HW, own in zip(images, boxes, strict=True)
    ]
    # The blank crop lets pictures without any box learn the width of their features.
    crops_N3SS = torch.cat(
        [*crops, images[0].new_zeros(int(not any(map(len, crops))), 3, side, side)]
    )
    features_NF = torch.cat([each.mean(dim=(2, 3)) for each in _maps(backbone, crops_N3SS)], dim=1)
    counts = [len(own) for own in boxes]
    return list(zip(features_NF[: sum(counts)].split(counts), boxes, strict=True))


def detr_regions(detr: Any, images_B3HW: Tensor, most: int) -> list[Found]:
    """The likeliest boxes of any class, each with its query and the backbone's view of it."""
    stages: list[tuple[Tensor, Tensor]] = []
    with detr.model.backbone.register_forward_hook(lambda _, __, output: stages.extend(output)):
        output = detr(images_B3HW.contiguous(memory_format=torch.channels_last))
    found = []
    for row, predicted_Q4 in enumerate(output.pred_boxes):
        boxes_Q4 = around(predicted_Q4[:, :2], predicted_Q4[:, 2:]).clamp(0, 1)
        scores_Q = -output.logits[row].log_softmax(dim=1)[:, -1]  # the last class is "no object"
        kept = without_repeats(scores_Q, overlaps(boxes_Q4, boxes_Q4) > _SAME_BOX)[:most]
        inner_N4 = around(centres(boxes_Q4[kept]), _INNER_SHARE * extents(boxes_Q4[kept]))
        pooled = [cut_out(maps[row], inner_N4, 2).mean(dim=(2, 3)) for maps, _ in stages[:-1]]
        found.append(
            (torch.cat([*pooled, output.last_hidden_state[row, kept]], dim=1), boxes_Q4[kept])
        )
    return found


def _maps(backbone: Any, images_B3HW: Tensor) -> list[Tensor]:
    """Evenly spaced layers, from the first to the last, each as (B, C, H, W)."""
    patch = getattr(backbone.config, "patch_size", 1)
    # ViT takes other sizes than its own only when asked. DINOv2 always does.
    any_size = {"interpolate_pos_encoding": True} if backbone.config.model_type == "vit" else {}
    layers = backbone(images_B3HW, output_hidden_states=True, **any_size).hidden_states
    places = sorted({round(depth * (len(layers) - 1) / (DEPTHS - 1)) for depth in range(DEPTHS)})
    rows, columns = (length // patch for length in images_B3HW.shape[2:])
    return [
        layer if layer.dim() == 4 else layer[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        for layer in (layers[place] for place in places)
    ]
