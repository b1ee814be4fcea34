"""Scene files of CLEVR."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError, first_few, refuse
from smtvqa.readers.json_stream import listed_records
from smtvqa.readers.records import clevr_image, converted, placed, world_version
from smtvqa.schema import ATTRIBUTES, IMAGE_HEIGHT, IMAGE_WIDTH, Scene, SceneObject

MOST_OBJECTS = 100
LARGEST_COORDINATE = 10_000  # features are stored as float16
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
    problems: list[str] = []
    counts: Counter[str] = Counter()
    for scene in converted(records, path, lambda it, _: to_scene(it, clevr_image(it)), problems):
        counts[scene.image] += 1
        if counts[scene.image] == 1:
            yield scene
    refuse(problems)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{path}: more than one scene for {first_few(repeated)}")


def to_scene(record: dict[str, Any], image: str) -> Scene:
    objects, directions = record["objects"], record["directions"]
    if not isinstance(objects, list) or not all(isinstance(it, dict) for it in objects):
        raise InputError("'objects' must be a list of JSON objects")
    if len(objects) > MOST_OBJECTS:
        raise InputError(f"the scene has {len(objects):,} objects; the limit is {MOST_OBJECTS}")
    if not isinstance(directions, dict):
        raise InputError("'directions' must be a JSON object")
    return Scene(
        image,
        [_object(it, place) for place, it in enumerate(objects)],
        {name: _direction(directions, name) for name in ("right", "behind")},
        record.get("relationships") or record.get("relations") or {},
    )


def lacks_positions(record: dict[str, Any]) -> bool:
    objects = record.get("objects")
    return isinstance(objects, list) and all(
        isinstance(it, dict) and "3d_coords" not in it for it in objects
    )


def with_positions_in_order(record: dict[str, Any]) -> dict[str, Any]:
    """Evenly spaced along each axis, in the order that the scene's relationships give, if any."""
    objects = record["objects"]
    related = record.get("relationships") or record.get("relations") or {}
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


def _object(record: dict[str, Any], place: int) -> SceneObject:
    try:
        for name, values in ATTRIBUTES.items():
            if record[name] not in values:
                raise InputError(f"the {name} {record[name]!r} is none of {', '.join(values)}")
        coords, pixel = _triple(record, "3d_coords"), _triple(record, "pixel_coords")
        if pixel[2] <= 0:
            raise InputError("the depth in 'pixel_coords' must be above 0")
    except KeyError as error:
        raise InputError(f"object {place}: {error} is missing") from error
    except InputError as error:
        raise InputError(f"object {place}: {error}") from error
    attributes = {name: record[name] for name in ATTRIBUTES}
    return SceneObject(attributes, coords, pixel, record.get("rotation", 0.0))


def _direction(directions: dict[str, Any], name: str) -> list[float]:
    direction = _triple(directions, name)
    if not math.isclose(math.hypot(*direction), 1, abs_tol=0.05):
        raise InputError(f"the direction {name!r} must have length 1")
    return direction


def _triple(record: dict[str, Any], key: str) -> list[float]:
    value = record[key]
    if not (
        isinstance(value, list | tuple)
        and len(value) == 3
        and all(isinstance(x, int | float) and abs(x) < LARGEST_COORDINATE for x in value)
    ):
        raise InputError(f"{key!r} must be three numbers, each within ±{LARGEST_COORDINATE:,}")
    return list(value)
