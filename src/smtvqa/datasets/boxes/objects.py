"""What the formats share about one object: its box, and what describes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.progress import say
from smtvqa.core.schema import BOX_OVERHANG, LabelledImage, answer_text

CATEGORY = "category"
# What CVAT and Pascal VOC note about a box. None of it describes the object.
_BOOKKEEPING = frozenset(
    {"track_id", "keyframe", "occluded", "outside", "rotation", "z_order", "difficult", "truncated"}
    | {"group_id", "generated", "score"}
)


class Object(NamedTuple):
    box: list[float]  # as shares of the picture; empty if it covers no pixel
    attributes: dict[str, str]
    place: str  # for messages


def described(category: str, given: Mapping[str, Any]) -> dict[str, str]:
    if CATEGORY in given:
        raise InputError(f"the attribute {CATEGORY!r} is taken by the category. Rename it")
    # A fraction is a measure and no class.
    named = {
        name: answer_text(it)
        for name, it in given.items()
        if isinstance(it, str | int) and it != "" and name not in _BOOKKEEPING
        if (name, it) != ("pose", "Unspecified")
    }
    return named | {CATEGORY: category}


def in_shares(corners: Sequence[float], size: tuple[float, float], fault: str) -> list[float]:
    """From x1, y1, x2, y2 in pixels. `fault` is the message if they leave the picture."""
    # A box that was dragged up or to the left has its corners the other way round.
    corners_22 = np.sort(np.reshape(corners, (2, 2)), axis=0) / size
    if (corners_22[0] == corners_22[1]).any():
        return []
    if not (np.abs(corners_22 - 0.5) <= 0.5 + BOX_OVERHANG).all():
        raise InputError(fault)
    low_2, high_2 = corners_22.clip(0, 1)
    return [*low_2, *high_2] if ((high_2 - low_2) * size >= 1 - 1e-6).all() else []


def labelled(path: Path, size: tuple[float, float], objects: Sequence[Object]) -> LabelledImage:
    boxes_N4 = np.reshape([it.box for it in objects if it.box], (-1, 4))
    centres_N2 = (boxes_N4[:, :2] + boxes_N4[:, 2:]) / 2
    attributes = [it.attributes for it in objects if it.box]
    return LabelledImage(path, boxes_N4, attributes, centres_N2, size=size)


def report_empty(source: Path, objects: Sequence[Object]) -> None:
    if empty := [it.place for it in objects if not it.box]:
        say(
            f"{source}: leaving out {len(empty):,} of {len(objects):,} boxes as empty: "
            f"{first_few(empty)}"
        )
