"""What all feature files have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smtvqa.errors import InputError
from smtvqa.schema import BOX_OVERHANG, MOST_REGIONS, Floats, Regions

_LARGEST = np.finfo(np.float16).max


@dataclass(frozen=True)
class Record:
    file: Path
    place: str  # in the file, for messages
    id: str
    regions: Regions | None
    problem: str = ""  # why there are no regions

    @classmethod
    def decoded(cls, file: Path, place: str, id: str, decode: Callable[[], Regions]) -> "Record":
        try:
            return cls(file, place, id, decode())
        except InputError as error:
            return cls(file, place, id, None, str(error))

    @property
    def where(self) -> str:
        return ", ".join(filter(None, [str(self.file), self.place, f"id {self.id[:80]}"]))


def regions_from_pixels(
    features_NF: Floats, corners_N4: Floats, width: float, height: float
) -> Regions:
    """`corners_N4` holds x1, y1, x2, y2 in the pixels of a picture of that size."""
    if features_NF.ndim != 2 or corners_N4.shape != (len(features_NF), 4):
        raise InputError(
            f"features of shape {features_NF.shape} do not go with boxes of {corners_N4.shape}"
        )
    if len(features_NF) > MOST_REGIONS:
        raise InputError(f"{len(features_NF):,} regions; the limit is {MOST_REGIONS:,}")
    if not (width > 0 and height > 0):
        raise InputError(f"the picture's size is {width:g}x{height:g}")
    if not (np.abs(features_NF) <= _LARGEST).all():
        raise InputError(f"a feature is not a number within ±{_LARGEST:,.0f}")
    boxes_N4 = corners_N4 / np.array([width, height] * 2, np.float32)
    if not (np.abs(boxes_N4 - 0.5) <= 0.5 + BOX_OVERHANG).all():
        raise InputError(f"a box lies outside the picture of {width:g}x{height:g}")
    if (boxes_N4[:, 2:] < boxes_N4[:, :2]).any():
        raise InputError("a box ends before it starts. Boxes must be x1, y1, x2, y2")
    if (
        len(corners_N4)
        and corners_N4.max() <= 1 + BOX_OVERHANG < min(width, height)
        and corners_N4.any()
    ):
        raise InputError("the boxes look like shares of the picture. They must be in pixels")
    return Regions.in_boxes(features_NF, boxes_N4.clip(0, 1))
