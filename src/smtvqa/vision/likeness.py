"""Whether a picture is one for our detector, which would force anything into CLEVR's objects."""

import numpy as np
from PIL import Image

from smtvqa.vision.extractor import Extractor
from smtvqa.vision.images import resized

_GLANCE = (48, 32)
_FLOOR_LEVELS, _MOST_TINT, _LEAST_SHADING = (80, 150), 8, 4
_SURE = 0.9


def is_like_clevr(image: Image.Image, detector: Extractor) -> bool:
    """A gray floor with shading on it, and objects of which the detector is sure."""
    pixels_X3 = resized(image, _GLANCE).reshape(-1, 3).astype(float)
    is_gray_X = np.ptp(pixels_X3, axis=1) <= _MOST_TINT
    if is_gray_X.mean() < 0.5:
        return False
    dark, usual, light = np.percentile(pixels_X3[is_gray_X], [25, 50, 75])
    if not _FLOOR_LEVELS[0] <= usual <= _FLOOR_LEVELS[1] or light - dark < _LEAST_SHADING:
        return False
    chances_NV = detector.regions([image])[0].features_NF[:, :-2]
    return bool(len(chances_NV) and (chances_NV**2).sum() > _SURE * chances_NV.sum())
