"""Boxes in YOLO's text files, one for each picture, as Ultralytics and Darknet lay them out."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from smtvqa.core.errors import InputError, counted, first_few, refuse
from smtvqa.core.files import first_bytes, open_text
from smtvqa.core.progress import say
from smtvqa.core.schema import USUAL_SPLITS, LabelledImage
from smtvqa.datasets.boxes.folders import (
    FULL_DEPTH,
    GLANCE_DEPTH,
    files_below,
    paired,
    report_left_out,
    report_without_picture,
    split_by_folder,
    upright_size,
)
from smtvqa.datasets.boxes.objects import Object, described, in_shares, labelled, report_empty

_YAML = re.compile(r"\.ya?ml$", re.IGNORECASE)
_NAMES = re.compile(r"^(classes|labels)\.txt$|\.names$|\.labels$", re.IGNORECASE)
_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+-?[\d.]+(e-?\d+)?){4}")
_ANY_SIZE = (4096, 4096)  # to tell an empty box by, where the picture's header does not say


def is_export(path: Path) -> bool:
    if _YAML.search(path.name):
        return path.is_file()
    return any(map(_has_rows, islice(files_below(path, ".txt", GLANCE_DEPTH), 2000)))


def _has_rows(file: Path) -> bool:
    return bool(_ROW.match(first_bytes(file, 200)))


def read_export(path: Path, images: Path | None) -> dict[str, list[LabelledImage]]:
    config_file, config = _config(path)
    root, entries = _entries(config_file.parent if config_file else path, config)
    names = _names(config, config_file, root)
    files = [it for it in files_below(root, ".txt", FULL_DEPTH) if not _NAMES.search(it.name)]
    pairs, spare = paired(files, root, images)
    report_without_picture(root, [it for it in files if it in pairs or _has_rows(it)], pairs)

    problems: list[str] = []
    found, objects = {}, []
    label_of = {picture: file for file, picture in pairs.items()}
    # A picture without a label file is background, but only among pictures that have one.
    folders = {it.parent for it in label_of}
    elsewhere = [it for it in spare if it.parent not in folders]
    report_left_out(root, elsewhere, "picture", "in folders with no labels")
    if bare := [it for it in spare if it.parent in folders]:
        count, listed = counted(len(bare), "picture"), first_few([it.name for it in bare])
        say(f"{root}: taking {count} with no label file as showing no object: {listed}")
    for picture in sorted([*label_of, *bare]):
        size, own = upright_size(picture), []
        if file := label_of.get(picture):
            own = _objects(file, names, size or _ANY_SIZE, "kpt_shape" in config, problems)
        found[picture] = replace(labelled(picture, _ANY_SIZE, own), size=size)
        objects += own
    refuse(problems)
    report_empty(root, objects)

    listed_as = _listed(entries, list(found), images or root)
    has_train_list = any("train" in it for it in listed_as.values())
    splits, unlisted = defaultdict(list), []
    for picture, image in found.items():
        named = split_by_folder(picture, images or root)
        if picture in label_of:
            named = split_by_folder(label_of[picture], root) or named
        if named in (None, "train"):  # where there is a train list, it has the last word
            named = None if has_train_list else "train"
        if not (own_splits := listed_as.get(picture) or ({named} if named else ())):
            unlisted.append(picture)
        for split in own_splits:
            splits[split].append(image)
    report_left_out(root, unlisted, "picture", "in no list")
    return splits


def _config(path: Path) -> tuple[Path | None, dict[str, Any]]:
    """The YAML file that has the classes' names, if there is one."""
    files = [path] if path.is_file() else list(files_below(path, _YAML, 0))
    files = files or list(files_below(path, _YAML, 1))
    found = {}
    for file in files:
        try:
            with open_text(file) as text:
                # Every value stays text, so that a class may be called "no" or "007".
                content = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{file}: not valid YAML ({' '.join(str(error).split())})") from error
        if isinstance(content, dict) and "names" in content:
            found[file] = content
    if path.is_file() and not found:
        raise InputError(f"{path}: expected YOLO's description of a data set, with 'names'")
    if len(found) > 1:
        raise InputError(f"{path}: name one of {first_few([str(it) for it in found])}")
    return next(iter(found.items()), (None, {}))


def _names(config: Mapping[str, Any], config_file: Path | None, root: Path) -> dict[str, str]:
    """By the class's number."""
    if config:
        given = config["names"]
        given = dict(enumerate(given)) if isinstance(given, list) else given
        if not (isinstance(given, dict) and all(isinstance(it, str) for it in given.values())):
            raise InputError(f"{config_file}: 'names' must be a list of names, or 'number: name's")
        return {str(number): name.strip() for number, name in given.items()}
    lists = {tuple(_lines(it)): it for it in files_below(root, _NAMES, GLANCE_DEPTH)}
    if not lists:
        raise InputError(
            f"{root}: the classes have no names. Add a classes.txt with one name on each line."
        )
    if len(lists) > 1:
        raise InputError(f"{first_few([str(it) for it in lists.values()])} name different classes")
    return {str(number): name for number, name in enumerate(next(iter(lists)))}


