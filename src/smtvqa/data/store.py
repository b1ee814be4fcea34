"""The regions of many pictures: stored end to end, and cached in a log that only grows."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import filelock
import numpy as np

from smtvqa.core.errors import InputError
from smtvqa.core.files import cache_entry, cache_folder, content_key, read_json, write_json
from smtvqa.core.progress import say
from smtvqa.core.schema import Attributes, Floats, Ints, Regions

COLUMNS = ("features", "boxes", "positions")
_VALUES_PER_CHUNK = 1 << 20
_VALUES_PER_KEY = 2048


@dataclass(frozen=True)
class RegionStore:
    """Picture i has the regions from starts[i] to starts[i + 1]."""

    starts: Ints
    features: Floats
    boxes: Floats
    positions: Floats
    attributes: Attributes | None = field(default=None, kw_only=True)  # as in Regions

    @classmethod
    def of(cls, pictures: Sequence[Regions]) -> Self:
        """Their features must have the same columns."""
        columns = zip(*(it.columns for it in pictures), strict=True)
        arrays = (np.concatenate(each, dtype=np.float16) for each in columns)
        starts = np.cumsum([0, *(len(it.features_NF) for it in pictures)])
        return cls(starts, *arrays, attributes=pictures[0].attributes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        starts = np.load(folder / "region_starts.npy")
        arrays = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in COLUMNS]
        if any(len(array) != starts[-1] for array in arrays):
            raise ValueError("its arrays differ in their number of regions")
        return cls(starts, *arrays)

    def save(self, folder: Path, pictures: Ints) -> None:
        """Write those pictures, in that order, a chunk at a time."""
        np.save(folder / "region_starts.npy", np.cumsum([0, *np.diff(self.starts)[pictures]]))
        places = self.places(pictures)
        for name, array in zip(COLUMNS, self.columns, strict=True):
            header = {
                "descr": "<f2",
                "fortran_order": False,
                "shape": (len(places), array.shape[1]),
            }
            with (folder / f"{name}.npy").open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                for chunk in self._chunks(places):
                    file.write(array[chunk].tobytes())

    @property
    def columns(self) -> tuple[Floats, Floats, Floats]:
        return self.features, self.boxes, self.positions

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def places(self, pictures: Ints) -> Ints:
        """Where the regions of those pictures are."""
        counts = np.diff(self.starts)[pictures]
        shifts = self.starts[pictures] - (np.cumsum(counts) - counts)
        return np.repeat(shifts, counts) + np.arange(counts.sum())

    def of_picture(self, picture: int) -> Regions:
        rows = slice(*self.starts[picture : picture + 2])
        columns = (it[rows].astype(np.float32) for it in self.columns)
        return Regions(*columns, attributes=self.attributes)

    def key(self, picture: int, name: str) -> int:
        """Equal for pictures with the same regions. One without any goes by its name."""
        start, end = self.starts[picture : picture + 2]
        features, boxes = np.asarray(self.features)[start:end], np.asarray(self.boxes)[start:end]
        some = features[:: max(1, features.size // _VALUES_PER_KEY)]
        return content_key(some.tobytes() + boxes.tobytes() or name.encode())

    def mean_and_spread(self, pictures: Ints, most_regions: int) -> tuple[Floats, Floats]:
        """Of each feature, over evenly spaced regions of those pictures."""
        places = self.places(pictures)
        places = places[:: 1 + len(places) // most_regions]
        sums_F, squares_F = np.zeros((2, self.width))
        for chunk in self._chunks(places):
            features_NF = self.features[chunk].astype(np.float64)
            sums_F += features_NF.sum(axis=0)
            squares_F += (features_NF**2).sum(axis=0)
        mean_F, mean_square_F = sums_F / max(len(places), 1), squares_F / max(len(places), 1)
        return mean_F, np.sqrt(np.maximum(mean_square_F - mean_F**2, 0))

    def _chunks(self, places: Ints) -> list[Ints]:
        return np.array_split(places, 1 + len(places) * self.width // _VALUES_PER_CHUNK)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the files again. Pickling a map would copy all of it."""
        parts = [
            (it.filename, it.offset, it.shape) if isinstance(it, np.memmap) and it.size else it
            for it in self.columns
        ]
        return _reopened, (self.starts, self.attributes, *parts)


