"""Which questions each training step sees. A function of the seed and the step, so it resumes."""

import math
from collections.abc import Sequence

import numpy as np

from smtvqa.data.encoded import EncodedSplit
from smtvqa.schema import Ints


class Sampler:
    """`curriculum` lists stages: until this share of steps, that share of shortest questions."""

    def __init__(
        self,
        data: EncodedSplit,
        *,
        steps: int,
        batch_size: int,
        seed: int,
        curriculum: Sequence[Sequence[float]] = (),
        sort_window: int = 1,
    ) -> None:
        self._data, self._seed = data, seed
        self._batch_size, self._sort_window = batch_size, sort_window
        self._stage_starts = [0, *(round(until * steps) for until, _ in curriculum)]
        lengths = np.sort(data.phrase_counts)
        sizes = [max(math.ceil(share * len(data)), batch_size) for _, share in curriculum]
        self._longest = [lengths[min(size, len(data)) - 1] for size in [*sizes, len(data)]]
        self._pool_sizes = np.searchsorted(lengths, self._longest, side="right")
        self._current: tuple[int, int] | None = None
        self._batches: list[Ints] = []

    def rows(self, step: int) -> Ints:
        stage = int(np.searchsorted(self._stage_starts, step, side="right")) - 1
        per_epoch = math.ceil(self._pool_sizes[stage] / self._batch_size)
        epoch, place = divmod(step - self._stage_starts[stage], per_epoch)
        if self._current != (stage, epoch):
            self._current, self._batches = (stage, epoch), self._epoch(stage, epoch)
        return self._batches[place]

    def _epoch(self, stage: int, epoch: int) -> list[Ints]:
        rng = np.random.default_rng([self._seed, stage, epoch])
        pool = rng.permutation(np.flatnonzero(self._data.phrase_counts <= self._longest[stage]))
        batches = [
            batch
            for window in _cut(pool, self._batch_size * self._sort_window)
            for batch in _cut(self._data.by_size(window), self._batch_size)
        ]
        return [batches[i] for i in rng.permutation(len(batches))]


def _cut(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
