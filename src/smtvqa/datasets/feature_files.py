"""Region features that another program extracted, read one picture at a time."""

import binascii
import codecs
import itertools
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from smtvqa.core.errors import InputError, missing_extra
from smtvqa.core.files import read_json
from smtvqa.core.schema import (
    BOX_OVERHANG,
    LARGEST_FEATURE,
    MOST_REGIONS,
    PICTURE_SUFFIX,
    USUAL_SPLITS,
    Floats,
    Regions,
)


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
    if not (np.abs(features_NF) <= LARGEST_FEATURE).all():
        raise InputError(f"a feature is not a number within ±{LARGEST_FEATURE:,.0f}")
    boxes_N4 = corners_N4 / np.array([width, height] * 2, np.float32)
    if not (np.abs(boxes_N4 - 0.5) <= 0.5 + BOX_OVERHANG).all():
        raise InputError(f"a box lies outside the picture of {width:g}x{height:g}")
    if (boxes_N4[:, 2:] < boxes_N4[:, :2]).any():
        raise InputError("a box ends before it starts. Boxes must be x1, y1, x2, y2")
    if (
        len(corners_N4)
        and corners_N4.max() <= 1 + BOX_OVERHANG < min(width, height)
        and corners_N4.any()
    ):
        raise InputError("the boxes look like shares of the picture. They must be in pixels")
    return Regions.in_boxes(features_NF, boxes_N4.clip(0, 1))


# Finds the files, and chooses the reader of each.

_TSV = re.compile(r"[^.].*\.tsv(\.\d+)?", re.IGNORECASE)


def feature_files(path: Path) -> list[Path]:
    """Every file whose content makes up the features at `path`."""
    if path.is_file() and not path.name.endswith((INFO_SUFFIX, ".h5")):
        return [path]
    if found := h5_files(path):
        return found
    inside = sorted(each for each in path.rglob("[!.]*") if each.is_file())
    found = [each for each in inside if _TSV.fullmatch(each.name) or each.suffix == ".npz"]
    if not (found := found or [each for each in inside if each.suffix == ".zip"]):
        raise InputError(f"{path} holds no features: no .tsv, .npz, .zip or *{INFO_SUFFIX} file")
    return found


def read_features(files: list[Path]) -> Iterator[Record]:
    if files[0].name.endswith(INFO_SUFFIX):
        return read_h5(files[0])
    return itertools.chain.from_iterable(map(_read_file, files))


def _read_file(path: Path) -> Iterator[Record]:
    if path.suffix == ".npz":
        yield read_npz(path)
    elif path.suffix == ".zip":
        yield from _read_zip(path)
    else:
        with path.open("rb") as file:
            yield from read_tsv(file, path)


def _read_zip(path: Path) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if _TSV.fullmatch(Path(name).name):
                    with archive.open(name) as file:
                        yield from read_tsv(file, path / name)
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: the zip file is damaged ({error})") from error


# Bottom-up-attention TSV: Anderson et al.'s six columns, or LXMERT's ten.

LONGEST_LINE = 64 << 20
_WIDTH_AND_HEIGHT = {6: (1, 2), 10: (2, 1)}  # their columns, by the number of columns


def read_tsv(file: IO[bytes], path: Path) -> Iterator[Record]:
    for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), b""), 1):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{path}, line {number}: longer than {LONGEST_LINE >> 20} MB")
        fields = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n").split(b"\t")
        if line.isspace() or fields[-2:] == [b"boxes", b"features"]:
            continue
        if number == 1 and len(fields) == 1:
            raise InputError(f"{path}: not a bottom-up TSV, for its first line has no tab")
        image_id = fields[0].strip().decode(errors="replace")
        yield Record.decoded(path, f"line {number}", image_id, partial(_tsv_regions, fields))


def _tsv_regions(fields: list[bytes]) -> Regions:
    if len(fields) not in _WIDTH_AND_HEIGHT:
        raise InputError(f"{len(fields)} columns, where 6 or 10 are expected")
    try:
        width, height = (float(fields[column]) for column in _WIDTH_AND_HEIGHT[len(fields)])
        count = int(fields[-3])
    except ValueError as error:
        raise InputError("the width, the height or num_boxes is not a number") from error
    corners_N4, features_NF = (
        _rows(fields[-2], count, "boxes"),
        _rows(fields[-1], count, "features"),
    )
    return regions_from_pixels(
        features_NF, corners_N4 if count else np.zeros((0, 4)), width, height
    )


def _rows(field: bytes, count: int, name: str) -> Floats:
    if field.startswith(b"b'"):  # the official writer, when Python 3 runs it
        field = field[2:].removesuffix(b"'")
    try:
        values = np.frombuffer(binascii.a2b_base64(field, strict_mode=True), "<f4")
        if count < 0 or (count and not values.size):
            raise ValueError
        return values.reshape(count, -1 if count else 0)
    except ValueError as error:
        raise InputError(f"the {name} are cut short, or are not base64 of {count} rows") from error


# One .npz a picture, named after it, as Transformer Module Networks and OpenVQA store them.


def read_npz(path: Path) -> Record:
    return Record.decoded(path, "", path.stem, lambda: _npz_regions(path))


