"""The batches of a training run, cut in this process or ahead of time in others."""

import math
import signal
import sys
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from smtvqa import team
from smtvqa.batch import Batch
from smtvqa.data.encoded import EncodedSplit
from smtvqa.data.sampler import Sampler
from smtvqa.schema import Ints


class Part(NamedTuple):
    """The questions of one pass in one process."""

    rows: Ints
    batch: Batch
    share: float  # of the step's questions


@dataclass(frozen=True)
class PassLimit:
    """How much of a step goes through the model at once."""

    bytes_by_regions: tuple[float, ...] = (1.0,)  # of a question: a polynomial, highest power first
    budget: float = math.inf  # bytes
    most: int = sys.maxsize  # questions

    def cut(self, data: EncodedSplit, rows: Ints) -> list[Ints]:
        """Like sizes go together, for each question is padded to the largest of its pass."""
        costs = np.polyval(self.bytes_by_regions, data.region_counts[rows])
        if len(rows) <= self.most and len(rows) * costs.max(initial=0) <= self.budget:
            return [rows]
        sizes = (it[rows] for it in (data.token_counts, data.region_counts, data.phrase_counts))
        order = np.lexsort((*sizes, np.log2(costs / costs.min()).astype(int)))[::-1]
        most = int(min(self.most, 1 + self.budget / costs.min()))
        passes, start = [], 0
        while left := len(rows) - start:
            ahead = costs[order[start : start + most]]
            padded = np.maximum.accumulate(ahead) * np.arange(1, len(ahead) + 1)
            fitting = max(1, int((padded <= self.budget).sum()))
            size = math.ceil(left / math.ceil(left / fitting))  # so that the last is no straggler
            passes.append(rows[order[start : start + size]])
            start += size
        return passes


class _Steps(Dataset[list[Part]]):
    def __init__(self, data: EncodedSplit, sampler: Sampler, limit: PassLimit) -> None:
        self._data, self._sampler, self._limit = data, sampler, limit
        self._rank, self._processes = team.rank(), team.size()

    def __getitem__(self, step: int) -> list[Part]:
        rows = self._sampler.rows(step)
        if not len(own := rows[self._rank :: self._processes]):
            # The others wait for a process that has no question, so it runs one that counts for 0.
            return [Part(rows[:1], self._data.batch(rows[:1]), 0.0)]
        passes = self._limit.cut(self._data, own)
        return [Part(it, self._data.batch(it), len(it) / len(rows)) for it in passes]


def batches(
    data: EncodedSplit,
    sampler: Sampler,
    steps: range,
    workers: int,
    start_method: str | None = None,
    limit: PassLimit | None = None,
) -> Generator[list[Part], None, None]:
    """This process's parts of each step. They do not depend on the number of workers."""
    loader = iter(
        DataLoader(
            _Steps(data, sampler, limit or PassLimit()),
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=_leave_interrupts_to_the_trainer,
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # or the loader would draw from the run's numbers
        )
    )
    try:
        yield from loader
    finally:
        if workers:  # at exit Python would send them SIGTERM, and wait for good
            loader._shutdown_workers()  # type: ignore[attr-defined]


def pinned_ahead(steps: Generator[list[Part], None, None]) -> Generator[list[Part], None, None]:
    """For a GPU, which would idle while the next step is cut and copied."""

    def pinned() -> list[Part]:
        return [it._replace(batch=it.batch.pinned()) for it in next(steps, [])]

    own_gpu = partial(torch.cuda.set_device, torch.cuda.current_device())
    with closing(steps), ThreadPoolExecutor(1, initializer=own_gpu) as thread:
        parts = pinned()  # workers are forked from this thread
        while parts:
            ahead = thread.submit(pinned)
            yield parts
            parts = ahead.result()


def _as_it_is(step: Any) -> Any:
    return step


def _leave_interrupts_to_the_trainer(_: int) -> None:
    for kind in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals every process of a job
        signal.signal(kind, signal.SIG_IGN)
