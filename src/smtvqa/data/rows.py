"""Rows, a DataFrame or a Hugging Face Dataset, copied into a table that is known by its content.

They are told by their methods, so that neither pandas nor datasets is imported.
"""

import hashlib
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from smtvqa.core.errors import InputError, refuse
from smtvqa.core.files import short_hash
from smtvqa.datasets.base import Rows
from smtvqa.datasets.tables.columns import FURTHER_COLUMNS, USUAL_NAMES, candidates
from smtvqa.datasets.tables.pictures import embedded_pictures, stored
from smtvqa.vision.images import load_image

_ROWS_PER_BATCH = 64  # they may hold pictures


def label_of(given: object) -> Path:
    """It stands where a file's path would. So the paths of pictures start from here, at `.`."""
    is_plain = isinstance(given, Sequence | Iterator)
    return Path(f"<{'rows' if is_plain else type(given).__name__}>")


def repeatable(given: Any) -> Any:
    """For a source that is opened once for each run."""
    return list(given) if isinstance(given, Iterator) else given


def held_rows(given: Iterable[Any], named: Mapping[str, str]) -> dict[str | None, Rows]:
    """By split if it is a mapping, as a DatasetDict is. Each is gone through once."""
    label = label_of(given)
    if not isinstance(given, Mapping):
        return {None: _held(given, label, named)}
    if not given:
        raise InputError(f"{label} has no split")
    for name, part in given.items():
        if isinstance(part, str | bytes | Mapping) or not isinstance(part, Iterable):
            raise InputError(
                f"{label}: a dict holds the rows of each split, and {name!r} is no list of rows. "
                "Put a single row into a list."
            )
    return {
        str(name): _held(part, Path(f"{label}[{name!r}]"), named) for name, part in given.items()
    }


def _held(given: Iterable[Any], label: Path, named: Mapping[str, str]) -> Rows:
    header: dict[str, None] = {}

    @cache
    def wanted(keys: tuple[Any, ...]) -> dict[Any, bool]:
        """Those that may have a role, and whether it is the image's."""
        header.update(dict.fromkeys(names := list(map(str, keys))))
        found = {role: candidates(role, names, named) for role in USUAL_NAMES}
        used = set(FURTHER_COLUMNS).union(*found.values())
        return {key: str(key) in found["image"] for key in keys if str(key) in used}

    # A generator may fill one array again and again. In these, each cell stays what it is.
    is_fixed = isinstance(given, list | tuple) or hasattr(given, "itertuples")
    pictures: dict[int, tuple[Any, Any]] = {}

    def picture(cell: Any) -> Any:
        if is_fixed and id(cell) not in pictures:
            pictures[id(cell)] = cell, _picture(cell)
        return pictures[id(cell)][1] if is_fixed else _picture(cell)

    rows, problems, content = [], [], hashlib.sha256()
    folder = json.dumps(str(embedded_pictures().absolute()))[1:-1]
    for number, record in enumerate(_records(given, label)):
        place = f"row {number + 1} (position {number})"
        if not isinstance(record, Mapping):
            raise InputError(f"{label}, {place}: expected a dict, not a {type(record).__name__}")
        try:
            row = {
                str(key): picture(record[key]) if is_image else _plain(record[key])
                for key, is_image in wanted(tuple(record)).items()
            }
        except InputError as error:
            problems.append(f"{label}, {place}: {error}")
            continue
        rows.append((place, row))
        # A run resumes from the same rows in any container, and with the cache anywhere.
        cells = {name: it for name, it in row.items() if it is not None}
        content.update(json.dumps(cells, sort_keys=True, default=repr).replace(folder, "").encode())
    refuse(problems)
    return Rows(label, list(header), rows, content.hexdigest())


def _records(given: Any, label: Path) -> Iterable[Any]:
    if hasattr(given, "itertuples"):
        if levels := [it for it in given.index.names if it and it not in given.columns]:
            given = given.reset_index(levels)
        names = list(given.columns)
        if repeated := [it for it in names if names.count(it) > 1]:
            raise InputError(f"{label} has two columns named {repeated[0]!r}. Rename one.")
        return (dict(zip(names, it, strict=True)) for it in given.itertuples(False, None))
    if not isinstance(features := getattr(given, "features", None), Mapping):
        return given
    records = given
    if getattr(given, "format", {"type": "custom"})["type"] != "custom":  # it has no transform
        batches = given.with_format("arrow").iter(_ROWS_PER_BATCH)  # pictures stay encoded
        records = (row for batch in batches for row in batch.to_pylist())
    return ({key: _decoded(it, features.get(key)) for key, it in row.items()} for row in records)


def _decoded(cell: Any, feature: Any) -> Any:
    """Hugging Face stores a ClassLabel as a number, with -1 for none, and an array as lists."""
    if hasattr(feature, "names") and isinstance(number := _plain(cell), int):
        return feature.names[number] if 0 <= number < len(feature.names) else None
    if isinstance(cell, list) and hasattr(feature, "shape"):
        return np.asarray(cell, feature.dtype)
    if isinstance(cell, list) and hasattr(feature, "feature"):
        return [_decoded(it, feature.feature) for it in cell]
    return cell


def _plain(cell: Any) -> Any:
    """A copy, in the types that a table in JSON or Parquet has. Any blank is None."""
    if isinstance(cell, float | np.floating):
        return None if math.isnan(cell) else float(str(cell))  # as float32 prints it
    if cell is None or type(cell) in (str, int, bool, bytes):
        return cell
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, Mapping):
        return {str(key): _plain(it) for key, it in cell.items()}
    if isinstance(cell, list | tuple | set | frozenset):
        return [
            _plain(it) for it in (cell if isinstance(cell, Sequence) else sorted(cell, key=str))
        ]
    if hasattr(cell, "tolist"):  # of NumPy or PyTorch
        return _plain(cell.tolist())
    return fspath(cell) if isinstance(cell, PathLike) else str(cell)


def _picture(cell: Any) -> Any:
    """The path of a picture that is given as itself, in the cache."""
    if isinstance(cell, Mapping) and cell.get("bytes"):
        cell = cell["bytes"]
    if isinstance(cell, bytes | bytearray | memoryview):
        return str(stored(bytes(cell)))
    dimensions = getattr(cell, "ndim", 0)
    if isinstance(cell, list | tuple) or (dimensions == 1 and cell.dtype == object):
        return [_picture(it) for it in cell]
    if not isinstance(cell, Image.Image) and dimensions < 2:
        return _plain(cell)
    image = load_image(cell)
    name = short_hash(image.size, hashlib.sha256(image.tobytes()).hexdigest())
    if not (path := embedded_pictures() / name).is_file():
        image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        stored(encoded.getvalue(), name)
    return str(path.absolute())
