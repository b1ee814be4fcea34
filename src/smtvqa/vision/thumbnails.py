"""Knows a picture again after it was saved in another format or size, by 16x16 mean colours.

Two pictures are copies if no cell differs by more than saving and scaling explain. A hash of the
whole would overlook one small object, which may be all that a question is about.
"""

import threading
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smtvqa.errors import InputError
from smtvqa.files import first_bytes
from smtvqa.schema import Floats, Ints
from smtvqa.vision.images import ENOUGH_PIXELS, FORMATS, load_image

Bytes = NDArray[np.uint8]

_SIDE, _DECODED_PIXELS, _THREADS = 16, 512 * 512, 8
_CELLS = 3 * _SIDE**2
# A thumbnail is its cells in YCbCr, the error that its format explains, the error that scaling
# explains, and a mark of the picture's size.
_FORMAT_ERROR, _SCALING_ERROR, _SIZE, THUMBNAIL_BYTES = range(_CELLS, _CELLS + 4)
_LOSSLESS = (b"\x89PNG", b"BM", b"II", b"MM", b"P")
_NEIGHBOURS, _SLACK, _PAIRS_PER_CHUNK = 8, 2, 8192


class Pairs(NamedTuple):
    asked: Ints
    known: Ints


def thumbnail_of(path: Path) -> Bytes:
    image = load_image(path, _DECODED_PIXELS)
    cells = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("YCbCr"))
    # In levels of 255, as benchmarks/copies.py tests them. Errors grow with the contrast, and as
    # fewer pixels fall into a cell.
    least, side, start = max(3, cells[..., 0].std() / 10), min(image.size), first_bytes(path, 4)
    of_format = 2 if start.startswith(_LOSSLESS) else max(least, 640 / side)
    errors = np.minimum([16 if start == b"GIF8" else of_format, max(least, 400 / side)], 16).round()
    return np.array([*cells.tobytes(), *errors, sum(image.size) % 251], np.uint8)


def thumbnails_of(paths: Iterable[Path]) -> Generator[Bytes | None, None, None]:
    """On several cores, but for large pictures, which would fill the memory. None if damaged."""
    one_at_a_time = threading.Lock()

    def make(path: Path) -> Bytes | None:
        with suppress(InputError), nullcontext() if _is_small(path) else one_at_a_time:
            return thumbnail_of(path)
        return None

    # This puts back the filters that the threads change at once.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_THREADS) as threads:
        yield from threads.map(make, paths)


def _is_small(path: Path) -> bool:
    try:
        with Image.open(path, formats=FORMATS) as header:
            return header.width * header.height <= ENOUGH_PIXELS
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def copies(asked_PT: Bytes, known_PT: Bytes) -> Pairs:
    """The rows that are of one picture. For each asked one, the nearest known one comes first."""
    if not (len(asked_PT) and len(known_PT)):
        return Pairs(*np.zeros((2, 0), np.int64))
    from scipy.spatial import KDTree  # slow to import, and only pictures need it

    # The slack makes the search quick. It costs little, for a copy is far nearer than the rest.
    ranks = range(1, min(_NEIGHBOURS, len(known_PT)) + 1)
    _, nearest = KDTree(_blocks(known_PT)).query(_blocks(asked_PT), ranks, eps=_SLACK)
    asked, known = np.arange(len(asked_PT)).repeat(len(ranks)), nearest.ravel()
    chunks = (slice(n, n + _PAIRS_PER_CHUNK) for n in range(0, len(asked), _PAIRS_PER_CHUNK))
    agree = np.concatenate([_agree(asked_PT[asked[it]], known_PT[known[it]]) for it in chunks])
    return Pairs(asked[agree], known[agree])


def _blocks(thumbnails_PT: Bytes) -> Floats:
    cells = thumbnails_PT[:, :_CELLS].reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4, 3)
    return cells.mean(axis=(2, 4), dtype=np.float32).reshape(len(cells), -1)


def _agree(a_PT: Bytes, b_PT: Bytes) -> NDArray[np.bool_]:
    larger_PT = np.maximum(a_PT, b_PT)
    gaps_PT = larger_PT - np.minimum(a_PT, b_PT)
    of_scaling_P = np.where(gaps_PT[:, _SIZE], larger_PT[:, _SCALING_ERROR], 0)
    return gaps_PT[:, :_CELLS].max(axis=1) <= np.maximum(larger_PT[:, _FORMAT_ERROR], of_scaling_P)
