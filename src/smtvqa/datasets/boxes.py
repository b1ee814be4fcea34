"""Boxes in COCO's JSON, which most labelling tools can export."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.files import read_json
from smtvqa.core.progress import say
from smtvqa.core.schema import BOX_OVERHANG, LabelledImage, answer_text
from smtvqa.datasets.base import converted, placed

CATEGORY = "category"
# What CVAT and Pascal VOC note about a box. None of it describes the object.
_BOOKKEEPING = frozenset(
    {"track_id", "keyframe", "occluded", "outside", "rotation", "z_order", "difficult", "truncated"}
    | {"group_id", "generated", "score"}
)


def read_coco(path: Path) -> list[LabelledImage]:
    """An object's attributes are its category and its `attributes`. Paths are the file's own."""
    content = read_json(path)

    def by_id(key: str, convert: Any) -> dict[str, Any]:
        pairs = _records(content, key, path, lambda it: (str(it["id"]), convert(it)))
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{path}: two {key} have the same id")
        return dict(pairs)

    images, categories = by_id("images", _image), by_id("categories", lambda it: str(it["name"]))
    objects = _records(content, "annotations", path, lambda it: _object(it, images, categories))
    by_image, empty = defaultdict(list), []
    for (place, record), (image_id, box, described) in zip(
        placed(content["annotations"], "annotations"), objects, strict=True
    ):
        # A crowd is no one object, and CVAT keeps a box for one that has left the picture.
        if record.get("iscrowd") or (record.get("attributes") or {}).get("outside") is True:
            continue
        if box:
            by_image[image_id].append((box, described))
        else:
            empty.append(place)
    if empty:
        say(
            f"{path}: leaving out {len(empty):,} of {len(objects):,} boxes as empty: "
            f"{first_few(empty)}"
        )
    labelled = []
    for image_id, (name, size) in images.items():
        boxes_N4 = np.reshape([box for box, _ in by_image[image_id]], (-1, 4))
        attributes = [attributes for _, attributes in by_image[image_id]]
        centres_N2 = (boxes_N4[:, :2] + boxes_N4[:, 2:]) / 2
        labelled.append(LabelledImage(Path(name), boxes_N4, attributes, centres_N2, size=size))
    return labelled


def _image(record: dict[str, Any]) -> tuple[str, tuple[float, float]]:
    size = record["width"], record["height"]
    if not all(isinstance(side, int | float) and side > 0 for side in size):
        raise InputError("'width' and 'height' must be numbers above 0")
    return str(record["file_name"]).replace("\\", "/"), size


def _object(
    record: dict[str, Any], images: dict[str, Any], categories: dict[str, str]
) -> tuple[str, list[float], dict[str, str]]:
    image_id, category_id, box = str(record["image_id"]), str(record["category_id"]), record["bbox"]
    for kind, key, known in (("image", image_id, images), ("category", category_id, categories)):
        if key not in known:
            raise InputError(f"there is no {kind} with the id {key}")
    given = record.get("attributes") or {}
    if not isinstance(given, dict):
        raise InputError('\'attributes\' must be a JSON object, such as {"color": "red"}')
    if CATEGORY in given:
        raise InputError(f"the attribute {CATEGORY!r} is taken by the category. Rename it")
    # A fraction is a measure and no class.
    named = {
        name: answer_text(it)
        for name, it in given.items()
        if isinstance(it, str | int) and it != "" and name not in _BOOKKEEPING
        if (name, it) != ("pose", "Unspecified")
    }
    return image_id, _corners(box, images[image_id][1]), named | {CATEGORY: categories[category_id]}


def _corners(box: Any, size: tuple[float, float]) -> list[float]:
    """As shares of the picture. A box that covers no pixel has none."""
    if box in ([], None):
        return []
    if not (isinstance(box, list) and [type(x) in (int, float) for x in box] == [True] * 4):
        raise InputError("'bbox' must be four numbers: x, y, width and height in pixels")
    x, y, width, height = box
    if max(box) <= 1 and 0 < min(width, height) < 1:
        raise InputError(f"the box {box} covers no pixel. It is in pixels, not in shares")
    if not width or not height:
        return []
    # A box that was dragged up or to the left has a side below zero.
    corners_22 = np.sort([[x, y], [x + width, y + height]], axis=0) / size
    if not (np.abs(corners_22 - 0.5) <= 0.5 + BOX_OVERHANG).all():
        raise InputError(f"the box {box} leaves its picture. It is x, y, width, height")
    low_2, high_2 = corners_22.clip(0, 1)
    return [*low_2, *high_2] if ((high_2 - low_2) * size >= 1).all() else []


def _records(
    content: Any, key: str, path: Path, convert: Callable[[dict[str, Any]], Any]
) -> list[Any]:
    """All of the list under `key`."""
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a JSON object with a {key!r} list")
    if not records:
        raise InputError(f"{path}: the {key!r} list is empty")
    return list(converted(placed(records, key), path, lambda it, _: convert(it)))
