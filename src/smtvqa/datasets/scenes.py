"""True scenes: objects with any attributes, in CLEVR's format, and scene graphs in GQA's."""

import math
import numbers
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.schema import (
    BOX_OVERHANG,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    MOST_REGIONS,
    GraphObject,
    Scene,
    SceneObject,
    valid_text,
)
from smtvqa.datasets.base import clevr_image, converted, placed, text_field, world_version
from smtvqa.datasets.json_stream import json_stream, keyed_records, listed_records

MOST_OBJECTS = 100
LARGEST_COORDINATE = 10_000  # features are stored as float16
_PLACE_OR_ID = re.compile(r"3d_coords|pixel_coords|rotation|(.*_)?(id|idx|index)", re.IGNORECASE)
_MEASURE = re.compile(r"[xyzwh](_?(loc|pos|min|max|[012]))?|width|height|area", re.IGNORECASE)
_NO_POSITIONS = "no positions in 3d_coords, so objects are spaced evenly by any relationships"
_UNUSED_BOXES = (
    "boxes that are ignored: they place objects only if each has one, in shares or with the "
    "scene's 'width' and 'height', and the scene has no relationships"
)
_AXES = (("left", "right"), ("front", "behind"))


@dataclass(frozen=True)
class SceneFile:
    scenes: dict[str, Scene]  # by image name
    version: str | None


def read_scenes(path: Path) -> SceneFile:
    header: dict[str, Any] = {}
    return SceneFile({it.image: it for it in each_scene(path, header)}, world_version(header))


def each_scene(path: Path, header: dict[str, Any]) -> Iterator[Scene]:
    """By the end, `header` has the file's other members, and any problems have been raised."""
    records = placed(listed_records(path, "scenes", header), "scenes")
    counts: Counter[str] = Counter()
    for scene in converted(records, path, lambda it, _: to_scene(it, clevr_image(it))):
        counts[scene.image] += 1
        if counts[scene.image] == 1:
            yield scene
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{path}: more than one scene for {first_few(repeated)}")


def to_scene(record: dict[str, Any], image: str) -> Scene:
    objects = record["objects"]
    if not isinstance(objects, list) or not all(isinstance(it, dict) for it in objects):
        raise InputError("'objects' must be a list of JSON objects")
    if len(objects) > MOST_OBJECTS:
        raise InputError(f"the scene has {len(objects):,} objects; the limit is {MOST_OBJECTS}")
    related = record.get("relationships") or record.get("relations") or {}
    caveats: set[str] = set()
    if all(it.get("3d_coords") is None for it in objects):
        if not related and (size := _size_for_boxes(record)):
            flat = _objects(objects, partial(_flat_object, size=size), caveats)
            return Scene(image, flat, {}, {}, sorted(caveats))
        caveats.update(_UNUSED_BOXES for it in objects if it.get("box") is not None)
        record = _with_positions_in_order(objects, related)
        caveats.update([_NO_POSITIONS] if objects else [])
    if not isinstance(directions := record.get("directions"), dict):
        raise InputError(
            "beside '3d_coords', the scene needs 'directions' such as "
            '{"right": [1, 0, 0], "behind": [0, 1, 0]}'
        )
    return Scene(
        image,
        _objects(record["objects"], _solid_object, caveats),
        {name: _direction(directions, name) for name in ("right", "behind")},
        related,
        sorted(caveats),
    )


def _with_positions_in_order(objects: list[dict[str, Any]], related: Any) -> dict[str, Any]:
    """Evenly spaced along each axis, in the order that the scene's relationships give, if any."""
    try:
        ranks = [
            [
                len(related[before][n]) - len(related[after][n]) if related else 0
                for before, after in _AXES
            ]
            for n in range(len(objects))
        ]
    except (IndexError, KeyError, TypeError) as error:
        raise InputError(
            "'relationships' must list left, right, front and behind for each object"
        ) from error
    placed = []
    for it, rank in zip(objects, ranks, strict=True):
        x, y = (each / max(len(objects), 10) for each in rank)
        pixel = [IMAGE_WIDTH * (0.5 + 0.35 * x), IMAGE_HEIGHT * (0.5 - 0.25 * y), 11 + 2 * y]
        placed.append(it | {"3d_coords": [3 * x, 3 * y, 0], "pixel_coords": pixel})
    return {"objects": placed, "directions": {"right": [1, 0, 0], "behind": [0, 1, 0]}}


def _objects(
    records: Sequence[dict[str, Any]],
    convert: Callable[[dict[str, Any], dict[str, str]], SceneObject],
    caveats: set[str],
) -> list[SceneObject]:
    objects = []
    for place, record in enumerate(records):
        try:
            objects.append(convert(record, _attributes(record, caveats)))
        except KeyError as error:
            raise InputError(f"object {place}: {error} is missing") from error
        except InputError as error:
            raise InputError(f"object {place}: {error}") from error
    return objects


def _solid_object(record: dict[str, Any], attributes: dict[str, str]) -> SceneObject:
    coords, pixel = _triple(record, "3d_coords"), _triple(record, "pixel_coords")
    if pixel[2] <= 0:
        raise InputError("the depth in 'pixel_coords' must be above 0")
    return SceneObject(attributes, coords, pixel, record.get("rotation", 0.0))


