"""Boxes in COCO's JSON: one file, or a folder with a file for each split."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from smtvqa.core.errors import InputError, first_few
from smtvqa.core.files import read_json
from smtvqa.core.schema import LabelledImage
from smtvqa.datasets.base import converted, placed, visible_files
from smtvqa.datasets.boxes.folders import (
    files_below,
    report_left_out,
    split_by_folder,
    split_named,
)
from smtvqa.datasets.boxes.objects import Object, described, in_shares, labelled, report_empty
from smtvqa.datasets.json_stream import json_stream
from smtvqa.datasets.pictures import find_moved_pictures

_MOST_FILES, _MOST_MEMBERS = 200, 12  # that are looked at


def is_export(path: Path) -> bool:
    return any(map(_has_boxes, _candidates(path)))


def read_export(path: Path, images: Path | None) -> dict[str, list[LabelledImage]]:
    """A file that is named by itself is all for training."""
    if path.is_file():
        return {"train": _with_pictures(path, images, split_named(path.stem))}
    files = {it: _has_boxes(it) for it in _candidates(path)}
    report_left_out(path, [it for it in files if files[it] is False], "file", "with no box")
    splits: dict[str, list[LabelledImage]] = defaultdict(list)
    for file in filter(files.get, files):
        split = split_named(file.stem) or split_by_folder(file, path)
        splits[split or "train"] += _with_pictures(file, images, split)
    for name, found in splits.items():
        if len({it.path for it in found}) < len(found):
            listed = first_few([it.name for it in files if files[it]])
            raise InputError(
                f"{path}: a picture of {name} is labelled twice. Name one of {listed}."
            )
    return splits


def _candidates(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".json" else []
    found = list(islice(files_below(path, ".json", 2), _MOST_FILES))
    # COCO's own folder also has key points and "stuff", on the same pictures.
    others = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
    if any(it.name.startswith("instances_") for it in found):
        return [it for it in found if not it.name.startswith(others)]
    return found


def _has_boxes(path: Path) -> bool | None:
    """None if it is no COCO file. One that breaks off counts, so that its reader can say where."""
    verdict = None
    try:
        with json_stream(path) as stream:
            for name in islice(stream.names() if stream.peek() == "{" else (), _MOST_MEMBERS):
                if name in ("questions", "scenes"):
                    return None
                if name not in ("images", "annotations") or stream.peek() != "[":
                    stream.value()
                    continue
                records = stream.items()
                first = next(records, None)
                if name == "annotations" and first is not None:
                    return (isinstance(first, dict) and "bbox" in first) or None
                if name == "images" and not (isinstance(first, dict) and "file_name" in first):
                    return None
                verdict = False if name == "images" else verdict
                for _ in records:
                    pass
    except InputError:
        return None if verdict is None else True
    return verdict


def _with_pictures(path: Path, images: Path | None, split: str | None) -> list[LabelledImage]:
    found = read_coco(path)
    names = [it.path.as_posix() for it in found]
    tried = []
    for folder in _picture_folders(path, images, split):
        pictures = find_moved_pictures(folder, names)
        if not (missing := [name for name in names if name not in pictures]):
            return [replace(it, path=pictures[name]) for it, name in zip(found, names, strict=True)]
        tried.append((folder, missing))
    folder, missing = min(reversed(tried), key=lambda it: len(it[1]))
    raise InputError(
        f"{path}: {folder} has no {first_few(missing)}. Name their folder with --images. "
        "Pictures that share a name must each lie in a folder of the name that the path has."
    )


def _picture_folders(path: Path, images: Path | None, split: str | None) -> list[Path]:
    """Names may restart in each split's folder, so the file's own split comes first."""
    is_apart = path.parent.name.lower() == "annotations"
    root = images or (path.parent.parent if is_apart else path.parent)
    below = [it for it in visible_files(root, "*/", "images/*/") if it.is_dir()]
    subset = path.stem.removeprefix("instances_").lower()
    own = [it for it in below if it.name.lower() == subset]
    own += [it for it in below if split and split_named(it.name) == split and it not in own]
    return [*own, root]


def read_coco(path: Path) -> list[LabelledImage]:
    """An object's attributes are its category and its `attributes`. Paths are the file's own."""
    content = read_json(path)

    def by_id(key: str, convert: Any) -> dict[str, Any]:
        pairs = _records(content, key, path, lambda it, _: (str(it["id"]), convert(it)))
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{path}: two {key} have the same id")
        return dict(pairs)

    images, categories = by_id("images", _image), by_id("categories", lambda it: str(it["name"]))
    objects = _records(
        content, "annotations", path, lambda it, place: _object(it, place, images, categories)
    )
    by_image = defaultdict(list)
    for record, it in zip(content["annotations"], objects, strict=True):
        # A crowd is no one object, and CVAT keeps a box for one that has left the picture.
        if not (record.get("iscrowd") or (record.get("attributes") or {}).get("outside") is True):
            by_image[str(record["image_id"])].append(it)
    report_empty(path, [it for own in by_image.values() for it in own])
    return [labelled(Path(name), size, by_image[key]) for key, (name, size) in images.items()]


def _image(record: dict[str, Any]) -> tuple[str, tuple[float, float]]:
    size = record["width"], record["height"]
    if not all(isinstance(side, int | float) and side > 0 for side in size):
        raise InputError("'width' and 'height' must be numbers above 0")
    return str(record["file_name"]).replace("\\", "/"), size


def _object(
    record: dict[str, Any], place: str, images: dict[str, Any], categories: dict[str, str]
) -> Object:
    image_id, category_id, box = str(record["image_id"]), str(record["category_id"]), record["bbox"]
    for kind, key, known in (("image", image_id, images), ("category", category_id, categories)):
        if key not in known:
            raise InputError(f"there is no {kind} with the id {key}")
    given = record.get("attributes") or {}
    if not isinstance(given, dict):
        raise InputError('\'attributes\' must be a JSON object, such as {"color": "red"}')
    attributes = described(categories[category_id], given)
    return Object(_corners(box, images[image_id][1]), attributes, place)


def _corners(box: Any, size: tuple[float, float]) -> list[float]:
    if box in ([], None):
        return []
    if not (isinstance(box, list) and [type(x) in (int, float) for x in box] == [True] * 4):
        raise InputError("'bbox' must be four numbers: x, y, width and height in pixels")
    x, y, width, height = box
    if max(box) <= 1 and 0 < min(width, height) < 1:
        raise InputError(f"the box {box} covers no pixel. It is in pixels, not in shares")
    fault = f"the box {box} leaves its picture. It is x, y, width, height"
    return in_shares([x, y, x + width, y + height], size, fault)


def _records(
    content: Any, key: str, path: Path, convert: Callable[[dict[str, Any], str], Any]
) -> list[Any]:
    """All of the list under `key`."""
    records = content.get(key) if isinstance(content, dict) else None
    if not isinstance(records, list):
        raise InputError(f"{path}: expected a JSON object with a {key!r} list")
    if not records:
        raise InputError(f"{path}: the {key!r} list is empty")
    return list(converted(placed(records, key), path, convert))
