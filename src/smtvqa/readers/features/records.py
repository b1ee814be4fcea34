"""What all feature files have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smtvqa.errors import InputError
from smtvqa.schema import MOST_REGIONS, Floats, Regions

_LARGEST = np.finfo(np.float16).max
_OVERHANG = 0.1  # how far beyond the picture a box may reach, as a share of it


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
    if not (np.abs(boxes_N4 - 0.5) <= 0.5 + _OVERHANG).all():
        raise InputError(f"a box lies outside the picture of {width:g}x{height:g}")
    if (boxes_N4[:, 2:] < boxes_N4[:, :2]).any():
        raise InputError("a box ends before it starts. Boxes must be x1, y1, x2, y2")
    return Regions.in_boxes(features_NF, boxes_N4.clip(0, 1))