def _flat_object(
    record: dict[str, Any], attributes: dict[str, str], size: list[float]
) -> SceneObject:
    if not _is_box(box := record["box"]) or not (box[0] < box[2] and box[1] < box[3]):
        raise InputError("'box' must be four numbers: x1, y1, x2, y2, with x1 < x2 and y1 < y2")
    sides = size * 2
    if not all(_is_within(it, side) for it, side in zip(box, sides, strict=True)):
        raise InputError(f"the box {box} leaves its picture of {size[0]} by {size[1]}")
    shares = np.divide(box, sides).clip(0, 1)
    return SceneObject(attributes, box=tuple(shares.tolist()))


def _size_for_boxes(scene: dict[str, Any]) -> list[float] | None:
    """In the units of its boxes. None unless every object has one, and their units are known."""
    boxes = [it.get("box") for it in scene["objects"]]
    if not boxes or any(it is None for it in boxes):
        return None
    corners = [x for it in boxes if _is_box(it) for x in it or ()]
    if corners and all(_is_within(it, 1) for it in corners):
        return [1, 1]
    return None if scene.get("width") is None and scene.get("height") is None else _size(scene)


def _is_box(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 4 and all(map(_is_number, value))


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool
    return is_real and bool(-1e9 < value < 1e9)


def _is_within(coordinate: float, side: float) -> bool:
    return -BOX_OVERHANG <= coordinate / side <= 1 + BOX_OVERHANG


def _size(record: dict[str, Any]) -> list[float]:
    size = [record["width"], record["height"]]
    if not all(_is_number(side) and side > 0 for side in size):
        raise InputError("'width' and 'height' must be numbers above 0")
    return size


def _attributes(record: Mapping[str, Any], caveats: set[str]) -> dict[str, str]:
    if isinstance(nested := record.get("attributes"), dict):
        record = {**record, "attributes": None, **nested}
    found = {}
    for name, value in record.items():
        if value is None or _is_no_attribute(name):
            continue
        if isinstance(value, str):
            if text := valid_text(value).strip():
                found[name] = text
        elif isinstance(value, bool | np.bool_):
            found[name] = name if value else f"not {name}"
        elif isinstance(value, numbers.Integral) and not _MEASURE.fullmatch(name):
            found[name] = str(value)
        elif name != "box":
            caveats.add(f"{name!r}, which is ignored: an attribute is a word, a count or a boolean")
    if not found:
        raise InputError("it has no attribute, such as a 'shape' or a 'color'")
    return found


@lru_cache(1024)
def _is_no_attribute(name: object) -> bool:
    return not isinstance(name, str) or bool(_PLACE_OR_ID.fullmatch(valid_text(name)))


def _direction(directions: dict[str, Any], name: str) -> list[float]:
    direction = _triple(directions, name)
    if not math.isclose(math.hypot(*direction), 1, abs_tol=0.05):
        raise InputError(f"the direction {name!r} must have length 1")
    return direction


def _triple(record: dict[str, Any], key: str) -> list[float]:
    value = record[key]
    if not (
        isinstance(value, (list, tuple))
        and len(value) == 3
        and all(isinstance(x, (int, float)) and abs(x) < LARGEST_COORDINATE for x in value)
    ):
        raise InputError(f"{key!r} must be three numbers, each within ±{LARGEST_COORDINATE:,}")
    return list(value)


# Scene graphs, whose objects have a name, a list of attributes and relations.

IMAGE_SUFFIX = ".jpg"


def holds_graphs(path: Path) -> bool:
    with json_stream(path) as stream:
        first = next(stream.names(), None) if stream.peek() == "{" else None
        return first is not None and stream.peek() == "{" and "objects" in stream.value()


def read_graphs(path: Path) -> Iterator[tuple[str, list[GraphObject]]]:
    """Each picture's name and objects."""

    def named_graph(record: dict[str, Any], place: str) -> tuple[str, list[GraphObject]]:
        return place.removeprefix("image ") + IMAGE_SUFFIX, to_graph(record)

    records = ((f"image {id}", record) for id, record in keyed_records(path))
    return converted(records, path, named_graph)


def to_graph(record: dict[str, Any]) -> list[GraphObject]:
    objects, size = record["objects"], _size(record)
    if not isinstance(objects, dict) or len(objects) > MOST_REGIONS:
        raise InputError(f"'objects' must be a JSON object with at most {MOST_REGIONS:,} members")
    graph = []
    for id, it in objects.items():
        try:
            graph.append(_graph_object(it, objects, size))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"object {id} is not as in GQA ({error!r})") from error
    return graph


def _graph_object(
    record: dict[str, Any], objects: dict[str, Any], size: list[float]
) -> GraphObject:
    x, y, width, height = (float(record[key]) for key in "xywh")
    box_4 = np.asarray_chkfinite([x, y, x + width, y + height]) / (size * 2)
    relations = record.get("relations") or ()
    return GraphObject(
        text_field(record, "name"),
        [str(attribute) for attribute in record.get("attributes") or ()],
        [
            (text_field(it, "name"), str(objects.get(str(it["object"]), {}).get("name", "")))
            for it in (relations.values() if isinstance(relations, dict) else relations)
        ],
        box_4.clip(0, 1),
    )