def _entries(home: Path, config: Mapping[str, Any]) -> tuple[Path, dict[str, list[Path]]]:
    """The data set's folder, and each split's folders and lists of pictures."""
    if not config:
        lists = [it for it in files_below(home, ".txt", 0) if it.stem.lower() in USUAL_SPLITS]
        return home, {USUAL_SPLITS[it.stem.lower()]: [it] for it in lists}
    base, entries = home / str(config.get("path") or "."), defaultdict(list)
    for key, given in config.items():
        if (split := USUAL_SPLITS.get(key.lower())) and given not in ("", "null", "~"):
            for entry in given if isinstance(given, list) else [given]:
                # Roboflow writes ../train/images for train/images, and paths outlive computers.
                parts = [it for it in re.split(r"[/\\]", str(entry)) if it not in ("", ".", "..")]
                tried = [home.joinpath(*parts), base / str(entry)]
                tried += [home.joinpath(*parts[start:]) for start in range(1, len(parts))]
                if path := next(filter(os.path.exists, tried), None):
                    entries[split].append(path)
                else:
                    say(f"{home}: its {split} split is said to be {entry}, which is not there")
    paths = [_whole(it) for each in entries.values() for it in each]
    if all(it.is_relative_to(_whole(home)) for it in paths):
        return home, entries
    # The labels lie beside the folder that is called `images`.
    beside = [next((up for up in (it, *it.parents) if up.name == "images"), it) for it in paths]
    return Path(os.path.commonpath([it.parent for it in beside])), entries


def _listed(
    entries: Mapping[str, Sequence[Path]], pictures: Sequence[Path], folder: Path
) -> dict[Path, set[str]]:
    """The splits that name each picture. A list's paths count by the longest end that is here."""
    by_end, by_folder = defaultdict(list), defaultdict(list)
    for picture in pictures:
        parts = picture.relative_to(folder).parts
        for start in range(len(parts)):
            by_end[parts[start:]].append(picture)
        for above in _whole(picture).parents:
            by_folder[above].append(picture)
    splits = defaultdict(set)
    for split, paths in entries.items():
        for path in paths:
            named, missing = list(by_folder[_whole(path)]), []
            for line in filter(None, _lines(path) if path.is_file() else ()):
                parts = tuple(re.split(r"[/\\]", line))
                ends = (by_end.get(parts[start:]) for start in range(len(parts)))
                if len(alike := next(filter(None, ends), [])) == 1:
                    named += alike
                else:
                    missing.append(line)
            report_left_out(path, missing, "name", "of no one picture")
            for picture in named:
                splits[picture].add(split)
    return dict(splits)


def _objects(
    file: Path,
    names: Mapping[str, str],
    size: tuple[int, int],
    has_keypoints: bool,
    problems: list[str],
) -> list[Object]:
    objects = []
    for number, line in enumerate(_lines(file), 1):
        try:
            if line:
                box, category = _row(line, names, size, has_keypoints)
                objects.append(Object(box, described(category, {}), f"{file.name}, line {number}"))
        except InputError as error:
            problems.append(f"{file}, line {number}: {error}")
    return objects


def _row(
    line: str, names: Mapping[str, str], size: tuple[int, int], has_keypoints: bool
) -> tuple[list[float], str]:
    expected = "a class's number, and then a box's centre, width and height or a polygon's points"
    try:
        kind, *numbers = map(float, line.split())
    except ValueError as error:
        raise InputError(f"expected {expected}") from error
    if not (category := names.get(f"{kind:.10g}")):
        raise InputError(f"there is no name for class {kind:g}. Classes are numbered from 0")
    if len(numbers) in (4, 5) or (has_keypoints and len(numbers) > 4):  # a fifth is a confidence
        centre_2, extent_2 = np.reshape(numbers[:4], (2, 2))
        corners_22 = np.stack([centre_2 - extent_2 / 2, centre_2 + extent_2 / 2])
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:
        points_P2 = np.reshape(numbers, (-1, 2))
        corners_22 = np.stack([points_P2.min(axis=0), points_P2.max(axis=0)])
    else:
        raise InputError(f"expected {expected}, but there are {len(numbers) + 1} numbers")
    fault = "the box leaves its picture. Its numbers are shares of the picture, from 0 to 1"
    return in_shares((corners_22 * size).ravel().tolist(), size, fault), category


def _whole(path: Path) -> Path:
    """Links are not followed, for a picture may be one."""
    return Path(os.path.normpath(path.absolute()))


def _lines(file: Path) -> list[str]:
    with open_text(file) as text:
        return [line.strip() for line in text.read().rstrip().splitlines()]
