"""Finds the picture within a plain border, as screenshots, figures and letterboxed frames have."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Box = tuple[int, int, int, int]

_NOISE = 1  # levels of 255 by which a plain colour varies
_PLAIN, _FILLED = 0.85, 0.7  # a border may hold a caption, and the picture some of its colour
_LONGEST_SIDE, _LEAST_SIDE = 1024, 32


def within_border(image: Image.Image) -> Box:
    """Left, top, right and bottom in pixels. Without a border, that is all of the picture."""
    step = -(-max(image.size) // _LONGEST_SIDE)
    pixels_HW3 = np.asarray(image.reduce(step) if step > 1 else image)
    left, top, right, bottom = 0, 0, pixels_HW3.shape[1], pixels_HW3.shape[0]
    while inner := _inner_box(pixels_HW3[top:bottom, left:right]):  # a frame may have a margin
        left, top, right, bottom = left + inner[0], top + inner[1], left + inner[2], top + inner[3]
    return left * step, top * step, min(right * step, image.width), min(bottom * step, image.height)


def _inner_box(pixels_HW3: NDArray[np.uint8]) -> Box | None:
    for edge_X3 in (pixels_HW3[0], pixels_HW3[-1], pixels_HW3[:, 0], pixels_HW3[:, -1]):
        colour_3 = edge_X3[0].astype(np.int16)
        if np.abs(edge_X3 - colour_3).max() > _NOISE:
            continue
        contrast_HW = np.abs(pixels_HW3 - colour_3).max(axis=2)
        if not (is_other_HW := contrast_HW > _NOISE).any():
            return None
        # Halfway to the picture's fainter parts, so that JPEG's ripples count as border.
        is_inside_HW = contrast_HW > np.quantile(contrast_HW[is_other_HW], 0.25) / 2
        (left, right), (top, bottom) = (_span(is_inside_HW.sum(axis)) for axis in (0, 1))
        inside_HW = is_other_HW[top:bottom, left:right]
        border = is_other_HW.size - inside_HW.size
        if border and min(inside_HW.shape) >= _LEAST_SIDE and inside_HW.mean() > _FILLED:
            marks = np.count_nonzero(is_other_HW) - np.count_nonzero(inside_HW)
            if marks < (1 - _PLAIN) * border:
                return left, top, right, bottom
    return None


def _span(counts_X: NDArray[np.int_]) -> tuple[int, int]:
    lines = np.flatnonzero(counts_X > counts_X.max() / 2)
    return int(lines[0]), int(lines[-1]) + 1
