"""Boxes in Pascal VOC's XML, a file for each picture."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from smtvqa.core.errors import InputError, refuse
from smtvqa.core.files import first_bytes, open_text
from smtvqa.core.schema import PICTURE_SUFFIX, LabelledImage
from smtvqa.datasets.boxes.folders import (
    FULL_DEPTH,
    GLANCE_DEPTH,
    files_below,
    paired,
    report_left_out,
    report_without_picture,
    split_by_folder,
    split_named,
    upright_size,
)
from smtvqa.datasets.boxes.objects import Object, described, in_shares, labelled, report_empty

_ROOT_TAG = re.compile(rb"<annotation[\s>]")
_FRACTION = re.compile(r"-?\d*\.\d+")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_export(path: Path) -> bool:
    files = islice(files_below(path, ".xml", GLANCE_DEPTH), 20)
    return any(_ROOT_TAG.search(first_bytes(it, 1000)) for it in files)


def read_export(root: Path, images: Path | None) -> dict[str, list[LabelledImage]]:
    problems: list[str] = []
    trees = {}
    for file in files_below(root, ".xml", FULL_DEPTH):
        try:
            if (tree := ElementTree.parse(file).getroot()).tag == "annotation":
                trees[file] = tree
        except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
            problems.append(f"{file}: not valid XML ({error})")
    refuse(problems)
    pairs, spare = paired(list(trees), root, images)
    # The name inside is often that of before a renaming, so it comes second.
    for file, tree in trees.items():
        name = _text(tree, "filename").replace("\\", "/").rpartition("/")[2]
        if file not in pairs and len(named := [it for it in spare if it.name == name]) == 1:
            pairs[file] = named[0]
            spare.remove(named[0])
    report_without_picture(root, list(trees), pairs)
    report_left_out(root, spare, "picture", "with no XML file")

    found, objects = {}, []
    for file, picture in pairs.items():
        try:
            size = _size(trees[file], picture)
            own = _objects(trees[file], size, file.name)
        except InputError as error:
            problems.append(f"{file}, {error}")
        else:
            found[file] = labelled(picture, size, own)
            objects += own
    refuse(problems)
    report_empty(root, objects)
    splits = _splits(list(found), root)
    return {name: [found[it] for it in files] for name, files in splits.items()}


def _splits(files: Sequence[Path], root: Path) -> dict[str, list[Path]]:
    """By the lists in the ImageSets beside each Annotations, or else by the folders' names."""
    groups = defaultdict(list)
    for file in files:
        above = [root / it for it in file.relative_to(root).parents]
        home = next((it for it in above if (it / "ImageSets").is_dir()), None)
        groups[home].append(file)
    splits = defaultdict(list)
    for home, own in groups.items():
        if home is None or not (lists := _lists(home / "ImageSets")):
            for file in own:
                splits[split_by_folder(file, root) or "train"].append(file)
            continue
        # A list names a file from inside Annotations.
        by_name = {it.stem: it for it in own}
        by_name |= {"/".join(it.relative_to(home).with_suffix("").parts[1:]): it for it in own}
        for split, names in lists.items():
            splits[split] += [by_name[it] for it in names if it in by_name]
        names = [it for each in lists.values() for it in each]
        listed = {by_name.get(it) for it in names}
        report_left_out(home, [it for it in names if it not in by_name], "name", "with no labels")
        report_left_out(home, [it for it in own if it not in listed], "picture", "in no list")
    return splits


def _lists(folder: Path) -> dict[str, list[str]]:
    files = list(files_below(folder / "Main", ".txt", 0)) or list(files_below(folder, ".txt", 0))
    stems = {it.stem for it in files}
    lists: dict[str, dict[str, None]] = defaultdict(dict)
    for file in files:
        if "_" in file.stem and file.stem.rpartition("_")[2] in stems:  # one class's, as cat_val
            continue
        with open_text(file) as text:
            names = [PICTURE_SUFFIX.sub("", line.strip()) for line in text if line.strip()]
        is_both = re.fullmatch(r"train.?val", file.stem.lower())
        lists["both" if is_both else split_named(file.stem) or "train"] |= dict.fromkeys(names)
    lists["train"] |= {it: None for it in lists.pop("both", ()) if it not in lists["val"]}
    return {split: list(names) for split, names in lists.items() if names}


def _size(tree: ElementTree.Element, picture: Path) -> tuple[float, float]:
    """labelImg sometimes writes a size of 0."""
    sides = [_text(tree, f"size/{it}") for it in ("width", "height")]
    if all(re.fullmatch(r"\d+(\.\d*)?", it) and float(it) for it in sides):
        return float(sides[0]), float(sides[1])
    if size := upright_size(picture):
        return size
    raise InputError(f"<size>: it has no width and height, and {picture} does not tell")


def _objects(tree: ElementTree.Element, size: tuple[float, float], name: str) -> list[Object]:
    objects = []
    for number, it in enumerate(tree.findall("object"), 1):
        given = {
            _text(each, "name"): _value(_text(each, "value"))
            for each in it.findall("attributes/attribute")
        }
        if given.get("outside") is True:
            continue
        try:
            if not (category := _text(it, "name")):
                raise InputError("it has no <name>")
            try:
                corners = [float(_text(it, f"bndbox/{corner}")) for corner in _CORNERS]
            except ValueError as error:
                raise InputError(f"<bndbox> needs numbers for {', '.join(_CORNERS)}") from error
            box = in_shares(corners, size, f"the box {corners} leaves its picture")
            attributes = described(category, {"pose": _text(it, "pose")} | given)
        except InputError as error:
            raise InputError(f"object {number}: {error}") from error
        objects.append(Object(box, attributes, f"object {number} of {name}"))
    return objects


def _value(text: str) -> bool | float | str:
    """As the same attribute would be in JSON."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return float(text) if _FRACTION.fullmatch(text) else text


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
