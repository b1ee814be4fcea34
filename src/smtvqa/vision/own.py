"""A user's own extractor, wrapped so that its regions are checked and never stale.

Its author may change it and forget to change its identity. So it is tried on two fixed pictures,
and a sketch of what it gives for them is part of its digest.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from smtvqa.core.errors import InputError
from smtvqa.core.files import short_hash
from smtvqa.core.schema import BOX_OVERHANG, LARGEST_FEATURE, MOST_REGIONS, Floats, Regions
from smtvqa.vision.extractor import DIGEST_LETTERS, OWN_PREFIX, Extractor, digest

_TOLERANCE = 0.02  # of a sketch's length: other hardware rounds otherwise


class OwnExtractor:
    def __init__(self, given: Extractor, trained_as: str = "") -> None:
        """It goes by a run's identity, `trained_as`, if only rounding tells the two apart."""
        self.given, self._name, self._width = given, type(given).__name__, 0
        if isinstance(given, type):
            raise InputError(f"features must be an object, as in {given.__name__}(), not the class")
        name = getattr(given, "identity", None)
        if not (isinstance(name, str) and name.isprintable() and name.strip()):
            raise InputError(f'{self._name} needs an identity: a text such as "my-network-v1"')
        pictures = _trial_pictures()
        found = self.regions(pictures)
        sketch = _sketch(found)
        if not _are_close(sketch, _sketch([self.regions([it])[0] for it in pictures[::-1]][::-1])):
            raise InputError(
                f"{self._name} gives one picture other regions from call to call, or in another "
                "batch. Put its network in eval() mode, and use no random numbers."
            )
        stated = short_hash(name, self._width)[:DIGEST_LETTERS]
        self.identity = f"{OWN_PREFIX}{name}#{stated}{sketch.tobytes().hex()}"
        if same := re.fullmatch(f"{stated}([0-9a-f]{{{2 * sketch.nbytes}}})", digest(trained_as)):
            if not _are_close(sketch, np.frombuffer(bytes.fromhex(same[1]), "<f2").reshape(2, 3)):
                raise InputError(
                    f"{self._name} has the identity that the run was trained with, but no longer "
                    "gives the same features. Restore its code and weights, or train again."
                )
            self.identity = trained_as

    def regions(self, images: Sequence[Image.Image]) -> list[Regions]:
        with torch.no_grad():
            found: object = self.given.regions(images)
        try:
            if not isinstance(found, list | tuple) or len(found) != len(images):
                raise ValueError(f"it must give a list with one Regions for each of {len(images)}")
            return [self._checked(it) for it in found]
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._name}.regions: {error}") from error

    def _checked(self, regions: object) -> Regions:
        if not isinstance(regions, Regions):
            raise TypeError(f"it must give smtvqa.Regions, not {type(regions).__name__}")
        features_NF, boxes_N4, positions_N2 = columns = list(map(_array, regions.columns))
        if not any(it.size for it in columns):
            return Regions(*(np.zeros((0, it), np.float32) for it in (self._width, 4, 2)))
        count, width = features_NF.shape if features_NF.ndim == 2 else (0, 0)
        if not width or (boxes_N4.shape, positions_N2.shape) != ((count, 4), (count, 2)):
            raise ValueError(
                "features, boxes and positions must have the shapes (N, F), (N, 4) and (N, 2), "
                f"not {', '.join(str(it.shape) for it in columns)}"
            )
        if width != (self._width or width):
            raise ValueError(f"a picture has {width} features a region, and another {self._width}")
        if count > MOST_REGIONS:
            raise ValueError(f"a picture has {count:,} regions; the limit is {MOST_REGIONS:,}")
        if not all((np.abs(it) <= LARGEST_FEATURE).all() for it in columns):
            raise ValueError(f"a value is not finite, or beyond float16's {LARGEST_FEATURE:,.0f}")
        is_outside_N4 = np.abs(boxes_N4 - 0.5) > 0.5 + BOX_OVERHANG
        is_bad_N = is_outside_N4.any(axis=1) | (boxes_N4[:, :2] > boxes_N4[:, 2:]).any(axis=1)
        if is_bad_N.any():
            raise ValueError(
                "a box must be x1, y1, x2, y2 as shares of the picture, from 0 to 1, "
                f"not {boxes_N4[is_bad_N][0]}"
            )
        self._width = width
        return Regions(*columns)


def _array(values: Any) -> Floats:
    """A copy, for the extractor may fill the same buffer again."""
    plain = values.detach().float().cpu().numpy() if isinstance(values, torch.Tensor) else values
    return np.array(plain, np.float32)


def _trial_pictures() -> list[Image.Image]:
    """Things on a floor, for a detector to find, and a pattern with every colour."""
    things = Image.new("RGB", (480, 320), (118, 118, 118))
    for n, colour in enumerate(("red", "green", "blue", "yellow")):
        left, top = 30 + 110 * n, 50 + 130 * (n % 2)
        draw = ImageDraw.Draw(things)
        (draw.ellipse if n < 2 else draw.rectangle)((left, top, left + 80, top + 80), colour)
    y, x = np.mgrid[:320, :480]
    return [things, Image.fromarray(np.dstack([x // 2, x * y // 97, x ^ y]).astype(np.uint8))]


def _sketch(pictures: Sequence[Regions]) -> Floats:
    """Three random projections of the features, and three of the boxes and positions."""
    features = np.concatenate([it.features_NF.ravel() for it in pictures])
    places = np.concatenate([part.ravel() for it in pictures for part in it.columns[1:]])
    # NumPy keeps the numbers of RandomState the same in every version.
    rows = [
        np.random.RandomState(0).uniform(-1, 1, (3, len(it))) @ it / max(len(it), 1) ** 0.5
        for it in (features, places)
    ]
    return np.clip(rows, -LARGEST_FEATURE, LARGEST_FEATURE).astype("<f2")


def _are_close(one_23: Floats, other_23: Floats) -> bool:
    apart_2, length_2 = np.linalg.norm([one_23.astype(float) - other_23, other_23], axis=2)
    return bool((apart_2 <= _TOLERANCE * length_2).all())
