"""Which pictures are one: thumbnails, groups of copies, and the pictures that a split lists."""

import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from smtvqa.core.errors import InputError
from smtvqa.core.files import content_key, file_digests, first_bytes
from smtvqa.core.progress import Progress
from smtvqa.core.schema import Floats, Ints, Regions
from smtvqa.data.store import RegionLog, regions_folder
from smtvqa.datasets.base import Benchmark
from smtvqa.vision.images import ENOUGH_PIXELS, header_of, load_image

# Knows a picture again after it was saved in another format or size, by the means of small cells.
# Two pictures are copies if no cell differs by more than saving and scaling explain. A hash of the
# whole would overlook one small object, which may be all that a question is about.

Bytes = NDArray[np.uint8]

_SIDE, _DETAIL_SIDE, _DECODED_PIXELS, _THREADS = 16, 64, 512 * 512, 8
_CELLS = 3 * _SIDE**2 + _DETAIL_SIDE**2
_COLOURS, _DETAIL = slice(3 * _SIDE**2), slice(3 * _SIDE**2, _CELLS)
# A thumbnail is its coarse cells in YCbCr, its fine cells in gray, for each of the two the error
# that its format explains and the error that scaling explains, marks of its size and of a JPEG's
# quality, and a byte that makes the number even.
_FORMAT_ERRORS, _SCALING_ERRORS = slice(_CELLS, _CELLS + 2), slice(_CELLS + 2, _CELLS + 4)
_SIZE, _QUALITY, THUMBNAIL_BYTES = slice(_CELLS + 4, _CELLS + 6), _CELLS + 6, _CELLS + 8
_ROUNDING = 2
_LOSSLESS = (b"\x89PNG", b"BM", b"II", b"MM", b"P")
_NEIGHBOURS, _SLACK, _PAIRS_PER_CHUNK = 8, 2, 2048
_SEARCH_AXES, _SEARCH_SAMPLE = 32, 256


class Pairs(NamedTuple):
    asked: Ints
    known: Ints


def thumbnail_of(path: Path) -> Bytes:
    image = load_image(path, _DECODED_PIXELS)
    cells, detail = (
        np.asarray(image.resize((side, side), Image.Resampling.BILINEAR).convert(mode))
        for side, mode in ((_SIDE, "YCbCr"), (_DETAIL_SIDE, "L"))
    )
    # In levels of 255, as benchmarks/copies.py tests them. Errors grow with the contrast, and as
    # fewer pixels fall into a cell.
    least, side, start = max(3, cells[..., 0].std() / 10), min(image.size), first_bytes(path, 4)
    of_format = [min(max(least, 640 / side), 16), max(5, 2400 / side)]
    if start.startswith(_LOSSLESS):
        of_format = [_ROUNDING] * 2
    elif start == b"GIF8":
        of_format = [16, 48]
    of_scaling = [min(max(least, 400 / side), 16), max(6, 3600 / side)]
    errors = np.round([*of_format, *of_scaling]).clip(max=255)
    marks = [image.width % 251, image.height % 251, _jpeg_quality_mark(path), 0]
    return np.concatenate([cells.ravel(), detail.ravel(), np.array([*errors, *marks], np.uint8)])


def _jpeg_quality_mark(path: Path) -> int:
    """0 for other formats."""
    tables = getattr(header_of(path), "quantization", None)
    return 0 if tables is None else 1 + content_key(str(tables).encode()) % 255


def thumbnails_of(paths: Sequence[Path]) -> Generator[Bytes | None, None, None]:
    """On several cores, but for large pictures, which would fill the memory. None if damaged."""

    def make(path: Path) -> Bytes | None:
        with suppress(InputError):
            return thumbnail_of(path)
        return None

    # This puts back the filters that the threads change at once.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as threads:
        small = threads.map(lambda it: make(it) if _is_small(it) else None, paths)
        for path, thumbnail in zip(paths, small, strict=True):
            yield make(path) if thumbnail is None else thumbnail


def _is_small(path: Path) -> bool:
    header = header_of(path)
    return header is not None and header.width * header.height <= ENOUGH_PIXELS


def copies(asked_PT: Bytes, known_PT: Bytes) -> Pairs:
    """The rows that are of one picture. For each asked one, the nearest known one comes first."""
    if not (len(asked_PT) and len(known_PT)):
        return Pairs(*np.zeros((2, 0), np.int64))
    from scipy.spatial import KDTree  # slow to import, and only pictures need it

    # The slack makes the search quick. It costs little, for a copy is far nearer than the rest.
    ranks = range(1, min(_NEIGHBOURS, len(known_PT)) + 1)
    axes_TA = _principal_axes(known_PT)
    known_PA, asked_PA = (_projected(it, axes_TA) for it in (known_PT, asked_PT))
    _, nearest = KDTree(known_PA).query(asked_PA, ranks, eps=_SLACK)
    asked, known = np.arange(len(asked_PT)).repeat(len(ranks)), nearest.ravel()
    chunks = (slice(n, n + _PAIRS_PER_CHUNK) for n in range(0, len(asked), _PAIRS_PER_CHUNK))
    agree = np.concatenate([_agree(asked_PT[asked[it]], known_PT[known[it]]) for it in chunks])
    return Pairs(asked[agree], known[agree])


