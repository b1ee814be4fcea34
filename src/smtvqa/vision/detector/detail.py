"""Whether the objects found are what a picture shows, or a stray match in something else."""

import numpy as np
from PIL import Image

from smtvqa.schema import Floats
from smtvqa.vision.images import resized

_GLANCE = (48, 32)  # so coarse that noise and JPEG's blocks average out
_FAINT = 1  # the detail that rounding to 8 bits leaves on a plain floor


def hold_most_detail(boxes_N4: Floats, image: Image.Image) -> bool:
    """Whether most of the picture's detail lies in or right beside the boxes.

    Detail is the mixed derivative, to which shading and a straight frame add nearly nothing.
    """
    pixels_HW3 = resized(image, _GLANCE).astype(float)
    across_HW3 = pixels_HW3[:, 2:] - pixels_HW3[:, :-2]
    detail_HW = (np.abs(across_HW3[2:] - across_HW3[:-2]).mean(axis=2) - _FAINT).clip(0)
    is_boxed_HW = np.zeros(pixels_HW3.shape[:2], bool)
    for left, top, right, bottom in (boxes_N4 * (_GLANCE * 2)).astype(int):
        is_boxed_HW[max(0, top - 1) : bottom + 2, max(0, left - 1) : right + 2] = True
    return bool(detail_HW[is_boxed_HW[1:-1, 1:-1]].sum() > detail_HW.sum() / 2)
