"""Which pictures are one, though their files, and so their keys, differ."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from smtvqa.data.region_log import RegionLog, regions_folder
from smtvqa.files import content_key, file_digests
from smtvqa.progress import Progress
from smtvqa.schema import Ints, Regions
from smtvqa.vision.thumbnails import THUMBNAIL_BYTES, Bytes, copies, thumbnails_of

_CACHE = "thumbnails-1"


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
                        values = thumbnail[None].astype(np.float32)
                        log.add(str(key), Regions(values, values[:, :4], values[:, :2]))
                    progress.advance()
        return cls.cached(paths)

    @classmethod
    def cached(cls, wanted: Iterable[int]) -> Self:
        """Of those that this computer has read."""
        log = RegionLog(regions_folder(_CACHE))
        keys = sorted(key for key in wanted if str(key) in log.rows)
        values = log.store().features[[log.rows[str(key)] for key in keys]]
        return cls(np.array(keys, np.int64), values.astype(np.uint8).reshape(-1, THUMBNAIL_BYTES))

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