def _npz_regions(path: Path) -> Regions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            is_tmn = "image_w" in arrays
            size_keys = ("image_w", "image_h") if is_tmn else ("width", "height")
            width, height = (float(arrays[key].item()) for key in size_keys)
            x, corners_N4 = (arrays[key].astype(np.float32) for key in ("x", "bbox"))
        # TMN's files have a column for each region. Only a square array needs the keys to tell.
        count = len(corners_N4)
        is_transposed = x.shape[1:] == (count,) and (is_tmn or len(x) != count)
    except KeyError as error:
        raise InputError(f"{error.args[0]}") from error
    except (EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not a readable .npz ({error})") from error
    return regions_from_pixels(x.T if is_transposed else x, corners_N4, width, height)


# GQA's object features: HDF5 files, and a JSON file that says which row is which picture.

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
                    decode = partial(_h5_regions, *arrays, row, count, width, height)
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


def _h5_regions(
    features: Any, boxes: Any, row: int, count: int, width: float, height: float
) -> Regions:
    if not (0 <= row < min(len(features), len(boxes)) and 0 <= count <= features.shape[1]):
        raise InputError(
            f"the file's features, of shape {features.shape}, have no such row of {count}"
        )
    return regions_from_pixels(features[row, :count], boxes[row, :count], width, height)


# Which record of a feature file is about which image.

ID_ADVICE = (
    "Use the images' names as ids, or give each split its own file or folder, named after that "
    "split alone, as in train.tsv, val.tsv or valA/."
)
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(USUAL_SPLITS)})([ab]?)(?![a-z])")
_SPLIT_FOLDER = re.compile(rf"{SPLIT_WORD.pattern}\d*$")
_ENDING_NUMBER = re.compile(r"(?<!^n)(?<!\d)\d+$")  # GQA's n578564 is not its 578564


def record_key(file: Path, record_id: str) -> str:
    """The split that the file, or else a folder around it, is named after; a colon; the id."""
    split = "" if file.suffix == ".npz" else _split_in(file.name)
    for is_outer, folder in enumerate(file.absolute().parents[:2]):
        match = _SPLIT_FOLDER.search(folder.name.lower())
        # A folder such as dev/ or training/ may hold whole projects.
        if not split and match and (not is_outer or match[1] in USUAL_SPLITS.values()):
            split = _split_in(match[0])
    return f"{split}:{_plain(record_id)}"


class IdMatcher:
    def __init__(self, origin: Path, rows: Mapping[str, int], is_vouched_for: bool) -> None:
        self._origin, self._is_vouched_for = origin, is_vouched_for
        self.doubtful: dict[str, str] = {}  # images whose ids might be another's, and their splits
        self._by_name: dict[str, list[tuple[str, PurePosixPath, int]]] = defaultdict(list)
        for key, row in rows.items():
            split, _, record_id = key.partition(":")
            path = PurePosixPath(record_id)
            self._by_name[path.name].append((split, path, row))
        self._image_of_row: dict[int, str] = {}

    def row(self, image: str) -> int | None:
        """By the image's name, or else by the number that ends it, as COCO's features have it."""
        path, split = _plain(image), _split_in(image)
        found = self._by_name.get(path.name, [])
        is_unique = bool(found and _split_in(path.name))  # the id itself says the split
        if not found and (number := _ENDING_NUMBER.search(path.name)):
            found = self._by_name.get(_plain(number[0]).name, [])
            is_unique = path.name.startswith("COCO_")  # its numbers do not restart in each split
        found = [
            (own, record, row)
            for own, record, row in found
            if _may_be_one_folder(record.parent, path.parent)
            and (is_unique or not (own and split) or split in (own, _split_in(str(record))))
        ]
        fitting = [it for it in found if it[1].parent == path.parent] or found
        if len(fitting) > 1:
            raise InputError(f"{self._origin}: more than one record fits {image}")
        if not fitting:
            return None
        ((own, record, row),) = fitting
        says_more = split or (record != path and record.name.isdecimal())  # the name, than the id
        if says_more and not is_unique and not _split_in(str(record)):
            if _split_in(path.name) and not own and not self._is_vouched_for:
                raise InputError(
                    f"{self._origin} does not say which split it is of, so its id {record} may be "
                    f"another picture than {image}: such numbers restart in each split. {ID_ADVICE}"
                )
            self.doubtful[image] = split
        if (other := self._image_of_row.setdefault(row, image)) != image:
            raise InputError(f"{self._origin}: one id fits both {other} and {image}. {ID_ADVICE}")
        return row


def _plain(name: str) -> PurePosixPath:
    """Without a picture's suffix, and a number without its leading zeros."""
    path = PurePosixPath(PICTURE_SUFFIX.sub("", name.replace("\\", "/")))
    return path.with_name(path.name.lstrip("0") or "0") if path.name.isdecimal() else path


def _may_be_one_folder(a: PurePosixPath, b: PurePosixPath) -> bool:
    return all(x == y for x, y in zip(reversed(a.parts), reversed(b.parts), strict=False))


def _split_in(name: str) -> str:
    """From the last part of the path that names any."""
    for part in reversed(re.split(r"[/\\]", name.lower())):
        if splits := {USUAL_SPLITS[word] + variant for word, variant in SPLIT_WORD.findall(part)}:
            return splits.pop() if len(splits) == 1 else ""
    return ""
