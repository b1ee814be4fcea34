"""A store of named pictures that only grows, so that work on it survives any interruption.

The arrays are appended first, and then a line that names the picture. Whatever follows the last
line that the arrays bear out is dropped by the next writer.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from smtvqa.data.regions import COLUMNS, RegionStore
from smtvqa.errors import InputError
from smtvqa.files import cache_entry, cache_folder, read_json, write_json
from smtvqa.progress import say
from smtvqa.schema import Regions

_INDEX = "pictures.jsonl"
_SECONDS_BETWEEN_COMMITS = 10
_VALUE_BYTES = 2
_PICTURES_VERSION = 2  # goes up when one picture and one extractor come to give other regions


class RegionLog:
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
            file.write(array.astype(np.float16).tobytes())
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