def _reopened(starts: Ints, attributes: Attributes | None, *parts: Any) -> RegionStore:
    arrays = (
        np.memmap(it[0], np.float16, "r", *it[1:]) if isinstance(it, tuple) else it for it in parts
    )
    return RegionStore(starts, *arrays, attributes=attributes)


_INDEX = "pictures.jsonl"
_SECONDS_BETWEEN_COMMITS = 10
_VALUE_BYTES = 2
_PICTURES_VERSION = 2  # goes up when one picture and one extractor come to give other regions


class RegionLog:
    """A store of named pictures that only grows, so that work on it survives any interruption.

    The arrays are appended first, and then a line that names the picture. Whatever follows the last
    line that the arrays bear out is dropped by the next writer.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths = [folder / f"{name}.f16" for name in COLUMNS]
        self._read_index()

    def store(self) -> RegionStore:
        shapes = [(self._starts[-1], width) for width in (self._width, 4, 2)]
        arrays = (
            np.memmap(path, np.float16, "r", shape=shape)
            if shape[0]
            else np.zeros(shape, np.float16)
            for path, shape in zip(self._paths, shapes, strict=True)
        )
        return RegionStore(np.array(self._starts), *arrays)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. Afterwards `rows` also has what other writers added."""
        self._folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._folder / ".lock")
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            say("waiting for another process that extracts the same kind of features")
            held = lock.acquire()
        with held, ExitStack() as stack:
            self._read_index()
            paths = [*self._paths, self._folder / _INDEX]
            self._files: list[BinaryIO] = [stack.enter_context(path.open("ab")) for path in paths]
            sizes = [*self._array_bytes(self._starts[-1], self._width), self._index_bytes]
            for file, size in zip(self._files, sizes, strict=True):
                file.truncate(size)
            self._pending: list[str] = []
            self._committed = time.monotonic()
            try:
                yield
            finally:
                self._commit()

    def add(self, name: str, regions: Regions) -> None:
        for file, array in zip(self._files, regions.columns, strict=False):
            file.write(array.astype(np.float16, copy=False).tobytes())
        count, width = regions.features_NF.shape
        self._pending.append(json.dumps([name, count, width]) + "\n")
        self._note(name, count, width)
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self._commit()

    def _commit(self) -> None:
        *arrays, index = self._files
        for file in arrays:
            file.flush()
            os.fsync(file.fileno())
        lines, self._pending = self._pending, []
        index.write("".join(lines).encode())
        index.flush()
        self._committed = time.monotonic()

    def _read_index(self) -> None:
        self.rows: dict[str, int] = {}
        self._starts, self._width, self._index_bytes = [0], 0, 0
        if not all(path.is_file() for path in (*self._paths, self._folder / _INDEX)):
            return
        lines = (self._folder / _INDEX).read_bytes().split(b"\n")[:-1]
        sizes = [path.stat().st_size for path in self._paths]
        for line in lines:
            try:
                name, count, width = json.loads(line)
            except ValueError:
                return
            needed = self._array_bytes(self._starts[-1] + count, width)
            if any(need > size for need, size in zip(needed, sizes, strict=True)):
                return
            self._note(name, count, width)
            self._index_bytes += len(line) + 1

    def _note(self, name: str, count: int, width: int) -> None:
        self.rows[name] = len(self._starts) - 1
        self._starts.append(self._starts[-1] + count)
        self._width = width or self._width

    @staticmethod
    def _array_bytes(regions: int, width: int) -> list[int]:
        return [regions * columns * _VALUE_BYTES for columns in (width, 4, 2)]


def regions_folder(key: str) -> Path:
    """For what is made from pictures."""
    return cache_folder() / "regions" / f"{key}-{_PICTURES_VERSION}"


def imported(key: str, fill: Callable[[RegionLog], dict[str, Any]]) -> tuple[RegionLog, Any]:
    """The cached log of a whole file, and the notes that `fill` returned when it wrote that log."""
    folder = cache_folder() / "regions" / key
    with suppress(InputError):
        log, (pictures, notes) = RegionLog(folder), read_json(folder / "notes.json")
        if len(log.rows) == pictures:
            return log, notes
    shutil.rmtree(folder, ignore_errors=True)
    with cache_entry(folder) as scratch:
        log = RegionLog(scratch)
        with log.writing():
            notes = fill(log)
        write_json(scratch / "notes.json", [len(log.rows), notes])
    return RegionLog(folder), notes
