"""The regions of many pictures, end to end in float16, in memory or mapped from disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from smtvqa.files import content_key
from smtvqa.schema import Floats, Ints, Regions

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

    @classmethod
    def of(cls, pictures: Iterable[Regions]) -> Self:
        columns = zip(*(it.columns for it in pictures), strict=True)
        features, boxes, positions = map(list, columns)
        arrays = (np.concatenate(each, dtype=np.float16) for each in (features, boxes, positions))
        return cls(np.cumsum([0, *map(len, features)]), *arrays)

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
        for name in COLUMNS:
            array = getattr(self, name)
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
    def width(self) -> int:
        return self.features.shape[1]

    def places(self, pictures: Ints) -> Ints:
        """Where the regions of those pictures are."""
        counts = np.diff(self.starts)[pictures]
        shifts = self.starts[pictures] - (np.cumsum(counts) - counts)
        return np.repeat(shifts, counts) + np.arange(counts.sum())

    def of_picture(self, picture: int) -> Regions:
        rows = slice(*self.starts[picture : picture + 2])
        return Regions(*(getattr(self, name)[rows].astype(np.float32) for name in COLUMNS))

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
            sums_F, squares_F = (
                sums_F + features_NF.sum(axis=0),
                squares_F + (features_NF**2).sum(axis=0),
            )
        mean_F, mean_square_F = sums_F / max(len(places), 1), squares_F / max(len(places), 1)
        return mean_F, np.sqrt(np.maximum(mean_square_F - mean_F**2, 0))

    def _chunks(self, places: Ints) -> list[Ints]:
        return np.array_split(places, 1 + len(places) * self.width // _VALUES_PER_CHUNK)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the files again. Pickling a map would copy all of it."""
        parts = [
            (it.filename, it.offset, it.shape) if isinstance(it, np.memmap) and it.size else it
            for it in (self.features, self.boxes, self.positions)
        ]
        return _reopened, (self.starts, *parts)


def _reopened(starts: Ints, *parts: Any) -> RegionStore:
    arrays = (
        np.memmap(it[0], np.float16, "r", *it[1:]) if isinstance(it, tuple) else it for it in parts
    )
    return RegionStore(starts, *arrays)
