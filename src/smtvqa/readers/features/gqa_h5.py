"""GQA's object features: HDF5 files, and a JSON file that says which row is which picture."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError, missing_extra
from smtvqa.files import read_json
from smtvqa.readers.features.records import Record, regions_from_pixels
from smtvqa.schema import Regions

INFO_SUFFIX = "_info.json"


def h5_files(path: Path) -> list[Path]:
    """The info file and then its HDF5 files, given any one of them or their folder."""
    folder = path if path.is_dir() else path.parent
    infos = (
        [path] if path.name.endswith(INFO_SUFFIX) else sorted(folder.glob(f"[!.]*{INFO_SUFFIX}"))
    )
    groups = [[info, *sorted(folder.glob(f"{_stem(info)}*.h5"))] for info in infos]
    groups = [group for group in groups if len(group) > 1 and (path.is_dir() or path in group)]
    if len(groups) > 1:
        raise InputError(f"{path}: name one of {', '.join(group[0].name for group in groups)}")
    if not groups and path.is_file():
        raise InputError(f"{path}: GQA's .h5 files and their *{INFO_SUFFIX} must lie in one folder")
    return groups[0] if groups else []


def read_h5(info_path: Path) -> Iterator[Record]:
    with missing_extra("hdf5", "reading .h5 features"):
        import h5py
    for name, entries in itertools.groupby(_entries(info_path), key=lambda entry: entry[0]):
        path = info_path.with_name(name)
        try:
            with h5py.File(path, "r") as file:
                arrays = file["features"], file["bboxes"]
                for _, row, image_id, count, width, height in entries:
                    decode = partial(_regions, *arrays, row, count, width, height)
                    yield Record.decoded(path, f"row {row}", image_id, decode)
        except (KeyError, OSError) as error:
            raise InputError(f"{path}: no HDF5 file with features and bboxes ({error})") from error


def _stem(info_path: Path) -> str:
    return info_path.name.removesuffix(INFO_SUFFIX).removesuffix("_merged")


def _entries(path: Path) -> list[tuple[str, int, str, int, float, float]]:
    """File, row, id, number of objects, width and height, in the order in which they are stored."""
    info, stem, entries = read_json(path), _stem(path), []
    if not isinstance(info, dict):
        raise InputError(f"{path}: expected a JSON object with an entry for each image id")
    for image_id, it in info.items():
        try:
            is_merged = "index" in it
            name = f"{stem}.h5" if is_merged else f"{stem}_{int(it['file'])}.h5"
            shape = int(it["objectsNum"]), float(it["width"]), float(it["height"])
            entries.append((name, int(it["index" if is_merged else "idx"]), image_id, *shape))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}, id {image_id}: missing or not a number: {error}") from error
    return sorted(entries)


def _regions(
    features: Any, boxes: Any, row: int, count: int, width: float, height: float
) -> Regions:
    if not (0 <= row < min(len(features), len(boxes)) and 0 <= count <= features.shape[1]):
        raise InputError(
            f"the file's features, of shape {features.shape}, have no such row of {count}"
        )
    return regions_from_pixels(features[row, :count], boxes[row, :count], width, height)