def _principal_axes(thumbnails_PT: Bytes) -> Floats:
    """Those along which these pictures differ, be it only in the digits on one form."""
    sample_PT = thumbnails_PT[:: 1 + len(thumbnails_PT) // _SEARCH_SAMPLE, :_CELLS]
    centred_PT = sample_PT - sample_PT.mean(axis=0, dtype=np.float32)
    return np.linalg.svd(centred_PT, full_matrices=False).Vh[:_SEARCH_AXES].T


def _projected(thumbnails_PT: Bytes, axes_TA: Floats) -> Floats:
    chunks = np.array_split(thumbnails_PT[:, :_CELLS], 1 + len(thumbnails_PT) // _PAIRS_PER_CHUNK)
    return np.concatenate([it @ axes_TA for it in chunks])


def _agree(a_PT: Bytes, b_PT: Bytes) -> NDArray[np.bool_]:
    larger_PT = np.maximum(a_PT, b_PT)
    gaps_PT = larger_PT - np.minimum(a_PT, b_PT)
    is_scaled_P = gaps_PT[:, _SIZE].max(axis=1) > 0
    of_scaling_P2 = larger_PT[:, _SCALING_ERRORS] * is_scaled_P[:, None]
    allowed_P2 = np.maximum(larger_PT[:, _FORMAT_ERRORS], of_scaling_P2)
    # Saving a JPEG again at its own size and quality loses next to nothing.
    allowed_P2[~is_scaled_P & (gaps_PT[:, _QUALITY] == 0) & (a_PT[:, _QUALITY] > 0)] = _ROUNDING
    gaps_P2 = np.stack([gaps_PT[:, it].max(axis=1) for it in (_COLOURS, _DETAIL)], axis=1)
    return np.all(gaps_P2 <= allowed_P2, axis=1)


_CACHE = "thumbnails-2"


@dataclass(frozen=True)
class Thumbnails:
    """By picture key. Scenes and feature files have none, and go by their keys alone."""

    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Bytes = field(default_factory=lambda: np.zeros((0, THUMBNAIL_BYTES), np.uint8))

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.keys), THUMBNAIL_BYTES):
            raise ValueError("its thumbnails do not fit their keys")

    @classmethod
    def of(cls, paths: Mapping[int, Path]) -> Self:
        """From the cache, which holds each as the one region of its picture."""
        log = RegionLog(regions_folder(_CACHE))
        if new := [key for key in paths if str(key) not in log.rows]:
            with (
                log.writing(),
                Progress("looking for copies", len(new)) as progress,
                closing(thumbnails_of([paths[key] for key in new])) as made,
            ):
                for key, thumbnail in zip(new, made, strict=True):
                    if thumbnail is not None:  # a damaged picture is reported with its row
                        values = thumbnail[None].view(np.float16)  # two bytes in each
                        log.add(str(key), Regions(values, np.zeros((1, 4)), np.zeros((1, 2))))
                    progress.advance()
        return cls.cached(paths)

    @classmethod
    def cached(cls, wanted: Iterable[int]) -> Self:
        """Of those that this computer has read."""
        log = RegionLog(regions_folder(_CACHE))
        keys = sorted(key for key in wanted if str(key) in log.rows)
        values = log.store().features[[log.rows[str(key)] for key in keys]]
        return cls(np.array(keys, np.int64), values.view(np.uint8).reshape(-1, THUMBNAIL_BYTES))

    def among(self, keys: Ints) -> Self:
        is_wanted = np.isin(self.keys, keys)
        return type(self)(self.keys[is_wanted], self.values[is_wanted])

    def union(self, *others: Self) -> Self:
        parts = (self, *others)
        keys, rows = np.unique(np.concatenate([it.keys for it in parts]), return_index=True)
        return type(self)(keys, np.concatenate([it.values for it in parts])[rows])

    def grouped(self, keys: Ints) -> Ints:
        """The keys, with one for all copies of a picture, and for the copies of those."""
        if not len(self.keys):
            return keys
        from scipy.sparse import coo_array, csgraph  # slow to import, and only pictures need it

        pairs = copies(self.values, self.values)
        graph = coo_array((np.ones(len(pairs.asked)), pairs), shape=(len(self.keys),) * 2)
        _, groups = csgraph.connected_components(graph.tocsr(), directed=False)
        _, firsts = np.unique(groups, return_index=True)
        return _replaced(keys, self.keys, self.keys[firsts[groups]])

    def traced_to(self, known: Self, keys: Ints) -> Ints:
        """The keys, with each copy of a known picture under that one's key."""
        pairs = copies(self.values, known.values)
        return _replaced(keys, self.keys[pairs.asked], known.keys[pairs.known])


def picture_key(digest: str) -> int:
    return content_key(digest.encode())


def groups_of(paths: Sequence[Path]) -> Ints:
    """For each picture, a number that only its copies share."""
    keys = [picture_key(digest) for digest in file_digests(paths)]
    return Thumbnails.of(dict(zip(keys, paths, strict=True))).grouped(np.array(keys, np.int64))


def _replaced(keys: Ints, old: Ints, new: Ints) -> Ints:
    """Where an old key repeats, its first counts."""
    if not len(old):
        return keys
    old, firsts = np.unique(old, return_index=True)
    places = np.searchsorted(old, keys).clip(max=len(old) - 1)
    return np.where(old[places] == keys, new[firsts][places], keys)


@dataclass(frozen=True)
class Listing:
    """A split's questions and what their pictures are, which is known before any region is made."""

    questions: pa.Table
    benchmark: Benchmark
    picture_keys: Ints  # for each question
    find_thumbnails: Callable[[], Thumbnails]  # which may have to read every picture

    @cached_property
    def thumbnails(self) -> Thumbnails:
        return self.find_thumbnails().among(self.picture_keys)

    @cached_property
    def identities(self) -> dict[str, int]:
        """Each image's key, in the order of their names."""
        keyed = pa.table({"image": self.questions["image"], "key": self.picture_keys})
        distinct = keyed.group_by(["image", "key"]).aggregate([]).sort_by("image")
        return dict(zip(distinct["image"].to_pylist(), distinct["key"].to_pylist(), strict=True))
